"""The signs between a formula's variables, applied by formulaic within our limits.

formulaic sees each variable only as a number, so it is given nothing that it could run.
"""

from collections.abc import Sequence
from functools import partial

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos import tokens_to_ast
from formulaic.parser.types import Operator, OperatorResolver, OrderedSet, Term, Token

from curemix.data.columns import MOST_ORDER
from curemix.errors import InputError

MOST_EXPANSION = 100_000  # products formed by : * / and ** in one formula

_USUAL = {sign: found[0] for sign, found in DefaultOperatorResolver().operator_table.items()}
_INTERCEPT = Term([])


def expand(pieces: Sequence[int | str]) -> list[list[int]]:
    """Expand numbered variables, with signs and brackets between them, to their products."""
    kinds = (
        "name" if isinstance(p, int) else "context" if p in "()" else "operator" for p in pieces
    )
    tokens = (Token(str(piece), kind=kind) for piece, kind in zip(pieces, kinds, strict=True))
    terms = tokens_to_ast(tokens, _CheckedOperators()).to_terms()
    return [[int(factor.expr) for factor in term.factors] for term in terms if term.factors]


class _CheckedOperators(OperatorResolver):  # type: ignore[misc]
    """formulaic's operators, made to refuse what is too large or was meant as arithmetic."""

    products = 0

    @property
    def operators(self) -> list[Operator]:
        actions = {"+": _add, "-": _remove} | {sign: partial(self.cross, sign) for sign in "*/:"}
        infix = partial(Operator, arity=2, associativity="left")
        power = partial(Operator, arity=1, fixity="postfix", precedence=_USUAL["**"].precedence)
        return [
            *(infix(s, precedence=_USUAL[s].precedence, to_terms=f) for s, f in actions.items()),
            *(power(f"**{n}", to_terms=partial(self.power, n)) for n in range(1, MOST_ORDER + 1)),
            power("1", arity=0, precedence=1000, to_terms=lambda: OrderedSet([_INTERCEPT])),
        ]

    def cross(self, sign: str, left: OrderedSet, right: OrderedSet) -> OrderedSet:
        if not left:  # every term was taken out, as in a - a
            return left if sign == ":" else right
        if sign != ":" and (_INTERCEPT in left or _INTERCEPT in right):
            raise InputError("arithmetic goes inside I(), as in I(1 / x)")
        self.products += len(right) * (1 if sign == "/" else len(left))
        if self.products > MOST_EXPANSION:
            raise InputError(f"its expansion takes over {MOST_EXPANSION:,} products")
        terms = _USUAL[sign].to_terms(left, right)
        if any(len(term.factors) > MOST_ORDER for term in terms):
            raise InputError(f"it has an interaction of over {MOST_ORDER} variables")
        return terms

    def power(self, order: int, base: OrderedSet) -> OrderedSet:
        """One crossing at a time, so that simpler terms come first, and none is formed n! times."""
        if len(base) == 1:
            raise InputError("'**' crosses terms; for a power of a column, use I(x**2)")
        terms = base
        for _ in range(order - 1):
            terms = terms | self.cross(":", terms, base)
        return terms


def _add(left: OrderedSet, right: OrderedSet) -> OrderedSet:
    left.values |= right.values  # in place, or a sum of n terms would take n² steps
    return left


def _remove(left: OrderedSet, right: OrderedSet) -> OrderedSet:
    if _INTERCEPT in right:
        raise InputError("the intercept is part of every model, so leave out '- 1'")
    if left.isdisjoint(right):
        raise InputError("'-' removes a term that is not there; to subtract, use I(a - b)")
    return left - right
