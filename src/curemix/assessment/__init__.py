"""Criteria, tests, scores and diagnostics."""
