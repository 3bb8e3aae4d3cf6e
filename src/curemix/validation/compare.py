"""Comparing models on the same rows: by what they predict for held-out rows, and by AIC and BIC."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.data.columns import as_frame
from curemix.data.formulas.design import columns_used
from curemix.data.sample import Sample, gather, other_columns
from curemix.errors import CuremixWarning, InputError, counted, listing
from curemix.estimators.competing_events import CompetingEvents
from curemix.estimators.cure_model import CureModel
from curemix.fitting.problem import NO_EVENTS
from curemix.models.curves import FittedModel
from curemix.models.influence import refuse_deciding_values
from curemix.models.prediction import fitted_of
from curemix.models.specification import Specification
from curemix.parallel import Progress, run_tasks
from curemix.validation.compare_competing import compare_competing
from curemix.validation.comparison import (
    CLEAR,
    KAPLAN_MEIER,
    Comparison,
    Tally,
    clear_with,
    full_table,
    subgroup_table,
    table_notes,
)
from curemix.validation.fold_scores import score_kaplan_meier, try_fit, try_scores
from curemix.validation.folds import (
    GivenFolds,
    Scoring,
    plan_scoring,
    read_cv,
    require_whole_clusters,
    row_labels,
    split_rows,
)
from curemix.validation.rivals import FittedRival, Rival, read_rival
from curemix.validation.scored_rows import groups_in

_SPECIAL = {
    "upper": "interval censoring",
    "entry": "late entry",
    "expected_hazard": "background mortality",
}


def compare(
    models: Mapping[str, Any],
    data: Any,
    y: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    repeats: int = 1,
    test: Any = None,
    times: ArrayLike | None = None,
    by: Any = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **outcome: Any,
) -> Any:
    """Rank models by how well they predict held-out rows, beside Kaplan–Meier, AIC and BIC.

    Parameters
    ----------
    models : dict
        By name, fitted or not. Copies are fitted, all to the same rows: those that are complete
        in every column that any of them uses unimputed. Beside a `CureModel` may be others: an
        estimator or pipeline of scikit-survival, a fitter of lifelines, or any object with
        ``fit(X, y)`` and ``predict_survival(X, times)``. These get the cure models' columns,
        or all of ``data`` if ``y`` is given; ``(model, columns)`` names its own.
    data, y, **outcome
        As in `CureModel.fit`: ``time=``, ``event=``, ``weights=`` and the rest.
    cv : int, splitter, list or None
        The number of folds, a scikit-learn splitter, or pairs of training and held-out positions
        in ``data``. None gives the criteria alone.
    groups : str or array-like, optional
        A column's name, or one value a row, such as the centre. A number of folds keeps each group
        whole, a splitter is given them, and standard errors take the groups as the sample.
    repeats : int
        How often the rows are dealt into folds.
    test : DataFrame or (X, y), optional
        Rows to score in place of cross-validation.
    times : array-like, optional
        Horizons for the Brier score, log score and AUC.
    by : str or array-like, optional
        Subgroups of the scored rows: a column's name, or one value a row.
    n_jobs : int, optional
        The number of processes, or -1 for one a core. The numbers do not depend on it.
    random_state : int or None
        Seeds the folds.
    progress : callable, optional
        Called with the number of fits done and their total.

    Returns
    -------
    Comparison
        For models of competing events, one with fewer columns.

    Examples
    --------
    >>> import curemix as cm
    >>> models = {"nodes": cm.CureModel("over_4_nodes", "1"), "age": cm.CureModel("age", "1")}
    >>> cm.compare(models, cm.datasets.load_colon(), time="years", event="relapse").best
    'nodes'
    """
    if isinstance(models, Mapping) and any(isinstance(m, CompetingEvents) for m in models.values()):
        return compare_competing(
            models, data, y, outcome, cv=cv, groups=groups, repeats=repeats, test=test, times=times,
            by=by, n_jobs=n_jobs, random_state=random_state, progress=progress,
        )  # fmt: skip
    _check_models(models)
    frame, held = as_frame(data), None
    options = [Specification.of(model) for model in models.values() if isinstance(model, CureModel)]
    needed = (one.columns_needed(frame, whole=y is not None) for one in options)
    columns = list(dict.fromkeys(name for names in needed for name in names))
    named = {source for source in outcome.values() if isinstance(source, str)}
    usual = columns if y is None else [name for name in frame.columns if name not in named]
    models = {
        name: model if isinstance(model, CureModel) else read_rival(name, model, frame, usual)
        for name, model in models.items()
    }
    rivals = [model for model in models.values() if isinstance(model, Rival)]
    columns = list(dict.fromkeys([*columns, *(name for one in rivals for name in one.columns)]))
    whole = [one.columns_needed(frame, whole=y is not None) for one in options if not one.imputes]
    # Beside a model that imputes, a rival takes the rows with gaps too.
    imputed = set(columns if any(one.imputes for one in options) else ()).difference(*whole)
    scored = sample = gather(frame, columns, y, imputed=imputed, **outcome)
    if rivals and y is not None:
        other_columns(sample)  # refuses a copy of the outcome
    for one in options:
        refuse_deciding_values(one, sample)
    if test is not None:
        rows, test_y = test if isinstance(test, tuple) else (test, None)
        if test_y is None and len(sample.roles.names) < len(sample.roles.columns):
            raise InputError("The outcome is not given by column names, so use test=(X, y).")
        frame = as_frame(rows)
        kept = {
            k: v
            for k, v in outcome.items()
            if test_y is None or k in ("drop_missing", "trust", "background")
        }
        kept.pop("external", None)  # the counts are for fitting
        scored = held = gather(frame, columns_used(columns, frame), test_y, imputed=imputed, **kept)
    labels = None if groups is None else row_labels(groups, "groups", frame, scored)
    cv = read_cv(cv, frame, sample, labels, has_test=test is not None)
    result = compare_sample(
        models,
        sample,
        cv=cv,
        repeats=repeats,
        test=held,
        times=times,
        by=groups_in(scored, by, frame),
        groups=labels,
        n_jobs=n_jobs,
        random_state=random_state,
        progress=progress,
    )
    if len(names := result.table.index[result["flags"].str.contains("failed|not converged")]):
        message = f"A fit of {listing(names)} failed or did not converge. See the notes."
        warnings.warn(message, CuremixWarning, stacklevel=2)
    return result


def compare_sample(
    models: Mapping[str, CureModel | Rival],
    sample: Sample,
    *,
    cv: int | GivenFolds | None = 5,
    repeats: int = 1,
    test: Sample | None = None,
    times: ArrayLike | None = None,
    by: "pd.Series[Any] | None" = None,
    groups: "pd.Series[Any] | None" = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> Comparison:
    """`compare`, on rows that are already checked. This gives no warning."""
    if cv is None and test is None and not (times is None and by is None and groups is None):
        raise InputError("times=, by= and groups= need held-out rows: give cv= or test=.")
    if not sample.outcome.event.any():
        raise InputError(NO_EVENTS)
    scored = sample if test is None else test
    scoring = plan_scoring(
        scored, times, by, cv.held if isinstance(cv, GivenFolds) else None, groups
    )
    splits = split_rows(sample, test, cv, repeats, random_state, groups)
    if test is None:
        require_whole_clusters(sample, splits)
    special = sample.outcome.special or scored.outcome.special
    rivals = {name: model for name, model in models.items() if isinstance(model, Rival)}
    if rivals and (sample.history or scored.history):
        raise InputError(
            f"Other libraries' models ({listing(rivals)}) take one row a subject, and these "
            "covariates change. Leave them out."
        )
    if rivals and (special or not splits):
        raise InputError(
            f"Other libraries' models ({listing(rivals)}) are scored on held-out survival, "
            + (
                f"which cannot allow for {special[0]}=. Leave them out."
                if special
                else "so give cv=."
            )
        )
    run = partial(_run, n_jobs, progress, len(models) * (1 + len(splits)))

    fits = run(0, partial(try_fit, sample), list(models.items()))
    results = dict(zip(models, fits, strict=True))
    failures = {name: one for name, one in results.items() if isinstance(one, str)}
    estimators = {name: one for name, one in results.items() if isinstance(one, CureModel)}
    fitted = {name: fitted_of(one) for name, one in estimators.items()}
    if not fitted:
        raise InputError(f"No model could be fitted. {next(iter(failures.values()))}")

    others = {name: one for name, one in results.items() if isinstance(one, FittedRival)}
    scorers = {**fitted, **(rivals if test is None else others)}
    tallies = {name: Tally(scoring) for name in models if splits and name not in failures}
    # Quick and slow fits alternate, or a batch of the slowest would go to one worker.
    tasks = [(name, split) for split in splits for name in tallies]
    fold_scores = run(
        len(models) + len(failures) * len(splits),
        partial(try_scores, scoring, test is None),
        [(scorers[name], split) for name, split in tasks],
    )
    for (name, split), scores in zip(tasks, fold_scores, strict=True):
        if isinstance(scores, str):
            failures.setdefault(name, f"In a fold: {scores}")
        else:
            tallies[name].add(split, scores)
    tallies = {name: tally for name, tally in tallies.items() if name not in failures}
    if splits and not special:
        tallies[KAPLAN_MEIER] = Tally(scoring)
        for split in splits:
            tallies[KAPLAN_MEIER].add(split, score_kaplan_meier(sample, split, scoring))

    table = full_table(
        [*models, *([KAPLAN_MEIER] if not special else [])], fitted, tallies, scoring, [*others]
    )
    table.loc[list(failures), "flags"] = "failed"
    clear, caveats = _caveats(scoring, tallies, groups)
    notes = table_notes(table, clear) + caveats
    notes += [f"{name!r} failed. {why}" for name, why in failures.items()]
    for name, one in others.items():
        coded = f", with indicators for {listing(one.levels)}" if one.levels else ""
        notes.append(f"{name!r} was given {listing(one.columns) or 'no column'}{coded}.")
    if any(tally.unseen for tally in tallies.values()):
        notes.append(
            "A rare category or value was absent from some training folds. Its rows are scored "
            "all the same, as if it had no effect of its own."
        )
    if special:
        notes.append(
            f"With {_SPECIAL[special[0]]}, models are judged by their likelihood. Kaplan–Meier has "
            "no comparable likelihood, so it is left out, and there are no scores at horizons."
        )
    horizons = tuple(scoring.times.tolist()) if tallies else ()
    return Comparison(
        table=table,
        models=estimators | {name: one.estimator for name, one in others.items()},
        notes=tuple(notes),
        subgroups=subgroup_table(tallies, scoring, by),
        predictions={
            name: pd.DataFrame(tally.predictions.T, scored.frame.index, ["cure", *horizons]).iloc[
                scoring.rows
            ]
            for name, tally in tallies.items()
        },
        outcome=scored.outcome.take(scoring.rows),
        times=horizons,
        roles=scored.roles,
        description=_description(next(iter(fitted.values())), test, cv, repeats),
        clear=clear,
    )


def _caveats(
    scoring: Scoring, tallies: Mapping[str, Tally], groups: "pd.Series[Any] | None"
) -> tuple[float, list[str]]:
    """What counts as a clear difference, and notes on the groups and on rows that have no score."""
    notes, clear = [], float(CLEAR)
    if groups is not None:
        clear = clear_with(count := groups.iloc[scoring.rows].nunique())
        notes.append(
            f"Standard errors are clustered on the {count:,} held-out values of {groups.name!r}"
            + (f", so a difference is clear only past {clear:g} of them." if clear > CLEAR else ".")
            if count > 1
            else f"Only one value of {groups.name!r} is held out, so there is no standard error."
        )
    if KAPLAN_MEIER in tallies:
        values = tallies[KAPLAN_MEIER].values[0][:, scoring.rows]
        for metric, lacking in zip(scoring.metrics, np.isnan(values).sum(axis=1), strict=True):
            if lacking and (metric == "log_score" or metric.startswith("brier")):
                score = "log score" if metric == "log_score" else f"scores at time {metric[6:]}"
                notes.append(
                    f"Left out of the {score}: {counted(int(lacking), 'row')}, in folds that "
                    "were not followed so long."
                )
    return clear, notes


def _check_models(models: Mapping[str, Any]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models by name, as in {'weibull': first, 'cox': second}.")
    for name in models:
        if not isinstance(name, str) or name == KAPLAN_MEIER:
            raise InputError(f"A model's name is text other than {KAPLAN_MEIER!r}, not {name!r}.")
    if not any(isinstance(model, CureModel) for model in models.values()):
        raise InputError(f"At least one of {listing(models)} must be a CureModel.")


def _run(
    n_jobs: int | None,
    progress: Progress | None,
    total: int,
    before: int,
    function: Callable[[Any], Any],
    tasks: list[Any],
) -> Iterator[Any]:
    """One stage of the work, reported as a part of the whole."""
    report = progress and (lambda done, _: progress(before + done, total))
    return run_tasks(function, tasks, n_jobs=n_jobs, progress=report)


def _description(
    model: FittedModel, test: Sample | None, cv: int | GivenFolds | None, repeats: int
) -> str:
    data = model.training
    sentences = [
        f"Every model is fitted to {data.subjects:,.0f} subjects, {data.events:,.0f} events."
    ]
    sentences += [data.omitted.sentence(data.roles.unit)] if data.omitted.rows else []
    if test is not None:
        sentences.append(f"Scores are from {len(test):,} test rows.")
        sentences += [test.omitted.sentence(test.roles.unit)] if test.omitted.rows else []
    elif isinstance(cv, GivenFolds):
        folds = counted(len(cv.pairs), "given fold")
        sentences.append(f"Scores are from {len(cv.held):,} rows, held out in {folds}.")
    elif cv is not None:
        again = f", repeated {repeats} times" if repeats > 1 else ""
        sentences.append(f"Scores are from {cv}-fold cross-validation{again}.")
    return " ".join(sentences)
