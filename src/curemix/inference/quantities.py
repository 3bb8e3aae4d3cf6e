"""Quantities: functions of a subject's curves, which have an interval and a mean.

Life lost, deaths from the disease and life-years are sums over a grid of times, of relative
survival times weights from the life table. The weights are found once for all the draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.constants import POSTERIOR_DRAWS
from curemix.data.columns import distinct_rows, years_in
from curemix.data.life_table import MatchedTable, in_unit
from curemix.data.paths import Paths
from curemix.data.sample import NO_EVENT
from curemix.errors import InputError, listing, look_up, notify
from curemix.fitting.latency.step import spread_ranks
from curemix.models.curves import FittedCurves
from curemix.models.request import (
    ORIGIN,
    Request,
    as_shares,
    one_a_row,
    points_to_predict,
    quadrature,
    terms_of,
)
from curemix.models.uncertainty import (
    LOG,
    LOG_LOG,
    LOGIT,
    Estimand,
    Function,
    Scale,
    Uncertainty,
    bounded,
)

OF_A_CURVE = ("survival", "hazard", "cumulative_hazard", "restricted_mean")
_OF_A_LIFETIME = ("life_lost", "crude_death", "life_years")
# The quantities of any curves, and the arguments that each takes.
_ARGUMENTS = {
    "risk": ("times", "given", "until", "relative"),
    "cure": ("given", "relative"),
    **dict.fromkeys(OF_A_CURVE, ("times", "given", "uncured", "relative")),
    "quantile": ("q", "given", "uncured", "relative"),
    "time_to_cure": ("q",),
    "life_lost": ("times", "given", "uncured", "background"),
    "crude_death": ("times", "given", "uncured", "background"),
    "life_years": ("times", "background"),
}
# The quantities that take q=, and its default.
_DEFAULT_Q = {"quantile": 0.5, "time_to_cure": 0.95}
# The times at which a curve is read, to find where its limits cross a level.
_CROSSING_TIMES = 400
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


@dataclass(frozen=True)
class Quantity(ABC):
    """It has a value for each subject and each of ``at``: times, or for a few kinds, shares.

    Its limits are percentiles of this many ``draws``, unless the delta method gives them.
    """

    name: str
    at: Floats
    given: Any = None
    uncured: bool = False
    life_table: MatchedTable | None = None
    until: Any = None
    draws: int = POSTERIOR_DRAWS

    # About how many numbers a value works on.
    cost = 1

    @abstractmethod
    def values(self, request: Request, *, rough: bool = False) -> Function:
        """``rough`` ones are good enough to see how they move, and take a stack of draws too."""

    def mean(self, request: Request, shares: Floats) -> Function:
        """The rough `values`' mean under each row of ``shares``."""
        values = self.values(request, rough=True)

        def means(curves: FittedCurves) -> Floats:
            own = values(curves)
            return np.stack([one[one > 0] @ own[..., one > 0, :] for one in shares], axis=-2)

        return means

    def request(self, paths: Paths) -> Request:
        since = None if self.given is None else one_a_row(paths.frame, self.given, "given")
        return Request(paths.frame, since, self.uncured, None, paths.history, self.life_table)

    @property
    def columns_read(self) -> list[str]:
        """Besides the covariates."""
        own = [one for one in (self.given, self.until) if isinstance(one, str)]
        return [*own, *(self.life_table.columns if self.life_table else [])]

    @property
    def labels(self) -> pd.DataFrame:
        """A row for each of a subject's values."""
        return pd.DataFrame({"quantity": self.name, "time": self.at})

    @property
    def most(self) -> Floats:
        """The top of each value's range."""
        return np.ones(len(self.labels))

    @property
    def reach(self) -> Floats:
        """As `Estimand.reach`. To know who is uncured takes the whole tail."""
        return self.labels["time"].to_numpy() + (np.inf if self.uncured else 0.0)

    def times(self, request: Request) -> Floats | None:
        """As `Estimand.times`."""
        return None

    def scale(self, request: Request) -> Scale:
        """As `Estimand.scale`."""
        return LOGIT

    def limits(
        self, uncertainty: Uncertainty, request: Request, estimates: Floats, level: float
    ) -> Floats:
        """Each subject's lower limits, and then the upper."""
        rough, scale = self.values(request, rough=True), self.scale(request)
        offset = estimates - rough(uncertainty.curves)
        estimand = Estimand(lambda one: rough(one) + offset, scale, self.reach, draws=self.draws)
        return uncertainty.limits(estimand, level)


