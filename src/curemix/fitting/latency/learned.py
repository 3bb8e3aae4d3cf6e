"""A learned latency, as a discrete-time hazard: one for each subject in each cell of time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn, Protocol, Self

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import EVENTS_PER_TIME_CELL, TIME_CELL_RANGE
from curemix.data.covariates import Covariates
from curemix.data.level_coding import Recoding
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.data.subsamples import evenly
from curemix.errors import InputError
from curemix.learners.bases import MOST_PAIRED, is_graded, is_one_of_many_levels
from curemix.learners.fitted_scores import TreeScore, by_slices, remembering
from curemix.likelihood.incidence import Incidence
from curemix.likelihood.protocols import ENDED, Baseline, Latency, Tail
from curemix.likelihood.structure import Structure

# The hazards that each choice of ``latency_learner`` averages.
MEMBERS = {"spline": ("spline",), "xgboost": ("xgboost",), "auto": ("spline", "xgboost")}
# The log odds that stand for a hazard of 1.
CERTAIN = 25.0
# A feature's rank is interpolated between its quantiles at these shares, and a curve in it has so
# many cosines. Both are part of the saved format.
_RANK_SHARES, _WAVES = np.linspace(0.005, 0.995, 34), 5
# A learned hazard with more continuous features than this fits no curves, which would be slow.
MOST_CURVED_FEATURES = 40
# A learned latency refuses more columns than this, which would take it too long.
MOST_TIMING_COLUMNS = 2000
# Keeps a probability or a hazard off 0, so that its logarithm is finite.
_LEAST_CHANCE = 1e-12


def time_cells(outcome: Outcome) -> Floats:
    """Each cell's right end: quantiles of the events, the first and last cells halved.

    Events at time 0 have a cell of their own, of no width.
    """
    times, weights = outcome.time[outcome.event], outcome.weights[outcome.event]
    events = outcome.subjects.take(outcome.event).count
    count = int(np.clip(events // EVENTS_PER_TIME_CELL, *TIME_CELL_RANGE))
    shares = np.append(np.arange(1, count + 1), [0.5, count - 0.5]) / count - 1e-9
    edges = np.quantile(times, shares, weights=weights, method="inverted_cdf")
    return np.unique(np.append(edges, times[times == 0][:1]))


def locate(edges: Floats, times: Floats) -> tuple[Ints, Floats]:
    """The cell of each time, and the share of it that has passed by then."""
    cell = np.minimum(np.searchsorted(edges, times), len(edges) - 1)
    widths = np.diff(edges, prepend=0.0)[cell]
    left = np.maximum(edges[cell] - times, 0.0)
    return cell, 1 - left / np.where(widths > 0, widths, 1.0)


def survival_from(logits: Floats) -> Floats:
    """Survival at each cell's end, from the log odds of the event in each cell."""
    return np.asarray(np.cumprod(special.expit(-logits), axis=1))


def at_starts(survival: Floats) -> Floats:
    return np.hstack([np.ones((len(survival), 1)), survival[:, :-1]])


