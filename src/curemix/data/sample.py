"""The sample: the rows that a fit, a score or a comparison uses, checked once."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import bdtr

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import array_width, as_numbers, require_same_rows, unit_named
from curemix.data.covariates import Covariates
from curemix.data.external import External, check_clock, read_external
from curemix.data.formulas.design import columns_used
from curemix.data.history import History, by_subject, check_entries
from curemix.data.life_table import MatchedTable, check_hazard_unit, in_unit
from curemix.data.outcome import ROLES, Outcome, build_outcome, outcome_marks, read_alike
from curemix.data.outcome_columns import as_column, as_values, censored_beside, read_roles
from curemix.display import figure
from curemix.errors import CuremixWarning, InputError, counted, listing, notify, unknown

# The share of rows that may be left out for missing values unasked. Past it, a complete-case
# analysis is commonly held to risk bias.
MOST_MISSING = 0.10
IMPUTE = "To keep the rows that lack a covariate, fit with missing='impute'."
# The p-value below which missing values are taken to go with the outcome.
UNEVEN_LOSS_P = 0.01
_SIDES = ("events", "censored rows")
# The two states of a subject who can have one kind of event.
EVENT, NO_EVENT = "event", "no event"
# In a table's ``attrs``: its times' unit, where the command was told it or converted them to it.
TIME_UNIT = "curemix: unit of time"
_NOT_WITH_COMPETING = {
    "upper": (
        "Competing events need exact times: within an interval, the causes' likelihoods do not "
        "factorise. Leave out upper=, or fit one CureModel to the time of any event."
    ),
    "expected_hazard": "expected_hazard= stands for the other causes where they are not recorded. "
    "Here they are: leave it out, or fit one CureModel to death from any cause.",
    "background": "A life table stands for the other causes where they are not recorded. "
    "Here they are: leave it out, or fit one CureModel to death from any cause.",
    "external": "External counts do not say which event came, so competing events cannot take "
    "them. Leave out external=, or fit one CureModel to the time of any event.",
    "event_value": "The events are those that the models are named by, so leave out event_value=.",
}


def uneven_loss(
    gap: Bools, side: Bools, counts: Floats, allowed: float, names: tuple[str, str] = _SIDES
) -> str | None:
    """Say how a gap falls on the rows of one ``side`` and on the rest, if not by chance.

    That is judged by an exact binomial test, once either has lost over the ``allowed`` share.
    """
    sizes = np.array([counts @ side, counts @ ~side])
    lost = np.array([counts @ (gap & side), counts @ (gap & ~side)])
    if not (lost > allowed * sizes).any():
        return None
    if 2 * bdtr(lost, int(lost.sum()), sizes / sizes.sum()).min() >= UNEVEN_LOSS_P:
        return None
    return " and ".join(
        f"{some:,.0f} of {size:,.0f} {name}"
        for some, size, name in zip(lost, sizes, names, strict=True)
    )


def refuse_outcome_gaps(
    columns: Mapping[str, "pd.Series[Any]"], numbers: Mapping[str, Floats], counts: Floats
) -> None:
    """Refuse gaps in the outcome's columns that depend on it. Rows that count 0 are ignored."""
    time, event = numbers["time"], numbers["event"]
    for role, column in columns.items():
        # Each of the time and the event is judged by the other, where that is known.
        known = counts * ~np.isnan(time if role == "event" else event)
        gap = np.isnan(numbers[role]) & (known > 0)
        if not gap.any():
            continue
        advice = "Fill the values in"
        if role == "expected_hazard":
            how: str | None = f"{known @ gap:,.0f} of the events, and only events need it"
        elif role != "event":
            how = uneven_loss(gap, event == 1, known, 0)
            if role == "time":
                advice += ": a censored row's time is when it was last seen"
        elif (event == 0).any() and (event == 1).any():
            late = time > np.nanmax(time, where=event == 1, initial=0)
            how = uneven_loss(gap, late, known, 0, ("rows past the last event", "earlier ones"))
        else:
            how = f"{known @ gap:,.0f} of the rows, while the rest all have the same outcome"
        if how:
            raise InputError(
                f"Column {column.name!r} is empty for {how} (first in row "
                f"{column.index[int(gap.argmax())]}). Leaving those rows out would bias the cure "
                f"fraction. {advice}. If you mean to lose the rows, take them out of the data."
            )


