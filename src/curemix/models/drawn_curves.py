"""Curves as they might truly be: a draw of the parameters, and after follow-up one of the tail.

Many draws are worked on at once, as a stack. Its values have one more axis, in front.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.constants import LATE_HAZARD_WEIGHT, SPARSE_LAST_EDGES
from curemix.data.covariates import Covariates
from curemix.likelihood.curves import Continuation, Curves, SubjectCurves
from curemix.likelihood.protocols import Latency

# Positive values of some subjects under some curves, a row a subject.
Measure: TypeAlias = Callable[[SubjectCurves], Floats]

# The step of the finite differences that linearise a fit, as a shift of its parameters.
_LINEARISING_STEP = 1e-5
# Nobody is left at this cumulative hazard, and a cap keeps differences finite.
MOST_HAZARD = 700.0


class Stack(ABC):
    """Some draws of a model's parameters."""

    fitted: Curves

    @abstractmethod
    def under(self, measure: Measure, covariates: Covariates, times: Floats) -> Floats:
        """A measure under each draw. It reads the latency at these times alone."""

    @abstractmethod
    def take(self, draws: Ints) -> Self: ...

    @abstractmethod
    def __len__(self) -> int: ...

    def cumulative_hazard(self, covariates: Covariates, times: Floats, until: Floats) -> Floats:
        """At times up to ``until``, a column."""
        return self.under(lambda subjects: -subjects.log_survival(times), covariates, times)

    def hazard(self, covariates: Covariates, times: Floats, until: Floats) -> Floats:
        return self.under(lambda subjects: subjects.hazard(times), covariates, times)


@dataclass(frozen=True)
class Refits(Stack):
    """Whole sets of curves, such as a bootstrap's, of which each may serve several draws."""

    fitted: Curves
    each: Sequence[Curves]
    chosen: Ints

    def under(self, measure: Measure, covariates: Covariates, times: Floats) -> Floats:
        used, places = np.unique(self.chosen, return_inverse=True)
        return np.array([measure(self.each[k].of(covariates)) for k in used])[places]

    def take(self, draws: Ints) -> Self:
        return replace(self, chosen=self.chosen[draws])

    def __len__(self) -> int:
        return len(self.chosen)


@dataclass(frozen=True)
class Shifted(Stack):
    """The fit with its parameters moved, by a row of ``shifts`` for each draw."""

    fitted: Curves
    shifts: Floats

    def under(self, measure: Measure, covariates: Covariates, times: Floats) -> Floats:
        if covariates.episodes is None and self.fitted.latency.takes_stacks:
            return measure(self.fitted.moved(self.shifts).of(covariates))
        return np.array([measure(self.fitted.moved(one).of(covariates)) for one in self.shifts])

    def take(self, draws: Ints) -> Self:
        return replace(self, shifts=self.shifts[draws])

    def __len__(self) -> int:
        return len(self.shifts)


