"""Averaging fitted models: which may be averaged, and with what weights."""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from curemix.arrays import Floats
from curemix.errors import InputError, listing, notify
from curemix.estimators.combined import ModelAverage
from curemix.models.average import AveragedCurves
from curemix.models.curves import FittedCurves
from curemix.models.prediction import curves_of
from curemix.validation.comparison import criteria_table
from curemix.validation.likelihood_ratio import data_difference

_NO_AIC_ADVICE = "Leave it out, or give your own weights=."


def average(models: Any, weights: Mapping[str, float] | ArrayLike | None = None) -> ModelAverage:
    """Average the survival curves of models that were fitted to the same rows.

    The result serves wherever a model predicts: `intervals`, `draws`, `standardise`, `life_years`,
    scores and plots. Each draw comes from one model, so its limits hold the models' disagreement.
    A model that did not converge gets no weight, with a warning.

    Parameters
    ----------
    models : list, dict, or the result of `standard_models` or `compare`
    weights : list or dict, optional
        One for each model, in any unit. By default Akaike's, in proportion to exp(−AIC / 2).

    Returns
    -------
    ModelAverage
        With ``weights``, ``models_`` and ``notes``, the ``predict_`` methods and ``save``.
    """
    named, failed = _named(models), tuple(getattr(models, "failed", ()))
    curves = {name: _curves(name, one) for name, one in named.items()}
    _require_same_data(curves)
    shares = akaike_weights(curves) if weights is None else _own_weights(curves, weights)
    mean = AveragedCurves(curves, shares, failed)
    notify(*mean.left_out())
    return ModelAverage.of(mean)


def akaike_weights(models: Mapping[str, FittedCurves]) -> Floats:
    """Akaike weights, with 0 for a fit that did not converge. The likelihoods must be alike."""
    if not (converged := {name: one for name, one in models.items() if one.converged_}):
        raise InputError("No model converged, so there is nothing to average.")
    table = criteria_table(converged)
    for name, reason in table["why_no_criteria"].items():
        if reason:
            raise InputError(f"Model {name!r} has no AIC, since {reason}. {_NO_AIC_ADVICE}")
    return np.asarray(special.softmax(-table["aic"].reindex(list(models), fill_value=np.inf) / 2))


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        named = {str(name): one for name, one in models.items()}
    elif isinstance(models, Iterable) and not isinstance(models, str):
        named = {f"model {k}": one for k, one in enumerate(models, start=1)}
    else:
        raise InputError(
            "Give a list or a dict of fitted models, or the result of cm.standard_models or "
            f"cm.compare; not a {type(models).__name__}."
        )
    if not named:
        raise InputError("There are no models to average.")
    return named


def _curves(name: str, model: object) -> FittedCurves:
    try:
        curves = curves_of(model)
    except ValueError as error:  # as an unfitted model's is
        raise InputError(f"Cannot average {name!r}. {error}") from None
    refusal = f"Cannot average {name!r}, a {type(model).__name__}. Give its models_."
    curves.require_two_states(refusal)
    if isinstance(curves, AveragedCurves):
        raise InputError(refusal)
    return curves


def _require_same_data(models: Mapping[str, FittedCurves]) -> None:
    (first, own), *others = ((name, one.training) for name, one in models.items())
    for name, other in others:
        fault = data_difference(own, other)
        if (own.background, own.is_relative) != (other.background, other.is_relative):
            fault = "they have different background mortality"
        if fault:
            raise InputError(f"Cannot average {first!r} with {name!r}: {fault}.")


def _own_weights(models: Mapping[str, FittedCurves], weights: Any) -> Floats:
    if isinstance(weights, Mapping | pd.Series):
        given = {str(name): weight for name, weight in weights.items()}
        if odd := sorted(given.keys() ^ models.keys()):
            raise InputError(
                f"weights must name each model ({listing(models)}), and no other. "
                f"Check {listing(odd)}."
            )
        weights = [given[name] for name in models]
    shares = np.asarray(pd.to_numeric(np.ravel(weights), errors="coerce"), dtype=float)
    if len(shares) != len(models) or not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise InputError(
            f"weights must be {len(models)} numbers, one for each model, none below 0 and not all "
            f"0; not {weights!r:.60}."
        )
    failing = np.array([not one.converged_ for one in models.values()])
    if lost := list(compress(models, failing & (shares > 0))):
        raise InputError(f"The fit of {listing(lost)} did not converge, so its weight must be 0.")
    return np.asarray(shares / shares.sum())
