"""One variable of a formula as columns of numbers: arithmetic, a category, or a curve."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.formulas.levels import POOLED, Coded, Level, Preparation, Values, encode
from curemix.data.formulas.parsing import Variable, syntax_tree
from curemix.errors import InputError, prefixed, unknown

MOST_CURVE_COLUMNS = 50
# The functions that make a whole term, each with its arguments after the first, in order.
_WHOLE_TERMS = {
    "C": ("ref",),
    "bs": ("df", "knots", "degree"),
    "cr": ("df", "knots"),
    "ns": ("df", "knots"),
    "poly": ("degree",),
}
_NUMPY_FUNCTIONS = ("abs", "exp", "log", "log10", "log1p", "log2", "sqrt")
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


@dataclass(frozen=True)
class CovariateSpline:
    """B-splines or natural cubic splines, which go on as straight lines past the outer knots."""

    knots: tuple[float, ...]  # the outer two included
    degree: int
    natural: bool

    @property
    def width(self) -> int:
        return len(self.knots) - 1 + (0 if self.natural else self.degree - 1)

    def basis(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline, make_interp_spline

        # On the unit interval, so that the covariate's scale and origin cost no accuracy.
        low, span = self.knots[0], self.knots[-1] - self.knots[0]
        knots, x = (np.array(self.knots) - low) / span, (x - low) / span
        all_but_first = np.eye(self.width + 1)[:, 1:]
        if self.natural:
            curves = make_interp_spline(knots, all_but_first, bc_type="natural")
        else:
            curves = BSpline(np.pad(knots, self.degree, mode="edge"), all_but_first, self.degree)
        edge = np.clip(x, 0, 1)
        values: Floats = curves(edge)
        outside = np.flatnonzero(x != edge)
        values[outside] += curves(edge[outside], nu=1) * (x - edge)[outside, None]
        return values


@dataclass(frozen=True)
class Polynomial:
    """Polynomials that are orthonormal on the training rows, kept as their recurrence."""

    centres: tuple[float, ...]
    norms: tuple[float, ...]  # the first is that of the constant

    @property
    def width(self) -> int:
        return len(self.centres)

    def basis(self, x: Floats) -> Floats:
        columns = [np.zeros_like(x), np.full_like(x, 1 / self.norms[0])]
        for centre, last, norm in zip(self.centres, self.norms, self.norms[1:], strict=False):
            columns.append(((x - centre) * columns[-1] - last * columns[-2]) / norm)
        return np.array(columns[2:]).T


@dataclass(frozen=True)
class Factor:
    """A number, a category (it has `levels`) or a curve."""

    label: str
    call: str = ""  # formula text; empty for the bare column that `label` names
    moments: tuple[tuple[float, float], ...] = ()
    levels: tuple[Level, ...] = ()
    reference: int = 0
    curve: CovariateSpline | Polynomial | None = None
    pair: tuple[float, ...] = ()  # a number's values if it took only two, such as True and False
    pooled: tuple[float, ...] = ()  # how much of each level a rare or new one counts as

    @property
    def column(self) -> str | None:
        """The column that the factor takes as it stands, if it does no arithmetic."""
        if not self.call:
            return self.label
        argument = _split(self.call)[1]
        return argument.id if isinstance(argument, ast.Name) else None

    def names(self, every_level: bool) -> list[str]:
        """Name the factor's columns."""
        if self.curve:
            return [f"{self.label}[{i + 1}]" for i in range(self.curve.width)]
        if not self.levels:
            return [self.label]
        mark = "" if every_level else "T."
        return [f"{self.label}[{mark}{self.levels[i]}]" for i in self._shown(every_level)]

    def evaluate(self, columns: Mapping[str, Values], rows: pd.Index, missing: Bools) -> Values:
        """Work out the factor on checked columns. Missing rows get arbitrary values."""
        if not self.call:
            return columns[self.label]
        with prefixed(f"Term {self.label}:"):
            argument = _split(self.call)[1]
            values = _Calculator(columns, list(self.moments)).values(argument)
            if isinstance(values, Coded):
                return values
            refuse_undefined(values, rows, missing, "The result")
            if self.levels:
                name, codes = ast.unparse(argument), np.where(missing, np.nan, values)
                return encode(name, codes, self.levels, rows, pool=bool(self.pooled))
            if self.curve:
                values = self.curve.basis(np.where(missing, 0.0, values))
                refuse_undefined(values, rows, missing, "The result")
            return values

    def spread(self, values: Values, every_level: bool) -> list[Floats | Bools]:
        """Split evaluated values into the columns that `names` names."""
        if isinstance(values, Coded):
            codes, shown = values.codes, self._shown(every_level)
            if self.pooled and (pooled := codes == POOLED).any():
                return [np.where(pooled, self.pooled[i], codes == i) for i in shown]
            return [codes == i for i in shown]
        return list(values.T) if self.curve else [values]

    def _shown(self, every_level: bool) -> list[int]:
        return [i for i in range(len(self.levels)) if every_level or i != self.reference]


