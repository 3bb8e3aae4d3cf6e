"""How much less a clustered sample says of survival than as many independent subjects."""

from typing import TYPE_CHECKING

import numpy as np

from curemix.data.clusters import critical_value
from curemix.data.outcome import Outcome

if TYPE_CHECKING:
    from curemix.nonparametric.kaplan_meier import KaplanMeier

_LEVEL = 0.95
_FEW_AT_RISK = 10


def cluster_effect(outcome: Outcome, curve: "KaplanMeier") -> float:
    """The ratio of the two variances of the final cumulative hazard, from each subject's influence.

    It is at least 1, and takes in Student's t, so that normal limits serve.
    """
    subjects = outcome.subjects
    if (count := subjects.cluster_count) < 2 or not len(curve.times):
        return 1.0
    # The last steps may rest on a few subjects, who would drown what the others share.
    heeded = curve.at_risk >= min(_FEW_AT_RISK, curve.at_risk.max())
    each = np.append(0.0, heeded / curve.at_risk)
    expected = np.cumsum(each * np.append(0.0, curve.events / curve.at_risk))
    step = np.searchsorted(curve.times, 0.5 * (outcome.time + outcome.end), side="right")
    influence = outcome.event * each[step] - expected[step]
    if outcome.entry is not None:
        influence += expected[np.searchsorted(curve.times, outcome.entry, side="right")] * (
            outcome.entry > 0
        )
    apart = subjects.variance_of_mean(influence**2)
    ratio = float(subjects.variance_from(influence) / apart) if apart > 0 else 1.0
    return max(ratio, 1.0) * (critical_value(_LEVEL, count) / critical_value(_LEVEL, 0)) ** 2
