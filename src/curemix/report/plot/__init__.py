"""Plots of a model and of what was found about it.

Each draws on ``ax``, or on a new pyplot figure, and returns the axes.
"""

from curemix.report.plot.accuracy import calibration, imputed_roc, residuals, roc
from curemix.report.plot.curves import cumulative_incidence, kaplan_meier, survival
from curemix.report.plot.effects import (
    explanation,
    forest,
    importance,
    partial_dependence,
    subgroups,
)
from curemix.report.plot.forecasts import backtest, forecast
from curemix.report.plot.lifetime import extrapolation, hazard, hazard_ratio, log_cumulative_hazard
from curemix.report.plot.selection import (
    comparison,
    penalty_path,
    profile_likelihood,
    stability_selection,
    tail_sensitivity,
)

__all__ = [
    "backtest",
    "calibration",
    "comparison",
    "cumulative_incidence",
    "explanation",
    "extrapolation",
    "forecast",
    "forest",
    "hazard",
    "hazard_ratio",
    "importance",
    "imputed_roc",
    "kaplan_meier",
    "log_cumulative_hazard",
    "partial_dependence",
    "penalty_path",
    "profile_likelihood",
    "residuals",
    "roc",
    "stability_selection",
    "subgroups",
    "survival",
    "tail_sensitivity",
]
