"""`analyze`: every step of the main job, in order, for one kind of event or for several."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import pandas as pd
from numpy.typing import ArrayLike

from curemix.data.columns import as_frame
from curemix.data.formulas.design import columns_used
from curemix.data.nonparametric import log_rank
from curemix.data.outcome_columns import as_values
from curemix.data.sample import NO_EVENT, Sample, gather
from curemix.errors import CuremixWarning, InputError, notify, whole_number
from curemix.estimators.competing_events import CompetingEvents, with_lifetime
from curemix.estimators.cure_model import CureModel
from curemix.inference.bootstrap import bootstrap as resample
from curemix.inference.criteria import why_no_likelihood
from curemix.inference.means import MOST_ARMS, control_first
from curemix.inference.standardise import Standardised, standardise
from curemix.metrics import proportional_hazards_test
from curemix.models.competing import competing_of
from curemix.models.prediction import curves_of, fitted_of
from curemix.models.specification import Specification
from curemix.options import OutcomeOptions
from curemix.parallel import Progress, workers_starting
from curemix.validation.compare import compare
from curemix.validation.comparison import Comparison
from curemix.validation.diagnose import diagnose
from curemix.validation.explain import partial_dependence
from curemix.validation.importance import permutation_importance
from curemix.validation.scored_rows import kept_rows
from curemix.workflows import planning
from curemix.workflows.findings import LIMITS, Findings, Written
from curemix.workflows.registry import registry_table
from curemix.workflows.screening import find_leaks, screen
from curemix.workflows.wording import answer, effects

T = TypeVar("T")
# For a model with no formula for its intervals. So many give a standard error to about 7%.
FALLBACK_BOOTSTRAP_REPLICATES = 100
_DEPENDENCE_CURVES = 4
_REFUSED = {
    **dict.fromkeys(["incidence", "latency"], "Give covariates=, which enter both parts."),
    "learner": "Name those to compare with learners=.",
    "latency_learner": "Give learners=['auto+timing'] to compare a learned latency.",
    "penalty": "It adds a ridge penalty if events are few. For your own, fit a CureModel.",
    "external": "Give external counts to cm.extrapolate, or to CureModel.fit.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Findings):
    """What `curemix.analyze` found. It prints as a memo. A piece that is absent is None.

    Attributes
    ----------
    sections : tuple of Section
        The findings in words and tables, in reading order.
    brief : tuple of Section
        The answer and its key table, as the command prints them.
    identified : bool or None
    cure : Cure
        Absent if events compete.
    lifetime, incidence : DataFrame
        If events compete: the risk of each, and of none, for life and by the horizons.
    coefficients : DataFrame
    sample : Sample
        The rows used.
    everyone : Sample
        With a treatment, all who have an arm and an outcome, even if they lack a covariate.
    log_rank
        Of those: ``statistic``, ``df``, ``p``, and observed and expected events by ``arms``.
    median_follow_up : float
        Of those too, by reverse Kaplan–Meier.
    covariates, candidates : tuple of str
        The columns used; and, if none was asked for, those that could be.
    left_out : dict
        Why each column was not taken as a covariate.
    suspects : dict
        Why each covariate that was asked for by name seems to leak the outcome.
    decisions : tuple of str
        What the analysis settled by itself, such as a baseline or a penalty.
    model, model_name
        The regression, fitted to all rows, that gives the cure fraction and the coefficients.
    chosen, chosen_name
        The model that is explained: that regression, unless another predicts clearly better.
    times : tuple of float
        The horizons.
    survival : DataFrame
        Its mean at the horizons, if they were given and there is no treatment.
    diagnosis, bootstrap, contrast, proportional_hazards
        Of ``model``, as their own functions return them.
    comparison, held_out
        The models side by side, and a sentence on how rows were held out.
    importance, dependence, calibration
        Of ``chosen``. ``dependence`` has a Series for each of the leading covariates.
    failures : dict
        Why each piece that failed did so.
    command, source : str
        The command line that made this, and the name of the data; empty from Python.
    versions : dict
    """

    def _written(self, *, brief: bool) -> Written:
        failures = (f"There is no {piece}. {why}" for piece, why in self.failures.items())
        whole: Written = {
            "answer": ("The answer", answer.answer(self)),
            "data": ("The data", answer.data(self)),
            "treatment": ("The treatment", effects.treatment(self)),
            "comparison": ("Models compared", answer.comparison(self)),
            "coefficients": ("Coefficients", answer.each_cause(self, effects.coefficients)),
            "drivers": ("What predicts cure and timing", effects.drivers(self)),
            "checks": ("Checks", answer.each_cause(self, answer.checks)),
            "failures": ("What could not be done", failures),
        }
        if not brief:
            return whole
        if self.contrast is not None:
            key, blocks = "treatment", effects.main_contrast(self)
        elif self.covariates:
            key, blocks = "coefficients", answer.each_cause(self, effects.main_ratios)
        else:
            key, blocks = "comparison", islice(answer.comparison(self), 3)  # up to its first table
        whole[key] = whole[key][0], blocks
        return {name: whole[name] for name in ("answer", key, "data", "failures")}


def analyze(
    data: Any,
    *,
    covariates: str | Sequence[str] | None = None,
    competing: object = None,
    learners: Sequence[str] | None = None,
    times: ArrayLike | None = None,
    treatment: str | None = None,
    reference: Any = None,
    cv: int | None = None,
    validate_by: Any = None,
    out_of_time: Any = None,
    bootstrap: int | None = None,
    by: str | None = None,
    standard: Any = None,
    n_jobs: int | None = 1,
    progress: Progress | None = None,
    **options: Any,
) -> Any:
    """Estimate the cure fraction, check that follow-up identifies it, and compare models.

    Parameters
    ----------
    data : DataFrame
    competing : optional
        The value of ``event``, or a list of such, that rules out the event itself, as death does a
        relapse. Each gets a model with no cure, and the answer is the risk of each event.
    covariates : list of str or "all", optional
        Names of columns, for both parts. ``"all"`` leaves out, and names, identifiers, copies of
        the outcome and other columns that cannot serve. By default there are none.
    learners : list of str, optional
        Those to compare with the logit. By default the paper's six, ``"auto"``, and
        ``"auto+timing"``, which also has ``latency_learner="auto"``.
    times : array-like, optional
        Horizons for survival, scores and the treatment's effect. By default one is chosen.
    treatment : str, optional
        A column whose values are contrasted. It is added to the covariates.
    reference : optional
        Its control arm. By default the first category, or of plain text one named as a control.
    cv : int, optional
        The number of folds. By default 5, or a single split for more than 3,000 rows.
    validate_by : str or array-like, optional
        A column, such as the centre, whose groups are held out whole.
    out_of_time : str or array-like, optional
        A column of dates or numbers. Models are fitted to the earlier two thirds of the subjects,
        and scored on the rest.
    bootstrap : int, optional
        The number of replicates for intervals. By default none, or 100 where there is no other way.
    by, standard : optional
        As in `net_survival`. With ``by`` and ``background``, the result is a registry's table:
        each group's net survival and cure model, in ``table``.
    n_jobs : int
        The number of processes, or -1 for one a core. The numbers do not depend on it.
    progress : callable, optional
        Called with the number of the comparison's fits done, and their total.
    **options
        ``time=``, ``event=`` and the other keywords of `CureModel.fit`, but for ``external``. With
        ``background=``, the analysis is of relative survival. With ``subject=``, a covariate that
        changes enters the latency alone.

        Also the parameters of `CureModel`, for every model that they apply to, but for the two
        formulas, the learners and ``penalty``. The baseline is ``"cox"`` unless the outcome needs
        a parametric one. ``random_state`` also seeds the folds and the bootstrap.

    Returns
    -------
    Analysis
        With ``competing``, it has ``lifetime`` and ``incidence`` in place of ``cure``.

    Examples
    --------
    >>> import curemix as cm
    >>> found = cm.analyze(cm.datasets.load_colon(), time="years", event="relapse")
    >>> found.identified, round(found.cure.fraction, 2)
    (True, 0.45)
    """
    settings, outcome = planning.split_options(analyze, options, _REFUSED)
    if by is not None or standard is not None:
        unused = covariates, competing, learners, treatment, reference, cv, validate_by, out_of_time
        if bootstrap or any(one is not None for one in unused):
            raise InputError("With by=, give no covariates, treatment or options of a comparison.")
        return registry_table(data, by, standard, times, settings, outcome, n_jobs, progress)
    # The memo lists the outcome's columns in one order, however they were given.
    outcome = {name: outcome[name] for name in OutcomeOptions.__annotations__ if name in outcome}
    baseline = settings.pop("baseline", None)  # if none is named, the data decide
    frame, asked = _with_control_first(as_frame(data), treatment, reference), CureModel(**settings)
    if others := as_values(competing):
        event = outcome.pop("event_value", None)
        outcome["events"] = [1 if event is None else event, *others]
    specification = Specification.of(asked)
    names, left_out, candidates = _covariates(frame, covariates, treatment, outcome, specification)
    columns = [*names, *columns_used(asked.shape, frame)]
    # The treatment is never imputed, since a subject of no known arm belongs in no contrast.
    imputed = set(columns) - {treatment} if specification.imputes else set()
    sample = gather(frame, columns, imputed=imputed, **outcome)
    own, *_ = sample.causes.values()
    suspects = {} if _is_all(covariates) else find_leaks(own.first_rows, own.outcome)
    notify(*answer.suspect_sentences(suspects))
    if bootstrap:
        whole_number("bootstrap", bootstrap, 2)
    if treatment is not None and (arms := sample.frame[treatment].nunique()) > MOST_ARMS:
        raise InputError(
            f"The treatment {treatment!r} has {arms:,} values, and at most {MOST_ARMS} can be "
            "contrasted. Group them, or give it as a covariate."
        )
    changing = {} if sample.history is None else sample.history.changing(sample.frame, names)
    fixed = [name for name in names if name not in changing or name == treatment]
    asked.set_params(incidence=fixed, latency=names)

    seed = asked.random_state
    held = planning.hold_out_as_asked(frame, sample, validate_by, out_of_time, cv, seed)
    lineup = planning.line_up(sample, asked, baseline, learners, treatment)
    model, at = lineup.model, planning.horizons(sample, times, held)
    held = held or planning.hold_out(sample, curves_of(model), cv, seed)

    if bootstrap is None and _lacks_intervals(model):
        bootstrap = FALLBACK_BOOTSTRAP_REPLICATES
    failures, diagnosis, replicates = dict[str, str](), None, None
    attempt = partial(_attempt, failures)
    running: dict[str, Any] = {"n_jobs": n_jobs, "random_state": seed}
    with workers_starting(n_jobs, compare.__module__):
        if bootstrap:
            replicates = attempt("bootstrap", resample, model, sample, n=bootstrap, **running)
        # Competing events keep the limits of their lifetime risks, which the bootstrap now gives.
        if replicates and isinstance(model, CompetingEvents):
            model = model.of(with_lifetime(competing_of(model), sample, replicates))
        if specification.has_cure:
            diagnosis = attempt("diagnosis", diagnose, model, sample, by=treatment)
    scoring: dict[str, Any] = {"cv": held.folds or held.cv, "test": held.test, **running}
    scoring |= {"groups": held.groups, "times": at or None, "progress": progress}
    comparison = attempt("comparison", compare, lineup.rivals, held.training, **scoring)
    chosen_name = _choose(comparison, lineup.name)
    found = Analysis(
        sample=sample,
        covariates=tuple(names),
        left_out=left_out,
        candidates=tuple(candidates),
        suspects=suspects,
        decisions=lineup.decisions,
        model=model,
        model_name=lineup.name,
        chosen=comparison.models.get(chosen_name, model) if comparison else model,
        chosen_name=chosen_name,
        times=at,
        diagnosis=diagnosis,
        bootstrap=replicates,
        comparison=comparison,
        held_out=held.sentence,
        failures=failures,
    )
    found = _with_means(found, treatment, reference, at_horizons=times is not None)
    if treatment is not None and treatment not in changing:
        found = attempt("log-rank test", _with_everyone, found, frame, treatment, outcome) or found
    if names and not others:  # importance and partial dependence are defined for one event
        found = _with_explanations(found, held, running)
    notify(*found.curves.cautions())
    return found


def _with_everyone(
    found: Analysis, frame: pd.DataFrame, treatment: str, outcome: dict[str, Any]
) -> Analysis:
    """Add the arms as they were randomised, and the log-rank test if it holds for such rows."""
    outcome = outcome | {"background": None, "expected_hazard": None}
    with warnings.catch_warnings(action="ignore", category=CuremixWarning):  # said once is enough
        everyone = gather(frame, [treatment], **outcome)
    seen = everyone.outcome
    holds = seen.upper is None and seen.subjects.clusters is None and not seen.subjects.sampled
    test = log_rank(seen, everyone.frame[treatment]) if holds else None
    return replace(found, everyone=everyone, log_rank=test)


def _lacks_intervals(model: object) -> bool:
    if isinstance(model, CompetingEvents):
        return bool(model.lifetime_["lower"].isna().all())
    return fitted_of(model).fit.uncertainty.covariance is None


def _with_means(
    found: Analysis, treatment: str | None, reference: Any, *, at_horizons: bool
) -> Analysis:
    """Add the treatment's contrast, and the mean curves at the horizons."""
    sample, attempt = found.sample, partial(_attempt, found.failures)
    options: dict[str, Any] = {sample.outcome.subjects.role: sample.outcome.weights, "fixed": False}
    options |= {"bootstrap": found.bootstrap, "relative": sample.roles.background is not None}
    mean = partial(standardise, found.model, sample, times=found.times or None, **options)
    if treatment is not None:
        found = replace(found, contrast=attempt("contrast", mean, treatment, reference=reference))
    if found.lifetime is not None and found.times:
        found = replace(found, incidence=attempt("cumulative incidence", _incidence, mean))
    elif at_horizons and treatment is None:
        means = attempt("survival", mean, quantity="survival")
        found = replace(found, survival=means.estimates if means else None)
    return found


