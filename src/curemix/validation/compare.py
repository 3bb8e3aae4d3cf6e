"""Comparing models on the same rows: by what they predict for held-out rows, and by AIC and BIC."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Number
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from curemix.data.columns import as_frame
from curemix.data.formulas.design import columns_used
from curemix.data.sample import EVENT, Sample, gather, other_columns
from curemix.errors import InputError, counted, listing, notify
from curemix.estimators.base import Estimator, for_each_cause
from curemix.fitting.problem import NO_EVENTS
from curemix.models.fit import refuse_deciding_values
from curemix.models.prediction import curves_of
from curemix.parallel import Progress, run_tasks
from curemix.validation.comparison import REFERENCES, Comparison, reference_name, summarise
from curemix.validation.fold_scores import Tally, score_nonparametric, try_scores
from curemix.validation.folds import Scoring, split_by_cv, split_by_test
from curemix.validation.rivals import Rival, read_rival
from curemix.validation.scored_rows import groups_in, row_labels

# The options of the outcome that still apply to test rows whose outcome is given as y.
_NOT_IN_Y = {"drop_missing", "trust", "background"}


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
) -> Comparison:
    """Rank models by how well they predict held-out rows, beside Kaplan–Meier, AIC and BIC.

    Parameters
    ----------
    models : dict
        By name, fitted or not. Copies are fitted, all to the same rows: those that are complete
        in every column that any of them uses unimputed. Beside a `CureModel` may be others: an
        estimator or pipeline of scikit-survival, a fitter of lifelines, or any object with
        ``fit(X, y)`` and ``predict_survival(X, times)``. These get the cure models' columns,
        or all of ``data`` if ``y`` is given; ``(model, columns)`` names its own.
        A `CompetingEvents` is compared only with others of the same events.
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

    Examples
    --------
    >>> import curemix as cm
    >>> models = {"nodes": cm.CureModel("over_4_nodes", "1"), "age": cm.CureModel("age", "1")}
    >>> cm.compare(models, cm.datasets.load_colon(), time="years", event="relapse").best
    'nodes'
    """
    if isinstance(data, Sample):  # from `analyze`, which has checked the models and the rows
        sample, frame = data, data.frame
    else:
        models, sample, test, frame = _read(models, data, y, test, outcome)
    if not sample.outcome.event.any():
        raise InputError(NO_EVENTS)
    scored, splits = sample if test is None else test, []
    groups = None if groups is None else row_labels(groups, "groups", frame, scored)
    if test is not None:
        splits = [split_by_test(sample, test, cv)]
    elif cv is not None:
        splits = list(split_by_cv(sample, frame, cv, repeats, random_state, groups))
    elif not (times is None and by is None and groups is None):
        raise InputError("times=, by= and groups= need held-out rows: give cv= or test=.")
    scoring = Scoring(scored, splits, times, groups_in(scored, by, frame), groups)
    rivals = {name: model for name, model in models.items() if isinstance(model, Rival)}
    if rivals:
        _require_plain_rows(list(rivals), [sample, scored], bool(splits))
    total = len(models) * (1 + len(splits))

    def run(function: Callable[[Any], Any], tasks: list[Any], before: int) -> Iterator[Any]:
        report = progress and (lambda done, _: progress(before + done, total))
        return run_tasks(function, tasks, n_jobs=n_jobs, progress=report)

    fits = dict(zip(models, run(partial(_try_fit, sample), list(models.items()), 0), strict=True))
    failures = {name: one for name, one in fits.items() if isinstance(one, str)}
    fitted = {name: curves_of(one) for name, one in fits.items() if isinstance(one, Estimator)}
    if not fitted:
        raise InputError(f"No model could be fitted. {next(iter(failures.values()))}")

    # A fold fits another library's model afresh, and a test set is scored by its fit to all rows.
    entrants = (rivals if test is None else fits) | fitted
    tallies = {name: Tally(scoring) for name in models if splits and name not in failures}
    # Quick and slow fits alternate, or a batch of the slowest would go to one worker.
    tasks = [(name, split) for split in splits for name in tallies]
    score = partial(try_scores, scoring, test is None)
    results = run(score, [(entrants[name], split) for name, split in tasks], total - len(tasks))
    for (name, split), scores in zip(tasks, results, strict=True):
        if isinstance(scores, str):
            failures.setdefault(name, f"In a fold: {scores}")
        else:
            tallies[name].add(split, scores)
    tallies = {name: tally for name, tally in tallies.items() if name not in failures}
    if splits and not scoring.why_likelihood:
        reference = tallies[reference_name(sample.causes)] = Tally(scoring)
        for split in splits:
            reference.add(split, score_nonparametric(sample, split, scoring))
    description = " ".join(_description(sample, scoring, cv, repeats, len(splits)))
    result = summarise(fits, failures, tallies, scoring, description)
    doubtful = result.table.index[result.table["flags"].str.contains("failed|not converged")]
    if len(doubtful) and data is not sample:  # an analysis says so in its own words
        notify(f"A fit of {listing(doubtful)} failed or did not converge. See the notes.")
    return result


def _read(
    models: Mapping[str, Any], data: Any, y: Any, test: Any, outcome: dict[str, Any]
) -> tuple[dict[str, Any], Sample, Sample | None, pd.DataFrame]:
    """The checked models, the rows to fit to, any test rows, and the table of the scored rows."""
    events = _shared_events(models)
    frame = as_frame(data)
    ours = [model.specifications() for model in models.values() if isinstance(model, Estimator)]
    options = [one for each in ours for one in each.values()]
    needed = [one.columns_needed(frame, whole=y is not None) for one in options]
    columns = list(dict.fromkeys(chain(*needed)))
    named = {source for source in outcome.values() if isinstance(source, str)}
    usual = columns if y is None else [name for name in frame.columns if name not in named]
    rivals = {
        name: read_rival(name, model, frame, usual)
        for name, model in models.items()
        if not isinstance(model, Estimator)
    }
    columns = list(dict.fromkeys(chain(columns, *(one.columns for one in rivals.values()))))
    # Beside a model that imputes, a rival takes the rows with gaps too.
    complete = [names for one, names in zip(options, needed, strict=True) if not one.imputes]
    imputed = set(columns if len(complete) < len(options) else ()).difference(*complete)
    sample = gather(frame, columns, y, events=events, imputed=imputed, **outcome)
    if rivals and y is not None:
        other_columns(sample)  # refuses a copy of the outcome
    for each in ours:
        for_each_cause(refuse_deciding_values, each, sample)
    if test is not None:
        rows, test_y = test if isinstance(test, tuple) else (test, None)
        if test_y is not None:
            outcome = {name: outcome[name] for name in outcome.keys() & _NOT_IN_Y}
        elif len(sample.roles.names) < len(sample.roles.columns):
            raise InputError("The outcome is not given by column names, so use test=(X, y).")
        else:  # external counts are for fitting only
            outcome |= {"censored": sample.censored or None, "external": None}
        frame = as_frame(rows)
        columns = columns_used(columns, frame)
        test = gather(frame, columns, test_y, events=events, imputed=imputed, **outcome)
    return {**models, **rivals}, sample, test, frame


def _try_fit(sample: Sample, task: tuple[str, Estimator[Any] | Rival]) -> Any:
    """The fit to all rows, or why it failed. A mistake in the data or the options is raised."""
    name, model = task
    try:
        if isinstance(model, Rival):
            return model.fit(sample)
        each = model.specifications().values()
        columns = dict.fromkeys(chain(*(o.columns_needed(sample.frame, whole=True) for o in each)))
        return model.fitted_to(replace(sample, frame=sample.frame[list(columns)]))
    except InputError as error:
        raise InputError(f"Model {name!r}: {error}") from None
    except Exception as error:  # a user's own learner may raise anything
        return f"{type(error).__name__}: {error}"


def _require_plain_rows(rivals: list[str], samples: list[Sample], holds_out: bool) -> None:
    lead = f"Other libraries' models ({listing(rivals)})"
    if any(one.history for one in samples):
        raise InputError(
            f"{lead} take one row a subject, and these covariates change. Leave them out."
        )
    lead += " are scored on held-out survival"
    if special := samples[0].outcome.special:
        raise InputError(f"{lead}, which cannot allow for {special[0]}=. Leave them out.")
    if not holds_out:
        raise InputError(f"{lead}, so give cv=.")


def _shared_events(models: Mapping[str, Any]) -> list[Any]:
    """Check the models, and give the events that they are all of."""
    if not isinstance(models, Mapping) or not models:
        raise InputError("Give the models by name, as in {'weibull': first, 'cox': second}.")
    if not any(isinstance(model, Estimator) for model in models.values()):
        raise InputError(f"At least one of {listing(models)} must be a CureModel.")
    events, *others = (
        list(model.specifications()) if isinstance(model, Estimator) else [EVENT]
        for model in models.values()
    )
    if any(set(other) != set(events) for other in others):
        raise InputError(
            "A CompetingEvents can be compared only with others of the same events. To compare "
            "models of one cause, give the other events as censored=."
        )
    for name in models:
        if not isinstance(name, str) or name in REFERENCES:
            raise InputError(
                f"A model's name is text other than {listing(REFERENCES)}, not {name!r}."
            )
    return events


def _description(
    sample: Sample, scoring: Scoring, cv: Any, repeats: int, splits: int
) -> Iterator[str]:
    subjects, scored = sample.outcome.subjects, scoring.sample
    events = subjects.take(sample.outcome.event).count
    yield f"Every model is fitted to {subjects.count:,.0f} subjects, {events:,.0f} events."
    if sample.omitted.rows:
        yield sample.omitted.sentence(sample.roles.unit)
    if scored is not sample:
        yield f"Scores are from {len(scored):,} test rows."
        if scored.omitted.rows:
            yield scored.omitted.sentence(scored.roles.unit)
    elif isinstance(cv, Number):
        again = f", repeated {repeats} times" if repeats > 1 else ""
        yield f"Scores are from {cv}-fold cross-validation{again}."
    elif splits:
        folds = counted(splits, "given fold")
        yield f"Scores are from {len(scoring.rows):,} rows, held out in {folds}."
    if sample.competing and splits:
        kind = "log-likelihood" if scoring.why_likelihood else "log score"
        yield f"The {kind} is of which event came and when."
