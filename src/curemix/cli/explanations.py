"""``predict --explain``, and ``fit --monotone``."""

from itertools import chain
from typing import Any

import pandas as pd

import curemix as cm
from curemix.cli.files import formula_columns
from curemix.cli.options import names_in
from curemix.data.column_names import match_column
from curemix.data.paths import Paths
from curemix.errors import InputError


def contributions(
    model: Any, rows: Paths, times: list[float], background: pd.DataFrame | None
) -> pd.DataFrame:
    """Columns such as ``cure[age]``, and for each time ``risk_5`` and ``risk_5[age]``."""
    tables = []
    if model.has_cure or not times:
        found = cm.explain(model, rows, background=background)
        tables.append(found.rename(columns="cure[{}]".format))
    for time in times:
        name = f"{'net_' if model.training.is_relative else ''}risk_{time:.12g}"
        found = cm.explain(model, rows, time, background=background)
        total = found.sum(axis="columns", skipna=False).to_frame(name)
        tables += [total, found.add_prefix(f"{name}[").add_suffix("]")]
    return pd.concat(tables, axis="columns")


def hold_monotone(model: Any, text: str) -> None:
    """Give the constraints to the model's boosted trees."""
    formulas = {"learner": model.incidence, "latency_learner": model.latency}
    boosted = {
        part: formula_columns(formula)
        for part, formula in formulas.items()
        if getattr(model, part) == "xgboost"
    }
    if not boosted:
        raise InputError(
            "--monotone is for boosted trees: give --learner xgboost or --latency-learner xgboost."
        )
    directions = _directions(text, [*dict.fromkeys(chain(*boosted.values()))])
    for part, columns in boosted.items():
        own = {name: sign for name, sign in directions.items() if name in columns}
        model.set_params(**{part: cm.learners.XGBoost(monotone=own)})


def _directions(text: str, columns: list[str]) -> dict[str, int]:
    """From a list such as ``income=-1,debt=1``."""
    pairs = [cell.rpartition("=")[::2] for cell in names_in(text)]
    if not pairs or not all(name and sign.strip() in ("1", "+1", "-1") for name, sign in pairs):
        raise InputError(
            "--monotone gives each column 1 if the risk rises with it, or -1 if it falls, as in "
            f"income=-1,debt=1; not {text!r}."
        )
    return {match_column(name.strip(), columns): int(sign) for name, sign in pairs}
