"""Start-stop rows and late entry: tied to their subjects, and checked."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import refuse_gaps
from curemix.data.covariates import RowSpans
from curemix.data.rounding import merge_round_off
from curemix.errors import InputError, notify

_FIXED_ROLES = ("weights", "sampling_weights", "cluster")
# So many rows that continue another, or that enter late, are no accident in a table of any size.
AMPLE_SUSPECT_ENTRIES = 20
# Fewer rows than this that continue another, or that start 1 after it, may well be chance.
FEWEST_SUSPECT_ENTRIES = 4
# If over this share of rows start 1 after the row before, or of subjects enter late, the times
# were probably counted in another way than the model takes them.
SUSPECT_ENTRY_SHARE = 0.9


@dataclass(frozen=True)
class History:
    """The covariate columns of the subjects' earlier rows, their spans, and each subject's name.

    ``end`` is where each subject's last row stops.
    """

    frame: pd.DataFrame
    spans: RowSpans
    names: "pd.Index[Any]"
    end: Floats

    def take(self, rows: Ints | Bools | slice) -> Self:
        spans, kept = self.spans.take(rows)
        return type(self)(self.frame.iloc[kept], spans, self.names[rows], self.end[rows])

    def every_row(self, last: pd.DataFrame) -> pd.DataFrame:
        """The subjects' ``last`` rows, and then the earlier ones."""
        return pd.concat([last, self.frame[last.columns]])

    def shares(self, weights: Floats) -> Floats:
        """Each subject's weight, shared among `every_row` by length, so splits change nothing."""
        spans = self.spans
        last, earlier = self.end - spans.last_start, spans.stop - spans.start
        total = last + np.bincount(spans.subject, earlier, len(last))
        own = np.divide(last, total, out=np.ones(len(last)), where=total > 0)
        return np.append(weights * own, weights[spans.subject] * earlier / total[spans.subject])

    def changing(self, last: pd.DataFrame, columns: Iterable[str]) -> dict[str, Any]:
        """Those of the columns that change within a subject, each with the first such subject."""
        found, subject = {}, self.spans.subject
        for name in columns:
            codes = pd.factorize(pd.concat([last[name], self.frame[name]]))[0]
            if (differs := codes[len(last) :] != codes[subject]).any():
                found[name] = self.names[subject[differs.argmax()]]
        return found

    def require_fixed(self, last: pd.DataFrame, columns: Iterable[str], why: str) -> None:
        for column, subject in self.changing(last, columns).items():
            raise InputError(f"Column {column!r} changes within subject {subject}, but {why}.")

    def merged(self, last: pd.DataFrame) -> Self | None:
        """Join adjacent rows that are equal in ``last``'s columns. None if all rows are joined."""
        spans, count = self.spans, len(last)
        if not len(spans):
            return None
        is_latest = np.append(spans.subject[1:] != spans.subject[:-1], True)
        following = np.where(is_latest, spans.subject, count + 1 + np.arange(len(spans)))
        starts = np.append(spans.last_start, spans.start)
        joins = spans.stop == starts[following]
        for name in last.columns:
            codes = pd.factorize(pd.concat([last[name], self.frame[name]]))[0]
            joins &= codes[count:] == codes[following]
        if joins.all():
            return None
        # The last row of a run takes the start of its first.
        opens = np.append(True, ~joins[:-1] | is_latest[:-1])
        start = spans.start[opens][np.cumsum(opens) - 1]
        starts[following[joins]] = start[joins]
        kept = ~joins
        spans = RowSpans(spans.subject[kept], start[kept], spans.stop[kept], starts[:count])
        return replace(self, frame=self.frame.loc[kept, last.columns], spans=spans)