def _incidence(mean: Callable[..., Standardised]) -> pd.DataFrame:
    """The risk of each event, and of none. The lifetime risks are slow, and known already."""
    risks, free = (mean(quantity=one).estimates for one in ("cumulative_incidence", "survival"))
    table = pd.concat([risks, free.assign(event=NO_EVENT)])[["event", "time", *LIMITS]]
    return table.sort_values("time", kind="stable", ignore_index=True)


def _with_explanations(
    found: Analysis, held: planning.HeldOut, running: dict[str, Any]
) -> Analysis:
    """Add importance, partial dependence, calibration and the test of proportional hazards."""
    attempt, fitted, name = partial(_attempt, found.failures), found.fitted, found.chosen_name
    pieces: dict[str, Any] = {}
    if (comparison := found.comparison) is not None:
        scored, cv = (held.training, held.cv) if held.test is None else (held.test, None)
        shuffle = partial(permutation_importance, found.chosen, scored, cv=cv, **running)
        pieces["importance"] = importance = attempt("importance", shuffle)
        if importance and fitted.has_cure and found.model.incidence:
            leading = importance.table.loc["incidence"].index[:_DEPENDENCE_CURVES]
            curves = attempt("partial dependence", _dependence, found, held.training, leading)
            pieces["dependence"] = curves or {}
        if comparison.times and name in comparison.predictions:
            pieces["calibration"] = attempt("calibration", comparison.calibration, name)
    is_proportional = fitted.baseline.is_proportional and found.model.shape == "1"
    if is_proportional and not why_no_likelihood(fitted):
        test = partial(proportional_hazards_test, found.model, held.training)
        pieces["proportional_hazards"] = attempt("check of proportional hazards", test)
    return replace(found, **pieces)


