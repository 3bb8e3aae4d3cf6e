"""Arithmetic inside a formula's functions. Only what is listed here can be computed."""

import ast
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from curemix.arrays import Floats
from curemix.data.formulas.levels import Coded
from curemix.errors import InputError, unknown

Values: TypeAlias = Floats | Coded

WHOLE_TERMS = ("C", "bs", "cr", "ns", "poly")
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.absolute,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sqrt": np.sqrt,
}
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


def literal(node: ast.expr) -> object:
    """Read an argument that is a number, text, or a list of them."""
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [literal(item) for item in items]
    raise InputError(f"{ast.unparse(node)} should be a plain number, or text in quotes.")


class Calculator:
    """Works out an expression on columns.

    `moments` holds a mean and a divisor for each `center` or `scale`, in the order met.
    Those not given are learned from these columns, with the rows' `weights`, and added.
    """

    def __init__(
        self,
        columns: Mapping[str, Values],
        moments: tuple[tuple[float, float], ...] = (),
        weights: Floats | float = 1.0,
    ) -> None:
        self.columns = columns
        self.moments = list(moments)
        self.weights = weights
        self._used = 0

    def values(self, node: ast.expr) -> Values:
        """Compute numbers, or pass on a categorical column."""
        match node:
            case ast.Name(id=name):
                return self.columns[name]
            case ast.Constant(value=int() | float() as number):
                return np.array(str(number + 0), dtype=np.float64)  # too large gives infinity
            case ast.Constant(value=str() as text):
                raise InputError(f"{text!r} is text, where a number is needed.")
            case ast.UnaryOp(op=op, operand=operand):
                return _apply(op, self.numbers(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return _apply(op, self.numbers(left), self.numbers(right))
            case ast.BoolOp(op=op, values=[first, *rest]):
                result = self.numbers(first)
                for other in rest:
                    result = _apply(op, result, self.numbers(other))
                return result
            case ast.Compare(left=left, ops=ops, comparators=rights):
                links = map(self._compare, [left, *rights], ops, rights)
                return np.asarray(np.prod(np.broadcast_arrays(*links), axis=0))
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name.removeprefix("np."), node)
        raise InputError(f"{ast.unparse(node)} is not arithmetic that a formula can do.")

    def numbers(self, node: ast.expr) -> Floats:
        """Compute numbers, and refuse a category."""
        values = self.values(node)
        if isinstance(values, Coded):
            raise InputError(f"{values.name!r} holds categories, and numbers are needed here.")
        return values

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Floats:
        for side, other in ((left, right), (right, left)):
            column = self.columns[side.id] if isinstance(side, ast.Name) else None
            if isinstance(column, Coded) and isinstance(op, ast.Eq | ast.NotEq):
                level = np.array(float(column.position(literal(other))))
                return _apply(op, column.codes.astype(np.float64), level)
        return _apply(op, self.numbers(left), self.numbers(right))

    def _call(self, name: str, call: ast.Call) -> Values:
        if name in WHOLE_TERMS:
            raise InputError(f"{name}() cannot go inside another function.")
        if name not in (known := ("I", "center", "scale", *_FUNCTIONS)):
            raise unknown("function", name, (*WHOLE_TERMS, *known))
        if len(call.args) != 1 or call.keywords:
            raise InputError(f"{name}() takes one argument.")
        if name == "I":
            return self.values(call.args[0])
        x = self.numbers(call.args[0])
        if name in _FUNCTIONS:
            return np.asarray(_FUNCTIONS[name](x))
        if self._used == len(self.moments):
            self.moments.append(_moments(x, self.weights, scaled=name == "scale"))
        mean, divisor = self.moments[self._used]
        self._used += 1
        return (x - mean) / divisor


def _moments(x: Floats, weights: Floats | float, scaled: bool) -> tuple[float, float]:
    x, weights = np.broadcast_arrays(x, weights)
    finite = np.isfinite(x)  # the other rows are reported by the caller
    x, weights, total = x[finite], weights[finite], weights[finite].sum()
    mean = weights @ x / total
    spread = np.sqrt(weights @ (x - mean) ** 2 / (total - 1)) if scaled and total > 1 else 1
    return float(mean), float(spread) or 1.0


def _apply(op: ast.AST, *operands: Floats) -> Floats:
    if type(op) not in _OPERATORS:
        raise InputError("A formula can use + - * / **, comparisons, and & | ! between them.")
    result = np.asarray(_OPERATORS[type(op)](*operands), dtype=np.float64)
    for operand in operands:  # a comparison would turn an undefined value into a plain 0
        result = np.where(np.isnan(operand), np.nan, result)
    return result
