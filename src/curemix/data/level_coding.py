"""A design matrix in columns that do not depend on which level of a category is the reference.

A likelihood is the same under any reference level. A penalty or a learner is not, and a seeded
one also depends on the order of the columns. So each level gets a column, in an order set by the
data.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np
from scipy import sparse

from curemix.arrays import Bools, Floats, Ints
from curemix.data.encoding import Encoding
from curemix.data.formulas.design import Block, FormulaDesign, Term
from curemix.data.formulas.factors import Factor
from curemix.data.outcome import Outcome

# In standardised columns, a smaller difference is floating-point error.
_ROUND_OFF = 1e-9

# A product of factors' columns, none of them a reference level's: pairs of a factor and a column.
_Monomial: TypeAlias = frozenset[tuple[int, int]]
_CONSTANT: _Monomial = frozenset()
# A named column of one factor, as weights on its own columns; None stands for the constant.
_Form: TypeAlias = tuple[str, dict[int | None, float]]


@dataclass(frozen=True)
class Contrast:
    """A constant, plus the design's columns at these positions times their weights."""

    name: str
    weights: dict[int, float]
    constant: float = 0.0


class SymmetricColumns:
    """Renaming or reordering a category's levels only changes the order of these columns.

    A number with two values counts as a category, where the formula has the simpler terms that
    swapping the values calls for.
    """

    def __init__(self, design: FormulaDesign) -> None:
        self._factors = design.factors
        self._sums: dict[_Monomial, list[int]] = defaultdict(list, {_CONSTANT: []})
        for term in design.terms:
            monomials = (some for block in term.blocks for some in self._monomials(block))
            for position, some in zip(term.positions, monomials, strict=True):
                for monomial in some:
                    self._sums[monomial].append(position)
        self._spanned = {frozenset(i for i, _ in monomial) for monomial in self._sums}

    def categories(self, term: Term) -> set[int]:
        """The term's factors that have levels."""
        own = _factors_of(term)
        found = {i for i in own if self._factors[i].levels}
        pieces = [frozenset(own)]
        for i in own:
            without = [piece - {i} for piece in pieces]
            if self._factors[i].pair and self._spanned.issuperset(without):
                found.add(i)
                pieces += without
        return found

    def cells(self, term: Term) -> list[Contrast]:
        """A column for each combination of levels."""
        return list(self._columns(tuple((i, True) for i in _factors_of(term)), term))

    def contrasts(self, term: Term) -> list[Contrast]:
        """Columns that span only what the term adds to the simpler ones. Some are redundant."""
        if len(_factors_of(term)) == 1:
            return self.cells(term)
        return [column for block in term.blocks for column in self._columns(block, term)]

    def _monomials(self, block: Block) -> Iterator[list[_Monomial]]:
        """For each column of a block, the monomials that it is a part of."""
        choices: list[list[list[_Monomial]]] = []
        for i, every_level in block[::-1]:
            factor = self._factors[i]
            shown = range(len(factor.names(every_level=True)))
            own = [[frozenset({(i, k)})] if _is_kept(factor, k) else [] for k in shown]
            # Summing over every level takes the factor out of the product.
            summed = [_CONSTANT] if every_level else []
            choices.append([one + summed for one in own if one or summed])
        for chosen in product(*choices):
            yield [_CONSTANT.union(*parts) for parts in product(*chosen)]

    def _columns(self, block: Block, term: Term) -> Iterator[Contrast]:
        categories = self.categories(term)
        forms: list[list[_Form]] = []
        for i, every_level in block:
            factor = self._factors[i]
            if i not in categories:
                forms.append([(name, {k: 1.0}) for k, name in enumerate(factor.names(False))])
            else:
                forms.append(_indicators(factor, centred=not every_level))
        for chosen in product(*forms):
            weights: dict[int, float] = defaultdict(float)
            constant = 0.0
            for parts in product(*(form.items() for _, form in chosen)):
                pairs = zip(block, parts, strict=True)
                monomial = frozenset((i, k) for (i, _), (k, _) in pairs if k is not None)
                weight = prod(weight for _, weight in parts)
                constant += 0.0 if monomial else weight
                for position in self._sums[monomial]:
                    weights[position] += weight
            name = ":".join(name for name, _ in chosen)
            yield Contrast(name, {at: weight for at, weight in weights.items() if weight}, constant)


