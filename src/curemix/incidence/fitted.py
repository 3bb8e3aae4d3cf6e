"""A fitted incidence: each subject's probability of being uncured."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from curemix.arrays import Floats
from curemix.core.jet import Jet
from curemix.core.links import LINKS
from curemix.core.structure import Share


class Score(Protocol):
    """What a learner has learned. The built-in ones are frozen dataclasses of plain arrays."""

    def logit(self, features: Floats) -> Floats: ...


class _Scored(ABC):
    link: str
    parameters: Floats

    @abstractmethod
    def predictor(self, features: Floats) -> Floats: ...

    @property
    def slopes(self) -> Floats:
        return self.parameters[1:]

    def share(self, features: Floats) -> Share:
        return LINKS[self.link].share(Jet(self.predictor(features)[..., None]))


@dataclass(frozen=True)
class LinearIncidence(_Scored):
    """A regression; the constant is the first coefficient."""

    link: str
    parameters: Floats

    is_linear = True
    is_learned = False

    def moved(self, shift: Floats) -> Self:
        return replace(self, parameters=self.parameters + shift)

    def with_slopes(self, slopes: Floats) -> Self:
        return replace(self, parameters=np.append(self.parameters[0], slopes))

    def predictor(self, features: Floats) -> Floats:
        return np.asarray(self.parameters[..., :1] + self.parameters[..., 1:] @ features.T)


class _NoParameters(_Scored):
    link = "logit"
    parameters = np.empty(0)
    is_linear = False

    def moved(self, shift: Floats) -> Self:
        return self

    def with_slopes(self, slopes: Floats) -> Self:
        return self


@dataclass(frozen=True)
class LearnedIncidence(_NoParameters):
    score: Score

    is_learned = True

    def predictor(self, features: Floats) -> Floats:
        return self.score.logit(features)


@dataclass(frozen=True)
class NobodyCured(_NoParameters):
    is_learned = False

    def predictor(self, features: Floats) -> Floats:
        return np.full(len(features), np.inf)

    def share(self, features: Floats) -> Share:
        zeros = np.zeros((len(features), 1))
        return Share(Jet(zeros), Jet(zeros - np.inf))
