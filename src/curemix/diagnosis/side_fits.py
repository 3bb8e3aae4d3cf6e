"""The regression, and the rows, on which a model's side fits are made."""

from dataclasses import dataclass, replace

import numpy as np

from curemix.core.curves import Curves
from curemix.data.outcome import Outcome
from curemix.data.thinning import case_control
from curemix.errors import InputError
from curemix.fitting.problem import Problem
from curemix.fitting.regression import NewtonFitter
from curemix.fitting.result import Fit
from curemix.fitting.search import Solution, has_thin_levels, solve
from curemix.latency import BASELINES
from curemix.model.fitted import FittedModel
from curemix.nonparametric.clustering import cluster_effect
from curemix.nonparametric.kaplan_meier import kaplan_meier
from curemix.tail.estimate import fit_with_tail
from curemix.threads import one_thread

# Of log-likelihood. A side fit is read to two decimals, and flat ridges make the rest costly.
TOLERANCE = 1e-4
_MOST_ROWS = 20_000
_EVENTS_PER_COEFFICIENT = 10


@dataclass(frozen=True)
class SideModel:
    """``start`` is the model's own fit, if of the same form; ``notes`` say what differs."""

    problem: Problem
    start: Curves | None
    notes: tuple[str, ...]


def side_model(model: FittedModel, problem: Problem) -> SideModel:
    notes, start = [], None
    subjects = problem.outcome.subjects
    if subjects.sampled or subjects.cluster_count:
        effective = subjects.as_frequencies(
            cluster_effect(problem.outcome, kaplan_meier(problem.outcome))
        )
        who = "Clustered subjects" if subjects.cluster_count else "Sampling weights"
        problem = replace(problem, outcome=replace(problem.outcome, subjects=effective))
        notes.append(
            f"{who} are scaled to their effective size of {effective.count:,} "
            "subjects, so the tests and the profile are approximate."
        )
    if (rows := len(problem.outcome)) > _MOST_ROWS:
        problem = problem.take(*case_control(problem.outcome, _MOST_ROWS, 0))
        notes.append(
            f"The refits use a seeded, weighted subsample of {len(problem.outcome):,} of the "
            f"{rows:,} rows, so their intervals are wider than all the rows would give."
        )
    if model.is_learned or model.is_penalised or not problem.baseline.maximises_likelihood:
        if not problem.baseline.maximises_likelihood:
            problem = replace(problem, baseline=BASELINES["cox"])
        columns = sum(matrix.shape[1] for matrix in problem.covariates.matrices)
        crowded = _EVENTS_PER_COEFFICIENT * columns > events(problem.outcome)
        problem = problem.without_covariates() if crowded else problem
        notes.append(
            f"The refits need an ordinary likelihood, so an unpenalised {problem.link} regression "
            f"with {'a cox' if problem.has_tail else 'the same'} latency and "
            f"{'no' if crowded else 'the same'} covariates replaces this model in them."
        )
    elif has_thin_levels(problem):
        problem = problem.without_covariates()
        notes.append(
            "The levels have too few events each for likelihood-ratio tests, so the refits have "
            "no covariates."
        )
    elif model.tail_ != "auto":
        start = model.curves
    if model.tail_ == "auto":  # a profile needs a stated tail, and this one does not force cure
        problem = replace(problem, tail="exponential", hold=None)
    return SideModel(problem, start, tuple(notes))


def events(outcome: Outcome) -> float:
    return float(outcome.weights @ outcome.event)


def side_solution(problem: Problem, start: Curves | None) -> Solution | None:
    """The maximum under the problem's own tail, or None if there is none."""
    try:
        problem.check()
        solution = solve(problem, start)
    except InputError:
        return None
    return solution if np.isfinite(solution.optimum.value) else None


@one_thread()
def side_fit(problem: Problem) -> Fit | None:
    """What `CureModel.fit` would make of this problem, or None if it would refuse it."""
    try:
        problem.check()
        return fit_with_tail(problem, NewtonFitter(quick=True), quick=True)
    except InputError:
        return None
