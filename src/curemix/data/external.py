"""External counts: of so many alive at one time, so many were alive at a later one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.data.columns import as_frame, as_numbers, distinct_rows, match_column, refuse_cells
from curemix.data.covariates import Covariates
from curemix.data.encoding import Encoder
from curemix.data.life_table import OLDEST_AGE, MatchedTable
from curemix.data.outcome import Outcome
from curemix.data.subjects import Subjects
from curemix.data.subsamples import evenly
from curemix.errors import InputError, counted, listing, prefixed

COUNTS = ("start", "stop", "at_risk", "survivors")
_WHERE = "In the external counts:"
# A cohort's expected survival is a mean over at most this many subjects, which is ample for a mean.
EXPECTED_SURVIVAL_SUBJECTS = 20_000
# External counts are refused if their death rate clearly differs from the subjects' by more than
# this ratio. Patients differ from place to place, but a wrong unit of time is fourfold or more.
MOST_EXTERNAL_RATE_RATIO = 3
# External counts are refused if they start later than this many times the subjects' follow-up, as
# months do when taken for years.
MOST_EXTERNAL_START_RATIO = 10
# The rates are compared within the groups of each column that has at most this many values.
MOST_EXTERNAL_COMPARED_GROUPS = 10


@dataclass(frozen=True)
class External:
    """Checked counts. They are held in tuples, so that two sets can be compared with ``==``.

    Attributes
    ----------
    background
        The general population's cumulative hazard across each interval; 0 with no life table.
    groups
        Each column that they share with the subjects, and its values.
    """

    groups: tuple[tuple[str, tuple[Any, ...]], ...]
    start: tuple[float, ...]
    stop: tuple[float, ...]
    at_risk: tuple[float, ...]
    survivors: tuple[float, ...]
    background: tuple[float, ...]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({name: getattr(self, name) for name in COUNTS} | dict(self.groups))

    @property
    def mark(self) -> float:
        """A sum that is equal for equal counts in any order."""
        start, stop, at_risk, survivors = np.array([getattr(self, name) for name in COUNTS])
        return float(at_risk @ np.cos(np.log1p(start)) + survivors @ np.sin(np.log1p(stop)))

    def members(self, column: str, level: object) -> Bools:
        """Which counts are known to be of this group."""
        values = dict(self.groups).get(column, [None] * len(self.start))
        return np.array([value == level for value in values])

    def take(self, rows: Bools) -> Self:
        def some(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(values[k] for k in np.flatnonzero(rows))

        numbers = (some(getattr(self, name)) for name in (*COUNTS, "background"))
        return type(self)(tuple((name, some(values)) for name, values in self.groups), *numbers)

    def of_group(self, column: str, level: object) -> Self | None:
        """Those for a model of this group alone, if there are any."""
        self.require([column])
        return self.take(rows) if (rows := self.members(column, level)).any() else None

    def require(self, columns: list[str]) -> None:
        if lacking := [name for name in columns if name not in dict(self.groups)]:
            raise InputError(
                f"The external counts lack {listing(lacking)}, which the model uses. Add a column "
                "with the value of the group that they describe, such as its arm or its mean age."
            )

    def after(self, outcome: Outcome, *, entering: bool) -> tuple[Outcome, Ints]:
        """Append each count to an outcome, as a row of survivors and a row of deaths.

        Also returns the count that each new row came from. The new rows are left-truncated at the
        count's start. Without ``entering``, a censored row of negative weight divides by survival
        to the start instead, so that the outcome needs no entry times.
        """
        start, stop, at_risk, survivors = np.array([getattr(self, name) for name in COUNTS])
        leaving = np.where(entering | (start == 0), 0.0, -at_risk)
        weights = np.concatenate([survivors, at_risk - survivors, leaving])
        kind, count = np.divmod(np.flatnonzero(weights), len(start))

        def joined(own: Floats | None, added: Floats) -> Floats:
            return np.append(np.zeros(len(outcome)) if own is None else own, added)

        entry = joined(outcome.entry, start[count] * entering)
        rates = (np.array(self.background) / (stop - start))[count] * (kind == 1)
        return Outcome(
            joined(outcome.time, np.where(kind == 0, stop[count], start[count])),
            np.append(outcome.event, kind == 1),
            Subjects(joined(outcome.weights, weights[weights != 0])),
            joined(outcome.end, np.where(kind == 2, start[count], stop[count])),
            entry if entry.any() else None,
            None if outcome.expected_hazard is None else joined(outcome.expected_hazard, rates),
            outcome.rounding,
        ), count

    def sentence(self, when: Callable[[float], str]) -> str:
        deaths = sum(self.at_risk) - sum(self.survivors)
        groups = [f"{name} is {listing(dict.fromkeys(values), 3)}" for name, values in self.groups]
        where = f", where {' and '.join(groups)}" if groups else ""
        return (
            f"External counts add {counted(deaths, 'event')} in "
            f"{counted(len(self.start), 'interval')} from {when(min(self.start))} to "
            f"{when(max(self.stop))}{where}. They are in the likelihood, and are not counted as "
            "subjects."
        )


@dataclass(frozen=True)
class ExternalRows:
    """The counts, with their covariates as a model codes them."""

    counts: External
    covariates: Covariates

    @classmethod
    def of(cls, counts: External, encoder: Encoder) -> Self:
        counts.require(encoder.columns)
        with prefixed(_WHERE):
            return cls(counts, encoder.encode(counts.table))

    def of_group(self, column: str, level: object) -> Self | None:
        """Those known to be of this group, if there are any."""
        if not (rows := self.counts.members(column, level)).any():
            return None
        return type(self)(self.counts.take(rows), self.covariates.take(rows))

    def redrawn(self, rng: np.random.Generator, chances: Floats | None = None) -> Self:
        """With binomial survivors, by these chances or by those that were seen."""
        at_risk = np.array(self.counts.at_risk)
        chances = np.array(self.counts.survivors) / at_risk if chances is None else chances
        trials = np.ceil(at_risk).astype(np.int64)  # an expert's counts need not be whole
        survivors = at_risk * (rng.binomial(trials, chances) / trials)
        return replace(self, counts=replace(self.counts, survivors=tuple(survivors.tolist())))

    def after(
        self, outcome: Outcome, covariates: Covariates, *, entering: bool
    ) -> tuple[Outcome, Covariates]:
        """As `External.after`, with the covariates of all those rows."""
        rows, count = self.counts.after(outcome, entering=entering)
        # An auxiliary fit may have dropped a part's covariates. Then the counts drop theirs too.
        pairs = zip(covariates.matrices, self.covariates.take(count).matrices, strict=True)
        incidence, latency, shape = (np.vstack([a, b if a.size else b[:, :0]]) for a, b in pairs)
        return rows, Covariates(incidence, latency, shape)


def read_external(
    given: Any,
    subjects: pd.DataFrame,
    cohort: pd.DataFrame,
    outcome: Outcome,
    table: MatchedTable | None,
) -> External:
    """Check a user's counts. ``subjects`` has the columns that the counts may share.

    ``cohort`` has those that the life table reads, for the rows of ``outcome``.
    """
    if table is None and outcome.expected_hazard is not None:
        raise InputError(
            "External counts need the general population's survival over their intervals, which "
            "expected_hazard= does not give. Use background=cm.LifeTable(rates).match(...)."
        )
    with prefixed(_WHERE):
        frame = as_frame(given)
        names = [match_column(name, frame.columns) for name in COUNTS]
        counts, others = _checked(frame, names), frame.drop(columns=names)
        shared = [name for name in others.columns if name in subjects]
        for name in shared:
            _check_group(others[name], subjects[name])
        background = np.zeros(len(frame))
        if table is not None:
            background = _cohort_hazards(table, cohort, outcome, others, counts[:2].T)
    groups = tuple((n, tuple(others[n].tolist())) for n in shared if others[n].dtype.kind != "M")
    numbers = (tuple(values.tolist()) for values in (*counts, background))
    # A count with nobody at risk is left out, as a row of weight zero is.
    return External(groups, *numbers).take(counts[2] > 0)


def _checked(frame: pd.DataFrame, names: list[str]) -> Floats:
    counts = np.array([as_numbers(frame[name]) for name in names])
    for name, values in zip(names, counts, strict=True):
        refuse_cells(frame[name], ~(np.isfinite(values) & (values >= 0)), "numbers of 0 or more")
    start, stop, at_risk, survivors = counts
    if not at_risk.any():
        raise InputError("nobody is at risk.")
    same_people = frame.drop(columns=[names[1], names[3]]).duplicated().to_numpy()
    faults = {
        "stop must be after start": stop <= start,
        "survivors cannot be more than at_risk": survivors > at_risk,
        "survivors must be a number of people, not a proportion": (
            (survivors % 1 > 0) & (at_risk > 1) & (survivors <= 1).all()
        ),
        "people must be counted once, and an earlier row has the same start and at_risk. Start "
        "each interval where the last one stopped, with its survivors at risk; or, if these are "
        "other people, add a column that names each row's source": (
            same_people & ~frame.drop(columns=names[3]).duplicated().to_numpy()
        ),
    }
    for fault, wrong in faults.items():
        if wrong.any():
            row = int(wrong.argmax())
            cells = ", ".join(f"{name} {counts[k, row]:g}" for k, name in enumerate(names))
            raise InputError(f"row {frame.index[row]} has {cells}, but {fault}.")
    return counts


def _check_group(column: "pd.Series[Any]", subjects: "pd.Series[Any]") -> None:
    """A number may lie between the subjects' values, as a group's mean does."""
    refuse_cells(column, column.isna().to_numpy(), "every count's group")
    if subjects.dtype.kind not in "iufM" or subjects.nunique() < 2:
        unseen = ~column.isin(known := subjects.dropna().unique()).to_numpy()
        remedy = "Give counts only for groups that are in the data."
        refuse_cells(column, unseen, f"the subjects' values, {listing(list(known))}", remedy)


def _cohort_hazards(
    table: MatchedTable, cohort: pd.DataFrame, outcome: Outcome, own: pd.DataFrame, spans: Floats
) -> Floats:
    """The expected cumulative hazard over each interval, in a cohort like the subjects (Ederer I).

    A count's ``own`` age, sex or year takes the place of the subjects'.
    """
    rows = evenly(outcome.order, EXPECTED_SURVIVAL_SUBJECTS if table.columns else 1)
    cohort, weights = cohort[table.columns].iloc[rows], outcome.weights[rows]
    own, hazards = own[[name for name in table.columns if name in own]], np.empty(len(spans))
    keys = distinct_rows(own)[1]
    for alike in (np.flatnonzero(keys == key) for key in np.unique(keys)):
        people = cohort.assign(**own.iloc[alike[0]].to_dict())
        peers = table.peers(people.set_axis([own.index[alike[0]]] * len(rows)))
        ages = table.rates.first_age + peers.age.min() + spans[alike, 1] * peers.unit
        if (dead := alike[ages > OLDEST_AGE]).size:
            raise InputError(
                f"row {own.index[dead[0]]} stops at {spans[dead[0], 1]:g} {table.unit}, when all "
                f"would be over {OLDEST_AGE}. Give times in {table.unit}, from the subjects' "
                "time 0."
            )
        first, last = table.cohort_survival(people, weights, spans[alike].ravel()).reshape(-1, 2).T
        hazards[alike] = np.log(first / last)
    return hazards


def check_clock(counts: External, cohort: pd.DataFrame, outcome: Outcome) -> None:
    """Refuse counts that look to be in another unit of time than the subjects' rows.

    Where both are followed, the measure is the Mantel–Haenszel rate ratio within each group. It
    counts as clear at four standard errors.
    """
    table, end = counts.table, outcome.end.max()
    shared = [name for name, _ in counts.groups if name in cohort]
    labels = [name for name in shared if cohort[name].nunique() <= MOST_EXTERNAL_COMPARED_GROUPS]
    above = below = variance = 0.0
    for count in table[table["stop"] <= end].to_dict("records"):
        start, stop, at_risk, survivors = (count[name] for name in COUNTS)
        weights = outcome.weights * cohort[labels].eq([count[n] for n in labels]).all(axis=1)
        own = weights @ (outcome.event & (start < outcome.end) & (outcome.end <= stop))
        time = weights @ outcome.time_at_risk(start, stop)
        share = time / (time + (stop - start) * (at_risk + survivors) / 2)
        above, below = above + (at_risk - survivors) * share, below + own * (1 - share)
        variance += (own + at_risk - survivors) * share * (1 - share)
    first, is_clear = min(counts.start), (above - below) ** 2 > 16 * variance
    if first > MOST_EXTERNAL_START_RATIO * end:
        finding = f"they start at {first:g}, and the subjects' follow-up ends at {end:g}"
    elif is_clear and max(above, below) > MOST_EXTERNAL_RATE_RATIO * min(above, below):
        finding = (
            f"while both are followed, their death rate is over {MOST_EXTERNAL_RATE_RATIO} times "
            f"{'higher' if above > below else 'lower'} than that of the subjects"
        )
    else:
        return
    raise InputError(
        f"{_WHERE} {finding}. Give start and stop in the time column's unit, and survivors as "
        "those still alive. If all is right as it stands, give trust='external'."
    )
