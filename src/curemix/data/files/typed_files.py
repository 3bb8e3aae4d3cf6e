"""Files whose columns have types of their own: Parquet, SAS, Stata and SPSS."""

from pathlib import Path

import pandas as pd

from curemix.data.files.notices import notify
from curemix.data.limits import refuse_large_table
from curemix.errors import listing

STATISTICAL_READERS = {
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
}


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
        frame: pd.DataFrame = file.read().to_pandas(date_as_object=False)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def read_statistical(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read a SAS, Stata or SPSS file, with labelled codes as categories."""
    import pyreadstat

    read = getattr(pyreadstat, STATISTICAL_READERS[path.suffix.lower()])
    _, about = read(str(path), encoding=encoding, metadataonly=True)
    refuse_large_table(about.number_rows or 0, about.number_columns)
    frame: pd.DataFrame = read(str(path), encoding=encoding, dates_as_pandas_datetime=True)[0]
    for name, labels in about.variable_value_labels.items():
        frame[name] = _labelled(frame[name], labels)
    frame.attrs["value_labels"] = ValueLabels(about.variable_value_labels)
    return frame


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
