"""Curves: each subject's probability of being in each state, from one fit or from several.

Predictions, scores, plots, intervals and contrasts all go through `FittedCurves`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.columns import array_width, as_frame, years_in
from curemix.data.encoding import Encoder
from curemix.data.formulas.design import columns_used
from curemix.data.history import History
from curemix.data.outliers import warn_of_far_values
from curemix.data.paths import Paths, read_paths
from curemix.data.rounding import Rounding
from curemix.data.sample import EVENT, NO_EVENT, Sample, gather
from curemix.data.subjects import AMPLE_CLUSTERS
from curemix.display import percent
from curemix.errors import InputError, listing, notify
from curemix.fitting.result import Fit
from curemix.likelihood.curves import Curves
from curemix.likelihood.log_score import score_rows
from curemix.likelihood.protocols import Baseline
from curemix.models import coefficients
from curemix.models.drawn_curves import DrawnCurves
from curemix.models.request import Request, evaluate
from curemix.models.specification import Specification
from curemix.models.training_data import StandIns, TrainingData, late_spans
from curemix.tail.follow_up import FollowUp, Verdict

# Up to this multiple of follow-up, models that fit the data hardly differ, so a stated tail gets no
# caution.
SAFE_EXTRAPOLATION = 1.25
# Past this multiple of follow-up, a model with no life table is warned of ageing.
AGEING_EXTRAPOLATION = 3
# The years over which ageing starts to matter, if the event is named as a death.
AGEING_YEARS_FOR_DEATH = 5
# The same for any other event, which may still be cut short by death.
AGEING_YEARS = 40
# Survival as a function of a row of times, and of which subjects; None is all of them.
RowSurvival = Callable[[Floats, Ints | None], Floats]
Numbers = TypeVar("Numbers", float, "pd.Series[float]")
_DEATH = "(?i)died|dea(d|th)"
# A cure fraction below this is taken to be on its way to the boundary at zero.
NEGLIGIBLE_CURE = 1e-3
_RAISED = (
    "Under tvc(), the fitted hazard of some of these subjects is near or below 0 at some of these "
    "times, and is raised to a floor. Their hazard ratios there, and those intervals, are not "
    "estimates. Ask about earlier times or less extreme values, or try another df."
)


class FittedCurves(ABC):
    """Curves that are made of one fit, or of several to the same rows.

    They give each subject's probability of being in each of the `states`, over time. A new kind
    writes the abstract members, and registers with `uncertainty_by_kind`.
    """

    @property
    @abstractmethod
    def members(self) -> "tuple[FittedModel, ...]":
        """The fits that these curves are made of."""

    @abstractmethod
    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        """A row for each subject, NaN if it lacks a covariate, and a column for each time.

        ``quantity`` is "cure", "survival", "hazard", "cumulative_hazard", "restricted_mean" or
        "quantile", whose ``times`` are shares. They have one row for all subjects, or one each.
        The curves of a relative model are all-cause only if the request has a life table.
        A stack of draws has one more axis, in front.
        """

    @property
    @abstractmethod
    def cure_fraction_(self) -> float:
        """The mean probability of cure over the training rows."""

    @property
    def events(self) -> tuple[Any, ...]:
        """The kinds of event. Each puts a subject in a state of its own."""
        return (EVENT,)

    @property
    def states(self) -> tuple[Any, ...]:
        """The `events`, and last being event-free, whose probability is survival."""
        return *self.events, NO_EVENT

    @property
    def living_states(self) -> tuple[Any, ...]:
        """The last few `states`, in which life-years are lived."""
        self.require_two_states(
            "Life-years need a model of death from any cause, not of competing events."
        )
        return ("alive",)

    @property
    def state_quantities(self) -> dict[str, tuple[str, ...]]:
        """Any quantities that have a value for each state, and the arguments that each takes."""
        return {}

    def usual_quantities(self, *, timed: bool) -> list[str]:
        """What `standardise` gives unless it is told, if it has times or not."""
        return ["cure"] * self.has_cure + ["survival", "restricted_mean"] * timed

    def shares(self, request: Request, times: Floats, *, recorded: bool = False) -> Floats:
        """The probability of being in each of the `states`: by state, subject and time.

        With ``recorded``, the times are on the clock of the data, which may be rounded.
        """
        times = self.rounding.passed(times) if recorded else times
        free = self.evaluate(request, "survival", times)
        return np.array([1 - free, free])

    def cause_fits(self) -> "dict[Any, FittedModel]":
        """The fit of each of the `events`, for what refits it."""
        raise InputError(
            "This needs a fitted CureModel or CompetingEvents. Give one of its models_."
        )

    def require_two_states(self, message: str) -> None:
        """Refuse with this message, for a job that has no meaning with several kinds of event."""
        if len(self.states) > 2:
            raise InputError(message)

    @property
    def leading(self) -> "FittedModel":
        """The fit that describes the training rows as a whole."""
        return self.members[0]

    @property
    def training(self) -> TrainingData:
        return self.leading.data

    @property
    def encoders(self) -> list[Encoder]:
        """What reads the covariates."""
        return [one.encoder for one in self.members]

    @property
    def columns(self) -> list[str]:
        """The covariates that are read."""
        return list(dict.fromkeys(name for one in self.encoders for name in one.columns))

    @property
    def columns_read(self) -> list[str]:
        """The covariates, and the columns that any life table is matched by."""
        table = self.training.background
        return list(dict.fromkeys([*self.columns, *(table.columns if table else [])]))

    @property
    def has_cure(self) -> bool:
        return any(one.options.has_cure for one in self.members)

    @property
    def doubts_tail(self) -> bool:
        return any(one.doubts_tail for one in self.members)

    @property
    def converged_(self) -> bool:
        return all(one.fit.converged for one in self.members)

    @property
    def rounding(self) -> Rounding:
        """How the recorded times were read. The curves' own are the true ones."""
        return self.members[0].fit.curves.latency.rounding

    @property
    def follow_up(self) -> FollowUp | None:
        """What follow-up alone says of the cure fraction."""
        return self.leading.fit.follow_up

    @property
    def steps(self) -> Floats:
        """The times at which the curves jump; none if they are smooth."""
        return np.unique(np.concatenate([one.curves.latency.breakpoints for one in self.members]))

    @property
    def quick(self) -> Self:
        """Curves that are near enough to show how a value moves, and may be quicker to read."""
        return self

    @property
    def turns(self) -> list[float]:
        """The times at which an assumption bends the curves."""
        return []

    def added_arms(self, treatment: str) -> list[Any]:
        """Any values of a treatment that these curves know, and the data do not."""
        return []

    def alternatives(self) -> "dict[str, tuple[float, FittedCurves]]":
        """Any models that these curves are an average of, with weights, the greatest first."""
        return {}

    def statements(self) -> Iterator[str]:
        """What these curves assume beyond their fits."""
        return iter(())

    def cautions(self) -> list[str]:
        """What must be said wherever these curves are shown."""
        return [sentence for one in self.members for sentence in _fit_cautions(one)]

    def tail_caution(self, reach: float) -> str:
        """What must be said of results up to this time, that take a doubtful tail as true."""
        follow_up, end = self.follow_up, self.training.end
        if follow_up is None or reach <= SAFE_EXTRAPOLATION * end:
            return ""
        lower, upper = follow_up.without_prior.limits()
        if Verdict(self.cure_fraction_, (lower, upper), follow_up, self.converged_).identified:
            return ""
        tails = "these models' tails" if len(self.members) > 1 else "this model's tail"
        return (
            f"The cure fraction is not identified: follow-up allows {percent(lower)} to "
            f"{percent(upper)}. Results after {self.training.roles.when(end)} take {tails} as "
            "true, so their intervals may be far too narrow. Take them from a fit with "
            "tail='auto', compare other models, or add long-term counts with external=."
        )

    def parameters_of(self, draws: Sequence["FittedCurves"]) -> pd.DataFrame:
        """A row for each draw, and a column for each parameter that they all have."""
        return pd.DataFrame(index=range(len(draws)))

    def survival_of(self, frame: pd.DataFrame, history: History | None = None) -> RowSurvival:
        def survival(times: Floats, rows: Ints | None) -> Floats:
            some = Paths(frame, history).take(slice(None) if rows is None else rows)
            return self.evaluate(Request(some.frame, history=some.history), "survival", times)

        return survival

    def warn_of_lifetime(self, times: Floats) -> None:
        """Say so if a model with no life table is asked about times when ageing will tell."""
        data = self.training
        names = " ".join(map(str, [dict(data.roles.columns).get("event"), *self.events]))
        last = times.max(where=times < np.inf, initial=0)
        is_death = re.search(_DEATH, names)
        unit, years = data.roles.time_unit, AGEING_YEARS_FOR_DEATH if is_death else AGEING_YEARS
        is_long = last * years_in(unit) >= years if unit else is_death
        if last > AGEING_EXTRAPOLATION * data.end and is_long and not data.is_relative:
            notify(
                f"Follow-up ended at {data.roles.when(data.end)}, and this model has no life "
                "table, so it does not allow for ageing: "
                + self._ageing_advice(data.roles.when(last), bool(is_death))
            )

    def _ageing_advice(self, until: str, is_death: bool) -> str:
        return (
            f"{'' if is_death else 'if deaths are among its events, '}survival to {until} is "
            "overstated. Fit it with background=cm.LifeTable(rates).match(...)."
        )

    def new_rows(self, X: Any) -> pd.DataFrame:
        """X as a table for these curves. Arrays go by position, so their widths must agree."""
        expected, frame = self.training.roles.array_width, as_frame(X)
        if (width := array_width(frame)) and expected and width != expected:
            raise InputError(f"X has {width:,} columns, but the model was fitted to {expected:,}.")
        return frame

    def paths(self, X: Any) -> Paths:
        """The subjects to predict for, with a warning of any value far from the training rows'."""
        if isinstance(X, Paths):
            return X
        rows, roles = self.new_rows(X), self.training.roles
        warn_of_far_values(rows, self.encoders, roles)
        return read_paths(rows, roles)

    def sample(self, X: Any, y: Any = None, **outcome: Any) -> Sample:
        """The rows of a table that these curves can use. Their outcome is read as the fit's was."""
        if isinstance(X, Sample):
            return X
        frame, roles = self.new_rows(X), self.training.roles
        outcome = {role: source for role, source in outcome.items() if source is not None}
        if y is None and "time" not in outcome:
            if len(roles.names) < len(roles.columns):
                raise InputError(
                    "This model was fitted to arrays, not named columns, so give the outcome "
                    "again: as y, or with time= and event=."
                )
            outcome = dict(roles.columns) | outcome
        usual = {"drop_missing": roles.drop_missing, "trust": roles.trusted}
        usual |= {"external": roles.external, **self._event_coding(outcome)}
        if "expected_hazard" not in outcome:
            usual["background"] = roles.background
        columns = columns_used(self.columns, frame)
        for options in (one.options for one in self.members):
            if not options.has_cure and options.incidence is not None:
                columns += columns_used(options.incidence, frame)
        imputed = self.imputed(columns)
        sample = gather(frame, columns, y, events=self.events, imputed=imputed, **usual | outcome)
        if self.training.is_relative and sample.outcome.expected_hazard is None:
            raise InputError(
                "This model is of relative survival, so these rows need expected_hazard= too."
            )
        return sample

    def imputed(self, columns: Iterable[str]) -> set[str]:
        """Those of these columns that may have gaps: every member that reads them fills them."""
        complete = [one.columns for one in self.members if not one.options.imputes]
        return set(columns).difference(*complete) if len(complete) < len(self.members) else set()

    def _event_coding(self, outcome: dict[str, Any]) -> dict[str, Any]:
        """What the fit was told of the event column's values, if this is the same column."""
        roles, event = self.training.roles, outcome.get("event")
        is_same = isinstance(event, str) and ("event", event) in roles.columns
        if not is_same or outcome.get("event_value", roles.event_value) != roles.event_value:
            return {}
        return {"event_value": roles.event_value, "censored": roles.censored or None}

    @cached_property
    def memo(self) -> dict[str, Any]:
        """For what is slow to find, and the same each time, such as the draws behind intervals."""
        return {}


