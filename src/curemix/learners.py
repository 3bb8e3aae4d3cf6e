"""Learners for who is uncured. Each setting takes one value, or a list to choose from."""

from curemix.incidence.learners import *  # noqa: F403
from curemix.incidence.learners import __all__ as __all__
