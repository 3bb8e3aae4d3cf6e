"""`diagnose`: whether a cure fraction is a fact in the data, or an artefact of the assumed tail."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from curemix.data.paths import groups_of
from curemix.data.sample import EVENT, Roles, Sample
from curemix.display import Block, Printable, level_name, p_value, percent
from curemix.errors import InputError, listing, unknown
from curemix.fitting.cure_fraction import follow_up_of
from curemix.fitting.latency import baseline_title
from curemix.fitting.problem import Problem
from curemix.inference.bootstrap import training_rows
from curemix.inference.means import MOST_ARMS, RATIO, Means
from curemix.inference.quantities import Prediction
from curemix.models.competing import CompetingCurves, lifetime_blocks
from curemix.models.curves import FittedModel
from curemix.models.draws import verdict_of
from curemix.models.prediction import Predictions, curves_of, fitted_of
from curemix.models.specification import TAILS
from curemix.models.summary import isolated_event_sentences
from curemix.models.uncertainty import own_uncertainty
from curemix.parallel import one_thread
from curemix.tail.follow_up import Check, FollowUp, Verdict
from curemix.validation import sensitivity
from curemix.validation.likelihood_ratio import LikelihoodRatioTest
from curemix.validation.scored_rows import row_labels
from curemix.validation.sensitivity import MallerZhou, Plateau


@dataclass(frozen=True, repr=False)
class Diagnosis(Printable):
    """What `curemix.diagnose` returns. A refit that failed is NaN in its table.

    Attributes
    ----------
    identified : bool
        Whether every check was passed, in every arm too if there are ``arms``.
    verdict : str
    reasons : tuple of str
        Those of the checks that failed, or of all if none did.
    checks : DataFrame
        ``passed`` and ``reason``, for each check.
    cure_fraction, cure_interval
        The model's estimate, and its 95% interval.
    no_cure_probability : float
        The posterior probability that nobody is cured.
    follow_up_range : tuple of float
        The central 95% of the posterior from the life table alone, with no covariates.
    arms : DataFrame or None
        With ``by``: each arm's ``cure_fraction``, ``lower`` and ``upper`` limit, whether it is
        ``identified``, and its ``verdict``.
    plateau : Plateau
    maller_zhou : MallerZhou
    no_cure : LikelihoodRatioTest
        In the best-fitting of the ``rivals``.
    rivals : DataFrame
        For each family behind the posterior: its ``cure_fraction``, the proportion of the uncured
        whose event is ``still_to_come`` at the end of follow-up, and the deviance, against the best
        fit of all, of three hypotheses: cure is ``free``; there is ``no_cure``; and follow-up is
        ``short``, with a third or more of the events still to come.
    profile : DataFrame
        ``cure_fraction`` and ``log_likelihood``.
    profile_interval : tuple of float
        95%, under the stated tail or the family's, or else an exponential one.
    sensitivity : DataFrame
        ``cure_fraction``, ``log_likelihood``, ``delta_aic`` and ``converged``, for each tail and
        family. A Cox baseline's likelihood cannot be compared with a family's.
    shortened : DataFrame
        ``follow_up``, ``events``, ``cure_fraction`` and ``converged``, had follow-up ended earlier.
    starts : DataFrame
        ``cure_fraction``, ``log_likelihood`` and ``converged``: of the fit, then of other starts.
    correlations : DataFrame
        Between the estimates, with covariates centred.
    notes : tuple of str
        Warnings about the fit, and any substitute model or subsample that the refits used.
    """

    identified: bool
    verdict: str
    reasons: tuple[str, ...]
    checks: pd.DataFrame
    cure_fraction: float
    cure_interval: tuple[float, float]
    no_cure_probability: float
    follow_up_range: tuple[float, float]
    arms: pd.DataFrame | None
    plateau: Plateau
    maller_zhou: MallerZhou
    no_cure: LikelihoodRatioTest
    rivals: pd.DataFrame
    profile: pd.DataFrame
    profile_interval: tuple[float, float]
    sensitivity: pd.DataFrame
    shortened: pd.DataFrame
    starts: pd.DataFrame
    correlations: pd.DataFrame
    notes: tuple[str, ...]
    roles: Roles

    def blocks(self) -> Iterator[Block]:
        yield self.verdict
        for passed, title in ((False, "Checks failed:"), (True, "Checks passed:")):
            reasons = self.checks["reason"][self.checks["passed"] == passed]
            if len(reasons):
                yield "\n".join([title, *(f"- {reason}" for reason in reasons)])
        if self.arms is not None:
            yield self.arms.drop(columns="verdict")
        yield "\n".join(self._descriptions())
        yield "Sensitivity to the tail and the latency distribution:"
        others = self.sensitivity.drop(columns="log_likelihood").rename(index=baseline_title)
        yield _briefly(others.rename_axis(None))
        yield "Had follow-up ended earlier:"
        ends = self.shortened["follow_up"].map(self.roles.when)
        yield _briefly(self.shortened.assign(follow_up=ends).set_index("follow_up"))
        yield from self.notes

    def _descriptions(self) -> Iterator[str]:
        plateau, test, when = self.plateau, self.maller_zhou, self.roles.when
        level = f" Kaplan–Meier ends at {percent(plateau.level)}." if plateau.level >= 0 else ""
        yield (
            f"The last event is at {when(plateau.last_event)}. Subjects followed beyond it: "
            f"{plateau.followed_beyond:,}, up to {when(plateau.end)}.{level}"
        )
        yield (
            f"Likelihood-ratio test of no cure, with a {self.no_cure.latency} latency: statistic "
            f"{self.no_cure.statistic:.1f}, p {p_value(self.no_cure.p)}."
        )
        if not np.isnan(test.p):
            yield (
                f"Maller–Zhou test: p {p_value(test.p)}. A small p suggests enough follow-up, but "
                "data with no cure often give one, so the verdict does not use it."
            )
        pairs = self.correlations.where(np.tri(len(self.correlations), k=-1, dtype=bool))
        sizes = np.nan_to_num(pairs.abs().to_numpy())
        if sizes.any():
            i, j = np.unravel_index(sizes.argmax(), sizes.shape)
            yield (
                f"The strongest correlation between estimates is {pairs.to_numpy()[i, j]:.2f}, of "
                f"{pairs.columns[j]} with {pairs.index[i]}."
            )


def _briefly(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns="converged") if table["converged"].all() else table


@dataclass(frozen=True, repr=False, eq=False)
class CauseDiagnoses(Printable):
    """What `curemix.diagnose` returns for competing events. ``result["relapse"]`` is one cause's.

    Attributes
    ----------
    causes
        The `Diagnosis` of each event that has a cure fraction, which is a net one.
    """

    causes: Mapping[Any, Diagnosis]
    curves: CompetingCurves

    @property
    def identified(self) -> bool:
        """Whether every cause's net cure fraction is."""
        return all(one.identified for one in self.causes.values())

    @property
    def verdict(self) -> str:
        each = self.causes.items()
        return "\n".join(f"For {event}, net of the other events: {d.verdict}" for event, d in each)

    def __getitem__(self, event: Any) -> Diagnosis:
        if event not in self.causes:
            raise unknown("event with a cure fraction", event, self.causes)
        return self.causes[event]

    def blocks(self) -> Iterator[Block]:
        yield from lifetime_blocks(self.curves)
        for event, one in self.causes.items():
            yield f"THE NET CURE OF {event}"
            yield from one.blocks()


