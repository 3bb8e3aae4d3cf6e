"""`reconstruct`: rows from a published Kaplan–Meier curve, after Guyot et al. (2012).

As in their method, the numbers at risk are met exactly, and censoring is spread between
them. Here it may also shift to suit the size of each step, which late in follow-up tells how many
were at risk. A beam search goes down the curve, choosing at each step the risk set and the events.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import as_frame, spelled_as, unit_named
from curemix.data.files import digitised
from curemix.data.files.digitised import AtRisk, TracedCurve
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.display import Block, Printable
from curemix.errors import InputError, listing, notify, prefixed, whole_number

# The beam search keeps this many paths at each step, which bounds its time.
BEAM_WIDTH = 60
# The numbers at risk that are tried at each step, as differences from what smooth censoring leaves.
RISK_SET_SHIFTS = (-13, -8, -5, -3, -2, -1, 0, 1, 2, 3, 5, 8, 13)
# A level that lasts less than this share of the figure's width may be a point on a vertical drop.
BRIEF_LEVEL_SHARE = 0.01
# The least-squares weight of an interpolated height, where a digitised point has 1.
UNCLICKED_WEIGHT = 0.1
# A fall that the number at risk puts at fewer events than this is taken for a single event.
SINGLE_EVENT_FALL = 1.7
# To meet a published total of events, the share of each interval that has passed is raised to a
# power whose logarithm is at most this, which moves censoring earlier or later.
MOST_CENSORING_TILT = 3.0
# That power is found in this many bisections, each of which repeats the search.
CENSORING_TILT_BISECTIONS = 7
# A click may miss sideways by this share of the figure's width, which at a step is no error.
SIDEWAYS_CLICK_MISS = 0.005
# A warning is given if the rebuilt curve misses the clicks by more than this in survival, as a root
# mean square. Careful clicks are matched several times more closely.
POOR_RECONSTRUCTION_ERROR = 0.02
# To meet a published total of events, at most this share of subjects is relabelled. A larger
# difference suggests that the total is of another outcome or arm, and is refused.
MOST_RELABELLED_SHARE = 0.02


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
    arm = digitised.arm_column(points, at_risk)
    with prefixed("In the points,"):
        clicked = digitised.columns_of(points, "survival", arm)
    with prefixed("In the numbers at risk,"):
        listed = digitised.columns_of(at_risk, "at_risk", arm)
    units = unit_named(clicked[0]), unit_named(listed[0])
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
            times, shares, curve, cleaned = digitised.read_points(curve_rows, clicked)
        with prefixed(f"In the numbers at risk{where},"):
            table = digitised.read_at_risk(risk_rows, listed, curve)
        time, event = _rebuild(curve, table, totals[name])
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
        if error > POOR_RECONSTRUCTION_ERROR:
            notify(f"The rows{where} miss the points by {error:.1%} on average. Check both tables.")
        if cleaned:
            notes.append(f"In the points{where}: {'; '.join(cleaned)}.")
        clicks.append(pd.DataFrame({"arm": name, "time": times, "survival": shares}))
        label = {arm: name} if arm else {}
        tables.append(pd.DataFrame({"time": time, "event": event.astype(int), **label}))
    rows = pd.concat(tables, ignore_index=True)
    named = clicked[0] if units[0] else listed[0] if units[1] else "time"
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
    if abs(excess) > max(2, MOST_RELABELLED_SHARE * len(event)) or total > len(event):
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
    reach = SIDEWAYS_CLICK_MISS * times.max()
    nearest = np.clip(shares, estimate.at(times + reach), estimate.before(times - reach))
    return np.asarray(np.abs(shares - nearest))


class Falls(NamedTuple):
    """Stretches of time, each with the survival that it ends at and the weight of that."""

    start: Floats
    stop: Floats
    survival: Floats
    weight: Floats


def _rebuild(curve: TracedCurve, table: AtRisk, events: int | None) -> tuple[Floats, Bools]:
    """Times in order, and which are events. A total of ``events`` is met as nearly as it can be."""
    (times, counts), followed = table, table.counts > 0
    end = max(curve.end, times[followed][-1])
    if not followed.all():  # a curve that was not clicked to its end runs on until nobody is left
        empty = times[~followed][0]
        end = min(end, empty) if end > times[followed][-1] else empty
    knots = np.append(times[followed], end)
    table = AtRisk(knots, np.append(counts[followed], 0))
    curve = _aligned(_stepped(curve, table), table)
    falls = _falls(curve, table)
    best, reach, tilt = _rows(curve, table, falls, 0.0), MOST_CENSORING_TILT, 0.0
    if events is not None:
        found = best
        for _ in range(CENSORING_TILT_BISECTIONS):
            if not (excess := found[1].sum() - events):
                break
            reach /= 2
            tilt += reach * np.sign(excess)
            found = _rows(curve, table, falls, tilt)
            best = min(best, found, key=lambda rows: abs(rows[1].sum() - events))
    return best


def _events(curve: TracedCurve, table: AtRisk) -> Floats:
    """About how many events each fall of the curve holds."""
    at_risk = np.interp(curve.first[1:], *table)
    return np.asarray(at_risk * -np.diff(curve.survival) / curve.survival[:-1])


def _stepped(curve: TracedCurve, table: AtRisk) -> TracedCurve:
    """A fall of one event is a step at its click, unless the clicks are evenly spaced there.

    If such steps hold most events, every drop was clicked, and the others are steps of tied events.
    """
    events, spans = _events(curve, table), curve.first[1:] - curve.last[:-1]
    usual = np.median(spans) if len(spans) > 2 else 0.0
    steps = (events < SINGLE_EVENT_FALL) & ~np.isclose(spans, usual, rtol=0.15)
    steps |= 2 * events[steps].sum() > events.sum()
    last = np.append(np.where(steps, curve.first[1:], curve.last[:-1]), curve.end)
    return replace(curve, last=last)


def _aligned(curve: TracedCurve, table: AtRisk) -> TracedCurve:
    """Move a step that was clicked just on the wrong side of one of the table's times.

    That shows as a rise in the number at risk over survival, which censoring can only lower.
    """
    times, counts = table.times[:-1], table.counts[:-1]
    if len(times) < 2:
        return curve
    reach = min(BRIEF_LEVEL_SHARE * curve.end, np.diff(times).min() / 5)
    shifts = np.outer(times > 0, reach * np.array([0, -1, 1, -2, 2, -3, 3, -4, 4]) / 4)
    survival = np.maximum(curve.at(times[:, None] + shifts), 1e-9)
    ratios = counts[:, None] / survival
    most = np.minimum.accumulate(ratios.max(axis=1))[:, None]
    least = np.maximum.accumulate(ratios.min(axis=1)[::-1])[::-1, None]
    misses = survival * np.maximum(ratios - most, least - ratios) / ratios
    best = shifts[np.arange(len(times)), np.maximum(misses, curve.noise).argmin(axis=1)]
    around = (times + best)[:, None] + 1.5 * reach * np.array([-1, 0, 1])
    moves = np.outer(best, [0, 1, 0]).ravel()
    first, last = (one - np.interp(one, around.ravel(), moves) for one in (curve.first, curve.last))
    return replace(curve, first=first, last=last)


def _falls(curve: TracedCurve, table: AtRisk) -> Falls:
    """Each fall is cut at the table's times, and into short pieces if it holds several events."""
    start, stop, end = curve.last[:-1], curve.first[1:], table.times[-1]
    held = np.diff(curve.first[1:], append=np.inf) / (BRIEF_LEVEL_SHARE * end)
    weights = curve.clicks[1:] * np.clip(held, UNCLICKED_WEIGHT, 1)
    most = 1 + (stop - start) / (BRIEF_LEVEL_SHARE * end)
    pieces = np.clip(_events(curve, table) + 2 - SINGLE_EVENT_FALL, 1, most).astype(int)
    falls = [(0.0, 0.0, 1.0, 0.0)]
    for k, count in enumerate(pieces):
        inside = table.times[(table.times > start[k]) & (table.times < stop[k])]
        cuts = np.union1d(np.linspace(start[k], stop[k], count + 1)[1:-1], inside)
        edges = [start[k], *cuts, stop[k]]
        heights = [*curve.at(cuts), curve.survival[k + 1]]
        weight = [*[UNCLICKED_WEIGHT / count] * len(cuts), weights[k]]
        falls += zip(edges[:-1], edges[1:], heights, weight, strict=True)
    return Falls(*np.array(falls).T)


