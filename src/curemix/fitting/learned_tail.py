"""The tail rule, for a model whose incidence is learned."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from curemix.arrays import Floats
from curemix.fitting.alternation import Round, Rows, alternate
from curemix.fitting.regression import TAIL_YARDSTICK, choose_tail, solve
from curemix.fitting.search import Solution
from curemix.incidence.fitted import LinearIncidence
from curemix.incidence.learner import Learner
from curemix.latency.step import Tail

ByTail: TypeAlias = Mapping[Tail, Solution]

# In log-likelihood: what a learner may gain under a tail by being trained under it, how far it may
# prefer the zero tail and still not disagree, and its lead on the logit that lets it overrule it.
_RETRAINING_GAIN = 5.5
_AGREEMENT = 1.0
_BETTER_JUDGE = 2.0


def fair_value(solution: Solution) -> float:
    """The log-likelihood, less what the incidence's slopes gained by seeing the rows."""
    return solution.optimum.value - len(solution.curves.incidence.parameters) + 1


def tail_of(rows: Rows, fits: ByTail) -> Tail:
    """The tail that was asked for, or else the one that these fits choose."""
    if rows.problem.tail or len(fits) == 1:
        return rows.problem.tail
    return choose_tail({tail: fit.optimum.value for tail, fit in fits.items()})


def rescaled(rows: Rows, logits: Floats, near: Solution, logit: Solution) -> Solution:
    """A quick fit under the tail of ``logit``: a line in these logits, or that logit if better."""
    centre, spread = logits.mean(), max(logits.std(), 1e-3)
    problem = replace(rows.problem, tail=logit.surface.problem.tail)
    start = replace(near.curves, incidence=LinearIncidence("logit", np.array([centre, spread])))
    line = solve(problem.with_incidence((logits[:, None] - centre) / spread), start)
    return max(line, logit, key=fair_value)


def train_and_choose_tail(
    rows: Rows, learner: Learner, logits: ByTail, witness: str | None
) -> tuple[Round, ByTail]:
    """Train under the zero tail, then under the exponential if that is within reach.

    A flexible incidence can mimic a long tail, by calling the slowest subjects cured, and so hide
    the gain. So if a coarser ``witness`` has cleared the yardstick, it need only not disagree.
    """
    zero = alternate(rows, learner, logits["zero"])
    rival = rescaled(rows, zero.held_out, zero.solution, logits["exponential"])
    if witness:
        bar = zero.value - _AGREEMENT
    elif zero.value > fair_value(logits["zero"]) + _BETTER_JUDGE:
        bar = zero.value + TAIL_YARDSTICK / 2
    else:
        # A learner that is no better than the logit would take the tail to make up for that.
        return zero, {"exponential": rival}
    if fair_value(rival) + _RETRAINING_GAIN < bar:
        return zero, {"exponential": rival}
    exponential = alternate(rows, learner, rival)
    if exponential.value <= bar:
        return zero, {"exponential": exponential.solution}
    if exponential.value <= zero.value + TAIL_YARDSTICK / 2:
        note = f"The exponential tail cleared the yardstick with {witness}, and fits as well here."
        exponential = replace(exponential, notes=(*exponential.notes, note))
    return exponential, {"zero": zero.solution}
