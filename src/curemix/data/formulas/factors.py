"""One variable of a formula as columns of numbers, with what training taught it."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.formulas.levels import POOLED, Coded, Level, Preparation, Values, encode
from curemix.data.formulas.parsing import (
    WHOLE_TERMS,
    Calculator,
    Variable,
    literal,
    syntax_tree,
)
from curemix.errors import InputError, prefixed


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


def learn_polynomial(x: Floats, weights: Floats, degree: int) -> Polynomial:
    """Find the three-term recurrence of the orthonormal polynomials on x."""
    _distinct(x, degree)
    centres, norms = [], [float(np.sqrt(weights.sum()))]
    before, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        centres.append(float((weights * x) @ current**2))
        following = (x - centres[-1]) * current - norms[-1] * before
        norms.append(float(np.linalg.norm(np.sqrt(weights) * following)))
        before, current = current, following / norms[-1]
    return Polynomial(tuple(centres), tuple(norms))


def quantile_knots(
    x: Floats, weights: Floats, inner: int, width: int, ignore_ties: bool
) -> tuple[float, ...]:
    """Space knots by quantiles: of the distinct values if asked, or if ties would merge knots."""
    distinct = _distinct(x, width)
    shares = np.linspace(0, 1, inner + 2)
    knots = np.r_[distinct[0], _quantiles(x, weights, shares)[1:-1], distinct[-1]]
    if ignore_ties or not np.diff(knots).all():
        knots = np.quantile(distinct, shares)
    return tuple(knots.tolist())


def chosen_knots(x: Floats, inner: Sequence[float]) -> tuple[float, ...]:
    """Put the user's knots between the ends of the data."""
    knots = (float(x.min()), *sorted(map(float, inner)), float(x.max()))
    if not (np.diff(knots) > 0).all():
        raise InputError(f"Knots must differ, and lie between {knots[0]:g} and {knots[-1]:g}.")
    return knots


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


MAX_CURVE_COLUMNS = 50

# Each function's arguments after the first, in order.
_OPTIONS = {
    "C": ("ref",),
    "bs": ("df", "knots", "degree"),
    "cr": ("df", "knots"),
    "ns": ("df", "knots"),
    "poly": ("degree",),
}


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
        argument = _argument(syntax_tree(self.call))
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
            argument = _argument(syntax_tree(self.call))
            values = Calculator(columns, self.moments).values(argument)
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
    label, _, call = variable
    if not call:
        column = columns[label]
        if isinstance(column, Coded):
            return Factor(label, levels=_several(column), pooled=preparation.shares(column))
        return Factor(label, pair=_pair(column))
    with prefixed(f"Term {label}:"):
        tree = syntax_tree(call)
        function, argument, options = _function(tree), _argument(tree), _options(tree)
        calculator = Calculator(columns, weights=weights)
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
        return Factor(label, call, moments, levels, reference, pooled=preparation.shares(values))


def declared_category(variable: Variable) -> str | None:
    """Name the column, if the variable is `C(column)`."""
    match variable.call and syntax_tree(variable.call):
        case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]):
            return name
    return None


def refuse_undefined(values: Floats, rows: pd.Index, missing: Bools, what: str) -> None:
    """Name the first row that is infinite or NaN, unless its data are missing."""
    finite = np.isfinite(values)
    if finite.all():
        return
    bad = np.flatnonzero(~finite.reshape(len(rows), -1).all(axis=1) & ~missing)
    if len(bad):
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
    if len(set(values[:8].tolist())) > 2:  # the usual case, settled without a pass over the rows
        return ()
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high and ((values == low) | (values == high)).all() else ()


def _function(tree: ast.expr) -> str:
    match tree:
        case ast.Call(func=ast.Name(id=name)) if name in WHOLE_TERMS:
            return name
    return ""


def _argument(tree: ast.expr) -> ast.expr:
    """The part of a call that is arithmetic on columns."""
    if not (isinstance(tree, ast.Call) and _function(tree)):
        return tree
    if not tree.args:
        raise InputError("The column comes first, without a keyword.")
    return tree.args[0]


def _options(tree: ast.expr) -> dict[str, object]:
    if not (isinstance(tree, ast.Call) and (function := _function(tree))):
        return {}
    allowed = _OPTIONS[function]
    given = dict(zip(allowed, tree.args[1:], strict=False))
    given |= {option.arg: option.value for option in tree.keywords if option.arg in allowed}
    if len(given) < len(tree.args) - 1 + len(tree.keywords):
        raise InputError(f"{function}() takes a column, then {', '.join(allowed)}, once each.")
    match given.get("ref"):
        case ast.Call(func=ast.Name(id="Treatment" | "contr.treatment"), args=args, keywords=named):
            if len(levels := [*args, *(option.value for option in named)]) == 1:
                given["ref"] = levels[0]
    return {name: literal(node) for name, node in given.items()}


def _learn_curve(
    function: str, x: Floats, weights: Floats, options: dict[str, object]
) -> CovariateSpline | Polynomial:
    if function == "poly":
        return learn_polynomial(x, weights, _count("degree", options.get("degree"), 1))
    natural = function != "bs"
    degree = _count("degree", options.get("degree", 3), 1)
    fewest = 1 if natural else degree
    if ("df" in options) == ("knots" in options):
        raise InputError(f"Give either df or knots, as in {function}(x, df=4).")
    if "df" in options:
        df = _count("df", options["df"], fewest)
        knots = quantile_knots(x, weights, df - fewest, df, ignore_ties=function == "cr")
    else:
        inner = options["knots"]
        if not (isinstance(inner, list) and all(isinstance(k, int | float) for k in inner)):
            raise InputError("knots should be a list of numbers, as in knots=[40, 60].")
        _count("The number of columns", len(inner) + fewest, fewest)
        knots = chosen_knots(x, inner)
    return CovariateSpline(knots, degree, natural)


def _count(name: str, value: object, least: int) -> int:
    if not isinstance(value, int) or not least <= value <= MAX_CURVE_COLUMNS:
        raise InputError(f"{name} should be a whole number from {least} to {MAX_CURVE_COLUMNS}.")
    return value