class Prediction(Quantity):
    """Cure (at infinity), survival, the hazard, the cumulative hazard or the restricted mean."""

    @property
    def cost(self) -> int:  # type: ignore[override]
        return 48 if self.name == "restricted_mean" else 1

    def values(self, request: Request, *, rough: bool = False) -> Function:
        at = ORIGIN if self.name == "cure" else self.at[None]
        return lambda curves: curves.evaluate(request, self.name, at)

    @property
    def most(self) -> Floats:
        if self.name == "restricted_mean":
            return self.at
        return np.full(len(self.at), np.inf if "hazard" in self.name else 1.0)

    def times(self, request: Request) -> Floats | None:
        if self.name in ("hazard", "restricted_mean"):
            return None
        since = np.empty(0) if request.given is None else request.given
        return np.append([] if self.name == "cure" else self.at, since)

    def limits(
        self, uncertainty: Uncertainty, request: Request, estimates: Floats, level: float
    ) -> Floats:
        """The life table is taken as known, so its part is added to the relative curves' limits."""
        since, at = ORIGIN if request.given is None else request.given, self.at
        table = None if self.name == "restricted_mean" else request.life_table
        function = self.values(replace(request, life_table=None) if table else request)
        scales = {"cure": LOGIT, "survival": LOG_LOG}
        scales["restricted_mean"] = bounded(np.minimum(since, at), at)
        scale = scales.get(self.name, LOG)
        estimand = Estimand(function, scale, self.reach, self.times(request), draws=self.draws)
        limits = uncertainty.limits(estimand, level)
        if table is None:
            return limits
        peers = table.peers(request.frame)
        if self.name == "hazard":
            return limits + peers.hazard(at[None]) * (at >= since)
        alive = peers.survival(np.maximum(at, since)) / np.maximum(peers.survival(since), 1e-300)
        return limits * alive if self.name == "survival" else limits - np.log(alive)


