"""Files whose columns have types of their own: Parquet, SAS, Stata and SPSS."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from curemix.data.frames import as_frame
from curemix.data.size_limits import refuse_large_table
from curemix.errors import listing, notify

STATISTICAL_READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}
# pyreadstat knows a date's format only by its full spelling, and not by how it starts.
_DAYS = re.compile(r"%-?t?d.*|(DATE|DDMMYY|MMDDYY|YYMMDD|MONYY|WORDDATE|WEEKDATE)[A-Z]?[0-9]*")
_MOMENTS = re.compile(r"%-?t[cC].*|DATETIME[0-9.]*")
_STATA_PERIODS_A_YEAR = {"%tw": 52, "%tm": 12, "%tq": 4, "%th": 2}


class ValueLabels(dict[str, dict[object, str]]):
    """Each labelled column's codes and their labels, kept in a frame's `attrs`."""

    def __deepcopy__(self, memo: object) -> "ValueLabels":
        # pandas deep-copies attrs whenever a column is taken, which is slow in a wide table.
        return self


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file, with a named index as a column."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        refuse_large_table(file.metadata.num_rows, file.metadata.num_columns)
        frame = as_frame(file.read().to_pandas(date_as_object=False))
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def read_statistical(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read a SAS, Stata or SPSS file, with labelled codes as categories."""
    import pyreadstat

    read = getattr(pyreadstat, STATISTICAL_READERS[path.suffix.lower()])
    _, about = read(str(path), encoding=encoding, metadataonly=True)
    refuse_large_table(about.number_rows or 0, about.number_columns)
    formats = {name: shown for name, shown in about.original_variable_types.items() if shown}
    frame: pd.DataFrame = read(
        str(path),
        encoding=encoding,
        dates_as_pandas_datetime=True,
        extra_date_formats=list(filter(_DAYS.fullmatch, formats.values())),
        extra_datetime_formats=list(filter(_MOMENTS.fullmatch, formats.values())),
    )[0]
    for name, shown in formats.items():
        if periods := _STATA_PERIODS_A_YEAR.get(shown.replace("-", "")[:3]):
            frame[name] = _first_days(frame[name].to_numpy(float, na_value=np.nan), periods)
    for name, labels in about.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    frame.attrs["value_labels"] = ValueLabels(about.variable_value_labels)
    return frame


def _first_days(counts: np.ndarray, periods: int) -> np.ndarray:
    """Date Stata's periods since 1960. Its weeks start again with each year."""
    years, within = np.divmod(counts, periods)
    months, days = (
        (0 * within, 7 * within) if periods == 52 else (within * 12 / periods, 0 * within)
    )
    first = np.datetime64("1960-01") + (12 * years + months).astype("timedelta64[M]")
    return np.asarray(first + days.astype("timedelta64[D]"), dtype="datetime64[us]")


def _labelled(column: pd.Series, labels: dict[object, str]) -> pd.Series:
    codes = sorted(column.dropna().unique().tolist())
    # A 0/1 column can serve as the event, whatever label a missing code such as 9 has.
    if set(codes) <= {0, 1} and 2 not in labels:
        return column
    used = [code for code in codes if code in labels]
    if len(used) == len(codes):
        levels = list(dict.fromkeys(labels[code] for code in codes))
        return column.map(labels).astype(pd.CategoricalDtype(levels))
    if used:
        notify(
            f"Column {column.name!r} keeps its codes, as only some have labels: "
            f"{listing(f'{code} = {labels[code]}' for code in used)}."
        )
    return column
