"""Curves under stated assumptions: treatment waning, a cure time, and comparators.

Each assumption acts on the cumulative hazard of relative survival, so that nobody outlives the
life table.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.encoding import Encoder
from curemix.data.sample import column_of
from curemix.display import Block
from curemix.errors import InputError
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.drawn_curves import MOST_HAZARD
from curemix.models.draws import Multipliers
from curemix.models.joined import joined_uncertainty
from curemix.models.request import ORIGIN, Request, first_time, quadrature
from curemix.models.summary import summary_blocks
from curemix.models.uncertainty import (
    Estimand,
    Uncertainty,
    generator_for,
    normal_scores,
    own_uncertainty,
    uncertainty_by_kind,
)

# Waning is integrated by the trapezoid rule on this many equal pieces of its span. That moves
# survival by under 0.0001, and a workbook can repeat it exactly.
WANING_PIECES = 24
_AREA_CUTS = np.linspace(0, 1, 49) ** 3
# A hazard is read as a difference over this share of follow-up.
_HAZARD_STEP = 1e-8
_EVER = np.full((1, 1), np.inf)


class DerivedCurves(FittedCurves):
    """Curves that are worked out from others' survival. Every prediction follows from that."""

    @abstractmethod
    def log_survival(self, request: Request, times: Floats) -> Floats:
        """From time 0, whatever the request has as ``given``."""

    @property
    def cure_fraction_(self) -> float:
        return np.nan  # no fit took this mean; `standardise` gives it

    @np.errstate(all="ignore")
    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        given = ORIGIN if request.given is None else request.given
        base = 0.0 if request.given is None else self.log_survival(request, given)

        def later(at: Floats) -> Floats:
            return np.minimum(self.log_survival(request, np.maximum(at, given)) - base, 0.0)

        if quantity == "hazard":
            if len(self.steps):
                raise InputError("A semiparametric baseline has no hazard. Fit baseline='spline'.")
            step = _HAZARD_STEP * self.training.end
            return (later(times) - later(times + step)) / step
        if quantity == "quantile":
            levels, shape = np.log1p(-times), (len(request.frame), times.shape[1])
            return first_time(lambda at: later(at) <= levels, shape) + 0 * later(ORIGIN)
        if quantity == "restricted_mean":
            rules = (quadrature(end * _AREA_CUTS) for end in times.T[:, :, None])
            return np.stack([(np.exp(later(at)) * widths).sum(axis=-1) for at, widths in rules], -1)
        logs = later(_EVER if quantity == "cure" else times)
        return -logs if quantity == "cumulative_hazard" else np.exp(logs)


def arm_name(treatment: str | None, arm: object) -> str:
    """A code such as 1 says nothing without its column."""
    return arm if isinstance(arm, str) else f"{treatment} {arm}"


class Comparator(NamedTuple):
    """An arm known only by its hazard ratio to another. A stack of draws has an array of those."""

    versus: Any
    log_ratio: Any
    error: float


@dataclass(frozen=True)
class Assumptions:
    """``cure_times`` and ``comparators`` are by arm. Other arms have the ``cure_time``."""

    treatment: str | None
    control: Any
    waning: tuple[float, float] | None
    cure_time: float
    cure_times: Mapping[Any, float]
    comparators: Mapping[Any, Comparator]

    def cured_from(self, arm: Any) -> float:
        """By default a comparator is cured with the arm that its ratio is to."""
        if arm in self.comparators and arm not in self.cure_times:
            arm = self.comparators[arm].versus
        return self.cure_times.get(arm, self.cure_time)


