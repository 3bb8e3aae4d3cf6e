"""Intervals for a model's predictions, and the quantities that a user can name."""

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
    warn_of_unit,
)
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of, labelled
from curemix.models.request import points_to_predict
from curemix.models.uncertainty import hull
from curemix.tail.posterior import POSTERIOR_DRAWS

_PREDICTIONS = ("cure", "survival", "hazard", "cumulative_hazard", "restricted_mean")
_OF_A_LIFETIME = ("life_lost", "crude_death", "life_years")
_BY_STATE = ("cumulative_incidence", "lifetime")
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
    asked = quantity_of(curves, quantity, times, q, given, uncured, relative, background, until)
    require_level(level)
    request, uncertainty = asked.request(paths), uncertainty_of(curves, bootstrap)
    labels = asked.labels
    cells = asked.cost * len(asked.at)
    draws = int(np.clip(_DRAWN_CELLS // (cells * len(paths) + 1), FEWEST_DRAWS, POSTERIOR_DRAWS))
    copies = 8 if np.all(uncertainty.is_normal(asked.reach)) else draws
    found = np.empty((3, len(paths), len(labels)))
    for rows in slices(len(paths), max(1, _SLICE_CELLS // (cells * copies))):
        some = request.take(rows)
        with np.errstate(all="ignore"):
            found[0, rows] = estimates = asked.exact(some)(curves)
            if len(estimates):
                # The fit of a learner or a named family can lie to one side of all its draws.
                limits = asked.limits(uncertainty, some, estimates, level, draws)
                found[1:, rows] = hull(limits, estimates[None])
    found[1:, np.isnan(found[0])] = np.nan
    is_stated = asked.name != "cure" and not curves.doubts_tail
    if is_stated and (caution := curves.tail_caution(_latest(asked, found[0]))):
        notify(caution)
    if times is not None and asked.name not in _OF_A_LIFETIME[:2]:
        curves.warn_of_lifetime(asked.at)

    is_relative = curves.training.is_relative and not asked.life_table
    is_relative &= asked.name in (*_PREDICTIONS[1:], "quantile")
    axis, title = labelled(asked.name, "q" if "q" in labels else "time", relative=is_relative)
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
    curves: FittedCurves,
    quantity: str,
    times: ArrayLike | None = None,
    q: ArrayLike | None = None,
    given: Any = None,
    uncured: bool = False,
    relative: bool = False,
    background: MatchedTable | None = None,
    until: Any = None,
) -> Quantity:
    """What a user's arguments ask for, checked."""
    name = quantity.replace(" ", "_") if isinstance(quantity, str) else quantity
    known = (
        "risk",
        *_PREDICTIONS,
        *_DEFAULT_Q,
        *_OF_A_LIFETIME,
        *(_BY_STATE if len(curves.events) > 1 else ()),
    )
    look_up("quantity", name, dict.fromkeys(known))
    if until is not None and name not in ("risk", *_BY_STATE):
        raise InputError(f"until= is for {listing(['risk', *_BY_STATE])}, not {quantity!r}.")
    if name != "risk" and (times is None) != (name in ("cure", "lifetime", *_DEFAULT_Q)):
        raise InputError(f"{quantity!r} {'needs' if times is None else 'takes no'} times=.")
    if name == "risk" and uncured:
        raise InputError("uncured=True does not go with 'risk'. Ask for their 'survival'.")
    if name in _BY_STATE and (q is not None or uncured):
        raise InputError("q= and uncured=True are for one cause's own model, in models_.")
    if q is not None and name not in _DEFAULT_Q:
        raise InputError(f"q= is for 'quantile' and 'time_to_cure', not {quantity!r}.")
    if uncured and name == "cure":
        raise InputError("uncured=True does not go with 'cure': none of the uncured is cured.")
    if background is not None and name not in _OF_A_LIFETIME:
        raise InputError(f"background= is for {listing(_OF_A_LIFETIME)}. Otherwise give it to fit.")
    is_plain = name in ("time_to_cure", "life_years")
    if (relative and name in ("time_to_cure", *_OF_A_LIFETIME)) or (
        is_plain and (uncured or given is not None)
    ):
        others = "given=, uncured= or relative=" if is_plain else "relative="
        raise InputError(f"{name!r} takes no {others}.")
    if relative and not curves.training.is_relative:
        raise InputError("relative=True is for a model fitted with background=.")
    table = None if relative or name in ("cure", "time_to_cure") else curves.training.background
    if name in _DEFAULT_Q:
        at = points_to_predict(_DEFAULT_Q[name] if q is None else q, "q")
        if ((at <= 0) | (at >= 1)).any():
            raise InputError(f"{name!r} needs q between 0 and 1, not {q!r:.60}.")
        if is_plain and not curves.has_cure:
            raise InputError("This model has no cure fraction, so it has no time to cure.")
        return Crossing(
            name, at, given, uncured, table, steps=curves.steps, end=curves.training.end
        )
    at = points_to_predict(np.inf if times is None else times)
    if name == "risk":
        table = None if times is None and until is None else table
        return Risk(name, at, given, life_table=table, events=curves.events, until=until)
    if name in _BY_STATE:
        states = curves.states if times is None else curves.events
        return EventShares(name, at, given, events=states, until=until)
    if name in ("restricted_mean", *_OF_A_LIFETIME):
        refuse_far_horizon(curves.training.background, at.max(), curves.training.end)
    if name in _PREDICTIONS:
        return Prediction(name, at, given, uncured, table)
    table = life_table_for(curves, background)
    if name != "crude_death":
        warn_of_unit(table, at.max())
    if name == "life_years":
        if (named := table.unit if table else curves.training.roles.time_unit) is None:
            raise InputError(
                "Life-years need the times' unit. Use cm.life_years, with unit=, or ask for "
                "'restricted_mean'."
            )
        unit = years_in(named)
        read = {"columns": curves.columns, "steps": curves.steps, "discounts": (0.0,) * len(at)}
        return LifeYears(name, at, life_table=table, unit=unit, **read)  # type: ignore[arg-type]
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