@dataclass(frozen=True)
class HazardTask:
    """Rows in folds, whose hazards are to be learned. Within a cell, survival falls in a line.

    Attributes
    ----------
    uncured
        Each row's probability of being uncured, which is held fixed. If None, the hazard is that
        of everyone, and is 0 after the last cell.
    """

    features: Floats
    outcome: Outcome
    fold: Ints
    edges: Floats
    seed: int
    uncured: Floats | None = None
    tail: Tail = None

    def take(self, rows: Ints | slice, weights: Floats | None = None) -> Self:
        uncured = None if self.uncured is None else self.uncured[rows]
        own = self.features[rows], self.outcome.take(rows, weights), self.fold[rows]
        return type(self)(*own, self.edges, self.seed, uncured, self.tail)

    @cached_property
    def place(self) -> tuple[Ints, Floats]:
        return locate(self.edges, self.outcome.time)

    @cached_property
    def passed(self) -> Bools:
        return np.asarray(np.arange(len(self.edges)) < self.place[0][:, None])

    @cached_property
    def overrun(self) -> Floats:
        """The multiple of the last cell's cumulative hazard that the tail gives each row."""
        multiples: Floats = self.outcome.time / self.edges[-1]
        return np.maximum(multiples, 1.0) if self.tail == "exponential" else np.ones(len(multiples))

    @cached_property
    def courses(self) -> Floats:
        """A row for each shape that an effect may have over the cells: level, tilted and bent."""
        events = np.bincount(self.place[0], self.outcome.weights * self.outcome.event)
        shares = events / events.sum()
        rank = special.ndtri(np.cumsum(shares) - shares / 2)
        powers = np.vander(rank, min(3, len(rank)), increasing=True)
        root = np.sqrt(shares)[:, None]
        return np.asarray((np.linalg.qr(root * powers)[0] / root).T)

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's weighted log-likelihood, and its slope and curvature in each cell's logit.

        A row is at risk with its probability of being uncured, given what was seen of it.
        """
        (cell, share), event = self.place, self.outcome.event
        own = np.arange(len(cell)), cell
        spared = 1 / (1 + np.exp(np.minimum(logits, CERTAIN)))
        hazard = 1 - spared
        reached, last = np.prod(spared, axis=1, where=self.passed), hazard[own]
        survival = (reached * (1 - share * last)) ** self.overrun
        uncured = 1.0 if self.uncured is None else self.uncured
        event_free = np.maximum(1 - uncured + uncured * survival, 1e-300)
        values = np.log(np.where(event, uncured * reached * last, event_free) + 1e-300)
        at_risk = np.where(event, 1.0, uncured * survival * self.overrun / event_free)
        at_risk *= self.outcome.weights
        slopes = hazard * self.passed * -at_risk[:, None]
        curvatures = -slopes * spared
        exposed = share * last / (1 - share * last)
        slopes[own] = at_risk * spared[own] * np.where(event, 1.0, -exposed)
        curvatures[own] = at_risk * spared[own] * last * np.where(event, 1.0, share)
        return values * self.outcome.weights, slopes, curvatures

    def event_free(self, survival: Floats, share: Floats) -> Floats:
        """Each row's survival at this share of its own cell, from that at the cells' ends."""
        own = np.arange(len(survival)), self.place[0]
        between = (1 - share) * at_starts(survival)[own] + share * survival[own]
        return np.asarray(between**self.overrun)

    def probabilities(self, survival: Floats) -> Floats:
        """Of what was seen of each row, from survival at the cells' ends."""
        ones = np.ones(len(survival))
        drop = self.event_free(survival, 0 * ones) - self.event_free(survival, ones)
        uncured = 1.0 if self.uncured is None else self.uncured
        censored = 1 - uncured + uncured * self.event_free(survival, self.place[1])
        return np.maximum(np.where(self.outcome.event, uncured * drop, censored), 1e-300)


class CellSurvival(Protocol):
    def survival(self, features: Floats, /) -> Floats:
        """A row a subject, and a column a cell."""


@dataclass(frozen=True)
class Expansion:
    """The terms of a smooth model: each feature, curves in the graded ones, and products.

    Curves are cosines of a feature's rank, so they bend where the rows are, whatever its skew.
    """

    graded: Ints
    quantiles: Floats
    left: Ints
    right: Ints

    @classmethod
    def of(cls, features: Floats) -> Self:
        graded = np.flatnonzero(is_graded(features))
        graded = graded if len(graded) <= MOST_CURVED_FEATURES else graded[:0]
        quantiles = np.quantile(evenly(features, 50_000)[:, graded], _RANK_SHARES, axis=0).T
        paired = np.flatnonzero(~is_one_of_many_levels(features))
        left, right = np.triu_indices(len(paired) if len(paired) <= MOST_PAIRED + 5 else 0, 1)
        return cls(graded, np.round(quantiles, 9), paired[left], paired[right])

    def owners(self, count: int) -> tuple[Ints, Ints]:
        """The feature of each of the lines, and of each of the curves."""
        return np.append(np.arange(count), self.graded), np.repeat(self.graded, _WAVES)

    def expand(self, features: Floats) -> Floats:
        """Lines in the features and in their normal scores, then curves, then products."""
        ranks = np.empty((len(features), len(self.graded)))
        for k, (column, quantiles) in enumerate(zip(self.graded, self.quantiles, strict=True)):
            knots, tie = np.unique(quantiles, return_inverse=True)
            shares = np.bincount(tie, _RANK_SHARES) / np.bincount(tie)
            ranks[:, k] = np.interp(features[:, column], knots, shares)
        lines, scores = np.clip(features, -4, 4), special.ndtri(ranks)
        paired = lines.copy()
        paired[:, self.graded] = scores
        lines[:, self.graded] *= 0.5**0.5
        waves = np.arange(1, _WAVES + 1)
        curves = np.cos(np.pi * ranks[:, :, None] * waves) * 2 / np.maximum(waves, 2)
        curves = curves.reshape(len(features), len(self.graded) * _WAVES)
        products = paired[:, self.left] * paired[:, self.right]
        return np.hstack([lines, scores * 0.5**0.5, curves, products])


