"""A user's table and its columns: as a DataFrame, as numbers, by name, and by unit of time."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.errors import InputError, look_up, unknown

MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
YES = {"yes", "true", "ja", "wahr", "oui", "vrai", "sí", "si"}
NO = {"no", "false", "nein", "falsch", "non", "faux"}
# Meant as a number, though perhaps not readable as one: 1.234,5 or <5 or 12%.
NUMBER_LIKE = r"[-+−<>≤≥~($€£ ]*[.,]?[0-9][0-9.,' ]*(?:[eE][-+]?[0-9]+)?[-%)€ ]*"
DAYS_IN = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0}
DAYS_IN |= {"hours": 1 / 24, "minutes": 1 / 1440, "seconds": 1 / 86_400}
# Limits on the columns of a table or a design matrix, and on the levels of a category.
MOST_COLUMNS = 100_000
MOST_LEVELS = 1000
MOST_ORDER = 8  # variables in one interaction

_DURATION = r"-?[0-9]+ days?\b.*|[0-9]+:[0-9]{2}:[0-9]{2}"
# Text with more distinct numbers than this is a measurement, and not a set of codes.
MOST_NUMERIC_CODES = 10
# Marks a table made from an array, whose rows and columns are known by position alone.
_FROM_ARRAY = "curemix: from an array"


def as_frame(data: Any) -> pd.DataFrame:
    """A table with text for column names. An array's columns become x0, x1, ..."""
    if isinstance(data, pd.Series):
        data = data.to_frame().T.infer_objects()
    elif isinstance(data, Mapping):
        data = _from_mapping(data)
    elif not isinstance(data, pd.DataFrame):
        # Arrow and Polars tables have names for their columns.
        data = data.to_pandas() if hasattr(type(data), "to_pandas") else _from_array(data)
    frame = _with_plain_types(data)
    return frame if frame.columns.inferred_type == "string" else frame.rename(columns=str)


def _with_plain_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the types that would mislead later checks.

    In Arrow's and pandas' nullable floats, NaN does not count as missing. An Arrow dictionary
    becomes a Categorical, so that its order of levels is kept.
    """
    given = frame
    for place, dtype in enumerate(given.dtypes):
        if isinstance(dtype, np.dtype):
            continue
        if dtype.kind == "f":
            plain = given.iloc[:, place].to_numpy(dtype=np.float64, na_value=np.nan)
        elif isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
            import pyarrow

            plain = pyarrow.array(given.iloc[:, place]).to_pandas().array
        else:
            continue
        frame = given.copy(deep=False) if frame is given else frame
        frame.isetitem(place, plain)
    return frame


def array_width(frame: pd.DataFrame) -> int:
    """The width of the array that `as_frame` made this table from, or 0 if it came as a table."""
    return int(frame.attrs.get(_FROM_ARRAY, 0))


def require_same_rows(frame: pd.DataFrame, labels: "pd.Index[Any]", what: str) -> None:
    """Refuse other labels than the table's. An array has none, and goes by position."""
    if _FROM_ARRAY not in frame.attrs:
        require_same_index(frame.index, labels, what)


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(data), index=None if any(map(np.ndim, data.values())) else [0])
    except ValueError as error:
        raise InputError(f"These columns do not make a table: {error}.") from None


def _from_array(data: Any) -> pd.DataFrame:
    if hasattr(data, "toarray"):  # sparse, as from a one-hot encoder
        data = data.toarray()
    if np.ndim(data) != 2:
        raise InputError(f"Expected a table with a row for each subject, not {data!r:.60}.")
    frame = pd.DataFrame(data, copy=False).infer_objects()
    frame.columns = pd.Index([f"x{k}" for k in range(frame.shape[1])])
    frame.attrs[_FROM_ARRAY] = frame.shape[1]
    return frame


def require_same_index(rows: "pd.Index[Any]", other: "pd.Index[Any]", what: str) -> None:
    if not rows.equals(other):
        raise InputError(
            f"The index of {what} differs from that of the other data, so their rows may not "
            "match. Align them, or pass plain arrays to match by position."
        )


