"""The checks that a cure fraction must all pass to be called identified, each with its reason."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from curemix.display import percent

# Twice the log-likelihood at which a one-sided account is rejected at the 5% level.
REJECTED = 2.71
MOST_TO_COME = 0.10
MOST_LATE = 0.08
MOST_DISAGREEMENT = 0.10
WIDEST_INTERVAL = 0.30
# Its tail may run almost level, which is a plateau by another name, so it is no witness.
NO_WITNESS = "spline"
# These ask about the data. The other checks ask about the model.
OF_FOLLOW_UP = ("some are cured", "few events to come", "events have died down")
_AGREEMENT = ", and the curves that fit the data agree on its level."


class Check(NamedTuple):
    check: str
    passed: bool
    reason: str


def some_are_cured(rivals: pd.DataFrame) -> Check:
    name, shortfalls = OF_FOLLOW_UP[0], rivals["no_cure"].dropna()
    if shortfalls.empty:
        return Check(name, False, "No family could be fitted, so nothing shows that any are cured.")
    family, shortfall = shortfalls.idxmin(), shortfalls.min()
    figures = f"by {shortfall:.1f} in twice the log-likelihood, where {REJECTED} is needed"
    if shortfall > REJECTED:
        reason = f"Every curve with nobody cured fits worse, even the best ({family}): {figures}."
        return Check(name, True, reason)
    reason = f"A {family} curve with nobody cured fits about as well: it falls short {figures}."
    return Check(name, False, reason)


def few_to_come(rivals: pd.DataFrame, start: float, end: float) -> Check:
    name, fitted = OF_FOLLOW_UP[1], rivals.dropna(subset=["free", "still_to_come"])
    if fitted.empty:
        return Check(name, False, "No family could be fitted, so the events to come are unknown.")
    share = _by_fit(fitted["still_to_come"], fitted["free"])
    ruled_out = fitted["short"].min() > REJECTED
    reason = (
        f"By the curves, weighted by their fit, {percent(share)} of the uncured are still "
        f"event-free when follow-up runs out, at time {end:.4g}"
    )
    if share > MOST_TO_COME:
        return Check(name, False, f"{reason}; at most {MOST_TO_COME:.0%} should be.")
    rest = "and the data rule out" if ruled_out else "but the data cannot rule out"
    whose = f" of those who reach time {start:.4g}" * bool(start)
    return Check(name, bool(ruled_out), f"{reason}, {rest} as many as a third{whose}.")


def died_down(start: float, count: int, share: float, end: float) -> Check:
    # With few left at risk, one event makes a large step and shows nothing.
    passed = share <= MOST_LATE or count < 2
    reason = (
        f"Events {'have died down' if passed else 'are still coming'}: the last stretch of "
        f"follow-up, times {start:.4g} to {end:.4g}, has {count:,} "
        f"event{'s' * (count != 1)}"
    )
    size = f", and {percent(share)} of the fall in Kaplan–Meier" * (count > 1)
    limit = f", where at most {MOST_LATE:.0%} should be" * (not passed)
    return Check(OF_FOLLOW_UP[2], passed, f"{reason}{size}{limit}.")


def families_agree(cure: float, families: pd.DataFrame, shortfall: str) -> Check:
    name, table = "families agree", families.drop(NO_WITNESS, errors="ignore")
    table = table.dropna(subset=["cure_fraction", shortfall])
    if table.empty:
        return Check(name, False, "No other family could be fitted to compare the model with.")
    shortfalls = table[shortfall]
    others = _by_fit(table["cure_fraction"], shortfalls)
    passed = abs(cure - others) <= MOST_DISAGREEMENT
    curves = "latency families" if shortfall == "delta_aic" else "curves for the later events"
    reason = (
        f"This model gives {percent(cure)} cured, {'and' if passed else 'but'} the {curves}, "
        f"weighted by their fit, give {percent(others)} ({shortfalls.idxmin()} fits best)."
    )
    return Check(name, passed, reason)


def sharp_profile(cure: float, lower: float, upper: float) -> Check:
    name = "sharp profile"
    if np.isnan(lower):
        return Check(name, False, "The profile likelihood could not be computed.")
    faults = {
        "which includes no cure at all": lower == 0,
        "which is too wide to rely on": upper - lower > WIDEST_INTERVAL,
        "far from this fit, so the likelihood has another peak": (
            max(lower - cure, cure - upper) > MOST_DISAGREEMENT
        ),
    }
    found = [fault for fault, is_found in faults.items() if is_found][:1]
    reason = f"The profile likelihood allows {percent(lower)} to {percent(upper)} cured"
    return Check(name, not found, ", ".join([reason, *found]) + ".")


def one_optimum(converged: bool, starts: pd.DataFrame) -> Check:
    name, own = "one optimum", starts.iloc[0]
    if not converged:
        return Check(name, False, "The fit did not converge.")
    as_good = starts[starts["log_likelihood"] > own["log_likelihood"] - REJECTED / 2]
    distances = (as_good["cure_fraction"] - own["cure_fraction"]).abs()
    if distances.max() > MOST_DISAGREEMENT:
        other = percent(as_good["cure_fraction"][distances.idxmax()])
        reason = f"Other starting values lead to {other} cured, and fit about as well or better."
        return Check(name, False, reason)
    return Check(
        name, True, "No other starting value finds as good a fit that tells another story."
    )


def conclude(
    checks: list[Check],
    cure: float,
    survival: float,
    end: float,
    sensitivity: pd.DataFrame,
    *,
    relative: bool = False,
) -> str:
    curve = "relative survival" if relative else "survival"
    failed = {check.check for check in checks if not check.passed}
    if not failed:
        return (
            f"The cure fraction of {percent(cure)} is identified: follow-up is long enough to "
            f"show a plateau{_dissent(cure, sensitivity) or _AGREEMENT}"
        )
    if failed & set(OF_FOLLOW_UP):
        return (
            f"The cure fraction of {percent(cure)} is not identified: these data cannot tell cure "
            f"from events that are still to come, so it rests on the assumed tail. Report {curve} "
            f"during follow-up instead ({percent(survival)} at its end, time {end:.4g})."
        )
    return (
        f"The cure fraction of {percent(cure)} is not identified by this model, although {curve} "
        "as a whole levels off. Try another latency or fewer covariates, and report the range."
    )


def _dissent(cure: float, sensitivity: pd.DataFrame) -> str:
    """What to add to a verdict of "identified" if the family that fits best is far from it."""
    families = sensitivity.drop(NO_WITNESS).dropna(subset="delta_aic").nsmallest(1, "delta_aic")
    for family, other in families["cure_fraction"].items():
        if abs(other - cure) > MOST_DISAGREEMENT:
            return (
                f". Yet the {family} latency, which fits all the events best, gives "
                f"{percent(other)}. Early events weigh most in that fit, but report both figures."
            )
    return ""


def _by_fit(values: "pd.Series[float]", shortfalls: "pd.Series[float]") -> float:
    """The mean under Akaike weights, so that a near tie between families decides nothing."""
    return float(np.average(values, weights=np.exp((shortfalls.min() - shortfalls) / 2)))
