"""What ``--competing`` changes in ``curemix fit`` and ``curemix predict``."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from curemix.competing.estimator import CompetingEvents, without_cure
from curemix.competing.fitting import with_lifetime
from curemix.data.paths import Paths
from curemix.errors import InputError
from curemix.inference.bootstrap import CompetingBootstrap
from curemix.model import CureModel
from curemix.model.competing_curves import competing_of


def joined(model: CureModel, event: Any, others: Sequence[Any]) -> CompetingEvents:
    """The others have no cure, and the same latency."""
    if event in others:
        raise InputError(f"{event!r} is the event itself, so it cannot be --competing too.")
    return CompetingEvents({event: model} | dict.fromkeys(others, without_cure(model)))


def with_limits(
    model: CompetingEvents, frame: pd.DataFrame, replicates: CompetingBootstrap
) -> CompetingEvents:
    curves = competing_of(model)
    return model._showing(with_lifetime(curves, curves.sample(frame), replicates))


def predictions(
    model: CompetingEvents, rows: Paths, times: list[float], given: Any
) -> pd.DataFrame:
    results = model.predict_lifetime(rows, given=given).add_prefix("lifetime_")
    if times:
        shares = model.predict_cumulative_incidence(rows, times, given=given)
        names = [f"{event}_{time:.12g}" for event in model.models for time in times]
        results[names] = shares.to_numpy()
    return results.rename(columns={"lifetime_no event": "lifetime_no_event"})
