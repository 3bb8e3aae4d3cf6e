"""The design matrix of a formula, with missing values filled and rare levels pooled."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, product
from math import prod

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.columns import MOST_COLUMNS, MOST_LEVELS, as_numbers, refuse_stray_words
from curemix.data.formulas import levels
from curemix.data.formulas.factors import Factor, declared_category, learn_factor, refuse_undefined
from curemix.data.formulas.levels import OTHER, POOLED, Coded, Level, Preparation, Values
from curemix.data.formulas.parsing import Variable, columns_of, parse, quote, syntax_tree
from curemix.errors import InputError, listing, notify, prefixed, unknown

MOST_MATRIX_CELLS = 10**9
# The part whose columns say which stratum a row is in. It takes the place of the shape.
STRATA = "strata"
_TVC_DFS = tuple(map(str, range(1, 11)))
# What tvc() is of, and any last argument.
_TVC = re.compile(r"tvc \( (.+?)(?: , (?:df = )?([^()`]*))? \)", re.DOTALL)
# Kinds of column, as pandas infers them.
_NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "complex")
_DATES = ("date", "datetime", "datetime64", "time", "timedelta", "timedelta64")

# Columns made by multiplying factors: each factor's position, and whether every level has a column.
Block = tuple[tuple[int, bool], ...]


@dataclass(frozen=True)
class Term:
    """One term of a formula: the table's columns that it reads, and its place in the matrix."""

    label: str
    columns: tuple[str, ...]
    positions: tuple[int, ...]
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class FormulaDesign:
    """How to turn any table into the matrix that one part of a model was fitted on.

    Attributes
    ----------
    formula : str
    part : str
        The part of the model, for messages.
    columns : tuple of str
        The table's columns that are read.
    names : tuple of str
        One for each column of the matrix. The intercept is implied, and is not among them.
    terms : tuple of Term
    factors : tuple of Factor
    categories : tuple
        Each column that held text or categories in training, with its levels.
    fills : tuple
        Each column, with what stands in for a missing value. Empty unless the model imputes.
    indicators : tuple
        The columns behind each of the last terms, which mark the rows that were filled.
    pools : bool
        Whether a level that is not among the known ones is pooled, and not refused.
    """

    formula: str
    part: str
    columns: tuple[str, ...]
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    factors: tuple[Factor, ...]
    categories: tuple[tuple[str, tuple[Level, ...]], ...]
    fills: tuple[tuple[str, Level], ...] = ()
    indicators: tuple[tuple[str, ...], ...] = ()
    pools: bool = False

    @property
    def levels(self) -> dict[str, tuple[Level, ...]]:
        """The levels of each column that is used as a category, numbers in `C()` included."""
        categories = (factor for factor in self.factors if factor.levels)
        coded = {f.column: tuple(one for one in f.levels if one != OTHER) for f in categories}
        coded |= dict(self.categories)
        return {name: coded[name] for name in self.columns if name in coded}

    def matrix(self, frame: pd.DataFrame) -> Floats:
        """Build the matrix, in Fortran order. A row with a gap that is not filled is all NaN."""
        # NumPy's warnings are silenced, since an undefined result is refused with its row.
        with prefixed(f"In the {self.part} formula:"), np.errstate(all="ignore"):
            rows, categories = frame.index, dict(self.categories)
            columns: dict[str, Values] = {}
            for name, column in _select(self.columns, frame):
                if name in categories:
                    columns[name] = self._coded(name, column, categories[name], rows)
                else:
                    columns[name] = _numbers(name, column)
            columns = levels.filled(columns, dict(self.fills), self.indicators)
            missing = np.zeros(len(rows), dtype=bool)
            for checked in columns.values():
                missing |= levels.gaps_in(checked)
            values = [factor.evaluate(columns, rows, missing) for factor in self.factors]
            matrix = np.empty((len(rows), len(self.names)), order="F")
            for term in self.terms:
                for position, parts in zip(term.positions, self._parts(term, values), strict=True):
                    matrix[:, position] = parts[0]
                    for part in parts[1:]:
                        matrix[:, position] *= part
                    if len(parts) > 1:
                        refuse_undefined(matrix[:, position], rows, missing, f"Term {term.label}")
        matrix[np.flatnonzero(missing)] = np.nan
        return matrix

    def _coded(
        self, name: str, column: pd.Series | Floats, known: tuple[Level, ...], rows: pd.Index
    ) -> Coded:
        """Pool new levels if asked to, or if the training Categorical had unused categories."""
        pooled = (factor.column for factor in self.factors if factor.pooled)
        had_unused = column.dtype == "category" and self.part != STRATA and name in pooled
        coded = levels.encode(name, column, known, rows, pool=self.pools or had_unused)
        if not self.pools and (is_new := coded.codes == POOLED).any():
            notify(
                f"No training row had {listing(pd.unique(column[is_new]).tolist())} in {name!r}, "
                "so such rows are predicted as the average of the other levels."
            )
        return coded

    def _parts(self, term: Term, values: list[Values]) -> Iterator[tuple[np.ndarray, ...]]:
        for block in term.blocks:
            # Reversed, because the first factor changes fastest.
            spread = [self.factors[i].spread(values[i], every) for i, every in block[::-1]]
            yield from product(*spread)


