"""A smooth hazard: curves, products and time-varying effects, shrunk by marginal likelihood."""

from dataclasses import replace
from itertools import combinations_with_replacement, pairwise, starmap

import numpy as np
from scipy import linalg

from curemix.arrays import Bools, Floats, Ints
from curemix.constants import HAZARD_DF_INFLATION, HAZARD_KIND_DF, HAZARD_TERM_DF
from curemix.fitting.latency.learned import CERTAIN, Expansion, HazardTask, Learned, SmoothHazard
from curemix.learners.bases import is_one_of_many_levels
from curemix.learners.bayesian_logit import is_stale

# A smooth hazard's prior variance for each kind of term, before the data update it. Each covariate
# then has its own variance, shrunk towards that of its kind (a hierarchical prior).
HAZARD_VARIANCES = {
    "level": 10.0,
    "trend": 0.3,
    "bend": 0.1,
    "heap": 0.003,
    "line": 0.03,
    "curve": 0.01,
    "product": 0.001,
    "line in time": 0.003,
    "curve in time": 0.001,
    "line bent in time": 0.001,
    "risk in time": 0.03,
}
# Newton's method takes at most so many steps, stops at this gain, and moves no logit by more.
_HAZARD_STEPS, _HAZARD_TOLERANCE, _LONGEST_LOGIT_STEP = 25, 0.02, 3.0
# Its first steps are far from the maximum, so they take the information from about so many rows.
_ROUGH_STEPS, _ROUGH_ROWS = 6, 8000
# With more terms than this, effects vary in time only through the overall risk.
MOST_TIME_VARYING_TERMS = 150


def learn_smooth(task: HazardTask) -> Learned:
    expansion = Expansion.of(task.features)
    design = _Design(task, expansion)
    point, precisions, slopes, curvatures = _maximise(design)
    # Newton's step from the fit to all rows stands in for a fit without each fold.
    folds = [task.fold == fold for fold in range(task.fold.max() + 1)]
    parts = [design.information(curvatures, rows) for rows in folds]
    gradient = design.gradient(slopes) - precisions * point
    information = np.sum(parts, axis=0) + np.diag(precisions)
    held_out = np.empty_like(slopes)
    for rows, own in zip(folds, parts, strict=True):
        pull = gradient - design.gradient(slopes, rows)
        step = linalg.cho_solve(linalg.cho_factor(information - own), pull)
        held_out[rows] = design.logits(point + step, rows)
    baseline, coefficients = design.by_cell(point)
    return Learned.from_logits(SmoothHazard(baseline, expansion, coefficients), held_out)


def smooth_baseline(task: HazardTask) -> Floats:
    """Each cell's log odds, with no covariates."""
    bare = replace(task, features=task.features[:, :0])
    design = _Design(bare, Expansion.of(bare.features))
    return design.by_cell(_maximise(design)[0])[0]


