"""Whether ``learner="auto"`` keeps its blend, or falls back to the plain logit, and why."""

from dataclasses import replace

import numpy as np

from curemix.fitting.alternation import Round, Rows
from curemix.fitting.search import Solution
from curemix.incidence.bases import Columns
from curemix.incidence.learners import Auto
from curemix.incidence.learners.linear import PLAIN_LOGIT
from curemix.incidence.scores import BasisScore
from curemix.incidence.task import paired_gain

FALLBACK = Auto((PLAIN_LOGIT,), (1.0,))
# The blend chose its members and weights on the held-out rows that now judge it, which flatters
# it by about this much log-likelihood. Beyond that it must lead by a standard error.
_FLATTERY = 2.0


def as_round(rows: Rows, logit: Solution) -> Round:
    """The logit fit in a learner's form, with its leave-one-out likelihood."""
    task = rows.task(logit)
    held_out = PLAIN_LOGIT.tune(task).held_out
    constant, *slopes = logit.curves.incidence.parameters
    score = BasisScore(float(constant), (Columns(),), (np.array(slopes),))
    return Round(FALLBACK, held_out, logit, task.total(held_out), lambda: score)


def judge(rows: Rows, blended: Round, logit: Solution) -> Round:
    """Compare the two on held-out rows, each with its own latency."""
    plain = as_round(rows, logit)
    values = (rows.task(one.solution).likelihood.values(one.held_out) for one in (blended, plain))
    gain, error = paired_gain(next(values), next(values), rows.problem.outcome.weights)
    lead = f"{gain:+.1f} in out-of-fold log-likelihood, with standard error {error:.1f}"
    if gain > _FLATTERY + error:
        return replace(blended, notes=(*blended.notes, f"That beats the plain logit: {lead}."))
    note = f"auto chose the plain logit. No blend of learners beat it clearly: the best had {lead}."
    return replace(plain, notes=(note,))