def refuse_covariate_gaps(
    gaps: Mapping[str, Bools], event: Floats, counts: Floats, rows: pd.Index
) -> None:
    """Refuse a column whose gaps would lose too many of the events, or of the censored rows."""
    for name, gap in gaps.items():
        if how := uneven_loss(gap, event == 1, counts * ~np.isnan(event), MOST_MISSING):
            raise InputError(
                f"Column {name!r} is empty for {how} (first in row {rows[int(gap.argmax())]}). "
                "Leaving those rows out would bias the cure fraction: do without the column, or "
                f"ask for it with drop_missing=True. {IMPUTE}"
            )


@dataclass(frozen=True)
class Omitted:
    """The rows left out for a missing value, the events among them, and the columns at fault."""

    rows: int = 0
    events: int = 0
    columns: tuple[str, ...] = ()

    def sentence(self, unit: str) -> str:
        return (
            f"{counted(self.rows, unit)} ({counted(self.events, 'event')}) left out for missing "
            f"values in {listing(self.columns)}."
        )


@dataclass(frozen=True)
class Roles:
    """Which column plays which part in the outcome, and how it was read.

    ``columns`` pairs each role with its column's name, or with None if it came as an array.
    ``array_width`` counts the columns of X if that was an array, and is 0 for a table.
    ``trusted`` names the columns, or roles, whose values are right however odd they look.
    ``background`` is the life table that gave the expected hazards, if one did.
    ``external`` has any outside counts, which go with every part and resample of the rows.
    ``time_unit`` is such as "years", if it was given or the time column's name says it.
    """

    columns: tuple[tuple[str, str | None], ...]
    event_value: Any = None
    drop_missing: bool = False
    array_width: int = 0
    trusted: tuple[str, ...] = ()
    censored: tuple[Any, ...] = ()
    background: MatchedTable | None = None
    external: External | None = None
    time_unit: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for _, name in self.columns if name is not None]

    @property
    def unit(self) -> str:
        """What is counted, and is left out for a missing value."""
        return "subject" if "subject" in dict(self.columns) else "row"

    def when(self, time: float) -> str:
        """A time with its unit, as "5 years"; if that is unknown, with its column's name."""
        if (unit := self.time_unit) is not None:
            return f"{figure(time)} {unit.removesuffix('s') if time == 1 else unit}"
        name = dict(self.columns).get("time") or "time"
        return f"time {figure(time)}" if name.casefold() == "time" else f"{name} = {figure(time)}"

    def weights_in(self, frame: pd.DataFrame) -> Floats:
        """From the column that weighted the fit, if this table has it; otherwise 1."""
        roles = dict(self.columns)
        name = roles.get("weights") or roles.get("sampling_weights")
        return as_numbers(frame[name]) if name in frame.columns else np.ones(len(frame))

    def trusts(self, name: str) -> bool:
        return name in self.trusted or "all" in self.trusted


