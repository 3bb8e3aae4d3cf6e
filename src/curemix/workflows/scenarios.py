"""Simulated populations with known truth: the paper's, some like real trials, and a user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from curemix.arrays import Floats
from curemix.errors import InputError, listing, look_up, whole_number

# More rows would take several gigabytes, and are taken for a slip of the keyboard.
MOST_SIMULATED_ROWS = 20_000_000


@dataclass(frozen=True)
class Censoring:
    """How long a trial follows its subjects.

    Parameters
    ----------
    accrual : float
        Subjects enter evenly over this span of time.
    follow_up : float
        The trial ends this long after accrual does.
    dropout : float
        The constant rate of loss to follow-up, per unit of time.
    """

    accrual: float = 0.0
    follow_up: float = 0.0
    dropout: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")
        if self.accrual + self.follow_up == 0:
            raise InputError("Nobody is followed: give accrual or follow_up a positive length.")

    def __call__(self, rng: np.random.Generator, n: int) -> Floats:
        """Draw the times at which `n` subjects are last seen."""
        trial_ends = self.follow_up + self.accrual * rng.random(n)
        # Drawn even when unused, so that two plans with one seed follow the same subjects.
        lost = rng.standard_exponential(n)
        return np.minimum(trial_ends, lost / self.dropout) if self.dropout else trial_ends


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A mixture cure population, and the model to fit to it in a study.

    The uncured have Weibull times, with survival ``exp(-rate * t ** shape)``.

    Parameters
    ----------
    covariates : callable
        Takes a NumPy ``Generator`` and a number of rows, and returns a DataFrame.
    uncured : callable
        Takes the covariates, and returns each row's probability of being uncured.
    rate : callable
        Takes the covariates, and returns each row's rate; rates are proportional to hazards.
    shape : float
        1 for a constant hazard, less for a falling one, more for a rising one.
    censoring : Censoring or callable
        A callable takes a ``Generator`` and a number of rows, and returns censoring times.
    incidence, latency : str
        The formulas that a study fits.
    baseline : str
        The baseline that a study fits.
    """

    covariates: Callable[[np.random.Generator, int], pd.DataFrame]
    uncured: Callable[[pd.DataFrame], ArrayLike]
    rate: Callable[[pd.DataFrame], ArrayLike]
    shape: float = 1.0
    censoring: Callable[[np.random.Generator, int], ArrayLike]
    incidence: str = "1"
    latency: str = "1"
    baseline: str = "cox"

    def __post_init__(self) -> None:
        for name in ("covariates", "uncured", "rate", "censoring"):
            if not callable(getattr(self, name)):
                raise InputError(f"{name} must be a function, not {getattr(self, name)!r}.")
        if not (isinstance(self.shape, Real) and 0 < float(self.shape) < np.inf):
            raise InputError(f"shape must be a positive number, not {self.shape!r}.")

    def draw(self, rng: np.random.Generator, n: int) -> pd.DataFrame:
        """Draw `n` subjects: their covariates, what a trial observes of them, and the truth."""
        z = self.covariates(rng, n)
        if not isinstance(z, pd.DataFrame) or len(z) != n:
            raise InputError(f"covariates must return a DataFrame of {n:,} rows.")
        pi = _by_row("uncured", self.uncured(z), n, most=1)
        rate = _by_row("rate", self.rate(z), n)
        uncured = rng.random(n) < pi
        with np.errstate(divide="ignore", over="ignore"):  # A rate of 0 puts the event at infinity.
            event_time = (rng.standard_exponential(n) / rate) ** (1 / self.shape)
        last_seen = _by_row("censoring", self.censoring(rng, n), n)
        event = uncured & (event_time < last_seen)
        time = np.where(event, event_time, last_seen)
        survival_uncured = np.exp(-rate * time**self.shape)
        added = {
            "time": time,
            "event": event.astype(int),
            "true_pi": pi,
            "true_uncured": uncured.astype(int),
            "true_survival_uncured": survival_uncured,
            "true_survival": 1 - pi + pi * survival_uncured,
        }
        if taken := [name for name in added if name in z]:
            raise InputError(f"Rename the covariate {listing(taken)}: the result uses that name.")
        return z.assign(**added)


def _by_row(name: str, values: ArrayLike, n: int, most: float = np.inf) -> Floats:
    """Check what a user's function returned, and spread a single number over the rows."""
    try:
        numbers = np.broadcast_to(np.asarray(values, dtype=float), n).copy()
    except (TypeError, ValueError):
        raise InputError(f"{name} must return one number, or one for each of {n:,} rows.") from None
    wrong = ~(np.isfinite(numbers) & (numbers >= 0) & (numbers <= most))
    if wrong.any():
        allowed = "finite numbers, 0 or more" if most == np.inf else f"numbers from 0 to {most}"
        row = wrong.argmax()
        raise InputError(f"{name} must return {allowed}, but gave {numbers[row]:g} for row {row}.")
    return numbers