def _uncensored(curve: TracedCurve, table: AtRisk, times: Floats, tilt: float) -> Floats:
    """The number at risk over survival. A positive ``tilt`` brings censoring forward."""
    knots, counts = table
    known = np.minimum.accumulate(counts[:-1] / np.maximum(curve.at(knots[:-1]), 1e-9))
    # After the last number at risk, censoring goes on as before it.
    slope = (known[-1] - known[-2]) / (knots[-2] - knots[-3]) if len(known) > 1 else 0.0
    final = max(known[-1] + slope * (knots[-1] - knots[-2]), 0) * np.exp(-2 * max(tilt, 0))
    if knots[-1] == knots[-2]:
        knots = np.append(knots[:-1], knots[-1] * 1.01)
    interval, passed = np.divmod(np.interp(times, knots, np.arange(len(knots))), 1)
    tilted = np.interp(interval + passed ** np.exp(-tilt), np.arange(len(knots)), knots)
    return np.asarray(PchipInterpolator(knots, np.append(known, final))(tilted))


def _rows(curve: TracedCurve, table: AtRisk, falls: Falls, tilt: float) -> tuple[Floats, Bools]:
    """Search for each fall's risk set and events, and spread the censored rows between them."""
    knots, counts = table
    interval = np.searchsorted(knots[1:-1], (falls.start + falls.stop) / 2, side="right")
    uncensored = _uncensored(curve, table, falls.stop, tilt)
    at_knots = _uncensored(curve, table, knots, tilt)
    at_knots[-1] = 0.0
    # Given the numbers at either end of an interval, those censored so far are binomial.
    gone, to_go = at_knots[interval] - uncensored, uncensored - at_knots[interval + 1]
    spread = np.maximum(gone * to_go / np.maximum(gone + to_go, 1e-9), 0) * falls.survival + 0.25
    stiffness = 2 / (spread * np.bincount(interval)[interval])  # its falls share about one variance
    # Someone is followed to the end of the curve, unless it falls to 0.
    fewest = np.maximum(counts[interval + 1], falls.survival > 2 * curve.noise)
    at_risk, events = _search(falls, curve.noise, counts[interval], fewest, uncensored, stiffness)

    times: list[Floats] = []
    kinds: list[Bools] = []

    def add(start: float, stop: float, count: int, is_event: bool) -> None:
        # A fall's last event is at its end, where a step's lower corner is clicked.
        shares = (np.arange(count) + (1.0 if is_event else 0.5)) / max(count, 1)
        times.append(start + (stop - start) * shares)
        kinds.append(np.full(count, is_event))

    for k, (opening, closing) in enumerate(pairwise(knots)):
        now, left, latest = opening, counts[k], max(closing * (1 - 1e-6), opening)
        for j in np.flatnonzero((interval == k) & (events > 0)):
            start, stop = np.clip([falls.start[j], falls.stop[j]], opening, latest)
            add(now, start + (stop - start) / events[j], left - at_risk[j], False)
            add(start, stop, events[j], True)
            now, left = stop, at_risk[j] - events[j]
        staying = counts[k + 1]
        if not staying:
            final = _uncensored(curve, table, knots[-1:], tilt)[0] * curve.survival[-1]
            staying = min(max(round(final), 1), left)
            add(latest, latest, staying, False)
        add(now, latest, left - staying, False)
    time, event = np.concatenate(times), np.concatenate(kinds)
    order = np.lexsort((~event, time))
    return time[order], event[order]


