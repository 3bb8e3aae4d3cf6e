"""A term's columns with no level set apart as the reference, each a sum of the design's own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import TypeAlias

from curemix.data.formulas.design import Block, Design, Term
from curemix.data.formulas.factors import Factor

# A product of factors' columns, none of them a reference level's: pairs of a factor and a column.
_Monomial: TypeAlias = frozenset[tuple[int, int]]
_CONSTANT: _Monomial = frozenset()
# A named column of one factor, as weights on its own columns; None stands for the constant.
_Form: TypeAlias = tuple[str, dict[int | None, float]]


@dataclass(frozen=True)
class Column:
    """A constant, plus the design's columns at these positions times their weights."""

    name: str
    weights: dict[int, float]
    constant: float = 0.0


class SymmetricColumns:
    """Renaming or reordering a category's levels only changes the order of these columns.

    A number with two values counts as a category, where the formula has the simpler terms that
    swapping the values calls for.
    """

    def __init__(self, design: Design) -> None:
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

    def cells(self, term: Term) -> list[Column]:
        """A column for each combination of levels."""
        return list(self._columns(tuple((i, True) for i in _factors_of(term)), term))

    def contrasts(self, term: Term) -> list[Column]:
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

    def _columns(self, block: Block, term: Term) -> Iterator[Column]:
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
            yield Column(name, {at: weight for at, weight in weights.items() if weight}, constant)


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
