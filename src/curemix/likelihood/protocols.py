"""The interfaces of a model's latency, so that no caller needs to know its class.

A `Baseline` is the choice of a latency before fitting, and a `Latency` is the result. Both have
defaults, which suit a smooth hazard that is fitted by maximum likelihood.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, NoReturn, Protocol, Self, TypeAlias

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.errors import InputError
from curemix.likelihood.jet import Jet
from curemix.likelihood.structure import Structure

Ratio: TypeAlias = Literal["hazard", "time", "odds", "probit"]
# What is imposed after the last event. With None nothing is, and the baseline goes on as it is.
Tail: TypeAlias = Literal["zero", "exponential"] | None

# The kind of likelihood that every smooth latency has.
DENSITY = "a density"

# What to do about an outcome that only a parametric baseline takes.
USE_A_SPLINE = "Use baseline='spline' in its place, which is as flexible, or another family."

# Stands for an infinite cumulative hazard: survival is exactly 0, and derivatives stay finite.
ENDED = 1e100


class Natural(NamedTuple):
    """A family's parameter under flexsurv's name, on the log scale if it must be positive."""

    name: str
    estimate: Jet
    logged: bool = True


class Predictor(NamedTuple):
    """A linear predictor. ``part`` is where its covariates are in `Covariates.matrices`, if any."""

    name: str
    part: int | None
    constant: bool = True


def lay_out(names: Sequence[str], effect_knots: Sequence[float]) -> list[Predictor]:
    """The latency's columns act on the first, and the shape's on the second or on tvc()'s own."""
    parts, own = {0: 1} if effect_knots else {0: 1, 1: 2}, len(names) - len(effect_knots[1:])
    fixed = [Predictor(name, parts.get(k)) for k, name in enumerate(names[:own])]
    return fixed + [Predictor(name, 2, constant=False) for name in names[own:]]


class Formulas(NamedTuple):
    """A family in a spreadsheet's terms, as templates for `str.format`.

    ``natural`` gives each natural parameter from the predictors ``{0}``, ``{1}``, ... ``survival``
    is of those by name, of a time ``{t}`` above 0, and of ``{0}``, ``{1}``, ... from the ``basis``.
    That has formulas of ``{t}`` and the knots ``{0}``, ``{1}``, ...
    Use functions of Excel 2007, which need no prefix in the file, and let none overflow.
    """

    natural: dict[str, str]
    survival: str
    basis: Sequence[str] = ()


class Family(Protocol):
    """A distribution of event times, in terms of a few unconstrained linear predictors.

    Latency covariates act on the first predictor, and shape covariates on the second. A family may
    also set `Baseline.name`, `Baseline.is_proportional`, `Baseline.has_open_tail` and
    `Baseline.formulas`.
    """

    @property
    def ratio(self) -> Ratio:
        """What exp(coefficient) is a ratio of. A probit's is none."""

    @property
    def predictors(self) -> tuple[str, ...]:
        """The name of each linear predictor."""

    def placed(self, log_times: Floats, weights: Floats) -> Self:
        """The family, with anything that depends on the event times (knots) settled."""

    def start(self, centre: float, spread: float) -> tuple[float, ...]:
        """Predictors that roughly give log time this mean and standard deviation."""

    def cumulative(self, log_time: Floats, predictors: Sequence[Jet]) -> Jet:
        """The cumulative hazard H."""

    def log_slope(self, log_time: Floats, predictors: Sequence[Jet], cumulative: Jet) -> Jet:
        """log(dH / d log t), which is the log hazard plus log t."""

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]: ...