def learn_factor(
    variable: Variable,
    columns: Mapping[str, Values],
    rows: pd.Index,
    weights: Floats,
    preparation: Preparation,
) -> Factor:
    """Learn a variable's levels, knots and moments from the training columns."""
    (label, _, call), counts = variable, preparation.counts
    if not call:
        column = columns[label]
        if isinstance(column, Coded):
            return Factor(label, levels=_several(column), pooled=column.pooled_shares(counts))
        return Factor(label, pair=_pair(column))
    with prefixed(f"Term {label}:"):
        function, argument = _split(call)
        options = _options(function, syntax_tree(call))
        calculator = _Calculator(columns, [], weights)
        is_curve = function not in ("", "C")
        values = calculator.numbers(argument) if is_curve else calculator.values(argument)
        moments = tuple(calculator.moments)
        if not isinstance(values, Coded):
            refuse_undefined(values, rows, np.zeros(len(rows), dtype=bool), "The result")
            if is_curve:
                curve = _learn_curve(function, values, weights, options)
                return Factor(label, call, moments, curve=curve)
            if function != "C":
                return Factor(label, call, moments, pair=_pair(values))
            values = preparation.category(ast.unparse(argument), values, rows)
        reference = values.position(options["ref"]) if options else 0
        levels = _several(values)
        return Factor(label, call, moments, levels, reference, pooled=values.pooled_shares(counts))


def declared_category(variable: Variable) -> str | None:
    """Name the column, if the variable is `C(column)`."""
    match variable.call and syntax_tree(variable.call):
        case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]):
            return name
    return None


def refuse_undefined(values: Floats, rows: pd.Index, missing: Bools, what: str) -> None:
    """Name the first row that is infinite or NaN, unless its data are missing."""
    if (finite := np.isfinite(values)).all():
        return
    if len(bad := np.flatnonzero(~finite.reshape(len(rows), -1).all(axis=1) & ~missing)):
        others = f" and {len(bad) - 1:,} more" if len(bad) > 1 else ""
        raise InputError(
            f"{what} is infinite or undefined in the row labelled {rows[bad[0]]}{others}."
        )


def _several(category: Coded) -> tuple[Level, ...]:
    if len(category.levels) == 1:
        raise InputError(
            f"{category.name!r} has only one level, {category.levels[0]!r}, so it can have no "
            "effect. Leave it out."
        )
    return category.levels


def _pair(values: Floats) -> tuple[float, ...]:
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high and ((values == low) | (values == high)).all() else ()


def _split(call: str) -> tuple[str, ast.expr]:
    """The function that makes a whole term, if there is one, and the arithmetic inside it."""
    match tree := syntax_tree(call):
        case ast.Call(func=ast.Name(id=name), args=args) if name in _WHOLE_TERMS:
            if not args:
                raise InputError("The column comes first, without a keyword.")
            return name, args[0]
    return "", tree


def _options(function: str, tree: ast.expr) -> dict[str, object]:
    if not (function and isinstance(tree, ast.Call)):
        return {}
    allowed = _WHOLE_TERMS[function]
    given = dict(zip(allowed, tree.args[1:], strict=False))
    given |= {option.arg: option.value for option in tree.keywords if option.arg in allowed}
    if len(given) < len(tree.args) - 1 + len(tree.keywords):
        raise InputError(f"{function}() takes a column, then {', '.join(allowed)}, once each.")
    match given.get("ref"):
        case ast.Call(func=ast.Name(id="Treatment" | "contr.treatment"), args=args, keywords=named):
            if len(levels := [*args, *(option.value for option in named)]) == 1:
                given["ref"] = levels[0]
    return {name: _literal(node) for name, node in given.items()}


