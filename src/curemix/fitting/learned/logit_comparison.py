"""Whether ``learner="auto"`` keeps a blend, or falls back to the plain logit, and why."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from curemix.arrays import Floats, Ints
from curemix.core.notes import Note
from curemix.fitting.learned.alternation import Round, Rows
from curemix.fitting.search import Solution
from curemix.learners import Auto
from curemix.learners.bases import Columns
from curemix.learners.fitted_scores import BasisScore
from curemix.learners.linear import PLAIN_LOGIT
from curemix.learners.platt import calibrate
from curemix.learners.task import paired_gain

FALLBACK = Auto((PLAIN_LOGIT,), (1.0,))
# A blend chose its members and weights on the held-out rows that now judge it, which flatters it
# by about this much log-likelihood.
_FLATTERY = 1.5
# In a small trial with weak effects, any shrinking beats the logit by 2 or 3, give or take 2.
_LEAST_TO_LEAVE_LOGIT = 4.0


def logit_columns(features: Floats) -> Ints | slice:
    """Features that span them all. A redundant one would send the logit looking for other peaks."""
    count = features.shape[1]
    # The earlier ones are favoured, so that rounding does not choose among equals.
    favour = np.linspace(1, 0.5, count)
    gram = features.T @ features * np.outer(favour, favour) / len(features)
    _, pivots, rank, _ = lapack.dpstrf(gram, tol=1e-11)
    return np.sort(pivots[:rank] - 1) if rank < count else slice(None)


def as_round(rows: Rows, logit: Solution) -> Round:
    """The logit fit in a learner's form, with its leave-one-out likelihood."""
    task = rows.task(logit)
    held_out = PLAIN_LOGIT.tune(task).held_out
    constant, *slopes = logit.curves.incidence.parameters
    of_features = np.zeros(task.features.shape[1])
    of_features[logit_columns(task.features)] = slopes
    score = BasisScore(float(constant), (Columns(),), (of_features,))
    notes = (Note("logit_kept"),) if slopes else ()
    return Round(FALLBACK, held_out, logit, task.total(held_out), lambda: score, notes)


def judge(rows: Rows, champion: Round, challenger: Round) -> Round:
    """Keep the simpler model unless the other clearly beats it on held-out rows.

    Each has its own latency. The more the simpler one already explains, the more there is to lose
    by leaving it, so the lead must also exceed the root of its gain over a constant.
    """
    task = rows.task(champion.solution)
    values = task.likelihood.values(champion.held_out)
    explained = float(values @ task.weights) - calibrate(task, np.zeros(len(values))).value
    is_logit = champion.learner == FALLBACK
    needed = max(_FLATTERY + max(explained, 0.0) ** 0.5, _LEAST_TO_LEAVE_LOGIT * is_logit)
    rival = rows.task(challenger.solution).likelihood.values(challenger.held_out)
    gain, error = paired_gain(rival, values, task.weights)
    simpler = "logit" if is_logit else "simpler"
    lead = Note("lead", {"rival": simpler, "gain": gain, "error": error, "needed": needed})
    if gain > needed:
        return replace(challenger, notes=(*challenger.notes, lead))
    return replace(champion, notes=(*(champion.notes[:1] if is_logit else champion.notes), lead))