class Likelihood:
    """The likelihood of one fit, or of fits to separate rows, and its information criteria."""

    @property
    def _fitted(self) -> FittedCurves:
        raise NotImplementedError

    @property
    def log_likelihood_(self) -> float:
        """Out-of-fold for a learner."""
        return float(sum(one.fit.log_likelihood for one in self._fitted.members))

    @property
    def n_parameters_(self) -> float:
        """The k of AIC and BIC, without a step baseline's jumps.

        NaN where the fit is no maximum of a likelihood: a learner, a penalty, the rank-based AFT,
        sampling weights or clusters.
        """
        fits = [one.fit for one in self._fitted.members]
        is_pseudo = self._fitted.training.sampled or fits[0].clusters
        return np.nan if is_pseudo else sum(fit.n_parameters for fit in fits)

    @property
    def aic_(self) -> float:
        return aic(self.log_likelihood_, self.n_parameters_)

    @property
    def bic_(self) -> float:
        return bic(self.log_likelihood_, self.n_parameters_, self._fitted.training.subjects)


class Estimates(Likelihood):
    """The fitted attributes of the manual, which `CureModel` and its `FittedModel` share."""

    @property
    def _fitted(self) -> "FittedModel":
        raise NotImplementedError

    @property
    def coefficients_(self) -> pd.DataFrame:
        """Estimate, se, 95% limits and p, indexed by (part, term), on the user's scale."""
        return coefficients.coefficient_table(self._fitted.fit, self._fitted.encoder)

    @property
    def family_parameters_(self) -> pd.DataFrame | None:
        """A parametric baseline's parameters as flexsurv names them, with every covariate at 0."""
        return coefficients.family_table(self._fitted.fit, self._fitted.encoder)

    @property
    def parameters_(self) -> "pd.Series[float]":
        """The estimates that `covariance_` is of, indexed by (part, term).

        They are those of `coefficients_`, for covariates in their own units and not centred, and a
        family's other parameters on the unbounded scale that each names, such as ``log(shape)``.
        """
        curves = self._fitted.curves
        index, gradients = coefficients.parameter_map(curves, self._fitted.encoder)
        return pd.Series(gradients @ curves.parameters, index, name="estimate")

    @property
    def covariance_(self) -> pd.DataFrame | None:
        """Of `parameters_`, on their scale. None for a learner, a penalty or ``"aft"``.

        It has full rank, but that a term in `boundary_` has infinite variance and NaN covariances.
        """
        return coefficients.covariance_table(self._fitted.fit, self._fitted.encoder)

    @property
    def knots_(self) -> tuple[float, ...]:
        """A spline baseline's knots in log time, the two boundary knots included; else empty."""
        return self._fitted.baseline.knots

    @property
    def boundary_(self) -> tuple[str, ...]:
        """The terms whose estimate is infinite, or that the data do not determine."""
        return coefficients.boundary_terms(self._fitted.fit, self._fitted.encoder)

    @property
    def tail_(self) -> str | None:
        """The stated tail, or ``"auto"``. None for a named family, or with no cure fraction."""
        model = self._fitted
        if not (model.has_cure and model.baseline.has_open_tail):
            return None
        return model.options.tail if model.fit.hold or not model.fit.tail else model.fit.tail

    @property
    def cure_fraction_(self) -> float:
        """The mean probability of cure over the training rows."""
        return self._fitted.fit.cure_fraction

    @property
    def settings_(self) -> dict[str, object]:
        """What a learner or a penalty chose when it tuned itself."""
        return dict(self._fitted.fit.settings)


