"""Exact derivatives, and the special functions that several parts need."""
