"""The covariates' own coefficients in each part of a model."""

from curemix.arrays import Floats
from curemix.core.curves import Curves

with_slopes = Curves.with_slopes


def slopes_of(curves: Curves) -> tuple[Floats, Floats]:
    return curves.slopes
