"""The curves and rows that the plots of an extrapolation share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.data.frames import as_frame
from curemix.data.outcome import Outcome
from curemix.data.sample import Roles, Sample
from curemix.errors import unknown
from curemix.lifetime.projection import Projection
from curemix.metrics.scored_rows import groups_in
from curemix.model.fitted_curves import FittedCurves
from curemix.nonparametric.smoothed_hazard import SmoothedHazard, smoothed_hazard
from curemix.report.plot import observed_survival, style
from curemix.report.plot.curves import named_groups, time_grid


@dataclass(frozen=True, eq=False)
class View:
    """What these plots draw, found once for all of them."""

    projection: Projection
    outcomes: list[Outcome]
    by: str | None
    roles: Roles

    @classmethod
    def read(
        cls,
        curves: FittedCurves,
        data: Any,
        by: str | None,
        until: float | None,
        assumptions: dict[str, Any],
        outcome: dict[str, Any] | None = None,
        **options: Any,
    ) -> Self:
        for name in assumptions.keys() - {*(known := ("waning", "cure_time", "reference"))}:
            raise unknown("argument", name, known)
        sample = curves.sample(frame := as_frame(data), **(outcome or {}))
        return cls.of(curves, sample, groups_in(sample, by, frame), until, **assumptions, **options)

    @classmethod
    def of(
        cls,
        curves: FittedCurves,
        sample: Sample,
        labels: "pd.Series[Any] | None",
        until: float | None,
        **options: Any,
    ) -> Self:
        style.require_until(until)
        end, groups = curves.training.end, named_groups(sample, labels)
        until = until or end
        curves.training.warn_of_lifetime(np.array([until]))
        times = time_grid(min(until, end), 61)
        times = np.append(times, np.geomspace(end, until, 61)[1:] if until > end else [])
        by = None if labels is None else str(labels.name)
        whole = observed_survival.on_true_clock(all_cause_outcome(sample.outcome), curves.rounding)
        projection = Projection.of(curves, sample, by, groups, times, **options)
        return cls(projection, [whole.take(rows) for _, rows in groups], by, sample.roles)

    @cached_property
    def smoothed(self) -> list[SmoothedHazard | None]:
        return [smoothed_hazard(one) for one in self.outcomes]

    def shown(self, group: int | None) -> list[int]:
        return list(range(len(self.outcomes))) if group is None else [group]


def all_cause_outcome(outcome: Outcome) -> Outcome:
    return replace(outcome, expected_hazard=None)
