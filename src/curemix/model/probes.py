"""How survival moves with normal draws of the parameters, and draws that follow it instead."""

from typing import TYPE_CHECKING

import numpy as np

from curemix.arrays import Floats
from curemix.core.curves import SubjectCurves
from curemix.core.drawn_curves import Shifted
from curemix.data.thinning import evenly
from curemix.model.uncertainty import normal_scores

if TYPE_CHECKING:
    from curemix.model.fitted import FittedModel

_STEP = 1e-4
_TRIED, _SUBJECTS, _MOST_ROUNDS = 40, 8, 12
# A draw that is within this many standard errors of its target is left there.
_SETTLED = 0.1


class Probes:
    """A few stand-ins' log cumulative hazards at some times, as functions of normal deviates.

    ``root`` turns those into shifts of the parameters. One standard error has length 1.
    """

    def __init__(self, model: "FittedModel", root: Floats, times: Floats) -> None:
        everyone = model.stand_ins.covariates
        self._covariates = everyone.take(evenly(np.arange(len(everyone)), _SUBJECTS))
        self._curves, self._root, self._times = model.curves, root, times[None]
        self._centre, *near = self._values(_STEP * np.eye(len(root) + 1, len(root), -1))
        slopes = (np.array(near) - self._centre) / _STEP
        self._errors = np.linalg.norm(slopes, axis=0).clip(1e-6) * np.sqrt(len(self._centre))
        self.slopes: Floats = slopes / self._errors

    def moved(self, normals: Floats) -> Floats:
        return np.asarray((self._values(normals) - self._centre) / self._errors)

    def gap(self) -> float:
        """How far the worst tenth of normal draws fall from where the slopes would put them."""
        normals = normal_scores(_TRIED, len(self._root), np.random.default_rng(0))
        gaps = np.linalg.norm(self.moved(normals) - normals @ self.slopes, axis=1)
        return float(np.quantile(gaps, 0.9))

    def refitted(self, normals: Floats) -> Floats:
        """Randomise, then optimise (Bardsley et al. 2014), by Levenberg and Marquardt's method.

        Survival during follow-up is near normal even where the parameters are not. So each draw
        is the fit to a normal draw of that survival.
        """
        targets, points, size = normals @ self.slopes, 0 * normals, normals.shape[1]
        gaps, damping = targets.copy(), np.full(len(points), 1e-4)
        moving, trial = np.arange(len(points)), normals
        for _ in range(_MOST_ROUNDS):
            left = targets[moving] - self.moved(trial)
            before, after = (np.linalg.norm(one, axis=1) for one in (gaps[moving], left))
            better = after < before
            points[moving[better]], gaps[moving[better]] = trial[better], left[better]
            damping[moving] *= np.where(better, 0.3, 10)
            moving = moving[~(better & (np.minimum(after, before - after) < _SETTLED / 10))]
            moving = moving[np.linalg.norm(gaps[moving], axis=1) > _SETTLED]
            if not len(moving):
                break
            near = self.moved((points[moving, None] + _STEP * np.eye(size)).reshape(-1, size))
            here = (targets - gaps)[moving, None]
            slopes = np.nan_to_num((near.reshape(len(moving), size, -1) - here) / _STEP)
            squares = slopes @ slopes.mT + damping[moving, None, None] * np.eye(size)
            trial = (
                points[moving] + np.linalg.solve(squares, slopes @ gaps[moving, :, None])[..., 0]
            )
        return np.asarray(points)

    def _values(self, normals: Floats) -> Floats:
        def measure(subjects: SubjectCurves) -> Floats:
            return np.log(np.clip(-subjects.log_survival(self._times), 1e-12, 1e3))

        stack = Shifted(self._curves, normals @ self._root.T)
        with np.errstate(all="ignore"):
            return stack.under(measure, self._covariates, self._times).reshape(len(normals), -1)
