"""The one row likelihood: every kind of row is a statement about population survival S.

==================  ================================================
event at t          S(t) (h(t) + h*), h* being the background hazard
censored at t       S(t)
event in (a, b]     S(a) − S(b) exp(−h* (b − a))
event at 0          1 − S(0)
entered late, at e  any of those, divided by S(e)
==================  ================================================
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats, Ints
from curemix.data.outcome import Outcome
from curemix.likelihood import jet
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.jet import Jet
from curemix.likelihood.structure import Share, Structure

Kind: TypeAlias = Literal["exact", "interval", "censored"]


def split_by_kind(outcome: Outcome, *, smooth: bool = True) -> dict[Kind, Ints]:
    """The positions of the rows of each kind that occurs.

    Under a ``smooth`` hazard, an event at 0 has a probability and no density, like an interval.
    """
    wide = (outcome.end > outcome.time) | (smooth & outcome.event & (outcome.end == 0))
    masks = outcome.event & ~wide, wide, ~outcome.event
    pairs = zip(get_args(Kind), masks, strict=True)
    return {kind: np.flatnonzero(mask) for kind, mask in pairs if mask.any()}


@dataclass(frozen=True)
class Hazards:
    """What the latency says of some rows that are all of one kind.

    Attributes
    ----------
    cumulative
        H at the row's time, or at the lower end of its interval.
    log_hazard
        For an event at an exact time.
    rise
        For an event in an interval: how much H grows across it.
    at_entry
        For late entry: H then.
    background
        The expected hazard of the general population at an exact event, or its rise across an
        interval.
    """

    cumulative: Jet
    log_hazard: Jet | None = None
    rise: Jet | None = None
    at_entry: Jet | None = None
    background: Floats | None = None

    @classmethod
    def of(
        cls,
        kind: Kind,
        rows: Outcome,
        cumulative: Callable[[str], Jet],
        log_hazard: Callable[[Jet], Jet],
        jump: Jet | None = None,
    ) -> Self:
        """From a smooth latency, asked only for what these rows need.

        Parameters
        ----------
        cumulative
            H at the rows' "time", "end" or "entry", without the jump.
        log_hazard
            At their time, given H then.
        jump
            Of H at time 0. An interval or an entry at 0 starts before it.
        """
        lower, background = cumulative("time"), rows.expected_hazard
        at_event = log_hazard(lower) if kind == "exact" else None
        rise = cumulative("end") - lower if kind == "interval" else None
        at_entry = None if rows.entry is None else cumulative("entry")
        if background is not None and kind != "exact":
            background = background * (rows.end - rows.time)
        if jump is not None:
            passed = jump if rise is None else jump * np.sign(rows.time)
            lower, rise = lower + passed, None if rise is None else rise + (jump - passed)
            if at_entry is not None and rows.entry is not None:
                at_entry = at_entry + jump * np.sign(rows.entry)
        return cls(lower, at_event, rise, at_entry, background)

    def take(self, rows: Bools) -> Self:
        """The values of some rows, without derivatives."""
        jets = self.log_hazard, self.rise, self.at_entry
        log_hazard, rise, at_entry = (one and Jet(one.value[rows]) for one in jets)
        background = None if self.background is None else self.background[rows]
        return type(self)(Jet(self.cumulative.value[rows]), log_hazard, rise, at_entry, background)


def row_log_likelihood(structure: Structure, share: Share, hazards: Hazards) -> Jet:
    if hazards.rise is not None:
        result = structure.log_drop(share, hazards.cumulative, hazards.rise)
        if hazards.background is not None:
            spared = structure.log_survival(share, hazards.cumulative + hazards.rise)
            result = jet.logaddexp(result, spared + np.log(-np.expm1(-hazards.background)))
    elif hazards.log_hazard is None:
        result = structure.log_survival(share, hazards.cumulative)
    else:
        result = structure.log_density(share, hazards.cumulative) + hazards.log_hazard
        if hazards.background is not None:
            log_survival = structure.log_survival(share, hazards.cumulative)
            result = jet.logaddexp(result, log_survival + np.log(hazards.background))
    if hazards.at_entry is not None:
        result = result - structure.log_survival(share, hazards.at_entry)
    return result


@dataclass(frozen=True)
class IncidenceLikelihood:
    """The likelihood as a function of each row's logit, with the latency held fixed.

    This is all that a learner sees of the outcome. Logits may have leading axes (one for each
    fold, say); the last axis is the rows. No weights are applied.
    """

    structure: Structure
    groups: Sequence[tuple[Ints, Hazards]]

    def values(self, logits: Floats) -> Floats:
        """Each row's log-likelihood."""
        result = np.empty(logits.shape)
        for rows, hazards in self.groups:
            result[..., rows] = self._terms(Jet(logits[..., rows]), hazards).value
        return result

    def derivatives(self, logits: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's log-likelihood, its slope, and its curvature (minus the second derivative).

        In the right-censored mixture the slope is w − π, with w the probability that the row is
        uncured given its outcome.
        """
        value, slope, curvature = np.empty((3, *logits.shape))
        for rows, hazards in self.groups:
            terms = self._terms(Jet.variable(logits[..., rows], 0), hazards)
            value[..., rows], slope[..., rows] = terms.value, terms.first[0]
            curvature[..., rows] = -terms.second[0, 0]
        return value, slope, curvature

    def take(self, rows: Ints) -> Self:
        """That of some rows, which are in rising order."""
        groups = [
            (np.searchsorted(rows, own[kept]), hazards.take(kept))
            for own, hazards in self.groups
            if (kept := np.isin(own, rows, kind="table")).any()
        ]
        return type(self)(self.structure, groups)

    def uncured(self, logits: Floats) -> Floats:
        """w: each row's probability of being uncured given its outcome, in the plain mixture."""
        chance = special.expit(logits) + self.derivatives(logits)[1]
        # Where the zero tail rules a row out, rounding must not leave it a trace of weight.
        return np.where(chance < 1e-12, 0.0, np.minimum(chance, 1.0))

    def _terms(self, logits: Jet, hazards: Hazards) -> Jet:
        with np.errstate(all="ignore"):
            return row_log_likelihood(self.structure, LINKS["logit"].share(logits), hazards)
