"""The verdict within each level of a column, such as the arms of a trial."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from curemix.data.formulas.design import columns_used
from curemix.data.frames import as_frame
from curemix.data.sample import Sample
from curemix.data.subgroups import groups_of, require_one_a_subject
from curemix.errors import InputError
from curemix.fitting.problem import Problem
from curemix.inference.means import Means
from curemix.inference.quantities import Prediction
from curemix.model.fitted import FittedModel
from curemix.tail.cohorts import RATIO
from curemix.tail.estimate import follow_up_of
from curemix.tail.follow_up import FollowUp
from curemix.tail.verdict import Verdict

MOST_ARMS = 20


def arm_of_each_row(data: Any, sample: Sample, by: str) -> "pd.Series[Any]":
    """The column's values in the fitted rows. It need not be a covariate."""
    if not isinstance(by, str):
        raise InputError(f"by= takes the name of one column, not {by!r:.60}.")
    frame = sample.frame if data is sample else as_frame(data)
    arms = frame[columns_used([by], frame)[0]]
    require_one_a_subject(arms, frame, sample, "by=")
    if len(arms) > len(sample):
        if not frame.index.is_unique:
            raise InputError("The fit left rows out, so by= needs row labels that are unique.")
        arms = arms.loc[sample.frame.index]
    if arms.isna().any():
        raise InputError(f"Column {by!r} is empty in {arms.isna().sum():,} of the fitted rows.")
    if (count := arms.nunique()) > MOST_ARMS:
        raise InputError(f"Column {by!r} has {count:,} values, and by= takes at most {MOST_ARMS}.")
    return arms


def arm_verdicts(
    model: FittedModel, sample: Sample, problem: Problem, arms: "pd.Series[Any]"
) -> pd.DataFrame:
    """The model's mean cure in each arm's own rows, against that arm's follow-up."""
    groups, rows, cure = groups_of(arms), [], Prediction("cure", np.full(1, np.inf))
    for level, members in groups.items():
        arm = problem.of_group(members, str(arms.name), level)
        means = Means(model, sample.take(members), cure)
        estimate = float(means.means[0, 0])
        if not arm.outcome.end[arm.outcome.event].any():
            rows.append([estimate, 0, 1, False, "There are no events, so follow-up says nothing."])
            continue
        follow_up = _sharing_tail(
            follow_up_of(replace(arm, prior=None), model.curves), model.follow_up
        )
        lower, upper = follow_up.limits()
        with suppress(InputError):  # a learner has no draws
            if arms.name in model.columns and not (uncertainty := model.uncertainty()).is_unbounded:
                table = means.table(uncertainty, 0.95, fixed=False)
                lower, upper = table[["lower", "upper"]].to_numpy()[0]
        interval = min(lower, estimate), max(upper, estimate)
        verdict = Verdict(estimate, interval, follow_up, model.converged_, not model.doubts_tail)
        rows.append([estimate, *interval, verdict.identified, " ".join(verdict.sentences)])
    columns = ["cure_fraction", "lower", "upper", "identified", "verdict"]
    return pd.DataFrame(rows, pd.Index(list(groups), name=arms.name), columns)


def _sharing_tail(own: FollowUp, whole: FollowUp | None) -> FollowUp:
    """An arm that is followed about as long as any shares that tail.

    If its hazard in the second half of follow-up is so many times everyone's, it also falls so many
    times more slowly.
    """
    if whole is None or len(own.each) > 1 or RATIO * own.each[0].end < whole.each[0].end:
        return own
    arm, cohort, tail = own.each[0], whole.each[0], whole.tails[0]
    late = [
        np.log(one.survival_at(cohort.end / 2) / one.survival_at(cohort.end))
        + 1 / arm.table.actuarial.at_risk[arm.plateau_edge]
        for one in (arm, cohort)
    ]
    shared = replace(tail, multiple=tail.multiple * max(late[0] / late[1], 1.0) ** 2)
    return replace(own, evidence=whole.evidence, _tails=[shared])
