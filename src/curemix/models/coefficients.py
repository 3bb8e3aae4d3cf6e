"""Estimates on the user's scale, with their intervals."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools, Floats
from curemix.data.encoding import Encoder, Encoding
from curemix.data.formulas.design import FormulaDesign
from curemix.data.subjects import critical_value
from curemix.display import ratio, with_interval
from curemix.fitting.result import Fit, ParameterUncertainty
from curemix.likelihood.curves import Curves
from curemix.likelihood.jet import Jet

JUMP = "log(H at time 0)"


@dataclass(frozen=True)
class _Predictor:
    """Where one linear predictor sits in `Curves.parameters`, and how its terms are shown."""

    part: str
    start: int
    encoding: Encoding | None
    constant: bool = True
    name: str = ""  # of a family's later predictor

    @property
    def slopes(self) -> slice:
        count = len(self.encoding.scale) if self.encoding else 0
        return slice(self.start + self.constant, self.start + self.constant + count)

    def at_zero(self, size: int) -> Floats:
        """The gradient of the predictor where every covariate is 0 on the user's scale."""
        gradient = np.zeros(size)
        gradient[self.start] = 1
        if self.encoding:
            gradient[self.slopes] = -self.encoding.centre / self.encoding.scale
        return gradient


def _predictors(curves: Curves, encoder: Encoder) -> list[_Predictor]:
    found = []
    if curves.incidence.is_linear:
        found.append(_Predictor("incidence", 0, encoder.incidence))
    start = len(curves.incidence.parameters)
    if curves.latency.baseline.is_learned:
        return found
    if not curves.latency.predictors:
        return [*found, _Predictor("latency", start, encoder.latency, constant=False)]
    for name, k, constant in curves.latency.layout:
        encoding = encoder.parts[k] if k else None
        found.append(_Predictor("latency", start, encoding, constant, "" if k == 1 else name))
        start = found[-1].slopes.stop
    return found


def coefficient_index(curves: Curves, encoder: Encoder, *, every: bool = False) -> pd.MultiIndex:
    """With ``every``, the constant of each of a family's later predictors has a row too."""
    labels = []
    for one in _predictors(curves, encoder):
        if one.constant and (every or not one.name):
            labels.append((one.part, one.name or "Intercept"))
        names = one.encoding.design.names if one.encoding else ()
        labels += [(one.part, f"{one.name}: {name}" if one.name else name) for name in names]
    # As from_tuples, which would take a fifteenth of a small fit's time.
    columns = np.array(labels, dtype=object).reshape(-1, 2).T
    levels, codes = zip(*(np.unique(one, return_inverse=True) for one in columns), strict=True)
    return pd.MultiIndex(list(levels), list(codes), names=["part", "term"], verify_integrity=False)


def to_user_scale(
    curves: Curves, encoder: Encoder, values: Floats, *, every: bool = False
) -> Floats:
    """Map parameters, along the first axis, to the rows of `coefficient_index`."""
    rows = [values[:0]]
    for one in _predictors(curves, encoder):
        if one.constant and (every or not one.name):
            rows.append((one.at_zero(len(values)) @ values)[None])
        if one.encoding:
            rows.append((values[one.slopes].T / one.encoding.scale).T)
    return np.concatenate(rows)


def parameter_map(curves: Curves, encoder: Encoder) -> tuple[pd.MultiIndex, Floats]:
    """Every free parameter but a step baseline's, and the matrix that gives them from the fit's."""
    index, each = coefficient_index(curves, encoder, every=True), np.eye(len(curves.parameters))
    rows = to_user_scale(curves, encoder, each, every=True)
    if curves.latency.predictors and curves.latency.rounding.instant:
        return index.insert(len(index), ("latency", JUMP)), np.vstack([rows, each[-1]])
    return index, rows


def covariance_table(fit: Fit, encoder: Encoder) -> pd.DataFrame | None:
    if fit.uncertainty.covariance is None:
        return None
    index, gradients = parameter_map(fit.curves, encoder)
    matrix = gradients @ fit.uncertainty.covariance @ gradients.T
    matrix, unbounded = (matrix + matrix.T) / 2, fit.uncertainty.unbounded(gradients)
    matrix[unbounded] = matrix[:, unbounded] = np.nan
    matrix[unbounded, unbounded] = np.inf
    return pd.DataFrame(matrix, index, index)


def wald_p_value(z: Floats, clusters: int) -> Floats:
    """Two-sided. With clusters it is from Student's t distribution."""
    tail = special.stdtr(clusters - 1, -np.abs(z)) if clusters else special.ndtr(-np.abs(z))
    return np.asarray(2 * tail)


def wald_table(estimates: Floats, errors: Floats, index: pd.Index, clusters: int) -> pd.DataFrame:
    """Estimates with 95% intervals. An infinite error gives no finite limit and no p-value."""
    with np.errstate(all="ignore"):
        reach = critical_value(0.95, clusters) * errors
        p = np.where(np.isfinite(errors), wald_p_value(estimates / errors, clusters), np.nan)
        columns = [estimates, errors, estimates - reach, estimates + reach, p]
    names = ["estimate", "se", "lower", "upper", "p"]
    return pd.DataFrame(np.column_stack(columns), index=index, columns=names)


def coefficient_table(fit: Fit, encoder: Encoder) -> pd.DataFrame:
    curves, uncertainty = fit.curves, fit.uncertainty
    estimates = to_user_scale(curves, encoder, curves.parameters)
    errors = np.full(len(estimates), np.nan)
    if uncertainty.covariance is not None:
        gradients = to_user_scale(curves, encoder, np.eye(len(curves.parameters)))
        errors = uncertainty.standard_errors(gradients)
    elif uncertainty.flat.size:
        errors[_unbounded(fit, encoder)] = np.inf
    return wald_table(estimates, errors, coefficient_index(curves, encoder), fit.clusters)