def columns_used(formula: str | Sequence[str], frame: pd.DataFrame) -> list[str]:
    """List the table's columns that a formula reads, in the order written."""
    names = columns_of(_terms(formula))
    _require_columns(names, frame)
    return list(names)


def split_strata(formula: str | Sequence[str]) -> tuple[str | Sequence[str], str | None]:
    """The formula without its strata() term, and the column that the term names."""
    if not isinstance(formula, str):
        return formula, None
    terms = parse(formula)
    marked = [term for term in terms if any(one.call.startswith("strata (") for one in term)]
    if not marked:
        return formula, None
    if any(len(term) > 1 for term in marked):
        raise InputError(
            "strata() is a term of its own. For an effect that differs between the strata, write "
            "'x + x:C(centre) + strata(centre)'."
        )
    match [syntax_tree(term[0].call) for term in marked]:
        case [ast.Call(args=[ast.Name(id=column)], keywords=[])]:
            rest = [term for term in terms if term not in marked]
        case _:
            raise InputError(
                "strata() comes once, and takes one column. For several, make a column of their "
                "combinations."
            )
    if any({one.columns for one in term} == {(column,)} for term in rest):
        raise InputError(
            f"Each level of {column!r} has its own baseline, so it has no hazard ratio as well. "
            "Keep only its strata() term in the latency."
        )
    return _written(rest), column


def split_tvc(formula: str | Sequence[str]) -> tuple[str | Sequence[str], str, int]:
    """The formula with tvc() unwrapped, a formula of what was in it, and its df: 0 if none."""
    terms = list(parse(formula) if isinstance(formula, str) else ())
    varying, dfs = list[tuple[Variable, ...]](), set[str]()
    for k, term in enumerate(terms):
        for found in filter(None, (_TVC.fullmatch(one.call) for one in term)):
            inner, df = parse(found[1]), found[2] or "3"
            dfs.add(df)
            if [len(term), *map(len, inner)] != [1, 1] or df not in _TVC_DFS or len(dfs) > 1:
                raise InputError(
                    "Write tvc(x) or tvc(x, df=3), with one variable and in no interaction. df is "
                    "a whole number from 1 to 10, and every tvc() takes the same df."
                )
            terms[k] = inner[0]
            varying += inner
    return (_written(terms), _written(varying), int(*dfs)) if dfs else (formula, "1", 0)


def _written(terms: Iterable[tuple[Variable, ...]]) -> str:
    return " + ".join(":".join(v.call or quote(v.label) for v in term) for term in terms) or "1"


