"""`CompetingEvents`: a cause-specific cure model for each event, fitted to the same rows."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from curemix.arrays import Floats
from curemix.data.columns import as_frame
from curemix.data.nonparametric import KaplanMeier, life_table
from curemix.data.sample import CauseSamples, Sample, gather_causes
from curemix.display import Block, Printable, percent, with_interval
from curemix.errors import CuremixWarning, InputError, listing
from curemix.estimators.cure_model import CureModel, as_estimator
from curemix.inference.bootstrap import CompetingBootstrap, uncertainty_of
from curemix.inference.means import Means
from curemix.inference.quantities import EventShares
from curemix.likelihood.log_score import cell_scores, score_cells
from curemix.models.competing import NO_EVENT, CompetingCurves, imputed_by
from curemix.models.fitted import FittedModel
from curemix.models.influence import refuse_deciding_values
from curemix.models.prediction import SavablePredictions
from curemix.models.request import Request, points_to_predict
from curemix.models.specification import Options
from curemix.models.summary import Summary, warning_sentences

T = TypeVar("T")
# With fewer at risk than this, or than a tenth of a small sample, a curve is mostly noise.
_LEAST_AT_RISK = 10


def each_cause(
    function: Callable[[Options, Sample], T], options: Mapping[Any, Options], samples: CauseSamples
) -> dict[Any, T]:
    """Call it for each cause, and name the cause in any error."""
    results = {}
    for event, own in options.items():
        try:
            results[event] = function(own, samples.causes[event])
        except InputError as error:
            raise InputError(f"For {event!r}: {error}") from None
    return results


def fit_causes(options: Mapping[Any, Options], samples: CauseSamples) -> CompetingCurves:
    if len(stated := {own.rounding for own in options.values()}) > 1:
        raise InputError(
            f"The events share one column of times, but their models have rounding="
            f"{listing(sorted(stated))}. Give them all the same."
        )
    causes = each_cause(FittedModel.of, options, samples)
    table = life_table(samples.any_event.outcome)
    enough = table.at_risk >= min(_LEAST_AT_RISK, 0.1 * table.at_risk.max())
    seen_until = float(table.times[enough][-1])
    return CompetingCurves(causes, samples.censored, seen_until, score_cells(table))


def with_lifetime(
    curves: CompetingCurves, sample: Sample, bootstrap: CompetingBootstrap | None = None
) -> CompetingCurves:
    """With these rows' mean lifetime shares, and their limits if there is a way to any."""
    events, times = (*curves.events, NO_EVENT), np.array([np.inf, curves.seen_until])
    means = Means(curves, sample, EventShares("lifetime", times, events=events))
    lifetime, uncertainty = np.full((len(events), 3), np.nan), None
    lifetime[:, 0], so_far = means.means.reshape(-1, 2).T
    with suppress(InputError):  # the summary says that a bootstrap is needed
        uncertainty = uncertainty_of(curves, bootstrap)
    if uncertainty is not None:
        lifetime[:, 1:] = means.table(uncertainty, 0.95, fixed=False)[["lower", "upper"]][::2]
    return replace(curves, lifetime=lifetime, so_far=so_far.copy())


def row_scores(curves: CompetingCurves, samples: CauseSamples) -> Floats:
    """On cells of time, or by the sum of the causes' log-likelihoods where those do not serve."""
    if curves.training.special or samples.first.outcome.special:
        return log_likelihoods(curves, samples)
    if samples.first.history is not None:
        raise InputError(
            "These covariates change and are known only up to the event, so competing events "
            "cannot be scored on time intervals. Use cm.compare, with cv= or test=, which scores "
            "every model by its log-likelihood."
        )
    request = Request(samples.first.frame)
    return share_scores(lambda at: curves.shares(request, at, recorded=True), samples, curves.cells)


def log_likelihoods(curves: CompetingCurves, samples: CauseSamples) -> Floats:
    each = (
        one.row_scores(samples.causes[event], on_cells=False)
        for event, one in curves.causes.items()
    )
    return np.asarray(sum(each))


def share_scores(
    shares_at: Callable[[Floats], Floats],
    samples: CauseSamples,
    cells: Floats,
    censoring: KaplanMeier | None = None,
) -> Floats:
    """``shares_at`` gives the shares by event (and last none), row and each row's own times."""
    outcome, rows = samples.any_event.outcome, np.arange(len(samples.first))
    happened = (outcome.event & (outcome.time <= cells[-1]))[:, None]

    def falling(times: Floats) -> Floats:
        """The curve whose drop in a cell is the probability of the row's own event."""
        shares = shares_at(times)
        return np.where(happened, 1 - shares[samples.which, rows], shares[-1])

    return cell_scores(falling, cells, outcome, censoring)


