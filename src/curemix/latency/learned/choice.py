"""What ``latency_learner=`` may be: a name, or boosted trees with monotone constraints."""

from typing import Any

from curemix.errors import InputError, look_up
from curemix.latency.learned.fitted import MEMBERS
from curemix.learners.boosting import XGBoost
from curemix.learners.monotone import Directions


def read_latency_learner(given: Any) -> tuple[str, Directions]:
    """A key of `MEMBERS`, and the columns that the hazard is monotone in."""
    if not isinstance(given, XGBoost):
        look_up("latency_learner", given, MEMBERS)
        return given, ()
    if given != XGBoost(monotone=given.monotone):
        raise InputError("As latency_learner=, XGBoost tunes itself: give it monotone alone.")
    return "xgboost", given.directions
