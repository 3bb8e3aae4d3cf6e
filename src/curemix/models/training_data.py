"""What a fitted model remembers of its training rows: counts and sums, but no row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.constants import TAIL_DEPARTURE_COLUMNS, TAIL_DEPARTURE_GROWTH
from curemix.data.covariates import Covariates, first_rows
from curemix.data.encoding import Encoder
from curemix.data.formulas.design import FormulaDesign
from curemix.data.formulas.levels import OTHER, POOLED, encode
from curemix.data.life_table import MatchedTable
from curemix.data.nonparametric import risk_table
from curemix.data.outcome import Outcome
from curemix.data.sample import Omitted, Roles, Sample
from curemix.data.subjects import totals
from curemix.data.subsamples import evenly
from curemix.errors import InputError
from curemix.fitting.result import Fit
from curemix.likelihood.curves import Curves, SubjectCurves
from curemix.likelihood.log_score import score_cells
from curemix.likelihood.notes import Note
from curemix.models.drawn_curves import Measure, Stack, late_events

# How many average subjects stand in for the training rows in the draws of the cure fraction.
STAND_INS = 32
# Each is the mean of at least this many rows, so that a saved model discloses none.
ROWS_PER_STAND_IN = 10
# A wide model has fewer, so that they hold no more than this many numbers.
STAND_IN_NUMBERS = 50_000


@dataclass(frozen=True)
class StandIns:
    """Each is the mean of some rows whose survival at the end of follow-up is alike.

    Attributes
    ----------
    values
        The mean over those rows of the three `late_events`, and of the probability of cure.
    sampling_error
        Of mean survival at the end, because the rows' covariates are a sample.
    """

    covariates: Covariates
    shares: Floats
    values: Floats
    sampling_error: float = 0.0

    @classmethod
    def of(cls, fit: Fit, covariates: Covariates, outcome: Outcome) -> Self:
        with np.errstate(all="ignore"):
            values = _measure(fit, float(outcome.end.max()))[0](fit.curves.of(covariates))
        survival = values[:, 0] = np.exp(-values[:, 0])
        columns = sum(matrix.shape[1] for matrix in covariates.matrices)
        most = min(STAND_INS, STAND_IN_NUMBERS // (columns + 1))
        count = max(min(most, outcome.subjects.count // ROWS_PER_STAND_IN), 1)
        key = survival + 2 * (fit.follow_up.cohorts.of(covariates) if fit.follow_up else 0)
        if fit.curves.latency.baseline.strata is not None:  # a mean of strata is in none
            key = key + 20 * (covariates.shape > 0) @ np.arange(1, covariates.shape.shape[1] + 1)
        some, marks = evenly(np.arange(len(key)), 10_000), np.arange(1, count) / count
        cuts = np.quantile(key[some], marks, weights=outcome.weights[some], method="inverted_cdf")
        bins = np.searchsorted(cuts + 1e-9, key)
        ones = np.ones((len(key), 1))
        sums = totals((ones, values, *covariates.matrices), bins, outcome.weights)
        means, incidence, latency, shape = (one / sums[0] for one in sums[1:])
        means[:, 0] = -np.log(np.maximum(means[:, 0], 1e-300))
        subjects = outcome.subjects
        error = np.sqrt(subjects.variance_from(survival - subjects.mean(survival)))
        shares = sums[0][:, 0] / sums[0].sum()
        return cls(Covariates(incidence, latency, shape), shares, means, float(error))

    @classmethod
    def around_the_mean(cls, fit: Fit, names: list[tuple[str, ...]], end: float) -> Self:
        """For a model that was saved without any: a standard deviation to each side."""
        every = list(dict.fromkeys(name for part in names for name in part))
        steps = np.eye(min(len(every), STAND_INS // 2) or 1, len(every))
        rows = np.vstack([steps, -steps])
        incidence, latency, shape = (rows[:, list(map(every.index, part))] for part in names)
        # The exact mean of a stratum's indicators is in no stratum; just below it is the first.
        covariates = Covariates(incidence, latency, shape - 1e-6)
        with np.errstate(all="ignore"):
            values = _measure(fit, end)[0](fit.curves.of(covariates))
        if fit.follow_up is not None:
            values[:, 0] += np.log(np.exp(-values[:, 0]).mean() / fit.follow_up.plateau)
        values[:, 3] += fit.cure_fraction - values[:, 3].mean()
        return cls(covariates, np.full(len(rows), 1 / len(rows)), values)

    def under(self, stack: Stack, fit: Fit, end: float) -> Floats:
        """The `values` under each draw: they move in proportion to the stand-in's own."""
        measure, times = _measure(fit, end)
        with np.errstate(all="ignore"):
            drawn = stack.under(measure, self.covariates, times)
            own = measure(fit.curves.of(self.covariates))
            moved = drawn * np.where(own > 1e-12, self.values / own, 1.0)
        moved[..., 3] = np.clip(drawn[..., 3] + self.values[:, 3] - own[:, 3], 0, 1)
        return moved