@dataclass(frozen=True)
class TiedRows:
    """A table's rows by subject. Subjects come in the order of their last rows in the table.

    Attributes
    ----------
    order
        The rows' positions, by subject and then by time. ``start`` and ``stop`` are in this order.
    firsts, lasts
        Where each subject's rows begin and end in ``order``.
    """

    names: "pd.Index[Any]"
    order: Ints
    firsts: Ints
    lasts: Ints
    start: Floats
    stop: Floats

    @classmethod
    def of(cls, labels: "pd.Series[Any]", start: Floats | None, stop: Floats | None) -> Self:
        """Tie rows by their subjects' ``labels``. With no ``stop``, a row lasts until the next."""
        codes, names = pd.factorize(labels)
        refuse_gaps(labels, "every row's subject")
        counts = np.bincount(codes)
        if start is None:
            if len(names) < len(codes):
                most = int(counts.argmax())
                raise InputError(
                    f"Subject {names[most]} has {counts[most]:,} rows, so give entry= "
                    "too: the time at which each row starts. If the rows are different units of "
                    "one group, such as a patient's two eyes, use cluster= in place of subject=."
                )
            start = np.zeros(len(codes))
        ends = start if stop is None else stop
        order = np.lexsort((ends, start, codes))
        past = np.cumsum(counts)
        ranked = np.argsort(order[past - 1])
        counts = counts[ranked]
        lasts = np.cumsum(counts) - 1
        order = order[np.arange(len(order)) + np.repeat(past[ranked] - 1 - lasts, counts)]
        start, ends = start[order], ends[order]
        overlaps = np.append(start[1:] < ends[:-1] * (1 - 1e-12), False)
        if stop is None:
            ends = np.append(start[1:], np.inf)
            overlaps = start == ends
        tied = cls(pd.Index(names)[ranked], order, lasts - counts + 1, lasts, start, ends)
        if (at := tied.first_earlier(overlaps)) is not None:
            raise InputError(
                f"Subject {tied.name_at(at)} has rows that overlap: row {labels.index[order[at]]} "
                f"runs from {start[at]:.10g} to {ends[at]:.10g}, and row "
                f"{labels.index[order[at + 1]]} starts at {start[at + 1]:.10g}."
            )
        return tied

    @property
    def last_rows(self) -> Ints:
        return self.order[self.lasts]

    @property
    def is_earlier(self) -> Bools:
        earlier = np.ones(len(self.order), dtype=bool)
        earlier[self.lasts] = False
        return earlier

    def first_earlier(self, marked: Bools) -> int | None:
        """The first place in ``order`` that is marked, and is not a subject's last."""
        found = np.flatnonzero(marked & self.is_earlier)
        return int(found[0]) if len(found) else None

    def name_at(self, place: int) -> Any:
        return self.names[int(np.searchsorted(self.lasts, place))]

    def any(self, marked: Bools) -> Bools:
        """Whether any of each subject's rows is marked."""
        return np.asarray(np.logical_or.reduceat(marked[self.order], self.firsts))

    def history(self, frame: pd.DataFrame) -> History:
        """The earlier rows, without those of no length, which add no time at risk."""
        kept = self.is_earlier & ~(self.stop <= self.start)
        subject = np.repeat(np.arange(len(self.names)), self.lasts - self.firsts + 1)
        spans = RowSpans(subject[kept], self.start[kept], self.stop[kept], self.start[self.lasts])
        return History(frame.iloc[self.order[kept]], spans, self.names, self.stop[self.lasts])


def by_subject(
    columns: Mapping[str, "pd.Series[Any]"], numbers: Mapping[str, Floats]
) -> tuple[TiedRows, dict[str, Floats]]:
    """Each subject's outcome, from `read_roles`. A value that any row lacks is missing for all."""
    numbers = {**numbers, **merge_round_off(numbers)}
    tied = TiedRows.of(columns["subject"], numbers.get("entry"), numbers["time"])
    order = tied.order
    timed = ~np.isnan(tied.start + tied.stop)
    followed = (numbers["event"][order] == 1) & timed & np.roll(timed, -1)
    if (at := tied.first_earlier(followed)) is not None:
        raise InputError(
            f"Subject {tied.name_at(at)} has a row after the event at time {tied.stop[at]:.10g} "
            f"(row {columns['subject'].index[order[at + 1]]}). Mark the event on the subject's "
            "last row alone, and take out any follow-up after the first event."
        )
    for role in (role for role in _FIXED_ROLES if role in numbers):
        steps = np.abs(np.diff(numbers[role][order], append=np.nan))
        if (at := tied.first_earlier(steps > 0)) is not None:
            raise InputError(
                f"Column {columns[role].name!r} ({role}) changes within subject "
                f"{tied.name_at(at)}. It must have one value a subject."
            )
    own = {}
    for role, values in numbers.items():
        own[role] = values[order[tied.firsts] if role == "entry" else tied.last_rows]
        if role != "expected_hazard":  # only the rate at the event is read
            own[role] = np.where(tied.any(np.isnan(values)), np.nan, own[role])
    return tied, own


