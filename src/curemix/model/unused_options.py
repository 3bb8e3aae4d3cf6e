"""Options that were given but had no effect.

They are named in the summary and not refused, so that a search over a grid of options can run.
"""

from collections.abc import Iterator

from curemix.data.encoding import Encoder
from curemix.fitting.penalised.penalty import PARTS, resolve_penalty
from curemix.fitting.problem import Problem
from curemix.model.options import Options


def idle_sentences(options: Options, problem: Problem, encoder: Encoder) -> Iterator[str]:
    for name, reason in _idle(options, problem, encoder):
        value = getattr(options, name)
        given = f"{name}={value!r}" if isinstance(value, str) and value.isalnum() else f"{name}="
        yield f"The option {given} had no effect: {reason}."
    if (penalty := options.acting(encoder).penalty) is not None:
        penalty = resolve_penalty(penalty)
        for part, strength, mask in zip(
            PARTS, penalty.strengths, penalty.shrinks(encoder), strict=True
        ):
            if strength is not None and not mask.any():
                yield f"The penalty's {part} strength had no effect: nothing there is shrunk."


def _idle(options: Options, problem: Problem, encoder: Encoder) -> Iterator[tuple[str, str]]:
    acting, no_cure = options.acting(encoder), "this model has no cure fraction"
    if not options.has_cure and options.incidence not in (None, "1", []):
        yield "incidence", f"{no_cure}, though a row that lacks one of those columns is left out"
    if not options.has_cure and options.learner != "logit":
        yield "learner", no_cure
    elif acting.is_regression and not options.is_regression:
        yield "learner", "the incidence has no covariates to learn from"
    if acting.is_regression and options.training != "likelihood":
        yield "training", "it is for a learner, and this model is a regression"
    if acting.penalty is None and options.penalty is not None:
        yield "penalty", "there is no coefficient for it to shrink"
    if options.tail != "auto" and not problem.has_tail:
        yield "tail", "this baseline has a tail of its own" if options.has_cure else no_cure
    if options.ties != "grouped" and problem.baseline.has_density:
        yield "ties", "it is for a step baseline"
    if options.rounding != "auto" and problem.baseline.needs_only_order:
        yield "rounding", "a Cox latency needs only the order of the times"
