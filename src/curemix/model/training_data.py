"""What a fitted model remembers of its training rows: counts and sums, but no row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from curemix.arrays import Floats
from curemix.core.log_score import score_cells
from curemix.data.covariates import Covariates
from curemix.data.encoding import Encoder
from curemix.data.life_table import MatchedTable
from curemix.data.sample import Omitted, Roles, Sample
from curemix.data.spells import first_rows
from curemix.data.time_units import years_in
from curemix.errors import notify
from curemix.fitting.result import Fit
from curemix.model.stand_ins import StandIns, late_spans, late_tilt
from curemix.nonparametric.kaplan_meier import life_table

# Beyond this multiple of follow-up, ageing can no longer be overlooked.
_FAR = 3
# Ageing tells within the first if the event is named as a death, and within the second on any.
_DEATH_YEARS, _LIFETIME_YEARS = 5, 40
_MOST_TILTED = 30
_DEATH = "(?i)died|dea(d|th)"


@dataclass(frozen=True)
class TrainingData:
    """The training rows in summary.

    Attributes
    ----------
    subjects, events
        Counted with frequency weights.
    special
        Which of ``upper``, ``entry`` and ``expected_hazard`` were in effect.
    end, survival_at_end
        The end of follow-up, and the model's mean survival then.
    plateau
        Where Kaplan–Meier ends; NaN where it does not apply (intervals, relative survival).
    cells
        Of the log score.
    fingerprint
        From `Sample.fingerprint`.
    stand_ins
        For the draws. None in a model that was saved without them.
    late_tilt
        From the function of that name, if the incidence has a few columns.
    means
        Of each column of numbers, for the typical subject that explanations start from.
    last_event_row
        Its label. That may identify a subject, so it is not saved.
    """

    roles: Roles
    omitted: Omitted
    subjects: float
    events: float
    zero_times: int
    sampled: bool
    special: tuple[str, ...]
    end: float
    survival_at_end: float
    plateau: float
    cells: Floats
    fingerprint: Floats
    stand_ins: StandIns | None
    late_tilt: Floats | None
    means: tuple[tuple[str, float], ...] = ()
    last_event_row: str | None = None

    @property
    def is_relative(self) -> bool:
        """Whether the fitted curves are of relative survival, with a life table or without."""
        return "expected_hazard" in self.special

    @property
    def background(self) -> MatchedTable | None:
        return self.roles.background

    def warn_of_lifetime(self, times: Floats, competing: Sequence[Any] = ()) -> None:
        """Say so if a model with no life table is asked about times when ageing will tell."""
        names = " ".join(map(str, [dict(self.roles.columns).get("event"), *competing]))
        last = times.max(where=times < np.inf, initial=0)
        is_death = re.search(_DEATH, names)
        unit, years = self.roles.time_unit, _DEATH_YEARS if is_death else _LIFETIME_YEARS
        is_long = last * years_in(unit) >= years if unit else is_death
        if last <= _FAR * self.end or self.is_relative or not is_long:
            return
        lead = f"Follow-up ended at {self.roles.when(self.end)}, and this model has no life table"
        until = self.roles.when(last)
        notify(
            f"{lead}, so it does not allow for ageing: do not rely on its risks up to {until}."
            if competing
            else f"{lead}, so it does not allow for ageing: "
            f"{'' if is_death else 'if deaths are among its events, '}survival to {until} is "
            "overstated. Fit it with background=cm.LifeTable(rates).match(...)."
        )


def describe(
    sample: Sample, covariates: Covariates, fit: Fit, encoder: Encoder, tail: str
) -> TrainingData:
    outcome = sample.outcome
    counts = outcome.subjects.counts
    comparable = not set(outcome.special) - {"entry"}
    table = life_table(outcome)
    end = outcome.end.max(keepdims=True)
    with np.errstate(all="ignore"):
        survival = np.exp(fit.curves.of(covariates).log_survival(end[None]))[:, 0]
    (incidence, *timing), tilt = encoder.names, None
    if (
        fit.follow_up
        and tail == "auto"
        and 0 < len(incidence) <= _MOST_TILTED
        and not outcome.special
    ):
        lacking = ~np.isin(incidence, [name for part in timing for name in part])
        tilt = late_tilt(fit.curves, late_spans(fit, end[0]), covariates, outcome, lacking)
    return TrainingData(
        roles=sample.roles,
        omitted=sample.omitted,
        subjects=float(counts.sum()),
        events=float(counts @ outcome.event),
        zero_times=int(counts @ (outcome.end <= fit.curves.latency.rounding.zero)),
        sampled=outcome.subjects.sampled,
        special=tuple(outcome.special),
        end=float(end[0]),
        survival_at_end=float(outcome.subjects.mean(survival)),
        plateau=table.survival().plateau if comparable else np.nan,
        cells=score_cells(table),
        fingerprint=sample.fingerprint(covariates),
        stand_ins=StandIns.of(fit, first_rows(outcome, covariates), outcome),
        late_tilt=tilt,
        means=_means(sample),
        last_event_row=str(
            sample.frame.index[int(np.where(outcome.event, outcome.end, -1).argmax())]
        ),
    )


def _means(sample: Sample) -> tuple[tuple[str, float], ...]:
    numbers = sample.frame.select_dtypes(["number", "bool"])
    values, weights = numbers.to_numpy(dtype=float, na_value=np.nan), sample.outcome.weights
    means = weights @ values / weights.sum()
    for k in np.flatnonzero(np.isnan(means)):
        seen = ~np.isnan(values[:, k])
        means[k] = np.average(values[seen, k], weights=weights[seen]) if seen.any() else np.nan
    known = ~np.isnan(means)
    return tuple(zip(numbers.columns[known], means[known].tolist(), strict=True))
