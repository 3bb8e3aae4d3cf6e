"""Platt scaling, on the observed likelihood."""

from dataclasses import dataclass

import numpy as np

from curemix.arrays import Floats
from curemix.incidence.fitted import Score
from curemix.learners.fitted_scores import Calibrated
from curemix.learners.task import Task


@dataclass(frozen=True)
class Calibration:
    """A line, and the penalised log-likelihood that it reaches."""

    constant: float
    slope: float
    value: float

    def __call__(self, logits: Floats) -> Floats:
        return self.constant + self.slope * logits

    def of(self, score: Score) -> Calibrated:
        return Calibrated(score, self.constant, self.slope)


def calibrate(task: Task, logits: Floats, doubt: float = 0.5) -> Calibration:
    """Fit a line to out-of-fold logits; its slope is 1 give or take ``doubt``, and not below 0."""
    centre = float(np.average(logits, weights=task.weights))
    design = np.array([np.ones(len(logits)), logits - centre])
    prior, precision = np.array([centre, 1.0]), np.array([0.01, doubt**-2])
    line, last, height = prior, prior, -np.inf
    for _ in range(25):
        values, slopes, curvatures = task.likelihood.derivatives(line @ design)
        here = values @ task.weights - 0.5 * precision @ (line - prior) ** 2
        if not here >= height:
            line = (line + last) / 2
            continue
        gradient = design @ (task.weights * slopes) - precision * (line - prior)
        gram = design * (task.weights * np.maximum(curvatures, 0)) @ design.T + np.diag(precision)
        step = np.linalg.solve(gram, gradient)
        if line[1] + step[1] < 0:
            step = np.array([(gradient[0] + gram[0, 1] * line[1]) / gram[0, 0], -line[1]])
        last, height, line = line, here, line + step / max(1.0, np.abs(step).max() / 2)
        if gradient @ step < 1e-3:
            break
    return Calibration(float(last[0] - last[1] * centre), float(last[1]), float(height))
