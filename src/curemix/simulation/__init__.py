"""Data with known truth, and studies on them."""
