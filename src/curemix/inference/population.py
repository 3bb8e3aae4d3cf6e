"""Whom to average over, and under which values of a treatment."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from curemix.data.columns import as_frame, fold
from curemix.data.formulas.design import columns_used
from curemix.data.outcome_columns import is_event
from curemix.data.paths import first_rows
from curemix.data.sample import Sample, gather
from curemix.errors import InputError, listing, unknown
from curemix.inference.bootstrap import same_sums
from curemix.models.curves import FittedCurves
from curemix.models.training_data import pooled_rows

# More values than this are taken for a measurement, of which the user must choose some.
MOST_ARMS = 20
_CONTROL = re.compile(
    "(controls?|placebo|observation|comparator|soc|bsc|standard|usual|(best )?supportive)"
    "( of)?( care| therapy| treatment| arm| group)?"
)


def control_first(arms: list[Any], reference: Any, treatment: str | None) -> list[Any]:
    """The arms, led by the one that the others are compared with."""
    if reference is not None and reference not in arms:
        raise unknown(f"value of {treatment}", reference, arms)
    control = control_arm(arms, reference)
    return sorted(arms, key=lambda arm: arm != control)


def control_arm(arms: list[Any], reference: Any) -> Any:
    """The alphabet may put the treated arm first, as it puts cetuximab before control."""
    return (named_control(arms) or arms)[0] if reference is None else reference


def named_control(arms: list[Any]) -> list[Any]:
    """The arm, if just one is called a control and nothing else, as "tight control" is not.

    Words that every arm has, such as a drug that all are given, may be left out.
    """
    names = [re.findall(r"[^\W\d_]{2,}", fold(str(arm))) for arm in arms]
    own = [[word for word in one if not all(word in other for other in names)] for one in names]
    named = [
        arm
        for arm, *forms in zip(arms, names, own, strict=True)
        if any(_CONTROL.fullmatch(" ".join(words)) for words in forms)
    ]
    return named if len(named) == 1 else []


def subjects_and_arms(
    curves: FittedCurves,
    data: Any,
    treatment: str | None,
    values: Sequence[Any] | None,
    reference: Any,
    fixed: bool | None,
    weights: dict[str, Any],
    matched: list[str],
) -> tuple[Sample, list[Any], bool]:
    """Whom to average over, the treatment's values, and whether the subjects are taken as fixed.

    ``matched`` names the columns that are needed besides the covariates.
    """
    if isinstance(data, Sample):
        frame, weights = data.first_rows, {"cluster": data.outcome.subjects.clusters, **weights}
    else:
        frame = first_rows(as_frame(data), curves.training.roles, [*curves.columns, *matched])
    sample = _population(curves, frame, weights, matched)
    arms = _arms(curves, sample.frame, treatment, values, reference)
    if fixed not in (None, True, False):
        raise InputError(f"fixed must be True or False, not {fixed!r}.")
    if fixed is None:
        fixed = not _are_training_rows(curves, frame, sample)
    if (
        not fixed
        and curves.members[0].fit.clusters
        and not sample.outcome.subjects.cluster_count
        and "cluster" not in weights
    ):
        raise InputError(
            "The model was fitted with clusters, which these data lack. Give cluster=, or "
            "fixed=True if the table is the population itself."
        )
    return sample, arms, fixed


def _population(
    model: FittedCurves, frame: pd.DataFrame, weights: dict[str, Any], matched: list[str]
) -> Sample:
    """The complete rows and their weights, checked as for a fit but with no need of an outcome."""
    roles = ("weights", "sampling_weights")
    for name in weights.keys() - {*roles, "cluster"}:
        raise unknown("argument", name, (*roles, "cluster"))
    weights = dict(weights)
    own = dict(model.training.roles.columns).get("cluster")
    cluster = weights.pop("cluster", own if own in frame.columns else None)
    for role, column in model.training.roles.columns:
        if role in roles and not weights:
            if column not in frame.columns:
                raise InputError(
                    f"The model was fitted with {role}, which these data lack. Give {role}=, "
                    f"or {role}=None to count each row once."
                )
            weights = {role: column}
    columns, blank = columns_used(model.columns, frame), np.zeros(len(frame))
    event: Any = blank
    known = dict(model.training.roles.columns).get("event")
    if known in frame.columns:  # only so that the account of rows left out counts their events
        event = is_event(frame[known], model.training.roles.event_value)
    return gather(
        frame,
        [*columns, *columns_used(matched, frame)],
        time=blank,
        event=event,
        drop_missing=model.training.roles.drop_missing,
        imputed=model.imputed(columns) - set(matched),
        cluster=cluster,
        **weights,
    )


def _are_training_rows(model: FittedCurves, frame: pd.DataFrame, sample: Sample) -> bool:
    """Whether they are as many, with the same mean in every column. No outcome is needed."""
    known = model.training
    outcome = [name for role, name in known.roles.columns if role != "upper" and name in frame]
    if known.omitted.rows:  # among them, those that have no outcome
        sample = sample.take(sample.frame.index.isin(frame[outcome].dropna().index))
    if sample.outcome.subjects.count != round(known.subjects):
        return False
    columns = [x for one in model.encoders for x in one.encode(sample.frame).matrices]
    if known.roles.unit == "subject":  # only the incidence was centred on one row a subject
        columns = columns[::3]
    centred = np.concatenate([sample.outcome.weights @ matrix for matrix in columns])
    return same_sums(centred, np.zeros(len(centred)), known.subjects)


def _arms(
    model: FittedCurves,
    frame: pd.DataFrame,
    treatment: str | None,
    values: Sequence[Any] | None,
    reference: Any,
) -> list[Any]:
    """The treatment's values, with the reference first."""
    if treatment is None:
        if values is not None or reference is not None:
            raise InputError("values= and reference= need a treatment to apply to.")
        return [None]
    if treatment not in model.columns:
        raise InputError(
            f"{treatment!r} is not a covariate of this model, so changing it changes nothing. "
            f"The covariates are: {listing(model.columns) or 'none'}."
        )
    if values is None:
        values = frame[treatment].dropna().drop_duplicates().sort_values().tolist()
    elif reference is None:
        reference = next(iter(values), None)
    arms = list(dict.fromkeys(values))
    if not 0 < len(arms) <= MOST_ARMS or pd.isna(arms).any():
        raise InputError(
            f"There are {len(arms):,} values of {treatment!r}: {listing(arms)}. Choose from 1 to "
            f"{MOST_ARMS} of them with values=[...]."
        )
    for design in (part.design for one in model.encoders for part in one.parts):
        if any(pooled := pooled_rows(design, treatment, pd.Series(arms))):
            raise InputError(
                f"{treatment!r} has no level {arms[pooled.argmax()]!r} of its own, since rare and "
                f"new ones are pooled. Choose values= from {listing(design.levels[treatment])}."
            )
    return control_first(arms, reference, treatment)
