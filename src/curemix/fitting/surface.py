"""The log-likelihood as a function of the parameters: rows' derivatives, summed up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import TypeAlias

import numpy as np

from curemix.arrays import Floats, Ints, Values
from curemix.core.curves import Curves
from curemix.core.jet import Jet
from curemix.core.likelihood import Hazards, IncidenceLikelihood, Kind, row_log_likelihood
from curemix.core.links import LINKS
from curemix.core.protocols import Baseline, Incidence, Latency
from curemix.data.thinning import BLOCK_ROWS
from curemix.fitting.held_cure import HeldCure
from curemix.fitting.newton import Optimum, Quadratic
from curemix.fitting.problem import Problem
from curemix.fitting.sparse_design import SparseDesign, is_sparse
from curemix.incidence.fitted import LinearIncidence, NobodyCured
from curemix.nonparametric.kaplan_meier import KaplanMeier, kaplan_meier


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
            is_shared = bool(designs) and columns is self.parts[0][0] and self.parts[0][1]
            designs.append(
                designs[0][int(not first) :] if is_shared else _design(columns, self.rows, first)
            )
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
        constant: bool,
    ) -> None:
        self.problem = problem
        features = problem.covariates.incidence
        parts = [(features, True) if problem.has_cure else (features[:, :0], False)]
        parts += [(columns, constant) for columns in latency_columns]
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

    @property
    def baseline(self) -> Baseline:
        """The problem's, with any knots that these rows placed."""
        return self.problem.baseline

    def expand(self, point: Floats) -> Quadratic:
        free = self.expand_freely(point)
        free = replace(free, is_sparse=True) if self.is_sparse else free
        return free if self.held is None else self.held.constrain(free, point)

    def information(self, optimum: Optimum) -> Floats:
        """Exactly, where the optimiser made do with a near one."""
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
        """The covariance of `Curves.parameters`, given a root of the inverse information."""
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

    def curves(self, point: Floats) -> Curves:
        problem = self.problem
        incidence: Incidence = NobodyCured()
        if problem.has_cure:
            incidence = LinearIncidence(problem.link, point[self.slices[0]])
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
        return Jet.variable(value, number) if derivatives else Jet(value)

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


def _design(columns: Floats, rows: Ints, constant: bool) -> Floats:
    design = np.ones((columns.shape[1] + constant, len(rows)))
    design[int(constant) :] = columns[rows].T
    return design
