"""The log-likelihood as a function of the parameters: the rows' derivatives, summed up.

Standardising a dummy replaces its zeros, but all with one value. A sparse design keeps that value
apart, so that a category with many levels stays cheap.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat, starmap
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

from curemix.arrays import Floats, Ints, Values
from curemix.data.nonparametric import KaplanMeier, kaplan_meier
from curemix.data.subsamples import BLOCK_ROWS, slices
from curemix.fitting.newton import Optimum, Quadratic
from curemix.fitting.problem import Hold, Problem
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LINKS, LinearIncidence, NobodyCured, cure_of, level_to
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Latency
from curemix.likelihood.rows import Hazards, IncidenceLikelihood, Kind, row_log_likelihood

# Dense products are quicker with fewer columns than this, or a larger share of unusual cells.
_SPARSE_FROM_COLUMNS, _MOST_UNUSUAL = 30, 0.15
# So many rows are looked at to find a column's usual value.
_GLANCED_ROWS = 101
# The augmented Lagrangian's information per subject across the constraint, so a step keeps to it.
_CONSTRAINT_STIFFNESS = 1e3


@dataclass(frozen=True)
class SparseDesign:
    """The matrix ``entries + outer(usual, base)``, with a row for each coefficient."""

    entries: sparse.csr_array
    usual: Floats
    base: Floats

    @classmethod
    def of(cls, columns: Floats, *, constant: bool) -> Self:
        usual = np.median(_glance(columns), axis=0)
        which, rows = np.nonzero((columns != usual).T)
        shape = columns.shape[1] + constant, len(columns)
        values = columns[rows, which] - usual[which]
        entries = sparse.csr_array((values, (which + constant, rows)), shape=shape)
        return cls(entries, np.append(np.ones(int(constant)), usual), np.ones(len(columns)))

    def take(self, rows: Ints) -> Self:
        return type(self)(self.entries[:, rows], self.usual, self.base[rows])

    def dense(self) -> Floats:
        return np.asarray(self.entries.toarray() + np.outer(self.usual, self.base))

    def combine(self, coefficients: Floats) -> Floats:
        return np.asarray(coefficients @ self._by_row.T + (coefficients @ self.usual) * self.base)

    def __matmul__(self, values: Floats) -> Floats:
        return np.asarray(self.entries @ values + np.multiply.outer(self.usual, self.base @ values))

    def __add__(self, other: Self) -> Self:
        """For two with the same ``usual``."""
        return type(self)(self.entries + other.entries, self.usual, self.base + other.base)

    def through(self, mapping: sparse.csr_array) -> Self:
        return type(self)(self.entries @ mapping, self.usual, self.base @ mapping)

    def gram(self, weights: Floats, other: Self) -> Floats:
        """The weighted sums of products of these rows and the other's."""
        left = np.column_stack([self @ (weights * other.base), self.usual])
        total = left @ np.vstack([other.usual, other.entries @ (weights * self.base)])
        own = self.entries
        scaled = own.data * weights[own.indices]
        weighted = sparse.csr_array((scaled, own.indices, own.indptr), own.shape)
        cells = (weighted @ other._by_row).tocoo()
        total[cells.row, cells.col] += cells.data
        return np.asarray(total)

    @cached_property
    def _by_row(self) -> sparse.csr_array:
        return self.entries.T.tocsr()


def is_sparse(*matrices: Floats) -> bool:
    """Whether there are many columns in all, and most rows have one value in each."""
    if max(matrix.shape[1] for matrix in matrices) < _SPARSE_FROM_COLUMNS:
        return False
    some = np.hstack([_glance(matrix) for matrix in matrices])
    return bool((some != np.median(some, axis=0)).mean() < _MOST_UNUSUAL)


def _glance(columns: Floats) -> Floats:
    return np.asarray(columns[np.linspace(0, len(columns) - 1, _GLANCED_ROWS).astype(int)])