def _search(
    falls: Falls, noise: float, most: Ints, fewest: Ints, uncensored: Floats, stiffness: Floats
) -> tuple[Ints, Ints]:
    """The number at risk of each fall and its events, by least squares in height and risk set."""
    closing = falls.survival[np.searchsorted(-fewest, -fewest, side="right") - 1]
    left, survival, cost, steps = most[:1], np.ones(1), np.zeros(1), []
    for j, height in enumerate(falls.survival):
        left, expected = np.minimum(left, most[j])[:, None], (uncensored[j] * survival)[:, None]
        at_risk = np.clip(np.rint(expected) + RISK_SET_SHIFTS, fewest[j], left).astype(np.intp)
        wanted = at_risk * (1 - height / np.maximum(survival, 1e-300))[:, None]
        events = np.clip([np.floor(wanted), np.ceil(wanted)], 0, np.maximum(at_risk - fewest[j], 0))
        after = survival[:, None] * (1 - events / np.maximum(at_risk, 1))
        costs = cost[:, None] + stiffness[j] * (at_risk - expected) ** 2
        costs = (costs + falls.weight[j] * ((after - height) / noise) ** 2).ravel()
        remaining = (at_risk - events).astype(np.intp).ravel()
        # A path that has censored too many cannot fall as far as the curve will, so it ranks lower.
        lowest = after.ravel() * fewest[j] / np.maximum(remaining, 1)
        # Paths that leave as many at risk, at much the same height, have the same future.
        order = np.argsort(costs + (np.maximum(lowest - closing[j], 0) / noise) ** 2, kind="stable")
        keys = remaining + 1j * np.rint(after.ravel() / noise * 4)
        kept = order[np.sort(np.unique(keys[order], return_index=True)[1])[:BEAM_WIDTH]]
        _, parent, shift = np.unravel_index(kept, after.shape)
        steps.append((parent, at_risk[parent, shift], events.ravel()[kept]))
        left, survival, cost = remaining[kept], after.ravel()[kept], costs[kept]
    path, best = [], 0
    for parent, sizes, counts in reversed(steps):
        path.append((sizes[best], counts[best]))
        best = parent[best]
    sizes, counts = np.array(path[::-1], dtype=np.intp).T
    return sizes, counts