class _Design:
    """A baseline over the cells, and for each course over time a block of terms that follow it.

    A block that varies in time ends with the subject's overall risk, since effects often fade
    together. Many rare levels share one variance, and vary in time only through that risk.
    """

    def __init__(self, task: HazardTask, expansion: Expansion) -> None:
        self.task, self.terms = task, expansion.expand(task.features)
        self.centre = np.average(self.terms, axis=0, weights=task.outcome.weights)
        self.terms -= self.centre
        lines, curves = expansion.owners(task.features.shape[1])
        self.offset, own = _baseline_terms(task)
        self.baseline = np.hstack(list(own.values()))
        groups = [(kind, np.zeros(one.shape[1], dtype=int)) for kind, one in own.items()]
        levels = is_one_of_many_levels(task.features)[lines]
        others, lines = lines[~levels], np.where(levels, task.features.shape[1], lines)
        alone = np.zeros(1, dtype=int)
        # Each block that varies in time takes the first so many of these terms.
        self.varying = np.flatnonzero(np.append(~levels, np.ones(len(curves), dtype=bool)))
        tilted = [("line in time", others), ("curve in time", curves)]
        bent = [("line bent in time", others)]
        varying = [tilted, bent] if len(others) <= MOST_TIME_VARYING_TERMS else [[], []]
        blocks = [[("line", lines), ("curve", curves), ("product", np.zeros_like(expansion.left))]]
        blocks += [[*block, ("risk in time", alone)] for block in varying[: len(task.courses) - 1]]
        groups += [group for block in blocks for group in block]
        self.prior = _Prior(groups)
        sizes = [self.baseline.shape[1], *(sum(len(of) for _, of in one) for one in blocks)]
        self.slices = list(starmap(slice, pairwise(np.cumsum([0, *sizes]))))
        self.blocks = [self.terms, *(np.zeros((len(self.terms), size)) for size in sizes[2:])]
        for block in self.blocks[1:]:
            block[:, :-1] = self.terms[:, self.varying[: block.shape[1] - 1]]
        self.risk = np.zeros(self.terms.shape[1])

    def set_risk(self, point: Floats) -> None:
        self.risk = point[self.slices[1]].copy()
        for block in self.blocks[1:]:
            block[:, -1] = self.terms @ self.risk

    def logits(self, point: Floats, rows: Bools | slice = slice(None)) -> Floats:
        pairs = zip(self.blocks, self.slices[1:], strict=True)
        scores = np.column_stack([block[rows] @ point[own] for block, own in pairs])
        baseline = self.offset + self.baseline @ point[self.slices[0]]
        return np.asarray(baseline + scores @ self.task.courses)

    def by_cell(self, point: Floats) -> tuple[Floats, Floats]:
        """The baseline, and each term's coefficient in each cell."""
        by_course = [point[self.slices[1]]]
        for own in (point[one] for one in self.slices[2:]):
            by_course.append(own[-1] * self.risk)
            by_course[-1][self.varying[: len(own) - 1]] += own[:-1]
        coefficients = np.column_stack(by_course) @ self.task.courses
        baseline = self.offset + self.baseline @ point[self.slices[0]]
        return baseline - self.centre @ coefficients, coefficients

    def gradient(self, slopes: Floats, rows: Bools | slice = slice(None)) -> Floats:
        slopes = slopes[rows]
        pairs = zip(self.blocks, self.task.courses, strict=True)
        terms = [slopes @ course @ block[rows] for block, course in pairs]
        return np.concatenate([slopes.sum(axis=0) @ self.baseline, *terms])

    def information(self, curvatures: Floats, rows: Bools | slice = slice(None)) -> Floats:
        curvatures, courses = curvatures[rows], self.task.courses
        blocks, (first, *slices) = [block[rows] for block in self.blocks], self.slices
        upper = np.zeros((slices[-1].stop,) * 2)
        upper[first, first] = self.baseline.T * curvatures.sum(axis=0) @ self.baseline
        for block, course, own in zip(blocks, courses, slices, strict=True):
            upper[first, own] = self.baseline.T * course @ (curvatures.T @ block)
        for j, k in combinations_with_replacement(range(len(blocks)), 2):
            weights = curvatures @ (courses[j] * courses[k])
            if j == k:  # a symmetric product costs half as much
                left = right = np.sqrt(weights)[:, None] * blocks[j]
            else:
                left, right = blocks[j], weights[:, None] * blocks[k]
            upper[slices[j], slices[k]] = left.T @ right
        return np.asarray(np.triu(upper) + np.triu(upper, 1).T)

    def start(self) -> Floats:
        """The baseline nearest to a life table."""
        task, point = self.task, np.zeros(self.slices[-1].stop)
        events = np.bincount(task.place[0], task.outcome.weights * task.outcome.event)
        if_censored = 1.0 if task.uncured is None else task.uncured / 2
        at_risk = task.outcome.weights * np.where(task.outcome.event, 1.0, if_censored)
        logits = np.log(events / (at_risk @ task.passed + events / 2))
        aim = np.where(self.offset < CERTAIN, logits - self.offset, 0.0)
        precisions = np.diag(self.prior.precisions[self.slices[0]])
        weighted = self.baseline.T * events
        information = weighted @ self.baseline + precisions
        point[self.slices[0]] = np.linalg.solve(information, weighted @ aim)
        return point


