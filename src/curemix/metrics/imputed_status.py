"""The ROC curve for cure status, with each censored row's status taken from the model itself."""

from typing import Any

import numpy as np
import pandas as pd

from curemix.errors import InputError
from curemix.metrics.judged_sample import require_right_censored, unwrap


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
    model, frame = unwrap(model, data)
    sample = model.sample(frame, y, **outcome)
    rows = sample.outcome
    require_right_censored(rows, "The imputed ROC curve", allowed=("entry", "upper"))
    cured = model.predict_cure(sample.frame, given=rows.time).to_numpy() * ~rows.event
    cures, rank = np.unique(model.predict_cure(sample.frame).to_numpy(), return_inverse=True)
    rates = {}
    for name, share in (("false_positive_rate", cured), ("true_positive_rate", 1 - cured)):
        total = np.append(0.0, np.cumsum(np.bincount(rank, share * rows.weights)))
        if not total[-1] > 0:
            raise InputError("The imputed ROC curve needs both cured and uncured subjects.")
        rates[name] = total / total[-1]
    return pd.DataFrame({"threshold": np.append(np.inf, 1 - cures), **rates})


def imputed_auc(model: Any, data: Any, y: Any = None, **outcome: Any) -> float:
    """The area under `imputed_roc`. The model grades itself, so never rank models by it."""
    curve = imputed_roc(model, data, y, **outcome)
    heights = curve["true_positive_rate"].to_numpy()
    return float(np.diff(curve["false_positive_rate"]) @ (heights[1:] + heights[:-1]) / 2)
