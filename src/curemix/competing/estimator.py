"""`CompetingEvents`: its options, and the way from a table to a fit of each cause."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from curemix.competing.fitting import each_cause, fit_causes, with_lifetime
from curemix.competing.scores import row_scores
from curemix.competing.summary import CompetingSummary, cautions, lifetime_table
from curemix.data.causes import CauseSamples, gather_causes
from curemix.data.frames import as_frame
from curemix.errors import CuremixWarning, InputError
from curemix.model.arguments import points_to_predict
from curemix.model.competing_curves import NO_EVENT, CompetingCurves, imputed_by
from curemix.model.estimator import CureModel, as_estimator
from curemix.model.influence import refuse_deciding_values
from curemix.model.options import Options
from curemix.model.prediction import SavablePredictions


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
