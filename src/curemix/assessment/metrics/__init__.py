"""Scores, residuals and checks of a fitted model, all allowing for censoring."""
