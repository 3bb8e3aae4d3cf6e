"""Saving a fitted model, and opening it again."""

import io
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import IO

import numpy as np
import pandas as pd

from curemix.data.covariates import Covariates
from curemix.errors import InputError
from curemix.io.saved import archive
from curemix.io.saved.notation import Place
from curemix.io.saved.schema import DOCUMENT
from curemix.io.writing import atomic_path
from curemix.model.fitted import FittedModel
from curemix.model.late_events import LateEvents
from curemix.model.options import Options
from curemix.model.summary import Summary
from curemix.model.training_data import TrainingData


def write_model(model: FittedModel, path: str | PathLike[str]) -> None:
    """Whole or not at all. What could not be opened again is refused now."""
    parts = {
        "options": model.options,
        "models": [(model.encoder, model.fit)],
        "training": model.data,
    }
    packed = io.BytesIO()
    try:
        archive.write(packed, DOCUMENT.convert(parts, Place(reading=False, path="", sizes={})))
        _read(packed)
    except InputError as error:
        raise InputError(f"Cannot save this model: {str(error).rstrip('.')}.") from error
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed.getbuffer())


def read_model(path: str | PathLike[str]) -> FittedModel:
    try:
        with Path(path).expanduser().open("rb") as file:
            if file.read(2) != b"PK":
                raise InputError("it is not a saved curemix model")
            return _read(file)
    except OSError as error:
        raise InputError(f"Cannot open {str(path)!r}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"Cannot open {str(path)!r}: {str(error).rstrip('.')}.") from error


def _read(file: IO[bytes]) -> FittedModel:
    try:
        parts = DOCUMENT.convert(archive.read(file), Place(reading=True, path="", sizes={}))
        ((encoder, fit),), training = parts["models"], parts["training"]
        if late := training["late_events"]:
            training["late_events"] = LateEvents(**late)
        options = Options.of(SimpleNamespace(**parts["options"]))
        model = FittedModel(options, encoder, fit, TrainingData(**training))
        _try_out(model)
    except InputError:
        raise
    except Exception as error:  # zlib, JSON, NumPy and each class fail in ways of their own
        raise InputError(
            f"it is damaged or incomplete ({type(error).__name__}: {error!s:.100})"
        ) from error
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
