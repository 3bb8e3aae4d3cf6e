"""Time curemix beside its Python peers, and check that their estimates agree.

Run it with `make benchmarks`. The data are scenario 1, with both covariates in both parts. Times
are CPU seconds on one thread, and curemix's always include standard errors.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

import greenwood
import numpy as np
import splitpopsurv
import surpyval
from scipy.special import logit
from threadpoolctl import threadpool_limits

import curemix as cm

COVARIATES = ["z1", "z2"]
FORMULA = " + ".join(COVARIATES)
REPEATS = 7
BUDGET_SECONDS = 2
# A peer stops at its own tolerance, so estimates agree when within this many standard errors.
AGREEMENT = 0.1

# Every fit returns the coefficients on curemix's scale: incidence, then the latency's slopes.
TERMS = [("incidence", "Intercept")] + [
    (part, name) for part in ("incidence", "latency") for name in COVARIATES
]


def fit_curemix(data, **settings):
    model = cm.CureModel(incidence=FORMULA, latency=FORMULA, **settings)
    return model.fit(data, time="time", event="event").coefficients_


def fit_greenwood(data, nboot):
    fit = greenwood.MixtureCure().fit(
        f"Surv(time, event) ~ {FORMULA}", cure=COVARIATES, data=data, nboot=nboot
    )
    return np.r_[fit.cure_coef_, fit.latency_coef_]


def fit_splitpopsurv(data):
    fit = splitpopsurv.fit_splitpop_weibull(data, "time", "event", COVARIATES, COVARIATES)
    log_hazard_ratios, log_shape, log_odds_of_cure = np.split(fit.params[1:], [2, 3])
    return np.r_[-log_odds_of_cure, -log_hazard_ratios / np.exp(log_shape)]


def fit_surpyval(data):
    fit = surpyval.MixtureCure(surpyval.Weibull).fit(
        x=data["time"], Z=data[COVARIATES], c=1 - data["event"]
    )
    _, _, uncured, *slopes = fit.params
    return np.r_[logit(uncured), slopes[2:], np.negative(slopes[:2])]


@dataclass(frozen=True)
class Case:
    peer: str
    errors: str
    rows: int
    fit: Callable
    baseline: str
    tail: str = "auto"


CASES = [
    Case("greenwood", "none", 10_000, partial(fit_greenwood, nboot=0), "cox"),
    Case("greenwood", "none", 10_000, partial(fit_greenwood, nboot=0), "cox", "zero"),
    Case("greenwood", "100 resamples", 600, partial(fit_greenwood, nboot=100), "cox"),
    Case("splitpopsurv", "included", 100_000, fit_splitpopsurv, "weibull"),
    Case("surpyval", "included", 600, fit_surpyval, "weibull"),
    Case("surpyval", "included", 10_000, fit_surpyval, "weibull"),
]


def best_time(fit, data):
    """The shortest of a few runs, or of one if it is slow, and the result."""
    times = []
    while len(times) < REPEATS and sum(times) < BUDGET_SECONDS:
        start = time.process_time()
        result = fit(data)
        times.append(time.process_time() - start)
    return min(times), result


def main():
    print("| model | rows | peer | its standard errors | peer, s | curemix, s | ratio | gap, SE |")
    print("| --- | ---: | --- | --- | ---: | ---: | ---: | ---: |")
    gaps = []
    for case in CASES:
        data = cm.simulate(1, case.rows, random_state=0)[[*COVARIATES, "time", "event"]]
        theirs, estimates = best_time(case.fit, data)
        options = {"baseline": case.baseline, "tail": case.tail}
        ours, coefficients = best_time(partial(fit_curemix, **options), data)
        if case.baseline == "cox":
            # Our defaults are timed, but the peer's conventions make the estimates comparable.
            coefficients = fit_curemix(data, tail="zero", ties="breslow")
        coefficients = coefficients.loc[TERMS]
        gaps.append(((coefficients["estimate"] - estimates).abs() / coefficients["se"]).max())
        print(
            f"| {case.baseline}, {case.tail} tail | {case.rows:,} "
            f"| {case.peer} {version(case.peer)} | {case.errors} "
            f"| {theirs:.3g} | {ours:.3g} | {theirs / ours:,.1f} | {gaps[-1]:.4f} |",
            flush=True,
        )
    print("\nThe gap is the largest difference between coefficients, in standard errors.")
    if not all(gap <= AGREEMENT for gap in gaps):
        sys.exit(f"The estimates differ by more than {AGREEMENT} standard errors.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
