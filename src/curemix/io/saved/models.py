"""Saving a fitted model, and opening it again."""

import io
from os import PathLike
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from curemix.data.covariates import Covariates
from curemix.errors import InputError
from curemix.io.saved import archive, codec
from curemix.io.writing import atomic_path
from curemix.model import CureModel
from curemix.model.estimator import as_estimator
from curemix.model.fitted import FittedModel, fitted_of

_PARTS = ("options", "encoder", "fit", "data")


def save(model: CureModel, path: str | PathLike[str]) -> None:
    """Write a fitted model, whole or not at all. What `load` could not open is refused now."""
    members: dict[str, bytes] = {}
    packed = io.BytesIO()
    try:
        content = {part: codec.encode(getattr(fitted_of(model), part), members) for part in _PARTS}
        archive.write(packed, content, members)
        _read(packed)
    except InputError as error:
        raise InputError(f"Cannot save this model: {str(error).rstrip('.')}.") from error
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed.getbuffer())


def load(path: str | PathLike[str]) -> CureModel:
    """Open a model that `CureModel.save` or ``curemix fit -o`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    CureModel
        Fitted, with the parameters that it was fitted with.

    Raises
    ------
    InputError
        If the file is missing, damaged, no saved model, or from a newer version of curemix.
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            if file.read(2) != b"PK":
                raise InputError("it is not a saved curemix model")
            return _read(file)
    except OSError as error:
        raise InputError(f"Cannot open {str(path)!r}: {error.strerror}.") from error
    except InputError as error:
        raise InputError(f"Cannot open {str(path)!r}: {str(error).rstrip('.')}.") from error


def _read(file: IO[bytes]) -> CureModel:
    try:
        content, members = archive.read(file)
        fitted = FittedModel(*(codec.decode(content[part], members) for part in _PARTS))
        model = as_estimator(fitted)
        _try_out(model)
    except InputError:
        raise
    except Exception as error:  # zlib, JSON, NumPy and each class fail in ways of their own
        raise InputError(
            f"it is damaged or incomplete ({type(error).__name__}: {error!s:.100})"
        ) from error
    return model


def _try_out(model: CureModel) -> None:
    """Use each part once, so that parts which do not fit together fail now and not later."""
    nobody = model.encoder_.encode(pd.DataFrame(columns=model.encoder_.columns, dtype=float))
    average = Covariates(*(np.zeros((1, matrix.shape[1])) for matrix in vars(nobody).values()))
    with np.errstate(all="ignore"):
        model.fit_.curves.of(average).log_survival(model.data_.cells[None])
    list(model.summary().blocks())
