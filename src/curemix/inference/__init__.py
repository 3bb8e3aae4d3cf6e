"""Intervals, contrasts, draws and the bootstrap."""
