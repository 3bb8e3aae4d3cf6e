"""A fitted incidence: each subject's probability of being uncured."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from curemix.arrays import Floats
from curemix.core.jet import Jet
from curemix.core.links import LINKS
from curemix.core.structure import Share


class Incidence(Protocol):
    @property
    def parameters(self) -> Floats:
        """The estimates, in the order of the fit's covariance matrix."""

    def moved(self, shift: Floats) -> Self:
        """The same incidence at ``parameters + shift``."""

    def share(self, features: Floats) -> Share:
        """π for each row, as a column."""


class Score(Protocol):
    """What a learner has learned. The built-in ones are frozen dataclasses of plain arrays."""

    def logit(self, features: Floats) -> Floats: ...


@dataclass(frozen=True)
class LinearIncidence:
    """A regression; the constant is the first coefficient."""

    link: str
    parameters: Floats

    def moved(self, shift: Floats) -> Self:
        return replace(self, parameters=self.parameters + shift)

    def score(self, features: Floats) -> Floats:
        return np.asarray(self.parameters[0] + features @ self.parameters[1:])

    def share(self, features: Floats) -> Share:
        return LINKS[self.link].share(Jet(self.score(features)[:, None]))


class _NoParameters:
    @property
    def parameters(self) -> Floats:
        return np.empty(0)

    def moved(self, shift: Floats) -> Self:
        return self


@dataclass(frozen=True)
class LearnedIncidence(_NoParameters):
    score: Score

    def share(self, features: Floats) -> Share:
        return LINKS["logit"].share(Jet(self.score.logit(features)[:, None]))


@dataclass(frozen=True)
class NobodyCured(_NoParameters):
    def share(self, features: Floats) -> Share:
        zeros = np.zeros((len(features), 1))
        return Share(Jet(zeros), Jet(zeros - np.inf))
