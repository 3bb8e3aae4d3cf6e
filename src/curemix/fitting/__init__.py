"""Maximising the likelihood: Newton for regressions, an alternating loop for learners."""
