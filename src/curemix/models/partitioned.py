"""Partitioned survival: three states from two endpoints of the same patients, drawn together.

The two fits' parameters get the correlation of their stacked sandwich, by Lin, Wei and Ying's
multipliers: both take their normal deviates from the same noise for each patient. The tails, and
the choice of model within an average, are paired by rank.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.data.encoding import Encoder
from curemix.data.sample import Sample
from curemix.display import Block
from curemix.errors import InputError
from curemix.models.assumed import AssumedCurves, DerivedCurves
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import FINITE_DIFFERENCE, Multipliers, Normal
from curemix.models.joined import JoinedCurves
from curemix.models.request import ORIGIN, Request
from curemix.models.summary import summary_blocks
from curemix.models.uncertainty import Uncertainty, own_uncertainty, uncertainty_by_kind

STATES = "dead", "progressed", "progression_free"
ENDPOINTS = "progression-free survival", "overall survival"
# A model with less weight than this has one draw in a thousand at most, which is not paired.
LEAST_PAIRED_WEIGHT = 1e-3
# The models of an average are ranked by their survival at this multiple of follow-up.
RANKING_FOLLOW_UPS = 3.0
# Scores are taken on this many cells of time, which keep nearly all their information.
_SCORE_CELLS = 24


@dataclass(frozen=True, eq=False, repr=False)
class PartitionedCurves(DerivedCurves):
    """Survival is progression-free survival, capped at overall survival.

    Attributes
    ----------
    loadings
        For each of the `members`, what turns the shared noise into its normal deviates.
    correlation
        If it was stated: the share of the draws that are paired. The rest are independent.
    """

    progression_free: FittedCurves
    overall: FittedCurves
    loadings: tuple[Floats, ...] = ()
    correlation: float | None = None

    @property
    def endpoints(self) -> tuple[FittedCurves, FittedCurves]:
        return self.progression_free, self.overall

    @property
    def members(self) -> tuple[FittedModel, ...]:
        return *self.progression_free.members, *self.overall.members

    @property
    def leading(self) -> FittedModel:
        return self.overall.leading

    @property
    def encoders(self) -> list[Encoder]:
        return [*self.overall.encoders, *self.progression_free.encoders]

    @property
    def events(self) -> tuple[Any, ...]:
        return STATES[:-1]

    @property
    def states(self) -> tuple[Any, ...]:
        return STATES

    @property
    def living_states(self) -> tuple[Any, ...]:
        return STATES[1:]

    @property
    def state_quantities(self) -> dict[str, tuple[str, ...]]:
        return {"occupancy": ("times", "relative")}

    def usual_quantities(self, *, timed: bool) -> list[str]:
        return ["occupancy"] * timed

    @property
    def turns(self) -> list[float]:
        return [*self.progression_free.turns, *self.overall.turns]

    def added_arms(self, treatment: str) -> list[Any]:
        return self.overall.added_arms(treatment)

    def sample(self, X: Any, y: Any = None, **outcome: Any) -> Sample:
        return self.overall.sample(X, y, **outcome)

    def cautions(self) -> list[str]:
        return list(self._of_each(lambda one: one.cautions()))

    def statements(self) -> Iterator[str]:
        yield from self._of_each(lambda one: list(one.statements()))
        if self.correlation is not None:
            yield f"The endpoints' errors are taken to have a correlation of {self.correlation}."

    def tail_caution(self, reach: float) -> str:
        return " ".join(self._of_each(lambda one: list(filter(None, [one.tail_caution(reach)]))))

    def _of_each(self, sentences: Callable[[FittedCurves], list[str]]) -> Iterator[str]:
        """What is said of both endpoints is said once."""
        first, second = map(sentences, self.endpoints)
        yield from (shared := [text for text in first if text in second])
        for name, own in zip(ENDPOINTS, (first, second), strict=True):
            yield from (f"For {name}: {text}" for text in own if text not in shared)

    def parameters_of(self, draws: Sequence[FittedCurves]) -> pd.DataFrame:
        each = zip(*(one.endpoints for one in draws if isinstance(one, type(self))), strict=True)
        tables = [one.parameters_of(own) for one, own in zip(self.endpoints, each, strict=True)]
        for one in tables:
            one.columns = pd.Index([" ".join(np.atleast_1d(name)) for name in one.columns])
        return pd.concat(tables, axis="columns", keys=["progression_free", "overall"])

    def log_survival(self, request: Request, times: Floats) -> Floats:
        plain = request if request.given is None else replace(request, given=None)
        return np.asarray(np.log(self.shares(plain, times)[-1]))

    def shares(self, request: Request, times: Floats, *, recorded: bool = False) -> Floats:
        if request.uncured or request.given is not None:
            raise InputError(
                "Two endpoints do not say what follows from a state, nor who is uncured. Ask one "
                "of the models_ instead."
            )
        free, alive = (one.evaluate(request, "survival", times) for one in self.endpoints)
        free = np.minimum(free, alive)
        return np.array([1 - alive, alive - free, free])


def paired_loadings(
    endpoints: Sequence[FittedCurves], features: Sequence[Callable[[FittedCurves], Floats]]
) -> tuple[Floats, ...]:
    """From each endpoint's ``features``: numbers whose slopes are its scores, in the same order.

    Each fit's scores are made orthonormal, so that its own draws keep their distribution. All are
    then rotated together, which keeps their correlations and leaves no trace of any patient.
    """
    found = {}
    for curves, feature in zip(endpoints, features, strict=True):
        for fit, whole_with in _fits(curves):
            steps = FINITE_DIFFERENCE * Normal.of(fit).root.T
            with np.errstate(all="ignore"):
                centre = feature(whole_with(fit))
                near = [feature(whole_with(fit.with_curves(fit.curves.moved(s)))) for s in steps]
                scores = np.nan_to_num(np.array(near) - centre, posinf=0.0, neginf=0.0).T
            left, sizes, right = np.linalg.svd(scores, full_matrices=False)
            found[id(fit)] = left * (sizes > 1e-3 * sizes[0]) @ right
    members = [fit for curves in endpoints for fit in curves.members]
    each = [found.get(id(fit), np.empty((len(centre), 0))) for fit in members]
    rotated = np.linalg.qr(np.hstack(each), mode="r")
    return tuple(np.split(rotated, np.cumsum([one.shape[1] for one in each])[:-1], axis=1))


def _fits(curves: FittedCurves) -> Iterator[tuple[FittedModel, Callable[..., FittedCurves]]]:
    """Each fit that matters, and what makes its whole model from a moved copy of it."""
    while isinstance(curves, AssumedCurves):
        curves = curves.base
    for weight, model in curves.alternatives().values() or [(1.0, curves)]:
        for k, fit in enumerate(model.members if weight >= LEAST_PAIRED_WEIGHT else ()):
            joined = model if isinstance(model, JoinedCurves) else None
            yield fit, partial(joined.with_member, k) if joined else lambda moved: moved


def patients_scores(sample: Sample, units: Any, count: int) -> Callable[[FittedCurves], Floats]:
    """The log probability of each row's cell of time, added up in each of ``count`` ``units``."""
    outcome, request = sample.outcome, Request(sample.frame, history=sample.history)
    ends = np.quantile(outcome.end[outcome.event], np.linspace(0, 1, _SCORE_CELLS + 1)[1:])
    cell = np.searchsorted(ends, outcome.end).clip(0, _SCORE_CELLS - 1)
    before = np.where(outcome.event, np.append(0.0, ends)[cell], outcome.time)
    times = np.column_stack([np.minimum(before, outcome.time), ends[cell]])
    others = 0.0 if outcome.expected_hazard is None else np.nan_to_num(outcome.expected_hazard)
    spared = outcome.event * np.exp(-others * (times[:, 1] - times[:, 0]))
    weights = outcome.weights / np.sqrt(outcome.subjects.counts)

    def scores(curves: FittedCurves) -> Floats:
        start, stop = curves.shares(request, times, recorded=True)[-1].T
        logs = np.log(np.where(times[:, 0] > 0, start, 1.0) - spared * stop)
        own = weights * np.where(np.isfinite(logs), logs, 0.0)
        return np.bincount(units, own, count).astype(float)

    return scores