@dataclass(frozen=True)
class Sample:
    """The rows in use: their covariate columns as the user gave them, and their outcome.

    ``marks`` stand for each row's outcome as it was given, before near-equal times were merged.
    Where subjects have several rows, ``frame`` has the last of each and ``history`` the others.
    With ``competing`` events, ``outcome`` is of the first event of any kind.
    """

    frame: pd.DataFrame
    outcome: Outcome
    marks: Floats
    roles: Roles
    omitted: Omitted = Omitted()
    history: History | None = None
    competing: "Mapping[Any, Sample]" = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def causes(self) -> "dict[Any, Sample]":
        """A sample for each kind of event, in which any others are censored."""
        each = (self.competing or {EVENT: self}).items()
        return {event: replace(one, frame=self.frame) for event, one in each}

    @property
    def which(self) -> Ints:
        """The position of each row's event among the `causes`; 0 for a censored row too."""
        return np.asarray(np.argmax([one.outcome.event for one in self.causes.values()], axis=0))

    @property
    def censored(self) -> tuple[Any, ...]:
        """The values of the event column that mean no event of any kind."""
        return tuple(value for value in self.roles.censored if value not in self.competing)

    @property
    def every_row(self) -> pd.DataFrame:
        """``frame``, and then any earlier rows."""
        return self.frame if self.history is None else self.history.every_row(self.frame)

    @property
    def first_rows(self) -> pd.DataFrame:
        """Each subject's first covariates, labelled as in ``frame``."""
        if self.history is None:
            return self.frame
        spans = self.history.spans
        rows = np.where(spans.counts > 0, len(self) + spans.firsts, np.arange(len(self)))
        return self.every_row.iloc[rows].set_axis(self.frame.index)

    def take(self, rows: Ints | Bools, weights: Floats | None = None) -> Self:
        """Some of the rows, with new weights if given."""
        outcome = self.outcome.take(rows, weights)
        history = None if self.history is None else self.history.take(rows)
        frame, marks = self.frame.iloc[rows], self.marks[rows]
        competing = {event: one.take(rows, weights) for event, one in self.competing.items()}
        return type(self)(frame, outcome, marks, self.roles, history=history, competing=competing)

    def fingerprint(self, covariates: Covariates) -> Floats:
        """Sums that are equal for equal rows in any order: the outcome's, then each column's."""
        marks = self.outcome.weights * self.marks
        total = marks.sum() + (self.roles.external.mark if self.roles.external else 0.0)
        return np.concatenate([[total], *(marks @ matrix for matrix in covariates.matrices)])


def gather(
    frame: pd.DataFrame,
    covariates: Iterable[str],
    /,
    y: Any = None,
    *,
    events: Sequence[Any] = (),
    **outcome: Any,
) -> Sample:
    """Check the outcome, and keep the rows that have it and all these covariates.

    ``outcome`` has `OutcomeOptions`, and ``imputed``: the covariates that may have gaps. Two or
    more ``events`` are the values of the event column that compete.
    """
    if len(events) < 2:
        return _gather(frame, covariates, y, **outcome)
    for name, why in _NOT_WITH_COMPETING.items():
        if outcome.pop(name, None) is not None:
            raise InputError(why)
    if y is not None or outcome.get("event") is None:
        raise InputError(
            "Give competing events as time= and event=, which says which event it was."
        )
    column = column_of(frame, outcome["event"], "event")
    rest = censored_beside(column, events, outcome.pop("censored", None))
    covariates = list(covariates)

    def read(event: Any) -> Sample:
        others = (*(other for other in events if other != event), *rest)
        return _gather(frame, covariates, event_value=event, censored=others, **outcome)

    first = {events[0]: read(events[0])}
    with warnings.catch_warnings(action="ignore", category=CuremixWarning):  # said once is enough
        causes = first | {event: read(event) for event in events[1:]}
    pairs = zip(causes.items(), read_alike([one.outcome for one in causes.values()]), strict=True)
    causes = {event: replace(one, outcome=alike) for (event, one), alike in pairs}
    whole = causes[events[0]]
    any_event = np.logical_or.reduce([one.outcome.event for one in causes.values()])
    return replace(whole, outcome=replace(whole.outcome, event=any_event), competing=causes)


