"""Columns of words: yes or no, and categories spelled in several ways."""

import re
import unicodedata

import numpy as np
import pandas as pd

from curemix.data.cells import MISSING, NO, YES
from curemix.data.column_names import fold
from curemix.data.size_limits import MAX_LEVELS
from curemix.errors import listing, notify

_ABBREVIATION = re.compile(r"(?![IVX]+[ABC]?$)[A-Z]{2,3}")
KEEP_AS_TYPED = "To keep a column as typed, name it in text=."


def read_words(column: pd.Series, na_is_missing: bool) -> pd.Series:
    """Return trimmed text as booleans, or with one spelling for each category.

    `na_is_missing` says that the file's numbers use NA for a missing value.
    """
    present = column.mask(column.isin(MISSING))
    counts = present.value_counts()
    if len(counts) > MAX_LEVELS:
        return present
    keys = {spelling: fold(spelling).removesuffix(".") for spelling in map(str, counts.index)}
    levels = set(keys.values())
    # Alone, F may be a sex and N a node status.
    initials = len(levels) > 1 and (levels <= {"t", "f"} or levels <= {"yes", "no", "y", "n"})
    if levels <= YES | NO or initials:
        truth = present.isin([word for word, key in keys.items() if key in YES | {"y", "t"}])
        return truth.astype("boolean").mask(present.isna()) if present.hasnans else truth
    if not na_is_missing and (column == "NA").any():
        if any(map(_ABBREVIATION.fullmatch, keys)):
            notify(
                f"In column {column.name!r}, 'NA' is kept as a category, like {listing(keys, 3)}. "
                "If it means missing, empty those cells."
            )
            present = present.mask(column == "NA", "NA")
        else:
            notify(f"In column {column.name!r}, 'NA' is taken as missing. {KEEP_AS_TYPED}")
    # Case is all that tells genotypes (AA, Aa, aa) apart, and it may matter in identifiers.
    if not 1 < len(levels) <= np.sum(counts) / 2:
        keys = {spelling: _composed(spelling) for spelling in keys}
    return _merge_spellings(present, keys)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _merge_spellings(column: pd.Series, keys: dict[str, str]) -> pd.Series:
    """Replace each spelling by the commonest that has its key. The commonest come first."""
    usual: dict[str, str] = {}
    for spelling, key in keys.items():
        usual.setdefault(key, _composed(spelling))
    changes = {spelling: usual[key] for spelling, key in keys.items() if spelling != usual[key]}
    visible = [f"{old!r} as {new!r}" for old, new in changes.items() if _composed(old) != new]
    if visible:
        more = ", and more" if len(visible) > 5 else ""
        notify(f"In column {column.name!r}, read {', '.join(visible[:5])}{more}. {KEEP_AS_TYPED}")
    return column.mask(column.isin(changes), column.map(changes)) if changes else column