class Baseline:
    """The choice of a latency, before fitting. Make it a frozen dataclass, so that it compares.

    This says what it is and what it takes. `RegressionBaseline` adds how it is fitted.
    """

    # What exp(slope) is a ratio of.
    ratio: Ratio = "hazard"
    # A learned latency has no coefficients, and has a fitter of its own.
    is_learned = False
    # Without a density, H is a step function with its jumps at the event times.
    has_density = True
    # Whether shape covariates have anything to act on.
    has_shape = False
    # Whether it is flexible enough to mimic cure, so that its tail has to be chosen for it.
    has_open_tail = False
    # Whether a fit places knots by the event times, and where in log time. A refit keeps them.
    has_knots = False
    knots: tuple[float, ...] = ()
    # Those of the spline by which the effects in tvc() change. Their columns are the shape's.
    effect_knots: tuple[float, ...] = ()
    # The column for each of whose levels it has a baseline hazard of its own.
    strata: str | None = None
    # Whether a negative shape leaves survival above 0, as in a Gompertz without cure.
    may_level_off = False
    # If not, it takes no penalty, and has no covariance or AIC.
    maximises_likelihood = True
    # Whether it can only be the distribution of the uncured in a mixture.
    needs_mixture = False
    # Whether it uses only the ranks of the times, so that their rounding does not matter.
    needs_only_order = False
    # Whether its likelihood follows time-varying covariates, and gaps in follow-up.
    takes_episodes = False
    # Whether its likelihood adds external counts of survivors.
    takes_external = False

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def is_proportional(self) -> bool:
        """Whether hazards are proportional, with no covariate on the shape."""
        return self.ratio == "hazard"

    @property
    def has_form(self) -> bool:
        """Whether it is a formula in time, which goes on after the last event."""
        return self.has_density and not self.is_learned

    @property
    def formulas(self) -> Formulas | None:
        """For a workbook, which otherwise gives its survival as values."""
        return None

    def takes(self, role: str) -> bool:
        """Whether it takes an outcome that has this argument, one of `Outcome.special`."""
        return True

    def stratified(self, column: str) -> "Baseline":
        family = f"give a family such as 'weibull' C({column}) both in the latency and in shape="
        self.refuse("strata()", f"Use 'cox', or {family}.")

    def time_varying(self, df: int) -> "Baseline":
        self.refuse("tvc()", 'Use baseline="spline".')

    def under(self, structure: Structure) -> "Baseline":
        """The form that it takes in this structure."""
        return self

    def log_precision(self, predictors: Sequence[Jet]) -> Jet:
        """−log σ, if its slopes are log time ratios and log time has a spread σ. Otherwise 0."""
        return Jet(0.0)

    def likelihood_kind(self, structure: Structure, ties: str) -> str:
        """Likelihoods of the same rows can be set against each other only if these are equal."""
        return DENSITY

    def check(self, outcome: Outcome, covariates: Covariates, structure: Structure) -> None:
        """Refuse, by name, what it does not take."""
        if covariates.episodes is not None and not self.takes_episodes:
            advice = "Use baseline='cox' in its place, or one row a subject."
            self.refuse("covariates that change, or gaps in follow-up", advice)
        if refused := [role for role in outcome.special if not self.takes(role)]:
            also = " or a background life table" if refused[0] == "expected_hazard" else ""
            self.refuse(f"{refused[0]}={also}", USE_A_SPLINE)
        if covariates.shape.shape[1] and not self.has_shape:
            advice = "Put those covariates in latency=, or use baseline='weibull' or 'spline'."
            self.refuse("shape=, since it has no shape", advice)
        if self.needs_mixture and not structure.is_mixture:
            advice = "Use 'cox' in its place, 'gengamma' for time ratios, or structure='mixture'."
            self.refuse(f"the {structure.name} structure", advice)

    def check_penalty(self) -> None:
        """Refuse a penalty, unless there is a likelihood to take it from."""
        if not self.maximises_likelihood:
            self.refuse("a penalty", "Use 'cox', or for time ratios 'weibull' or 'lognormal'.")

    def refuse(self, what: str, advice: str) -> NoReturn:
        raise InputError(f"baseline={self.name!r} does not take {what}. {advice}")


class Steps(NamedTuple):
    """Stretches of time over which H is flat, a row a subject, and where the last one ends.

    Survival over a stretch is its mean at the ``levels`` of H.
    """

    edges: Floats
    levels: list[Floats]
    until: Floats


class Smooth(Protocol):
    """All that a row's likelihood asks of a latency."""

    @property
    def rounding(self) -> Rounding: ...

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats: ...

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats: ...


class Latency(ABC):
    """A fitted latency. ``times`` broadcast against a column of subjects."""

    # How the fit read the recorded times. The latency's own are the true ones.
    rounding: Rounding
    # Whether `moved` takes a row for each of many draws. Its hazards then gain that axis.
    takes_stacks = False
    # About how many values a subject's area under the curve holds in memory at once.
    area_cost = 16
    # When each subject's H first reaches given values, if a search is not the quickest way.
    inverse: Callable[[Covariates, Floats], Floats] | None = None

    @property
    @abstractmethod
    def baseline(self) -> Baseline:
        """What fits the same form again, with the same knots."""

    @property
    @abstractmethod
    def parameters(self) -> Floats:
        """The estimates, in the order of the fit's covariance matrix."""

    @abstractmethod
    def moved(self, shift: Floats) -> Self:
        """The same latency at ``parameters + shift``."""

    @property
    @abstractmethod
    def slopes(self) -> Floats:
        """The coefficients of the latency's covariates."""

    @abstractmethod
    def with_slopes(self, slopes: Floats) -> Self:
        """The same baseline with other slopes, which may be for other columns."""

    @abstractmethod
    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats: ...

    @abstractmethod
    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats: ...

    @property
    def predictors(self) -> tuple[str, ...]:
        """The name of each linear predictor with which `parameters` begin, any constant first.

        If there are none, `parameters` begin with the `slopes`.
        """
        return ()

    @property
    def layout(self) -> list[Predictor]:
        return lay_out(self.predictors, self.baseline.effect_knots)

    def natural(self, predictors: Sequence[Jet]) -> list[Natural]:
        """Its parameters as a user knows them, at these values of the `predictors`."""
        return []

    def raised_from(self, covariates: Covariates) -> Floats:
        """A column of times, from which the hazard is a floor that was imposed, and no estimate."""
        return np.full((1, 1), np.inf)

    @property
    def shape_slopes(self) -> Floats:
        return np.empty(0)

    def with_shape_slopes(self, slopes: Floats) -> Self:
        return self

    @property
    def n_parameters(self) -> int:
        """How many of the first `parameters` count towards AIC."""
        return len(self.parameters)

    def parameters_used(self, times: Floats) -> Bools:
        """Which `parameters` may bear on the hazards at these times."""
        return np.ones(len(self.parameters), dtype=bool)

    def moved_between(self, covariance: Floats, size: float) -> Self:
        """Moved by ``size`` standard errors in any uncertainty that its `parameters` leave out."""
        return self

    @property
    def breakpoints(self) -> Floats:
        """The times at which H steps, at the mean of the covariates."""
        return np.empty(0)

    def steps(self, covariates: Covariates, start: Floats, end: Floats) -> Steps | None:
        """Where H is flat between two columns of times, so that an area is a plain sum."""
        return None

    def smoothed(self) -> Smooth:
        """Itself if it has a density, and otherwise a curve through its steps that has one."""
        return self

    def restarted(self) -> Self:
        """With anything that ran off to infinity brought back, as a start for another fit."""
        return self