def _gather(
    frame: pd.DataFrame,
    covariates: Iterable[str],
    /,
    y: Any = None,
    *,
    event_value: object = None,
    censored: object = None,
    drop_missing: bool = False,
    trust: str | Sequence[str] = (),
    imputed: Collection[str] = (),
    background: MatchedTable | None = None,
    external: Any = None,
    **given: Any,
) -> Sample:
    """``given`` has the outcome's roles, as names or arrays. They add to those that ``y`` holds."""
    for role in given.keys() - set(ROLES):
        raise unknown("argument", role, ROLES)
    given = {role: source for role, source in given.items() if source is not None}
    if y is not None:
        fields = _fields(y, frame)
        for role in fields.keys() & given.keys():
            raise InputError(f"{role} is given twice: in y, and as {role}=.")
        given |= fields
    named = {role: source if isinstance(source, str) else None for role, source in given.items()}
    unit = frame.attrs.get(TIME_UNIT) or unit_named(named.get("time"))
    # The name of a column of durations says nothing of the unit that they were converted to.
    time_name = named.get("time") if unit_named(named.get("time")) == unit else None
    background = None if background is None else in_unit(background, unit, time_name)
    matched = [] if background is None else background.require(frame, given)
    covariates, imputed = list(dict.fromkeys([*covariates, *matched])), set(imputed) - set(matched)
    for role in ("time", "event", "upper"):
        if named.get(role) in covariates:
            raise InputError(f"Column {named[role]!r} is the outcome, so it cannot be a covariate.")
    if named.get("time") is not None and named["time"] == named.get("event"):
        raise InputError(f"Column {named['time']!r} cannot be both the time and the event.")
    if len(frame) == 0:
        raise InputError("The data have no rows.")
    columns = {role: column_of(frame, source, role) for role, source in given.items()}
    numbers = read_roles(columns, event_value, censored)
    trusted = _trusted(trust, columns.get("expected_hazard"))
    roles = Roles(
        tuple(named.items()),
        event_value,
        drop_missing,
        array_width(frame),
        trusted,
        as_values(censored),
        background,
        time_unit=unit if background is None else background.unit,
    )
    used, history = frame[covariates], None
    absent = used.isna().to_numpy(dtype=bool) & ~used.columns.isin(imputed)
    if "entry" in columns and not roles.trusts(str(columns["entry"].name)):
        check_entries(frame, columns, numbers)
    if "subject" in columns:
        tied, numbers = by_subject(columns, numbers)
        history, used, absent = tied.history(used), used.iloc[tied.last_rows], tied.any(absent)
        columns = {
            role: one.iloc[tied.last_rows] for role, one in columns.items() if role in numbers
        }
    rates = numbers.get("expected_hazard")
    if rates is not None:  # only an event's rate enters the likelihood
        numbers["expected_hazard"] = np.where(numbers["event"] == 0, 0, rates)

    lacking = {covariates[k]: absent[:, k] for k in np.flatnonzero(absent.any(axis=0))}
    gaps = {str(columns[r].name): np.isnan(numbers[r]) for r in columns if r != "upper"} | lacking
    # A row of weight zero stands for nobody, and must not add an event time or a category.
    somebody = numbers.get("weights", numbers.get("sampling_weights", 1.0)) != 0
    incomplete = np.logical_or.reduce(list(gaps.values())) & somebody
    omitted = Omitted()
    if incomplete.any():
        at_fault = tuple(name for name, gap in gaps.items() if gap[incomplete].any())
        counts = np.nan_to_num(numbers.get("weights", np.ones(len(used))), nan=1.0) * somebody
        lost, events = counts[incomplete], numbers["event"][incomplete] == 1
        omitted = Omitted(int(lost.sum()), int(lost[events].sum()), at_fault)
        if omitted.rows < counts.sum():
            refuse_outcome_gaps(columns, numbers, counts * ~absent.any(axis=1))
            if not drop_missing:
                refuse_covariate_gaps(lacking, numbers["event"], counts, used.index)
        _announce(omitted, float(counts.sum()), roles, used.index[incomplete][0])
    keep = ~incomplete & somebody
    if not keep.any():
        raise InputError("No row has a weight above zero.")
    if not keep.all():
        used, numbers = used[keep], {role: values[keep] for role, values in numbers.items()}
        history = None if history is None else history.take(keep)
    history = None if history is None else history.merged(used)
    if background is not None:
        at_exit = background.rates_at_exit(used, numbers["time"], history)
        numbers["expected_hazard"] = np.where(numbers["event"] == 0, 0, at_exit)
    outcome = build_outcome(numbers)
    if background is not None and not roles.trusts("background"):
        background.check_unit(used, outcome, time_name)
    if history is not None:  # subjects whose last rows are equal may differ in earlier ones
        outcome = replace(outcome, subjects=replace(outcome.subjects, distinct=True))
    if rates is not None and not roles.trusts("expected_hazard"):
        check_hazard_unit(outcome, rates[keep], columns["expected_hazard"].name)
    if not isinstance(external, External | None):
        external = read_external(external, frame, used, outcome, background)
        if not roles.trusts("external"):
            check_clock(external, used, outcome)
    roles = replace(roles, external=external)
    marks = outcome_marks(outcome.event, (numbers[role] for role in ("time", *outcome.special)))
    return Sample(used, outcome, marks, roles, omitted, history)


