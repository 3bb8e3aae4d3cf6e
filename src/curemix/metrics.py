"""Scores, residuals and checks of a fitted model, all allowing for censoring."""

from curemix.validation.calibration import calibration_table, proportional_hazards_test, residuals
from curemix.validation.scores import (
    auc,
    brier_score,
    concordance,
    imputed_auc,
    imputed_roc,
    integrated_brier_score,
    log_score,
    scorer,
)

__all__ = [
    "auc",
    "brier_score",
    "calibration_table",
    "concordance",
    "imputed_auc",
    "imputed_roc",
    "integrated_brier_score",
    "log_score",
    "proportional_hazards_test",
    "residuals",
    "scorer",
]