@dataclass(frozen=True, eq=False, repr=False)
class AssumedCurves(DerivedCurves):
    """The ``base`` curves, changed by what is ``assumed``."""

    base: FittedCurves
    assumed: Assumptions

    @property
    def members(self) -> tuple[FittedModel, ...]:
        return self.base.members

    @property
    def leading(self) -> FittedModel:
        return self.base.leading

    @property
    def encoders(self) -> list[Encoder]:
        return self.base.encoders

    @property
    def columns(self) -> list[str]:
        return self.base.columns

    @property
    def turns(self) -> list[float]:
        assumed = self.assumed
        return [*(assumed.waning or ()), assumed.cure_time, *assumed.cure_times.values()]

    @property
    def cured_from(self) -> float:
        """After this, nobody in any arm has an excess hazard."""
        assumed = self.assumed
        return max([assumed.cure_time, *assumed.cure_times.values()])

    @property
    def has_cure(self) -> bool:
        return self.base.has_cure or self.cured_from < np.inf

    def added_arms(self, treatment: str) -> list[Any]:
        return list(self.assumed.comparators) if treatment == self.assumed.treatment else []

    def without(self, name: str) -> Self:
        """With no ``"waning"``, or no ``"cure_time"``."""
        none: Any = {"waning": None} if name == "waning" else {name: np.inf, "cure_times": {}}
        return replace(self, assumed=replace(self.assumed, **none))

    def alternatives(self) -> dict[str, tuple[float, FittedCurves]]:
        each = self.base.alternatives().items()
        return {name: (weight, replace(self, base=one)) for name, (weight, one) in each}

    def cause_fits(self) -> dict[Any, FittedModel]:
        return self.base.cause_fits()

    def cautions(self) -> list[str]:
        return self.base.cautions()

    def tail_caution(self, reach: float) -> str:
        return self.base.tail_caution(min(reach, self.cured_from))

    def statements(self) -> Iterator[str]:
        assumed, when = self.assumed, self.training.roles.when
        kind = "excess hazard" if self.training.is_relative else "hazard"
        named = partial(arm_name, assumed.treatment)
        for name, one in assumed.comparators.items():
            yield f"{name} has {np.exp(one.log_ratio):.3g} times the {kind} of {named(one.versus)}."
        if assumed.waning is not None:
            span = " to ".join(map(when, assumed.waning))
            yield f"From {span}, each arm's hazard moves to that of {named(assumed.control)}."
        cures = {f" given {named(arm)}": time for arm, time in assumed.cure_times.items()}
        for whom, time in ({"": assumed.cure_time} | cures).items():
            if time < np.inf:
                yield f"After {when(time)}, nobody{whom} has any {kind}."

    def parameters_of(self, draws: Sequence[FittedCurves]) -> pd.DataFrame:
        own = [one for one in draws if isinstance(one, AssumedCurves)]
        table = self.base.parameters_of([one.base for one in own])
        for arm in self.assumed.comparators:
            name = ("hazard ratio", arm) if table.columns.nlevels == 2 else f"hazard ratio, {arm}"
            table[name] = np.exp([one.assumed.comparators[arm].log_ratio for one in own])
        return table

    def log_survival(self, request: Request, times: Floats) -> Floats:
        logs = -self._cumulative_hazard(request, times)
        if request.uncured:
            cure = np.exp(-self._cumulative_hazard(request, _EVER))
            logs = np.log(np.maximum(np.exp(logs) - cure, 0.0) / (1 - cure))
        table = request.life_table
        background = table.peers(request.frame).survival if table else request.background
        return logs if background is None else logs + np.log(background(times))

    def _cumulative_hazard(self, request: Request, times: Floats) -> Floats:
        assumed = self.assumed
        # All the draws share this key, so the rows are encoded once.
        arms, own, control = request.kept(assumed.cure_times, lambda: self._requests(request))
        ratio: Any = 1.0
        for name, one in assumed.comparators.items():
            ratio = np.where(arms == name, np.exp(one.log_ratio), ratio)
        ends: Any = assumed.cure_time
        for name in (*assumed.cure_times, *assumed.comparators):
            ends = np.where(arms == name, assumed.cured_from(name), ends)
        times = np.minimum(times, ends)

        def fitted(whom: Request, at: Floats) -> Floats:
            return np.minimum(self.base.evaluate(whom, "cumulative_hazard", at), MOST_HAZARD)

        if assumed.waning is None:
            return np.asarray(ratio * fitted(own, times))
        # The gap in hazard falls in a straight line to 0. So the gap in cumulative hazard is its
        # mean if the effect stopped at once, at a time spread evenly over the span.
        start, stop = assumed.waning
        knots = np.tile(np.linspace(start, stop, WANING_PIECES + 1), (len(times), 1))
        at = np.hstack([np.minimum(times, stop), knots])
        cured = partial(np.minimum, assumed.cured_from(assumed.control))
        gaps = ratio * fitted(own, at) - fitted(control, cured(at))
        now, known = np.split(gaps, [times.shape[1]], axis=-1)
        means = np.cumsum(known, axis=-1) - (known + known[..., :1]) / 2
        place = np.nan_to_num((times - start) / max(stop - start, 1e-300) * WANING_PIECES)
        place = place.clip(0, WANING_PIECES)
        rows, piece = np.arange(len(request.frame))[:, None], place.astype(int)
        passed = means[..., rows, piece] + (place - piece) * (known[..., rows, piece] + now) / 2
        gap = (passed + (WANING_PIECES - place) * now) / WANING_PIECES
        return np.asarray(fitted(control, cured(times)) + gap)

    def _requests(self, request: Request) -> tuple[Any, Request, Request]:
        """A column of the arms; and the requests for each row's fitted arm, and for the control."""
        assumed, history = self.assumed, request.history
        if (name := assumed.treatment) is None:
            plain = Request(request.frame, history=history)
            return None, plain, plain
        arms = column_of(request.frame, name, "treatment")
        fitted = arms.map(lambda arm: getattr(assumed.comparators.get(arm), "versus", arm))

        def given(values: Any) -> Request:
            return Request(request.frame.assign(**{name: values}), history=history)

        return arms.to_numpy(dtype=object)[:, None], given(fitted), given(assumed.control)


