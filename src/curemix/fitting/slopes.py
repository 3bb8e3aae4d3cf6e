"""The covariates' own coefficients in each part of a model: all but the constants and the shape."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from curemix.arrays import Floats
from curemix.core.curves import Curves
from curemix.incidence.fitted import LinearIncidence
from curemix.latency.parametric import ParametricLatency
from curemix.latency.step import StepLatency


def slopes_of(curves: Curves) -> tuple[Floats, Floats]:
    """Of the incidence (none, unless it is a regression) and of the latency."""
    incidence, latency = curves.incidence.parameters[1:], curves.latency
    if isinstance(latency, StepLatency):
        return incidence, latency.coefficients
    assert isinstance(latency, ParametricLatency)
    return incidence, latency.coefficients[0][1:]


def with_slopes(curves: Curves, slopes: Sequence[Floats]) -> Curves:
    """The same constants and baseline with other slopes, which may be for other columns."""
    incidence, latency = curves.incidence, curves.latency
    if isinstance(incidence, LinearIncidence):
        incidence = replace(incidence, parameters=np.append(incidence.parameters[0], slopes[0]))
    if isinstance(latency, StepLatency):
        return Curves(incidence, replace(latency, coefficients=slopes[1]), curves.structure)
    assert isinstance(latency, ParametricLatency)
    first, *rest = latency.coefficients
    latency = replace(latency, coefficients=(np.append(first[0], slopes[1]), *rest))
    return Curves(incidence, latency, curves.structure)
