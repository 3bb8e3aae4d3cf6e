"""`reconstruct`: rows from a published curve, and how well they match it."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.column_names import spelled_as
from curemix.data.frames import as_frame
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.data.time_units import unit_named
from curemix.display import Block, Printable
from curemix.errors import InputError, listing, notify, prefixed, whole_number
from curemix.lifetime.digitised.clicks import as_shares, check_agreement, trace
from curemix.lifetime.digitised.risk_sets import rebuild
from curemix.lifetime.digitised.tables import (
    arm_column,
    check_order,
    columns_of,
    numbers_in,
    read_at_risk,
)
from curemix.nonparametric.kaplan_meier import kaplan_meier

# A click may miss sideways by this share of the figure's width, which at a step is no error.
_SIDEWAYS = 0.005
_POOR_MATCH = 0.02
# Of the subjects: how many may be relabelled to meet a total of events.
_MOST_RELABELLED = 0.02


class Reconstruction(Printable, dict[str, Any]):  # type: ignore[misc]
    """How well rebuilt rows match their curve. It is plain data, as pandas needs of ``attrs``."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas would copy it at every operation

    @property
    def match(self) -> pd.DataFrame:
        """For each arm: subjects and events, and the errors in survival and in numbers at risk."""
        return pd.DataFrame(self["match"]).set_index("arm").rename_axis(self.arm)

    @property
    def points(self) -> pd.DataFrame:
        """The arm, time and survival of each click, with survival as a proportion."""
        return pd.DataFrame(self["points"])

    @property
    def notes(self) -> list[str]:
        return list(self["notes"])

    @property
    def arm(self) -> str | None:
        """The column that names the arms, if there is one."""
        return str(self["arm"]) if self["arm"] else None

    @property
    def time(self) -> str:
        """The column to fit with: the one that names the unit, if any does."""
        return str(self["time"])

    def blocks(self) -> Iterator[Block]:
        yield (
            "Rows rebuilt from a digitised curve. The errors are those of their Kaplan–Meier "
            "estimate at the points (root mean square, and largest), and of their numbers at risk."
        )
        yield self.match
        if self.notes:
            yield "\n".join(self.notes)


