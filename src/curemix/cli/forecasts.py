"""``curemix forecast`` and ``curemix design``: the commands that look ahead."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import curemix as cm
from curemix.cli import options
from curemix.cli.analysis import Destination
from curemix.cli.options import MODEL, FileOptions, LifeTableOptions, OutcomeFlags, Workers
from curemix.errors import InputError
from curemix.options import Options, column, option

_ASK = (
    "Say who is still followed: --open all, if the others were only seen less lately; --open "
    "current, for those seen at the cut-off alone; or the value of --event that marks them."
)


def forecast(
    file: options.DataFile,
    *,
    ahead: str = option("LIST", "Times from now, such as 3,6,12.", ...),
    target: int | None = option("N", "Also say when the events will number this in all.", min=1),
    backtest: str | None = option("LIST", "Past dates from which to test it. Needs --start."),
    open: str | None = option(
        "WHO", "Who is still followed: all, current, or a value of --event. Asked if unclear."
    ),
    new: Path | None = option("FILE", "Subjects yet to enter: their covariates and --start."),
    until: str | None = option("TERM", "A time on study, or a column, at which the risk ends."),
    dropout: float | None = option("RATE", "Of leaving without the event. Default: as so far."),
    by: str | None = column("Forecast each group."),
    amount: str | None = column("Also sum this, such as a balance, over the events."),
    outcome: OutcomeFlags,
    population: LifeTableOptions,
    asked: Options,
    bootstrap: int | None = option("N", "Replicates, as learners need for an interval.", min=2),
    to: Destination,
    reading: FileOptions,
    workers: Workers,
) -> None:
    """Forecast the events still to come. With --start, the dates of entry, it gives dates too."""
    import pandas as pd

    from curemix.cli import files
    from curemix.cli.models import stated_model, with_competing
    from curemix.data.calendar import Calendar
    from curemix.data.columns import match_column, refuse_cells, spelled_as
    from curemix.workflows.outlook import ForecastMemo

    files.check_outputs(to.files, file, new)
    if outcome.start is None and (backtest or new):
        raise InputError("--backtest and --new need --start: the column of dates of entry.")
    model, columns = stated_model(asked)
    frame = files.respell(files.read(file, reading), columns)
    start, cutoff = outcome.start and match_column(outcome.start, frame.columns), outcome.cutoff
    if outcome.end is None:  # the dates then only place the times on the calendar
        outcome.start = outcome.cutoff = None
    rows, roles = files.with_outcome(frame, outcome, population, reading.dayfirst)
    model, cause = with_competing(model, roles)
    model.fit(rows, **roles)
    term = None if until is None else options.number_or_column(until, rows.columns)
    job = {"ahead": options.numbers_in(ahead, "--ahead", float), "until": term, "cause": cause}
    curves, calendar = model._fitted, None
    if start:
        calendar = Calendar.of(frame[start], curves.training.roles.time_unit, reading.dayfirst)
        rows[start], job["start"] = calendar.start, start
        times = rows[roles["time"]].to_numpy(dtype=float)
        cutoff = _moment(cutoff, calendar) if cutoff else calendar.latest(times)
    followed, lost_rate = _followed(rows, roles, curves, open, term, calendar, cutoff)
    if new is not None and calendar is not None:
        entrants = files.read(new, reading).rename(columns=spelled_as(rows.columns))
        dates = entrants[match_column(str(start), entrants.columns)]
        entrants[start] = Calendar.of(dates, calendar.unit, reading.dayfirst).start
        past = (entrants[start] < cutoff).to_numpy()
        refuse_cells(dates, past, "entries after the cut-off", "Put the others in the main file.")
        entrants = entrants.assign(**{roles["time"]: 0}).rename(index="new {}".format)
        followed = pd.concat([followed.drop(columns=roles["event"]), entrants])
    result, named = None, {"by": by, "amount": amount}
    seed: dict[str, Any] = {"random_state": asked.random_state}
    with workers.running("Forecasting") as parallel:
        extra: dict[str, Any] = {k: match_column(n, rows.columns) for k, n in named.items() if n}
        if bootstrap is not None:
            extra["bootstrap"] = cm.bootstrap(model, rows, n=bootstrap, **seed, **parallel)
        rate = lost_rate if dropout is None else dropout
        found = cm.forecast(model, followed, dropout=rate, cutoff=cutoff, **job, **extra, **seed)
        so_far = round(found.events_in(rows).sum())
        if target and target <= so_far:
            raise InputError(f"--target counts all the events, and there are {so_far:,} so far.")
        if backtest is not None:
            job["cutoffs"] = [_moment(one, calendar) for one in options.names_in(backtest)]
            result = cm.backtest(model, rows, dropout=dropout, **job, **roles, **parallel)
    more = (target or 0) - so_far
    to.deliver(ForecastMemo(found, rows if start else None, result, target, more), file.name)


def _moment(typed: str, calendar: Any) -> Any:
    is_number = not calendar.has_dates
    return calendar.read(options.numbers_in(typed, "A cut-off", float)[0] if is_number else typed)


def _followed(
    rows: Any,
    roles: dict[str, Any],
    curves: Any,
    who: str | None,
    term: float | str | None,
    calendar: Any,
    cutoff: Any,
) -> tuple[Any, float]:
    """The rows of the subjects who can still have the event, and the rate at which others left.

    A censored subject may be waiting or may have left. If the file has both, the user is asked.
    """
    from curemix.cli.files import as_held
    from curemix.data.columns import refuse_gaps
    from curemix.data.outcome_columns import is_event
    from curemix.inference.forecast import has_had_event

    if "event" not in roles:
        raise InputError("A forecast needs --event, to tell who is still event-free.")
    status, times = rows[roles["event"]], rows[roles["time"]]
    refuse_gaps(status)
    refuse_gaps(times)
    subject = rows[roles["subject"]] if "subject" in roles else rows.index
    has_ended = times >= (rows[term] if isinstance(term, str) else term or float("inf"))
    is_last = times == times.groupby(subject).transform("max")
    is_open = is_censored = is_last & ~has_ended & ~has_had_event(status, curves.members)
    if who not in (None, "all", "current"):
        is_open = is_censored & is_event(status, as_held(str(who), status))
    elif who is None and len(roles.get("censored", ())) > 1:
        raise InputError(f"Several values of --event mean no event. {_ASK}")
    elif who == "current" and calendar is None:
        raise InputError("--open current needs --start: the column of dates of entry.")
    elif who != "all" and calendar is not None:
        is_behind = is_censored & (
            calendar.lags(times.where(is_censored, 0).to_numpy(), cutoff) > 0
        )
        if who is None and is_behind.any():
            raise InputError(
                f"{is_behind.sum():,} of the {is_censored.sum():,} rows with no event were last "
                f"seen before the cut-off, first row {is_behind.idxmax()}. {_ASK}"
            )
        is_open = is_censored & ~is_behind
    weights = curves.training.roles.weights_in(rows)
    exposure = weights @ (times - (rows[roles["entry"]] if "entry" in roles else 0))
    lost = weights @ (is_censored & ~is_open)
    return rows[is_open.groupby(subject).transform("any")], lost / exposure


@dataclass
class Assumptions:
    """Those of `curemix.design` that are passed on as they are typed."""

    accrual: float = option("TIME", "Subjects enter evenly over this span.", ...)
    follow_up: float = option("TIME", "The trial ends this long after.", ...)
    n: int | None = option("N", "Subjects in both arms, to find the power.", flags=["-n", "--n"])
    power: float | None = option("SHARE", "Of the log-rank test, to find the subjects.")
    median: float | None = option("TIME", "To the event, among uncured controls.")
    hazard_ratio: float = option("RATIO", "Of the treated, among the uncured.", 1.0)
    delay: float = option("TIME", "Before which the arms do not differ.", 0.0)
    ratio: float = option("RATIO", "Treated subjects for each control.", 1.0)
    dropout: float = option("RATE", "Of loss to follow-up.", 0.0)
    landmark: float | None = option("TIME", "To compare survival at. Default: --follow-up.")
    alpha: float = option("LEVEL", "Two-sided.", 0.05)


def design(
    *,
    cure: str | None = option("SHARES", "Cure fractions of control and treated, as 0.4,0.52."),
    assumed: Assumptions,
    weibull_shape: float = option("NUMBER", "With --median; over 1 is a rising hazard.", 1.0),
    latency: str | None = option("NAME", "Or a SciPy distribution, as 'lognorm(0.8, 0, 2)'."),
    model: Path | None = option("MODEL", "Or a saved model's mean curve, over --data."),
    data: Path | None = option("FILE", "Subjects like those that the trial will enrol."),
    treatment: str | None = column("With --model: its arms."),
    arms: str | None = option("LIST", "Two of those arms, the control first."),
    random_state: int = MODEL["random_state"],
    to: Destination,
    reading: FileOptions,
) -> None:
    """Find a two-arm trial's size or power, and the follow-up that will identify cure."""
    from curemix.cli import files
    from curemix.data.columns import match_column
    from curemix.workflows.outlook import DesignMemo

    files.check_outputs(to.files, model, data)
    job: dict[str, Any] = {"shape": weibull_shape, "treatment": treatment, "values": arms}
    job["cure"] = cure and options.numbers_in(cure, "--cure", float)
    job["latency"] = options.distribution(latency, "--latency")
    job["model"], job["data"] = model and cm.load(model), data
    if model and data:
        job["data"] = rows = files.read_new_rows(data, reading, job["model"]._fitted, [])[0]
        job["treatment"] = arm = treatment and match_column(treatment, rows.columns)
        if arm and arms:
            job["values"] = [files.as_held(one, rows[arm]) for one in options.names_in(arms)]
    plan = cm.design(**asdict(assumed), **job, random_state=random_state)
    to.deliver(DesignMemo(plan), model.name if model else "", "Trial design")
