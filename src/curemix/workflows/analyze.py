"""`analyze`: every step of the main job, in order."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pandas as pd
from numpy.typing import ArrayLike

from curemix.data.columns import as_frame
from curemix.data.encoding import Formula
from curemix.data.formulas.design import columns_used
from curemix.data.life_table import MatchedTable
from curemix.data.outcome_columns import as_values
from curemix.data.sample import Sample, gather
from curemix.errors import CuremixWarning, InputError, unknown, whole_number
from curemix.estimators.cure_model import CureModel
from curemix.inference import bootstrap as resampling
from curemix.inference.criteria import why_no_likelihood
from curemix.inference.population import control_arm
from curemix.inference.standardise import Standardised, standardise
from curemix.models.influence import refuse_deciding_values
from curemix.models.prediction import fitted_of
from curemix.models.specification import Specification
from curemix.parallel import Progress, workers_starting
from curemix.validation.calibration import proportional_hazards_test
from curemix.validation.compare import compare_sample
from curemix.validation.comparison import Comparison
from curemix.validation.diagnose import diagnose
from curemix.validation.importance import permutation_importance
from curemix.validation.partial_dependence import partial_dependence
from curemix.validation.scored_rows import kept_rows
from curemix.workflows.analyze_competing import analyze_causes
from curemix.workflows.findings import Findings, Memo, Written, as_dict
from curemix.workflows.planning import hold_out, hold_out_as_asked, horizons, line_up
from curemix.workflows.screening import find_leaks, screen
from curemix.workflows.wording import answer as models
from curemix.workflows.wording import answer as opening
from curemix.workflows.wording import checks, effects
from curemix.workflows.wording.answer import suspect_sentences


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Findings, Memo):
    """What `curemix.analyze` found. It prints as a memo. A piece that is absent is None.

    Attributes
    ----------
    sections : tuple of Section
        The findings in words and tables, in reading order.
    brief : tuple of Section
        The answer and its key table, as the command prints them.
    identified : bool or None
    cure : Cure
    coefficients : DataFrame
    sample : Sample
        The rows used.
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
        Of ``model``.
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

    def _written(self) -> Written:
        return {
            "answer": ("The answer", opening.answer(self)),
            "data": ("The data", opening.data(self)),
            "treatment": ("The treatment", effects.treatment(self)),
            "comparison": ("Models compared", models.comparison(self)),
            "coefficients": ("Coefficients", effects.coefficients(self)),
            "drivers": ("What predicts cure and timing", effects.drivers(self)),
            "checks": ("Checks", checks.checks(self)),
            "failures": ("What could not be done", checks.failures(self.failures)),
        }

    def _written_briefly(self) -> Written:
        if self.contrast is not None:
            key, blocks = "treatment", effects.main_contrast(self)
        elif self.covariates:
            key, blocks = "coefficients", effects.main_ratios(self)
        else:
            key, blocks = "comparison", models.ranking(self)
        whole = self._written()
        whole = {**whole, key: (whole[key][0], blocks)}
        return {name: whole[name] for name in ("answer", key, "data", "failures")}

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values for `json.dumps`: no NaN, and no subject's row."""
        about = {"source": self.source, "command": self.command, "versions": self.versions}
        return as_dict(self, self.sections) | about


T = TypeVar("T")
_REPLICATES = 100
_MOST_CURVES = 4
_MOST_ARMS = 20


