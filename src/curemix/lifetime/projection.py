"""The mean survival of groups of subjects, to any horizon, under one model or each of several."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.sample import Sample
from curemix.errors import InputError
from curemix.inference.lifetime_quantities import LifeYears, life_table_for
from curemix.inference.population import control_first
from curemix.inference.representatives import representatives
from curemix.lifetime.assumptions import assumed
from curemix.model.averaged_curves import AveragedCurves
from curemix.model.batches import Request
from curemix.model.fitted_curves import FittedCurves
from curemix.model.uncertainty import LOG, Estimand, Function

_MOST_ROWS = 300
# Below this, survival or its fall has too few digits left for a hazard to be read from it.
_NOBODY = 1e-12


class Alternative(NamedTuple):
    name: str
    weight: float
    has_cure: bool
    survival: Floats


class Limits(NamedTuple):
    """Each has the lower limits, and then the upper."""

    survival: Floats
    hazard_ratio: Floats


@dataclass(frozen=True, eq=False)
class Projection:
    """Arrays have a row for each group, and a column for each time.

    ``frame`` has the subjects who stand for the groups, and ``shares`` their weight in each.
    """

    curves: FittedCurves
    names: list[Any]
    frame: pd.DataFrame
    shares: Floats
    alive: LifeYears

    @classmethod
    def of(
        cls,
        curves: FittedCurves,
        sample: Sample,
        by: str | None,
        groups: Sequence[tuple[Any, Ints]],
        times: Floats,
        *,
        standardised: bool = False,
        relative: bool = False,
        reference: Any = None,
        waning: Any = None,
        cure_time: Any = None,
    ) -> Self:
        """Each group's own subjects; if ``standardised``, everyone, given its value of ``by``."""
        names = [name for name, _ in groups]
        if (waning is not None or standardised) and by not in curves.columns:
            raise InputError("Comparing arms needs the name of the model's treatment column.")
        if relative and not curves.training.is_relative:
            raise InputError("relative=True is for a model fitted with background=.")
        arms = control_first(names, reference, by)
        if standardised:
            frame, shares = few_subjects(sample, curves.columns_read)
            parts = [(frame.assign(**{str(by): name}), shares) for name in names]
        else:
            parts = [few_subjects(sample.take(rows), curves.columns_read) for _, rows in groups]
        group = np.repeat(np.arange(len(parts)), [len(shares) for _, shares in parts])
        shares = np.concatenate([one for _, one in parts]) * np.eye(len(parts))[:, group]
        waning, control, cure_time = assumed(by, arms, reference, waning, cure_time)
        alive = LifeYears(
            "survival",
            times,
            life_table=None if relative else life_table_for(curves, None),
            columns=curves.columns,
            steps=curves.steps,
            waning=waning,
            control=control,
            cure_time=cure_time,
        )
        return cls(curves, names, pd.concat([frame for frame, _ in parts]), shares, alive)

    @cached_property
    def survival_under(self) -> Function:
        return self.alive.mean(Request(self.frame), self.shares)

    @cached_property
    def survival(self) -> Floats:
        return self.survival_under(self.curves)

    @property
    def times(self) -> Floats:
        return self.alive.at

    @property
    def middles(self) -> Floats:
        """Of the steps between the times, where hazards stand."""
        return (self.times[:-1] + self.times[1:]) / 2

    @property
    def control(self) -> int:
        return self.names.index(*self.alive.control.values())

    @cached_property
    def alternatives(self) -> list[Alternative]:
        """Any models that the curves are an average of, the greatest weight first."""
        if not isinstance(mean := self.curves, AveragedCurves):
            return []
        return [
            Alternative(name, weight, (one := mean.models[name]).has_cure, self.survival_under(one))
            for name, weight in mean.weighted.items()
        ]

    @property
    def lost(self) -> int:
        """How many models were left out of an average because they did not converge."""
        return len(self.curves.unconverged) if isinstance(self.curves, AveragedCurves) else 0

    @cached_property
    def expected(self) -> Floats | None:
        """The survival of people like these in the general population."""
        if (table := self.alive.life_table) is None:
            return None
        return np.array(
            [
                table.cohort_survival(self.frame[own > 0], own[own > 0], self.times)
                for own in self.shares
            ]
        )

    def hazard(self, survival: Floats) -> Floats:
        """Among each group's survivors, over each step."""
        logs = np.log(np.where(survival > _NOBODY, survival, np.nan))
        return np.asarray(-np.diff(logs) / np.diff(self.times))

    def hazard_ratio(self, survival: Floats) -> Floats:
        hazard = self.hazard(survival)
        hazard = np.where(hazard * np.diff(self.times) > _NOBODY, hazard, np.nan)
        return np.asarray(hazard / hazard[..., [self.control], :])

    @cached_property
    def limits(self) -> Limits | None:
        """Pointwise and 95%; None for a fit that has no formula for them."""

        def positive(curves: FittedCurves) -> Floats:
            survival = self.survival_under(curves)
            ratios = [self.hazard_ratio(survival)] if self.alive.control else []
            return np.concatenate([-np.log(survival), *ratios], axis=-1)

        reach = np.append(self.times, self.times[1:]) if self.alive.control else self.times
        try:
            both = self.curves.uncertainty().limits(Estimand(positive, LOG, reach), 0.95)
        except InputError:
            return None
        cumulative, ratios = np.split(both, [len(self.times)], axis=-1)
        return Limits(np.exp(-cumulative[::-1]), ratios)


def few_subjects(sample: Sample, columns: list[str]) -> tuple[pd.DataFrame, Floats]:
    """The distinct subjects, or some spread evenly through them, and the share of each."""
    frame = sample.first_rows[columns].assign(_=0)
    kinds = frame.groupby(list(frame.columns), dropna=False, observed=True).ngroup().to_numpy()
    firsts = np.unique(kinds, return_index=True)[1]
    weights = np.bincount(kinds, sample.outcome.weights).astype(float)
    if len(firsts) > _MOST_ROWS:
        chosen = representatives(np.arange(len(firsts), dtype=float), weights, _MOST_ROWS)
        firsts, weights = firsts[chosen], np.ones(_MOST_ROWS)
    return frame.iloc[firsts], weights / weights.sum()