def _baseline_terms(task: HazardTask) -> tuple[Floats, dict[str, Floats]]:
    """An offset for the cells' widths, and terms for a log hazard that is smooth in time."""
    edges, count = task.edges, len(task.edges)
    widths = np.diff(edges, prepend=0.0)
    instant = widths == 0
    widths[instant] = widths[~instant][0]
    middles = np.where(instant, widths / 4, edges - widths / 2)
    trends = np.column_stack([np.log(middles), middles])
    trends = (trends - trends.mean(axis=0)) / np.maximum(trends.std(axis=0), 1e-300)
    waves = np.arange(1, count)
    terms = {
        "level": np.column_stack([np.ones(count), instant]),
        "trend": trends,
        "bend": np.cos(np.pi * np.outer((np.arange(count) + 0.5) / count, waves)) / waves**1.5,
        "heap": np.eye(count),
    }
    offset = np.log(widths / np.median(widths)) - 3
    if task.tail == "zero":  # the uncured who reach the last cell have the event in it
        offset[-1] = 2 * CERTAIN
        for one in terms.values():
            one[-1] = 0
    return offset, terms


class _Prior:
    """Normal, with a variance for each group of coefficients; ``kind`` is that of each group."""

    def __init__(self, groups: list[tuple[str, Ints]]) -> None:
        names = list(HAZARD_VARIANCES)
        keys = np.concatenate([names.index(kind) + len(names) * owner for kind, owner in groups])
        distinct, self.group = np.unique(keys, return_inverse=True)
        self.kind, self.guesses = distinct % len(names), np.array([*HAZARD_VARIANCES.values()])
        self.variances = self.guesses[self.kind]

    @property
    def precisions(self) -> Floats:
        return np.asarray(1 / self.variances[self.group])

    def update(self, point: Floats, posterior_variances: Floats) -> None:
        """MacKay's step: a variance is the sum of squares over the effective parameters."""
        squares = np.bincount(self.group, point**2)
        each = np.maximum(1 - posterior_variances * self.precisions, 0)
        used = np.bincount(self.group, HAZARD_DF_INFLATION * each)
        total, count = (np.bincount(self.kind, of, len(HAZARD_VARIANCES)) for of in (squares, used))
        typical = (total + HAZARD_KIND_DF * self.guesses) / (count + HAZARD_KIND_DF)
        self.variances = (squares + HAZARD_TERM_DF * typical[self.kind]) / (used + HAZARD_TERM_DF)


def _maximise(design: _Design) -> tuple[Floats, Floats, Floats, Floats]:
    """Newton's steps in turn with the variances': the point, its precisions, and derivatives."""
    task, prior, point = design.task, design.prior, design.start()
    logits = design.logits(point)
    settled = _HAZARD_TOLERANCE * max(1.0, float(task.outcome.weights @ task.outcome.event) / 1000)
    summed_at, stride = np.full(logits.shape, np.inf), len(logits) // _ROUGH_ROWS
    for number in range(_HAZARD_STEPS):
        _, slopes, curvatures = task.derivatives(logits)
        # The first steps set the overall risk, which is one of the terms.
        if number < _ROUGH_STEPS and stride > 1:
            information = stride * design.information(curvatures, slice(None, None, stride))
        elif number < 3 or is_stale(summed_at, logits):
            summed_at, information = logits, design.information(curvatures)
        precisions = prior.precisions
        gradient = design.gradient(slopes) - precisions * point
        root = linalg.cholesky(information + np.diag(precisions), lower=True)
        inverse = linalg.lapack.dtrtri(root, lower=True)[0]
        step = inverse.T @ (inverse @ gradient)
        reach = np.abs(design.logits(point + step) - logits).max()
        point = point + step * _LONGEST_LOGIT_STEP / max(reach, _LONGEST_LOGIT_STEP)
        design.set_risk(point)
        logits = design.logits(point)
        if number > 2 and gradient @ step < settled:
            break
        prior.update(point, (inverse**2).sum(axis=0))
    return point, precisions, *task.derivatives(logits)[1:]