@dataclass(frozen=True, kw_only=True)
class Crossing(Quantity):
    """When a curve has fallen by a share: a quantile, or the time to cure.

    Its limits are where those of the curve fall so far, if ever they do. It is looked for on a grid
    of times that suits the ``fitted`` curves.
    """

    fitted: FittedCurves

    cost = 100

    @property
    def labels(self) -> pd.DataFrame:
        return pd.DataFrame({"quantity": self.name, "time": np.nan, "q": self.at})

    @property
    def most(self) -> Floats:
        return np.full(len(self.at), np.inf)

    def values(self, request: Request, *, rough: bool = False) -> Function:
        if rough:
            falling = self._falling(request, self._grid[1])
            return lambda curves: self._crossings(falling(curves), request)
        if self.name == "quantile":
            return lambda curves: curves.evaluate(request, "quantile", self.at[None])

        def time_to_cure(curves: FittedCurves) -> Floats:
            """Cure among survivors is cure / R, so it reaches q when R has fallen to cure / q."""
            cure = curves.evaluate(request, "cure", ORIGIN)
            shares = 1 - cure / self.at
            times = curves.evaluate(request, "quantile", np.clip(shares, 1e-300, 1 - 1e-16))
            return np.where(shares <= 0, 0.0, np.where(cure == 0, np.inf, times))

        return time_to_cure

    def limits(
        self, uncertainty: Uncertainty, request: Request, estimates: Floats, level: float
    ) -> Floats:
        grid, is_quantile = self._grid[1], self.name == "quantile"
        reach = grid + (0.0 if is_quantile and not self.uncured else np.inf)
        is_normal = np.broadcast_to(uncertainty.is_normal(reach), len(grid))
        bands = np.empty((2, len(estimates), len(grid)))
        for part in (one for one in (is_normal, ~is_normal) if one.any()):
            falling, scale = self._falling(request, grid[part]), LOG_LOG if is_quantile else LOGIT
            estimand = Estimand(falling, scale, reach[part], draws=self.draws)
            bands[..., part] = uncertainty.limits(estimand, level)
        return self._crossings(bands, request)

    def _falling(self, request: Request, times: Floats) -> Function:
        def curve(curves: FittedCurves) -> Floats:
            survival = curves.evaluate(request, "survival", times[None])
            if self.name == "quantile":
                return survival
            cure = curves.evaluate(request, "cure", ORIGIN)
            return np.maximum(1 - cure / np.maximum(survival, 1e-300), 0)

        return curve

    def _crossings(self, curves: Floats, request: Request) -> Floats:
        (edges, grid), found = self._grid, []
        for share in self.at:
            reached = curves <= 1 - share + 1e-13
            first = reached.argmax(axis=-1)
            before, after = (
                np.take_along_axis(curves, np.maximum(first - back, 0)[..., None], -1)[..., 0]
                for back in (1, 0)
            )
            part = (before - 1 + share) / np.where(before > after, before - after, np.inf)
            times = edges[first] + part * (grid - edges)[first]
            found.append(np.where(reached.any(axis=-1), times, np.inf) + 0 * after)
        return np.maximum(np.stack(found, axis=-1), 0.0 if request.given is None else request.given)

    @property
    def _grid(self) -> tuple[Floats, Floats]:
        """The ends of stretches within which a curve is straight. A single step has no width."""
        if not len(steps := self.fitted.steps):
            spans = [(1e-9, 1e-3, 40), (1e-3, 10, _CROSSING_TIMES - 80), (10, 1e6, 40)]
            multiples = np.concatenate([np.geomspace(*one, endpoint=False) for one in spans])
            grid = self.fitted.training.end * multiples
            return np.append(0.0, grid[:-1]), grid
        kept = spread_ranks(len(steps), _CROSSING_TIMES)
        tail = steps[-1] * np.geomspace(1 + 1e-9, 1e3, 100)
        edges = [steps[np.append(0, kept[:-1] + 1)], steps[-1:], tail[:-1]]
        return np.concatenate(edges), np.append(steps[kept], tail)


@dataclass(frozen=True, kw_only=True)
class EventShares(Quantity):
    """Who is in each of some ``events``' states, by each time or ever, or by a term, ``until``."""

    events: tuple[Any, ...]

    @property
    def cost(self) -> int:  # type: ignore[override]
        return 200 if len(self.events) > 1 else 1

    @property
    def labels(self) -> pd.DataFrame:
        rows = [(self._name(event, at), event, at) for event in self.events for at in self.at]
        return pd.DataFrame(rows, columns=["quantity", "event", "time"])

    def _name(self, event: Any, time: float) -> str:
        if self.name != "states":
            return self.name
        if time == np.inf:
            return "lifetime"
        return "survival" if event == NO_EVENT else "cumulative_incidence"

    def values(self, request: Request, *, rough: bool = False) -> Function:
        times = np.minimum(self.at, terms_of(request, self.until))
        return lambda curves: self._columns(curves.shares(request, times))

    def _columns(self, shares: Floats) -> Floats:
        return np.concatenate(list(shares[: len(self.events)]), axis=-1)


class Risk(EventShares):
    """The probability of any event: 1 minus survival, or with no time, 1 minus cure."""

    @property
    def labels(self) -> pd.DataFrame:
        return pd.DataFrame({"quantity": self.name, "time": self.at})

    def _columns(self, shares: Floats) -> Floats:
        return np.asarray(1 - shares[-1])


def life_table_for(curves: FittedCurves, given: MatchedTable | None = None) -> MatchedTable | None:
    """The model's own table, or one that is given for a model fitted with ``expected_hazard``."""
    own = curves.training.background
    if given is None:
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
    return in_unit(given, curves.training.roles.time_unit)