def _learn_curve(
    function: str, x: Floats, weights: Floats, options: dict[str, object]
) -> CovariateSpline | Polynomial:
    if function == "poly":
        return _learn_polynomial(x, weights, _count("degree", options.get("degree"), 1))
    natural = function != "bs"
    degree = _count("degree", options.get("degree", 3), 1)
    fewest = 1 if natural else degree
    if ("df" in options) == ("knots" in options):
        raise InputError(f"Give either df or knots, as in {function}(x, df=4).")
    if "df" in options:
        df = _count("df", options["df"], fewest)
        distinct, shares = _distinct(x, df), np.linspace(0, 1, df - fewest + 2)
        knots = np.r_[distinct[0], _quantiles(x, weights, shares)[1:-1], distinct[-1]]
        # cr() always takes quantiles of the distinct values. The others do if ties merge knots.
        if function == "cr" or not np.diff(knots).all():
            knots = np.quantile(distinct, shares)
    else:
        inner = options["knots"]
        if not (isinstance(inner, list | tuple) and all(isinstance(k, int | float) for k in inner)):
            raise InputError("knots should be a list of numbers, as in knots=[40, 60].")
        _count("The number of columns", len(inner) + fewest, fewest)
        knots = np.array([x.min(), *sorted(inner), x.max()], dtype=float)
        if not (np.diff(knots) > 0).all():
            raise InputError(f"Knots must differ, and lie between {knots[0]:g} and {knots[-1]:g}.")
    return CovariateSpline(tuple(knots.tolist()), degree, natural)


def _learn_polynomial(x: Floats, weights: Floats, degree: int) -> Polynomial:
    """Find the three-term recurrence of the orthonormal polynomials on x, by Forsythe's method."""
    _distinct(x, degree)
    centres, norms = [], [float(np.sqrt(weights.sum()))]
    before, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        centres.append(float((weights * x) @ current**2))
        following = (x - centres[-1]) * current - norms[-1] * before
        norms.append(float(np.linalg.norm(np.sqrt(weights) * following)))
        before, current = current, following / norms[-1]
    return Polynomial(tuple(centres), tuple(norms))


def _quantiles(x: Floats, weights: Floats, shares: Floats) -> Floats:
    """The usual, interpolated quantiles of repeated rows. NumPy weights only the stepwise kind."""
    total = weights.sum()
    ranks, fractions = np.divmod(shares * (total - 1), 1)
    middles = np.clip(np.array([ranks + 0.5, ranks + 1.5]) / total, 0, 1)
    below, above = np.quantile(x, middles, weights=weights, method="inverted_cdf")
    return np.asarray(below + fractions * (above - below))


def _distinct(x: Floats, width: int) -> Floats:
    distinct = np.unique(x)
    if len(distinct) <= width:
        raise InputError(
            f"A curve with {width} columns needs {width + 1} different values, and there are "
            f"{len(distinct)}. Ask for a simpler curve, or use C() for a category."
        )
    return distinct


def _count(name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or not least <= value <= MOST_CURVE_COLUMNS:
        raise InputError(f"{name} should be a whole number from {least} to {MOST_CURVE_COLUMNS}.")
    return value


@dataclass
class _Calculator:
    """Works out an expression on columns.

    `moments` holds a mean and a divisor for each `center` or `scale`, in the order met.
    Those not given are learned from these columns, with the rows' `weights`, and added.
    """

    columns: Mapping[str, Values]
    moments: list[tuple[float, float]]
    weights: Floats | float = 1.0
    _used: int = 0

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
            case ast.BoolOp(op=op, values=operands):
                return reduce(partial(_apply, op), map(self.numbers, operands))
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
                level = np.array(float(column.position(_literal(other))))
                return _apply(op, column.codes.astype(np.float64), level)
        return _apply(op, self.numbers(left), self.numbers(right))

    def _call(self, name: str, call: ast.Call) -> Values:
        if name in _WHOLE_TERMS:
            raise InputError(f"{name}() cannot go inside another function.")
        if name == "tvc":
            raise InputError("tvc() is a term of its own, in the latency's formula alone.")
        if name not in (known := ("I", "center", "scale", *_NUMPY_FUNCTIONS)):
            raise unknown("function", name, (*_WHOLE_TERMS, *known))
        if len(call.args) != 1 or call.keywords:
            raise InputError(f"{name}() takes one argument.")
        if name == "I":
            return self.values(call.args[0])
        x = self.numbers(call.args[0])
        if name in _NUMPY_FUNCTIONS:
            return np.asarray(getattr(np, name)(x))
        if self._used == len(self.moments):
            self.moments.append(_moments(x, self.weights, scaled=name == "scale"))
        mean, divisor = self.moments[self._used]
        self._used += 1
        return (x - mean) / divisor


def _literal(node: ast.expr) -> object:
    """Read an argument that is a number, text, or a list of them. Nothing is run."""
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    raise InputError(f"{ast.unparse(node)} should be a plain number, or text in quotes.")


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
