"""What a fit leaves behind: estimates and their uncertainty, but no rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from curemix.arrays import Bools, Floats
from curemix.core.curves import Curves
from curemix.core.notes import Note
from curemix.core.protocols import Tail
from curemix.fitting.problem import Hold

if TYPE_CHECKING:
    from curemix.tail.follow_up import FollowUp


@dataclass(frozen=True)
class ParameterUncertainty:
    """Of `Curves.parameters`.

    Attributes
    ----------
    covariance
        None where the likelihood gives none: a learner, a penalty, or the rank-based AFT.
    flat
        A column for each direction in which the likelihood is level, because its maximum is at
        infinity or the data say nothing. The covariance leaves these directions out.
    way_back
        For an incidence on its boundary: two shifts of its parameters, which cost 1 and e units of
        log-likelihood for each such direction.
    """

    covariance: Floats | None
    flat: Floats
    way_back: Floats | None = None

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
class Fit:
    """
    Attributes
    ----------
    cure_fraction, cure_fraction_se
        The mean probability of cure over the training rows. Its error allows for the parameters,
        and for those rows being a sample.
    tail, hold
        As in the `Problem` that was solved.
    follow_up
        What follow-up alone says. None for a quick fit, or one that was saved without it.
    settings
        What a learner or a penalty chose, by name.
    notes
        For the summary, such as why a learner chose as it did.
    clusters
        How many the subjects were in, or 0 if they were independent.
    """

    curves: Curves
    log_likelihood: float
    converged: bool
    uncertainty: ParameterUncertainty
    cure_fraction: float
    cure_fraction_se: float = np.nan
    settings: tuple[tuple[str, object], ...] = ()
    notes: tuple[Note, ...] = ()
    tail: Tail = None
    hold: Hold | None = None
    follow_up: "FollowUp | None" = None
    clusters: int = 0

    @property
    def n_parameters(self) -> float:
        """The k of AIC and BIC. NaN with no covariance, since this is then no plain maximum."""
        if self.uncertainty.covariance is None:
            return np.nan
        return len(self.curves.incidence.parameters) + self.curves.latency.n_parameters

    def likelihood_kind(self, ties: str) -> str:
        """Likelihoods of the same rows can be set against each other only if these are equal."""
        return self.curves.latency.baseline.likelihood_kind(self.curves.structure, ties)
