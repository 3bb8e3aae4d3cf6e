"""`forecast`: how many of the subjects who are event-free now will have the event, and when."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Bools, Floats, Ints
from curemix.data.calendar import Calendar, written
from curemix.data.columns import as_numbers, distinct_rows, name_cell, refuse_cells, refuse_gaps
from curemix.data.outcome_columns import is_event
from curemix.data.paths import Paths, groups_of
from curemix.data.sample import column_of, events_meant
from curemix.display import Block, Printable, with_interval
from curemix.errors import InputError, counted, listing, notify, proportion, whole_number
from curemix.inference.bootstrap import Bootstrap, uncertainty_of
from curemix.inference.open_subjects import OpenSubjects, Predictive
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.prediction import curves_of
from curemix.models.request import ORIGIN, Request, as_times, one_number, terms_of
from curemix.models.uncertainty import Certainty, Uncertainty, hull
from curemix.parallel import seed_sequence

_LIMITS = ["estimate", "lower", "upper"]
# The rows on which the draws are read, in all and at least for each group. The estimate uses all.
_DRAWN_ROWS, _DRAWN_ROWS_A_GROUP = 300, 60
# The rows on which the time to a target is found.
_TARGET_ROWS = 10_000
# That search starts at these multiples of follow-up, and narrows each bracket sixfold, three times.
_TARGET_MULTIPLES, _NARROWINGS, _PIECES = np.geomspace(1e-3, 1e3, 31), 3, 6
MOST_TIMES_AHEAD = 1000
# If more than this share of the events are at time 0, a step is long enough for its rounding to
# move a forecast.
ZERO_TIMES_SUGGESTING_ROUNDING = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class Forecast(Printable):
    """What `curemix.forecast` returns.

    Each table is indexed by the time ``ahead``, after any group. It has the expected value as
    ``estimate``, a prediction interval as ``lower`` and ``upper``, and with ``start=`` a ``date``.

    Attributes
    ----------
    counts
        The new events from now up to each time.
    periods
        The new events since the time before.
    amounts
        With ``amount=``, its sum over the subjects in ``counts``.
    total
        ``counts`` for all the groups together.
    subjects
        How many are forecast for.
    cutoff
        With ``start=``, the date that counts as now.
    """

    counts: pd.DataFrame
    periods: pd.DataFrame
    amounts: pd.DataFrame | None
    total: pd.DataFrame
    subjects: float
    cutoff: Any
    level: float
    notes: tuple[str, ...]
    curves: FittedCurves = field(compare=False)
    calendar: Calendar | None
    open_subjects: OpenSubjects
    uncertainty: Uncertainty | None

    def time_to(self, count: int) -> "pd.Series[Any]":
        """The time ahead by which there will have been so many new events, over all groups.

        Returns
        -------
        Series
            The median as ``estimate``, the prediction interval as ``lower`` and ``upper``, and the
            probability that the count is ``never`` reached. A time is infinite if that is too
            likely. With ``start=``, also ``date``, ``earliest`` and ``latest``.
        """
        whole_number("count", count, 1)
        curves, grid = self.curves, self.curves.training.end * _TARGET_MULTIPLES
        everyone = self.open_subjects.thinned(curves, grid[-1], _TARGET_ROWS)
        few = everyone.thinned(curves, grid[-1], _DRAWN_ROWS // 2)
        predictive = Predictive(everyone, few, self.uncertainty or Certainty(curves))
        chance_by = predictive.chance_of(count, grid)
        chances = chance_by(grid)
        never, wanted = 1 - chances[-1], 0.5 + np.array([0, -0.5, 0.5]) * self.level
        reached = wanted[wanted <= chances[-1]]
        before, by = _brackets(grid, chances, reached)
        for _ in range(_NARROWINGS if len(reached) else 0):
            grid = np.unique(np.linspace(before, by, _PIECES + 1))
            before, by = _brackets(grid, chance_by(grid), reached)
        times = np.full(3, np.inf)
        times[wanted <= 1 - never] = np.where(reached < 0.5, before, by)
        if self.uncertainty is None:
            times[1:] = never = np.nan
        found = dict(zip([*_LIMITS, "never"], [*times, never], strict=True))
        if self.calendar is not None:
            dates = [self.calendar.after(self.cutoff, time) for time in times]
            found |= dict(zip(["date", "earliest", "latest"], dates, strict=True))
        return pd.Series(found, name=count)

    def events_in(self, rows: pd.DataFrame) -> Floats:
        """How many events of the kind that is forecast each row has had, whatever else it lacks."""
        roles = self.curves.training.roles
        fits = compress(self.curves.members, self.open_subjects.meant)
        status = column_of(rows, dict(roles.columns).get("event") or "event", "event")
        return has_had_event(status, fits) * roles.weights_in(rows)

    def blocks(self) -> Iterator[Block]:
        since = "now" if self.calendar is None else written(self.cutoff)
        yield (
            f"New events among {self.subjects:,.0f} subjects, from {since}, with "
            f"{100 * self.level:g}% prediction intervals."
        )
        columns = {"so far": self.counts, "in the period": self.periods, "amount": self.amounts}
        yield _shown({name: one for name, one in columns.items() if one is not None}, self)
        if self.counts.index.nlevels > 1:
            yield _shown({"all groups, so far": self.total}, self)
        if rate := self.open_subjects.dropout:
            step = self.curves.training.roles.when(1)
            yield f"Subjects are taken to leave with no event at a rate of {rate:.3g} in {step}."
        yield from self.notes


def forecast(
    model: Any,
    rows: Any,
    *,
    ahead: ArrayLike,
    given: ArrayLike | None = None,
    until: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    dropout: float = 0.0,
    cause: Any = None,
    by: str | None = None,
    amount: ArrayLike | None = None,
    start: str | None = None,
    cutoff: Any = None,
    unit: str | None = None,
    level: float = 0.95,
    bootstrap: Bootstrap | None = None,
    random_state: int | None = 0,
) -> Forecast:
    """Forecast the new events among subjects who are still event-free.

    The prediction interval allows for chance, the parameters and the tail together.

    Parameters
    ----------
    model : CureModel, CompetingEvents or an average
        Fitted.
    rows : DataFrame
        The open subjects, a row each, or start-stop rows that trace their covariates.
    ahead : float or array-like
        Times from now, in the model's unit.
    given : str, float or array-like, optional
        Each subject's age: how long it has been event-free. A subject yet to enter has a negative
        one. By default the column that the model was fitted to.
    until : str, float or array-like, optional
        The age at which each subject's risk ends, such as a loan's term. Empty is never.
    weights : str or array-like, optional
        How many subjects each row stands for. By default the fit's column, if the rows have it.
    dropout : float
        The rate, per unit of time, at which subjects leave without the event.
    cause : optional
        Which of competing events to count, or a list of them.
    by : str, optional
        A column, for a forecast of each of its groups.
    amount : str or array-like, optional
        What each subject's event adds to a sum, such as a balance.
    start : str, optional
        A column with each subject's date of entry, which gives the forecast dates.
    cutoff : date or number, optional
        With ``start``, the date that counts as now. Events that came since a subject was last seen
        are then forecast too. It is needed unless all the ages reach the same date.
    unit : str, optional
        Of the times, for ``start``, if the model does not know it.
    level : float
    bootstrap : Bootstrap, optional
        Learners, penalties and ``"aft"`` need it for the interval.
    random_state : int or None
        Seeds the simulation of chance.

    Returns
    -------
    Forecast

    Examples
    --------
    >>> import curemix as cm
    >>> trial = cm.datasets.load_colon()
    >>> model = cm.CureModel("treatment", "1").fit(trial, time="years", event="relapse")
    >>> found = cm.forecast(model, trial.head(100)[["treatment"]], given=0, ahead=[1, 5])
    >>> found.counts["estimate"].round(-1).tolist()
    [20.0, 50.0]
    """
    curves = curves_of(model)
    proportion("level", level)
    times = read_ahead(ahead)
    paths = curves.paths(rows)
    subjects = _read_subjects(curves, paths, given, until, weights, amount, cause, dropout)
    calendar = None
    if start is not None:
        column = column_of(paths.frame, start, "start")
        calendar = Calendar.of(column, unit or curves.training.roles.time_unit)
        subjects, cutoff = _at_cutoff(subjects, calendar, cutoff)
    elif cutoff is not None:
        raise InputError("cutoff= is a date, so it needs start=: the column of dates of entry.")
    notes, uncertainty = _cautions(curves, subjects, times[-1]), None
    try:
        uncertainty = uncertainty_of(curves, bootstrap)
    except InputError as error:
        if bootstrap is not None:
            raise
        notes.append(f"There is no interval. {error}")
    notify(*notes)

    groups = {None: np.arange(len(paths))} if by is None else _groups(paths.frame, by)
    rng, means, simulated = np.random.default_rng(seed_sequence(random_state)), [], []
    drawn_rows = max(_DRAWN_ROWS // len(groups), _DRAWN_ROWS_A_GROUP)
    for members in groups.values():
        own = _merged(subjects.take(members), curves)
        with np.errstate(all="ignore"):
            exact = own.expected(curves, times)
        means.append(exact[0])
        if uncertainty is not None:
            few = own.thinned(curves, times[-1], drawn_rows)
            simulated.append(Predictive(own, few, uncertainty).simulated(times, exact, rng))

    # By estimate or limit, group (and last their total), measure and span.
    estimates = np.array([*means, np.sum(means, axis=0)])
    limits = np.full((2, *estimates.shape), np.nan)
    if uncertainty is not None:
        draws = np.stack([*simulated, np.sum(simulated, axis=0)], axis=1)
        limits = uncertainty.central(draws, level)
        limits[:, :, 0] = limits[:, :, 0].round()
        limits[..., : len(times)] = np.maximum.accumulate(limits[..., : len(times)], axis=-1)
        limits = hull(limits, estimates[None])
    so_far, within = np.split(np.array([estimates, *limits]), 2, axis=-1)

    def table(values: Floats, labels: list[Any] | None) -> pd.DataFrame:
        index = pd.Index(times, name="ahead")
        if labels is not None:
            index = pd.MultiIndex.from_product([labels, index], names=[by, "ahead"])
        found = pd.DataFrame(values.reshape(3, -1).T, index, _LIMITS)
        if calendar is not None:
            found["date"] = [calendar.after(cutoff, t) for t in index.get_level_values("ahead")]
        return found

    labels = None if by is None else list(groups)
    return Forecast(
        counts=table(so_far[:, :-1, 0], labels),
        periods=table(within[:, :-1, 0], labels),
        amounts=None if amount is None else table(so_far[:, :-1, 1], labels),
        total=table(so_far[:, -1, 0], None),
        subjects=float(subjects.sizes[0, 0] @ (subjects.given < subjects.term)[:, 0]),
        cutoff=cutoff,
        level=level,
        notes=tuple(notes),
        curves=curves,
        calendar=calendar,
        open_subjects=subjects,
        uncertainty=uncertainty,
    )


def read_ahead(ahead: ArrayLike) -> Floats:
    times = np.unique(as_times(ahead, "ahead"))
    if not (0 < len(times) <= MOST_TIMES_AHEAD and times[0] > 0 and times[-1] < np.inf):
        raise InputError(
            f"ahead must be 1 to {MOST_TIMES_AHEAD:,} finite times above 0, not {ahead!r:.60}."
        )
    return times


def _read_subjects(
    curves: FittedCurves,
    paths: Paths,
    given: Any,
    until: Any,
    weights: Any,
    amount: Any,
    cause: Any,
    dropout: float,
) -> OpenSubjects:
    frame, roles = paths.frame, curves.training.roles
    named = {role: name for role, name in roles.columns if name in frame.columns}
    if not len(frame):
        raise InputError("There are no open subjects to forecast for.")
    if "event" in named:
        _refuse_events(frame[named["event"]], curves)
    if given is None and (given := named.get("time")) is None:
        raise InputError("Give each subject's age with given=: a column, or 0 for new subjects.")
    if curves.training.is_relative and not curves.training.background:
        raise InputError(
            "This model is of relative survival and has no life table, so it cannot count deaths. "
            "Fit it with background=."
        )

    def read(source: Any, role: str, least: float = 0.0) -> Floats:
        source = np.full(len(frame), source) if isinstance(source, Real) else source
        column = column_of(frame, source, role)
        values = as_numbers(column)
        wanted = "finite numbers" + (" of 0 or more" if least == 0 else "")
        refuse_cells(column, ~(values >= least) | np.isinf(values), wanted, f"It is {role}=.")
        return values

    age = read(given, "given", -np.inf)
    counts = read(named.get("weights", 1.0) if weights is None else weights, "weights")
    if (counts % 1).any() or not counts.any():
        raise InputError("weights= must count subjects, in whole numbers that are not all 0.")
    amounts = [np.ones(len(frame)), *([] if amount is None else [read(amount, "amount")])]
    table = curves.training.background
    request = Request(frame, age.clip(0)[:, None], history=paths.history, life_table=table)
    if (lacking := np.isnan(curves.evaluate(request, "survival", ORIGIN)[:, 0])).any():
        empty = frame[curves.columns_read][lacking].isna().any()
        raise InputError(
            f"{counted(lacking.sum(), 'row')} cannot be forecast for lack of a value in "
            f"{listing(empty.index[empty])}, first row {frame.index[int(lacking.argmax())]}. Fill "
            "them in, or fit with missing='impute'."
        )
    sizes = np.array([[counts * one, counts * one**2] for one in amounts])
    meant, rate = events_meant(curves.events, cause), one_number(dropout, "dropout")
    term = np.broadcast_to(terms_of(request, until), (len(frame), 1))
    return OpenSubjects(request, age[:, None], term, meant, sizes, rate)


def has_had_event(column: "pd.Series[Any]", fits: Iterable[FittedModel]) -> Bools:
    values = {one.training.roles.event_value for one in fits}
    return np.asarray(np.any([is_event(column, value) for value in values], axis=0))


def _refuse_events(column: "pd.Series[Any]", curves: FittedCurves) -> None:
    if (done := has_had_event(column, curves.members)).any():
        raise InputError(
            f"{counted(done.sum(), 'row')} already had an event: in column {column.name!r}, "
            f"{name_cell(column, done)}. Give only the subjects who are still event-free."
        )


def _at_cutoff(subjects: OpenSubjects, calendar: Calendar, cutoff: Any) -> tuple[OpenSubjects, Any]:
    """Their ages then, and the date. A subject that has no age yet enters at its start."""
    seen = subjects.age[:, 0]
    moment = calendar.latest(seen) if cutoff is None else calendar.read(cutoff)
    lags, rows = calendar.lags(seen, moment), calendar.start.index
    if (late := (seen > 0) & (lags < 0)).any():
        raise InputError(
            f"Row {rows[int(late.argmax())]} was seen after the cut-off, {written(moment)}. Check "
            "the cut-off, and the unit of the times."
        )
    if cutoff is None and (behind := (seen > 0) & (lags > 0)).any():
        raise InputError(
            f"{counted(behind.sum(), 'row')} had their last contact before the others' on "
            f"{written(moment)}, first row {rows[int(behind.argmax())]}. Leave out any who have "
            "left. For the rest give today as cutoff=, and events since then are forecast too."
        )
    ages = np.where(seen > 0, seen + lags, calendar.ages(moment))
    return replace(subjects, age=ages[:, None]), moment


def _groups(frame: pd.DataFrame, by: str) -> dict[Any, Ints]:
    column = column_of(frame, by, "by")
    refuse_gaps(column, "a group for every subject")
    return groups_of(column)


def _merged(subjects: OpenSubjects, curves: FittedCurves) -> OpenSubjects:
    """One row for all the subjects whose covariates, ages and term are the same."""
    request = subjects.request
    if request.history is not None:
        return subjects
    clock = pd.DataFrame(np.hstack([subjects.given, subjects.age, subjects.term]))
    covariates = request.frame[curves.columns_read].reset_index(drop=True)
    firsts, kinds = distinct_rows(clock.join(covariates))
    sizes = [[np.bincount(kinds, one) for one in measure] for measure in subjects.sizes]
    return replace(subjects.take(firsts), sizes=np.array(sizes))


def _cautions(curves: FittedCurves, subjects: OpenSubjects, horizon: float) -> list[str]:
    reach, data = float(np.minimum(subjects.age + horizon, subjects.term).max()), curves.training
    notes = curves.cautions()
    curves.warn_of_lifetime(np.array([reach]))
    if reach > data.end and not curves.doubts_tail:
        notes.append(
            f"The forecast reaches an age of {data.roles.when(reach)}, and follow-up ended at "
            f"{data.roles.when(data.end)}. After that it takes the model's tail as true, so its "
            "interval may be far too narrow. A cure model with tail='auto' allows for the tail."
        )
    is_stated = curves.rounding.lag or curves.leading.options.rounding in ("up", "none")
    if data.zero_times > ZERO_TIMES_SUGGESTING_ROUNDING * data.events and not is_stated:
        notes.append(
            "Some events are at time 0, so times may have been rounded down. A forecast reads an "
            "event at 2 as having come by 2. If it came between 2 and 3, add one step to the "
            "events' times, or fit a parametric baseline with rounding='down'."
        )
    return notes


def _brackets(grid: Floats, chances: Floats, wanted: Floats) -> tuple[Floats, Floats]:
    """The last times at which the chance is still under each wanted one, and the next."""
    first = np.searchsorted(np.maximum.accumulate(chances), wanted).clip(0, len(grid) - 1)
    return np.append(0.0, grid)[first], grid[first]


def _shown(tables: dict[str, pd.DataFrame], found: Forecast) -> pd.DataFrame:
    first, when = next(iter(tables.values())), found.curves.training.roles.when
    columns = {"date": first["date"].map(written).to_numpy()} if "date" in first else {}
    for name, table in tables.items():
        columns[name] = np.array([counted_interval(row) for row in table[_LIMITS].to_numpy()])
    return pd.DataFrame(columns, first.index).rename(index=when, level="ahead")


def counted_interval(values: Floats) -> str:
    """An expected count, to a decimal if it is small, with its limits."""
    return with_interval(values, lambda count: f"{count:,.{int(count < 10 and count % 1 > 0)}f}")