def analyze(
    data: Any,
    *,
    time: Any,
    event: Any = None,
    covariates: str | Sequence[str] | None = None,
    entry: Any = None,
    upper: Any = None,
    expected_hazard: Any = None,
    background: MatchedTable | None = None,
    weights: Any = None,
    sampling_weights: Any = None,
    subject: Any = None,
    cluster: Any = None,
    event_value: object = None,
    competing: object = None,
    censored: object = None,
    drop_missing: bool = False,
    trust: str | Sequence[str] = (),
    baseline: Any = None,
    structure: Any = "mixture",
    shape: Formula = "1",
    tail: str = "auto",
    cure_prior: Any = None,
    no_events_after: float | None = None,
    rounding: str = "auto",
    missing: str = "drop",
    min_frequency: int | None = None,
    learners: Sequence[str] | None = None,
    times: ArrayLike | None = None,
    treatment: str | None = None,
    reference: Any = None,
    cv: int | None = None,
    validate_by: Any = None,
    out_of_time: Any = None,
    bootstrap: int | None = None,
    n_jobs: int | None = 1,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> Any:
    """Estimate the cure fraction, check that follow-up identifies it, and compare models.

    Parameters
    ----------
    data : DataFrame
    time, event, entry, upper, expected_hazard, weights, sampling_weights, event_value, drop_missing
        As in `CureModel.fit`.
    trust, censored : optional
        As in `CureModel.fit`.
    background : optional
        As in `CureModel.fit`. The analysis is then of relative survival.
    subject, cluster : optional
        As in `CureModel.fit`. A covariate that changes within a subject enters the latency alone.
    competing : optional
        The value of ``event``, or a list of such, that rules out the event itself, as death does a
        relapse. Each gets a model with no cure, and the answer is the risk of each event.
    covariates : list of str or "all", optional
        Names of columns, for both parts. ``"all"`` leaves out, and names, identifiers, copies of
        the outcome and other columns that cannot serve. By default there are none.
    baseline, structure, shape, rounding, missing, min_frequency
        As in `CureModel`. The baseline is ``"cox"`` unless the outcome needs a parametric one.
    tail, cure_prior, no_events_after
        As in `CureModel`, for every model with a cure fraction.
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
    n_jobs : int
        The number of processes, or -1 for one a core. The numbers do not depend on it.
    random_state : int or None
    progress : callable, optional
        Called with the number of the comparison's fits done, and their total.

    Returns
    -------
    Analysis
        With ``competing``, one that has ``lifetime`` and ``incidence`` in place of ``cure``.

    Examples
    --------
    >>> import curemix as cm
    >>> found = cm.analyze(cm.datasets.load_colon(), time="years", event="relapse")
    >>> found.identified, round(found.cure.fraction, 2)
    (True, 0.45)
    """
    frame = _with_control_first(as_frame(data), treatment, reference)
    roles: dict[str, Any] = {
        "time": time,
        "event": event,
        "entry": entry,
        "upper": upper,
        "expected_hazard": expected_hazard,
        "background": background,
        "weights": weights,
        "sampling_weights": sampling_weights,
        "subject": subject,
        "cluster": cluster,
    }
    roles |= {"censored": censored, "drop_missing": drop_missing, "trust": trust}
    read: Callable[..., Sample] = partial(gather, event_value=event_value, **roles)
    if others := as_values(competing):
        events = [1 if event_value is None else event_value, *others]
        read_causes: Callable[..., Sample] = partial(gather, events=events, **roles)
        read = lambda rows, columns: read_causes(rows, columns).causes[events[0]]  # noqa: E731
    asked = CureModel(
        shape=shape,
        structure=structure,
        tail=tail,
        cure_prior=cure_prior,
        no_events_after=no_events_after,
        rounding=rounding,
        missing=missing,
        min_frequency=min_frequency,
        random_state=random_state,
    )
    options = Specification.of(asked)
    names, left_out, candidates = _covariates(frame, covariates, treatment, read, options)
    columns = [*names, *columns_used(shape, frame)]
    # A subject of no known arm belongs in no contrast.
    imputed = set(columns) - {treatment} if options.imputes else set()
    causes = read_causes(frame, columns, imputed=imputed) if others else None
    sample = causes.causes[events[0]] if causes else read(frame, columns, imputed=imputed)
    suspects = {} if _is_all(covariates) else find_leaks(sample.first_rows, sample.outcome)
    for sentence in suspect_sentences(suspects):
        warnings.warn(sentence, CuremixWarning, stacklevel=2)
    if bootstrap:
        whole_number("bootstrap", bootstrap, 2)
    if treatment is not None and (arms := sample.frame[treatment].nunique()) > _MOST_ARMS:
        raise InputError(
            f"The treatment {treatment!r} has {arms:,} values, and at most {_MOST_ARMS} can be "
            "contrasted. Group them, or give it as a covariate."
        )
    changing = {} if sample.history is None else sample.history.changing(sample.frame, names)
    fixed = [name for name in names if name not in changing or name == treatment]
    asked.set_params(incidence=fixed, latency=names)
    failures = dict[str, str]()
    attempt = partial(_attempt, failures)
    common: dict[str, Any] = {"n_jobs": n_jobs, "random_state": random_state}
    held = hold_out_as_asked(frame, sample, validate_by, out_of_time, cv, random_state)
    if causes:
        return analyze_causes(
            causes, asked, attempt, baseline=baseline, learners=learners, treatment=treatment,
            reference=reference, times=times, cv=cv, held=held, bootstrap=bootstrap, common=common,
            progress=progress, covariates=tuple(names), left_out=left_out, suspects=suspects,
            failures=failures,
        )  # fmt: skip
    refuse_deciding_values(Specification.of(asked), sample)
    lineup = line_up(sample, asked, baseline, learners, treatment)
    at = horizons(sample, times, held)
    model, rows, fitted = lineup.model, weighted_table(sample), fitted_of(lineup.model)

    held = held or hold_out(sample, fitted, cv, random_state)
    diagnosis = None
    with workers_starting(n_jobs, compare_sample.__module__):
        if fitted.has_cure:
            diagnosis = attempt("diagnosis", lambda: diagnose(model, sample, by=treatment))
    compare = partial(
        compare_sample,
        lineup.rivals,
        held.training,
        cv=held.folds or held.cv,
        test=held.test,
        groups=held.groups,
    )
    comparison = attempt(
        "comparison", lambda: compare(times=at or None, progress=progress, **common)
    )
    chosen_name = _choose(comparison, lineup.name)
    chosen = comparison.models.get(chosen_name, model) if comparison else model

    replicates = importance = calibration = hazards = means = None
    dependence: dict[str, Any] = {}
    if bootstrap is None:
        bootstrap = _REPLICATES * (fitted.fit.uncertainty.covariance is None)
    if bootstrap:
        resample = partial(resampling.bootstrap, model, sample, n=bootstrap, **common)
        replicates = attempt("bootstrap", resample)
    if treatment is not None or times is not None:
        weighting: dict[str, Any] = {sample.outcome.subjects.role: sample.outcome.weights}
        average = partial(standardise, model, sample, treatment, at or None, reference=reference)
        average = partial(average, fixed=False, relative=background is not None, **weighting)
        means = attempt(
            "contrast" if treatment else "survival", lambda: average(bootstrap=replicates)
        )
    if names and comparison:
        scored, folds = (held.training, held.cv) if held.test is None else (held.test, None)
        shuffle = partial(permutation_importance, chosen, scored, cv=folds, **common)
        importance = attempt("importance", shuffle)
    if importance and fitted.has_cure and fixed:
        # After one split, the comparison's own regression has seen only some of the rows.
        explained = model if chosen_name == lineup.name else chosen
        seen = rows if explained is model else weighted_table(held.training)
        leading = importance.table.loc["incidence"].index[:_MOST_CURVES]
        curves = attempt(
            "partial dependence",
            lambda: {n: partial_dependence(explained, seen, n) for n in leading},
        )
        dependence = curves or {}
    if names and comparison and comparison.times and chosen_name in comparison.predictions:
        calibration = attempt("calibration", partial(comparison.calibration, chosen_name))
    if names and fitted.baseline.is_proportional and shape == "1" and not why_no_likelihood(fitted):
        check = partial(proportional_hazards_test, model, held.training)
        hazards = attempt("check of proportional hazards", check)
    for sentence in fitted.cautions():
        warnings.warn(sentence, CuremixWarning, stacklevel=2)
    return Analysis(
        sample=sample,
        covariates=tuple(names),
        left_out=left_out,
        candidates=tuple(candidates),
        suspects=suspects,
        decisions=lineup.decisions,
        model=model,
        model_name=lineup.name,
        chosen=chosen,
        chosen_name=chosen_name,
        times=at,
        diagnosis=diagnosis,
        bootstrap=replicates,
        comparison=comparison,
        held_out=held.sentence,
        importance=importance,
        dependence=dependence,
        calibration=calibration,
        proportional_hazards=hazards,
        contrast=means if treatment else None,
        survival=_survival(means) if means and not treatment else None,
        failures=failures,
    )


def _survival(means: Standardised) -> pd.DataFrame:
    table = means.estimates
    return table[table["quantity"].str.endswith("survival")].reset_index(drop=True)


def _with_control_first(frame: pd.DataFrame, treatment: str | None, reference: Any) -> pd.DataFrame:
    """So that the contrast and the coefficients have the same reference."""
    if treatment is None:
        if reference is not None:
            raise InputError("reference= needs treatment=, the column of arms.")
        return frame
    column = frame[columns_used([treatment], frame)[0]]
    categories = pd.Categorical(column).remove_unused_categories()
    arms = categories.categories.tolist()
    if reference is not None and reference not in arms:
        raise unknown(f"value of {treatment}", reference, arms)
    if column.dtype.kind != "O" or not arms:
        return frame
    if (control := control_arm(arms, reference)) == arms[0]:
        return frame
    ordered = sorted(arms, key=lambda arm: arm != control)
    return frame.assign(**{treatment: categories.reorder_categories(ordered)})


def _is_all(covariates: object) -> bool:
    return isinstance(covariates, str) and covariates == "all"


def _covariates(
    frame: pd.DataFrame,
    asked: str | Sequence[str] | None,
    treatment: str | None,
    read: Callable[..., Sample],
    options: Specification,
) -> tuple[list[str], dict[str, str], list[str]]:
    """The columns to use, those left out with the reason, and those that could have been used."""
    first = [] if treatment is None else [treatment]
    if asked is not None and not _is_all(asked):
        named = [asked] if isinstance(asked, str) else list(asked)
        return columns_used(list(dict.fromkeys([*first, *named])), frame), {}, []
    with warnings.catch_warnings(action="ignore", category=CuremixWarning):
        bare = read(frame, [])
    others = [name for name in frame.columns if name not in (*bare.roles.names, *first)]
    preparation = options.preparation(bare.outcome.subjects.counts)
    left_out = screen(
        frame[others].iloc[kept_rows(frame, bare)],
        bare.outcome,
        bare.roles.drop_missing,
        preparation,
    )
    usable = [name for name in others if name not in left_out]
    return (first, left_out, usable) if asked is None else (first + usable, left_out, [])


def _attempt(failures: dict[str, str], piece: str, compute: Callable[[], T]) -> T | None:
    """A side piece that fails is reported, and the rest of the analysis stands."""
    try:
        return compute()
    except Exception as error:
        why = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        failures[piece] = why
        warnings.warn(f"There is no {piece}. {why}", CuremixWarning, stacklevel=3)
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
