"""The most that curemix accepts, set well above what studies bring."""

MAX_FILE_BYTES = 4 * 10**9
MAX_COLUMNS = 100_000
MAX_LEVELS = 1000
