"""Comparing models on the same rows: by what they predict for held-out rows, and by AIC and BIC."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from curemix.comparison.fold_scores import score_kaplan_meier, try_fit, try_scores
from curemix.comparison.ranking import KAPLAN_MEIER, Tally, full_table, subgroup_table
from curemix.comparison.result import Comparison, table_notes
from curemix.comparison.splits import plan_scoring, split_rows
from curemix.data.formulas.design import columns_used
from curemix.data.frames import as_frame
from curemix.data.sample import Sample, gather
from curemix.errors import CuremixWarning, InputError, listing
from curemix.fitting.problem import NO_EVENTS
from curemix.metrics.scored_rows import groups_in
from curemix.model import CureModel
from curemix.model.fitted import FittedModel, fitted_of
from curemix.model.influence import refuse_deciding_values
from curemix.model.options import Options
from curemix.parallel import Progress, run_tasks


def compare(
    models: Mapping[str, CureModel],
    data: Any,
    y: Any = None,
    *,
    cv: int | None = 5,
    repeats: int = 1,
    test: Any = None,
    times: ArrayLike | None = None,
    by: Any = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
    **outcome: Any,
) -> Comparison:
    """Rank models by how well they predict held-out rows, beside Kaplan–Meier, AIC and BIC.

    Parameters
    ----------
    models : dict of CureModel
        By name, fitted or not. Copies are fitted, all to the same rows: those that are complete
        in every column that any of them uses.
    data, y, **outcome
        As in `CureModel.fit`: ``time=``, ``event=``, ``weights=`` and the rest.
    cv : int or None
        The number of folds. None gives the criteria alone.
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

    Examples
    --------
    >>> import curemix as cm
    >>> models = {"nodes": cm.CureModel("over_4_nodes", "1"), "age": cm.CureModel("age", "1")}
    >>> cm.compare(models, cm.datasets.load_colon(), time="years", event="relapse").best
    'nodes'
    """
    _check_models(models)
    frame, held = as_frame(data), None
    options = [Options.of(model) for model in models.values()]
    needed = (one.columns_needed(frame, whole=y is not None) for one in options)
    columns = list(dict.fromkeys(name for names in needed for name in names))
    scored = sample = gather(frame, columns, y, **outcome)
    for one in options:
        refuse_deciding_values(one, sample)
    if test is not None:
        rows, test_y = test if isinstance(test, tuple) else (test, None)
        if test_y is None and len(sample.roles.names) < len(sample.roles.columns):
            raise InputError("The outcome is not given by column names, so use test=(X, y).")
        frame = as_frame(rows)
        kept = {
            k: v for k, v in outcome.items() if test_y is None or k in ("drop_missing", "trust")
        }
        scored = held = gather(frame, columns_used(columns, frame), test_y, **kept)
    groups = groups_in(scored, by, frame)
    result = compare_sample(
        models,
        sample,
        cv=cv,
        repeats=repeats,
        test=held,
        times=times,
        groups=groups,
        n_jobs=n_jobs,
        random_state=random_state,
        progress=progress,
    )
    if len(names := result.table.index[result["flags"].str.contains("failed|not converged")]):
        message = f"A fit of {listing(names)} failed or did not converge. See the notes."
        warnings.warn(message, CuremixWarning, stacklevel=2)
    return result


def compare_sample(
    models: Mapping[str, CureModel],
    sample: Sample,
    *,
    cv: int | None = 5,
    repeats: int = 1,
    test: Sample | None = None,
    times: ArrayLike | None = None,
    groups: "pd.Series[Any] | None" = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> Comparison:
    """`compare`, on rows that are already checked. This gives no warning."""
    if cv is None and test is None and not (times is None and groups is None):
        raise InputError("times= and by= need held-out rows: give cv= or test=.")
    if not sample.outcome.event.any():
        raise InputError(NO_EVENTS)
    scored = sample if test is None else test
    scoring = plan_scoring(scored, times, groups)
    splits = split_rows(sample, test, cv, repeats, random_state)
    run = partial(_run, n_jobs, progress, len(models) * (1 + len(splits)))

    fits = run(0, partial(try_fit, sample), list(models.items()))
    results = dict(zip(models, fits, strict=True))
    failures = {name: one for name, one in results.items() if isinstance(one, str)}
    estimators = {name: one for name, one in results.items() if isinstance(one, CureModel)}
    fitted = {name: fitted_of(one) for name, one in estimators.items()}
    if not fitted:
        raise InputError(f"No model could be fitted. {next(iter(failures.values()))}")

    tallies = {name: Tally(scoring) for name in fitted if splits}
    tasks = [(name, split) for name in tallies for split in splits]
    fold_scores = run(
        len(models) + len(failures) * len(splits),
        partial(try_scores, scoring, test is None),
        [(fitted[name], split) for name, split in tasks],
    )
    for (name, split), scores in zip(tasks, fold_scores, strict=True):
        if isinstance(scores, str):
            failures.setdefault(name, f"In a fold: {scores}")
        else:
            tallies[name].add(split, scores)
    tallies = {name: tally for name, tally in tallies.items() if name not in failures}
    special = sample.outcome.special or scored.outcome.special
    if splits and not special:
        tallies[KAPLAN_MEIER] = Tally(scoring)
        for split in splits:
            tallies[KAPLAN_MEIER].add(split, score_kaplan_meier(sample, split, scoring))

    table = full_table(
        [*models, *([KAPLAN_MEIER] if not special else [])], fitted, tallies, scoring
    )
    table.loc[list(failures), "flags"] = "failed"
    notes = table_notes(table) + [f"{name!r} failed. {why}" for name, why in failures.items()]
    if any(tally.unseen for tally in tallies.values()):
        notes.append(
            "A rare category or value was absent from some training folds. Its rows are scored "
            "all the same, as if it had no effect of its own."
        )
    if special:
        notes.append(
            f"With {special[0]}=, models are judged by their likelihood. Kaplan–Meier has none to "
            "set against it, so it is no yardstick here, and there are no scores at horizons."
        )
    horizons = tuple(scoring.times.tolist()) if tallies else ()
    return Comparison(
        table=table,
        models=estimators,
        notes=tuple(notes),
        subgroups=subgroup_table(tallies, scoring, groups),
        predictions={
            name: pd.DataFrame(tally.predictions.T, scored.frame.index, ["cure", *horizons])
            for name, tally in tallies.items()
        },
        outcome=scored.outcome,
        times=horizons,
        description=_description(next(iter(fitted.values())), test, cv, repeats),
    )


def _check_models(models: Mapping[str, CureModel]) -> None:
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models by name, as in {'weibull': first, 'cox': second}.")
    for name, model in models.items():
        if not isinstance(name, str) or name == KAPLAN_MEIER:
            raise InputError(f"A model's name is text other than {KAPLAN_MEIER!r}, not {name!r}.")
        if not isinstance(model, CureModel):
            raise InputError(f"Model {name!r} must be a CureModel, not {model!r:.60}.")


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


def _description(model: FittedModel, test: Sample | None, cv: int | None, repeats: int) -> str:
    data = model.training
    sentences = [
        f"Every model is fitted to {data.subjects:,.0f} subjects, {data.events:,.0f} events."
    ]
    sentences += [str(data.omitted)] if data.omitted.rows else []
    if test is not None:
        sentences.append(f"Scores are from {len(test):,} test rows.")
        sentences += [str(test.omitted)] if test.omitted.rows else []
    elif cv is not None:
        again = f", repeated {repeats} times" if repeats > 1 else ""
        sentences.append(f"Scores are from {cv}-fold cross-validation{again}.")
    return " ".join(sentences)