def other_columns(sample: Sample) -> list[str]:
    """What a formula that is left out stands for: all of X, which must not hold the outcome."""
    frame, outcome = sample.frame, sample.outcome
    first = frame.iloc[:20].select_dtypes(["number", "bool"])
    top = first.to_numpy(dtype=float)
    for role, values in (("time", outcome.time), ("event", outcome.event)):
        for name in first.columns[(top == values[:20, None]).all(axis=0)]:
            if np.array_equal(frame[name].to_numpy(dtype=float), values):
                raise InputError(
                    f"Column {name!r} of X equals the outcome's {role}, so it cannot be a "
                    "covariate. Take it out of X, or give a formula for each part."
                )
    table = sample.roles.background
    spoken_for = [*sample.roles.names, *([table.year, table.smr] if table else [])]
    return [name for name in frame.columns.tolist() if name not in spoken_for]


def _trusted(trust: str | Sequence[str], hazard: "pd.Series[Any] | None") -> tuple[str, ...]:
    """A background hazard is remembered by its role, since other rows may bring it in ``y``."""
    if not isinstance(trust, Iterable):
        raise InputError(f"trust must be a column's name, a list of them or 'all', not {trust!r}.")
    names = [trust] if isinstance(trust, str) else [str(name) for name in trust]
    own = None if hazard is None else str(hazard.name)
    return tuple("expected_hazard" if name == own else name for name in names)


def _announce(omitted: Omitted, total: float, roles: Roles, first: object) -> None:
    if omitted.rows == total:
        raise InputError(f"Every {roles.unit} has a missing value in {listing(omitted.columns)}.")
    if omitted.rows > MOST_MISSING * total and not roles.drop_missing:
        raise InputError(
            f"{omitted.rows:,} of {total:,.0f} {roles.unit}s ({omitted.rows / total:.0%}, with "
            f"{omitted.events:,} events) have a missing value in {listing(omitted.columns)}, "
            f"first in row {first}. Leaving out more than {MOST_MISSING:.0%} can bias the fit: do "
            f"without the column, or ask for it with drop_missing=True. {IMPUTE}"
        )
    notify(omitted.sentence(roles.unit))


def _fields(y: Any, frame: pd.DataFrame) -> dict[str, Any]:
    """The roles in ``y``: ours by name, or scikit-survival's (event, time) by position."""
    is_table = isinstance(y, pd.DataFrame)
    names = tuple(y.columns) if is_table else getattr(getattr(y, "dtype", None), "names", None)
    if getattr(y, "labels", None) is not None and not is_table:
        require_same_rows(frame, y.labels, "y")
    if names and set(names) <= set(ROLES):
        return {name: y[name] if is_table else np.asarray(y[name]) for name in names}
    if names and len(names) == 2 and y[names[0]].dtype.kind == "b":
        return {"event": y[names[0]], "time": y[names[1]]}
    raise InputError(
        "y must be cm.outcome(time, event) or scikit-survival's structured array. "
        "To name columns of the table instead, use time= and event=."
    )


def column_of(frame: pd.DataFrame, source: Any, role: str) -> "pd.Series[Any]":
    if isinstance(source, str):
        return frame[columns_used([source], frame)[0]]
    column = as_column(source, role)
    if len(column) != len(frame):
        raise InputError(f"{role} has {len(column):,} values, but there are {len(frame):,} rows.")
    if isinstance(source, pd.Series):
        require_same_rows(frame, column.index, role)
    column = column.set_axis(frame.index)
    if role == "event" and column.name in frame.columns and not column.equals(frame[column.name]):
        # Recoded, as in 1 - frame["censored"]: the old name and labels no longer describe it.
        return pd.Series(column.array, frame.index, name=role)
    return column


def events_meant(events: Sequence[Any], cause: Any) -> Bools:
    """Which of a model's events ``cause=`` names. Only a list pools them."""
    named = as_values(cause)
    if len(events) == 1:
        if named:
            raise InputError("cause= is for a fitted CompetingEvents. Here there is one event.")
        return np.ones(1, dtype=bool)
    if not named:
        raise InputError(
            f"These events compete, so say which is meant with cause=: {listing(events)}. A list "
            "of them counts as one event."
        )
    for one in named:
        if one not in events:
            raise unknown("event", one, events)
    return np.array([event in named for event in events], dtype=bool)