def reconstruct(points: Any, at_risk: Any, events: Any = None) -> pd.DataFrame:
    """Rebuild a trial's rows from its published Kaplan–Meier curve.

    Parameters
    ----------
    points : DataFrame
        Clicks on the curve, in any order: ``time`` and ``survival``, as proportions or per cent.
        The time may be named by its unit, such as ``months``. Of two unnamed columns it is first.
    at_risk : DataFrame or int
        ``time`` and ``at_risk``, from time 0, or just the number at time 0. One more column that
        both tables have is the arm.
    events : int or dict, optional
        The total number of events, if it was published; with arms, one for each by name.

    Returns
    -------
    DataFrame
        ``time``, ``event`` and any arm, a row a subject. A time that was named by its unit is
        there under that name too. Print ``.attrs["reconstruction"]`` for how well the rows match.

    Examples
    --------
    >>> import curemix as cm
    >>> points = {"time": [0, 2, 5, 12], "survival": [100, 90, 80, 80]}
    >>> rows = cm.reconstruct(points, {"time": [0, 6], "at_risk": [10, 8]})
    >>> rows.loc[rows["event"] == 1, "time"].tolist()
    [2.0, 5.0]
    """
    if isinstance(at_risk, Real):
        at_risk = {"time": 0, "at_risk": at_risk}
    points, at_risk = as_frame(points), as_frame(at_risk)
    at_risk = at_risk.rename(columns=spelled_as(points.columns))
    arm = arm_column(points, at_risk)
    with prefixed("In the points,"):
        clicked = columns_of(points, "survival", arm)
    with prefixed("In the numbers at risk,"):
        listed = columns_of(at_risk, "at_risk", arm)
    units = [unit_named(one.time) for one in (clicked, listed)]
    if all(units) and units[0] != units[1]:
        raise InputError(
            f"The points are in {units[0]} and the numbers at risk in {units[1]}. Use one unit."
        )
    arms = ["all"] if arm is None else points[arm].drop_duplicates().tolist()
    totals, tables, matches, clicks, notes = _totals(events, arms), [], [], [], []
    for name in arms:
        curve_rows, risk_rows = (t if arm is None else t[t[arm] == name] for t in (points, at_risk))
        where = "" if arm is None else f" of {name!r}"
        with prefixed(f"In the points{where},"):
            times, values = numbers_in(curve_rows, clicked)
            shares, scaled = as_shares(values, curve_rows.index)
            check_order(clicked, times, shares)
            curve, cleaned = trace(times, shares, curve_rows.index)
        with prefixed(f"In the numbers at risk{where},"):
            table = read_at_risk(risk_rows, listed)
            check_agreement(curve, table)
        time, event = rebuild(curve, table, totals[name])
        if totals[name] is not None:
            with prefixed(f"For the curve{where},"):
                event = _with_total(event, totals[name])
        elif len(table.times) == 1:
            notify(
                f"With no later number at risk{where} and no events=, next to nobody is taken as "
                "censored before the curve ends, so intervals from these rows are too narrow."
            )
        errors = _errors(time, event, times, shares)
        error = float(np.sqrt(np.mean(errors**2)))
        rebuilt = len(time) - np.searchsorted(time, table.times)
        matches.append(
            {"arm": name, "subjects": len(time), "events": int(event.sum())}
            | {"rms_error": error, "max_error": float(errors.max())}
            | {"at_risk_error": int(np.abs(rebuilt - table.counts).max())}
        )
        if error > _POOR_MATCH:
            notify(f"The rows{where} miss the points by {error:.1%} on average. Check both tables.")
        if scaled or cleaned:
            notes.append(f"In the points{where}: {'; '.join([*scaled, *cleaned])}.")
        clicks.append(pd.DataFrame({"arm": name, "time": times, "survival": shares}))
        tables.append(
            pd.DataFrame({"time": time, "event": event.astype(int)} | ({arm: name} if arm else {}))
        )
    rows = pd.concat(tables, ignore_index=True)
    named = clicked.time if units[0] else listed.time if units[1] else "time"
    rows[named] = rows["time"]
    rows.attrs["reconstruction"] = Reconstruction(
        match=matches, points=pd.concat(clicks).to_dict("list"), notes=notes, arm=arm, time=named
    )
    return rows


def _totals(events: Any, arms: list[Any]) -> dict[Any, Any]:
    if events is None:
        return dict.fromkeys(arms)
    given = dict(events) if isinstance(events, Mapping | pd.Series) else {arms[0]: events}
    if given.keys() != set(arms):
        raise InputError(f"Give events= as a dict with a total for each of {listing(arms)}.")
    return {arm: whole_number("events", total, 0) for arm, total in given.items()}


def _with_total(event: Bools, total: int) -> Bools:
    """Relabel the earliest rows that will do, where one event moves the curve least."""
    excess = int(event.sum()) - total
    if abs(excess) > max(2, _MOST_RELABELLED * len(event)) or total > len(event):
        raise InputError(
            f"the points and the numbers at risk allow {'no fewer' if excess > 0 else 'no more'} "
            f"than about {event.sum():,} events, not {total:,}. Check that the total is of this "
            "outcome, arm and length of follow-up, or leave it out."
        )
    event = event.copy()
    event[np.flatnonzero(event == (excess > 0))[: abs(excess)]] = excess < 0
    return event


def _errors(time: Floats, event: Bools, times: Floats, shares: Floats) -> Floats:
    """How far each click lies above or below the rows' curve, with its uprights drawn in."""
    estimate = kaplan_meier(Outcome(time, event, Subjects(np.ones(len(time)))))
    reach = _SIDEWAYS * times.max()
    nearest = np.clip(shares, estimate.at(times + reach), estimate.before(times - reach))
    return np.asarray(np.abs(shares - nearest))
