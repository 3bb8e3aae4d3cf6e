"""Numbers from a column of any type."""

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.errors import InputError

MISSING = ("", ".", "na", "n/a", "nan", "null", "#n/a")


def as_numbers(column: pd.Series) -> Floats:
    """Return a column as floats, NaN where missing, or name the first cell that is no number."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    numbers, words = _split(column)
    if words.any():
        row = int(words.argmax())
        raise InputError(
            f"Column {column.name!r} should hold numbers, but row {row + 1} has "
            f"{str(column.iloc[row])!r}. Correct it, or leave the cell empty if it is missing."
        )
    return numbers


def refuse_stray_words(column: pd.Series) -> None:
    """Refuse a text column that is mostly numbers, before it is taken for categories."""
    if pd.api.types.is_numeric_dtype(column.dtype) or column.dtype == "category":
        return
    numbers, words = _split(column)
    if words.any() and np.isfinite(numbers).sum() > 4 * words.sum():
        as_numbers(column)


def _split(column: pd.Series) -> tuple[Floats, np.ndarray]:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    text = pd.Series(values).astype("string").fillna("").str.strip().str.lower()
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    words = np.isnan(numbers) & ~text.isin(MISSING).to_numpy()
    return numbers[codes], words[codes]
