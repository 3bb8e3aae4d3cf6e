"""How the cure fraction moves with the tail, the family, the follow-up and the starting values."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from curemix.core.protocols import Tail
from curemix.data.encoding import Encoder
from curemix.data.spells import cut_short, timing_columns, with_columns, without_shape
from curemix.diagnosis.plateau import effective_end
from curemix.diagnosis.side_fits import TOLERANCE, events, side_fit
from curemix.fitting.newton import maximise
from curemix.fitting.problem import Problem
from curemix.fitting.regression import fit_regression, measure_uncertainty
from curemix.fitting.result import Fit
from curemix.fitting.search import Solution
from curemix.fitting.starts import random_points
from curemix.latency import BASELINES, FAMILIES

_SHARES_OF_FOLLOW_UP = (1.0, 0.8, 0.6, 0.4)
_STARTS = 5
_TAILS: tuple[Tail, ...] = ("zero", "exponential")


def sensitivity(problem: Problem) -> pd.DataFrame:
    """The model under each tail and family. Only the families' AICs can be compared.

    Covariates on the shape stay, in every baseline that has one.
    """
    free = replace(problem, tail="auto", hold=None, prior=None)
    forms = {}
    if problem.external is None and all(map(BASELINES["cox"].takes, problem.outcome.special)):
        cox = free if problem.baseline.strata else replace(free, baseline=BASELINES["cox"])
        forms = {f"cox, {tail} tail": replace(cox, tail=tail) for tail in _TAILS}
    if problem.baseline.strata:  # a family's own baseline is its own location and shape
        columns = np.hstack(timing_columns(problem.covariates))
        free = replace(free, covariates=with_columns(problem.covariates, latency=columns))
    forms |= {name: replace(free, baseline=BASELINES[name]).with_tail("auto") for name in FAMILIES}
    shapeless = without_shape(free.covariates)
    rows = {}
    for name, form in forms.items():
        fit = side_fit(form if form.baseline.has_shape else replace(form, covariates=shapeless))
        aic = np.nan
        if fit is not None and fit.converged and form.baseline.has_density:
            aic = 2 * (len(fit.curves.parameters) - fit.log_likelihood)
        rows[name] = {**_outline(fit), "aic": aic}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("latency")
    table.insert(2, "delta_aic", table["aic"] - table.pop("aic").min())
    return table


def shortened(problem: Problem) -> pd.DataFrame:
    """The same model, had follow-up ended earlier. A prior would hide any drift."""
    rows, end, problem = [], effective_end(problem.outcome), replace(problem, prior=None)
    for share in _SHARES_OF_FOLLOW_UP:
        cut, some = float(problem.outcome.end.max()), problem
        if share < 1:
            cut = share * end
            outcome, covariates = cut_short(problem.outcome, problem.covariates, cut)
            some = replace(problem, outcome=outcome, covariates=covariates)
            if some.outcome.entry is not None:
                some = some.take(some.outcome.entry < cut)
        outline = _outline(side_fit(some))
        del outline["log_likelihood"]
        rows.append({"follow_up": cut, "events": round(events(some.outcome)), **outline})
    return pd.DataFrame(rows)


def starts(own: Solution | None) -> pd.DataFrame:
    """Where the search ends from scattered starting values; the first row is the fit itself."""
    fits = [own]
    if own is not None:
        surface = own.surface
        points = islice(random_points(surface, np.random.default_rng(0)), _STARTS)
        fits += [Solution(surface, maximise(surface, point, TOLERANCE)) for point in points]
    found = (fit_regression(one.surface.problem, one, quick=True) if one else None for one in fits)
    return pd.DataFrame(map(_outline, found)).rename_axis("start")


def correlations(own: Solution | None, encoder: Encoder) -> pd.DataFrame:
    """Between the estimates, with covariates centred. NaN for one that is unbounded."""
    uncertainty = None if own is None else measure_uncertainty(own, covariance=True)
    if own is None or uncertainty is None or uncertainty.covariance is None:
        return pd.DataFrame()
    latency, size = own.curves.latency, own.surface.size
    constants = [["incidence Intercept"], []]
    if latency.predictors:
        constants[1:] = [[f"latency {name}"] for name in latency.predictors]
        if own.surface.problem.outcome.rounding.instant:
            constants.append(["latency log(H at 0)"])
    names = []
    for k, (constant, part) in enumerate(zip(constants, own.surface.slices, strict=True)):
        names += constant
        if part.stop - part.start > len(constant):
            design = encoder.parts[k].design
            names += [f"{design.part} {name}" for name in design.names]
    errors = uncertainty.standard_errors(np.eye(size, len(uncertainty.covariance)))
    errors[~np.isfinite(errors) | (errors == 0)] = np.nan
    values = uncertainty.covariance[:size, :size] / np.outer(errors, errors)
    return pd.DataFrame(values, index=names, columns=names)


def _outline(fit: Fit | None) -> dict[str, float]:
    if fit is None or not np.isfinite(fit.log_likelihood):
        return {"cure_fraction": np.nan, "log_likelihood": np.nan, "converged": False}
    return {
        "cure_fraction": fit.cure_fraction,
        "log_likelihood": fit.log_likelihood,
        "converged": bool(fit.converged),
    }