def late_spans(fit: Fit, end: float) -> Floats:
    """For each cohort: when its late events begin and its follow-up ends, on the model's clock."""
    spans = [(one.landmark, one.end) for one in fit.follow_up.each] if fit.follow_up else [(0, end)]
    return fit.curves.latency.rounding.passed(np.maximum(spans, 0.0))


def late_tilt(
    curves: Curves, spans: Floats, covariates: Covariates, outcome: Outcome, lacking: Bools
) -> Floats:
    """How the late events depart from the model, by the incidence's columns. The tail follows them.

    A wrong latency formula can miss a delay, and would take it for a cure. This is one scoring step
    of a Poisson regression with a ridge. The first row is its estimate, and the rest a root of its
    covariance, in the columns that are ``lacking`` from the latency and so have no error there.
    """
    with np.errstate(all="ignore"):
        reached = np.minimum(spans[:1], outcome.time[:, None])
        expected = outcome.weights * late_events(curves.of(covariates), reached)[:, 1]
    seen = outcome.event & (spans[0, 0] < outcome.time) & (outcome.time <= spans[0, 1])
    features = covariates.incidence - expected @ covariates.incidence / max(expected.sum(), 1e-300)
    information = features.T * expected @ features + len(lacking) * np.eye(len(lacking))
    covariance = np.linalg.inv(information)
    estimate = covariance @ ((outcome.weights * seen - expected) @ features)
    rows: Floats = np.vstack([estimate, np.linalg.cholesky(covariance).T * lacking])
    return TAIL_DEPARTURE_GROWTH * rows


def _measure(fit: Fit, end: float) -> tuple[Measure, Floats]:
    """The `StandIns.values` of each subject, and the times that it reads."""
    spans, follow_up = late_spans(fit, end), fit.follow_up

    def measure(subjects: SubjectCurves) -> Floats:
        own = spans
        if follow_up and len(spans) > 1:
            own = spans[follow_up.cohorts.of(subjects.covariates)]
        late = late_events(subjects, own)
        return np.concatenate([late, np.exp(subjects.log_cured) + 0 * late[..., :1]], axis=-1)

    return measure, spans


@dataclass(frozen=True)
class TrainingData:
    """The training rows in summary.

    Attributes
    ----------
    subjects, events
        Counted with frequency weights.
    special
        Which of ``upper``, ``entry`` and ``expected_hazard`` were in effect.
    end, survival_at_end
        The end of follow-up, and the model's mean survival then.
    plateau
        Where Kaplan–Meier ends; NaN where it does not apply (intervals, relative survival).
    cells
        Of the log score.
    fingerprint
        From `Sample.fingerprint`.
    stand_ins
        For the draws. None in a model that was saved without them.
    late_tilt
        From the function of that name, if the incidence has a few columns.
    means
        Of each column of numbers, for the typical subject that explanations start from.
    tallies
        For the incidence and the latency: each column's sum over the subjects, and over the events.
    last_event_row
        Its label. That may identify a subject, so it is not saved.
    """

    roles: Roles
    omitted: Omitted
    subjects: float
    events: float
    zero_times: int
    sampled: bool
    special: tuple[str, ...]
    end: float
    survival_at_end: float
    plateau: float
    cells: Floats
    fingerprint: Floats
    stand_ins: StandIns | None
    late_tilt: Floats | None
    means: tuple[tuple[str, float], ...] = ()
    tallies: tuple[Floats, ...] = ()
    last_event_row: str | None = None

    @property
    def is_relative(self) -> bool:
        """Whether the fitted curves are of relative survival, with a life table or without."""
        return "expected_hazard" in self.special

    @property
    def background(self) -> MatchedTable | None:
        return self.roles.background

    def life_table(self, *, relative: bool) -> MatchedTable | None:
        """The table that makes predictions all-cause, unless ``relative`` ones are asked for."""
        if relative and not self.is_relative:
            raise InputError("relative=True is for a model fitted with background=.")
        return None if relative else self.background