def learn_design(
    formula: str | Sequence[str],
    frame: pd.DataFrame,
    part: str,
    weights: Floats | None = None,
    preparation: Preparation | None = None,
    gap_groups: Iterable[tuple[str, ...]] | None = None,
) -> FormulaDesign:
    """Learn levels, knots and scales from training rows.

    Parameters
    ----------
    formula : str or sequence of str
        A formula, or names of columns, which are taken literally.
    frame : DataFrame
        Rows with no missing value in the columns used, unless they are to be imputed.
    part : str
        The part of the model, for messages.
    weights : array, optional
        How many subjects each row stands for.
    preparation : Preparation, optional
        What to do about missing values and rare levels. By default nothing.
    gap_groups : optional
        The groups of columns that get a missing indicator. By default, each that adds information.
    """
    weights = np.ones(len(frame)) if weights is None else weights
    preparation = preparation or Preparation(weights)
    if preparation.stratified and part == "shape":
        # A row is in exactly one stratum, so strata are not pooled, and get no missing indicator.
        part, preparation = STRATA, replace(preparation, min_frequency=None)
    with prefixed(f"In the {part} formula:"), np.errstate(all="ignore"):
        products = _terms(formula)
        used = columns_of(products)
        declared = {declared_category(variable) for term in products for variable in term}
        given = _select(used, frame)
        columns = {n: _learn_column(n, c, n in declared, preparation) for n, c in given}
        fills: dict[str, Level] = {}
        indicators: tuple[tuple[str, ...], ...] = ()
        if preparation.impute:
            fills = {n: preparation.fill(n, c, is_code=n in declared) for n, c in columns.items()}
            groups = preparation.gap_groups(columns) if gap_groups is None else gap_groups
            indicators = () if part == STRATA else tuple(groups)
            columns = levels.filled(columns, fills, indicators)
            products += tuple((Variable(levels.indicator_name(one), one),) for one in indicators)
        index = {v: i for i, v in enumerate(dict.fromkeys(v for term in products for v in term))}
        factors = tuple(learn_factor(v, columns, frame.index, weights, preparation) for v in index)
        codings = _full_rank_blocks([tuple(index[v] for v in term) for term in products], factors)
        names: list[str] = []
        terms = []
        for variables, blocks in zip(products, codings, strict=True):
            label, start = ":".join([v.label for v in variables]), len(names)
            for block in blocks:
                parts = [factors[i].names(every_level) for i, every_level in block[::-1]]
                _refuse_large(label, len(frame), len(names) + prod(map(len, parts)))
                names += [":".join(chosen[::-1]) for chosen in product(*parts)]
            positions = tuple(range(start, len(names)))
            terms.append(Term(label, columns_of([variables]), positions, blocks))
            if part in preparation.unshrunk:
                _refuse_undetermined(terms[-1], frame)
        if clashes := listing(_repeated([*names, "Intercept"])):
            raise InputError(f"Two coefficients would be named {clashes}. Rename a column.")
    text = formula if isinstance(formula, str) else " + ".join(map(quote, used)) or "1"
    categories = tuple((n, c.levels) for n, c in columns.items() if isinstance(c, Coded))
    learned = tuple(names), tuple(terms), factors, categories, tuple(fills.items()), indicators
    design = FormulaDesign(text, part, used, *learned, pools=preparation.min_frequency is not None)
    counts, marks = preparation.counts, len(indicators)
    # An indicator adds nothing if, say, a dose is missing for just the untreated.
    if marks and len(names) < np.count_nonzero(counts):
        matrix = design.matrix(frame)[counts > 0]
        matrix -= matrix.mean(axis=0)
        gram = matrix.T @ matrix
        if not all(adds := adds_to_rank(gram, 1e-9 * gram.diagonal())[-marks:]):
            kept = compress(indicators, adds)
            return learn_design(formula, frame, part, weights, preparation, kept)
    return design


def adds_to_rank(gram: Floats, least: Floats) -> Bools:
    """Whether the earlier columns leave more than ``least`` of each column's sum of squares.

    This is Cholesky's method on the columns' cross-products, passing over those that add nothing.
    """
    factor = np.zeros_like(gram)
    for k in range(len(gram)):
        rest = gram[k, k:] - factor[:k, k] @ factor[:k, k:]
        if rest[0] > least[k]:
            factor[k, k:] = rest / np.sqrt(rest[0])
    return factor.diagonal() > 0


def _terms(formula: str | Sequence[str]) -> tuple[tuple[Variable, ...], ...]:
    if isinstance(formula, str):
        return parse(formula)
    if not isinstance(formula, Iterable):
        raise InputError(f"A formula is text such as 'age + sex' or '1', not {formula!r}.")
    return tuple((Variable(name, (name,)),) for name in dict.fromkeys(map(str, formula)))


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _require_columns(names: tuple[str, ...], frame: pd.DataFrame) -> None:
    if not frame.columns.is_unique and (twice := set(_repeated(frame.columns)) & set(names)):
        raise InputError(f"The table has more than one column named {listing(sorted(twice))}.")
    known = set(frame.columns.tolist())
    for name in (name for name in names if name not in known):
        raise unknown("column", name, frame.columns)


