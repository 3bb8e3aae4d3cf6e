"""`CompetingEvents`: a cause-specific cure model for each event, fitted to the same rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from curemix.data.nonparametric import risk_table
from curemix.data.sample import NO_EVENT, Sample
from curemix.errors import InputError, listing
from curemix.estimators.base import Estimator, for_each_cause
from curemix.estimators.cure_model import CureModel
from curemix.inference.bootstrap import CompetingBootstrap, uncertainty_of
from curemix.inference.means import Means
from curemix.inference.quantities import EventShares
from curemix.likelihood.log_score import score_cells
from curemix.models.competing import CompetingCurves, lifetime_table
from curemix.models.fit import fit_model
from curemix.models.request import points_to_predict, terms_of
from curemix.models.specification import Specification

# Competing risks are called observed while this many are at risk. With fewer, a curve is mostly
# noise.
LEAST_AT_RISK = 10
# In a small sample, this share of the subjects at risk is enough for that.
LEAST_SHARE_AT_RISK = 0.1


def fit_causes(options: Mapping[Any, Specification], sample: Sample) -> CompetingCurves:
    if len(stated := {own.rounding for own in options.values()}) > 1:
        raise InputError(
            f"The events share one column of times, but their models have rounding="
            f"{listing(sorted(stated))}. Give them all the same."
        )
    causes = for_each_cause(fit_model, options, sample)
    table = risk_table(sample.outcome)
    enough = table.at_risk >= min(LEAST_AT_RISK, LEAST_SHARE_AT_RISK * table.at_risk.max())
    seen_until = float(table.times[enough][-1])
    return CompetingCurves(causes, sample.censored, seen_until, score_cells(table))


def with_lifetime(
    curves: CompetingCurves, sample: Sample, bootstrap: CompetingBootstrap | None = None
) -> CompetingCurves:
    """With these rows' mean lifetime shares, and their limits if there is a way to any."""
    events, times = curves.states, np.array([np.inf, curves.seen_until])
    means = Means(curves, sample, EventShares("lifetime", times, events=events))
    lifetime, uncertainty = np.full((len(events), 3), np.nan), None
    lifetime[:, 0], so_far = means.means.reshape(-1, 2).T
    with suppress(InputError):  # the summary says that a bootstrap is needed
        uncertainty = uncertainty_of(curves, bootstrap)
    if uncertainty is not None:
        lifetime[:, 1:] = means.table(uncertainty, 0.95, fixed=False)[["lower", "upper"]][::2]
    return replace(curves, lifetime=lifetime, so_far=so_far.copy())


class CompetingEvents(Estimator[CompetingCurves]):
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
        return self._fit(X, y, {"time": time, "event": event, "censored": censored, **outcome})

    @classmethod
    def of(cls, curves: CompetingCurves) -> Self:
        model = cls({event: CureModel.of(one) for event, one in curves.fits.items()})
        model._state = curves
        return model

    def specifications(self) -> dict[Any, Specification]:
        models = self.models
        if not isinstance(models, Mapping) or len(models) < 2 or NO_EVENT in models:
            raise InputError(
                "Give a model for each of two or more events, under its value in the event column, "
                f"as in {{'relapse': first, 'death': second}}. None can be called {NO_EVENT!r}."
            )
        for event, one in models.items():
            if not isinstance(one, CureModel):
                raise InputError(f"The model of {event!r} must be a CureModel, not {one!r:.60}.")
        return {event: Specification.of(one) for event, one in models.items()}

    def fit_curves(self, sample: Sample) -> CompetingCurves:
        return with_lifetime(fit_causes(self.specifications(), sample), sample)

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
        self._fitted.warn_of_lifetime(at)
        shares = self._fitted.shares(request, at[None])[:-1]
        events, ends = pd.Index(self._fitted.events), np.tile(np.atleast_1d(times), len(shares))
        columns = pd.MultiIndex.from_arrays([events.repeat(len(at)), ends], names=["event", "time"])
        return pd.DataFrame(np.hstack(list(shares)), request.frame.index, columns)

    def predict_lifetime(
        self, X: Any, *, given: ArrayLike | None = None, until: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The probability of ever having each event, and of ``"no event"``. They add up to 1.

        ``until`` ends the risks at an age, as in `predict`.
        """
        request = self._request(X, given)
        shares = self._fitted.shares(request, terms_of(request, until))[:, :, 0]
        columns = pd.Index(self._fitted.states, name="event")
        return pd.DataFrame(shares.T, request.frame.index, columns)

    @property
    def models_(self) -> dict[Any, CureModel]:
        """Each event's fitted model. Its curves and cure are net: as if no other event occurred."""
        return {event: CureModel.of(one) for event, one in self._fitted.fits.items()}

    @property
    def lifetime_(self) -> pd.DataFrame:
        """The training rows' mean lifetime risk of each event, and of none, with 95% limits."""
        return lifetime_table(self._fitted)


def without_cure(model: CureModel) -> CureModel:
    """The same latency, for an event from which nobody is safe."""
    of_cure = ("incidence", "learner", "training", "tail", "cure_prior", "no_events_after")
    usual = {name: getattr(CureModel(), name) for name in of_cure}
    other: CureModel = clone(model).set_params(structure="none", **usual)
    return other