def aic(log_likelihood: Numbers, k: Numbers) -> Numbers:
    return 2 * k - 2 * log_likelihood


def bic(log_likelihood: Numbers, k: Numbers, n: float) -> Numbers:
    return k * float(np.log(n)) - 2 * log_likelihood


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(Estimates, FittedCurves):
    """All that a fit leaves, and all that is saved. It holds no rows.

    A copy that `is_draw` has no uncertainty of its own. It predicts by ``drawn``, if it has that.
    """

    options: Specification
    encoder: Encoder
    fit: Fit
    data: TrainingData
    drawn: DrawnCurves | None = None
    is_draw: bool = False

    @property
    def _fitted(self) -> Self:
        return self

    @property
    def members(self) -> tuple[Self]:
        return (self,)

    def cause_fits(self) -> "dict[Any, FittedModel]":
        return {EVENT: self}

    @property
    def curves(self) -> Curves:
        """The fitted curves, which take encoded covariates and not a table."""
        return self.fit.curves

    @property
    def baseline(self) -> Baseline:
        return self.curves.latency.baseline

    @property
    def is_penalised(self) -> bool:
        return self.options.penalty is not None

    @property
    def is_learned(self) -> bool:
        """Whether the incidence or the latency is learned."""
        return self.curves.incidence.is_learned or self.baseline.is_learned

    @property
    def description(self) -> str:
        return self.options.effective(self.encoder).description

    @property
    def doubts_tail(self) -> bool:
        """Whether what follows follow-up is drawn from the posterior."""
        return self.options.tail == "auto" and self.fit.follow_up is not None

    @property
    def likelihood_kind(self) -> str:
        """Likelihoods of the same rows can be set against each other only if these are equal."""
        kind = self.baseline.likelihood_kind(self.curves.structure, self.options.ties)
        is_rounded = self.rounding.step and self.baseline.has_density
        return f"{kind}, of rounded times" if is_rounded else kind

    def under_tail(self, tail: str) -> Self:
        """The same estimates, with the uncertainty of another ``tail=``."""
        return replace(self, options=replace(self.options, tail=tail))

    @property
    def seen_until(self) -> float:
        """Up to this time, every subject's curve rests on the data."""
        return float(late_spans(self.fit, 0)[:, 1].min()) if self.doubts_tail else self.training.end

    @cached_property
    def stand_ins(self) -> StandIns:
        own = self.training.stand_ins
        return own or StandIns.around_the_mean(self.fit, self.encoder.names, self.training.end)

    @property
    def relative_sampling_error(self) -> float:
        """The cure fraction's relative error that comes of the covariates being a sample.

        There is none under a prior, since that is on the cure fraction of these very rows.
        """
        follow_up = self.fit.follow_up
        if follow_up is None or follow_up.prior is not None:
            return 0.0
        return self.stand_ins.sampling_error / follow_up.plateau

    def parameters_of(self, draws: Sequence[FittedCurves]) -> pd.DataFrame:
        curves = [one.members[0].curves for one in draws]
        return coefficients.draws_table(self.fit, self.encoder, curves)

    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        values = evaluate(self.drawn or self.curves, self.encoder, request, quantity, times)
        if self.baseline.effect_knots and not self.is_draw:
            covariates = request.encoded(self.encoder, slice(None))[0]
            reach = values if quantity == "quantile" else times
            if (reach > self.curves.latency.raised_from(covariates)).any():
                notify(_RAISED)
        return values

    def survival_of(self, frame: pd.DataFrame, history: History | None = None) -> RowSurvival:
        # Encoded once, since a score may ask for a thousand times in turn.
        covariates = self.encoder.encode(frame, history)
        subjects = np.errstate(all="ignore")((self.drawn or self.curves).of)
        everyone = subjects(covariates)
        return lambda times, rows: np.exp(
            (everyone if rows is None else subjects(covariates.take(rows))).log_survival(times)
        )

    def row_scores(self, sample: Sample, *, on_cells: bool = True) -> Floats:
        """Each row's log score; without ``on_cells``, always its log-likelihood."""
        curves, outcome = self.fit.curves, sample.outcome
        covariates = self.encoder.encode(sample.frame, sample.history)
        if refused := [role for role in outcome.special if not self.baseline.takes(role)]:
            raise InputError(
                f"baseline={self.baseline.name!r} cannot score rows with {refused[0]}=. "
                "Fit baseline='spline', or another parametric baseline."
            )
        cells = self.training.cells if on_cells and not self.training.special else None
        return score_rows(curves, covariates, outcome, cells, None)

    def with_curves(self, curves: Curves) -> Self:
        """A copy that predicts from other estimates."""
        return replace(self, fit=replace(self.fit, curves=curves))

    def as_draw(self, curves: Curves, cure: float | Floats, drawn: DrawnCurves | None) -> Self:
        """One draw, or a stack of them. It keeps no mean that was taken at the fit's estimates."""
        found = {"cure_fraction": cure, "cure_fraction_se": np.nan, "follow_up": None}
        fit = replace(self.fit, curves=curves, **found)  # type: ignore[arg-type]
        data = replace(self.training, survival_at_end=np.nan)
        return replace(self, fit=fit, data=data, drawn=drawn, is_draw=True)


