"""What the end of follow-up looks like, with no model."""

from dataclasses import dataclass

import numpy as np

from curemix.data.outcome import Outcome

_FEWEST_FOLLOWED = 5


@dataclass(frozen=True)
class Plateau:
    """The level end of the Kaplan–Meier curve.

    Attributes
    ----------
    level
        NaN where Kaplan–Meier does not apply: for intervals, and for relative survival.
    last_event, end
        The times between which it lies.
    followed_beyond
        How many subjects are followed beyond the last event.
    """

    level: float
    last_event: float
    end: float
    followed_beyond: int


@dataclass(frozen=True)
class MallerZhou:
    """Maller and Zhou's (1994) test, whose null is that follow-up is too short.

    ``events`` counts those in the stretch before the last event that is as long as the plateau.
    It is descriptive: data with no cure often pass it. ``p`` is NaN unless rows are right-censored.
    """

    events: int
    p: float


def describe_end(outcome: Outcome, level: float) -> tuple[Plateau, MallerZhou]:
    counts = outcome.subjects.counts
    last, end = float(outcome.end[outcome.event].max()), float(outcome.end.max())
    late = float(counts @ (outcome.event & (outcome.end > 2 * last - end)))
    p = np.nan if outcome.special else (1 - late / counts.sum()) ** counts.sum()
    beyond = int(counts[outcome.time > last].sum())
    return Plateau(level, last, end, beyond), MallerZhou(round(late), float(p))


def effective_end(outcome: Outcome) -> float:
    """The last time to which a handful are followed: one long record does not make follow-up."""
    order = np.argsort(-outcome.end)
    followed = np.cumsum(outcome.weights[order])
    end = outcome.end[order[min(int(np.searchsorted(followed, _FEWEST_FOLLOWED)), len(order) - 1)]]
    return float(end or outcome.end.max())
