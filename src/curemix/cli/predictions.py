"""What ``--competing``, ``--explain`` and ``--monotone`` change in ``fit`` and ``predict``."""

from collections.abc import Sequence
from itertools import chain, product
from typing import Any

import pandas as pd

import curemix as cm
from curemix.cli.files import formula_columns
from curemix.cli.options import names_in
from curemix.data.columns import match_column
from curemix.data.paths import Paths
from curemix.errors import InputError
from curemix.estimators.competing_events import CompetingEvents, with_lifetime, without_cure
from curemix.estimators.cure_model import CureModel
from curemix.inference.bootstrap import CompetingBootstrap
from curemix.models.competing import competing_of


def joined(model: CureModel, event: Any, others: Sequence[Any]) -> CompetingEvents:
    """The others have no cure, and the same latency."""
    if event in others:
        raise InputError(f"{event!r} is the event itself, so it cannot be --competing too.")
    return CompetingEvents({event: model} | dict.fromkeys(others, without_cure(model)))


def with_limits(
    model: CompetingEvents, frame: pd.DataFrame, replicates: CompetingBootstrap
) -> CompetingEvents:
    curves = competing_of(model)
    return model.of(with_lifetime(curves, curves.sample(frame), replicates))


def predictions(
    model: CompetingEvents, rows: Paths, times: list[float], given: Any
) -> pd.DataFrame:
    results = model.predict_lifetime(rows, given=given).add_prefix("lifetime_")
    if times:
        shares = model.predict_cumulative_incidence(rows, times, given=given)
        names = [f"{event}_{time:.12g}" for event in model.models for time in times]
        results[names] = shares.to_numpy()
    return results.rename(columns={"lifetime_no event": "lifetime_no_event"})


def contributions(
    model: Any, rows: Paths, times: list[float], causes: list[Any], background: pd.DataFrame | None
) -> pd.DataFrame:
    """Columns like ``cure[age]``, ``risk_5[age]``, or for a competing event ``death_5[age]``."""
    tables = []
    risk = "net_risk" if model.training.is_relative else "risk"
    ever = [None] if model.has_cure or len(model.events) > 1 or not times else []
    for cause, time in product(
        causes or (model.events if len(model.events) > 1 else [None]), [*ever, *times]
    ):
        found = cm.explain(model, rows, time, cause=cause, background=background)
        if time is None:
            name = "cure" if cause is None else f"lifetime_{cause}"
        else:
            name = f"{risk if cause is None else cause}_{time:.12g}"
        if time is not None and cause is None:  # the other totals are among the predictions
            tables.append(found.sum(axis="columns", skipna=False).to_frame(name))
        tables.append(found.add_prefix(f"{name}[").add_suffix("]"))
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
