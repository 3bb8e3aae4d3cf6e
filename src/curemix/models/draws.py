"""The draws of one fit: of its parameters, normal or by the bootstrap, and of its tail."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from curemix.arrays import Bools, Floats
from curemix.constants import (
    DELTA_METHOD_GAP,
    NORMAL_DRAWS_GAP,
    POSTERIOR_DRAWS,
    PROBED_FOLLOW_UP_MULTIPLES,
)
from curemix.data.subjects import critical_value, percentile_level
from curemix.data.subsamples import evenly
from curemix.errors import InputError, listing
from curemix.likelihood.curves import Continuation, Curves, SubjectCurves
from curemix.likelihood.incidence import Z95
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.drawn_curves import (
    DrawnCurves,
    Linearised,
    Refits,
    Shifted,
    Stack,
    Tails,
    tail_shares,
)
from curemix.models.training_data import late_spans
from curemix.models.uncertainty import (
    Certainty,
    Estimand,
    Uncertainty,
    generator_for,
    hull,
    normal_scores,
    own_uncertainty,
    uncertainty_by_kind,
)
from curemix.tail.follow_up import Verdict

# The step of the delta method's finite differences, in standard errors.
FINITE_DIFFERENCE = 1e-4
# The draws and subjects on which normality is probed, and the most steps that refit a draw.
_PROBE_DRAWS, _PROBE_SUBJECTS, _REFIT_STEPS = 40, 8, 12
# A draw that is within this many standard errors of its target is left there.
_REFIT_TOLERANCE = 0.1
# Steps along a flat direction of the likelihood, in standardised parameters. The short one tells
# whether a value moves at all, and the long ones lead back from an estimate at infinity.
_SHORT_STEP, _LONG_STEPS = 0.01, (-40.0, -10.0, 10.0, 40.0)
_LEAST_SLOPE = 1e-3
NOT_NORMAL = (
    "Normal draws of this fit would give curves far from the data, as they do near a boundary. "
    "Its draws follow the likelihood instead."
)


def with_tails(
    model: FittedModel, stack: Stack, rng: np.random.Generator
) -> tuple[DrawnCurves, Floats]:
    """Give each draw of the parameters a draw of the tail, and find its mean cure fraction."""
    stand_ins, follow_up, end = model.stand_ins, model.follow_up, model.training.end
    values = stand_ins.under(stack, model.fit, end)
    if follow_up is None or not model.doubts_tail:
        return DrawnCurves(stack), values[..., 3] @ stand_ins.shares
    survivors, count = np.exp(-values[..., 0]) * stand_ins.shares, len(values)
    reached = survivors.sum(axis=1)

    # The life table and the parameters both say how many reach the end, so they are paired by rank.
    posterior, ranks = follow_up.draws, reached.argsort().argsort()
    picks = ((rng.permutation(count) + rng.random()) / count * POSTERIOR_DRAWS).astype(int)
    by_level = np.argsort(posterior.level, kind="stable")[np.sort(picks)][ranks]
    tail, level = posterior.tail[by_level], posterior.level[by_level]
    if follow_up.prior is None:  # only a prior ties the tail to the level of the plateau
        tail = np.sort(posterior.tail)[picks]
        # The life table's error takes the rows for a sample. Here they are fixed; that part goes.
        kept = np.sqrt(max(1 - (stand_ins.sampling_error / follow_up.error) ** 2, 0.0))
        level = follow_up.plateau + kept * (level - follow_up.plateau)

    tilt = model.training.late_tilt
    tilts = np.empty((count, 0))
    shares = tail_shares(values)[..., 0]
    if tilt is not None:
        tilts = tilt[0] + rng.normal(size=(count, len(tilt) - 1)) @ tilt[1:]
        shares = shares * np.exp(tilts @ stand_ins.covariates.incidence.T)
    members, hazards, cures = follow_up.cohorts.of(stand_ins.covariates), [], np.zeros(count)
    for number, cohort in enumerate(follow_up.each):
        # Where the model leaves more than the life table does, the tail makes up the difference.
        ratio = np.minimum(follow_up.tails[number].ratios[tail] * level / reached, 1.0)[:, None]
        survival = ratio + (1 - ratio) * follow_up.still_to_come(number, cohort.end, tail[:, None])
        own = members == number
        weights = survivors * (own if own.any() else 1.0)
        hazards.append(_shared_hazard(survival, shares, weights))
        cures += survivors @ own * ratio[:, 0]
    spans = late_spans(model.fit, end)
    later = Continuation(follow_up.cohorts, spans[:, 1], np.stack(hazards, axis=1))
    return DrawnCurves(stack, Tails(later, spans, tilts)), cures


def _shared_hazard(survival: Floats, shares: Floats, weights: Floats) -> Floats:
    """The cumulative hazard that gives this mean survival, when each subject has a share of it.

    The shares are taken to vary as a gamma frailty does, for which that has a closed form.
    """
    weights = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    mean = np.maximum((weights * shares).sum(axis=1, keepdims=True), 1e-100)
    variance = np.maximum((weights * (shares / mean - 1) ** 2).sum(axis=1, keepdims=True), 1e-9)
    with np.errstate(all="ignore"):
        hazard: Floats = np.expm1(-variance * np.log(survival)) / (variance * mean)
    return np.minimum(hazard, 1e100)


class Probes:
    """A few stand-ins' log cumulative hazards at some times, as functions of normal deviates.

    ``root`` turns those into shifts of the parameters. One standard error has length 1.
    """

    def __init__(self, model: FittedModel, root: Floats, times: Floats) -> None:
        everyone = model.stand_ins.covariates
        self._covariates = everyone.take(evenly(np.arange(len(everyone)), _PROBE_SUBJECTS))
        self._curves, self._root, self._times = model.curves, root, times[None]
        self._centre, *near = self._values(FINITE_DIFFERENCE * np.eye(len(root) + 1, len(root), -1))
        slopes = (np.array(near) - self._centre) / FINITE_DIFFERENCE
        self._errors = np.linalg.norm(slopes, axis=0).clip(1e-6) * np.sqrt(len(self._centre))
        self.slopes: Floats = slopes / self._errors

    def moved(self, normals: Floats) -> Floats:
        return np.asarray((self._values(normals) - self._centre) / self._errors)

    def gap(self) -> float:
        """How far the worst tenth of normal draws fall from where the slopes would put them."""
        normals = normal_scores(_PROBE_DRAWS, len(self._root), np.random.default_rng(0))
        gaps = np.linalg.norm(self.moved(normals) - normals @ self.slopes, axis=1)
        return float(np.quantile(gaps, 0.9))

    def refitted(self, normals: Floats) -> Floats:
        """Randomise, then optimise (Bardsley et al. 2014), by Levenberg and Marquardt's method.

        Survival during follow-up is near normal even where the parameters are not. So each draw
        is the fit to a normal draw of that survival.
        """
        targets, points, size = normals @ self.slopes, 0 * normals, normals.shape[1]
        gaps, damping = targets.copy(), np.full(len(points), 1e-4)
        moving, trial = np.arange(len(points)), normals
        for _ in range(_REFIT_STEPS):
            left = targets[moving] - self.moved(trial)
            before, after = (np.linalg.norm(one, axis=1) for one in (gaps[moving], left))
            better = after < before
            points[moving[better]], gaps[moving[better]] = trial[better], left[better]
            damping[moving] *= np.where(better, 0.3, 10)
            moving = moving[~(better & (np.minimum(after, before - after) < _REFIT_TOLERANCE / 10))]
            moving = moving[np.linalg.norm(gaps[moving], axis=1) > _REFIT_TOLERANCE]
            if not len(moving):
                break
            nearby = points[moving, None] + FINITE_DIFFERENCE * np.eye(size)
            near = self.moved(nearby.reshape(-1, size))
            here = (targets - gaps)[moving, None]
            slopes = np.nan_to_num((near.reshape(len(moving), size, -1) - here) / FINITE_DIFFERENCE)
            squares = slopes @ slopes.mT + damping[moving, None, None] * np.eye(size)
            steps = np.linalg.solve(squares, slopes @ gaps[moving, :, None])
            trial = points[moving] + steps[..., 0]
        return np.asarray(points)

    def _values(self, normals: Floats) -> Floats:
        def measure(subjects: SubjectCurves) -> Floats:
            return np.log(np.clip(-subjects.log_survival(self._times), 1e-12, 1e3))

        stack = Shifted(self._curves, normals @ self._root.T)
        with np.errstate(all="ignore"):
            return stack.under(measure, self._covariates, self._times).reshape(len(normals), -1)


class Multipliers(np.random.Generator):
    """A stream in which fits to the same patients get correlated deviates.

    ``loadings`` turn the noise that they share into each one's deviates, by the id of its `Fit`.
    What comes from other patients, such as a comparator's ratios, has this ``correlation``.
    """

    def __init__(self, seed: int, loadings: Mapping[int, Floats], correlation: float) -> None:
        super().__init__(np.random.PCG64(seed))
        self.seed, self.loadings, self.correlation = seed, loadings, correlation

    def deviates(self, model: FittedModel, n: int, count: int) -> Floats:
        """Any direction that the shared noise does not reach gets noise of its own."""
        own = normal_scores(n, count, generator_for(model, self.seed))
        if not (loadings := self.loadings.get(id(model.fit), own[:0])).size:
            return own
        shared = normal_scores(n, len(loadings), np.random.default_rng([self.seed, 1]))
        return np.asarray(own + (shared - own @ loadings.T) @ loadings)


@dataclass
class Normal(Uncertainty):
    """With ``holds``, as in an average, a parameter that lies on a boundary is held there."""

    curves: FittedModel
    covariance: Floats
    holds: bool = False

    @classmethod
    def of(cls, model: FittedModel, *, holds: bool = False) -> Self:
        if not model.converged_:
            raise InputError(
                "The fit did not converge, so it has no intervals. Simplify the model."
            )
        if (covariance := model.fit.uncertainty.covariance) is None:
            kind = "A penalised fit" if model.is_penalised else f"baseline={model.baseline.name!r}"
            raise InputError(
                f"{'A learner' if model.is_learned else kind} has no formula for its "
                "uncertainty. Run b = cm.bootstrap(model, data), and pass bootstrap=b."
            )
        return cls(model, covariance, holds)

    @property
    def is_unbounded(self) -> bool:
        model = self.curves
        may_hold = (self.holds or model.doubts_tail) and can_be_held(model)
        return bool(model.fit.uncertainty.flat.size) and not may_hold

    def is_normal(self, reach: Floats | float) -> Bools | bool:
        model = self.curves
        reach = np.minimum(reach, model.curves.term)
        seen = reach <= model.seen_until
        if model.doubts_tail or np.all(seen):
            return np.asarray(seen & (self._way_back is None))
        # A stated tail has Wald's limits, unless the draws show that they would mislead.
        gap = self._later_gap if model.curves.latency.takes_stacks else 0.0
        is_linear = np.isinf(reach) | (gap < DELTA_METHOD_GAP)
        return np.asarray(seen | (self.is_unbounded or (is_linear & (not self.strays))))

    def percentiles(self, estimand: Estimand, level: float) -> Floats:
        """A drawn tail keeps the ratio of any two hazards fixed, so they get Wald's limits too."""
        drawn = super().percentiles(estimand, level)
        if not (self.curves.doubts_tail and np.any(estimand.is_hazard)):
            return drawn
        is_late = estimand.is_hazard & (np.asarray(estimand.reach) > self.curves.seen_until)
        return np.where(is_late, hull(drawn, self.delta_limits(estimand, level)), drawn)

    def cure_limits(self, level: float) -> Floats:
        """Under a stated tail, Wald's on the logit scale; NaN where there are none."""
        fit = self.curves.fit
        if not (self.is_normal(np.inf) and fit.curves.term == np.inf):
            return super().cure_limits(level)
        cure, error = fit.cure_fraction, fit.cure_fraction_se
        if not (np.isfinite(error) and 0 < cure < 1):
            return np.full(2, np.nan)
        reach = critical_value(level, fit.clusters) * error / (cure * (1 - cure))
        return np.asarray(special.expit(special.logit(cure) + np.array([-reach, reach])))

    def draws(self, n: int, rng: np.random.Generator) -> list[FittedModel]:
        model = self.curves
        if self.is_unbounded:
            raise InputError(
                f"The fit lies on a boundary ({listing(model.boundary_)}), where its estimates "
                "have no normal distribution. Simplify the model, or pass "
                "bootstrap=cm.bootstrap(model, data)."
            )
        stack = self.stack(n, rng)
        drawn, cures = with_tails(model, stack, rng)
        is_whole = not (model.doubts_tail or (isinstance(stack, Linearised) and self.strays))
        with np.errstate(all="ignore"):
            return [
                model.as_draw(model.curves.moved(shift), cure, None if is_whole else drawn.one(k))
                for k, (shift, cure) in enumerate(zip(stack.shifts, cures, strict=True))
            ]

    def stacks(self, n: int, rng: np.random.Generator) -> list[FittedModel]:
        drawn, cures = with_tails(self.curves, self.stack(n, rng), rng)
        return [self.curves.as_draw(self.curves.curves, cures, drawn)]

    def stack(self, n: int, rng: np.random.Generator) -> Shifted:
        """Draws of the parameters. A step baseline's act linearly on the log cumulative hazard."""
        model, count = self.curves, len(self.covariance)
        if isinstance(rng, Multipliers):
            normals = rng.deviates(model, n, count)
        else:
            normals = normal_scores(n, count, rng)
        normals *= critical_value(0.95, model.fit.clusters) / Z95
        returns = self._returns(n, rng)
        if not model.curves.latency.takes_stacks:
            # With the second, eighth and 32nd steps from the end, where the doubt grows fastest.
            late = steps[::-1].take([1, 7, 31], mode="clip") if len(steps := model.steps) else steps
            edges = np.union1d(np.append(self._times, late), np.inf)
            return Linearised(model.curves, normals @ self.root.T, edges, returns)
        with np.errstate(all="ignore"):
            normals = self._during.refitted(normals) if self.strays else normals
            shifts = normals @ self.root.T
        if returns is not None:
            shifts[:, : returns.shape[1]] += returns
        return Shifted(model.curves, shifts)

    @property
    def _way_back(self) -> Floats | None:
        return self.curves.fit.uncertainty.way_back if self.curves.doubts_tail else None

    def _returns(self, n: int, rng: np.random.Generator) -> Floats | None:
        """Shifts of an incidence on its boundary, by the half-and-half mixture of chi-squares.

        Half the draws stay there. The others move in until the deviance is a chi-square draw.
        """
        if (way_back := self._way_back) is None:
            return None
        deviates = normal_scores(n, 1, rng)
        shifts = way_back[0] + np.log(deviates**2 / 2) * (way_back[1] - way_back[0])
        return np.where((deviates > 0) & (shifts @ way_back[0] > 0)[:, None], shifts, 0.0)

    @cached_property
    def strays(self) -> bool:
        """Whether plain normal draws would put survival during follow-up far from the data."""
        limit = DELTA_METHOD_GAP if self.curves.doubts_tail else NORMAL_DRAWS_GAP
        return not self._during.gap() < limit

    @cached_property
    def _during(self) -> Probes:
        return Probes(self.curves, self.root, self._times[1:])

    @cached_property
    def _later_gap(self) -> float:
        times = self.curves.training.end * np.array(PROBED_FOLLOW_UP_MULTIPLES)
        return Probes(self.curves, self.root, times).gap()

    @property
    def _times(self) -> Floats:
        """About the deciles of the events, with two early times and the end of follow-up."""
        known = self.curves.training
        cells = self.curves.rounding.passed(np.append(known.cells, known.end))
        first = cells[cells > 0][0]
        return np.unique(np.append([first / 16, first / 4], cells[cells > 0]))

    def delta_limits(self, estimand: Estimand, level: float) -> Floats:
        """Wald limits, widened to whatever the value can become where the likelihood is flat.

        A value within follow-up is not widened, unless a short step along that direction moves it.
        """
        model, scale, variance = self.curves, estimand.scale, estimand.variance

        def moved(shift: Floats) -> Floats:
            return estimand.function(model.with_curves(model.fit.curves.moved(shift)))

        def slope(direction: Floats, step: float) -> Floats:
            there = moved(step * direction)
            change = scale.to(there) - centre
            # Next to the edge of its range, the scale would magnify mere rounding.
            real = np.isfinite(change) & (np.abs(there - estimate) > 1e-14 * np.abs(estimate))
            return np.where(real, change / step, 0.0)

        low = high = estimate = estimand.function(model)
        centre, observed = scale.to(estimate), estimand.reach <= model.training.end
        for direction in self._root(estimand.times).T:
            variance = variance + slope(direction, FINITE_DIFFERENCE) ** 2
        for direction in model.fit.uncertainty.flat.T if self.is_unbounded else ():
            pinned = observed & (np.abs(slope(direction, _SHORT_STEP)) < _LEAST_SLOPE)
            for step in _LONG_STEPS:
                far = np.where(pinned, estimate, moved(step * direction))
                low, high = np.fmin(low, far), np.fmax(high, far)
        reach = critical_value(level, model.fit.clusters) * np.sqrt(variance)
        lower, upper = scale.back(scale.to(low) - reach), scale.back(scale.to(high) + reach)
        return np.array([np.fmin(lower, low), np.fmax(upper, high)])

    @cached_property
    def root(self) -> Floats:
        return self._root(None)

    def _root(self, times: Floats | None) -> Floats:
        """A column for each independent error of the parameters that act at these times."""
        # Each costs one evaluation, and a step baseline needs only its knots around the times.
        curves, used = self.curves.curves, np.ones(len(self.covariance), dtype=bool)
        if times is not None and curves.term == np.inf:
            first = len(curves.incidence.parameters)
            used[first:] = curves.latency.parameters_used(times) if times.size else False
        variances, axes = np.linalg.eigh(self.covariance[np.ix_(used, used)])
        # The symmetric root is unique, so that seeded draws are the same on every machine.
        root = np.zeros((len(used), int(used.sum())))
        root[used] = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
        return root


