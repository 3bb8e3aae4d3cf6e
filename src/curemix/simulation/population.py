"""A population with known truth, and how its subjects are drawn and followed."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.errors import InputError, listing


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