def _factors_of(term: Term) -> list[int]:
    return list(dict.fromkeys(i for block in term.blocks for i, _ in block))


def _is_kept(factor: Factor, column: int) -> bool:
    return not factor.levels or column != factor.reference


def _indicators(factor: Factor, *, centred: bool) -> list[_Form]:
    """Each level's indicator; if ``centred``, less the mean of them all."""
    forms: list[dict[int | None, float]]
    if factor.pair:
        low, high = factor.pair
        names = [f"{factor.label}[{value:g}]" for value in factor.pair]
        gap = high - low
        forms = [{None: high / gap, 0: -1 / gap}, {None: -low / gap, 0: 1 / gap}]
    else:
        names = factor.names(every_level=True)
        forms = [{k: 1.0} for k in range(len(names))]
        others = [k for k in range(len(names)) if k != factor.reference]
        forms[factor.reference] = {k: 1.0 if k is None else -1.0 for k in (None, *others)}
    if centred:
        forms = [form | {None: form.get(None, 0.0) - 1 / len(forms)} for form in forms]
    return list(zip(names, forms, strict=True))


@dataclass(frozen=True)
class Recoding:
    """A sparse linear map from a part's standardised columns to other standardised columns.

    Attributes
    ----------
    zeros
        For each new column, its value outside its own level; NaN for a plain number.
    """

    sources: Ints
    targets: Ints
    weights: Floats
    zeros: Floats

    def columns(self, matrix: Floats) -> Floats:
        recoded = self.as_matrix(matrix.shape[1]).T @ matrix.T
        # Rounding must not tell apart the rows that are outside a level.
        for column, zero in zip(recoded, self.zeros, strict=True):
            column[np.abs(column - zero) < _ROUND_OFF] = zero
        return np.asarray(recoded.T)

    def as_matrix(self, width: int) -> sparse.csc_array:
        """A row for each of the design's ``width`` columns, and a column for each new one."""
        places = self.sources, self.targets
        return sparse.csc_array((self.weights, places), shape=(width, len(self.zeros)))


@dataclass(frozen=True)
class Recoded:
    """One part's new columns. With no category, they are the old ones and need no ``recoding``."""

    matrix: Floats
    names: tuple[str, ...]
    shrunk: Bools
    width: int
    recoding: Recoding | None = None

    def slopes(self, recoded: Floats) -> Floats:
        """Slopes on the design's own columns that give the same predictor."""
        return self.recoding.as_matrix(self.width) @ recoded if self.recoding else recoded


@dataclass(frozen=True)
class _Group:
    """Columns that have no order of their own, unless they are ``plain`` ones of the design."""

    columns: list[Contrast]
    shrunk: bool
    plain: bool = False


