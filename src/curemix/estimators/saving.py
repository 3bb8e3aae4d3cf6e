"""Saving a fitted model, and opening it again."""

import io
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from curemix.data.covariates import Covariates
from curemix.data.life_table import MatchedTable
from curemix.errors import InputError
from curemix.estimators.saved import archive
from curemix.estimators.saved.notation import Place, Record
from curemix.estimators.saved.schema import ARMS, AVERAGE, COMPETING, DOCUMENT
from curemix.models.average import AveragedCurves
from curemix.models.competing import CompetingCurves
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.joined import ArmCurves
from curemix.models.prediction import fitted_of
from curemix.models.specification import Specification
from curemix.models.summary import Summary
from curemix.models.training_data import StandIns, TrainingData
from curemix.options import Options
from curemix.writing import atomic_path

# A document of several fits is known by the field that holds them.
_FORMS = {"causes": COMPETING, "arms": ARMS, "averaged": AVERAGE}


def write_model(curves: FittedCurves, path: str | PathLike[str]) -> None:
    """Whole or not at all. What could not be opened again is refused now."""
    if any(one.drawn is not None for one in curves.members):
        raise InputError("A draw of the tail cannot be saved. Save the model, and draw again.")
    form, parts = _parts_of(curves)
    packed = io.BytesIO()
    try:
        archive.write(packed, form.convert(parts, Place(reading=False, path="", sizes={})))
        _read(packed)
    except InputError as error:
        raise InputError(f"Cannot save this model: {str(error).rstrip('.')}.") from error
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed.getbuffer())


def read_model(path: str | PathLike[str]) -> FittedCurves:
    try:
        with Path(path).expanduser().open("rb") as file:
            if file.read(2) != b"PK":
                raise InputError("it is not a saved curemix model")
            return _read(file)
    except OSError as error:
        raise InputError(f"Cannot open {str(path)!r}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"Cannot open {str(path)!r}: {str(error).rstrip('.')}.") from error


def _read(file: IO[bytes]) -> FittedCurves:
    try:
        content, start = archive.read(file), Place(reading=True, path="", sizes={})
        form = next((one for key, one in _FORMS.items() if key in content), DOCUMENT)
        return _curves_of(form.convert(content, start))
    except InputError:
        raise
    except Exception as error:  # zlib, JSON, NumPy and each class fail in ways of their own
        raise InputError(
            f"it is damaged or incomplete ({type(error).__name__}: {error!s:.100})"
        ) from error


def _parts_of(curves: FittedCurves, *, table: bool = True) -> tuple[Record, dict[str, Any]]:
    """The form of the document and its fields; without ``table``, less any life table."""

    def document(one: FittedModel) -> dict[str, Any]:
        data = (
            one.training
            if table
            else replace(one.training, roles=replace(one.training.roles, background=None))
        )
        return {"options": one.options, "models": [(one.encoder, one.fit)], "training": data}

    match curves:
        case CompetingCurves(causes=causes):
            each = [(event, document(one)) for event, one in causes.items()]
            return COMPETING, vars(curves) | {"causes": each}
        case ArmCurves(column=column, arms=arms, pooled=pooled):
            each = [(arm, document(one)) for arm, one in arms.items()]
            return ARMS, {"column": column, "pooled": [document(pooled)], "arms": each}
        case AveragedCurves(models=models, weights=weights, failed=failed):
            documents = [_parts_of(one, table=False)[1] for one in models.values()]
            averaged = [*zip(models, weights, documents, strict=True)]
            shared = curves.training.background
            return AVERAGE, {"averaged": averaged, "failed": failed, "background": shared}
    return DOCUMENT, document(fitted_of(curves))


def _curves_of(parts: dict[str, Any], table: MatchedTable | None = None) -> FittedCurves:
    if "causes" in parts:
        causes = {event: _model_of(one) for event, one in parts.pop("causes")}
        if not 2 <= len(causes) == len(parts["lifetime"]) - 1:
            raise ValueError("the lifetime shares are of other events")
        return CompetingCurves(causes, **parts)
    if "arms" in parts:
        arms = {arm: _model_of(one, table) for arm, one in parts["arms"]}
        pooled = _model_of(parts["pooled"][0], table)
        (factor,) = pooled.encoder.latency.design.factors
        if (factor.column, factor.levels) != (parts["column"], tuple(arms)):
            raise ValueError("the arms are not the column's levels")
        return ArmCurves(parts["column"], arms, pooled)
    if "averaged" in parts:
        models = {name: _curves_of(one, parts["background"]) for name, _, one in parts["averaged"]}
        weights = np.array([weight for _, weight, _ in parts["averaged"]], dtype=float)
        if len(models) != len(weights) or (weights < 0).any() or not np.isclose(weights.sum(), 1):
            raise ValueError("the weights are not one a model, adding up to 1")
        return AveragedCurves(models, weights, parts["failed"])
    return _model_of(parts, table)


def _model_of(parts: dict[str, Any], table: MatchedTable | None = None) -> FittedModel:
    ((encoder, fit),), training = parts["models"], parts["training"]
    if table is not None:
        training["roles"] = replace(training["roles"], background=table)
    if stand_ins := training["stand_ins"]:
        training["stand_ins"] = StandIns(**stand_ins)
    options = Specification.of(Options(**parts["options"]))
    model = FittedModel(options, encoder, fit, TrainingData(**training))
    _try_out(model)
    return model


def _try_out(model: FittedModel) -> None:
    """Use each part once, so that parts which do not fit together fail now and not later."""
    unknown = model.encoder.encode(pd.DataFrame(np.nan, [0], model.encoder.columns))
    incidence, latency, shape = map(np.zeros_like, unknown.matrices)
    average = Covariates(incidence, latency, shape)
    if len(model.training.fingerprint) != 1 + sum(len(part.scale) for part in model.encoder.parts):
        raise ValueError("the fingerprint is of other columns")
    with np.errstate(all="ignore"):
        model.fit.curves.of(average).log_survival(model.training.cells[None])
    list(Summary(model).blocks())
