"""Parametric distributions of the event times."""