@dataclass(frozen=True)
class Linearised(Shifted):
    """The log cumulative hazard moves in proportion to the shift, as in the delta method.

    It is near normal wherever the data show it, even where the parameters are not, as along the
    ridge between cure and a long tail. It is drawn at the ``edges``, and joined up between them.
    ``returns`` are shifts of the incidence back from infinity, which no slope could give.
    """

    edges: Floats
    returns: Floats | None = None

    def take(self, draws: Ints) -> Self:
        returns = None if self.returns is None else self.returns[draws]
        return replace(self, shifts=self.shifts[draws], returns=returns)

    def under(self, measure: Measure, covariates: Covariates, times: Floats) -> Floats:
        fitted, first = self.fitted, len(self.fitted.incidence.parameters)
        used = np.append(np.ones(first, dtype=bool), fitted.latency.parameters_used(times))
        used |= covariates.episodes is not None
        # Each direction costs one evaluation, so a few draws are their own.
        directions, mix = np.eye(len(used))[used], self.shifts[:, used]
        if len(self.shifts) < len(directions):
            lengths = np.maximum(np.linalg.norm(self.shifts, axis=1, keepdims=True), 1e-300)
            directions, mix = self.shifts / lengths, np.diagflat(lengths)
        centre = measure(fitted.of(covariates))
        nearby = (fitted.moved(_LINEARISING_STEP * one) for one in directions)
        moved = np.array([measure(one.of(covariates)) for one in nearby])
        slopes = np.nan_to_num(np.log(moved / centre) / _LINEARISING_STEP, posinf=0, neginf=0)
        if self.returns is not None:
            returned = replace(fitted, incidence=fitted.incidence.moved(self.returns))
            centre = measure(returned.of(covariates))
        return np.asarray(centre * np.exp(np.tensordot(mix, slopes, 1).clip(-50, 50)))

    def cumulative_hazard(self, covariates: Covariates, times: Floats, until: Floats) -> Floats:
        if (times >= until).all():
            last = np.minimum(self.edges[-SPARSE_LAST_EDGES:], until)
            at_end = super().cumulative_hazard(covariates, last, until).max(axis=-1, keepdims=True)
            return np.broadcast_to(at_end, (*at_end.shape[:-1], times.shape[-1]))
        before, drawn, slope = self._cells(covariates, times, until)
        own = np.minimum(-self.fitted.of(covariates).log_survival(times), MOST_HAZARD)
        return drawn + slope * (own - before)

    def hazard(self, covariates: Covariates, times: Floats, until: Floats) -> Floats:
        return self._cells(covariates, times, until)[2] * self.fitted.of(covariates).hazard(times)

    def _cells(self, covariates: Covariates, times: Floats, until: Floats) -> tuple[Floats, ...]:
        """The fitted and the drawn value at the start of each time's cell, and their slope."""
        edges = np.minimum(self.edges, until)

        def at_edges(subjects: SubjectCurves) -> Floats:
            values = np.minimum(-subjects.log_survival(edges), MOST_HAZARD)
            return np.concatenate([np.zeros_like(values[..., :1]), values], axis=-1)

        own, drawn = at_edges(self.fitted.of(covariates)), self.under(at_edges, covariates, edges)
        # Survival never rises. The last steps rest on few subjects, so there the earlier ones win.
        last = drawn[..., -SPARSE_LAST_EDGES:]
        np.maximum.accumulate(last, axis=-1, out=last)
        for edge in range(len(self.edges), 1, -1):
            np.minimum(drawn[..., edge - 1], drawn[..., edge], out=drawn[..., edge - 1])
        slopes = np.diff(drawn) / np.maximum(np.diff(own), 1e-300)
        rows, cell = np.arange(len(own))[:, None], np.searchsorted(self.edges[:-1], times)
        return own[rows, cell], drawn[:, rows, cell], slopes[:, rows, cell]


def late_events(subjects: SubjectCurves, span: Floats) -> Floats:
    """Three columns: H at the end of follow-up, its rise over the late events, and what is left.

    The last is the model's own chance of an event afterwards. ``span`` has when the late events
    begin, and the end.
    """
    begun, ended = np.split(np.minimum(-subjects.log_survival(span), MOST_HAZARD), 2, axis=-1)
    left = -np.expm1(np.minimum(subjects.log_cured + ended, 0.0))
    return np.concatenate([ended, ended - begun, left], axis=-1)


def tail_shares(late: Floats) -> Floats:
    """Each subject's share of the hazard after follow-up, from their `late_events`."""
    return np.asarray(LATE_HAZARD_WEIGHT * late[..., 1:2] + late[..., 2:] + 1e-12)


