"""Saving a fitted model, and opening it again."""

import io
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pandas as pd

from curemix.data.covariates import Covariates
from curemix.errors import InputError
from curemix.io.saved import archive
from curemix.io.saved.notation import Place
from curemix.io.saved.schema import COMPETING, DOCUMENT
from curemix.io.writing import atomic_path
from curemix.model.competing_curves import CompetingCurves
from curemix.model.fitted import FittedModel
from curemix.model.fitted_curves import FittedCurves
from curemix.model.late_events import LateEvents
from curemix.model.options import Options
from curemix.model.summary import Summary
from curemix.model.training_data import TrainingData


def write_model(curves: FittedCurves, path: str | PathLike[str]) -> None:
    """Whole or not at all. What could not be opened again is refused now."""
    each = [
        {"options": one.options, "models": [(one.encoder, one.fit)], "training": one.data}
        for one in curves.members
    ]
    form, parts = DOCUMENT, each[0]
    if curves.events:
        form, parts = COMPETING, vars(curves) | {"causes": [*zip(curves.events, each, strict=True)]}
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
        if "causes" not in content:
            return _model_of(DOCUMENT.convert(content, start))
        parts = COMPETING.convert(content, start)
        causes = {event: _model_of(one) for event, one in parts.pop("causes")}
        if not 2 <= len(causes) == len(parts["lifetime"]) - 1:
            raise ValueError("the lifetime shares are of other events")
        return CompetingCurves(causes, **parts)
    except InputError:
        raise
    except Exception as error:  # zlib, JSON, NumPy and each class fail in ways of their own
        raise InputError(
            f"it is damaged or incomplete ({type(error).__name__}: {error!s:.100})"
        ) from error


def _model_of(parts: dict[str, Any]) -> FittedModel:
    ((encoder, fit),), training = parts["models"], parts["training"]
    if late := training["late_events"]:
        training["late_events"] = LateEvents(**late)
    options = Options.of(SimpleNamespace(**parts["options"]))
    model = FittedModel(options, encoder, fit, TrainingData(**training))
    _try_out(model)
    return model


def _try_out(model: FittedModel) -> None:
    """Use each part once, so that parts which do not fit together fail now and not later."""
    unknown = model.encoder.encode(pd.DataFrame(np.nan, [0], model.encoder.columns))
    incidence, latency, shape = map(np.zeros_like, unknown.matrices)
    average = Covariates(incidence, latency, shape)
    if len(model.data.fingerprint) != 1 + sum(len(part.scale) for part in model.encoder.parts):
        raise ValueError("the fingerprint is of other columns")
    with np.errstate(all="ignore"):
        model.fit.curves.of(average).log_survival(model.data.cells[None])
    list(Summary(model).blocks())