def recode(encoding: Encoding, matrix: Floats, shrunk: Bools, outcome: Outcome) -> Recoded:
    """Recode these rows. ``shrunk`` says which columns a penalty or a learner restrains.

    A restrained term gets a column for each combination of levels that the rows have. Any other
    keeps its number of columns, since a redundant one would have no estimate.
    """
    design = encoding.design
    if not any(factor.levels or factor.pair for factor in design.factors):
        return Recoded(matrix, design.names, shrunk, len(shrunk))
    groups = _groups(encoding, shrunk)
    columns = [column for group in groups for column in group.columns]
    member = np.repeat(np.arange(len(groups)), [len(group.columns) for group in groups])
    plain, restrained = np.array([(group.plain, group.shrunk) for group in groups])[member].T
    weights = [column.weights for column in columns]
    sizes = np.array([np.abs([*one.values()]) @ encoding.scale[[*one]] for one in weights])
    values = _recoding(columns, encoding, sizes, plain).columns(matrix)
    shares = outcome.weights / outcome.weights.sum()
    values -= shares @ values
    spreads = np.sqrt(np.einsum("i,ij,ij->j", shares, values, values))
    varies = spreads > _ROUND_OFF
    spreads[plain | ~varies] = 1.0
    values /= spreads
    order = _order(values, member, plain, outcome)
    order = order[(varies | plain | ~restrained)[order]]
    kept: list[int] = []
    starts = np.searchsorted(member[order], np.arange(1, len(groups)))
    for group, some in zip(groups, np.split(order, starts), strict=True):
        if group.plain or (group.shrunk and len(group.columns) > 2):
            kept += some.tolist()
        else:  # Redundant columns go, such as the second of two levels.
            kept += some[_independent([columns[k] for k in some])].tolist()
    chosen = [columns[k] for k in kept]
    recoding = _recoding(chosen, encoding, (sizes * spreads)[kept], plain[kept])
    names = tuple(column.name for column in chosen)
    return Recoded(recoding.columns(matrix), names, restrained[kept], len(shrunk), recoding)


def _groups(encoding: Encoding, shrunk: Bools) -> list[_Group]:
    design, groups = encoding.design, []
    symmetric = SymmetricColumns(design)
    for term in design.terms:
        own = [
            _Group([Contrast(design.names[at], {at: 1.0})], bool(shrunk[at]), plain=True)
            for at in term.positions
        ]
        if not symmetric.categories(term):
            groups += own
        elif any(one.shrunk for one in own):
            # A coefficient that is named in unpenalised= keeps its own column.
            groups += [one for one in own if not one.shrunk]
            groups.append(_Group(symmetric.cells(term), shrunk=True))
        else:
            groups.append(_Group(symmetric.contrasts(term), shrunk=False))
    return groups


def _recoding(
    columns: Sequence[Contrast], encoding: Encoding, scales: Floats, plain: Bools
) -> Recoding:
    sources = np.array([at for column in columns for at in column.weights], dtype=np.intp)
    targets = np.repeat(np.arange(len(columns)), [len(column.weights) for column in columns])
    weights = np.array([weight for column in columns for weight in column.weights.values()])
    centres = np.bincount(targets, weights * encoding.centre[sources], len(columns))
    zeros = -(centres + [column.constant for column in columns]) / scales
    weights = weights * encoding.scale[sources] / scales[targets]
    return Recoding(sources, targets, weights, np.where(plain, np.nan, zeros))


def _order(values: Floats, member: Ints, plain: Bools, outcome: Outcome) -> Ints:
    """Order each group's columns by hashes of the data, which the levels' names do not affect.

    The hashes are of their rows' outcomes, then of the other covariates, then of the rows' places.
    """
    shares = outcome.weights / outcome.weights.sum()
    ranks = 2 * np.unique(outcome.time, return_inverse=True)[1] + outcome.event
    by_outcome = shares * np.sin(ranks) @ values
    by_covariates = (
        shares * np.sin(ranks + values @ np.sin(1 + member + by_outcome * ~plain)) @ values
    )
    by_position = shares * np.sin(np.arange(len(values))) @ values
    return np.lexsort([*np.round([by_position, by_covariates, by_outcome], 9), member])


def _independent(columns: Sequence[Contrast]) -> Bools:
    """Whether each column adds to those before it, in any rows, by Gram–Schmidt."""
    positions = sorted({at for column in columns for at in column.weights})
    axes, adds = np.zeros((len(columns), len(positions))), np.zeros(len(columns), dtype=bool)
    for k, column in enumerate(columns):
        whole = np.array([column.weights.get(at, 0.0) for at in positions])
        rest = whole - axes[:k] @ whole @ axes[:k]
        if rest @ rest > 1e-14 * (whole @ whole):
            axes[k], adds[k] = rest / np.sqrt(rest @ rest), True
    return adds
