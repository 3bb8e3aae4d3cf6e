"""`diagnose`, and what it returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curemix.assessment.diagnosis import stability, verdict
from curemix.assessment.diagnosis.follow_up import (
    MallerZhou,
    Plateau,
    describe_end,
    effective_end,
    late_events,
)
from curemix.assessment.diagnosis.profile import profile_cure
from curemix.assessment.diagnosis.rivals import landmark, no_cure_test, rival_accounts
from curemix.assessment.diagnosis.stand_in import side_fit, stand_in
from curemix.assessment.likelihood_ratio import LikelihoodRatioTest
from curemix.display import Block, Printable, p_value, percent
from curemix.errors import InputError
from curemix.inference.training_rows import require_fitted, training_rows
from curemix.model import CureModel
from curemix.model.sentences import warning_sentences
from curemix.numerics.threads import one_thread


@dataclass(frozen=True, repr=False)
class Diagnosis(Printable):
    """What `curemix.diagnose` returns. A side fit that failed is NaN in its table.

    Attributes
    ----------
    identified : bool
        Whether every check was passed.
    verdict : str
    reasons : tuple of str
        Those of the checks that failed, or of all if none did.
    checks : DataFrame
        ``passed`` and ``reason``, for each check.
    cure_fraction : float
        The model's own.
    plateau : Plateau
    maller_zhou : MallerZhou
    no_cure : LikelihoodRatioTest or None
        In the best-fitting of the ``rivals``. The verdict asks the same across families.
    rivals : DataFrame
        For each family, without covariates: its ``cure_fraction``, the share of the uncured
        ``still_to_come`` at the end of follow-up, and how far three accounts fall short of the
        best, in twice the log-likelihood: ``free``, ``no_cure`` and ``short`` follow-up.
    profile : DataFrame
        ``cure_fraction`` and ``log_likelihood``.
    profile_interval : tuple of float
        95%, under the model's own tail or family.
    sensitivity : DataFrame
        ``cure_fraction``, ``log_likelihood``, ``delta_aic`` and ``converged``, for each tail and
        family. A step baseline's likelihood cannot be compared with a family's.
    shortened : DataFrame
        ``follow_up``, ``events``, ``cure_fraction`` and ``converged``, had follow-up ended earlier.
    starts : DataFrame
        ``cure_fraction``, ``log_likelihood`` and ``converged``: of the fit, then of other starts.
    correlations : DataFrame
        Between the estimates, with covariates centred.
    notes : tuple of str
        Warnings about the fit, and any stand-in or subsample that the side fits used.
    """

    identified: bool
    verdict: str
    reasons: tuple[str, ...]
    checks: pd.DataFrame
    cure_fraction: float
    plateau: Plateau
    maller_zhou: MallerZhou
    no_cure: LikelihoodRatioTest | None
    rivals: pd.DataFrame
    profile: pd.DataFrame
    profile_interval: tuple[float, float]
    sensitivity: pd.DataFrame
    shortened: pd.DataFrame
    starts: pd.DataFrame
    correlations: pd.DataFrame
    notes: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        yield self.verdict
        for passed, title in ((False, "Against:"), (True, "For:")):
            reasons = self.checks["reason"][self.checks["passed"] == passed]
            if len(reasons):
                yield "\n".join([title, *(f"- {reason}" for reason in reasons)])
        yield "\n".join(self._descriptions())
        yield "Under other tails and families (a spline's tail can mimic cure, so it has no say):"
        yield _briefly(self.sensitivity.drop(columns="log_likelihood").rename_axis(None))
        yield "Had follow-up ended earlier:"
        ends = self.shortened["follow_up"].map("{:.4g}".format)
        yield _briefly(self.shortened.assign(follow_up=ends).set_index("follow_up"))
        yield from self.notes

    def _descriptions(self) -> Iterator[str]:
        plateau, test = self.plateau, self.maller_zhou
        level = f" Kaplan–Meier ends at {percent(plateau.level)}." * bool(plateau.level >= 0)
        yield (
            f"The last event is at time {plateau.last_event:.4g}. Followed beyond it: "
            f"{plateau.followed_beyond:,}, up to time {plateau.end:.4g}.{level}"
        )
        if self.no_cure is not None:
            yield (
                f"Test of no cure, with a {self.no_cure.latency} latency: statistic "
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


@one_thread()
def diagnose(model: CureModel, data: Any, y: Any = None, **outcome: Any) -> Diagnosis:
    """Judge whether the data identify a model's cure fraction, or its assumed tail supplies it.

    Parameters
    ----------
    model : CureModel
        Fitted, with a cure fraction.
    data, y
        What it was fitted to. An outcome that was given as arrays is given again in the same way.

    Returns
    -------
    Diagnosis
    """
    require_fitted(model)
    if not model.options_.has_cure:
        raise InputError(
            "This model has no cure fraction to diagnose. Fit it with structure='mixture': the "
            "diagnosis then says whether the data show any cure."
        )
    whole = training_rows(model, data, y, **outcome)[1]
    known, cure = model.data_, model.cure_fraction_
    plateau, maller_zhou = describe_end(whole.outcome, known.plateau)
    side = stand_in(model, whole)
    problem, end = side.problem, effective_end(side.problem.outcome)
    own, start = side_fit(problem, side.start), landmark(problem.outcome)
    rivals, sensitivity = rival_accounts(problem, start, end), stability.sensitivity(problem, own)
    (profile, interval), starts = profile_cure(own), stability.starts(own)

    checks = [verdict.some_are_cured(rivals), verdict.few_to_come(rivals, start, end)]
    if not np.isnan(plateau.level):
        checks.append(verdict.died_down(*late_events(problem.outcome, end), end))
    families = (rivals, "free") if start else (sensitivity, "delta_aic")
    checks += [
        verdict.families_agree(cure, *families),
        verdict.sharp_profile(cure, *interval),
        verdict.one_optimum(model.converged_, starts),
    ]
    failed = [check for check in checks if not check.passed]
    return Diagnosis(
        identified=not failed,
        verdict=verdict.conclude(
            checks, cure, known.survival_at_end, known.end, sensitivity, relative=known.is_relative
        ),
        reasons=tuple(check.reason for check in failed or checks),
        checks=pd.DataFrame(checks).set_index("check"),
        cure_fraction=cure,
        plateau=plateau,
        maller_zhou=maller_zhou,
        no_cure=no_cure_test(rivals, start),
        rivals=rivals,
        profile=profile,
        profile_interval=interval,
        sensitivity=sensitivity,
        shortened=stability.shortened(problem, own, end),
        starts=starts,
        correlations=stability.correlations(own, model.encoder_),
        notes=(*warning_sentences(model), *side.notes),
    )
