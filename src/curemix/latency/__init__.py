"""When the uncured have the event."""

from curemix.core.protocols import Family
from curemix.errors import look_up
from curemix.families.gamma import Gamma, GeneralizedGamma
from curemix.families.gompertz import Gompertz
from curemix.families.location_scale import Exponential, LogLogistic, LogNormal, Weibull
from curemix.families.royston_parmar import RoystonParmar
from curemix.latency.step import StepBaseline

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
BASELINES: dict[str, Family | StepBaseline] = {
    "cox": StepBaseline("hazard"),
    "aft": StepBaseline("time"),
    **FAMILIES,
}


PROPORTIONAL = ("cox", "exponential", "weibull", "gompertz", "spline")


def resolve_baseline(choice: str | Family) -> Family | StepBaseline:
    if isinstance(choice, str) or not hasattr(choice, "cumulative"):
        return look_up("baseline", choice, BASELINES)
    return choice


def baseline_name(baseline: Family | StepBaseline) -> str:
    """The name that users give this baseline, or its class's name if it is their own."""
    for name, known in BASELINES.items():
        if type(known) is type(baseline) and known.ratio == baseline.ratio:
            return name
    return type(baseline).__name__