@dataclass(frozen=True)
class HeldCure:
    """The constraint that holds the mean cure fraction, by way of the incidence's constant."""

    problem: Problem
    hold: Hold
    sparse: SparseDesign | None = None

    def level(self, point: Floats) -> Floats:
        """The point with the constant that meets the constraint."""
        problem, levelled = self.problem, point.copy()
        scores, weights = problem.scores(point), problem.outcome.weights
        levelled[0] += level_to(self.hold.cure, problem.link, scores, weights)
        return levelled

    def constrain(self, free: Quadratic, point: Floats) -> Quadratic:
        """The Lagrangian's expansion, with the multiplier that leaves no pull on the constant."""
        slope, bend = self._derivatives(point)
        own, multiplier = slice(len(slope)), free.gradient[0] / slope[0]
        gradient, information = free.gradient.copy(), free.information.copy()
        gradient[own] -= multiplier * slope
        stiffness = _CONSTRAINT_STIFFNESS * self.problem.outcome.weights.sum() / (slope @ slope)
        information[own, own] += multiplier * bend + stiffness * np.outer(slope, slope)
        return replace(free, gradient=gradient, information=information)

    def constrain_rows(self, scores: Floats, point: Floats) -> Floats:
        """The same for each row's gradient in its own incidence score."""
        problem = self.problem
        slopes = problem.outcome.weights * cure_of(problem.link, problem.scores(point)).first[0]
        return np.asarray(scores - scores.sum() / slopes.sum() * slopes)

    def error(self, root: Floats, point: Floats) -> Floats:
        """How the estimates move with one standard error of the value that is held.

        ``root`` is of their covariance given that value.
        """
        slope = self._derivatives(point)[0]
        across = slope @ root[: len(slope)]
        return np.asarray(self.hold.error * (root @ across) / max(float(across @ across), 1e-300))

    def _derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        """The gradient and Hessian of the mean cure fraction in the incidence's coefficients."""
        problem, scores = self.problem, self.problem.scores(point)
        features, weights = problem.covariates.incidence, problem.outcome.weights
        shares, size = weights / weights.sum(), features.shape[1] + 1
        if (design := self.sparse) is not None:
            cure = cure_of(problem.link, scores)
            slopes, bends = shares * cure.first[0], shares * cure.second[0, 0]
            return design @ slopes, design.gram(bends, design)
        gradient, hessian = np.zeros(size), np.zeros((size, size))
        for rows in slices(len(scores), BLOCK_ROWS):
            cure, dense = cure_of(problem.link, scores[rows]), _design(features[rows], True)
            gradient += dense @ (shares[rows] * cure.first[0])
            hessian += dense * (shares[rows] * cure.second[0, 0]) @ dense.T
        return gradient, hessian


@dataclass(frozen=True)
class Block:
    """Some rows of one kind. ``parts`` has each predictor's columns, and if it has a constant."""

    number: int
    kind: Kind
    rows: Ints
    weights: Floats | None
    parts: Sequence[tuple[Floats, bool]]
    offset: Floats | None
    sparse: Sequence[SparseDesign] = ()

    @cached_property
    def designs(self) -> list[Floats]:
        """Each is transposed: a row for each coefficient."""
        designs: list[Floats] = []
        for columns, first in self.parts:
            # One formula in both parts is one matrix, which is worth sharing when it is large.
            if designs and columns is self.parts[0][0] and self.parts[0][1]:
                designs.append(designs[0][int(not first) :])
            else:
                designs.append(_design(columns[self.rows], first))
        return designs

    def gram(self, i: int, j: int, weights: Floats) -> Floats:
        if self.sparse:
            return self.sparse[i].gram(weights, self.sparse[j])
        left, right = self.designs[i], self.designs[j]
        if self.parts[j][1] and len(right) == 1:  # a constant alone
            return np.asarray(left.dot(weights))[:, None]
        return np.asarray(left.dot((right * weights).T))

    def weigh(self, values: Values) -> Floats:
        if not (isinstance(values, np.ndarray) and values.ndim):
            values = np.full(len(self.rows), values)
        return values if self.weights is None else values * self.weights


Influence: TypeAlias = Callable[[Block, Jet], Floats]