@one_thread()
def diagnose(
    model: Predictions[Any], data: Any, y: Any = None, *, by: str | None = None, **outcome: Any
) -> Any:
    """Judge whether the data identify a model's cure fraction, or it depends on the assumed tail.

    Parameters
    ----------
    model : CureModel or CompetingEvents
        Fitted, with a cure fraction.
    data, y
        What it was fitted to. An outcome that was given as arrays is given again in the same way.
    by : str, optional
        A column, such as the treatment, within each level of which the verdict is given too.

    Returns
    -------
    Diagnosis
        For competing events, ``result[event]`` is that of each one with a cure fraction.
    """
    curves = curves_of(model)
    if not any(one.has_cure for one in curves.members):
        raise InputError(
            "This model has no cure fraction to diagnose. Fit it with structure='mixture': the "
            "diagnosis then says whether the data show any cure."
        )
    # Each cause has a diagnosis of its own, but an average or a pair of arms has none.
    fits = curves.fits if isinstance(curves, CompetingCurves) else {EVENT: fitted_of(model)}
    sample = curves.sample(data, y, **outcome)
    arms = None if by is None else _read_arms(data, sample, by)
    each = {
        event: _diagnose(one, sample.causes[event], arms, net=len(fits) > 1)
        for event, one in fits.items()
        if one.has_cure
    }
    return CauseDiagnoses(each, curves) if isinstance(curves, CompetingCurves) else each[EVENT]


