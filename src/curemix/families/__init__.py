"""Parametric distributions of the event times, and what it takes to write one."""

from curemix.families.gompertz import Gompertz
from curemix.families.location_scale import (
    Exponential,
    Gamma,
    GeneralizedGamma,
    LocationScale,
    LogLogistic,
    LogNormal,
    Weibull,
)
from curemix.families.royston_parmar import RoystonParmar
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet
from curemix.likelihood.protocols import Family, Formulas, Natural

__all__ = [
    "Exponential",
    "Family",
    "Formulas",
    "Gamma",
    "GeneralizedGamma",
    "Gompertz",
    "Jet",
    "LocationScale",
    "LogLogistic",
    "LogNormal",
    "Natural",
    "RoystonParmar",
    "Weibull",
    "jet",
]

FAMILIES: dict[str, Family] = {
    "exponential": Exponential(),
    "weibull": Weibull(),
    "lognormal": LogNormal(),
    "loglogistic": LogLogistic(),
    "gamma": Gamma(),
    "gengamma": GeneralizedGamma(),
    "gompertz": Gompertz(),
    "spline": RoystonParmar(),
}
