"""The curves of several causes together: who has each event, and who has none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.formulas.design import columns_used
from curemix.data.rounding import SAME_TIME
from curemix.data.sample import CauseSamples, Sample, gather_causes
from curemix.data.subsamples import slices
from curemix.errors import InputError
from curemix.fitting.latency.step import spread_ranks
from curemix.models.curves import FittedCurves, curves_of
from curemix.models.fitted import FittedModel, fitted_of
from curemix.models.joined import JoinedCurves, JoinedFits
from curemix.models.request import Request
from curemix.models.specification import Options
from curemix.models.uncertainty import Estimand

# Nobody is left at this cumulative hazard, and a cap keeps differences finite.
MOST_HAZARD = 1e3
# In units of the follow-up's length, this time stands for infinity.
_FOREVER = 1e30


def just_before(steps: Floats) -> Floats:
    return steps * (1 - 4 * SAME_TIME)


@dataclass(frozen=True)
class Grid:
    """Times from 0 that cut the integral into cells, and which of those cells are steps."""

    times: Floats
    is_step: Bools

    @classmethod
    def of(cls, steps: Floats, end: float, count: int) -> Self:
        """A cell for each step, and about ``count`` for the hazard that is smooth."""
        spans = [(1e-9, 1e-3, count // 8), (1e-3, 1e2, count), (1e2, 1e4, count // 8)]
        smooth = [np.geomspace(*span, endpoint=False) for span in spans]
        smooth = [end * one for one in (*smooth, np.geomspace(1e4, _FOREVER, count // 8))]
        between = np.concatenate([*smooth, [end, end * _FOREVER]])
        before = just_before(steps)
        # A point within a step's own cell would take the step from it.
        inside = np.searchsorted(before, between, "right") > np.searchsorted(steps, between)
        times = np.unique(np.concatenate([[0.0], between[~inside], before, steps]))
        return cls(times, np.isin(times, steps))

    def up_to(self, time: float) -> Self:
        count = np.searchsorted(self.times, time, side="right") + 1
        return type(self)(self.times[:count], self.is_step[:count])


def states(grid: Grid, on_grid: Floats, times: Floats, at_times: Floats) -> Floats:
    """Each event's cumulative incidence, then event-free survival, then the area under that.

    ``on_grid`` and ``at_times`` are cumulative hazards by cause, subject and time. ``times`` has
    one row for all subjects, or one each.
    """
    shares, kept, stay = _cells(np.diff(on_grid, prepend=0.0), grid.is_step)
    free = np.cumprod(kept, axis=-1)
    entering = np.hstack([np.ones((len(free), 1)), free[:, :-1]])
    incidence = np.cumsum(entering * shares, axis=-1)
    area = np.cumsum(entering * stay * np.diff(grid.times, prepend=0.0), axis=-1)

    # What is left after the last whole cell is one more, so no time depends on the others asked.
    last = np.searchsorted(grid.times, times, side="right") - 1
    rows = np.arange(len(free))[:, None]
    is_step = np.append(grid.is_step, False)[last + 1]
    shares, kept, stay = _cells(at_times - on_grid[:, rows, last], is_step)
    left = free[rows, last]
    rest = [left * kept, area[rows, last] + left * stay * (times - grid.times[last])]
    return np.concatenate([np.minimum(incidence[:, rows, last] + left * shares, 1.0), rest])


def _cells(rises: Floats, is_step: Bools) -> tuple[Floats, Floats, Floats]:
    """Of those who enter a cell: who has each event, who has none, and the mean share of it lived.

    At a step the causes' probabilities add, as in Aalen–Johansen. Elsewhere their hazards do.
    """
    rises = np.maximum(rises, 0.0)
    claims = np.where(is_step, -np.expm1(-rises), rises)
    total = np.maximum(claims.sum(axis=0), np.finfo(float).tiny)
    kept = np.where(is_step, np.maximum(1 - total, 0.0), np.exp(-total))
    each = np.where(is_step, 1 / np.maximum(total, 1.0), -np.expm1(-total) / total)
    return claims * each, kept, each


NO_EVENT = "no event"
_CELLS, _CACHED_CELLS = 2**19, 2**14
_STEP = 1e-4
# The most steps that have a cell to themselves, and the cells for smooth hazards.
_FINE, _MEDIUM, _COARSE = (2000, 400), (160, 96), (64, 48)
# For more rows the medium grid serves, which moves a probability by about this much.
_MANY_ROWS, _ERROR = 20_000, 1e-4
_TYPICAL_ROWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class CompetingCurves(JoinedCurves):
    """One fit for each event, to the same rows. Survival and cure are freedom from every event.

    Attributes
    ----------
    censored
        The values of the event column that mean none.
    seen_until
        The last time at which enough subjects were at risk for the curves to rest on them.
    cells
        Of the log score.
    lifetime
        The training rows' mean share for each event and then for none, with 95% limits.
    so_far
        The same shares at ``seen_until``, with no limits.
    is_coarse
        Whether fewer cells are used, which is enough to see how a value moves.
    """

    causes: dict[Any, FittedModel]
    censored: tuple[Any, ...]
    seen_until: float
    cells: Floats
    lifetime: Floats | None = None
    so_far: Floats | None = None
    is_coarse: bool = False

    @property
    def events(self) -> tuple[Any, ...]:
        return tuple(self.causes)

    @property
    def labels(self) -> tuple[Any, ...]:
        return self.events

    @property
    def members(self) -> tuple[FittedModel, ...]:
        return tuple(self.causes.values())

    @property
    def has_cure(self) -> bool:
        return all(one.has_cure for one in self.members)

    @property
    def cure_fraction_(self) -> float:
        return np.nan if self.lifetime is None else float(self.lifetime[-1, 0])

    @property
    def follow_up(self) -> None:
        return None  # each cause has its own

    def with_members(self, members: Sequence[FittedCurves]) -> Self:
        causes = dict(zip(self.events, map(fitted_of, members), strict=True))
        return replace(self, causes=causes, lifetime=None, so_far=None)

    def uncertainty(self) -> "JoinedCauses":
        if self.members[0].fit.clusters:
            raise InputError(
                "Within a cluster the causes' errors go together, which no formula here allows "
                "for. Run b = cm.bootstrap(model, data), and pass bootstrap=b."
            )
        return JoinedCauses(self, [one.uncertainty() for one in self.members])

    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        if request.uncured or quantity == "quantile":
            raise InputError(
                f"{'uncured=True' if request.uncured else 'A quantile'} is for one cause: ask "
                "its own model, in models_. For all together, use predict_cumulative_incidence."
            )
        if quantity == "hazard":
            return np.asarray(sum(one.evaluate(request, quantity, times) for one in self.members))
        if quantity == "cure":
            return np.asarray(self.shares(request, np.full((1, 1), np.inf))[-1])
        *_, free, area = self._states(request, times, recorded=False)
        with np.errstate(divide="ignore"):
            values = {"survival": free, "restricted_mean": area, "cumulative_hazard": -np.log(free)}
        return np.asarray(values[quantity])

    def shares(self, request: Request, times: Floats, *, recorded: bool = False) -> Floats:
        """Who has had each event, and last who has had none: by event, subject and time.

        With ``recorded``, by the clock of the data, whose times may be rounded.
        """
        return self._states(request, times, recorded)[:-1]

    def cumulative_hazards(
        self, request: Request, times: Floats, *, recorded: bool = False
    ) -> Floats:
        """By cause, subject and time."""
        each = [
            _cumulative_hazard(one, request, one.rounding.passed(times) if recorded else times)
            for one in self.members
        ]
        return np.minimum(each, MOST_HAZARD)

    def cause_samples(self, X: Any, y: Any = None, **outcome: Any) -> CauseSamples:
        """The rows of a table that all the causes can use, with each one's outcome."""
        if isinstance(X, CauseSamples):
            return X
        frame, roles = self._new_rows(X), self.training.roles
        outcome = {role: source for role, source in outcome.items() if source is not None}
        if "time" not in outcome:
            outcome = {**dict(roles.columns), **outcome}
        if outcome.get("event") is not None and "censored" not in outcome:
            outcome["censored"] = self.censored or None
        outcome = {"drop_missing": roles.drop_missing, "trust": roles.trusted, **outcome}
        columns = columns_used(self.columns, frame)
        for one in self.members:
            columns += one.options.columns_needed(frame, whole=False)
        imputed = imputed_by([one.options for one in self.members], frame)
        return gather_causes(frame, columns, self.events, y, imputed=imputed, **outcome)

    def sample(self, X: Any, y: Any = None, **outcome: Any) -> Sample:
        """With any of the events as the event, which is what survival is judged on."""
        return X if isinstance(X, Sample) else self.cause_samples(X, y, **outcome).any_event

    @cached_property
    def _grid(self) -> Grid:
        return self._grid_of(*(_COARSE if self.is_coarse else _FINE))

    def _grid_of(self, most: int, count: int, typical: Request | None = None) -> Grid:
        each = np.concatenate([one.steps for one in self.members])
        steps, causes = np.unique(each, return_counts=True)
        # At a step that causes share, survival falls short of the product of theirs.
        kept = (causes > 1) & (not self.is_coarse)
        if typical is not None and kept.any():
            kept[kept] = self._matter(steps[kept], typical)
        kept[spread_ranks(len(steps), most)] = True
        return Grid.of(steps[kept], self.training.end, count)

    def _matter(self, steps: Floats, typical: Request) -> Bools:
        """All but the least of these steps, whose shortfalls for typical rows sum to `_ERROR`."""
        before, at = (
            self.cumulative_hazards(typical, one[None]) for one in (just_before(steps), steps)
        )
        rises = (at - before)[:, ~np.isnan(at).any(axis=(0, 2))]
        pairs = (rises.sum(axis=0) ** 2 - (rises**2).sum(axis=0)) / 2
        shortfalls = pairs.sum(axis=0) / max(len(pairs), 1)
        order = np.argsort(shortfalls)
        return np.asarray(np.cumsum(shortfalls[order])[np.argsort(order)] > _ERROR)

    def _states(self, request: Request, times: Floats, recorded: bool) -> Floats:
        frame = request.frame
        if len(frame) > _MANY_ROWS and not self.is_coarse:
            drawn = np.random.default_rng(0).choice(len(frame), _TYPICAL_ROWS, replace=False)
            typical = request.take(np.sort(drawn))
            grid = self._grid_of(*_MEDIUM, replace(typical, given=None))
        else:
            grid = self._grid
        times = np.minimum(times, grid.times[-1])
        grid = grid.up_to(np.nanmax(times, initial=0.0))
        count = int(np.prod(self.axis))
        result = np.empty((len(self.causes) + 2, count, len(frame), times.shape[1]))
        size = _CELLS * min(count, 8) // (count * (len(grid.times) + times.shape[1]))
        for rows in slices(len(frame), max(1, size)):
            part, own = request.take(rows), times if len(times) == 1 else times[rows]
            # Each draw of each subject is a row of its own.
            both = [
                self.cumulative_hazards(part, at, recorded=recorded)
                for at in (grid.times[None], own)
            ]
            on_grid, at_times = (one.reshape(len(one), -1, one.shape[-1]) for one in both)
            own, found = own if len(own) == 1 else np.tile(own, (count, 1)), []
            for few in slices(on_grid.shape[1], _CACHED_CELLS // len(grid.times) + 1):
                when = own if len(own) == 1 else own[few]
                found.append(states(grid, on_grid[:, few], when, at_times[:, few]))
            result[:, :, rows] = np.hstack(found).reshape(result[:, :, rows].shape)
        return result if self.axis else result[:, 0]


def imputed_by(options: Sequence[Options], frame: pd.DataFrame) -> set[str]:
    """The columns in which every model that reads them fills the gaps."""
    read = [(one.imputes, one.columns_needed(frame, whole=False)) for one in options]
    whole = {name for imputes, names in read if not imputes for name in names}
    return {name for _, names in read for name in names} - whole


def competing_of(model: object) -> CompetingCurves:
    if not isinstance(curves := curves_of(model), CompetingCurves):
        raise InputError(f"Expected a fitted CompetingEvents, not a {type(model).__name__}.")
    return curves


def _cumulative_hazard(cause: FittedModel, request: Request, times: Floats) -> Floats:
    own, end = cause.evaluate(request, "cumulative_hazard", times), cause.training.end
    if cause.has_cure or cause.baseline.has_density or not (times > end).any():
        return own
    # Steps stop with the data, which would cure everyone left. So the mean hazard goes on.
    total = cause.evaluate(replace(request, given=None), "cumulative_hazard", np.full((1, 1), end))
    since = end if request.given is None else np.maximum(request.given, end)
    return np.asarray(own + np.minimum(total, MOST_HAZARD) / end * np.maximum(times - since, 0.0))


def _moved_between(cause: FittedModel) -> FittedModel:
    covariance = cause.normal.covariance
    latency = cause.curves.latency.moved_between(covariance, _STEP)
    return cause.with_curves(replace(cause.curves, latency=latency))


class JoinedCauses(JoinedFits[CompetingCurves]):
    """Each cause is fitted with the others censored. How a value moves is seen on fewer cells."""

    def stacks(self, n: int, rng: np.random.Generator) -> list[CompetingCurves]:
        return [replace(one, is_coarse=True) for one in super().stacks(n, rng)]

    def percentiles(self, estimand: Estimand, level: float) -> Floats:
        coarse, scale = replace(self.curves, is_coarse=True), estimand.scale
        shift = scale.to(estimand.function(self.curves)) - scale.to(estimand.function(coarse))
        limits = scale.to(super().percentiles(estimand, level))
        return scale.back(limits + np.where(np.isfinite(shift), shift, 0.0))

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        coarse, scale = replace(self.curves, is_coarse=True), estimand.scale
        middle, variance = scale.to(estimand.function(coarse)), estimand.variance
        for k, member in enumerate(coarse.members):
            moved = estimand.function(coarse.with_member(k, _moved_between(member)))
            slope = (scale.to(moved) - middle) / _STEP
            variance = variance + np.where(np.isfinite(slope), slope, 0.0) ** 2
        # With no ``times``, since an incidence rests on the hazards at all earlier ones.
        return self._limits_near(coarse, replace(estimand, times=None, variance=variance), level)