def can_be_held(model: FittedModel) -> bool:
    """Whether any boundary leaves the events' timing determined for everyone.

    The timing in a group with no events is not: held at the boundary, it would look certain.
    """
    terms = {term for term in model.boundary_ if term.startswith("latency")}
    shapes = {f"latency {name}" for name in model.curves.latency.predictors}
    return not terms or bool(terms & shapes)


@dataclass
class Replicates(Uncertainty):
    """Each of the ``refits`` is drawn once before any comes again, with another tail."""

    curves: FittedModel
    refits: Sequence[Curves]

    def draws(self, n: int, rng: np.random.Generator) -> list[FittedModel]:
        model, stack = self.curves, self._stack(n)
        drawn, cures = with_tails(model, stack, rng)
        return [
            model.as_draw(self.refits[own], cures[k], drawn.one(k) if model.doubts_tail else None)
            for k, own in enumerate(stack.chosen)
        ]

    def stacks(self, n: int, rng: np.random.Generator) -> list[FittedModel]:
        """In whole rounds, so that no replicate counts for more than another."""
        model, count = self.curves, len(self.refits)
        drawn, cures = with_tails(model, self._stack(count * -(-n // count)), rng)
        return [model.as_draw(model.curves, cures, drawn)]

    def central(self, values: Floats, level: float) -> Floats:
        """As far out as the order statistics of the replicates themselves."""
        count, level = len(self.refits), percentile_level(level, self.curves.fit.clusters)
        outside = max(int((count + 1) * (1 - level) / 2 + 1e-9), 1)
        return super().central(values, 1 - 2 * (outside - 0.5) / count - 1 / (len(values) + 1))

    def _stack(self, n: int) -> Refits:
        """In their own order, so that the draws of two endpoints of the same rows are paired."""
        return Refits(self.curves.curves, self.refits, np.arange(n) % len(self.refits))


@uncertainty_by_kind.register
def _of_one_fit(model: FittedModel) -> Uncertainty:
    if model.is_draw:
        return Certainty(model)
    normal = Normal.of(model)
    # On a boundary a stated tail has no Wald limits, so the posterior's take their place.
    is_open = normal.is_unbounded and model.options.tail != "auto"
    return Normal.of(model.under_tail("auto")) if is_open else normal


def cure_interval(
    curves: FittedCurves, uncertainty: Uncertainty | None = None
) -> tuple[float, float]:
    """The cure fraction's 95% interval. With no draws or Wald limits, it is the posterior's."""
    cure, limits, follow_up = curves.cure_fraction_, np.full(2, np.nan), curves.follow_up
    if not curves.has_cure:
        return np.nan, np.nan
    if follow_up and follow_up.prior and follow_up.prior.is_fixed:
        return cure, cure
    with suppress(InputError):
        uncertainty = uncertainty or own_uncertainty(curves)
        limits = limits if uncertainty.is_unbounded else uncertainty.cure_limits(0.95)
    if np.isnan(limits).any() and follow_up is not None:
        limits = np.array(follow_up.limits())
    return float(np.minimum(limits[0], cure)), float(np.maximum(limits[1], cure))


def verdict_of(model: FittedCurves) -> Verdict | None:
    """Whether follow-up identifies the cure fraction. None if the model has none."""
    if model.follow_up is None:
        return None
    found = model.cure_fraction_, cure_interval(model), model.follow_up, model.converged_
    return Verdict(*found, is_stated=not model.doubts_tail)
