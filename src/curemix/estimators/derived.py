"""`assume` and `partition`: curves that are worked out from fitted models, with no new fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from curemix.data.columns import as_frame
from curemix.data.sample import Sample
from curemix.data.subsamples import evenly
from curemix.errors import InputError, counted
from curemix.estimators.combined import PartitionedSurvival, model_of
from curemix.inference.assumptions import under_assumptions
from curemix.inference.bootstrap import training_rows
from curemix.models.curves import FittedCurves
from curemix.models.partitioned import (
    ENDPOINTS,
    PartitionedCurves,
    curves_scores,
    paired_loadings,
    patients_scores,
)
from curemix.models.prediction import curves_of
from curemix.models.request import one_number

# A correlation is read from about this many patients, which gives it to within 0.01.
PAIRED_PATIENTS = 4000
_PROFILES = 100


def assume(
    model: Any,
    treatment: str | None = None,
    *,
    waning: tuple[float, float] | None = None,
    cure_time: float | Mapping[Any, float] | None = None,
    hazard_ratios: Mapping[Any, Any] | None = None,
    reference: Any = None,
    versus: Any = None,
    trust: str | Sequence[str] = (),
) -> Any:
    """A model under stated assumptions, which predicts, plots, draws and saves like any other.

    With a life table, they all act on the excess hazard. Times are in the model's unit.

    Parameters
    ----------
    model : CureModel, an average, or the result of `partition`
    treatment : str, optional
        The column of arms.
    waning : pair of floats, optional
        Between these times, each arm's hazard moves in a straight line to the control arm's.
    cure_time : float, or dict by arm, optional
        After it, survivors die at the life table's rates alone.
    hazard_ratios : dict, optional
        New arms, each known by its hazard ratio and 95% limits, as ``{"B": (1.3, 0.97, 1.74)}``.
    reference : optional
        The control arm. It is needed unless one is plainly named so.
    versus : optional
        The arm that the hazard ratios are to, if it is not the control.
    trust : str or list of str, optional
        ``"waning"`` or ``"cure_time"``, to let it move survival during follow-up by over 5 points.

    Examples
    --------
    >>> import curemix as cm
    >>> trial = cm.datasets.load_colon()
    >>> model = cm.CureModel("treatment", "1").fit(trial, time="years", event="relapse")
    >>> wider = cm.assume(model, "treatment", hazard_ratios={"new": (0.5, 0.4, 0.63)})
    >>> cures = wider.predict_cure({"treatment": ["observation", "new"]})
    >>> round(cures[1] ** 2 / cures[0], 6).item()
    1.0
    """
    stated: Any = {"waning": waning, "cure_time": cure_time, "hazard_ratios": hazard_ratios}
    stated |= {"reference": reference, "versus": versus, "trust": trust}
    return model_of(under_assumptions(curves_of(model), treatment, **stated))


def partition(
    progression_free: Any, overall: Any, data: Any, *, correlation: float | None = None
) -> PartitionedSurvival:
    """Join two endpoints of the same patients into three states, with paired draws.

    Progression-free survival is capped at overall survival, so no time in a state is negative.
    `life_years` gives the time in each and QALYs, and `intervals` gives the ``"occupancy"``.

    Parameters
    ----------
    progression_free, overall : CureModel, an average, or the result of `assume`
        Fitted with the same life table. The event of the first is progression or death.
    data : DataFrame
        The rows that both were fitted to. With ``correlation``, only their covariates are read.
    correlation : float, optional
        Between the two endpoints' errors, from 0 to 1, for rows that cannot be paired, such as
        those rebuilt from published curves.
    """
    first, second = endpoints = curves_of(progression_free), curves_of(overall)
    frame = as_frame(data).reset_index(drop=True)
    for one in endpoints:
        one.require_two_states("Each endpoint must be a model of one kind of event.")
    units = {one.training.roles.time_unit for one in endpoints} - {None}
    mortality = [(one.training.background, one.training.is_relative) for one in endpoints]
    if len(units) > 1 or mortality[0] != mortality[1]:
        raise InputError(
            "Both endpoints end at death from any cause, so fit them with the same background= "
            "and in the same unit of time."
        )
    if correlation is None:
        features = _patients_scores(endpoints, frame)
    elif (correlation := one_number(correlation, "correlation")) > 1:
        raise InputError(f"correlation must be from 0 to 1, not {correlation:g}.")
    else:
        profiles = frame.iloc[evenly(np.arange(len(frame)), _PROFILES)]
        features = [curves_scores(profiles, min(one.training.end for one in endpoints))] * 2
    curves = PartitionedCurves(first, second, paired_loadings(endpoints, features), correlation)
    for name in second.columns:
        if set(first.added_arms(name)) != set(second.added_arms(name)):
            raise InputError("A comparator needs a hazard ratio for each of the two endpoints.")
    return PartitionedSurvival.of(curves)


def _patients_scores(endpoints: Sequence[FittedCurves], frame: pd.DataFrame) -> list[Any]:
    samples = []
    for name, curves in zip(ENDPOINTS, endpoints, strict=True):
        try:
            samples.append(training_rows(curves.leading, frame, None)[0])
        except InputError as error:
            raise InputError(
                f"For {name}: {error} If the endpoints' rows cannot be paired, give correlation=."
            ) from None
    _refuse_progress_after_death(*samples)
    clusters = [one.outcome.subjects.clusters for one in samples]
    units = [
        np.asarray(one.frame.index if own is None else own, dtype=int)
        for one, own in zip(samples, clusters, strict=True)
    ]
    stride = (last := max(map(np.max, units))) // PAIRED_PATIENTS + 1
    return [
        patients_scores(
            one.take(own % stride == 0), own[own % stride == 0] // stride, last // stride + 1
        )
        for one, own in zip(samples, units, strict=True)
    ]


def _refuse_progress_after_death(free: Sample, overall: Sample) -> None:
    died = overall.outcome.event
    deaths = pd.Series(overall.outcome.end[died], overall.frame.index[died])
    deaths = deaths.reindex(free.frame.index)
    if (late := deaths * (1 + 1e-6) < free.outcome.time).any():
        raise InputError(
            f"{counted(late.sum(), 'patient')} would be progression-free after death, first at "
            f"position {late.idxmax()}. Give the model of progression-free survival first, and "
            "check the times."
        )
    if (lost := (deaths * (1 - 1e-6) < free.outcome.time) & ~free.outcome.event).any():
        raise InputError(
            f"Progression-free survival is censored at death for {counted(lost.sum(), 'patient')}, "
            f"first at position {lost.idxmax()}. Count those deaths as its events."
        )