def distinct_rows(frame: pd.DataFrame) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and which of those each row is."""
    # The added column lets a table with none be hashed.
    kinds = pd.factorize(pd.util.hash_pandas_object(frame.assign(_=0), index=False))[0]
    return np.unique(kinds, return_index=True)[1], kinds


def as_numbers(column: pd.Series) -> Floats:
    """Return a column as floats, NaN where missing, or name a cell that is no real number."""
    if pd.api.types.is_numeric_dtype(column.dtype) and column.dtype.kind != "c":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    codes, text = distinct_text(column)
    numbers, unread = _read(text)
    if column.dtype.kind == "m" or 0 < text.str.match(_DURATION).sum() == (text != "").sum():
        raise InputError(
            f"Column {column.name!r} holds durations. Turn them into numbers of one unit, with "
            f"curemix.follow_up(data, {column.name!r}, unit='days')."
        )
    if unread.any():
        # Among decimal commas or yes and no, another word is what kept the column from being read.
        truths = text.str.casefold().isin(YES | NO).to_numpy(dtype=bool)
        words = unread & ~_like_numbers(text) & ~truths
        kind, wanted = "numbers", "a plain number"
        if words.any() and truths.sum() > (~unread & (text != "")).sum():
            kind, wanted = "yes or no", "one of those"
        remedy = f"Write {wanted} there, or leave the cell empty if it is missing."
        refuse_cells(column, (words if words.any() else unread)[codes], kind, remedy)
    return numbers[codes]


def refuse_stray_words(column: pd.Series) -> None:
    """Refuse a text column that is mostly numbers, before it is taken for categories.

    A few codes that all recur, such as 1, 2, 3 and 4+, are categories and pass.
    """
    if not pd.api.types.is_string_dtype(column.dtype):
        return
    codes, text = distinct_text(column)
    like = _like_numbers(text)
    if not like.any():
        return
    numbers, unread = _read(text)
    counts = np.bincount(codes)
    measured = like.sum() > max(MOST_NUMERIC_CODES, (unread & ~like).sum())
    rare = counts[unread].sum() <= max(1, 0.05 * len(column)) < counts[~np.isnan(numbers)].sum()
    if measured or rare:
        as_numbers(column)


def distinct_text(column: pd.Series) -> tuple[Ints, pd.Series]:
    """Return each row's code, and the distinct values as trimmed text, empty where missing."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    text = pd.Series(values).astype("string").fillna("").str.strip()
    return codes, text.mask(text.isin(MISSING), "")


def name_cell(column: pd.Series, faulty: Bools) -> str:
    """Say where the first faulty cell is, by its index, and what it holds."""
    row = int(faulty.argmax())
    holds = "is empty" if column.isna().iloc[row] else f"has {str(column.iloc[row])[:60]!r}"
    return f"row {column.index[row]} {holds}"


def refuse_cells(column: pd.Series, faulty: Bools, wanted: str, remedy: str = "") -> None:
    """If any cell is faulty, name the first, with what the column should hold and the remedy."""
    if faulty.any():
        fault = f"Column {column.name!r} should hold {wanted}, but {name_cell(column, faulty)}."
        raise InputError(f"{fault} {remedy}".rstrip())


def refuse_gaps(column: pd.Series, wanted: str = "a value in every row") -> None:
    refuse_cells(column, column.isna().to_numpy(), wanted, "Fill it in.")


def _read(text: pd.Series) -> tuple[Floats, Bools]:
    plain = text.replace({"True": "1", "False": "0"})
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    return numbers, np.isnan(numbers) & (text != "").to_numpy(dtype=bool)


def _like_numbers(text: pd.Series) -> Bools:
    return text.str.fullmatch(NUMBER_LIKE).to_numpy(dtype=bool)


def match_column(name: str, columns: Iterable[str]) -> str:
    """Return the column of this name, or the only one that differs in case, spaces or "_"."""
    known = list(columns)
    if name in known:
        return name
    wanted = fold(name.replace("_", " "))
    alike = [column for column in known if fold(str(column).replace("_", " ")) == wanted]
    if len(alike) != 1:
        raise unknown("column", name, known)
    return alike[0]


def spelled_as(columns: Iterable[str]) -> Callable[[str], str]:
    """A function that renames another table's columns to these, up to case and spacing."""
    spellings = {fold(name): name for name in columns}
    return lambda name: spellings.get(fold(name), name)


def tidy(text: str) -> str:
    """Remove differences that nobody can see: extra spaces, and how an accent is stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold(text: str) -> str:
    """Give spellings that differ in letter case or spacing the same key."""
    return tidy(unicodedata.normalize("NFKC", text)).casefold()


def years_in(unit: str) -> float:
    return look_up("unit", unit, DAYS_IN) / DAYS_IN["years"]


def unit_named(column: str | None) -> str | None:
    """The unit that a time column's name gives, as ``os_months`` does."""
    words = re.findall("[a-z0-9]+", (column or "").casefold())
    # A second relapse is not in seconds.
    units = (word.removesuffix("s") + "s" for word in words if word != "second")
    return next((unit for unit in units if unit in DAYS_IN), None)
