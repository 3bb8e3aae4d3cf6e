"""The curves of several causes together: who has each event, and who has none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.rounding import SAME_TIME
from curemix.data.sample import Sample
from curemix.data.subsamples import slices
from curemix.display import Block, percent, with_interval
from curemix.errors import InputError, listing
from curemix.fitting.latency.step import spread_ranks
from curemix.likelihood.log_score import cell_scores
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import FINITE_DIFFERENCE, Normal, cure_interval
from curemix.models.joined import JoinedCurves, JoinedFits
from curemix.models.prediction import curves_of
from curemix.models.request import Request
from curemix.models.summary import summary_blocks
from curemix.models.uncertainty import Estimand, Uncertainty, own_uncertainty, uncertainty_by_kind

# Cumulative hazards are capped here, where survival is 0, so that their differences stay finite.
_HAZARD_CAP = 1e3
# In units of the follow-up's length, this time stands for infinity.
_FOREVER = 1e30
# Numbers in a batch of rows, and in the part of it that is worked on within the processor's cache.
_BATCH_CELLS, _CACHED_CELLS = 2**19, 2**14
# Grids of time, as the most steps that have a cell to themselves, and the cells for smooth hazards.
_FINE_GRID, _MEDIUM_GRID, _COARSE_GRID = (2000, 400), (160, 96), (64, 48)
# Past this many rows the medium grid is used, which moves a probability by about this much.
_FINE_GRID_ROWS, _GRID_ERROR = 20_000, 1e-4
_TYPICAL_ROWS = 200
NET = (
    "Net cure is the proportion who would never have that event if the competing events were "
    "removed. It is not the proportion who stay event-free, and it assumes that the events are "
    "independent given the covariates."
)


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


def integrate_hazards(grid: Grid, on_grid: Floats, times: Floats, at_times: Floats) -> Floats:
    """Aalen–Johansen's product integral: each event's incidence, survival, and the area under that.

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

    censored: tuple[Any, ...]
    seen_until: float
    cells: Floats
    lifetime: Floats | None = None
    so_far: Floats | None = None
    is_coarse: bool = False

    @property
    def events(self) -> tuple[Any, ...]:
        return tuple(self.fits)

    @property
    def state_quantities(self) -> dict[str, tuple[str, ...]]:
        timed = ("times", "given", "until")
        return {"cumulative_incidence": timed, "lifetime": ("given", "until"), "states": timed}

    def usual_quantities(self, *, timed: bool) -> list[str]:
        """The probability of each state, at any times and in the end."""
        return ["states"]

    @property
    def has_cure(self) -> bool:
        return all(one.has_cure for one in self.members)

    @property
    def cure_fraction_(self) -> float:
        return np.nan if self.lifetime is None else float(self.lifetime[-1, 0])

    @property
    def follow_up(self) -> None:
        return None  # each cause has its own

    def cause_fits(self) -> dict[Any, FittedModel]:
        return self.fits

    def with_members(self, members: Sequence[FittedCurves]) -> Self:
        return replace(super().with_members(members), lifetime=None, so_far=None)

    def uncertainty(self, each: Sequence[Uncertainty], is_paired: bool) -> Uncertainty:
        return JoinedCauses(self, each, is_paired)

    def _ageing_advice(self, until: str, is_death: bool) -> str:
        return f"do not rely on its risks up to {until}."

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

    def cumulative_hazards(self, request: Request, times: Floats, recorded: bool = False) -> Floats:
        """By cause, subject and time."""
        each = [
            _cumulative_hazard(one, request, one.rounding.passed(times) if recorded else times)
            for one in self.members
        ]
        return np.minimum(each, _HAZARD_CAP)

    def _event_coding(self, outcome: dict[str, Any]) -> dict[str, Any]:
        return {"censored": self.censored or None}

    def row_scores(self, sample: Sample, *, on_cells: bool = True) -> Floats:
        """The log score of which event came, and when; or else the causes' log-likelihood."""
        if not on_cells or self.training.special or sample.outcome.special:
            each = zip(self.members, sample.causes.values(), strict=True)
            return np.asarray(sum(one.row_scores(own, on_cells=False) for one, own in each))
        if sample.history is not None:
            raise InputError(
                "These covariates change and are known only up to the event, so competing events "
                "cannot be scored on time intervals. Use cm.compare, with cv= or test=, which "
                "scores every model by its log-likelihood."
            )
        outcome, request, rows = sample.outcome, Request(sample.frame), np.arange(len(sample))
        happened = (outcome.event & (outcome.time <= self.cells[-1]))[:, None]

        def falling(times: Floats) -> Floats:
            """The curve whose drop in a cell is the probability of the row's own event."""
            shares = self.shares(request, times, recorded=True)
            return np.where(happened, 1 - shares[sample.which, rows], shares[-1])

        return cell_scores(falling, self.cells, outcome, None)

    @cached_property
    def _grid(self) -> Grid:
        return self._grid_of(*(_COARSE_GRID if self.is_coarse else _FINE_GRID))

    def _grid_of(self, most: int, count: int, typical: Request | None = None) -> Grid:
        each = np.concatenate([one.steps for one in self.members])
        steps, causes = np.unique(each, return_counts=True)
        # Where several causes step at once, survival is less than the product of their own curves.
        kept = (causes > 1) & (not self.is_coarse)
        if typical is not None and kept.any():
            kept[kept] = self._steps_that_matter(steps[kept], typical)
        kept[spread_ranks(len(steps), most)] = True
        return Grid.of(steps[kept], self.training.end, count)

    def _steps_that_matter(self, steps: Floats, typical: Request) -> Bools:
        """Which shared steps need their own cell. The rest add up to an error of `_GRID_ERROR`."""
        before = self.cumulative_hazards(typical, just_before(steps)[None])
        at = self.cumulative_hazards(typical, steps[None])
        rises = (at - before)[:, ~np.isnan(at).any(axis=(0, 2))]
        pairs = (rises.sum(axis=0) ** 2 - (rises**2).sum(axis=0)) / 2
        shortfalls = pairs.sum(axis=0) / max(len(pairs), 1)
        order = np.argsort(shortfalls)
        return np.asarray(np.cumsum(shortfalls[order])[np.argsort(order)] > _GRID_ERROR)

    @cached_property
    def quick(self) -> Self:
        return replace(self, is_coarse=True)

    def _states(self, request: Request, times: Floats, recorded: bool) -> Floats:
        frame = request.frame
        if len(frame) > _FINE_GRID_ROWS and not self.is_coarse:
            drawn = np.random.default_rng(0).choice(len(frame), _TYPICAL_ROWS, replace=False)
            typical = request.take(np.sort(drawn))
            grid = self._grid_of(*_MEDIUM_GRID, replace(typical, given=None))
        else:
            grid = self._grid
        times = np.minimum(times, grid.times[-1])
        grid = grid.up_to(np.nanmax(times, initial=0.0))
        count = int(np.prod(self.axis))
        result = np.empty((len(self.fits) + 2, count, len(frame), times.shape[1]))
        size = _BATCH_CELLS * min(count, 8) // (count * (len(grid.times) + times.shape[1]))
        for rows in slices(len(frame), max(1, size)):
            part, own = request.take(rows), times if len(times) == 1 else times[rows]
            # Each draw of each subject is a row of its own.
            both = [self.cumulative_hazards(part, at, recorded) for at in (grid.times[None], own)]
            on_grid, at_times = (one.reshape(len(one), -1, one.shape[-1]) for one in both)
            own, found = own if len(own) == 1 else np.tile(own, (count, 1)), []
            for few in slices(on_grid.shape[1], _CACHED_CELLS // len(grid.times) + 1):
                when = own if len(own) == 1 else own[few]
                found.append(integrate_hazards(grid, on_grid[:, few], when, at_times[:, few]))
            result[:, :, rows] = np.hstack(found).reshape(result[:, :, rows].shape)
        return result if self.axis else result[:, 0]


def competing_of(model: object) -> CompetingCurves:
    if not isinstance(curves := curves_of(model), CompetingCurves):
        raise InputError(f"Expected a fitted CompetingEvents, not a {type(model).__name__}.")
    return curves


def _cumulative_hazard(cause: FittedModel, request: Request, times: Floats) -> Floats:
    own, end = cause.evaluate(request, "cumulative_hazard", times), cause.training.end
    if cause.has_cure or cause.baseline.has_density or not (times > end).any():
        return own
    # A step baseline ends with the data, as if the survivors were cured. Its mean hazard goes on.
    total = cause.evaluate(replace(request, given=None), "cumulative_hazard", np.full((1, 1), end))
    since = end if request.given is None else np.maximum(request.given, end)
    return np.asarray(own + np.minimum(total, _HAZARD_CAP) / end * np.maximum(times - since, 0.0))


class JoinedCauses(JoinedFits):
    """The causes' errors are independent. Draws use the coarse grid, shifted to the estimate."""

    curves: CompetingCurves

    def percentiles(self, estimand: Estimand, level: float) -> Floats:
        scale, function = estimand.scale, estimand.function
        shift = scale.to(function(self.curves)) - scale.to(function(self.curves.quick))
        limits = scale.to(super().percentiles(estimand, level))
        return scale.back(limits + np.where(np.isfinite(shift), shift, 0.0))

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        """A step baseline's error between its knots is added, since the covariance lacks it."""
        coarse, scale = self.curves.quick, estimand.scale
        middle, variance = scale.to(estimand.function(coarse)), estimand.variance
        for k, one in enumerate(coarse.members):
            latency = one.curves.latency.moved_between(Normal.of(one).covariance, FINITE_DIFFERENCE)
            moved = coarse.with_member(k, one.with_curves(replace(one.curves, latency=latency)))
            slope = (scale.to(estimand.function(moved)) - middle) / FINITE_DIFFERENCE
            variance = variance + np.where(np.isfinite(slope), slope, 0.0) ** 2
        # With no ``times``, since an incidence rests on the hazards at all earlier ones.
        return super().delta_limits(replace(estimand, times=None, variance=variance), level)


@uncertainty_by_kind.register
def _of_competing_events(curves: CompetingCurves) -> Uncertainty:
    if curves.members[0].fit.clusters:
        raise InputError(
            "Within a cluster the causes' errors go together, which no formula here allows "
            "for. Run b = cm.bootstrap(model, data), and pass bootstrap=b."
        )
    return JoinedCauses(curves, [own_uncertainty(one) for one in curves.members])


def cause_remark(model: FittedModel) -> str:
    """Ends the heading of one event's model."""
    net = " Its cure fraction and survival are net of them." if model.has_cure else ""
    if not (model.has_cure or model.baseline.has_density):
        net = " For the lifetime risks alone, its mean hazard goes on after follow-up."
    return f", with the other events censored.{net}"


def lifetime_table(curves: CompetingCurves) -> pd.DataFrame:
    index = pd.Index(curves.states, name="event")
    return pd.DataFrame(curves.lifetime, index, ["estimate", "lower", "upper"], float, copy=True)


def lifetime_blocks(curves: CompetingCurves) -> Iterator[Block]:
    table, members, data = lifetime_table(curves), curves.members, curves.training
    counts = [one.training.events for one in members]
    censored = f" Censored: {listing(curves.censored)}." if curves.censored else ""
    last = data.roles.when(curves.seen_until)
    yield f"Competing events in {data.subjects:,.0f} subjects: the risk of each one.{censored}"
    has_limits = table["lower"].notna().any()
    lifetime = "lifetime risk (95% interval)" if has_limits else "lifetime risk"
    shown = {
        "observed": [f"{count:,.0f}" for count in (*counts, data.subjects - sum(counts))],
        f"by {last}": list(map(percent, np.asarray(curves.so_far))),
        lifetime: [with_interval(row, percent) for row in table.to_numpy()],
    }
    if any(one.has_cure for one in members):
        nets = [(m.cure_fraction_ if m.has_cure else np.nan, *cure_interval(m)) for m in members]
        shown["net cure"] = [*(with_interval(net, percent) for net in nets), "–"]
    yield pd.DataFrame(shown, table.index.rename(None))
    sentences = [NET] if "net cure" in shown else []
    if certain := [event for event, one in curves.fits.items() if not one.has_cure]:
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
    yield "\n".join([*sentences, *(f"Warning: {text}" for text in curves.cautions())])


@summary_blocks.register
def _summary(curves: CompetingCurves) -> Iterator[Block]:
    """A net cure fraction never stands alone, so the lifetime risks come first."""
    yield from lifetime_blocks(curves)
    for event, one in curves.fits.items():
        yield f"THE CAUSE-SPECIFIC MODEL OF {event}{cause_remark(one)}"
        yield from summary_blocks(one)
