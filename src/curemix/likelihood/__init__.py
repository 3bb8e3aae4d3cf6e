"""The one likelihood, and the curves that follow from a fit, on plain arrays."""
