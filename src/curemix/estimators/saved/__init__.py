"""Saved models: a zip of one JSON document and plain arrays, which can be opened safely."""
