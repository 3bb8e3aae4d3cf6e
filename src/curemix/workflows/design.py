"""`design`: a two-arm trial's size, power, events and follow-up, when some subjects are cured."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from curemix.arrays import Floats
from curemix.data.nonparametric import log_rank_score
from curemix.data.outcome import Outcome, build_outcome
from curemix.display import Block, Printable, figure, percent
from curemix.errors import InputError, listing, proportion, whole_number
from curemix.inference.means import Means, subjects_and_arms
from curemix.inference.quantities import Prediction
from curemix.models.prediction import curves_of
from curemix.models.request import as_times, one_number
from curemix.parallel import seed_sequence
from curemix.tail.actuarial import group
from curemix.tail.follow_up import Cohort, FollowUp, Verdict

# Power has a standard error of at most 0.0035.
DESIGN_TRIALS = 20_000
MOST_SUBJECTS = 10**7
# Trials are simulated as counts in cells of time, so their size costs nothing. With this many the
# log-rank test loses under 0.1% of its efficiency.
_EVENT_CELLS, _EVEN_CELLS, _GRID_POINTS = 40, 10, 2000
# Follow-up is tried at the lengths that leave these shares of the uncured, in so many trials each.
_UNCURED_LEFT, _VERDICT_TRIALS = (0.3, 0.1, 0.05, 0.02, 0.01, 0.003, 0.0005), 24
# The rows of a simulated arm. A larger arm gives them weights.
_ARM_ROWS = 2000
# The share of trials in which a long enough follow-up must identify both cure fractions.
IDENTIFIED_SHARE = 0.8
_ARMS = ("control", "treated")


class Arm(NamedTuple):
    """A cure fraction, and survival in the whole arm as a function of time."""

    cure: float
    survival: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Trial:
    """What is assumed. ``ratio`` is of treated subjects to controls."""

    arms: tuple[Arm, Arm]
    accrual: float
    follow_up: float
    dropout: float
    ratio: float
    landmark: float
    alpha: float

    @property
    def end(self) -> float:
        return self.accrual + self.follow_up

    @property
    def critical(self) -> float:
        return float(special.ndtri(1 - self.alpha / 2))

    def sizes(self, n: int) -> tuple[int, int]:
        control = min(max(round(n / (1 + self.ratio)), 1), n - 1)
        return control, n - control

    def followed(self, times: Floats, date: float) -> Floats:
        """The share of all subjects who, but for events, have been followed so long by a date."""
        entered = np.clip((date - times) / max(self.accrual, 1e-12), 0, 1)
        return np.asarray(entered * np.exp(-self.dropout * times))

    def events(self, date: float) -> tuple[Floats, Floats]:
        """A grid of times on study, and by arm, the share seen to have the event by each."""
        grid = np.union1d(date * np.linspace(0, 1, _GRID_POINTS) ** 2, min(self.landmark, date))
        falls = -np.diff([arm.survival(grid) for arm in self.arms], prepend=1.0)
        middles = grid - np.diff(grid, prepend=0) / 2
        return grid, np.cumsum(falls * self.followed(middles, date), axis=1)

    def counts(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """The ends of cells of time; and by arm, trial and cell, the events and those at risk."""
        grid, seen = self.events(self.end)
        both = seen.sum(axis=0)
        by_events = both.searchsorted(np.linspace(0, both[-1], _EVENT_CELLS)[1:-1])
        by_time = grid.searchsorted([*np.linspace(0, self.end, _EVEN_CELLS), self.landmark])
        cuts = np.union1d(by_events, by_time).clip(0, len(grid) - 1)
        edges, each = grid[cuts], []
        for arm, size, own in zip(self.arms, self.sizes(n), seen, strict=True):
            left = np.append(1.0, (arm.survival(edges) * self.followed(edges, self.end))[1:])
            chances = np.diff(own[cuts])
            shares = np.append(chances, np.maximum(-np.diff(left) - chances, 0))
            each.append(rng.multinomial(size, shares / shares.sum(), DESIGN_TRIALS))
        events, lost = np.split(np.array(each, dtype=float), 2, axis=-1)
        entering = np.cumsum((events + lost)[..., ::-1], axis=-1)[..., ::-1]
        # The censored are at risk for half their cell, as in an actuarial table. With no accrual,
        # those of the last cell all stay to its end.
        halves = np.append(np.full(len(cuts) - 2, 0.5), 0.5 * (self.accrual > 0))
        return edges[1:], events, entering - lost * halves

    def statistics(self, n: int, rng: np.random.Generator) -> Floats:
        """Each trial's z: of the log-rank test, of the landmark, and of Kaplan–Meier's plateau."""
        ends, events, at_risk = self.counts(n, rng)
        excess, covariance = log_rank_score(events, at_risk)
        with np.errstate(all="ignore"):
            log_rank = -excess[1] / np.sqrt(covariance[1, 1])
            cells = [int(ends.searchsorted(self.landmark)), -1]
            survival = np.nancumprod(1 - events / at_risk, axis=-1)[..., cells]
            terms = np.nan_to_num(events / at_risk / (at_risk - events), posinf=0.0)
            greenwood = (survival**2 * np.cumsum(terms, axis=-1)[..., cells]).sum(axis=0)
            gaps = (survival[1] - survival[0]) / np.sqrt(greenwood)
        return np.asarray(np.nan_to_num(np.vstack([log_rank, gaps.T]), posinf=0.0, neginf=0.0))

    def outcome(self, arm: Arm, size: int, rng: np.random.Generator) -> Outcome:
        """One arm's times and events, by inverting its survival and that of censoring."""
        grid, weight = self.end * np.linspace(0, 1, _GRID_POINTS) ** 2, -(-size // _ARM_ROWS)
        event, leaves = (
            np.interp(-rng.random(size // weight), -curve, grid, right=np.inf)
            for curve in (arm.survival(grid), self.followed(grid, self.end))
        )
        time, weights = np.minimum(event, leaves), np.full(len(event), float(weight))
        return build_outcome({"time": time, "event": 1.0 * (event <= leaves), "weights": weights})


@dataclass(frozen=True, repr=False, eq=False)
class Design(Printable):
    """What `curemix.design` returns.

    Attributes
    ----------
    n
        The subjects in both arms together.
    power
        Of the two-sided log-rank test.
    landmark_power
        Of the difference between Kaplan–Meier estimates at the ``landmark``.
    cure_power
        Of the difference between their plateaus (Laska and Meisner 1992). That is a difference in
        cure only if follow-up is long enough: see `identification`.
    """

    n: int
    power: float
    landmark_power: float
    cure_power: float
    trial: Trial
    random_state: int | None

    @property
    def events(self) -> float:
        """The expected number, in both arms, at the end."""
        return float(self.timeline([self.trial.end])["events"].iloc[0])

    def timeline(self, dates: ArrayLike | None = None) -> pd.DataFrame:
        """Subjects ``enrolled`` and expected ``events``, also by arm, at times from the start."""
        trial, rows = self.trial, []
        dates = np.linspace(0, trial.end, 11)[1:] if dates is None else as_times(dates, "dates")
        for date in dates:
            events = trial.events(date)[1][:, -1] * trial.sizes(self.n)
            rows.append([self.n * trial.followed(np.zeros(1), date)[0], events.sum(), *events])
        return pd.DataFrame(rows, pd.Index(dates, name="time"), ["enrolled", "events", *_ARMS])

    @cached_property
    def identification(self) -> pd.DataFrame:
        """By follow-up, the share of trials in which both cure fractions are ``identified``."""
        trial = self.trial
        grid = trial.end * np.geomspace(1e-3, 1e3, _GRID_POINTS)
        left = np.maximum(*((arm.survival(grid) - arm.cure) / (1 - arm.cure) for arm in trial.arms))
        lengths = np.interp(-np.array(_UNCURED_LEFT), -left, grid) - trial.accrual / 2
        lengths = np.union1d([float(f"{one:.2g}") for one in lengths if one > 0], trial.follow_up)
        table = pd.DataFrame(index=pd.Index(lengths, name="follow_up"))
        table["uncured_left"] = np.interp(lengths + trial.accrual / 2, grid, left)
        table["identified"] = [self._identified(replace(trial, follow_up=one)) for one in lengths]
        return table

    @property
    def follow_up_needed(self) -> float:
        """After accrual, for 80% of trials to identify both cure fractions; may be infinite."""
        shares = self.identification["identified"]
        if not (enough := shares.to_numpy() >= IDENTIFIED_SHARE).any():
            return np.inf
        bracket = shares.iloc[max(enough.argmax() - 1, 0) : enough.argmax() + 1]
        return float(f"{np.interp(IDENTIFIED_SHARE, bracket, bracket.index):.2g}")

    def _identified(self, trial: Trial) -> float:
        """Every length of follow-up is tried on the same subjects."""
        rng, passed = np.random.default_rng(seed_sequence(self.random_state)), []
        for _ in range(_VERDICT_TRIALS):
            each = zip(trial.arms, trial.sizes(self.n), strict=True)
            arms = [trial.outcome(arm, size, rng) for arm, size in each]
            passed.append(all(map(_is_identified, arms)))
        return float(np.mean(passed))

    def blocks(self) -> Iterator[Block]:
        trial, (control, treated) = self.trial, self.trial.sizes(self.n)
        yield (
            f"{self.n:,} subjects ({control:,} control, {treated:,} treated) give the log-rank "
            f"test {percent(self.power)} power, two-sided at {100 * trial.alpha:g}%. With accrual "
            f"for {figure(trial.accrual)} units of time and follow-up for "
            f"{figure(trial.follow_up)} more, {self.events:,.0f} events are expected."
        )
        cures = " against ".join(percent(arm.cure) for arm in trial.arms)
        tests = {
            "log-rank": self.power,
            f"survival at {figure(trial.landmark)}": self.landmark_power,
            f"plateau, with {cures} cured": self.cure_power,
        }
        yield pd.Series(tests).map(percent).to_frame("power")
        length = "more subjects, or more cured"
        if (needed := self.follow_up_needed) < np.inf:
            length = f"follow-up of {figure(needed)} after accrual"
        yield (
            "A plateau shows cure only if follow-up identifies it. To identify both cure fractions "
            f"in {IDENTIFIED_SHARE:.0%} of trials takes {length}."
        )
        table = self.identification.rename(index=figure).rename_axis("follow-up")
        yield table.map(percent).set_axis(["uncured still event-free", "trials identified"], axis=1)
        yield "Expected counts, by time from the start:"
        yield self.timeline().map(lambda count: f"{count:,.0f}").rename(index=figure)


def design(
    *,
    accrual: float,
    follow_up: float,
    n: int | None = None,
    power: float | None = None,
    cure: float | tuple[float, float] | None = None,
    median: float | None = None,
    shape: float = 1.0,
    latency: Any = None,
    hazard_ratio: float = 1.0,
    delay: float = 0.0,
    ratio: float = 1.0,
    dropout: float = 0.0,
    landmark: float | None = None,
    alpha: float = 0.05,
    model: Any = None,
    data: Any = None,
    treatment: str | None = None,
    values: Any = None,
    random_state: int | None = 0,
) -> Design:
    """Find a two-arm trial's power for ``n`` subjects, or the subjects for a ``power``.

    Parameters
    ----------
    accrual, follow_up : float
        Subjects enter evenly over the first, and the trial ends after the second as well.
    n : int, optional
        In both arms together.
    power : float, optional
        Of the log-rank test, in place of ``n``.
    cure : float or pair
        The cure fraction of the control arm and of the treated, or one for both.
    median, shape : float
        Of a Weibull time to the event among uncured controls. Shape 1 is the exponential.
    latency : a frozen distribution of scipy.stats, optional
        In place of those, such as ``stats.lognorm(0.8, scale=2)``.
    hazard_ratio : float
        Of the treated, among the uncured.
    delay : float
        The time on study before which the arms do not differ.
    ratio : float
        Treated subjects for each control.
    dropout : float
        The rate of loss to follow-up, per unit of time.
    landmark : float, optional
        When survival is compared. By default ``follow_up``, which all who stay will reach.
    alpha : float
        The tests' two-sided level.
    model, data, treatment, values : optional
        In place of ``median``, a fitted model's mean curve over a population; with ``treatment``,
        that of each of two ``values``, the control first. ``cure`` overrides the model's own.
    random_state : int or None

    Returns
    -------
    Design

    Examples
    --------
    >>> import curemix as cm
    >>> plan = cm.design(cure=(0.40, 0.52), median=1.2, accrual=3, follow_up=2, n=600)
    >>> round(plan.power, 1), round(plan.events)
    (0.7, 275)
    """
    if (n is None) == (power is None):
        raise InputError("Give either n=, to find the power, or power=, to find the subjects.")
    if [median is None, latency is None, model is None].count(False) != 1:
        raise InputError("Give the time to the event in one way: median=, latency= or model=.")
    if model is not None:
        arms = _fitted_arms(model, data, treatment, values)
    elif cure is None or (data, treatment, values) != (None, None, None):
        raise InputError("Without model=, give cure=, and leave out data=, treatment= and values=.")
    else:
        arms = [(0.0, _latency(median, shape, latency))] * 2
    cures = _read_cures([own for own, _ in arms] if cure is None else cure)
    accrual, follow_up = one_number(accrual, "accrual"), one_number(follow_up, "follow_up")
    end = one_number(accrual + follow_up, "accrual + follow_up", positive=True)
    landmark = (follow_up or end / 2) if landmark is None else landmark
    if (landmark := one_number(landmark, "landmark", positive=True)) > end:
        raise InputError(f"The landmark, {landmark:g}, is after the trial ends at {end:g}.")
    effect = one_number(hazard_ratio, "hazard_ratio", positive=True), one_number(delay, "delay")
    trial = Trial(
        _arms(cures, [uncured for _, uncured in arms], *effect),
        accrual,
        follow_up,
        one_number(dropout, "dropout"),
        one_number(ratio, "ratio", positive=True),
        landmark,
        proportion("alpha", alpha),
    )

    def plan(size: int) -> tuple[Design, Floats]:
        z = trial.statistics(size, np.random.default_rng(seed_sequence(random_state)))
        log_rank, at_landmark, plateau = (np.abs(z) > trial.critical).mean(axis=1).tolist()
        return Design(size, log_rank, at_landmark, plateau, trial, random_state), z[0]

    if power is None:
        return plan(whole_number("n", n, 4, MOST_SUBJECTS))[0]
    return _sized(trial, plan, proportion("power", power))


def _sized(trial: Trial, plan: Callable[[int], tuple[Design, Floats]], power: float) -> Design:
    """The log-rank z grows as the root of n, so each simulation says how far n must move."""
    if power <= trial.alpha:
        raise InputError(f"power must be above alpha, {trial.alpha:g}, which any trial has.")
    found, z = plan(MOST_SUBJECTS)
    if found.power < power:
        raise InputError(
            f"No trial of up to {MOST_SUBJECTS:,} subjects has {power:.0%} power: the arms hardly "
            "differ within follow-up, or their differences cancel. Check the effect and the times."
        )
    sign = np.sign(z.mean())
    for step in range(6):
        drift, reached = abs(z.mean()), np.quantile(sign * z, 1 - power)
        size = int(np.ceil(found.n * max(1 + (trial.critical - reached) / drift, 1e-4) ** 2))
        if step and found.power >= power and size >= 0.99 * found.n:
            break
        # A little to spare, so that the next simulation is not short by its noise alone.
        found, z = plan(min(max(int(np.ceil(size * (1 + 0.003 * step))), 4), MOST_SUBJECTS))
    return found


def _read_cures(cure: Any) -> Floats:
    cures = as_times(cure, "cure")
    if len(cures) not in (1, 2) or (cures >= 1).any():
        raise InputError(f"cure must be one or two fractions from 0 to under 1, not {cure!r:.60}.")
    return np.resize(cures, 2)


def _latency(median: Any, shape: float, latency: Any) -> Callable[[Floats], Floats]:
    """The uncured controls' survival."""
    if latency is None:
        scale = one_number(median, "median", positive=True)
        power = one_number(shape, "shape", positive=True)
        return lambda times: np.exp2(-(np.minimum(times / scale, 1e3 ** (1 / power)) ** power))
    if shape != 1 or not (hasattr(latency, "dist") and latency.sf(0) == 1):
        raise InputError(
            "latency= takes a frozen distribution of positive times, such as "
            "stats.lognorm(0.8, scale=2), and no shape= beside it."
        )
    return lambda times: np.asarray(latency.sf(times))


def _fitted_arms(
    model: Any, data: Any, treatment: str | None, values: Any
) -> list[tuple[float, Callable[[Floats], Floats]]]:
    """Each arm's cure fraction, and the survival of its uncured."""
    curves = curves_of(model)
    if data is None:
        raise InputError("With model=, give data=: subjects like those that the trial will enrol.")
    sample, arms, _ = subjects_and_arms(curves, data, treatment, values, None, True, {}, [])
    if treatment is not None and len(arms) != 2:
        raise InputError(f"Choose two of {listing(arms)} with values=[control, treated].")
    grid = np.append(0.0, curves.training.end * np.geomspace(1e-4, 1e3, 400))
    survival = Means(curves, sample, Prediction("survival", grid), treatment, arms).means
    uncured = (survival - survival[:, -1:]) / (1 - survival[:, -1:])

    def arm(k: int) -> tuple[float, Callable[[Floats], Floats]]:
        return survival[k, -1], lambda times: np.interp(times, grid, uncured[k])

    return [arm(0), arm(-1)]


def _arms(
    cures: Floats, uncured: list[Callable[[Floats], Floats]], hazard_ratio: float, delay: float
) -> tuple[Arm, Arm]:
    """The treated follow the control's curve up to the delay, and then fall to their own cure."""

    def control(times: Floats) -> Floats:
        return np.asarray(cures[0] + (1 - cures[0]) * uncured[0](times))

    parting, own = control(np.array(delay)), uncured[1](np.array(delay))
    if parting <= cures[1] or not own > 0:
        raise InputError(
            f"By the delay of {delay:g}, survival has fallen to {percent(float(parting))}, so the "
            f"treated cannot level off at {percent(cures[1])}. Shorten the delay."
        )

    def treated(times: Floats) -> Floats:
        later = np.minimum(uncured[1](times) / own, 1.0) ** hazard_ratio
        return np.where(times < delay, control(times), cures[1] + (parting - cures[1]) * later)

    return Arm(cures[0], control), Arm(cures[1], treated)


def _is_identified(outcome: Outcome) -> bool:
    if outcome.event.all() or not outcome.event.any():
        return False
    follow_up = FollowUp((Cohort(group(outcome)),))
    return Verdict(follow_up.estimate(), follow_up.limits(), follow_up, converged=True).identified
