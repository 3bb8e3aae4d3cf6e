"""A learned latency behind the protocols, and an average of whole models split into its parts."""

from dataclasses import dataclass, field
from typing import NoReturn, Self

import numpy as np
from scipy import special

from curemix.arrays import Floats, Ints
from curemix.core.protocols import ENDED, Baseline, Latency, Tail
from curemix.core.structure import Structure
from curemix.data.covariates import Covariates
from curemix.data.outcome import Outcome
from curemix.data.rounding import Rounding
from curemix.errors import InputError
from curemix.latency.learned.cells import at_starts, locate
from curemix.latency.learned.hazards import CellSurvival, MeanSurvival, MixtureSurvival

MEMBERS = {"spline": ("spline",), "xgboost": ("xgboost",), "auto": ("spline", "xgboost")}
_MOST_COLUMNS = 2000
_TINY = 1e-12


@dataclass(frozen=True)
class LearnedBaseline(Baseline):
    """``learner`` is a key of `MEMBERS`."""

    learner: str

    is_learned = True
    is_proportional = False
    maximises_likelihood = False
    has_open_tail = True
    needs_only_order = True

    @property
    def name(self) -> str:
        return f"learned ({self.learner})"

    def surface(self, problem: object) -> NoReturn:
        raise InputError("This needs a regression for the latency. Leave latency_learner= out.")

    def check(self, outcome: Outcome, covariates: Covariates, structure: Structure) -> None:
        if covariates.episodes is not None:
            self._refuse("start-stop rows", "Use a regression for the latency, or one row each.")
        if outcome.special:
            self._refuse(f"{outcome.special[0]}=", "Use baseline='spline' in its place.")
        if covariates.shape.shape[1]:
            self._refuse("shape=", "Put those covariates in latency=, where they may change it.")
        if not structure.is_mixture:
            self._refuse(f"the {structure.name} structure", "Use structure='mixture'.")
        if covariates.latency.shape[1] > _MOST_COLUMNS:
            self._refuse(f"over {_MOST_COLUMNS:,} columns", "Use penalty='lasso' in its place.")

    def stratified(self, column: str) -> NoReturn:
        self._refuse("strata()", f"Give C({column}) as a covariate: its hazards may then cross.")

    def check_penalty(self) -> None:
        self._refuse("a penalty", "It does its own shrinking, so leave penalty= out.")

    def _refuse(self, what: str, advice: str) -> NoReturn:
        raise InputError(f"latency_learner={self.learner!r} does not take {what}. {advice}")


@dataclass(frozen=True)
class LearnedLatency(Latency):
    """Survival falls in a line within each cell. With no tail it stays level after the last."""

    learner: str
    edges: Floats
    model: CellSurvival
    tail: Tail
    rounding: Rounding = field(default_factory=Rounding)

    parameters = slopes = np.empty(0)
    area_cost = 128

    @property
    def baseline(self) -> LearnedBaseline:
        return LearnedBaseline(self.learner)

    def moved(self, shift: Floats) -> Self:
        return self

    def with_slopes(self, slopes: Floats) -> Self:
        return self

    def cumulative_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        within = np.minimum(-np.log(self._within(covariates, times)[0]), ENDED)
        if self.tail == "exponential":
            within = np.minimum(within * np.clip(times / self.edges[-1], 1.0, ENDED), ENDED)
        return np.asarray(within)

    def log_hazard(self, covariates: Covariates, times: Floats) -> Floats:
        (survival, density), end = self._within(covariates, times), self.edges[-1]
        with np.errstate(all="ignore"):
            after = -np.log(survival) / end if self.tail == "exponential" else 0.0
            hazard = np.where(times > end, after, density / survival)
            return np.asarray(np.log(np.minimum(hazard, ENDED)))

    def _within(self, covariates: Covariates, times: Floats) -> tuple[Floats, Floats]:
        """Survival and the density at these times, or at the last cell's end if that is sooner."""
        ends = self.model.survival(covariates.latency)
        cell, share = locate(self.edges, times)
        own = np.arange(len(ends))[:, None], cell
        before, after = at_starts(ends)[own], ends[own]
        if self.tail == "zero":
            after = after * (cell < len(self.edges) - 1)
        with np.errstate(all="ignore"):
            density = np.maximum(before - after, 0) / np.diff(self.edges, prepend=0.0)[cell]
        return np.minimum(after + (1 - share) * (before - after), 1.0), density


@dataclass(frozen=True)
class WholeModel:
    """Everyone's survival up to the last event, split into whether and when.

    It serves as the incidence's score and as the latency's survival, on the same columns.

    Attributes
    ----------
    order
        Finds the latency's columns among the incidence's.
    multiples
        Of each cell's hazard. They bring mean survival to where follow-up holds it.
    splitter, shift
        The mixture that says who is cured among those still event-free at the end, and what is
        added to its log odds of that. With none, they all are.
    """

    mean: MeanSurvival
    order: Ints
    multiples: Floats
    splitter: MixtureSurvival | None = None
    shift: float = 0.0

    def everyone(self, features: Floats) -> Floats:
        hazards = np.diff(
            -np.log(np.maximum(self.mean.survival(features), 1e-300)), prepend=0.0, axis=1
        )
        return np.asarray(np.exp(-np.cumsum(np.maximum(hazards, _TINY) * self.multiples, axis=1)))

    def late_cure(self, features: Floats) -> Floats:
        """The log odds of cure, among those who are event-free at the end."""
        if self.splitter is None:
            return np.full(len(features), np.inf)
        outlasting = np.maximum(self.splitter.latency.survival(features)[:, -1], _TINY)
        return self.shift - self.splitter.logit(features) - np.log(outlasting)

    def cure(self, features: Floats) -> Floats:
        cure = self.everyone(features)[:, -1] * special.expit(self.late_cure(features))
        return np.asarray(np.minimum(cure, 1 - _TINY))

    def logit(self, features: Floats) -> Floats:
        return np.asarray(-special.logit(np.maximum(self.cure(features[:, self.order]), _TINY)))

    def survival(self, features: Floats) -> Floats:
        cure = self.cure(features)[:, None]
        return np.asarray(np.clip((self.everyone(features) - cure) / (1 - cure), 0.0, 1.0))