def refuse_far_horizon(table: MatchedTable | None, horizon: float, end: float) -> None:
    most = LONGEST_HORIZON * (end if table is None else 1 / table.years)
    if horizon > most:
        span = "times the follow-up" if table is None else "years"
        raise InputError(
            f"A horizon can be at most {most:,g}, which is {LONGEST_HORIZON:,} {span}; "
            f"not {horizon:g}."
        )


def unit_of_times(curves: FittedCurves, table: MatchedTable | None, given: str | None) -> str:
    """That of the life table, or else the one given, or else that of the time column."""
    if table is not None and given not in (None, table.unit):
        raise InputError(f"The life table takes times to be in {table.unit}, not {given!r}.")
    if (unit := table.unit if table else given or curves.training.roles.time_unit) is None:
        raise InputError(
            "The result is in years, so give cm.life_years the times' unit, as in unit='years' or "
            "unit='months'."
        )
    return unit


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

    cost = 240

    @property
    def columns_read(self) -> list[str]:
        return [*super().columns_read, *self.table.columns]

    @property
    def most(self) -> Floats:
        return self.at * self.table.years if self.name == "life_lost" else 0 * self.at + 1

    def scale(self, request: Request) -> Scale:
        totals = [weights.sum(axis=1) for _, weights in self._weights(request, _FINE_RULE)]
        return bounded(0.0, np.stack(totals, axis=1))

    def values(self, request: Request, *, rough: bool = False) -> Function:
        each = self._weights(request, _ROUGH_RULE if rough else _FINE_RULE)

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
                # The table's hazard jumps, so each node takes the exact deaths within its width.
                alive = peers.survival(np.cumsum(np.hstack([edges[:, :1], widths]), axis=1))
                nodes, weight = np.hstack([nodes, edges[:, -1:]]), -np.diff(alive, append=0.0)
            found.append((nodes, weight / np.maximum(peers.survival(start), 1e-300)))
        return found


@dataclass(frozen=True, kw_only=True)
class LifeYears(Quantity):
    """Each subject's years lived up to the first times in ``at``, and survival at the others.

    Attributes
    ----------
    fitted
        The curves, for the columns that they read and the times at which they jump.
    discounts
        A rate for each of those first times.
    unit
        Of the times, in years.
    utilities
        By name, each measure's weight on the time in each living state. By default there is one
        measure, in which all states count alike.
    """

    fitted: FittedCurves
    discounts: tuple[float, ...] = ()
    unit: float = 1.0
    utilities: Mapping[str, Floats] | None = None

    cost = 64

    @property
    def _measures(self) -> Mapping[str, Floats]:
        return self.utilities or {self.name: np.ones(len(self.fitted.living_states))}

    @property
    def labels(self) -> pd.DataFrame:
        return pd.DataFrame(product(self._measures, self.at), columns=["quantity", "time"])

    @property
    def most(self) -> Floats:
        most = np.where(np.arange(len(self.at)) < len(self.discounts), self.at * self.unit, 1.0)
        return np.tile(most, len(self._measures))

    def scale(self, request: Request) -> Scale:
        return bounded(0.0, self.most)

    def mean(self, request: Request, shares: Floats) -> Function:
        relative, kinds, expected, weights = self._parts(request, _ROUGH_RULE)
        alike = kinds == np.arange(kinds.max() + 1)[:, None]
        summed = (shares[:, None] * alike) @ expected
        return lambda curves: self._columns(
            np.einsum("gkt,...kt->...gt", summed, relative(curves)) @ weights
        )

    def values(self, request: Request, *, rough: bool = False) -> Function:
        rule = _ROUGH_RULE if rough else _FINE_RULE
        relative, kinds, expected, weights = self._parts(request, rule)
        return lambda curves: self._columns((expected * relative(curves)[..., kinds, :]) @ weights)

    def _columns(self, by_state: Floats) -> Floats:
        each = np.tensordot(list(self._measures.values()), by_state, 1)
        return np.concatenate(list(each), axis=-1)

    def _parts(self, request: Request, rule: _Rule) -> tuple[Function, Ints, Floats, Floats]:
        """Subjects who differ only for the life table are of one kind, with one relative survival.

        Returns that by state, each subject's kind and expected survival, and each time's weight.
        """
        (times, weights), frame = self._grid(rule), request.frame
        expected = np.ones((len(frame), len(times)))
        if self.life_table is not None:
            expected = expected * self.life_table.peers(frame).survival(times[None])
        firsts, kinds = distinct_rows(frame[self.fitted.columns])
        own = replace(request, life_table=None)
        own, kinds = (own, np.arange(len(frame))) if own.history else (own.take(firsts), kinds)
        return lambda curves: curves.shares(own, times[None])[1:], kinds, expected, weights

    def _grid(self, rule: _Rule) -> tuple[Floats, Floats]:
        """Times, and the weight of survival at each in each value."""
        (cuts, order), (horizons, points) = rule, np.split(self.at, [len(self.discounts)])
        end, turns = horizons.max(initial=0.0), self.fitted.turns
        steps = self.fitted.steps if rule is _FINE_RULE else np.empty(0)
        steps = steps if len(steps) <= _EXACT_STEPS else np.empty(0)
        edges = np.unique(np.minimum(np.concatenate([end * cuts, horizons, turns, steps]), end))
        (nodes,), (widths,) = quadrature(edges[None], order)
        times = np.concatenate([nodes, points])
        weights = np.zeros((len(times), len(self.at)))
        kept = (1 + np.array(self.discounts)) ** (-nodes[:, None] * self.unit)
        years = (widths * self.unit)[:, None] * kept
        weights[: len(nodes), : len(horizons)] = years * (nodes[:, None] <= horizons)
        weights[len(nodes) :, len(horizons) :] = np.eye(len(points))
        return times, weights