def _diagnose(
    fitted: FittedModel, sample: Sample, labels: "pd.Series[Any] | None", *, net: bool
) -> Diagnosis:
    """``labels`` give each row's arm. A ``net`` cure fraction is one of several causes'."""
    whole = training_rows(fitted, sample, None)[1]
    if fitted.follow_up is None:  # an older saved model has no record of its follow-up
        found = follow_up_of(whole, fitted.curves)
        fitted = replace(fitted, fit=replace(fitted.fit, follow_up=found))
    verdict = verdict_of(fitted)
    assert verdict is not None
    follow_up = replace(verdict.follow_up, prior=None, evidence=None)
    checks, arms = list(verdict.checks), None
    if labels is not None:
        arms, by = arm_verdicts(fitted, sample, whole, labels), labels.name
        checks += [
            Check(f"{by} {level}", passed, f"Where {by} is {level_name(level)}: {reason}")
            for level, passed, reason in arms[["identified", "verdict"]].itertuples()
        ]
    failed = [check for check in checks if not check.passed]

    refitted, own, substitutions = sensitivity.surrogate(fitted, whole)
    asked = replace(refitted, hold=None).with_tail(TAILS[fitted.options.tail])
    profile, profile_interval = sensitivity.profile_cure(own)
    rivals = sensitivity.family_deviances(follow_up)
    plateau, maller_zhou = sensitivity.describe_plateau(whole.outcome, fitted.training.plateau)
    return Diagnosis(
        identified=not failed,
        verdict=_conclude(fitted, verdict, arms, net=net),
        reasons=tuple(check.reason for check in failed or checks),
        checks=pd.DataFrame(checks).set_index("check"),
        cure_fraction=fitted.cure_fraction_,
        cure_interval=verdict.interval,
        no_cure_probability=verdict.follow_up.without_prior.no_cure,
        follow_up_range=follow_up.limits(),
        arms=arms,
        plateau=plateau,
        maller_zhou=maller_zhou,
        no_cure=sensitivity.no_cure_test(rivals),
        rivals=rivals,
        profile=profile,
        profile_interval=profile_interval,
        sensitivity=sensitivity.sensitivity(refitted),
        shortened=sensitivity.shortened(asked),
        starts=sensitivity.starts(own),
        correlations=sensitivity.correlations(own, fitted.encoder),
        notes=(*fitted.cautions(), *isolated_event_sentences(fitted), *substitutions),
        roles=fitted.training.roles,
    )


def _conclude(model: FittedModel, verdict: Verdict, arms: pd.DataFrame | None, *, net: bool) -> str:
    (lower, upper), known = map(percent, verdict.interval), model.training
    if not verdict.identified:
        sentences = [*verdict.sentences, "So the cure fraction is not identified."]
        if net:
            sentences.append("Report the cumulative incidence during follow-up instead.")
        elif not verdict.checks[1].passed:
            kind = "relative survival" if known.is_relative else "survival"
            sentences.append(f"Report {kind} instead, at a time when many are still at risk.")
        return " ".join(sentences)
    cure = f"The cure fraction of {percent(verdict.cure)} (95% interval {lower} to {upper})"
    if arms is None or arms["identified"].all():
        everywhere = "" if arms is None else f", also for each value of {arms.index.name}"
        return f"{cure} is identified{everywhere}. {verdict.sentences[1]}"
    where = f"{arms.index.name} is {listing(arms.index[~arms['identified']])}"
    return f"{cure} is identified overall, but is not identified where {where}."


def _read_arms(data: Any, sample: Sample, by: str) -> "pd.Series[Any]":
    """The column's values in the fitted rows. It need not be a covariate."""
    if not isinstance(by, str):
        raise InputError(f"by= takes the name of one column, not {by!r:.60}.")
    arms = row_labels(by, "by", sample.frame if data is sample else data, sample)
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
        alone = follow_up_of(replace(arm, prior=None), model.curves)
        follow_up = _sharing_tail(alone, model.follow_up)
        lower, upper = follow_up.limits()
        with suppress(InputError):  # a learner has no draws
            uncertainty = own_uncertainty(model) if arms.name in model.columns else None
            if uncertainty is not None and not uncertainty.is_unbounded:
                table = means.table(uncertainty, 0.95, fixed=False)
                lower, upper = table[["lower", "upper"]].to_numpy()[0]
        interval = min(lower, estimate), max(upper, estimate)
        verdict = Verdict(estimate, interval, follow_up, model.converged_, not model.doubts_tail)
        rows.append([estimate, *interval, verdict.identified, " ".join(verdict.sentences)])
    columns = ["cure_fraction", "lower", "upper", "identified", "verdict"]
    return pd.DataFrame(rows, pd.Index(list(groups), name=arms.name), columns)


def _sharing_tail(own: FollowUp, whole: FollowUp | None) -> FollowUp:
    """An arm that is followed about as long as the whole cohort borrows the cohort's tail.

    If the arm's hazard in the second half of follow-up is some multiple of the cohort's, it is also
    taken to decay more slowly by that multiple, so the events still to come scale by its square.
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
