"""Survival as the data show it, with no model."""
