"""Options that were given but had no effect.

They are named in the summary and not refused, so that a search over a grid of options can run.
"""

from collections.abc import Iterator

from curemix.core.notes import Note
from curemix.data.encoding import Encoder
from curemix.fitting.penalised.penalty import PARTS, resolve_penalty
from curemix.fitting.problem import Problem
from curemix.model.options import Options


def unused_option_notes(options: Options, problem: Problem, encoder: Encoder) -> Iterator[Note]:
    for name, reason in _idle(options, problem, encoder):
        value = getattr(options, name)
        shown = value if isinstance(value, str) and value.isalnum() else None
        yield Note("unused_option", {"option": name, "value": shown, "reason": reason})
    if (penalty := options.acting(encoder).penalty) is not None:
        penalty = resolve_penalty(penalty)
        for part, strength, mask in zip(
            PARTS, penalty.strengths, penalty.shrinks(encoder), strict=True
        ):
            if strength is not None and not mask.any():
                yield Note("unused_strength", {"part": part})


def _idle(options: Options, problem: Problem, encoder: Encoder) -> Iterator[tuple[str, str]]:
    acting = options.acting(encoder)
    if not options.has_cure and options.incidence not in (None, "1", []):
        yield "incidence", "only_omits"
    if not options.has_cure and options.learner != "logit":
        yield "learner", "no_cure"
    elif acting.is_regression and not options.is_regression:
        yield "learner", "no_covariates"
    if acting.is_regression and options.training != "likelihood":
        yield "training", "regression"
    if acting.penalty is None and options.penalty is not None:
        yield "penalty", "no_coefficients"
    if options.tail not in ("auto", "family") and not problem.has_tail:
        yield "tail", "own_tail" if options.has_cure else "no_cure"
    if options.cure_prior is not None and not options.has_cure:
        yield "cure_prior", "no_cure"
    if options.ties != "grouped" and problem.baseline.has_density:
        yield "ties", "no_steps"
    if options.rounding != "auto" and problem.baseline.needs_only_order:
        yield "rounding", "only_order"