def check_entries(
    frame: pd.DataFrame, columns: Mapping[str, "pd.Series[Any]"], numbers: Mapping[str, Floats]
) -> None:
    """Look for the usual mistakes in entry times, before rows are tied to their subjects."""
    name, rows = columns["entry"].name, pd.DataFrame(numbers)
    if "subject" not in columns:
        _refuse_continued_rows(frame, columns, numbers)
    else:
        rows = rows.assign(subject=pd.factorize(columns["subject"])[0])
        rows = rows.sort_values(["subject", "entry"])
        follows = rows["subject"].duplicated()
        gaps = (rows["entry"] - rows["time"].shift())[follows]
        if len(gaps) >= FEWEST_SUSPECT_ENTRIES and np.isclose(gaps, 1).mean() > SUSPECT_ENTRY_SHARE:
            raise InputError(
                "Rows start 1 after the subject's row before stops, as in days 1 to 30 and 31 to "
                f"60, so each would lose a unit of time at risk. Subtract 1 from column {name!r}. "
                f"If the gaps are real, give trust={name!r}."
            )
        rows = rows[~follows]
    counts = pd.Series(rows.get("weights", 1), rows.index)
    late = counts[rows["entry"] > 0].sum()
    if late > max(SUSPECT_ENTRY_SHARE * counts.sum(), AMPLE_SUSPECT_ENTRIES):
        notify(
            f"{late:,.0f} of {counts.sum():,.0f} subjects enter late (column {name!r}), so early "
            "survival rests on few or none. If the times are on the study's clock, subtract each "
            f"subject's first entry from them. If entry is really late, give trust={name!r}."
        )


def _refuse_continued_rows(
    frame: pd.DataFrame, columns: Mapping[str, "pd.Series[Any]"], numbers: Mapping[str, Floats]
) -> None:
    """Stop if most rows start just where the row before was censored, beyond what chance gives.

    On a coarse clock many entries equal some row's exit, so the row before must be a particular
    one: that of the same value in some column, or the one above in the table.
    """
    clock = merge_round_off(numbers)
    start, stop = clock["entry"], np.where(numbers["event"] == 0, clock["time"], np.nan)
    late = start > 0
    chances = pd.Series(stop).value_counts().reindex(start).fillna(0).to_numpy() / len(stop) * late
    needed = np.clip(late.sum() / 2, FEWEST_SUSPECT_ENTRIES, AMPLE_SUSPECT_ENTRIES)
    if np.count_nonzero(chances) < needed:
        return
    others = frame.drop(columns=[column.name for column in columns.values()], errors="ignore")
    if "cluster" in columns:
        others = pd.concat([columns["cluster"], others], axis=1)
    # In a table of counts, the row above is no individual's.
    for name, before, after in _neighbours(others, start, in_order="weights" not in numbers):
        continues = (stop[before] == start[after]) & late[after]
        if continues.sum() >= needed and np.mean(continues - chances[after]) > 0.5:
            at = int(continues.argmax())
            same = "" if name is None else f" with the same {name!r}"
            raise InputError(
                f"{continues.sum():,} rows start just where another{same} was censored (row "
                f"{frame.index[after[at]]} continues row {frame.index[before[at]]}), so they look "
                "like parts of one subject's follow-up. Name the column that identifies the "
                "subject with subject=. If every row is a different subject, give "
                f"trust={columns['entry'].name!r}."
            )


def _neighbours(
    frame: pd.DataFrame, start: Floats, *, in_order: bool
) -> Iterator[tuple[Any, Ints, Ints]]:
    """Pairs of rows that would follow one another, if each column in turn named the subject."""
    by_start = np.argsort(start)
    for name, column in frame.items():
        with suppress(TypeError):  # cells such as lists name nobody
            codes, values = pd.factorize(column)
            if len(values) < len(codes):
                order = by_start[np.argsort(codes[by_start], kind="stable")]
                same = (np.diff(codes[order]) == 0) & (codes[order[1:]] >= 0)
                yield name, order[:-1][same], order[1:][same]
    if in_order:
        late = np.flatnonzero(start[1:] > 0)
        yield None, late, late + 1