NET = (
    "Net cure is the proportion who would never have that event if the competing events were "
    "removed. It is not the proportion who stay event-free, and it assumes that the events are "
    "independent given the covariates."
)


@dataclass(frozen=True, repr=False)
class CompetingSummary(Printable):
    """What `CompetingEvents.summary` returns."""

    curves: CompetingCurves

    def blocks(self) -> Iterator[Block]:
        yield from lifetime_blocks(self.curves)
        for event, one in self.curves.causes.items():
            yield f"THE CAUSE-SPECIFIC MODEL OF {event}{cause_remark(one)}"
            yield from Summary(one).blocks()


def cause_remark(model: FittedModel) -> str:
    """Ends the heading of one event's model."""
    net = " Its cure fraction and survival are net of them." if model.has_cure else ""
    return f", with the other events censored.{net}"


def lifetime_table(curves: CompetingCurves) -> pd.DataFrame:
    index = pd.Index([*curves.events, NO_EVENT], name="event")
    return pd.DataFrame(curves.lifetime, index, ["estimate", "lower", "upper"], float, copy=True)


def cautions(curves: CompetingCurves) -> list[str]:
    each = curves.causes.items()
    return [f"For {event}: {text}" for event, one in each for text in warning_sentences(one)]


def lifetime_blocks(curves: CompetingCurves) -> Iterator[Block]:
    table, members, data = lifetime_table(curves), curves.members, curves.training
    counts = [one.training.events for one in members]
    censored = f" Censored: {listing(curves.censored)}." if curves.censored else ""
    last = data.roles.when(curves.seen_until)
    yield f"Competing events in {data.subjects:,.0f} subjects: the risk of each one.{censored}"
    has_limits = table["lower"].notna().any()
    shown = {
        "observed": [f"{count:,.0f}" for count in (*counts, data.subjects - sum(counts))],
        f"by {last}": list(map(percent, np.asarray(curves.so_far))),
        "lifetime risk" + (" (95% interval)" if has_limits else ""): [
            with_interval(row, percent) for row in table.to_numpy()
        ],
    }
    if any(one.has_cure for one in members):
        nets = [(m.cure_fraction_ if m.has_cure else np.nan, *m.cure_interval_) for m in members]
        shown["net cure"] = [*(with_interval(net, percent) for net in nets), "–"]
    yield pd.DataFrame(shown, table.index.rename(None))
    sentences = [NET] if "net cure" in shown else []
    if certain := [event for event, one in curves.causes.items() if not one.has_cure]:
        sentences.append(
            f"The model has no cure for {listing(certain)}, so in the end everyone has an event."
        )
    if has_limits:
        sentences.append(
            f"The data say little after {last}, so the lifetime risks rest on the tails"
            + (", whose doubt their intervals allow for." if curves.doubts_tail else " as stated.")
        )
    elif curves.converged_:
        sentences.append("For intervals of the lifetime risks, use cm.bootstrap.")
    if curves.training.roles.unit == "subject":
        sentences.append("These risks hold each subject's covariates at their first values.")
    yield "\n".join([*sentences, *(f"Warning: {text}" for text in cautions(curves))])