def terms_with_ratios(design: FormulaDesign, without: Collection[str] = ()) -> list[str]:
    """The coefficients whose exponential means something: not those of a curve's basis."""
    return [
        design.names[position]
        for term in design.terms
        if not any(design.factors[k].curve for block in term.blocks for k, _ in block)
        and not any(column in without for column in term.columns)
        for position in term.positions
    ]


def written_ratios(logs: pd.DataFrame) -> list[str]:
    """The exponential of each estimate, with its interval."""
    with np.errstate(over="ignore"):
        rows = np.exp(logs[["estimate", "lower", "upper"]].to_numpy())
    return [with_interval(row, ratio) for row in rows]


def _unbounded(fit: Fit, encoder: Encoder) -> Bools:
    """Which coefficients move along a flat direction, among tens of thousands if need be."""
    curves, flat = fit.curves, fit.uncertainty.flat
    found = []
    for one in _predictors(curves, encoder):
        if one.constant and not one.name:
            found.append(fit.uncertainty.unbounded(one.at_zero(len(flat))[None]))
        # A slope's gradient picks out one parameter, and so one row of the directions.
        found.append(ParameterUncertainty(None, flat[one.slopes, None]).unbounded(np.ones(1)))
    return np.concatenate(found)


def _family_jets(fit: Fit, encoder: Encoder) -> tuple[list[Jet], Floats]:
    """A family's predictors with every covariate at 0, and the gradient of each."""
    parameters = fit.curves.parameters
    own = [one for one in _predictors(fit.curves, encoder) if one.part == "latency"]
    gradients = np.array([one.at_zero(len(parameters)) for one in own if one.constant])
    return [Jet.variable(value, k) for k, value in enumerate(gradients @ parameters)], gradients


def family_table(fit: Fit, encoder: Encoder) -> pd.DataFrame | None:
    """A parametric family's parameters as flexsurv names them, with every covariate at 0."""
    if not (latency := fit.curves.latency).predictors or latency.baseline.effect_knots:
        return None
    predictors, gradients = _family_jets(fit, encoder)
    with np.errstate(all="ignore"):
        natural = latency.natural(predictors)
        jets, names = [one.estimate for one in natural], pd.Index([one.name for one in natural])
        slopes = [[jet.first.get(k, 0.0) for k in range(len(gradients))] for jet in jets]
        errors = fit.uncertainty.standard_errors(np.array(slopes, dtype=float) @ gradients)
        table = wald_table(np.array([jet.value for jet in jets]), errors, names, fit.clusters)
        logged, limits = [one.name for one in natural if one.logged], ["estimate", "lower", "upper"]
        table.loc[logged, limits] = np.exp(table.loc[logged, limits])
    table.loc[logged, "se"] *= table.loc[logged, "estimate"]
    return table.drop(columns="p").rename_axis("parameter")


def draws_table(fit: Fit, encoder: Encoder, draws: Sequence[Curves]) -> pd.DataFrame:
    """A row for each draw: its coefficients, and then any family's parameters."""
    values = [to_user_scale(one, encoder, one.parameters) for one in draws]
    table = pd.DataFrame(np.array(values), columns=coefficient_index(fit.curves, encoder))
    if (latency := draws[0].latency).predictors:
        at_zero = _family_jets(fit, encoder)[1] @ np.array([one.parameters for one in draws]).T
        with np.errstate(all="ignore"):
            for name, jet, logged in latency.natural(list(map(Jet, at_zero))):
                table["family", name] = np.exp(jet.value) if logged else jet.value
    return table


def weibull_hazard_ratios(fit: Fit, encoder: Encoder) -> pd.DataFrame | None:
    """Log hazard ratios, for a family whose time ratios are also those. None for any other."""
    baseline = fit.curves.latency.baseline
    # Covariates on the shape make the hazards no longer proportional.
    if baseline.ratio != "time" or not baseline.is_proportional or len(encoder.shape.scale):
        return None
    predictors, gradients = _family_jets(fit, encoder)
    location = next(one for one in _predictors(fit.curves, encoder) if one.part == "latency")
    parameters, scale = fit.curves.parameters, encoder.latency.scale
    log_shape = baseline.log_precision(predictors)
    errors = np.full(len(scale), np.nan)
    with np.errstate(all="ignore"):  # on a boundary the shape is infinite
        shape = np.exp(log_shape.value)
        estimates = -shape * parameters[location.slopes] / scale
        if fit.uncertainty.covariance is not None:
            slopes = np.outer(estimates, gradients[-1] * bool(log_shape.first))
            slopes[:, location.slopes] -= np.diag(shape / scale)
            errors = fit.uncertainty.standard_errors(slopes)
    return wald_table(estimates, errors, pd.Index(encoder.latency.design.names), fit.clusters)


def boundary_terms(fit: Fit, encoder: Encoder) -> tuple[str, ...]:
    """Name each term whose best value is at infinity, or that the data do not determine."""
    if not fit.uncertainty.flat.size:
        return ()
    table = coefficient_table(fit, encoder)
    names = [f"{part} {term}" for part, term in table.index[np.isinf(table["se"])]]
    if predictors := fit.curves.latency.predictors:
        unbounded = fit.uncertainty.unbounded(_family_jets(fit, encoder)[1])
        names += [f"latency {name}" for name in compress(predictors[1:], unbounded[1:])]
    return tuple(names)