def _fit_cautions(model: FittedModel) -> Iterator[str]:
    if not model.converged_:
        yield "The fit did not converge, so its estimates cannot be relied on."
    if 0 < model.fit.clusters < AMPLE_CLUSTERS:
        yield (
            f"With only {model.fit.clusters} clusters, intervals may be too narrow, above all for "
            "a covariate that is the same throughout a cluster."
        )
    if terms := model.boundary_:
        advice = _boundary_advice(model, terms)
        yield f"The fit lies on a boundary, with no finite interval for {listing(terms)}. {advice}"


def boundary_remedy(model: FittedModel) -> str:
    if model.training.roles.external is not None or model.baseline.effect_knots:  # no penalty
        return "Merge sparse categories, simplify the model, or try another baseline."
    return "Merge sparse categories, simplify the model, or fit it with penalty='ridge'."


def _boundary_advice(model: FittedModel, terms: tuple[str, ...]) -> str:
    if model.has_cure and model.cure_fraction_ < NEGLIGIBLE_CURE:
        return (
            "The likelihood is highest with nobody cured: this latency explains the data without "
            "a cure fraction. Compare structure='none', and other baselines."
        )
    shapes = {f"latency {name}" for name in model.curves.latency.predictors}
    if shapes & set(terms) and all(term.startswith("latency") for term in terms):
        return "The baseline's shape is at a limit of its family. Try another baseline."
    advice = (
        "The maximum likelihood estimate is infinite (as when nobody in a group is cured, or a "
        "column separates the cured from the uncured), or the data do not determine it. "
    ) + boundary_remedy(model)
    if model.training.is_relative:
        advice += " Also check that the background hazard leaves some deaths in excess."
    return advice
