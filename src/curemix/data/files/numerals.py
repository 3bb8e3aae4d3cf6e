"""Numbers written as text, with a decimal point or a decimal comma."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"
_WRITTEN_WITH = {
    mark: re.compile(
        rf"^[-+−]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
    )
    for mark, grouping in _GROUPING.items()
}
_FIRST_CELLS = 8
_LARGEST_EXACT = 2**53


def number_readings(cells: pa.Array) -> dict[str, np.ndarray]:
    """Return a column's numbers by each decimal mark under which all its cells are numbers.

    Missing cells are null. Codes such as 007 are no numbers, and have no reading.
    """
    first = cells.drop_null()[:_FIRST_CELLS].to_pylist()
    readings = {}
    for mark, pattern in _WRITTEN_WITH.items():
        if all(pattern.match(cell) or "inf" in cell.lower() for cell in first):
            numbers = _read(cells, mark)
            if numbers is None:
                continue
            if _whole(numbers) and not _any_match(cells, "[^-0-9]"):
                return _whole_readings(cells, numbers)
            readings[mark] = numbers
    return {
        mark: numbers.astype(np.int64) if _whole(numbers) and _exact(numbers) else numbers
        for mark, numbers in readings.items()
    }


def _read(cells: pa.Array, mark: str) -> np.ndarray | None:
    plain = cells if mark == "." else _swap_marks(cells)
    # A cast that fails is slow, so a long column is tried on its start.
    promising = len(plain) <= 1000 or _cast(plain[:1000]) is not None
    if promising and (numbers := _cast(plain)) is not None:
        return numbers
    if pc.match_substring_regex(cells, _WRITTEN_WITH[mark].pattern).false_count:
        return None
    ungrouped = pc.replace_substring_regex(cells, f"[{_GROUPING[mark]}{_SPACES}]", "")
    return _cast(pc.replace_substring(pc.replace_substring(ungrouped, mark, "."), "−", "-"))


def _swap_marks(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(pc.replace_substring(cells, ".", " "), ",", ".")


def _cast(cells: pa.Array) -> np.ndarray | None:
    try:
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _whole_readings(cells: pa.Array, numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Read plain digits, unless a leading zero or their length shows them to be codes."""
    if _any_match(cells, "^0[0-9]") or (np.abs(numbers) >= _LARGEST_EXACT).any():
        return {}
    return dict.fromkeys(_GROUPING, numbers if cells.null_count else numbers.astype(np.int64))


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(cells, pattern).true_count)


def _whole(numbers: np.ndarray) -> bool:
    return not (np.floor(numbers) < numbers).any()


def _exact(numbers: np.ndarray) -> bool:
    return bool((np.abs(numbers) < _LARGEST_EXACT).all())