@dataclass(frozen=True)
class SmoothHazard:
    """Log odds that are a baseline, plus each term times its coefficient in that cell."""

    baseline: Floats
    expansion: Expansion
    coefficients: Floats

    def survival(self, features: Floats) -> Floats:
        def some(rows: Floats) -> Floats:
            return survival_from(self.baseline + self.expansion.expand(rows) @ self.coefficients)

        return by_slices(some, features, len(self.coefficients) // 4)


@dataclass(frozen=True)
class BoostedHazard:
    """Log odds that are a baseline, plus each sum of trees times its course over the cells."""

    baseline: Floats
    trees: tuple[TreeScore, ...]
    courses: Floats

    def survival(self, features: Floats) -> Floats:
        scores = np.column_stack([one.logit(features) for one in self.trees])
        return survival_from(self.baseline + scores @ self.courses)


@dataclass(frozen=True)
class RecodedSurvival:
    """A hazard that was learned with a column for each level of a category."""

    model: CellSurvival
    recoding: Recoding

    def survival(self, features: Floats) -> Floats:
        return self.model.survival(self.recoding.columns(features))


@dataclass(frozen=True)
class MixtureSurvival:
    """Everyone's survival. ``order`` finds the incidence's columns among the latency's."""

    incidence: Incidence
    order: Ints
    latency: CellSurvival

    def logit(self, features: Floats) -> Floats:
        return self.incidence.predictor(features[:, self.order])

    def survival(self, features: Floats) -> Floats:
        uncured = special.expit(self.logit(features))[:, None]
        return np.asarray(1 - uncured + uncured * self.latency.survival(features))


@dataclass(frozen=True, eq=False)
class MeanSurvival:
    members: tuple[CellSurvival, ...]
    weights: Floats

    @remembering
    def survival(self, features: Floats) -> Floats:
        pairs = zip(self.members, self.weights, strict=True)
        total = sum(weight * one.survival(features) for one, weight in pairs)
        return np.asarray(np.minimum(total, 1.0))


@dataclass(frozen=True)
class Learned:
    """A member's fit to all rows, and each row's survival under a fit that left it out."""

    model: CellSurvival
    held_out: Floats

    @classmethod
    def from_logits(cls, model: CellSurvival, held_out: Floats) -> Self:
        return cls(model, survival_from(held_out))


@dataclass(frozen=True)
class LearnedBaseline(Baseline):
    """``learner`` is a key of `MEMBERS`."""

    learner: str

    is_learned = True
    is_proportional = False
    maximises_likelihood = False
    has_open_tail = True
    needs_only_order = True
    needs_mixture = True

    @property
    def name(self) -> str:
        return f"learned ({self.learner})"

    def check(self, outcome: Outcome, covariates: Covariates, structure: Structure) -> None:
        super().check(outcome, covariates, structure)
        if outcome.special:  # it can score such rows, but not learn from them
            self.refuse(f"{outcome.special[0]}=", "Use baseline='spline' in its place.")
        if covariates.latency.shape[1] > MOST_TIMING_COLUMNS:
            self.refuse(f"over {MOST_TIMING_COLUMNS:,} columns", "Use penalty='lasso' instead.")

    def stratified(self, column: str) -> NoReturn:
        self.refuse("strata()", f"Give C({column}) as a covariate: its hazards may then cross.")

    def check_penalty(self) -> None:
        self.refuse("a penalty", "It does its own shrinking, so leave penalty= out.")

    def refuse(self, what: str, advice: str) -> NoReturn:
        raise InputError(f"latency_learner={self.learner!r} does not take {what}. {advice}")


@dataclass(frozen=True)
class LearnedLatency(Latency):
    """Survival falls in a line within each cell. With no tail it stays level after the last."""

    learner: str
    edges: Floats
    model: CellSurvival
    tail: Tail
    rounding: Rounding = field(default_factory=Rounding)

    parameters = slopes = np.empty(0)
    area_cost = 128

    @property
    def baseline(self) -> LearnedBaseline:
        return LearnedBaseline(self.learner)

    def moved(self, shift: Floats) -> Self:
        return self

    def with_slopes(self, slopes: Floats) -> Self:
        return self

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        within = np.minimum(-np.log(self._within(covariates, times)[0]), ENDED)
        if self.tail == "exponential":
            within = np.minimum(within * np.clip(times / self.edges[-1], 1.0, ENDED), ENDED)
        return np.asarray(within)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        (survival, density), end = self._within(covariates, times), self.edges[-1]
        with np.errstate(all="ignore"):
            after = -np.log(survival) / end if self.tail == "exponential" else 0.0
            hazard = np.where(times > end, after, density / survival)
            return np.asarray(np.log(np.minimum(hazard, ENDED)))

    def _within(self, covariates: Covariates, times: Floats) -> tuple[Floats, Floats]:
        """Survival and the density at these times, or at the last cell's end if that is sooner."""
        ends = self.model.survival(covariates.latency)
        cell, share = locate(self.edges, times)
        own = np.arange(len(ends))[:, None], cell
        before, after = at_starts(ends)[own], ends[own]
        if self.tail == "zero":
            after = after * (cell < len(self.edges) - 1)
        with np.errstate(all="ignore"):
            density = np.maximum(before - after, 0) / np.diff(self.edges, prepend=0.0)[cell]
        return np.minimum(after + (1 - share) * (before - after), 1.0), density


@dataclass(frozen=True)
class WholeModel:
    """Everyone's survival up to the last event, split into whether and when.

    It serves as the incidence's score and as the latency's survival, on the same columns.

    Attributes
    ----------
    order
        Finds the latency's columns among the incidence's.
    multiples
        Of each cell's hazard. They bring mean survival to where follow-up holds it.
    splitter, shift
        The mixture that says who is cured among those still event-free at the end, and what is
        added to its log odds of that. With none, they all are.
    """

    mean: MeanSurvival
    order: Ints
    multiples: Floats
    splitter: MixtureSurvival | None = None
    shift: float = 0.0

    def everyone(self, features: Floats) -> Floats:
        cumulative = -np.log(np.maximum(self.mean.survival(features), 1e-300))
        hazards = np.maximum(np.diff(cumulative, prepend=0.0, axis=1), _LEAST_CHANCE)
        return np.asarray(np.exp(-np.cumsum(hazards * self.multiples, axis=1)))

    def late_cure(self, features: Floats) -> Floats:
        """The log odds of cure, among those who are event-free at the end."""
        if self.splitter is None:
            return np.full(len(features), np.inf)
        outlasting = np.maximum(self.splitter.latency.survival(features)[:, -1], _LEAST_CHANCE)
        return self.shift - self.splitter.logit(features) - np.log(outlasting)

    def cure(self, features: Floats) -> Floats:
        cure = self.everyone(features)[:, -1] * special.expit(self.late_cure(features))
        return np.asarray(np.minimum(cure, 1 - _LEAST_CHANCE))

    def logit(self, features: Floats) -> Floats:
        cure = self.cure(features[:, self.order])
        return np.asarray(-special.logit(np.maximum(cure, _LEAST_CHANCE)))

    def survival(self, features: Floats) -> Floats:
        cure = self.cure(features)[:, None]
        return np.asarray(np.clip((self.everyone(features) - cure) / (1 - cure), 0.0, 1.0))
