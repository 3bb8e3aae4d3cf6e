"""A surface on which a subject's hazards are sums of terms, each from one of its rows.

Population survival is not linear in H, so the terms are summed first and the structure is applied
once. A subject's log-likelihood is then a function of its incidence score and three sums, and the
chain rule carries its derivatives to the parameters.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from curemix.arrays import Floats, Ints
from curemix.fitting.newton import Quadratic
from curemix.fitting.surface import Block, Influence, Surface, symmetric
from curemix.likelihood.jet import Jet
from curemix.likelihood.rows import Hazards

# A subject's variables after its incidence score, which is 0: H at its time, the log hazard or the
# rise in H at its event, and H at its entry.
CUMULATIVE, AT_EVENT, AT_ENTRY = 1, 2, 3


@dataclass(frozen=True)
class SumDerivatives:
    """The log-likelihood's derivatives, in each slot's sum and in the regression parameters.

    Attributes
    ----------
    pull, curvature
        The gradient and the information in the sums.
    slopes
        The gradient of each sum in the parameters.
    shared
        The information between each sum and the parameters.
    """

    quadratic: Quadratic
    pull: Floats
    curvature: sparse.csr_array
    slopes: Floats
    shared: Floats


class SummedSurface(Surface):
    """A subclass sets `summands`, and `designs`: one for each of the latency's predictors."""

    # Each term's slot (variable × subjects + subject), and its row of the designs.
    summands: tuple[Ints, Ints]
    designs: Sequence[Floats]

    @abstractmethod
    def term_values(self, point: Floats, *, derivatives: bool) -> Jet:
        """Every term, with derivatives in its row's predictors, which are numbered from 1."""

    @abstractmethod
    def assemble(self, block: Block, total: Jet, event: Jet, entry: Jet | None = None) -> Hazards:
        """A block's hazards, from its subjects' sums: H, that at the event, and any at entry."""

    def hazards(self, point: Floats, *, derivatives: bool) -> Iterator[Hazards]:
        return self._each_block(self.term_values(point, derivatives=False), derivatives)

    def expand_freely(self, point: Floats) -> Quadratic:
        return self.expansion(point, self.term_values(point, derivatives=True)).quadratic

    def linearise(self, point: Floats, root: Floats) -> tuple[Floats, Influence]:
        inverse = root @ root.T
        slopes = self._slopes(self.term_values(point, derivatives=True))
        return inverse, lambda block, terms: self.subject_scores(block, terms, slopes) @ inverse

    def predictor_scores(self, point: Floats) -> tuple[float, Floats, Floats]:
        terms, count = self.term_values(point, derivatives=True), len(self.problem.outcome)
        value, pull, _ = self._subject_derivatives(point, terms)
        slot, row = self.summands
        by_row = np.bincount(row, pull[slot] * terms.first.get(1, 0.0), len(self.designs[0]))
        return value, pull[:count], np.asarray(by_row, dtype=float)

    def subject_scores(
        self, block: Block, terms: Jet, slopes: Floats | sparse.csr_array, by: Floats | None = None
    ) -> Floats:
        """Each subject's weighted gradient, from the sums' ``slopes``, times any matrix ``by``."""
        count, total = len(self.problem.outcome), np.zeros(())
        for variable, number in enumerate(self._numbers):
            own = slopes[variable * count + block.rows]
            own = own if by is None else own @ by
            total = total + own * block.weigh(terms.first.get(number, 0.0))[:, None]
        return total

    def row_predictors(self, point: Floats) -> list[Floats]:
        return [one @ point[part] for one, part in zip(self.designs, self.slices[1:], strict=True)]

    def expansion(self, point: Floats, terms: Jet) -> SumDerivatives:
        value, pull, curvature = self._subject_derivatives(point, terms)
        slopes = self._slopes(terms)
        shared = curvature @ slopes
        upper, (slot, row) = slopes.T @ shared, self.summands
        for (i, j), bend in terms.second.items():
            left, right = self.designs[i - 1], self.designs[j - 1]
            weights = np.bincount(row, pull[slot] * bend, len(left))
            upper[self.slices[i], self.slices[j]] -= (left.T * weights) @ right
        quadratic = Quadratic(value, pull @ slopes, symmetric(upper))
        return SumDerivatives(quadratic, pull, curvature, slopes, shared)

    @property
    def slots(self) -> int:
        return len(self._numbers) * len(self.problem.outcome)

    @property
    def _numbers(self) -> list[int]:
        """Of each variable in a subject's jet, where the latency's predictors have no place."""
        last = AT_EVENT if self.problem.outcome.entry is None else AT_ENTRY
        return [0, *range(len(self.slices), len(self.slices) + last)]

    def _each_block(self, terms: Jet, derivatives: bool) -> Iterator[Hazards]:
        sums = np.bincount(self.summands[0], terms.value, self.slots)
        by_variable = sums.reshape(len(self._numbers), -1)
        for block in self.blocks:
            pairs = zip(by_variable[1:, block.rows], self._numbers[1:], strict=True)
            yield self.assemble(block, *(Jet.variable(*pair, derivatives) for pair in pairs))

    def _subject_derivatives(
        self, point: Floats, terms: Jet
    ) -> tuple[float, Floats, sparse.csr_array]:
        count, kinds = len(self.problem.outcome), len(self._numbers)
        place = {number: variable for variable, number in enumerate(self._numbers)}
        value, pull, bends = 0.0, np.zeros((kinds, count)), np.zeros((kinds, kinds, count))
        for block, own in self.terms_under(point, self._each_block(terms, derivatives=True)):
            value += float(block.weigh(own.value).sum())
            for i, slope in own.first.items():
                pull[place[i], block.rows] = block.weigh(slope)
            for (i, j), bend in own.second.items():
                information = -block.weigh(bend)
                bends[place[i], place[j], block.rows] = information
                bends[place[j], place[i], block.rows] = information
        columns = np.tile(np.arange(self.slots).reshape(kinds, count).T.ravel(), kinds)
        starts = np.arange(self.slots + 1) * kinds
        entries = bends.transpose(0, 2, 1).ravel()
        curvature = sparse.csr_array((entries, columns, starts), (self.slots, self.slots))
        curvature.eliminate_zeros()
        return value, pull.ravel(), curvature

    def _slopes(self, terms: Jet) -> Floats:
        slopes, (slot, row) = np.zeros((self.slots, self.size)), self.summands
        if self.problem.has_cure:
            features = self.problem.covariates.incidence
            slopes[: len(features), 0], slopes[: len(features), self.slopes(0)] = 1.0, features
        for k, slope in terms.first.items():
            design = self.designs[k - 1]
            entries = np.broadcast_to(slope, len(slot))
            by_row = sparse.coo_array((entries, (slot, row)), (self.slots, len(design)))
            slopes[:, self.slices[k]] = by_row @ design
        return slopes
