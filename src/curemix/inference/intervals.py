"""Intervals for a model's predictions, and the quantities that a user can name."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.columns import years_in
from curemix.data.life_table import MatchedTable
from curemix.data.subsamples import slices
from curemix.errors import InputError, listing, look_up, notify
from curemix.inference.bootstrap import Bootstrap, uncertainty_of
from curemix.inference.quantities import (
    Crossing,
    EventShares,
    LifeLost,
    LifeYears,
    Prediction,
    Quantity,
    Risk,
    life_table_for,
    refuse_far_horizon,
    unit_of_times,
    warn_of_unit,
)
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of, labelled
from curemix.models.request import as_shares, points_to_predict
from curemix.models.uncertainty import hull
from curemix.tail.posterior import POSTERIOR_DRAWS

_OF_A_CURVE = ("survival", "hazard", "cumulative_hazard", "restricted_mean")
_OF_A_LIFETIME = ("life_lost", "crude_death", "life_years")
# The quantities of any curves, and the arguments that each takes.
_ARGUMENTS = {
    "risk": ("times", "given", "until", "relative"),
    "cure": ("given", "relative"),
    **dict.fromkeys(_OF_A_CURVE, ("times", "given", "uncured", "relative")),
    "quantile": ("q", "given", "uncured", "relative"),
    "time_to_cure": ("q",),
    "life_lost": ("times", "given", "uncured", "background"),
    "crude_death": ("times", "given", "uncured", "background"),
    "life_years": ("times", "background"),
}
# The quantities that take q=, and its default.
_DEFAULT_Q = {"quantile": 0.5, "time_to_cure": 0.95}
# Rows are taken a slice at a time, so that memory goes to the result and little else.
_SLICE_CELLS = 2**23
# A job of more numbers than this takes fewer draws.
_DRAWN_CELLS = 10**8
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
    require_level(level)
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
    is_stated = asked.name != "cure" and not curves.doubts_tail
    if is_stated and (caution := curves.tail_caution(_latest(asked, found[0]))):
        notify(caution)
    if times is not None and asked.name not in _OF_A_LIFETIME[:2]:
        curves.warn_of_lifetime(asked.at)

    is_relative = curves.training.is_relative and not asked.life_table
    is_relative &= asked.name in (*_OF_A_CURVE, "quantile")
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


def require_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.95; not {level!r}.")


def quantity_of(
    curves: FittedCurves, quantity: str, times: Any, uncured: bool, relative: bool, **options: Any
) -> Quantity:
    """What the arguments of `intervals` ask for, checked."""
    name = quantity.replace(" ", "_") if isinstance(quantity, str) else quantity
    known = _ARGUMENTS | curves.state_quantities
    takes, given, until = look_up("quantity", name, known), options["given"], options["until"]
    options |= {"times": times, "uncured": uncured or None, "relative": relative or None}
    for argument, value in options.items():
        if value is not None and argument not in takes:
            others = listing(one for one in known if argument in known[one])
            raise InputError(f"{quantity!r} takes no {argument}=, which is for {others}.")
    if times is None and "times" in takes and name not in ("risk", "states"):
        raise InputError(f"{quantity!r} needs times=.")
    table = curves.training.life_table(relative=relative)
    if name in ("cure", "time_to_cure", "risk") and times is None and until is None:
        table = None  # cure is from the disease alone
    if name in _DEFAULT_Q:
        at = as_shares(_DEFAULT_Q[name] if options["q"] is None else options["q"])
        if name == "time_to_cure" and not curves.has_cure:
            raise InputError("This model has no cure fraction, so it has no time to cure.")
        return Crossing(name, at, given, uncured, table, fitted=curves)
    at = points_to_predict(np.inf if times is None else times)
    if name == "risk":
        return Risk(name, at, given, life_table=table, events=curves.events, until=until)
    if name in curves.state_quantities:
        at = np.union1d(at, np.inf) if name == "states" else at
        states = curves.events if name == "cumulative_incidence" else curves.states
        return EventShares(name, at, given, events=states, until=until)
    if name in ("restricted_mean", *_OF_A_LIFETIME):
        refuse_far_horizon(curves.training.background, at.max(), curves.training.end)
    if name not in _OF_A_LIFETIME:
        return Prediction(name, at, given, uncured, table)
    table = life_table_for(curves, options["background"])
    if name != "crude_death":
        warn_of_unit(table, at.max())
    if name == "life_years":
        unit, rates = years_in(unit_of_times(curves, table, None)), (0.0,) * len(at)
        return LifeYears(name, at, life_table=table, fitted=curves, discounts=rates, unit=unit)
    if table is None:
        raise InputError(
            f"{name!r} compares the subjects with the general population, so fit the model with "
            "background=cm.LifeTable(rates).match(...)."
        )
    return LifeLost(name, at, given, uncured, table=table)


def _latest(asked: Quantity, estimates: Floats) -> float:
    """The latest time that the results speak of."""
    times: Any = {"quantile": estimates, "time_to_cure": np.inf}.get(asked.name, asked.at)
    return float(np.fmax.reduce(np.ravel(times), initial=0.0))