def curves_scores(frame: pd.DataFrame, end: float) -> Callable[[FittedCurves], Floats]:
    """With no pairs of outcomes: the root of each cell's probability, for each kind of patient.

    Their slopes have the model's information, and move two endpoints alike at the same times.
    """
    request, times = Request(frame), end * np.linspace(0, 1, _SCORE_CELLS + 1)[None, 1:] ** 2

    def roots(curves: FittedCurves) -> Floats:
        survival = curves.evaluate(request, "survival", times)
        return np.sqrt(np.maximum(-np.diff(survival, prepend=1.0, append=0.0), 0.0)).ravel()

    return roots


@dataclass
class PairedEndpoints(Uncertainty):
    """Each endpoint has its own uncertainty. Their draws come in groups, of one model for each."""

    curves: PartitionedCurves

    def draws(self, n: int, rng: np.random.Generator) -> list[PartitionedCurves]:
        drawn = self._pairs(n, rng, "draws")
        return [drawn[k] for k in rng.permutation(n)]

    def stacks(self, n: int, rng: np.random.Generator) -> list[PartitionedCurves]:
        return self._pairs(n, rng, "stacks")

    def _pairs(self, n: int, rng: np.random.Generator, method: str) -> list[PartitionedCurves]:
        curves, found = self.curves, []
        is_paired = np.arange(n) < n * (1 if curves.correlation is None else curves.correlation)
        ranks = (rng.permutation(n) + rng.random()) / n
        others = np.append(ranks[is_paired], rng.permutation(ranks[~is_paired]))
        picks = [
            np.cumsum([weight for weight, _ in models])[:-1].searchsorted(own)
            for models, own in zip(self._ranked, (ranks, others), strict=True)
        ]
        loadings = {id(one.fit): own for one, own in zip(curves.members, curves.loadings)}  # noqa: B905
        # The leading fits' first canonical correlation is near that of two log hazard ratios.
        free, overall = (loadings.get(id(one.members[0].fit), ORIGIN) for one in curves.endpoints)
        correlation = min(float(np.linalg.norm(free.T @ overall, 2)), 1.0)
        groups, counts = np.unique([*picks, is_paired], axis=1, return_counts=True)
        for (*chosen, paired), count in zip(groups.T, counts.tolist(), strict=True):
            stream = partial(Multipliers, int(rng.integers(2**62)), loadings, correlation)
            first, second = (
                getattr(models[k][1], method)(count, stream() if paired else rng)
                for models, k in zip(self._ranked, chosen, strict=True)
            )
            found += list(map(PartitionedCurves, first, second))
        return found

    @cached_property
    def _ranked(self) -> list[list[tuple[float, Uncertainty]]]:
        each = (own_uncertainty(one).alternatives() for one in self.curves.endpoints)
        return [sorted(models, key=lambda one: _late_survival(one[1].curves)) for models in each]


@np.errstate(all="ignore")
def _late_survival(curves: FittedCurves) -> float:
    late, total = np.full((1, 1), RANKING_FOLLOW_UPS * curves.training.end), 0.0
    for one in curves.members:
        survival = np.exp(one.curves.of(one.stand_ins.covariates).log_survival(late))
        total += one.training.subjects * float(one.stand_ins.shares @ survival[:, 0])
    return total


uncertainty_by_kind.register(PartitionedCurves, PairedEndpoints)


@summary_blocks.register
def _summary(curves: PartitionedCurves) -> Iterator[Block]:
    for name, one in zip(ENDPOINTS, curves.endpoints, strict=True):
        yield name.upper()
        yield from summary_blocks(one)
