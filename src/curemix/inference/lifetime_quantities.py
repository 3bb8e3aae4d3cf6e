"""Life lost, deaths from the disease and life-years, from any kind of curves.

Each is a sum over a grid of times, of relative survival times weights that come from the life
table. The weights are found once, however often the curves are moved.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from curemix.arrays import Floats, Ints
from curemix.data.columns import distinct_rows
from curemix.data.life_table import MatchedTable, in_unit
from curemix.errors import InputError, notify
from curemix.inference.quantities import Quantity
from curemix.models.conditional import quadrature
from curemix.models.curves import FittedCurves
from curemix.models.drawn_curves import MOST_HAZARD
from curemix.models.request import ORIGIN, Request
from curemix.models.uncertainty import Function, Scale, bounded

# Where an integral is cut, as shares of its span, and the nodes a piece. The cuts crowd towards
# the start, where survival falls fastest.
_Rule = tuple[Floats, int]
_FINE_RULE, _ROUGH_RULE = (np.linspace(0, 1, 49) ** 3, 5), (np.linspace(0, 1, 17) ** 2.5, 4)
# A step baseline with up to this many steps is integrated exactly, a piece for each.
_EXACT_STEPS = 480
# Horizons that look like a number of years.
_USUAL_HORIZONS = range(10, 101, 5)
# The longest horizon, in years or else in multiples of follow-up. Past it the quadrature's first
# pieces would step over the curve.
LONGEST_HORIZON = 1000


def life_table_for(curves: FittedCurves, background: MatchedTable | None) -> MatchedTable | None:
    """The model's own table, or one that is given for a model fitted with ``expected_hazard``."""
    own = curves.training.background
    if background is None:
        if own is None and curves.training.is_relative:
            raise InputError(
                "This model is of relative survival, and has no life table to say how long people "
                "live. Give background=cm.LifeTable(rates).match(...), here or to fit."
            )
        return own
    if not curves.training.is_relative:
        raise InputError(
            "This model's events may include the life table's deaths, which would count twice. "
            "Give background= to fit."
        )
    return in_unit(background, curves.training.roles.time_unit)


def refuse_far_horizon(table: MatchedTable | None, horizon: float, end: float) -> None:
    most = LONGEST_HORIZON * (end if table is None else 1 / table.years)
    if horizon > most:
        span = "times the follow-up" if table is None else "years"
        raise InputError(
            f"A horizon can be at most {most:,g}, which is {LONGEST_HORIZON:,} {span}; "
            f"not {horizon:g}."
        )


def warn_of_unit(table: MatchedTable | None, horizon: float) -> None:
    """The result is in years, so a horizon is easily given in them too."""
    if table is not None and table.unit != "years" and horizon in _USUAL_HORIZONS:
        notify(
            f"Times are in {table.unit}, so this counts only the first "
            f"{horizon * table.years:.3g} years. For {horizon:g} years, give "
            f"{horizon / table.years:g}."
        )


@dataclass(frozen=True, kw_only=True)
class LifeLost(Quantity):
    """Life lost, or the crude probability of death: weights on 1 − R, for relative survival R."""

    table: MatchedTable

    cost = 64

    @property
    def columns_read(self) -> list[str]:
        return [*super().columns_read, *self.table.columns]

    @property
    def most(self) -> Floats:
        return self.at * self.table.years if self.name == "life_lost" else 0 * self.at + 1

    def exact(self, request: Request) -> Function:
        return self._sum(request, _FINE_RULE)

    def rough(self, request: Request) -> Function:
        return self._sum(request, _ROUGH_RULE)

    def scale(self, request: Request) -> Scale:
        totals = [weights.sum(axis=1) for _, weights in self._weights(request, _FINE_RULE)]
        return bounded(0.0, np.stack(totals, axis=1))

    def _sum(self, request: Request, rule: _Rule) -> Function:
        each = self._weights(request, rule)

        def total(curves: FittedCurves) -> Floats:
            lost = (w * (1 - curves.evaluate(request, "survival", times)) for times, w in each)
            return np.stack([one.sum(axis=-1) for one in lost], axis=-1)

        return total

    def _weights(self, request: Request, rule: _Rule) -> list[tuple[Floats, Floats]]:
        """Life lost is ∫ S*(1 − R). By parts, −∫ S* dR is ∫ (1 − R) dF* + S*(1 − R) at the end."""
        peers, (cuts, order) = self.table.peers(request.frame), rule
        start, found = ORIGIN if request.given is None else request.given, []
        for horizon in self.at:
            edges = start + np.maximum(horizon - start, 0) * cuts
            nodes, widths = quadrature(edges, order)
            if self.name == "life_lost":
                weight = widths * peers.unit * peers.survival(nodes)
            else:
                # The table's hazard jumps, so each piece is scaled to hold its deaths exactly.
                ends = peers.survival(edges)
                density = widths * peers.survival(nodes) * peers.hazard(nodes)
                density = density.reshape(len(density), -1, order)
                scale = -np.diff(ends) / np.maximum(density.sum(axis=-1), 1e-300)
                deaths = (density * scale[..., None]).reshape(len(density), -1)
                nodes, weight = np.hstack([nodes, edges[:, -1:]]), np.hstack([deaths, ends[:, -1:]])
            found.append((nodes, weight / np.maximum(peers.survival(start), 1e-300)))
        return found


