"""How much wider the limits of a subject's cure probability are for the tail that was not seen.

The follow-up range widens the limits of the mean cure fraction. That widening is shared among the
subjects by their late events, since those who still have events at the end are the ones to have
more afterwards.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from curemix.arrays import Floats
from curemix.model.estimates import with_follow_up
from curemix.model.fitted_curves import FittedCurves
from curemix.model.late_events import LateEvents, late_hazard
from curemix.model.uncertainty import Uncertainty


@dataclass(frozen=True)
class Widening:
    """A multiple of each lower limit, and what is added to each upper one."""

    shrink: Floats
    rise: Floats

    def __call__(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        return lower * self.shrink, np.minimum(upper + self.rise, 1.0)


def widening(
    model: FittedCurves,
    uncertainty: Uncertainty,
    frame: pd.DataFrame,
    level: float,
    given: ArrayLike | None = None,
) -> Widening:
    mean, follow_up, late = model.cure_fraction_, model.follow_up, model.training.late_events
    if follow_up is None or late is None:
        return Widening(np.ones(len(frame)), np.zeros(len(frame)))
    z = float(special.ndtri(0.5 + level / 2))
    own_lower, own_upper = uncertainty.cure_limits(level)
    if np.isnan(own_lower):  # on a boundary, the subjects' limits still hold sampling error
        own_lower, own_upper = max(mean - z * follow_up.error, 0.0), mean + z * follow_up.error
    lower, upper = with_follow_up(mean, follow_up, (own_lower, own_upper), z)

    cure, reached = np.asarray(model.predict_cure(frame), dtype=np.float64), np.ones(len(frame))
    if (landmark := follow_up.landmark) >= 0:
        true_time = model.rounding.passed(np.array([landmark]))
        reached = model.predict_survival(frame, true_time).to_numpy()[:, 0]
    with np.errstate(all="ignore"):
        multiple = _multiple(late, lower / own_lower if own_lower > 0 else 1.0)
        shrink = np.exp(-multiple * np.maximum(late_hazard(reached, cure), 1e-300))
        rise = (upper - own_upper) * (reached - cure) / max(late.share, 1e-300)
        if given is not None:
            since = model.predict_survival_at(frame, given).to_numpy()
            rise = np.where(rise > 0, rise / since, 0.0)
    return Widening(shrink, np.maximum(rise, 0.0))


def _multiple(late: LateEvents, shrink: float) -> float:
    """How many times over the late hazards must recur, for the mean cure to shrink by this much.

    They are taken to vary as a gamma frailty does, for which the mean has a closed form.
    """
    scale = max(late.hazard_variance / max(late.hazard, 1e-300), 1e-12)
    return float(np.expm1(-np.log(shrink) * scale / max(late.hazard, 1e-300)) / scale)
