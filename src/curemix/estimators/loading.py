"""Opening a saved model of any kind."""

from os import PathLike
from typing import Any

from curemix.estimators.combined import model_of
from curemix.estimators.saved.archive import read_model


def load(path: str | PathLike[str]) -> Any:
    """Open a model that ``save`` or ``curemix fit -o`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    CureModel, CompetingEvents, or an average of models
        Fitted, with the parameters that it was fitted with.

    Raises
    ------
    InputError
        If the file is missing, damaged, no saved model, or from a newer version of curemix.
    """
    return model_of(read_model(path))
