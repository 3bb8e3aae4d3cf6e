"""Scores, residuals and checks of a fitted model, all allowing for censoring."""

from curemix.metrics.calibration_table import calibration_table
from curemix.metrics.imputed_status import imputed_auc, imputed_roc
from curemix.metrics.residual_checks import proportional_hazards_test, residuals
from curemix.metrics.scores import (
    auc,
    brier_score,
    concordance,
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
