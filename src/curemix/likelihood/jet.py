"""Row-wise values that carry their exact first and second derivatives.

This is forward-mode automatic differentiation. A link, a family or a structure is written once, as
a formula in jets. The same formula then gives predictions (no variables), a learner's loss (one
variable) and the full Hessian.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from curemix.arrays import Floats, Values

K = TypeVar("K")

_ONE = 1.0
# exp() saturates here, so that products of derivatives stay finite far out in a tail.
_LARGEST_EXPONENT = 200.0


class Jet:
    """A value with its derivatives in numbered variables; absent entries are zero.

    ``second`` holds each pair once, as ``(i, j)`` with ``i <= j``.
    """

    __slots__ = ("first", "second", "value")
    __array_ufunc__ = None  # so that ``array * jet`` comes to us

    def __init__(
        self,
        value: Values,
        first: dict[int, Values] | None = None,
        second: dict[tuple[int, int], Values] | None = None,
    ) -> None:
        self.value: Floats = np.asarray(value)
        self.first = first or {}
        self.second = second or {}

    @classmethod
    def variable(cls, value: Values, number: int, derivatives: bool = True) -> Jet:
        """The variable with this number, or a constant if no ``derivatives`` are wanted."""
        return cls(value, {number: _ONE} if derivatives else None)

    def chain(self, value: Values, derivatives: Callable[[], tuple[Values, Values]]) -> Jet:
        """Apply a function, given its value and (only if needed) its two derivatives here."""
        if not self.first:
            return Jet(value)
        slope, bend = derivatives()
        second = _with_outer(_scaled(self.second, slope), self.first, bend)
        return Jet(value, _scaled(self.first, slope), second)

    def __neg__(self) -> Jet:
        return Jet(-self.value, _less({}, self.first), _less({}, self.second))

    def __add__(self, other: Jet | Values) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        first, second = _sum(self.first, other.first), _sum(self.second, other.second)
        return Jet(self.value + other.value, first, second)

    def __sub__(self, other: Jet | Values) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value - other, self.first, self.second)
        first, second = _less(self.first, other.first), _less(self.second, other.second)
        return Jet(self.value - other.value, first, second)

    def __rsub__(self, other: Values) -> Jet:
        return Jet(other - self.value, _less({}, self.first), _less({}, self.second))

    def __mul__(self, other: Jet | Values) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value * other, _scaled(self.first, other), _scaled(self.second, other))
        first = _sum(_scaled(self.first, other.value), _scaled(other.first, self.value))
        second = _sum(_scaled(self.second, other.value), _scaled(other.second, self.value))
        for i, left in self.first.items():
            for j, right in other.first.items():
                pair = (i, j) if i < j else (j, i)
                cross = 2 * left * right if i == j else _times(left, right)
                second[pair] = second[pair] + cross if pair in second else cross
        return Jet(self.value * other.value, first, second)

    __radd__ = __add__
    __rmul__ = __mul__


def _times(left: Values, right: Values) -> Values:
    return right if left is _ONE else left if right is _ONE else left * right


# Plain loops: with so few entries, making a comprehension costs more than running it.
def _scaled(entries: dict[K, Values], factor: Values) -> dict[K, Values]:
    result = {}
    for key, entry in entries.items():
        result[key] = factor if entry is _ONE else entry * factor
    return result


def _sum(left: dict[K, Values], right: dict[K, Values]) -> dict[K, Values]:
    result = left.copy()
    for key, entry in right.items():
        result[key] = left[key] + entry if key in left else entry
    return result


def _less(left: dict[K, Values], right: dict[K, Values]) -> dict[K, Values]:
    result = left.copy()
    for key, entry in right.items():
        result[key] = left[key] - entry if key in left else -entry
    return result


def _with_outer(
    second: dict[tuple[int, int], Values], first: dict[int, Values], factor: Values
) -> dict[tuple[int, int], Values]:
    """Add a multiple of the outer product of ``first`` to ``second``, in place."""
    for i, entry in first.items():
        scaled = _times(entry, factor)
        for j, other in first.items():
            if i <= j:
                term = _times(scaled, other)
                second[i, j] = second[i, j] + term if (i, j) in second else term
    return second


def exp(x: Jet) -> Jet:
    value = np.exp(np.minimum(x.value, _LARGEST_EXPONENT))
    return x.chain(value, lambda: (value, value))


def expm1(x: Jet) -> Jet:
    """exp(x) − 1, exact for a small x."""

    def derivatives() -> tuple[Values, Values]:
        slope = np.exp(x.value)
        return slope, slope

    return x.chain(np.expm1(x.value), derivatives)


def log(x: Jet) -> Jet:
    def derivatives() -> tuple[Values, Values]:
        inverse = 1 / x.value
        return inverse, -inverse * inverse

    return x.chain(np.log(x.value), derivatives)


def log1mexp(x: Jet) -> Jet:
    """log(1 − exp(−x)): the log probability of an event under cumulative hazard x."""
    probability = -np.expm1(-x.value)

    def derivatives() -> tuple[Values, Values]:
        slope = np.exp(-x.value) / probability
        return slope, -slope / probability

    return x.chain(np.log(probability), derivatives)


def logaddexp(x: Jet, y: Jet) -> Jet:
    """log(exp(x) + exp(y)), exact however far apart the two are."""
    value = np.maximum(x.value, y.value) + np.log1p(np.exp(-np.abs(x.value - y.value)))
    if not (x.first or y.first):
        return Jet(value)
    of_x, of_y = np.exp(x.value - value), np.exp(y.value - value)
    first = _sum(_scaled(x.first, of_x), _scaled(y.first, of_y))
    second = _sum(_scaled(x.second, of_x), _scaled(y.second, of_y))
    return Jet(value, first, _with_outer(second, _less(y.first, x.first), of_x * of_y))


def softplus(x: Jet) -> Jet:
    """log(1 + exp(x))."""
    return logaddexp(Jet(0.0), x)


def log_softplus(x: Jet) -> Jet:
    return _linear_far_left(lambda near: log(softplus(near)), x)


def log1mexp_exp(x: Jet) -> Jet:
    """log(1 − exp(−exp(x)))."""
    return _linear_far_left(lambda near: log1mexp(exp(near)), x)


def _linear_far_left(function: Callable[[Jet], Jet], x: Jet) -> Jet:
    """Evaluate a function that tends to x as x falls, without letting exp(x) underflow."""
    near = np.maximum(x.value, -40.0)
    return function(Jet(near, x.first, x.second)) + (x.value - near)
