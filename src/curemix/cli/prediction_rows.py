"""Matching a new file to a saved model, and its predictions to the file's own rows."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from curemix.analysis.identifiers import labels_each_row, named_as_identifier
from curemix.cli import files
from curemix.cli.options import FileOptions
from curemix.cli.terminal import warn
from curemix.data.cells import MISSING
from curemix.data.column_names import fold, match_column
from curemix.data.missing import IMPUTE
from curemix.data.outliers import warn_of_far_values
from curemix.errors import CuremixWarning, InputError, listing
from curemix.model.fitted_curves import FittedCurves
from curemix.model.preparation_notes import stand_ins


def read(
    path: Path, options: FileOptions, model: FittedCurves, ids: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows as the model spells them, and their identifiers exactly as the file does."""
    levels = {name: known for one in _parts(model) for name, known in one.design.categories}
    # A category such as NA would be taken for a missing value.
    frame = files.read(path, options, [n for n in levels if not set(levels[n]).isdisjoint(MISSING)])
    try:
        rows = files.respell(frame, [*model.columns_read, *_path_columns(frame, model)])
    except InputError as error:
        raise InputError(f"The model needs {listing(model.columns_read, 20)}. {error}") from None
    own = dict(zip(rows.columns, frame.columns, strict=True))
    ids = [match_column(name, frame.columns) for name in ids]
    ids = list(dict.fromkeys(ids or [own[name] for name in _identifiers(rows, model)]))
    # Alone in a small file, categories such as 01 or yes were taken for numbers or truths.
    retyped = [
        name
        for name, known in levels.items()
        if rows[name].dtype.kind not in "OM" and all(isinstance(level, str) for level in known)
    ]
    if ids or retyped:
        with warnings.catch_warnings(action="ignore", category=CuremixWarning):
            frame = files.read(path, options, [*ids, *(own[name] for name in retyped)])
    for name, known in levels.items():
        cells = frame[own[name]].mask(rows[name].isna()) if name in retyped else rows[name]
        rows[name] = _as_known(cells, known)
    return rows, frame[ids] if ids else frame.index.to_frame(name="row")


def cautions(rows: pd.DataFrame, model: FittedCurves) -> list[str]:
    warn_of_far_values(rows, model.encoders, model.training.roles)
    return [*dict.fromkeys(one for part in _parts(model) for one in stand_ins(part.design, rows))]


def time_or_column(typed: str, rows: pd.DataFrame) -> float | str:
    try:
        return float(typed)
    except ValueError:
        return match_column(typed, rows.columns)


def labelled(results: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    if gaps := results.isna().any(axis="columns").sum():
        first = results.index[results.isna().any(axis="columns")][0]
        warn(
            f"{gaps:,} of {len(results):,} rows lack a value that a prediction needs, and have "
            f"empty cells. The first is row {first}. {IMPUTE}"
        )
    return labels.loc[results.index].join(results, rsuffix="_predicted")


def _path_columns(frame: pd.DataFrame, model: FittedCurves) -> list[str]:
    """Those of the fit's subject, start and stop that the file has, in any spelling."""
    roles, present = dict(model.training.roles.columns), {fold(name) for name in frame.columns}
    names = [roles.get(role) for role in ("subject", "entry", "time") if "subject" in roles]
    return [name for name in names if name is not None and fold(name) in present]


def _parts(model: FittedCurves) -> list[Any]:
    return [part for one in model.encoders for part in one.parts]


def _identifiers(rows: pd.DataFrame, model: FittedCurves) -> list[str]:
    """Unused columns that are named as identifiers, or whose values tell the rows apart."""
    used = {*model.columns_read, *model.training.roles.names}
    if (subject := dict(model.training.roles.columns).get("subject")) in rows.columns:
        return [str(subject)]
    unused = [name for name in rows.columns if name not in used]
    return [name for name in unused if named_as_identifier(name) or labels_each_row(rows[name])]


def _as_known(cells: "pd.Series[Any]", levels: tuple[object, ...]) -> "pd.Series[Any]":
    """Respell a category that differs from just one of the model's in case and spaces alone."""
    by_key: dict[str, list[object]] = {}
    for level in levels:
        by_key.setdefault(fold(str(level)), []).append(level)
    alike = {cell: by_key.get(fold(str(cell)), []) for cell in cells.dropna().unique()}
    spellings = {cell: known[0] if len(known) == 1 else cell for cell, known in alike.items()}
    absent = [cell for cell in alike if str(cell).strip() in MISSING and not alike[cell]]
    return cells.astype(object).mask(cells.isin(absent)).map(spellings)
