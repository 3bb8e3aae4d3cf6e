"""Whether an arm of a trial has a tail of its own."""

import numpy as np
from scipy import special

from curemix.arrays import Bools
from curemix.data.outcome import Outcome
from curemix.tail.dependent_censoring import depends_on
from curemix.tail.follow_up_range import FollowUp


def shares_tail(own: FollowUp, whole: FollowUp, outcome: Outcome, members: Bools) -> bool:
    """Whether an arm is followed as the others are, and has no excess of late events (5% level)."""
    arm, pooled = (
        np.interp(
            [-1, whole.landmark], np.append(-1, table.edges[1:] * table.end), table.events_left
        )
        for table in (own.table, whole.table)
    )
    excess = special.betainc(arm[1], arm[0] - arm[1] + 1, pooled[1] / pooled[0]) < 0.05
    return not (excess or depends_on(whole, outcome, members.astype(float)))