def _names(count: int) -> list[str]:
    return [f"z{k}" for k in range(1, count + 1)]


def _formula(count: int) -> str:
    return " + ".join(_names(count))


def _normal(rng: np.random.Generator, n: int, count: int) -> pd.DataFrame:
    return pd.DataFrame(rng.standard_normal((n, count)), columns=_names(count))


def _correlated(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Ten standard normal columns, with correlation 0.8 ** |i - j|."""
    z = rng.standard_normal((n, 10))
    for k in range(1, 10):
        z[:, k] = 0.8 * z[:, k - 1] + 0.6 * z[:, k]
    return pd.DataFrame(z, columns=_names(10))


def _four_binary_six_normal(rng: np.random.Generator, n: int) -> pd.DataFrame:
    z = _normal(rng, n, 10)
    z[_names(4)] = rng.binomial(1, [0.5, 0.3, 0.5, 0.7], (n, 4))
    return z


def _patients(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Treatment, age, a skewed marker, sex, and a standardised score."""
    treatment, age = rng.binomial(1, 0.5, n), rng.normal(60, 10, n).round()
    marker, sex, score = rng.lognormal(0, 0.7, n), rng.binomial(1, 0.4, n), rng.standard_normal(n)
    return pd.DataFrame({"z1": treatment, "z2": age, "z3": marker, "z4": sex, "z5": score})


def _patients_by_stage_and_site(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Treatment, age, stage and site."""
    stage = pd.Categorical.from_codes(rng.integers(4, size=n), pd.Index(["I", "II", "III", "IV"]))
    site = pd.Categorical.from_codes(rng.integers(5, size=n), pd.Index(list("ABCDE")))
    return _patients(rng, n)[["z1", "z2"]].assign(z3=stage, z4=site)


def _nonlinear_incidence(z: pd.DataFrame, constant: float) -> Floats:
    """The probability of being uncured in the paper's scenarios 3 and 4."""
    z1, z2, z3, z4, z5, z6, z7, z8, z9, z10 = z.to_numpy(dtype=float).T
    index: Floats = (
        -0.8 * z1 * z2
        + 1.1 * z2 * z4
        + 0.5 * z3
        + 0.2 * z7**2
        - 1.3 * np.sin(z5 * z6)
        + 1.9 * np.cos(z7 * z8)
        - 1.5 * np.exp(z5 * z6 * z7)
        - 1.6 * z7 * z8 * z9 * z10
        + 0.8 * z6 * z7 * z8**2 * z9**2
        + 1.8 * np.cos(z5 * z6 * z7 * z8 * z9)
        + 1.2 * np.sqrt(np.abs(z6 * z7 * z8 * z9 * z10))
        + constant
    )
    with np.errstate(over="ignore"):  # The limit, a probability of 0, is right.
        return np.exp(-np.exp(index))


def _by_stage_and_site(z: pd.DataFrame) -> ArrayLike:
    """Risk rises unevenly with stage, and the treatment works in the late stages alone."""
    stage, site = z["z3"].cat.codes, z["z4"].cat.codes
    by_stage, by_site = np.array([-1.4, -0.9, 0.8, 1.6]), np.array([0, 0.3, -0.3, 0, 0.6])
    return np.asarray(expit(by_stage[stage] + by_site[site] - 1.2 * z["z1"] * (stage >= 2)))


def _log_linear(*slopes: float, base: float = 1.0) -> Callable[[pd.DataFrame], Floats]:
    """A rate that is log-linear in the first covariates."""
    return lambda z: base * np.exp(z[_names(len(slopes))].to_numpy(dtype=float) @ slopes)


# The latency's coefficients in the paper's scenarios 1 and 2, in 3, and in 4.
_SLOPES_2 = (1, 0.5)
_SLOPES_3 = (1.5, 0.5, 1.3, -0.6, -1.4)
_SLOPES_4 = (-0.8, 1.5, 0.5, 1.3, -0.6, -1.4, -0.5, -0.8, 0.5, 1.8)

_LINEAR = Scenario(
    covariates=partial(_normal, count=2),
    uncured=lambda z: expit(0.3 - 5 * z["z1"] - 3 * z["z2"]),
    rate=_log_linear(*_SLOPES_2),
    shape=0.5,
    censoring=Censoring(accrual=20),
    incidence=_formula(2),
    latency=_formula(2),
)
_CROSSED = replace(_LINEAR, uncured=lambda z: expit(0.3 - 15 * z["z1"] * z["z2"]))
_CORRELATED = Scenario(
    covariates=_correlated,
    uncured=partial(_nonlinear_incidence, constant=-1.2),
    rate=_log_linear(*_SLOPES_3),
    shape=0.2,
    censoring=Censoring(accrual=20),
    incidence=_formula(10),
    latency=_formula(5),
)
_MIXED = replace(
    _CORRELATED,
    covariates=_four_binary_six_normal,
    uncured=partial(_nonlinear_incidence, constant=-2.4),
    rate=_log_linear(*_SLOPES_4),
    latency=_formula(10),
)
_TRIAL = Scenario(
    covariates=_patients,
    uncured=lambda z: 0.55,
    rate=lambda z: 0.5 * np.exp(-0.3 * z["z1"] + 0.01 * (z["z2"] - 60)),
    shape=1.2,
    censoring=Censoring(accrual=4, follow_up=5, dropout=0.02),
    incidence=_formula(5),
    latency=_formula(2),
)

SCENARIOS: dict[str, Scenario] = {
    "1": _LINEAR,
    "2": _CROSSED,
    "3": _CORRELATED,
    "4": _MIXED,
    "2-aft": replace(_CROSSED, rate=_log_linear(*_SLOPES_2, base=0.5), shape=1, baseline="aft"),
    "3-aft": replace(_CORRELATED, rate=_log_linear(*_SLOPES_3, base=0.2), shape=1, baseline="aft"),
    "4-aft": replace(_MIXED, rate=_log_linear(*_SLOPES_4, base=0.2), shape=1, baseline="aft"),
    "none": _TRIAL,
    "weak": replace(
        _TRIAL,
        uncured=lambda z: expit(0.2 - 0.5 * z["z1"] + 0.02 * (z["z2"] - 60) + 0.25 * z["z3"]),
    ),
    "threshold": replace(
        _TRIAL,
        uncured=lambda z: expit(-0.6 - 0.5 * z["z1"] + 1.2 * (z["z2"] > 65) + 2 * (z["z3"] > 1.5)),
    ),
    "categories": replace(
        _TRIAL,
        covariates=_patients_by_stage_and_site,
        uncured=_by_stage_and_site,
        incidence=_formula(4),
    ),
    "noise": replace(_CROSSED, covariates=partial(_normal, count=10), incidence=_formula(10)),
}


def as_scenario(given: object) -> Scenario:
    """A scenario, or the built-in one of this name."""
    return given if isinstance(given, Scenario) else look_up("scenario", str(given), SCENARIOS)


def simulate(
    scenario: int | str | Scenario = 2,
    n: int = 900,
    random_state: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Draw right-censored data from a cure model, with the truth attached.

    Parameters
    ----------
    scenario : int, str or Scenario
        The paper's 1, 2, 3 or 4; its ``"2-aft"``, ``"3-aft"`` or ``"4-aft"``; ``"none"``,
        ``"weak"``, ``"threshold"``, ``"categories"`` or ``"noise"``; or your own.
    n : int
        The number of rows, up to 20 million.
    random_state : int, numpy.random.Generator or None
        The same seed gives the same data.

    Returns
    -------
    pandas.DataFrame
        The covariates, ``time`` and ``event``. Then the truth: ``true_pi``, the probability of
        being uncured; ``true_uncured``, the 0/1 status; and ``true_survival_uncured`` and
        ``true_survival``, at the row's own time.
    """
    scenario, n = as_scenario(scenario), whole_number("n", n, 1, MOST_SIMULATED_ROWS)
    if not (random_state is None or isinstance(random_state, np.random.Generator)):
        random_state = whole_number("random_state", random_state, 0)
    return scenario.draw(np.random.default_rng(random_state), n)


def own_trial(
    censoring: Censoring,
    cure: float,
    treated_cure: float | None = None,
    median: float = 1.0,
    weibull_shape: float = 1.0,
) -> Scenario:
    """A trial of one arm or two, from its cure fractions and the median time of the uncured."""
    if not (0 < median < np.inf and 0 < weibull_shape <= 20):
        raise InputError("--median must be above 0, and --weibull-shape above 0 and at most 20.")

    def covariates(_: np.random.Generator, n: int) -> pd.DataFrame:
        arms = {} if treated_cure is None else {"treatment": np.arange(n) % 2}
        return pd.DataFrame(arms, index=range(n))

    return Scenario(
        covariates=covariates,
        uncured=lambda z: 1 - np.where(z.get("treatment", 0), treated_cure or 0, cure),
        rate=lambda _: np.log(2) / median**weibull_shape,
        shape=weibull_shape,
        censoring=censoring,
    )