def quantity_of(
    curves: FittedCurves, quantity: str, times: Any, uncured: bool, relative: bool, **options: Any
) -> Quantity:
    """What the arguments of `intervals` ask for, checked."""
    name = quantity.replace(" ", "_") if isinstance(quantity, str) else quantity
    known = _ARGUMENTS | curves.state_quantities
    takes, given, until = look_up("quantity", name, known), options["given"], options["until"]
    options |= {"times": times, "uncured": uncured or None, "relative": relative or None}
    for argument, value in options.items():
        if value is not None and argument not in takes:
            others = listing(one for one in known if argument in known[one])
            raise InputError(f"{quantity!r} takes no {argument}=, which is for {others}.")
    if times is None and "times" in takes and name not in ("risk", "states"):
        raise InputError(f"{quantity!r} needs times=.")
    table = curves.training.life_table(relative=relative)
    if name in ("cure", "time_to_cure", "risk") and times is None and until is None:
        table = None  # cure is from the disease alone
    if name in _DEFAULT_Q:
        at = as_shares(_DEFAULT_Q[name] if options["q"] is None else options["q"])
        if name == "time_to_cure" and not curves.has_cure:
            raise InputError("This model has no cure fraction, so it has no time to cure.")
        return Crossing(name, at, given, uncured, table, fitted=curves)
    at = points_to_predict(np.inf if times is None else times)
    if name == "risk":
        return Risk(name, at, given, life_table=table, events=curves.events, until=until)
    if name in curves.state_quantities:
        at = np.union1d(at, np.inf) if name == "states" else at
        states = curves.events if name == "cumulative_incidence" else curves.states
        return EventShares(name, at, given, life_table=table, events=states, until=until)
    if name in ("restricted_mean", *_OF_A_LIFETIME):
        refuse_far_horizon(curves.training.background, at.max(), curves.training.end)
    if name not in _OF_A_LIFETIME:
        return Prediction(name, at, given, uncured, table)
    table = life_table_for(curves, options["background"])
    if name != "crude_death":
        warn_of_unit(table, at.max())
    if name == "life_years":
        unit, rates = years_in(unit_of_times(curves, table, None)), (0.0,) * len(at)
        return LifeYears(name, at, life_table=table, fitted=curves, discounts=rates, unit=unit)
    if table is None:
        raise InputError(
            f"{name!r} compares the subjects with the general population, so fit the model with "
            "background=cm.LifeTable(rates).match(...)."
        )
    return LifeLost(name, at, given, uncured, table=table)
