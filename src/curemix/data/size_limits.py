"""The most that curemix accepts, set well above what studies bring."""

from curemix.errors import InputError

MAX_FILE_BYTES = 2 * 10**9
MAX_COLUMNS = 100_000
MAX_CELLS = 500_000_000
MAX_MATRIX_CELLS = 10**9
MAX_LEVELS = 1000
MAX_EXPANSION = 100_000  # products formed by : * / and ** in one formula
MAX_ORDER = 8  # variables in one interaction


def refuse_large_file(size: int) -> None:
    """Refuse a file of more bytes than the limit."""
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"The file holds {size / 1e9:.1f} GB, and the limit is {MAX_FILE_BYTES / 1e9:g} GB. "
            "Save only the columns that the analysis needs."
        )


def refuse_large_table(rows: int, columns: int) -> None:
    """Refuse a table of more columns or cells than the limits."""
    if columns > MAX_COLUMNS:
        raise InputError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"The table has {rows:,} rows of {columns:,} columns, "
            f"and the limit is {MAX_CELLS:,} cells."
        )