@dataclass
class AssumedUncertainty(Uncertainty):
    """That of the base curves, and apart from it, a log-normal error of each hazard ratio."""

    curves: AssumedCurves
    base: Uncertainty

    def draws(self, n: int, rng: np.random.Generator) -> list[AssumedCurves]:
        errors = self._errors(n, rng)
        return list(map(self._drawn, self.base.draws(n, rng), errors))

    def stacks(self, n: int, rng: np.random.Generator) -> list[AssumedCurves]:
        stacks = self.base.stacks(n, rng)
        shapes = [np.shape(one.members[0].cure_fraction_) for one in stacks]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        errors = np.split(self._errors(ends[-1], rng), ends[:-1])
        return [
            self._drawn(one, own.T.reshape(own.shape[1], *shape, 1, 1))
            for one, shape, own in zip(stacks, shapes, errors, strict=True)
        ]

    def _errors(self, n: int, rng: np.random.Generator) -> Floats:
        """They have a stream of their own, and a column for each comparator, in order of name."""
        if not (count := len(self.curves.assumed.comparators)):
            return np.empty((n, 0))
        errors = normal_scores(n, count, np.random.default_rng(rng.bit_generator.spawn(1)[0]))
        if not isinstance(rng, Multipliers):
            return errors
        own = normal_scores(n, count, generator_for(self.curves, rng.seed + 1))
        return np.asarray(np.sqrt(rng.correlation) * errors + np.sqrt(1 - rng.correlation) * own)

    def _drawn(self, base: FittedCurves, errors: Floats) -> AssumedCurves:
        assumed = self.curves.assumed
        by_name = dict(zip(sorted(assumed.comparators, key=str), errors, strict=True))
        comparators = {
            name: Comparator(one.versus, one.log_ratio + one.error * by_name[name], 0.0)
            for name, one in assumed.comparators.items()
        }
        return AssumedCurves(base, replace(assumed, comparators=comparators))

    def alternatives(self) -> list[tuple[float, Uncertainty]]:
        return [
            (weight, AssumedUncertainty(replace(self.curves, base=one.curves), one))
            for weight, one in self.base.alternatives()
        ]

    @property
    def _draws_ratios(self) -> bool:
        return any(one.error for one in self.curves.assumed.comparators.values())

    def is_normal(self, reach: Floats | float) -> Bools | bool:
        reach = np.minimum(reach, self.curves.cured_from)
        return self.base.is_normal(reach) & (not self._draws_ratios)

    @property
    def is_unbounded(self) -> bool:
        return self.base.is_unbounded

    def central(self, values: Floats, level: float) -> Floats:
        return self.base.central(values, level)

    def limits(self, estimand: Estimand, level: float) -> Floats:
        if self._draws_ratios:
            return super().limits(estimand, level)
        return self.base.limits(self._of_base(estimand), level)

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        return self.base.delta_limits(self._of_base(estimand), level)

    def _of_base(self, estimand: Estimand) -> Estimand:
        def function(base: FittedCurves) -> Floats:
            return estimand.function(replace(self.curves, base=base))

        reach = np.minimum(estimand.reach, self.curves.cured_from)
        return replace(estimand, function=function, reach=reach, times=None)


@uncertainty_by_kind.register
def _of_assumed(curves: AssumedCurves) -> Uncertainty:
    return AssumedUncertainty(curves, own_uncertainty(curves.base))


@joined_uncertainty.register
def _by_bootstrap(curves: AssumedCurves, each: Any, **options: Any) -> Uncertainty:
    return AssumedUncertainty(curves, joined_uncertainty(curves.base, each, **options))


@summary_blocks.register
def _summary(curves: AssumedCurves) -> Iterator[Block]:
    yield " ".join([*curves.statements(), "The model as it was fitted, without these:"])
    yield from summary_blocks(curves.base)
