"""`backtest`: wind the data back to a date, fit, forecast, and compare with what then happened."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from curemix.arrays import Bools, Floats
from curemix.data.calendar import Calendar, written
from curemix.data.columns import as_frame, as_numbers, refuse_gaps
from curemix.data.nonparametric import kaplan_meier
from curemix.data.outcome import Outcome
from curemix.data.outcome_columns import as_values, is_event
from curemix.data.sample import Roles, column_of, events_meant, gather
from curemix.data.subjects import Subjects
from curemix.display import Block, Printable, figure, percent
from curemix.errors import CuremixWarning, InputError, notify
from curemix.estimators.base import Estimator
from curemix.inference.bootstrap import bootstrap
from curemix.inference.forecast import counted_interval, forecast, read_ahead
from curemix.models.prediction import curves_of
from curemix.parallel import Progress, run_tasks

# For a model that has no formula for its uncertainty. A prediction interval needs few.
_BACKTEST_REPLICATES = 40
# What happened is scored only while this share of the open subjects, beyond the dropout that is
# allowed for, are still followed. Later events would be missed.
LEAST_FOLLOWED_SHARE = 0.8
_CENSORED = "(censored)"


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Printable):
    """What `curemix.backtest` returns.

    Attributes
    ----------
    table
        A row for each ``model``, ``cutoff`` and time ``ahead``: how many subjects were ``open``,
        the events ``observed`` among them, the forecast's ``estimate``, ``lower`` and ``upper``,
        and whether that interval ``held``. Nothing is observed once follow-up has thinned out.
    scores
        For each model, best first, as shares of the observed events: its absolute ``error``, its
        ``bias`` and its intervals' ``width``; and their ``coverage``.
    """

    table: pd.DataFrame
    scores: pd.DataFrame
    roles: Roles
    notes: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        yield "Forecasts for the subjects who were open at each cut-off, from what was known then."
        table = self.table.assign(
            cutoff=self.table["cutoff"].map(written),
            ahead=self.table["ahead"].map(self.roles.when),
            forecast=list(map(counted_interval, self.table[["estimate", "lower", "upper"]].values)),
        )
        rows = table.set_index(["cutoff", "ahead"])
        each = {name: one["forecast"] for name, one in rows.groupby("model", sort=False)}
        facts = rows.loc[~rows.index.duplicated(), ["open", "observed"]]
        yield pd.concat([facts.map(figure).replace("nan", "–"), pd.DataFrame(each)], axis=1)
        yield (
            "A dash means that follow-up does not reach so far. Error, "
            "bias and width are shares of the observed events."
        )
        yield self.scores.map(percent).rename_axis(None)
        yield from self.notes


def backtest(
    models: Any,
    data: Any,
    *,
    start: str,
    time: str,
    event: str,
    cutoffs: Any,
    ahead: ArrayLike,
    until: str | float | None = None,
    cause: Any = None,
    dropout: float | None = None,
    unit: str | None = None,
    level: float = 0.95,
    n_jobs: int | None = None,
    progress: Progress | None = None,
    **outcome: Any,
) -> Backtest:
    """Test forecasts on the past. Each fit sees only what was known at its cut-off.

    Parameters
    ----------
    models : CureModel or CompetingEvents, or a dict of them by name
        Copies are fitted. One that needs a bootstrap for its interval is given one.
    data : DataFrame
        Every subject, open or not. Covariates must be as they were known at entry, or be in
        start-stop rows.
    start, time, event : str
        The columns of the date of entry, and of the outcome.
    cutoffs : list
        Dates, or numbers if ``start`` holds numbers.
    ahead, until, cause, unit, level
        As in `forecast`.
    dropout : float, optional
        By default, the rate at which subjects had been lost before each cut-off.
    n_jobs, progress
        As in `compare`.
    **outcome
        The rest of the outcome, by columns' names, as in `CureModel.fit`.

    Returns
    -------
    Backtest
    """
    models = dict(models) if isinstance(models, Mapping) else {"model": models}
    times = read_ahead(ahead)
    outcome = {role: one for role, one in outcome.items() if one is not None}
    outcome |= {"time": time, "event": event}
    record = _Record(models, as_frame(data), start, outcome, until, cause, unit)
    if not (moments := sorted(set(map(record.calendar.read, as_values(cutoffs))))):
        raise InputError("Give at least one cut-off.")
    pasts = [record.at(moment, times, dropout) for moment in moments]
    options = {"ahead": times, "until": until, "cause": cause, "level": level}
    tasks = [(name, model, past) for past in pasts for name, model in models.items()]
    run = partial(_forecast, record.outcome, options)
    results = run_tasks(run, tasks, n_jobs=n_jobs, progress=progress)
    tables, notes = [], []
    for (name, _, past), (counts, problems) in zip(tasks, results, strict=True):
        known = {"model": name, "cutoff": past.cutoff, "ahead": times, "open": past.open_count}
        tables.append(pd.DataFrame(known | {"observed": past.observed} | dict(counts.items())))
        notes += [f"{name!r} at {written(past.cutoff)}: {text}" for text in problems]
    table = pd.concat(tables, ignore_index=True)
    if table["observed"].isna().all():
        end = written(record.calendar.latest(record.time))
        raise InputError(
            f"Too few open subjects were followed to the end of any of these forecasts; the data "
            f"end at {end}. Give other cut-offs, or shorter times ahead."
        )
    judged = table[["observed", "lower"]].notna().all(axis="columns")
    held = table["observed"].between(table["lower"], table["upper"])
    table["held"] = held.astype("boolean").where(judged)
    notify(*notes)
    return Backtest(table, _scores(table), record.roles, tuple(notes))


@dataclass(frozen=True)
class _Past:
    """What was known at a cut-off, and apart from that, what was ``observed`` later."""

    cutoff: Any
    rows: pd.DataFrame
    is_open: Bools
    open_count: float
    dropout: float
    observed: Floats


class _Record:
    """Each row's outcome in full, as arrays.

    Attributes
    ----------
    which
        The position of the row's event among the ``labels``, or −1 for none.
    outcome
        The arguments that read the outcome of rows that have been wound back.
    """

    def __init__(
        self,
        models: dict[str, Any],
        frame: pd.DataFrame,
        start: str,
        outcome: dict[str, Any],
        until: Any,
        cause: Any,
        unit: str | None,
    ) -> None:
        for role in {"upper", "expected_hazard", "external", "sampling_weights"} & outcome.keys():
            raise InputError(f"{role}= cannot be wound back to a cut-off. Leave it out.")
        if np.ndim(until):
            raise InputError("A back-test takes until= as one number, or as a column's name.")
        for role in {"time", "event", "entry", "weights", "subject"} & outcome.keys():
            if not isinstance(outcome[role], str):
                raise InputError(f"A back-test takes {role}= as a column's name.")
            refuse_gaps(column_of(frame, outcome[role], role))
        events, rounding = _events_and_rounding(models)
        sample = gather(frame, [], events=events, **outcome)
        values = [one.roles.event_value for one in sample.causes.values()]
        happened = np.array([is_event(frame[outcome["event"]], value) for value in values])

        def numbers(source: Any, usual: float) -> Floats:
            if not isinstance(source, str):
                return np.full(len(frame), usual if source is None else source)
            return np.nan_to_num(as_numbers(column_of(frame, source, "until")), nan=usual)

        self.frame, self.roles = frame.reset_index(drop=True), sample.roles
        self.calendar = Calendar.of(column_of(frame, start, "start"), unit or self.roles.time_unit)
        self.rounding = sample.outcome.rounded(rounding).rounding
        self.labels = np.array([*events, _CENSORED], dtype=object)
        only = events[0] if len(events) == 1 else None
        self.outcome: dict[str, Any] = outcome | {"censored": _CENSORED, "event_value": only}
        self.which = np.where(happened.any(axis=0), happened.argmax(axis=0), -1)
        self.is_meant = happened[events_meant(events, cause)].any(axis=0)
        self.entry, self.time = numbers(outcome.get("entry"), 0.0), numbers(outcome["time"], np.nan)
        self.term, self.counts = numbers(until, np.inf), numbers(outcome.get("weights"), 1.0)
        subject = frame[outcome["subject"]] if "subject" in outcome else np.arange(len(frame))
        self.subject = pd.factorize(subject)[0]

    def at(self, cutoff: Any, ahead: Floats, dropout: float | None) -> _Past:
        age = self.calendar.ages(cutoff)
        if step := self.rounding.step:  # only whole steps are known
            age = np.floor(age / step + 1e-6) * step
        come_by = self.time + self.rounding.lag
        known, seen = age > self.entry, np.minimum(self.time, age)
        happened = (self.which >= 0) & (come_by <= age)
        if not (known & happened).any():
            raise InputError(
                f"No event came before the cut-off {written(cutoff)}, so there is nothing to fit. "
                "Give a later one."
            )
        is_current = known & ~happened & (self.time >= age) & (age < self.term)
        is_open = np.isin(self.subject, self.subject[is_current])
        counted = self.counts * (is_open & self.is_meant)
        observed = counted @ (come_by[:, None] <= age[:, None] + ahead + 1e-9)
        is_last = self.time == pd.Series(self.time).groupby(self.subject).transform("max").values
        is_lost = is_last & (self.which < 0) & (self.time < self.term)
        if dropout is None:
            lost = known & is_lost & (self.time < age)
            dropout = (self.counts @ lost) / (self.counts @ (known * (seen - self.entry)))
        last = is_open & is_last
        # A last step that the data's end cuts short by a few days does not count.
        later = Outcome(self.time - age, ~is_lost, Subjects(self.counts)).take(last)
        followed = kaplan_meier(later, censoring=True).before(0.99 * ahead) * later.weights.any()
        observed[followed <= LEAST_FOLLOWED_SHARE * np.exp(-dropout * ahead)] = np.nan
        labels = self.labels[np.where(happened, self.which, -1)]
        rows = self.frame.assign(**{self.outcome["time"]: seen, self.outcome["event"]: labels})
        open_count = float(self.counts @ is_current)
        return _Past(cutoff, rows[known], is_open[known], open_count, dropout, observed)


def _events_and_rounding(models: dict[str, Any]) -> tuple[list[Any], str]:
    if not (models and all(isinstance(one, Estimator) for one in models.values())):
        raise InputError("Give a CureModel or a CompetingEvents, or a dict of them by name.")
    first, *others = each = [one.specifications() for one in models.values()]
    if any(events.keys() != first.keys() for events in others):
        raise InputError("The models must all be of the same events.")
    rounding, *rest = {one.rounding for events in each for one in events.values()}
    if rest:
        raise InputError("rounding= decides what was known at a cut-off, so give all the same.")
    return list(first), rounding


def _forecast(
    outcome: dict[str, Any], options: dict[str, Any], task: tuple[str, Estimator[Any], _Past]
) -> tuple[pd.DataFrame, list[str]]:
    """One model's counts at one cut-off, and whatever went wrong."""
    _, model, past = task
    counts = pd.DataFrame(np.nan, range(len(past.observed)), ["estimate", "lower", "upper"])
    if not past.is_open.any():
        return counts.fillna(0.0), []
    try:
        with warnings.catch_warnings(action="ignore", category=CuremixWarning):
            model, replicates = clone(model).fit(past.rows, **outcome), None
            curves = curves_of(model)
            if any(one.fit.uncertainty.covariance is None for one in curves.members):
                replicates = bootstrap(model, past.rows, n=_BACKTEST_REPLICATES)
            rows = past.rows[past.is_open]
            found = forecast(model, rows, dropout=past.dropout, bootstrap=replicates, **options)
    except InputError as error:
        return counts, [f"there is no forecast. {error}"]
    return found.counts.reset_index(drop=True), curves.cautions()


def _scores(table: pd.DataFrame) -> pd.DataFrame:
    """On the forecasts that every model made, so that none gains by failing."""
    made = table["estimate"].notna().groupby([table["cutoff"], table["ahead"]]).transform("all")
    rows = table[made & table["observed"].notna()]
    miss = rows["estimate"] - rows["observed"]
    parts = {"error": miss.abs(), "bias": miss, "width": rows["upper"] - rows["lower"]}
    sums = pd.DataFrame(parts).groupby(rows["model"], sort=False).sum(min_count=1)
    scores = sums.div(rows.groupby("model")["observed"].sum(), axis="index")
    scores["coverage"] = rows["held"].astype(float).groupby(rows["model"]).mean()
    return scores.sort_values("error", kind="stable")