def _select(names: tuple[str, ...], frame: pd.DataFrame) -> list[tuple[str, pd.Series | Floats]]:
    """Fetch columns: as Series, or as arrays if they are known to be finite numbers."""
    _require_columns(names, frame)
    ready = {}
    if len(names) > max(len(frame), 100):  # in a wide table, making the Series is the main cost
        wide = frame[list(names)]
        wide = wide.loc[:, [dtype.kind in "iuf" for dtype in wide.dtypes]]
        block = wide.to_numpy(dtype=np.float64, na_value=np.nan).T
        finite = np.isfinite(block).all(axis=1)
        ready = dict(compress(zip(wide.columns.tolist(), block, strict=True), finite))
    return [(name, ready[name] if name in ready else frame[name]) for name in names]


def _kind(column: pd.Series) -> str:
    return "floating" if column.dtype.kind in "biuf" else pd.api.types.infer_dtype(column)


def _learn_column(
    name: str, column: pd.Series | Floats, declared_as_category: bool, preparation: Preparation
) -> Values:
    as_number = _NUMBERS if declared_as_category else (*_NUMBERS, *_DATES)
    if isinstance(column, np.ndarray) or _kind(column) in as_number:
        return _numbers(name, column)
    if not declared_as_category:
        refuse_stray_words(column)
    return preparation.category(name, column, column.index)


def _numbers(name: str, column: pd.Series | Floats) -> Floats:
    if isinstance(column, np.ndarray):
        return column
    kind = _kind(column)
    if kind in _DATES:
        raise InputError(
            f"Column {name!r} holds dates or times. Turn it into a number first, such as the "
            f"years since the study began. For a category of each, write C({quote(name)}), or "
            "read the file's column with text=."
        )
    numbers = as_numbers(column.astype("boolean") if kind == "boolean" else column)
    if np.isinf(numbers).any():
        refuse_undefined(numbers, column.index, np.isnan(numbers), f"Column {name!r}")
    return numbers


def _refuse_large(label: str, rows: int, width: int) -> None:
    if width > MOST_COLUMNS or rows * width > MOST_MATRIX_CELLS:
        raise InputError(
            f"With the term {label}, the matrix has {rows:,} rows and {width:,} columns. "
            f"The limits are {MOST_COLUMNS:,} columns and {MOST_MATRIX_CELLS:,} cells."
        )


def _refuse_undetermined(term: Term, frame: pd.DataFrame) -> None:
    """Refuse a vast term before its matrix is built. A small one is checked for collinearity."""
    if (width := len(term.positions)) > MOST_LEVELS:
        distinct = len(frame[list(term.columns)].drop_duplicates())
        if width >= distinct:
            raise InputError(
                f"The term {term.label} has {width:,} coefficients, but the rows have only "
                f"{distinct:,} different combinations of its columns. Take it out, pool rare "
                "levels with min_frequency=, or use penalty='lasso'."
            )


def _full_rank_blocks(
    terms: list[tuple[int, ...]], factors: tuple[Factor, ...]
) -> list[tuple[Block, ...]]:
    """Code each term so that it adds only what the intercept and simpler terms lack, as patsy does.

    A term spans one piece for each subset of its categories: their contrasts times its numbers.
    It keeps the pieces that no simpler term has. Two that differ by one category merge into a
    block with a column for every level of that category.
    """
    spanned: set[frozenset[int]] = {frozenset()}
    coded: dict[tuple[int, ...], tuple[Block, ...]] = {}
    for term in sorted(terms, key=len):
        categories = [i for i in term if factors[i].levels]
        blocks: dict[Block, None] = {}
        for size in range(len(categories) + 1):
            for subset in combinations(categories, size):
                piece = [i for i in term if i in subset or i not in categories]
                if frozenset(piece) not in spanned:
                    spanned.add(frozenset(piece))
                    blocks[tuple((i, False) for i in piece)] = None
        if len(spanned) > MOST_COLUMNS + 1:
            raise InputError(f"The matrix would have over {MOST_COLUMNS:,} columns.")
        for category in categories:
            for block in [block for block in blocks if (category, False) in block]:
                rest = tuple(entry for entry in block if entry[0] != category)
                if rest in blocks:
                    del blocks[rest], blocks[block]
                    blocks[tuple((i, every or i == category) for i, every in block)] = None
        coded[term] = tuple(blocks)
    return [coded[term] for term in terms]
