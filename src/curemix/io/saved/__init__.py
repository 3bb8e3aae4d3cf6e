"""Saved models: a zip of one JSON document and plain arrays, which can be opened safely."""

from curemix.io.saved.models import load, save

__all__ = ["load", "save"]
