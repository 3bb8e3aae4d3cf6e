"""Competing events in words and tables. A net cure fraction never stands alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from curemix.display import Block, Printable, percent, with_interval
from curemix.errors import listing
from curemix.model.competing_curves import NO_EVENT, CompetingCurves
from curemix.model.fitted import FittedModel
from curemix.model.sentences import warning_sentences
from curemix.model.summary import Summary

NET = (
    "Net cure is the proportion who would never have that event if the competing events were "
    "removed. It is not the proportion who stay event-free, and it assumes that the events are "
    "independent given the covariates."
)


@dataclass(frozen=True, repr=False)
class CompetingSummary(Printable):
    """What `CompetingEvents.summary` returns."""

    curves: CompetingCurves

    def blocks(self) -> Iterator[Block]:
        yield from lifetime_blocks(self.curves)
        for event, one in self.curves.causes.items():
            yield f"THE CAUSE-SPECIFIC MODEL OF {event}{cause_remark(one)}"
            yield from Summary(one).blocks()


def cause_remark(model: FittedModel) -> str:
    """Ends the heading of one event's model."""
    net = " Its cure fraction and survival are net of them." if model.has_cure else ""
    return f", with the other events censored.{net}"


def lifetime_table(curves: CompetingCurves) -> pd.DataFrame:
    index = pd.Index([*curves.events, NO_EVENT], name="event")
    return pd.DataFrame(curves.lifetime, index, ["estimate", "lower", "upper"], float, copy=True)


def cautions(curves: CompetingCurves) -> list[str]:
    each = curves.causes.items()
    return [f"For {event}: {text}" for event, one in each for text in warning_sentences(one)]


def lifetime_blocks(curves: CompetingCurves) -> Iterator[Block]:
    table, members, data = lifetime_table(curves), curves.members, curves.training
    counts = [one.training.events for one in members]
    censored = f" Censored: {listing(curves.censored)}." if curves.censored else ""
    last = data.roles.when(curves.seen_until)
    yield f"Competing events in {data.subjects:,.0f} subjects: the risk of each one.{censored}"
    has_limits = table["lower"].notna().any()
    shown = {
        "observed": [f"{count:,.0f}" for count in (*counts, data.subjects - sum(counts))],
        f"by {last}": list(map(percent, np.asarray(curves.so_far))),
        "lifetime risk" + (" (95% interval)" if has_limits else ""): [
            with_interval(row, percent) for row in table.to_numpy()
        ],
    }
    if any(one.has_cure for one in members):
        nets = [(m.cure_fraction_ if m.has_cure else np.nan, *m.cure_interval_) for m in members]
        shown["net cure"] = [*(with_interval(net, percent) for net in nets), "–"]
    yield pd.DataFrame(shown, table.index.rename(None))
    sentences = [NET] if "net cure" in shown else []
    if certain := [event for event, one in curves.causes.items() if not one.has_cure]:
        sentences.append(
            f"The model has no cure for {listing(certain)}, so in the end everyone has an event."
        )
    if has_limits:
        sentences.append(
            f"The data say little after {last}, so the lifetime risks rest on the tails"
            + (", whose doubt their intervals allow for." if curves.doubts_tail else " as stated.")
        )
    elif curves.converged_:
        sentences.append("For intervals of the lifetime risks, use cm.bootstrap.")
    if curves.training.roles.unit == "subject":
        sentences.append("These risks hold each subject's covariates at their first values.")
    yield "\n".join([*sentences, *(f"Warning: {text}" for text in cautions(curves))])