def _dependence(found: Analysis, training: Sample, names: Iterable[str]) -> dict[str, Any]:
    model, rows = found.chosen, training
    if found.chosen_name == found.model_name:  # after one split, its copy saw only some rows
        model, rows = found.model, found.sample
    return {name: partial_dependence(model, weighted_table(rows), name) for name in names}


def _with_control_first(frame: pd.DataFrame, treatment: str | None, reference: Any) -> pd.DataFrame:
    """Make the control arm the first level, so that contrast and coefficients share a reference."""
    if treatment is None:
        if reference is not None:
            raise InputError("reference= needs treatment=, the column of arms.")
        return frame
    column = frame[columns_used([treatment], frame)[0]]
    categories = pd.Categorical(column).remove_unused_categories()
    arms = categories.categories.tolist()
    ordered = control_first(arms, reference, treatment) if arms else arms
    if column.dtype.kind != "O" or ordered == arms:
        return frame
    return frame.assign(**{treatment: categories.reorder_categories(ordered)})


def _is_all(covariates: object) -> bool:
    return isinstance(covariates, str) and covariates == "all"


def _covariates(
    frame: pd.DataFrame,
    asked: str | Sequence[str] | None,
    treatment: str | None,
    outcome: dict[str, Any],
    specification: Specification,
) -> tuple[list[str], dict[str, str], list[str]]:
    """The columns to use, those left out with the reason, and those that could have been used."""
    first = [] if treatment is None else [treatment]
    if asked is not None and not _is_all(asked):
        named = [asked] if isinstance(asked, str) else list(asked)
        return columns_used(list(dict.fromkeys([*first, *named])), frame), {}, []
    with warnings.catch_warnings(action="ignore", category=CuremixWarning):
        bare, *_ = gather(frame, [], **outcome).causes.values()
    others = [name for name in frame.columns if name not in (*bare.roles.names, *first)]
    preparation = specification.preparation(bare.outcome.subjects.counts)
    rows = frame[others].iloc[kept_rows(frame, bare)]
    left_out = screen(rows, bare.outcome, bare.roles.drop_missing, preparation)
    usable = [name for name in others if name not in left_out]
    return (first, left_out, usable) if asked is None else (first + usable, left_out, [])


def _attempt(
    failures: dict[str, str], piece: str, compute: Callable[..., T], *arguments: Any, **options: Any
) -> T | None:
    """A side piece that fails is reported, and the rest of the analysis stands."""
    try:
        return compute(*arguments, **options)
    except Exception as error:
        why = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        failures[piece] = why
        notify(f"There is no {piece}. {why}")
        return None


def _choose(comparison: Comparison | None, regression: str) -> str:
    """The regression, unless a model that converged predicts clearly better."""
    if comparison is None or comparison.best is None:
        return regression
    own, best = comparison.loc[regression], comparison.loc[comparison.best]
    beaten = -own["difference"] > comparison.clear * own["se"] + 1e-8 and best["difference"] == 0
    return comparison.best if beaten and "not converged" not in best["flags"] else regression


def weighted_table(sample: Sample) -> pd.DataFrame:
    """The covariates, with the weights under their own name, where averages look for them."""
    named = dict(sample.roles.columns)
    column = named.get("weights") or named.get("sampling_weights")
    if column is None or column in sample.frame:
        return sample.frame
    return sample.frame.assign(**{column: sample.outcome.weights})