class Surface(ABC):
    """A point is the coefficients of each linear predictor in turn, then any step baseline.

    Predictor 0 is the incidence, and the latency's follow. A row's log-likelihood is a jet whose
    variables are numbered in the same way.
    """

    def __init__(
        self,
        problem: Problem,
        rows_by_kind: dict[Kind, Ints],
        latency_columns: Sequence[Floats],
        *,
        constant: bool | Sequence[bool],
    ) -> None:
        # A subclass puts in the baseline any knots that these rows placed.
        self.problem, self.baseline = problem, problem.baseline
        features = problem.covariates.incidence
        parts = [(features, True) if problem.has_cure else (features[:, :0], False)]
        constants = repeat(constant) if isinstance(constant, bool) else constant
        parts += zip(latency_columns, constants, strict=False)
        ends = np.cumsum([columns.shape[1] + first for columns, first in parts]).tolist()
        self.slices = [slice(*pair) for pair in zip([0, *ends], ends, strict=False)]
        self.size: int = ends[-1]
        self._constants = [first for _, first in parts]
        self._lone_constant = [first and not columns.shape[1] for columns, first in parts]
        weights, offset = problem.outcome.weights, problem.offset
        weighted = bool((weights != 1).any())
        self.is_sparse = is_sparse(*(columns for columns, _ in parts))
        whole = [SparseDesign.of(one, constant=first) for one, first in parts if self.is_sparse]
        self.held = None if problem.hold is None else HeldCure(problem, problem.hold, *whole[:1])
        self.blocks: list[Block] = []
        for kind, all_rows in rows_by_kind.items():
            for rows in np.array_split(all_rows, -(-len(all_rows) // BLOCK_ROWS)):
                own = [design.take(rows) for design in whole]
                shares = weights[rows] if weighted else None
                shift = None if offset is None else offset[rows]
                self.blocks.append(Block(len(self.blocks), kind, rows, shares, parts, shift, own))

    @abstractmethod
    def hazards(self, point: Floats, *, derivatives: bool) -> Iterator[Hazards]:
        """The latency in each block."""

    @abstractmethod
    def latency(self, point: Floats) -> Latency: ...

    @abstractmethod
    def guess(self, cured: float) -> Floats:
        """The latency's part of a first point, if this share of the last survivors is cured."""

    def latency_point(self, latency: Latency) -> Floats:
        """The latency's part of a point, from a fit of the same form to these or similar rows."""
        return latency.parameters

    def expand_freely(self, point: Floats) -> Quadratic:
        """As if the cure fraction were not held."""
        gradient, upper = np.zeros(self.size), np.zeros((self.size, self.size))
        value = sum(self.add_regression(*block, gradient, upper) for block in self.terms(point))
        return Quadratic(value, gradient, symmetric(upper))

    def expand(self, point: Floats) -> Quadratic:
        free = self.expand_freely(point)
        free = replace(free, is_sparse=True) if self.is_sparse else free
        return free if self.held is None else self.held.constrain(free, point)

    def information(self, optimum: Optimum) -> Floats:
        """The exact observed information, where the optimiser used an approximation."""
        return optimum.quadratic.information

    def move(self, point: Floats, step: Floats) -> Floats:
        return point + step if self.held is None else self.held.level(point + step)

    def slopes(self, predictor: int) -> slice:
        """Where a linear predictor's covariates are in a point, without its constant."""
        part = self.slices[predictor]
        return slice(part.start + self._constants[predictor], part.stop)

    @cached_property
    def estimate(self) -> KaplanMeier:
        return kaplan_meier(self.problem.outcome)

    def spread(self, point: Floats, root: Floats) -> Floats:
        """The covariance of `Curves.parameters`, given a root of the inverse information.

        With sampling weights or clusters it is the sandwich estimate.
        """
        whole = np.column_stack([root, self.held.error(root, point)]) if self.held else root
        subjects, plain = self.problem.outcome.subjects, self.linearise(point, whole)[0]
        if subjects.clusters is None and not subjects.sampled:
            return plain
        inverse, influence = self.linearise(point, root)
        # A held cure fraction's error is not the rows' doing, so it stays outside the sandwich.
        held, influences = plain - inverse, starmap(influence, self.terms(point))
        if subjects.clusters is None:
            return np.asarray(held + sum(rows.T @ rows for rows in influences))
        names, cluster = np.unique(subjects.clusters, return_inverse=True)
        sums = np.zeros((len(names), len(inverse)))
        for block, rows in zip(self.blocks, influences, strict=True):
            np.add.at(sums, cluster[block.rows], rows)
        return np.asarray(held + sums.T @ sums * len(names) / max(len(names) - 1, 1))

    def linearise(self, point: Floats, root: Floats) -> tuple[Floats, Influence]:
        """The inverse information of `Curves.parameters`, and how each row moves them."""
        inverse = root @ root.T
        return inverse, lambda block, terms: self.scores(block, terms) @ inverse

    def point_of(self, curves: Curves) -> Floats:
        """The point that is nearest to another fit of the same form."""
        return np.concatenate([curves.incidence.parameters, self.latency_point(curves.latency)])

    def curves(self, point: Floats) -> Curves:
        problem, own = self.problem, point[self.slices[0]]
        incidence = LinearIncidence(problem.link, own) if problem.has_cure else NobodyCured()
        return Curves(incidence, self.latency(point), problem.structure)

    def predictor(self, block: Block, point: Floats, number: int, derivatives: bool) -> Jet:
        coefficients = point[self.slices[number]]
        if not len(coefficients):
            return Jet(0.0)
        if self._lone_constant[number]:  # it stays a scalar, which spares every operation on it
            value = coefficients[0]
        elif block.sparse:
            value = block.sparse[number].combine(coefficients)
        else:
            value = coefficients.dot(block.designs[number])
        return Jet.variable(value, number, derivatives)

    def terms(self, point: Floats) -> Iterator[tuple[Block, Jet]]:
        """Each block's unweighted log-likelihoods, with their derivatives."""
        return self.terms_under(point, self.hazards(point, derivatives=True))

    def terms_under(self, point: Floats, each: Iterable[Hazards]) -> Iterator[tuple[Block, Jet]]:
        link, structure = LINKS[self.problem.link], self.problem.structure
        for block, hazards in zip(self.blocks, each, strict=True):
            score = self.predictor(block, point, 0, derivatives=True)
            if block.offset is not None:
                score = score + block.offset
            yield block, row_log_likelihood(structure, link.share(score), hazards)

    def predictor_scores(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The value, and its gradient in each subject's incidence score and each row's latency's.

        The rows are those of `Spells`: one a subject, and then any earlier ones.
        """
        value, scores = 0.0, np.zeros((2, len(self.problem.outcome)))
        for block, terms in self.terms(point):
            value += float(block.weigh(terms.value).sum())
            for k in (0, 1):
                scores[k, block.rows] = block.weigh(terms.first.get(k, 0.0))
        return value, scores[0], scores[1]

    def incidence_likelihood(self, point: Floats) -> IncidenceLikelihood:
        with np.errstate(all="ignore"):
            hazards = list(self.hazards(point, derivatives=False))
        groups = [(block.rows, part) for block, part in zip(self.blocks, hazards, strict=True)]
        return IncidenceLikelihood(self.problem.structure, groups)

    def scores(self, block: Block, terms: Jet) -> Floats:
        """Each row's weighted gradient in the regression parameters."""
        slopes = [block.weigh(terms.first.get(k, 0.0)) for k in range(len(self.slices))]
        return np.vstack([d * slope for d, slope in zip(block.designs, slopes, strict=True)]).T

    def add_regression(self, block: Block, terms: Jet, gradient: Floats, upper: Floats) -> float:
        """Add a block to the gradient and the information's upper half; return its value."""
        count, designs = len(self.slices), block.sparse or block.designs
        for i, slope in terms.first.items():
            if i < count:
                gradient[self.slices[i]] += designs[i] @ block.weigh(slope)
        for (i, j), bend in terms.second.items():
            if j < count:
                upper[self.slices[i], self.slices[j]] -= block.gram(i, j, block.weigh(bend))
        return float(block.weigh(terms.value).sum())


def symmetric(upper: Floats) -> Floats:
    indices = np.arange(len(upper))
    return np.where(indices[:, None] <= indices, upper, upper.T)


def _design(columns: Floats, constant: bool) -> Floats:
    design = np.ones((columns.shape[1] + constant, len(columns)))
    design[int(constant) :] = columns.T
    return design
