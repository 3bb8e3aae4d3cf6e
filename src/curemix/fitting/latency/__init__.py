"""When the uncured have the event."""

import re

from curemix.errors import look_up
from curemix.families import FAMILIES
from curemix.families.royston_parmar import SPLINES
from curemix.fitting.latency.aft import RankAft
from curemix.fitting.latency.cox import Cox
from curemix.fitting.latency.parametric import Parametric
from curemix.likelihood.protocols import Baseline, Family

BASELINES: dict[str, Baseline] = {
    baseline.name: baseline for baseline in (Cox(), RankAft(), *map(Parametric, FAMILIES.values()))
}


def resolve_baseline(choice: str | Family | Baseline) -> Baseline:
    if isinstance(choice, Baseline):
        return choice
    if isinstance(choice, str) and choice.startswith("spline-"):
        return Parametric(look_up("baseline", choice, SPLINES))
    if isinstance(choice, str) or not hasattr(choice, "cumulative"):
        return look_up("baseline", choice, BASELINES)
    return Parametric(choice)


def baseline_title(name: str) -> str:
    """A baseline's name for a reader, to whom "spline" might also be the learner."""
    name = re.sub(r"^spline-(\w+)", r"spline (\1 scale)", name)
    return re.sub("^spline", "Royston–Parmar", name)
