"""Numbers written as text, with a decimal point or a decimal comma."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curemix.data.cells import MISSING

_GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"
_WRITTEN_WITH = {
    mark: (
        rf"^[-+−]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
    )
    for mark, grouping in _GROUPING.items()
}
_MISSING, _NULL = pa.array(MISSING), pa.scalar(None, pa.string())
_LARGEST_EXACT = 2**53


def present(cells: pa.Array) -> pa.Array:
    """Return cells without the spaces around them, and null where missing."""
    trimmed = pc.utf8_trim_whitespace(cells)
    missing = pc.is_in(trimmed, _MISSING)
    return pc.if_else(missing, _NULL, trimmed) if missing.true_count else trimmed


def number_readings(cells: pa.Array, decimal: str | None = None) -> dict[str, np.ndarray]:
    """Return a column's numbers by each decimal mark under which all its cells are numbers.

    If `decimal` is given, no other mark is tried. Missing cells are null. Codes, such as 007 or one
    of 20 digits, have no reading.
    """
    readings = {}
    marks = decimal or ".,"
    for mark in marks:
        # A failure is slow, so a long column is first tried on its start.
        promising = len(cells) <= 1000 or _read(cells[:100], mark) is not None
        if not promising or (numbers := _read(cells, mark)) is None:
            continue
        whole = not (np.floor(numbers) < numbers).any()
        exact = whole and (np.abs(numbers) < _LARGEST_EXACT).all()
        readings[mark] = numbers.astype(np.int64) if exact else numbers
        if whole and not pc.match_substring_regex(cells, "[^-0-9]").true_count:
            codes = pc.match_substring_regex(cells, "^0[0-9]").true_count
            too_long = (np.abs(numbers) >= _LARGEST_EXACT).any()
            return {} if codes or too_long else dict.fromkeys(marks, readings[mark])
    return readings


def _read(cells: pa.Array, mark: str) -> np.ndarray | None:
    plain = cells
    if mark == ",":
        plain = pc.replace_substring(pc.replace_substring(cells, ".", " "), ",", ".")
    if (numbers := _cast(plain)) is not None:
        return numbers
    full_width = pc.match_substring_regex(cells, "^[０-９．，－.,-]+$")
    if full_width.true_count:
        cells = pc.if_else(full_width, pc.utf8_normalize(cells, "NFKC"), cells)
    if pc.match_substring_regex(cells, _WRITTEN_WITH[mark]).false_count:
        return None
    ungrouped = pc.replace_substring_regex(cells, f"[{_GROUPING[mark]}{_SPACES}]", "")
    return _cast(pc.replace_substring(pc.replace_substring(ungrouped, mark, "."), "−", "-"))


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
