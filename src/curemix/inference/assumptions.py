"""What a user states about the years after a trial, checked against the model and the trial."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from curemix.display import percent
from curemix.errors import InputError, unknown
from curemix.inference.means import arms_of, levels_of, named_control, typical_subject
from curemix.likelihood.incidence import Z95
from curemix.models.assumed import AssumedCurves, Assumptions, Comparator
from curemix.models.curves import FittedCurves
from curemix.models.partitioned import PartitionedCurves
from curemix.models.request import Request, as_times, one_number

# Waning or a cure time that moves survival during follow-up by more than this contradicts the
# trial, and is more often a time in the wrong unit than meant.
MOST_SURVIVAL_MOVED_BY_ASSUMPTION = 0.05
_SHARES_OF_FOLLOW_UP = np.arange(1, 11) / 10


def under_assumptions(
    curves: FittedCurves,
    treatment: str | None,
    arms: Sequence[Any] = (),
    *,
    waning: Any = None,
    cure_time: Any = None,
    hazard_ratios: Mapping[Any, Any] | None = None,
    reference: Any = None,
    versus: Any = None,
    trust: str | Sequence[str] = (),
) -> FittedCurves:
    """The curves that `curemix.assume` gives. With nothing to assume, they are these.

    ``arms`` serve for a treatment whose values the model does not list, such as a dose.
    """
    if waning is None and cure_time is None and not hazard_ratios:
        return curves
    if isinstance(curves, PartitionedCurves):
        if hazard_ratios:
            raise InputError(
                "Each endpoint has its own hazard ratios. Assume them, then partition."
            )
        both = {"waning": waning, "cure_time": cure_time, "reference": reference, "trust": trust}
        free, overall = (
            under_assumptions(one, treatment, arms, **both) for one in curves.endpoints
        )
        return replace(curves, progression_free=free, overall=overall)
    curves.require_two_states("Competing events take no assumptions. Use one of their models_.")
    known = levels_of(curves).get(str(treatment)) or list(arms) or [reference or 0]
    arms = arms_of(curves, pd.DataFrame({treatment: known}), treatment, None, reference)
    is_named = reference is not None or named_control(arms) == arms[:1]
    if treatment is None and (waning is not None or hazard_ratios):
        raise InputError("waning= and hazard_ratios= need a treatment with a control arm.")
    if not is_named and (waning is not None or (hazard_ratios and versus is None)):
        role = "A hazard ratio is to" if waning is None else "Waning moves every arm towards"
        raise InputError(
            f"{role} the control arm. Say which value of {treatment!r} that is, with reference=."
        )
    if hazard_ratios and not isinstance(hazard_ratios, Mapping):
        raise InputError("hazard_ratios= needs a name for each comparator, and then its ratio.")
    if versus is not None and versus not in arms:
        raise unknown(f"value of {treatment}", versus, arms)
    comparators = {
        name: _comparator(name, values, arms[0] if versus is None else versus, arms)
        for name, values in (hazard_ratios or {}).items()
    }
    by_arm = dict(cure_time) if isinstance(cure_time, Mapping) else {}
    for name in by_arm.keys() - {*arms, *comparators}:
        raise unknown(f"value of {treatment}", name, [*arms, *comparators])
    is_shared = cure_time is not None and not by_arm
    assumed = Assumptions(
        treatment,
        arms[0],
        None if waning is None else _span(waning),
        one_number(cure_time, "cure_time") if is_shared else np.inf,
        {name: one_number(time, "cure_time") for name, time in by_arm.items()},
        comparators,
    )
    found = AssumedCurves(curves, assumed)
    if "all" not in (trusted := np.atleast_1d(trust).tolist()):
        _refuse_overruling(found, arms, trusted)
    return found


def _span(waning: Any) -> tuple[float, float]:
    times = as_times(waning, "waning")
    if len(times) != 2 or not times[0] <= times[1] < np.inf:
        raise InputError(
            f"waning is when the effect starts to fade and when it is gone, such as (5, 10); "
            f"not {waning!r:.60}."
        )
    return float(times[0]), float(times[1])


def _comparator(name: Any, values: Any, versus: Any, arms: list[Any]) -> Comparator:
    if name in arms:
        raise InputError(f"{name!r} is an arm of the trial. Give the comparator its own name.")
    ratios = as_times(values, f"The hazard ratio of {name!r}")
    ratio, lower, upper = np.resize(ratios, 3)
    if len(ratios) not in (1, 3) or not 0 < lower <= ratio <= upper < np.inf:
        raise InputError(
            f"The hazard ratio of {name!r} must be its estimate and its lower and upper 95% "
            f"limits, such as (1.3, 0.97, 1.74); not {values!r:.60}."
        )
    return Comparator(versus, float(np.log(ratio)), float(np.log(upper / lower) / (2 * Z95)))


def _refuse_overruling(curves: AssumedCurves, arms: list[Any], trusted: list[str]) -> None:
    """Refuse an assumption that contradicts the trial for a typical patient, unless trusted."""
    treatment, when = curves.assumed.treatment, curves.training.roles.when
    rows = pd.DataFrame(typical_subject(curves), range(len(arms)))
    request = Request(rows.assign(**{treatment: arms} if treatment else {}))
    seen = curves.training.end * _SHARES_OF_FOLLOW_UP[None]
    fitted = curves.base.evaluate(request, "survival", seen)
    for name, other in (("cure_time", "waning"), ("waning", "cure_time")):
        moved = (alone := curves.without(other)).evaluate(request, "survival", seen)
        arm, at = np.unravel_index((gaps := np.abs(moved - fitted)).argmax(), moved.shape)
        if gaps[arm, at] > MOST_SURVIVAL_MOVED_BY_ASSUMPTION and name not in trusted:
            where = f" where {treatment} is {arms[arm]}" if treatment else ""
            kind = "relative survival" if curves.training.is_relative else "survival"
            raise InputError(
                f"With {name}= from {when(min(alone.turns))}, {kind} at {when(seen[0, at])}{where} "
                f"is {percent(moved[arm, at])}, but the fit to the data has "
                f"{percent(fitted[arm, at])}. Give it in the unit of the time column, or to "
                f"overrule the data, give trust={name!r}."
            )
