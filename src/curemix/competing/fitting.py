"""Fitting each cause to the same rows, and what is remembered of them together."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from curemix.core.log_score import score_cells
from curemix.data.causes import CauseSamples
from curemix.data.sample import Sample
from curemix.errors import InputError, listing
from curemix.inference.bootstrap import CompetingBootstrap, uncertainty_of
from curemix.inference.means import Means
from curemix.inference.quantities import EventShares
from curemix.model.competing_curves import NO_EVENT, CompetingCurves
from curemix.model.fitted import FittedModel
from curemix.model.options import Options
from curemix.nonparametric.kaplan_meier import life_table

T = TypeVar("T")
# With fewer at risk than this, or than a tenth of a small sample, a curve is mostly noise.
_LEAST_AT_RISK = 10


def each_cause(
    function: Callable[[Options, Sample], T], options: Mapping[Any, Options], samples: CauseSamples
) -> dict[Any, T]:
    """Call it for each cause, and name the cause in any error."""
    results = {}
    for event, own in options.items():
        try:
            results[event] = function(own, samples.causes[event])
        except InputError as error:
            raise InputError(f"For {event!r}: {error}") from None
    return results


def fit_causes(options: Mapping[Any, Options], samples: CauseSamples) -> CompetingCurves:
    if len(stated := {own.rounding for own in options.values()}) > 1:
        raise InputError(
            f"The events share one column of times, but their models have rounding="
            f"{listing(sorted(stated))}. Give them all the same."
        )
    causes = each_cause(FittedModel.of, options, samples)
    table = life_table(samples.any_event.outcome)
    enough = table.at_risk >= min(_LEAST_AT_RISK, 0.1 * table.at_risk.max())
    seen_until = float(table.times[enough][-1])
    return CompetingCurves(causes, samples.censored, seen_until, score_cells(table))


def with_lifetime(
    curves: CompetingCurves, sample: Sample, bootstrap: CompetingBootstrap | None = None
) -> CompetingCurves:
    """With these rows' mean lifetime shares, and their limits if there is a way to any."""
    events, times = (*curves.events, NO_EVENT), np.array([np.inf, curves.seen_until])
    means = Means(curves, sample, EventShares("lifetime", times, events=events))
    lifetime, uncertainty = np.full((len(events), 3), np.nan), None
    lifetime[:, 0], so_far = means.means.reshape(-1, 2).T
    with suppress(InputError):  # the summary says that a bootstrap is needed
        uncertainty = uncertainty_of(curves, bootstrap)
    if uncertainty is not None:
        lifetime[:, 1:] = means.table(uncertainty, 0.95, fixed=False)[["lower", "upper"]][::2]
    return replace(curves, lifetime=lifetime, so_far=so_far.copy())
