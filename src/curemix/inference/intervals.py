"""Pointwise intervals for any quantity of each subject's curves."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.constants import POSTERIOR_DRAWS
from curemix.data.life_table import MatchedTable
from curemix.data.subsamples import slices
from curemix.errors import notify, proportion
from curemix.inference.bootstrap import Bootstrap, uncertainty_of
from curemix.inference.quantities import OF_A_CURVE, quantity_of
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of, labelled
from curemix.models.uncertainty import hull

# Rows are taken a slice at a time, so that memory goes to the result and little else.
_SLICE_CELLS = 2**23
# A job of more numbers than this takes fewer draws.
_DRAWN_CELLS = 2 * 10**7
# An interval never rests on fewer draws than this, however many rows and times are asked for.
FEWEST_DRAWS = 200


def intervals(
    model: Predictions[Any] | FittedCurves,
    new: Any,
    quantity: str = "cure",
    times: ArrayLike | None = None,
    *,
    q: ArrayLike | None = None,
    given: ArrayLike | None = None,
    until: ArrayLike | None = None,
    uncured: bool = False,
    relative: bool = False,
    background: MatchedTable | None = None,
    level: float = 0.95,
    bootstrap: Bootstrap | None = None,
) -> pd.DataFrame:
    """Predictions with pointwise confidence intervals.

    They are percentiles of the model's `draws`, so they allow for events after follow-up unless its
    tail was stated. `standardise` gives the mean of any of these quantities.

    Parameters
    ----------
    model : CureModel or CompetingEvents
    new : DataFrame or array
        A row for each subject, or start-stop rows as for the ``predict_`` methods.
    quantity : {"cure", "survival", "hazard", "cumulative_hazard", "quantile", "restricted_mean"}
        Or ``"risk"``: of the event by ``times``, or with none, of ever having it.
        For competing events also ``"cumulative_incidence"`` and ``"lifetime"``, by event.
        For relative survival, also ``"life_lost"``, the years that the disease takes from life
        up to ``times``; ``"crude_death"``, the probability of having died of it; and
        ``"time_to_cure"``, when a survivor's probability of cure reaches ``q``. ``"life_years"``
        are those of `life_years`, with no discount.
    times : float or array-like
        For all but ``"cure"`` and ``"quantile"``.
    q : float or array-like
        For ``"quantile"``; the median if left out. For ``"time_to_cure"``; 0.95.
    given, until, uncured, relative
        As in the model's ``predict_`` methods.
    background : optional
        The life table of life lost and crude death, for a model fitted with ``expected_hazard``.
    level : float
    bootstrap : Bootstrap, optional
        Takes the limits from its replicates. Learners, penalties and ``"aft"`` need it.

    Returns
    -------
    DataFrame
        ``estimate``, ``lower`` and ``upper``, indexed by the row's label and by any time or ``q``.
    """
    curves = curves_of(model)
    paths = curves.paths(new)
    options = {"q": q, "given": given, "until": until, "background": background}
    asked = quantity_of(curves, quantity, times, uncured, relative, **options)
    proportion("level", level)
    request, uncertainty = asked.request(paths), uncertainty_of(curves, bootstrap)
    labels = asked.labels
    cells = asked.cost * len(asked.at)
    draws = int(np.clip(_DRAWN_CELLS // (cells * len(paths) + 1), FEWEST_DRAWS, POSTERIOR_DRAWS))
    copies = 8 if np.all(uncertainty.is_normal(asked.reach)) else draws
    asked, found = replace(asked, draws=draws), np.empty((3, len(paths), len(labels)))
    for rows in slices(len(paths), max(1, _SLICE_CELLS // (cells * copies))):
        some = request.take(rows)
        with np.errstate(all="ignore"):
            found[0, rows] = estimates = asked.values(some)(curves)
            if len(estimates):
                # The fit of a learner or a named family can lie to one side of all its draws.
                limits = asked.limits(uncertainty, some, estimates, level)
                found[1:, rows] = hull(limits, estimates[None])
    found[1:, np.isnan(found[0])] = np.nan
    if asked.name != "cure" and not curves.doubts_tail:
        spoken_of: Any = {"quantile": found[0], "time_to_cure": np.inf}.get(asked.name, asked.at)
        if caution := curves.tail_caution(np.fmax.reduce(np.ravel(spoken_of), initial=0.0)):
            notify(caution)
    if times is not None and asked.name not in ("life_lost", "crude_death"):
        curves.warn_of_lifetime(asked.at)

    is_relative = curves.training.is_relative and not asked.life_table
    is_relative &= asked.name in (*OF_A_CURVE, "quantile")
    axis, title = labelled(asked.name, relative=is_relative)
    inner: list[Any] = [labels["event"]] if "event" in labels else []
    if times is not None or "q" in labels:
        own = np.atleast_1d(np.asarray(asked.at if times is None else times))
        inner.append(pd.Index(np.resize(own, len(labels)), name=axis))
    index = paths.frame.index
    if inner:
        outer = [index.get_level_values(k).repeat(len(labels)) for k in range(index.nlevels)]
        tiled = np.tile(np.arange(len(labels)), len(index))
        index = pd.MultiIndex.from_arrays([*outer, *(pd.Index(one)[tiled] for one in inner)])
    table = pd.DataFrame(found.reshape(3, -1).T, index, ["estimate", "lower", "upper"])
    table.attrs["quantity"] = title
    return table