class CompetingEvents(SavablePredictions, BaseEstimator):  # type: ignore[misc]
    """Several kinds of event, of which a subject has at most the first.

    `predict_survival` is freedom from every event, and `predict_cure` is that for life.

    Parameters
    ----------
    models : dict of CureModel
        One for each event, under the value that marks it in the event column. Each is fitted with
        the other events censored. Give ``structure="none"`` to one with no cure fraction.

    Examples
    --------
    >>> import curemix as cm
    >>> rows = {"years": [1, 2, 3, 4], "status": ["relapse", "death", "relapse", "alive"]}
    >>> plain = cm.CureModel("1", "1", structure="none")
    >>> both = cm.CompetingEvents({"relapse": plain, "death": plain})
    >>> both = both.fit(rows, time="years", event="status", censored="alive")
    >>> both.predict_cumulative_incidence(rows, 3).iloc[0].round(2).tolist()
    [0.5, 0.25]
    """

    _state: CompetingCurves

    def __init__(self, models: Mapping[Any, CureModel]) -> None:
        self.models = models

    def fit(
        self, X: Any, y: Any = None, *, time: Any, event: Any, censored: Any = None, **outcome: Any
    ) -> Self:
        """Fit a copy of each model, all to the rows that are complete for every one.

        Parameters
        ----------
        X : DataFrame
        time, event
            Of the first event or of censoring, and which it was.
        censored : optional
            The value of ``event`` that means none, or a list of such. Needed unless there is just
            one, which says so, as 0, ``"censored"``, ``"alive"`` and ``"open"`` do.
        **outcome
            As in `CureModel.fit`, but for ``upper`` and ``expected_hazard``.

        Returns
        -------
        CompetingEvents
            This model, fitted.
        """
        frame, options = as_frame(X), options_of(self)
        columns = columns_needed(self, frame)
        outcome["imputed"] = imputed_by(list(options.values()), frame)
        samples = gather_causes(
            frame, columns, list(options), y, time=time, event=event, censored=censored, **outcome
        )
        self._state = fit_samples(self, samples)._fitted
        for sentence in cautions(self._state):
            warnings.warn(sentence, CuremixWarning, stacklevel=2)
        return self

    def predict_cumulative_incidence(
        self, X: Any, times: ArrayLike, *, given: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The probability of having had each event by each time.

        Parameters
        ----------
        X : DataFrame or array
        times : float or array-like
        given : float, array-like or str, optional
            The time up to which the subject has been free of every event.

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each (event, time).
        """
        request, at = self._request(X, given), points_to_predict(times)
        self._fitted.training.warn_of_lifetime(at, self._fitted.events)
        shares = self._fitted.shares(request, at[None])[:-1]
        events, ends = pd.Index(self._fitted.events), np.tile(np.atleast_1d(times), len(shares))
        columns = pd.MultiIndex.from_arrays([events.repeat(len(at)), ends], names=["event", "time"])
        return pd.DataFrame(np.hstack(list(shares)), request.frame.index, columns)

    def predict_lifetime(self, X: Any, *, given: ArrayLike | None = None) -> pd.DataFrame:
        """The probability of ever having each event, and of ``"no event"``. They add up to 1."""
        request = self._request(X, given)
        shares = self._fitted.shares(request, np.full((1, 1), np.inf))[:, :, 0]
        columns = pd.Index([*self._fitted.events, NO_EVENT], name="event")
        return pd.DataFrame(shares.T, request.frame.index, columns)

    def score(self, X: Any, y: Any = None, **outcome: Any) -> float:
        """The mean log score of which event these rows had, and when. See `CureModel.score`."""
        samples = self._fitted.cause_samples(X, y, **outcome)
        return float(samples.first.outcome.subjects.mean(row_scores(self._fitted, samples)))

    def summary(self) -> CompetingSummary:
        """The lifetime risks, and then each cause's fit."""
        return CompetingSummary(self._fitted)

    @property
    def models_(self) -> dict[Any, CureModel]:
        """Each event's fitted model. Its curves and cure are net: as if no other event occurred."""
        return {event: as_estimator(one) for event, one in self._fitted.causes.items()}

    @property
    def lifetime_(self) -> pd.DataFrame:
        """The training rows' mean lifetime risk of each event, and of none, with 95% limits."""
        return lifetime_table(self._fitted)

    @property
    def converged_(self) -> bool:
        return self._fitted.converged_

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _fitted(self) -> CompetingCurves:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This CompetingEvents is not fitted yet. Call fit first.")
        return self._state

    def _showing(self, curves: Any) -> Self:
        other = copy.copy(self)
        other._state = curves
        return other


def without_cure(model: CureModel) -> CureModel:
    """The same latency, for an event from which nobody is safe."""
    of_cure = ("incidence", "learner", "training", "tail", "cure_prior", "no_events_after")
    usual = {name: getattr(CureModel(), name) for name in of_cure}
    other: CureModel = clone(model).set_params(structure="none", **usual)
    return other


def options_of(model: CompetingEvents) -> dict[Any, Options]:
    models = model.models
    if not isinstance(models, Mapping) or len(models) < 2 or NO_EVENT in models:
        raise InputError(
            "Give a model for each of two or more events, under its value in the event column, "
            f"as in {{'relapse': first, 'death': second}}. None can be called {NO_EVENT!r}."
        )
    for event, one in models.items():
        if not isinstance(one, CureModel):
            raise InputError(f"The model of {event!r} must be a CureModel, not {one!r:.60}.")
    return {event: Options.of(one) for event, one in models.items()}


def columns_needed(model: CompetingEvents, frame: pd.DataFrame) -> list[str]:
    each = (one.columns_needed(frame, whole=False) for one in options_of(model).values())
    return list(dict.fromkeys(name for names in each for name in names))


def fit_samples(model: CompetingEvents, samples: CauseSamples) -> CompetingEvents:
    """A copy, fitted to rows that are already checked. This gives no warning."""
    options = options_of(model)
    each_cause(refuse_deciding_values, options, samples)
    return model._showing(with_lifetime(fit_causes(options, samples), samples.first))
