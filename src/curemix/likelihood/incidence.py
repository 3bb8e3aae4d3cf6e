"""The incidence: links, each subject's probability of being uncured, and the mean cure fraction."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Values
from curemix.data.subsamples import BLOCK_ROWS, slices
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.structure import Share

Z95 = float(special.ndtri(0.975))
LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))
# Promotion time takes log(−log(1 − π)), so π must not round to zero.
_LOWEST_LOGIT, _LOWEST_PROBIT = -300.0, -24.0


def log_normal_survival(z: Jet) -> Jet:
    def derivatives() -> tuple[Values, Values]:
        hazard = np.exp(_log_hazard(z.value))
        return -hazard, hazard * (z.value - hazard)

    return z.chain(special.log_ndtr(-z.value), derivatives)


def log_normal_hazard(z: Jet) -> Jet:
    value = _log_hazard(z.value)

    def derivatives() -> tuple[Values, Values]:
        hazard = np.exp(value)
        return hazard - z.value, hazard * (hazard - z.value) - 1

    return z.chain(value, derivatives)


def _log_hazard(z: Floats) -> Floats:
    # erfcx keeps the right tail exact; it overflows on the left, where survival is 1 anyway.
    right = np.log(2 / special.erfcx(np.maximum(z, -10.0) / np.sqrt(2)))
    return np.where(z > -10.0, right, -0.5 * z * z) - LOG_ROOT_TWO_PI


@dataclass(frozen=True)
class LinkFunction:
    """``share`` maps a score to π, and ``score`` back. ``cure`` is 1 − π in a spreadsheet."""

    share: Callable[[Jet], Share]
    score: Callable[[float], Values]
    meaning: str
    cure: str


def _floored(score: Jet, lowest: float) -> Jet:
    return Jet(np.maximum(score.value, lowest), score.first, score.second)


def _logit(score: Jet) -> Share:
    value = np.maximum(score.value, _LOWEST_LOGIT)
    correction = np.log1p(np.exp(-np.abs(value)))
    log_uncured = np.minimum(value, 0) - correction
    log_cured = np.minimum(-value, 0) - correction
    if not score.first:
        return Share(Jet(log_uncured), Jet(log_cured))
    less_uncured, cured = -np.exp(log_uncured), np.exp(log_cured)
    bend = less_uncured * cured
    if_uncured = score.chain(log_uncured, lambda: (cured, bend))
    return Share(if_uncured, score.chain(log_cured, lambda: (less_uncured, bend)))


def _probit(score: Jet) -> Share:
    score = _floored(score, _LOWEST_PROBIT)
    return Share(log_normal_survival(-score), log_normal_survival(score))


def _cloglog(score: Jet) -> Share:
    score = _floored(score, _LOWEST_LOGIT)
    return Share(jet.log1mexp_exp(score), -jet.exp(score))


def _cloglog_score(uncured: Values) -> Values:
    return np.log(-np.log1p(-uncured))


LINKS = {
    "logit": LinkFunction(_logit, special.logit, "log odds ratios", "1/(1+EXP({}))"),
    "probit": LinkFunction(_probit, special.ndtri, "shifts on the probit scale", "NORMSDIST(-{})"),
    "cloglog": LinkFunction(_cloglog, _cloglog_score, "shifts in log(−log(cure))", "EXP(-EXP({}))"),
}


class Score(Protocol):
    """What a learner has learned. The built-in ones are frozen dataclasses of plain arrays."""

    def logit(self, features: Floats, /) -> Floats: ...


class Incidence(ABC):
    """A fitted incidence: a regression, a learned score, or nobody cured.

    The defaults suit one that has no parameters.
    """

    link: str
    # The estimates, in the order of the fit's covariance matrix.
    parameters: Floats
    # Whether its `parameters` are a constant and then `slopes`. Otherwise it has none.
    is_linear = False
    is_learned = False

    @abstractmethod
    def predictor(self, features: Floats) -> Floats:
        """Each row's score, on the scale of the `link`."""

    @property
    def slopes(self) -> Floats:
        return self.parameters[1:]

    def share(self, features: Floats) -> Share:
        """π for each row, as a column."""
        return LINKS[self.link].share(Jet(self.predictor(features)[..., None]))

    def moved(self, shift: Floats) -> Self:
        """The same incidence at ``parameters + shift``."""
        return self

    def with_slopes(self, slopes: Floats) -> Self:
        """The same constant with other slopes, which may be for other columns."""
        return self


@dataclass(frozen=True)
class LinearIncidence(Incidence):
    """A regression; the constant is the first coefficient."""

    link: str
    parameters: Floats

    is_linear = True

    def moved(self, shift: Floats) -> Self:
        return replace(self, parameters=self.parameters + shift)

    def with_slopes(self, slopes: Floats) -> Self:
        return replace(self, parameters=np.append(self.parameters[0], slopes))

    def predictor(self, features: Floats) -> Floats:
        return np.asarray(self.parameters[..., :1] + self.parameters[..., 1:] @ features.T)


@dataclass(frozen=True)
class LearnedIncidence(Incidence):
    score: Score

    link, parameters = "logit", np.empty(0)
    is_learned = True

    def predictor(self, features: Floats) -> Floats:
        return self.score.logit(features)


@dataclass(frozen=True)
class NobodyCured(Incidence):
    link, parameters = "logit", np.empty(0)

    def predictor(self, features: Floats) -> Floats:
        return np.full(len(features), np.inf)

    def share(self, features: Floats) -> Share:
        zeros = np.zeros((len(features), 1))
        return Share(Jet(zeros), Jet(zeros - np.inf))


def cure_of(link: str, scores: Floats) -> Jet:
    """Each row's probability of cure, with its derivatives in the score."""
    with np.errstate(all="ignore"):
        return jet.exp(LINKS[link].share(Jet.variable(scores, 0)).log_cured)


def level_to(target: float, link: str, scores: Floats, weights: Floats) -> float:
    """The constant that gives the scores this mean cure fraction, by safeguarded Newton steps."""
    shares, centre = weights / weights.sum(), float(LINKS[link].score(1 - target))
    low, high = centre - scores.max(), centre - scores.min()
    shift = float(np.clip(0.0, low, high))
    for _ in range(100):
        mean = slope = np.float64(0)
        for rows in slices(len(scores), BLOCK_ROWS):
            cure = cure_of(link, scores[rows] + shift)
            mean, slope = mean + shares[rows] @ cure.value, slope + shares[rows] @ cure.first[0]
        with np.errstate(all="ignore"):
            gap = special.logit(mean) - special.logit(target)
            step = -gap * mean * (1 - mean) / slope
        if not abs(gap) > 1e-7:
            return shift + float(np.nan_to_num(step))
        low, high = (shift, high) if gap > 0 else (low, shift)
        shift = float(shift + step if low <= shift + step <= high else (low + high) / 2)
    return shift
