"""The normal tail, as a jet: the probit link and the log-normal family share it."""

import numpy as np
from scipy import special

from curemix.arrays import Floats, Values
from curemix.core.jet import Jet

Z95 = float(special.ndtri(0.975))
LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


def log_normal_survival(z: Jet) -> Jet:
    def derivatives() -> tuple[Values, Values]:
        hazard = np.exp(_log_hazard(z.value))
        return -hazard, hazard * (z.value - hazard)

    return z.chain(special.log_ndtr(-z.value), derivatives)


def log_normal_hazard(z: Jet) -> Jet:
    value = _log_hazard(z.value)

    def derivatives() -> tuple[Values, Values]:
        hazard = np.exp(value)
        return hazard - z.value, hazard * (hazard - z.value) - 1

    return z.chain(value, derivatives)


def _log_hazard(z: Floats) -> Floats:
    # erfcx keeps the right tail exact; it overflows on the left, where survival is 1 anyway.
    right = np.log(2 / special.erfcx(np.maximum(z, -10.0) / np.sqrt(2)))
    return np.where(z > -10.0, right, -0.5 * z * z) - LOG_ROOT_TWO_PI
