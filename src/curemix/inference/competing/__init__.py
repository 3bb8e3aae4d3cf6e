"""Intervals and contrasts for competing events."""