def describe(
    sample: Sample, covariates: Covariates, fit: Fit, encoder: Encoder, tail: str
) -> TrainingData:
    outcome = sample.outcome
    counts = outcome.subjects.counts
    comparable = not set(outcome.special) - {"entry"}
    table = risk_table(outcome)
    end = outcome.end.max(keepdims=True)
    with np.errstate(all="ignore"):
        survival = np.exp(fit.curves.of(covariates).log_survival(end[None]))[:, 0]
    (incidence, *timing), tilt = encoder.names, None
    is_narrow = 0 < len(incidence) <= TAIL_DEPARTURE_COLUMNS
    if fit.follow_up and tail == "auto" and is_narrow and not outcome.special:
        lacking = ~np.isin(incidence, [name for part in timing for name in part])
        tilt = late_tilt(fit.curves, late_spans(fit, end[0]), covariates, outcome, lacking)
    last_event = int(np.where(outcome.event, outcome.end, -1).argmax())
    return TrainingData(
        roles=sample.roles,
        omitted=sample.omitted,
        subjects=float(counts.sum()),
        events=float(counts @ outcome.event),
        zero_times=int(counts @ (outcome.end <= fit.curves.latency.rounding.zero)),
        sampled=outcome.subjects.sampled,
        special=tuple(outcome.special),
        end=float(end[0]),
        survival_at_end=float(outcome.subjects.mean(survival)),
        plateau=table.survival().plateau if comparable else np.nan,
        cells=score_cells(table),
        fingerprint=sample.fingerprint(covariates),
        stand_ins=StandIns.of(fit, first_rows(outcome, covariates), outcome),
        late_tilt=tilt,
        means=_means(sample),
        tallies=_tallies(outcome, covariates, encoder),
        last_event_row=str(sample.frame.index[last_event]),
    )


def _tallies(outcome: Outcome, covariates: Covariates, encoder: Encoder) -> tuple[Floats, ...]:
    """Only whole sums are counts. A latency whose covariates change with time has none."""
    counts = outcome.subjects.counts * np.array([np.ones(len(outcome)), outcome.event])
    parts = encoder.parts[: 2 if covariates.episodes is None else 1]
    sums = (
        counts @ matrix * part.scale + np.outer(counts.sum(axis=1), part.centre)
        for part, matrix in zip(parts, covariates.matrices, strict=False)
    )
    return tuple(np.where(np.abs(one - one.round()) < 1e-4, one.round(), np.nan) for one in sums)


def _means(sample: Sample) -> tuple[tuple[str, float], ...]:
    numbers = sample.frame.select_dtypes(["number", "bool"])
    values, weights = numbers.to_numpy(dtype=float, na_value=np.nan), sample.outcome.weights
    means = weights @ values / weights.sum()
    for k in np.flatnonzero(np.isnan(means)):
        seen = ~np.isnan(values[:, k])
        means[k] = np.average(values[seen, k], weights=weights[seen]) if seen.any() else np.nan
    known = ~np.isnan(means)
    return tuple(zip(numbers.columns[known], means[known].tolist(), strict=True))


def preparation_notes(encoder: Encoder, sample: Sample, least: int | None) -> Iterator[Note]:
    designs, counts = [part.design for part in encoder.parts], sample.outcome.subjects.counts
    frame = sample.every_row
    if sample.history is not None:
        counts = np.append(counts, counts[sample.history.spans.subject])
    if fills := {name: fill for design in designs for name, fill in design.fills}:
        marked = {name for design in designs for group in design.indicators for name in group}
        gaps = (counts @ frame[list(fills)].isna().to_numpy(dtype=bool)).tolist()
        columns = tuple(
            (name, round(count), fill, name in marked)
            for (name, fill), count in zip(fills.items(), gaps, strict=True)
            if count
        )
        yield Note("filled", {"columns": columns})
    if least is None:
        return
    categories = {
        n: f.levels for one in designs for f in one.factors if f.pooled and (n := f.column)
    }
    for name, levels in categories.items():
        column = frame[name]
        rare = encode(name, column, levels, column.index, pool=True).codes == POOLED
        facts = {"levels": int(column[rare].nunique()), "subjects": round(float(counts @ rare))}
        yield Note("pooled", {"column": name, "least": int(least), "own": OTHER in levels} | facts)


def pooled_rows(design: FormulaDesign, name: str, column: pd.Series) -> Bools:
    if not (design.pools and name in design.levels):
        return np.zeros(len(column), dtype=bool)
    coded = encode(name, column, design.levels[name], column.index, pool=True)
    return np.asarray(coded.codes == POOLED)


def filled_and_pooled(design: FormulaDesign, frame: pd.DataFrame) -> Iterator[str]:
    """A sentence for each column of new rows that is filled or pooled."""
    found = {
        f"Column {name!r} is empty, and filled,": frame[name].isna().to_numpy()
        for name, _ in design.fills
    }
    for name in design.levels:
        pooled = pooled_rows(design, name, frame[name])
        found[f"Column {name!r} has a rare or new level, which is pooled,"] = pooled
    for what, rows in found.items():
        if rows.any():
            first = frame.index[int(rows.argmax())]
            yield f"{what} in {rows.sum():,} of {len(rows):,} rows. The first is row {first}."