@dataclass(frozen=True, kw_only=True)
class LifeYears(Quantity):
    """Each subject's years alive up to the first times in ``at``, and survival at the others.

    Attributes
    ----------
    discounts
        A rate for each of those first times.
    unit
        Of the times, in years.
    waning, control
        Between these times, every hazard moves to what it is with these values of the covariates.
    columns, steps
        Those that the curves read, and where they jump.
    """

    columns: list[str]
    steps: Floats
    discounts: tuple[float, ...] = ()
    unit: float = 1.0
    waning: tuple[float, float] | None = None
    control: dict[str, Any] = field(default_factory=dict)
    cure_time: float | None = None

    cost = 64

    @property
    def most(self) -> Floats:
        return np.where(np.arange(len(self.at)) < len(self.discounts), self.at * self.unit, 1.0)

    @property
    def reach(self) -> Floats:
        return np.minimum(self.at, np.inf if self.cure_time is None else self.cure_time)

    def scale(self, request: Request) -> Scale:
        return bounded(0.0, self.most)

    def exact(self, request: Request) -> Function:
        return self._each(request, _FINE_RULE)

    def rough(self, request: Request) -> Function:
        return self._each(request, _ROUGH_RULE)

    def mean(self, request: Request, shares: Floats) -> Function:
        relative, kinds, expected, weights = self._parts(request, _ROUGH_RULE)
        alike = kinds == np.arange(kinds.max() + 1)[:, None]
        summed = (shares[:, None] * alike) @ expected
        return lambda curves: np.einsum("gkt,...kt->...gt", summed, relative(curves)) @ weights

    def _each(self, request: Request, rule: _Rule) -> Function:
        relative, kinds, expected, weights = self._parts(request, rule)
        return lambda curves: (expected * relative(curves)[..., kinds, :]) @ weights

    def _parts(self, request: Request, rule: _Rule) -> tuple[Function, Ints, Floats, Floats]:
        """Subjects who differ only for the life table are of one kind, with one relative survival.

        Returns that, each subject's kind and expected survival, and each time's weight in a value.
        """
        (times, weights), frame = self._grid(rule), request.frame
        expected = np.ones((len(frame), len(times)))
        if self.life_table is not None:
            expected = expected * self.life_table.peers(frame).survival(times[None])
        firsts, kinds = distinct_rows(frame[self.columns])
        own = replace(request, life_table=None)
        own, kinds = (own, np.arange(len(frame))) if own.history else (own.take(firsts), kinds)
        control = replace(own, frame=own.frame.assign(**self.control))
        # After the cure time no excess hazard is added, so the curves are read at that time.
        read = np.minimum(times, np.inf if self.cure_time is None else self.cure_time)

        def relative(curves: FittedCurves) -> Floats:
            def hazards(whom: Request) -> Floats:
                return np.minimum(
                    curves.evaluate(whom, "cumulative_hazard", read[None]), MOST_HAZARD
                )

            if self.waning is None:
                return np.exp(-hazards(own))
            # The difference in hazard falls in a straight line to 0.
            (start, stop), base = self.waning, hazards(control)
            middle = (read + np.append(0.0, read[:-1])) / 2
            kept = np.clip((stop - middle) / max(stop - start, 1e-100), 0, 1)
            gap: Floats = np.cumsum(kept * np.diff(hazards(own) - base, prepend=0), axis=-1)
            return np.exp(-base - gap)

        return relative, kinds, expected, weights

    def _grid(self, rule: _Rule) -> tuple[Floats, Floats]:
        """Rising times, and the weight of survival at each in each value."""
        (cuts, order), (horizons, points) = rule, np.split(self.at, [len(self.discounts)])
        turns = [*(self.waning or ()), *([] if self.cure_time is None else [self.cure_time])]
        end = (self.at if self.waning else horizons).max(initial=0.0)
        steps = (
            self.steps if rule is _FINE_RULE and len(self.steps) <= _EXACT_STEPS else np.empty(0)
        )
        edges = np.unique(np.minimum(np.concatenate([end * cuts, horizons, turns, steps]), end))
        (nodes,), (widths,) = quadrature(edges[None], order)
        times = np.concatenate([nodes, points, turns])
        weights = np.zeros((len(times), len(self.at)))
        kept = (1 + np.array(self.discounts)) ** (-nodes[:, None] * self.unit)
        weights[: len(nodes), : len(horizons)] = (
            (widths * self.unit)[:, None] * kept * (nodes[:, None] <= horizons)
        )
        weights[len(nodes) : len(nodes) + len(points), len(horizons) :] = np.eye(len(points))
        rising = np.argsort(times, kind="stable")
        return times[rising], weights[rising]