@dataclass(frozen=True)
class Tails:
    """A draw of the tail for each of a stack, which a subject has `tail_shares` of.

    Attributes
    ----------
    spans
        For each cohort, as `late_events` takes them.
    tilts
        By draw: a log ratio of shares, for each of the incidence's columns.
    """

    hazards: Continuation
    spans: Floats
    tilts: Floats

    def take(self, draws: Ints) -> Self:
        hazards = replace(self.hazards, hazards=self.hazards.hazards[draws])
        return replace(self, hazards=hazards, tilts=self.tilts[draws])


@dataclass(frozen=True)
class DrawnCurves:
    """With no ``tails``, the parameters speak for all time. One draw alone has no axis for it."""

    stack: Stack
    tails: Tails | None = None
    is_single: bool = False

    @property
    def latency(self) -> Latency:
        return self.stack.fitted.latency

    @property
    def axis(self) -> tuple[int, ...]:
        return () if self.is_single else (len(self.stack),)

    def one(self, draw: int) -> Self:
        kept = np.array([draw])
        return type(self)(self.stack.take(kept), self.tails and self.tails.take(kept), True)

    def of(self, covariates: Covariates, *, uncured: bool = False) -> "DrawnSubjects":
        return DrawnSubjects(self, self.stack.fitted.of(covariates, uncured=uncured))


@dataclass(frozen=True)
class DrawnSubjects:
    """It answers as `SubjectCurves` does. Call it with NumPy's warnings off."""

    drawn: DrawnCurves
    fitted: SubjectCurves

    @cached_property
    def log_cured(self) -> Floats:
        return self._log_survival(np.full((1, 1), np.inf))

    def log_survival(self, times: Floats) -> Floats:
        everyone = self._log_survival(times)
        if not self.fitted.uncured:
            return everyone
        left = everyone + np.log(-np.expm1(np.minimum(self.log_cured - everyone, 0.0)))
        log_uncured: Floats = np.log(-np.expm1(self.log_cured))
        return np.fmin(np.where(np.isneginf(everyone), -np.inf, left) - log_uncured, 0.0)

    def hazard(self, times: Floats) -> Floats:
        drawn, covariates, until = self.drawn, self.fitted.covariates, self._until
        hazard = drawn.stack.hazard(covariates, np.minimum(times, until), until)
        if drawn.tails is not None:
            hazard = np.where(times > until, self._later(drawn.tails, times)[1], hazard)
        hazard = hazard[0] if drawn.is_single else hazard
        if not self.fitted.uncured:
            return hazard
        left = -np.expm1(self.log_cured - self._log_survival(times))
        return np.where(hazard > 0, hazard / left, 0.0)

    def _log_survival(self, times: Floats) -> Floats:
        drawn, covariates, until = self.drawn, self.fitted.covariates, self._until
        hazard = drawn.stack.cumulative_hazard(covariates, np.minimum(times, until), until)
        if drawn.tails is not None and (times > until).any():
            hazard = hazard + self._later(drawn.tails, times)[0]
        return -hazard[0] if drawn.is_single else -hazard

    @cached_property
    def _until(self) -> Floats:
        if (tails := self.drawn.tails) is None:
            return np.full((1, 1), np.inf)
        return tails.hazards.ends[tails.hazards.cohort_of(self.fitted.covariates)]

    def _later(self, tails: Tails, times: Floats) -> tuple[Floats, Floats]:
        cohort = tails.hazards.cohort_of(self.fitted.covariates)
        cumulative, hazard = tails.hazards.at(cohort, times, self.fitted.curves.term)
        return self._shares * cumulative, self._shares * hazard

    @cached_property
    def _shares(self) -> Floats:
        covariates, tails = self.fitted.covariates, self.drawn.tails
        assert tails is not None
        span = tails.spans[tails.hazards.cohort_of(covariates)[:, 0]]
        late = self.drawn.stack.under(lambda one: late_events(one, span), covariates, span)
        if not tails.tilts.size:
            return tail_shares(late)
        return tail_shares(late) * np.exp(tails.tilts @ covariates.incidence.T)[..., None]
