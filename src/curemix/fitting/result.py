"""What a fit leaves behind: estimates and their uncertainty, but no rows."""

from dataclasses import dataclass

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.prediction.curves import Curves


@dataclass(frozen=True)
class Uncertainty:
    """Of `Curves.parameters`.

    Attributes
    ----------
    covariance
        None where the likelihood gives none: a learner, a penalty, or the rank-based AFT.
    flat
        A column for each direction in which the likelihood is level, because its maximum is at
        infinity or the data say nothing. The covariance leaves these directions out.
    """

    covariance: Floats | None
    flat: Floats

    def unbounded(self, gradients: Floats) -> Bools:
        """Whether each function of the parameters, given by a row, moves along a flat direction."""
        along = np.linalg.norm(gradients @ self.flat, axis=-1)
        return np.asarray(along > 1e-3 * np.linalg.norm(gradients, axis=-1))

    def standard_errors(self, gradients: Floats) -> Floats:
        """By the delta method: infinite if unbounded, and NaN with no covariance."""
        errors = np.full(gradients.shape[:-1], np.nan)
        if self.covariance is not None:
            errors = np.sqrt(np.maximum((gradients @ self.covariance * gradients).sum(-1), 0))
        return np.where(self.unbounded(gradients), np.inf, errors)


@dataclass(frozen=True)
class TailOption:
    """What one tail rule makes of the data."""

    tail: str
    log_likelihood: float
    cure_fraction: float


@dataclass(frozen=True)
class Fit:
    """
    Attributes
    ----------
    cure_fraction, cure_fraction_se
        The mean probability of cure over the training rows. Its error allows for the parameters,
        and for those rows being a sample.
    tails
        For a step baseline, the fit under each tail rule.
    settings
        What a learner or a penalty chose, by name.
    notes
        Sentences for the summary, such as why a learner chose as it did.
    """

    curves: Curves
    log_likelihood: float
    converged: bool
    uncertainty: Uncertainty
    cure_fraction: float
    cure_fraction_se: float = np.nan
    tails: tuple[TailOption, ...] = ()
    settings: tuple[tuple[str, object], ...] = ()
    notes: tuple[str, ...] = ()
