"""The ROC curve for cure status, with each censored row's status taken from the model itself."""

from typing import Any

import numpy as np
import pandas as pd

from curemix.data.paths import Paths
from curemix.errors import InputError
from curemix.metrics.horizon_scores import roc_rates
from curemix.metrics.scored_rows import one_event, require_right_censored


def imputed_roc(model: Any, data: Any, y: Any = None, **outcome: Any) -> pd.DataFrame:
    """How well the probability of being uncured separates the uncured, as the model imputes them.

    A censored row counts as uncured with the probability w that the model gives it, and as cured
    with 1 − w. That is the limit of drawing its status many times. The model grades itself here,
    so a flexible one looks good even on noise: never rank models by it.

    Parameters
    ----------
    model : CureModel
    data, y, **outcome
        As in `brier_score`.

    Returns
    -------
    DataFrame
        ``false_positive_rate`` and ``true_positive_rate`` from (0, 0) to (1, 1), where rows whose
        probability of being uncured is at least ``threshold`` are called uncured.
    """
    model, frame = one_event(model, data)
    sample = model.sample(frame, y, **outcome)
    rows = sample.outcome
    require_right_censored(rows, "The imputed ROC curve", allowed=("entry", "upper"))
    cured = (
        model.predict_cure(Paths(sample.frame, sample.history), given=rows.time).to_numpy()
        * ~rows.event
    )
    cures = model.predict_cure(sample.frame).to_numpy()
    if (rates := roc_rates(cures, cured * rows.weights, (1 - cured) * rows.weights)) is None:
        raise InputError("The imputed ROC curve needs both cured and uncured subjects.")
    columns = {"false_positive_rate": rates[0], "true_positive_rate": rates[1]}
    return pd.DataFrame({"threshold": np.append(np.inf, 1 - np.unique(cures)), **columns})


def imputed_auc(model: Any, data: Any, y: Any = None, **outcome: Any) -> float:
    """The area under `imputed_roc`. The model grades itself, so never rank models by it."""
    curve = imputed_roc(model, data, y, **outcome)
    return float(np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"]))
