"""Numbers from a column of any type."""

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats, Ints
from curemix.errors import InputError

MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
YES = {"yes", "true", "ja", "wahr", "oui", "vrai", "sí", "si"}
NO = {"no", "false", "nein", "falsch", "non", "faux"}
# Meant as a number, though perhaps not readable as one: 1.234,5 or <5 or 12%.
NUMBER_LIKE = r"[-+−<>≤≥~($€£ ]*[.,]?[0-9][0-9.,' ]*(?:[eE][-+]?[0-9]+)?[-%)€ ]*"
_DURATION = r"-?[0-9]+ days?\b.*|[0-9]+:[0-9]{2}:[0-9]{2}"
_FEW_LEVELS = 10


def as_numbers(column: pd.Series) -> Floats:
    """Return a column as floats, NaN where missing, or name a cell that is no number."""
    if pd.api.types.is_numeric_dtype(column.dtype):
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
        cell = name_cell(column, (words if words.any() else unread)[codes])
        raise InputError(
            f"Column {column.name!r} should hold {kind}, but {cell}. "
            f"Write {wanted} there, or leave the cell empty if it is missing."
        )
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
    measured = like.sum() > max(_FEW_LEVELS, (unread & ~like).sum())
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
    return f"row {column.index[row]} has {str(column.iloc[row])[:60]!r}"


def _read(text: pd.Series) -> tuple[Floats, Bools]:
    plain = text.replace({"True": "1", "False": "0"})
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    return numbers, np.isnan(numbers) & (text != "").to_numpy(dtype=bool)


def _like_numbers(text: pd.Series) -> Bools:
    return text.str.fullmatch(NUMBER_LIKE).to_numpy(dtype=bool)
