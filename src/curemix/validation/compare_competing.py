"""Comparing models of competing events by what they predict for held-out rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.columns import as_frame
from curemix.data.nonparametric import aalen_johansen, kaplan_meier
from curemix.data.sample import NO_EVENT, Roles, Sample
from curemix.display import Block, Printable, percent
from curemix.errors import InputError, counted
from curemix.estimators.base import for_each_cause
from curemix.estimators.competing_events import CompetingEvents, fit_causes
from curemix.models.competing import share_scores
from curemix.models.influence import refuse_deciding_values
from curemix.models.request import Request
from curemix.models.specification import gather_for
from curemix.parallel import Progress, run_tasks
from curemix.validation.comparison import CLEAR, clear_with, fixed, ranked_scores, tie_notes
from curemix.validation.folds import (
    GivenFolds,
    Split,
    cells_reached,
    plan_scoring,
    read_cv,
    require_whole_clusters,
    row_labels,
    split_rows,
)
from curemix.validation.scores import Status, brier_values

AALEN_JOHANSEN = "Aalen-Johansen"


@dataclass(frozen=True, repr=False, eq=False)
class CompetingComparison(Printable):
    """What `curemix.compare` returns for competing events.

    Attributes
    ----------
    table : DataFrame
        A row for each model and one for Aalen–Johansen, best first. ``log_score`` is of which event
        came and when, with its ``difference`` from the first row and the paired ``se``.
        ``brier_relapse_5`` is of having had a relapse by time 5, with its ``_difference`` and
        ``_se``. ``lifetime_relapse`` is from the fit to all rows.
    models : dict
        Each model fitted to all the rows, unless it failed.
    notes : tuple of str
    """

    table: pd.DataFrame
    models: dict[str, CompetingEvents]
    notes: tuple[str, ...]
    description: str
    roles: Roles

    @property
    def best(self) -> str | None:
        ranked = self.table["log_score"].dropna().index
        return next((name for name in ranked if name in self.models), None)

    @property
    def loc(self) -> Any:
        return self.table.loc

    def __getitem__(self, columns: Any) -> Any:
        return self.table[columns]

    def blocks(self) -> Iterator[Block]:
        table = self.table.rename_axis(None)
        yield f"{self.description} Each se is that of the paired difference from the first row."
        yield (
            table[["log_score", "difference", "se"]]
            .map(fixed, digits=4)
            .rename(columns={"log_score": "log score"})
        )
        yield "Lifetime risks, from the fits to all rows:"
        risks = table.filter(regex="^lifetime_").dropna(how="all").map(percent)
        yield risks.rename(columns=lambda name: name.removeprefix("lifetime_"))
        briers = [str(name) for name in table if f"{name}_difference" in table]
        if briers:
            yield "Brier scores for each event's cumulative incidence: smaller is better."
            parts = (name.removeprefix("brier_").rsplit("_", 1) for name in briers)
            titles = [f"{event} by {self.roles.when(float(time))}" for event, time in parts]
            yield table[briers].map(fixed, digits=4).set_axis(titles, axis="columns")
        if self.notes:
            yield "\n".join(self.notes)


def compare_competing(
    models: Mapping[str, Any],
    data: Any,
    y: Any,
    outcome: Mapping[str, Any],
    *,
    cv: Any,
    groups: Any,
    test: Any,
    by: Any,
    **options: Any,
) -> CompetingComparison:
    """`curemix.compare`, for models of the same competing events."""
    kinds = [
        set(m.specifications()) if isinstance(m, CompetingEvents) else {} for m in models.values()
    ]
    if any(kind != kinds[0] for kind in kinds):
        raise InputError(
            "A CompetingEvents can be compared only with others of the same events. To compare "
            "models of one cause, give the other events as censored=."
        )
    if by is not None or (cv is None and test is None):
        raise InputError(
            "Competing events are compared on held-out rows as a whole: give cv= or test=, and "
            "leave out by=. For a subgroup, give it as test=."
        )
    frame, events = as_frame(data), list(next(iter(models.values())).models)
    every = [one for model in models.values() for one in model.specifications().values()]
    samples, held = gather_for(every, frame, y, events, **outcome), None
    if test is not None:
        known = {**outcome, "censored": samples.censored or None}
        held = gather_for(every, frame := as_frame(test), None, events, **known)
    labels = groups if groups is None else row_labels(groups, "groups", frame, held or samples)
    cv = read_cv(cv, frame, samples, labels, has_test=test is not None)
    return compare_causes(models, samples, cv=cv, test=held, groups=labels, **options)


def compare_causes(
    models: Mapping[str, CompetingEvents],
    samples: Sample,
    *,
    cv: Any = 5,
    repeats: int = 1,
    test: Sample | None = None,
    times: ArrayLike | None = None,
    groups: "pd.Series[Any] | None" = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> CompetingComparison:
    """On rows that are already checked."""
    scored, whole = test or samples, samples
    rows = cv.held if isinstance(cv, GivenFolds) else None
    scoring = plan_scoring(scored, times, None, rows, groups)
    horizons = scoring.times
    # Rows that differ only in their event are not the same row.
    dealt = replace(whole, frame=whole.frame.assign(**{"(event)": samples.which}))
    splits = split_rows(dealt, test if test else None, cv, repeats, random_state, groups)
    if test is None:
        require_whole_clusters(whole, splits)
    fitted = {name: _fit(name, model, samples) for name, model in models.items()}
    reference = {} if _needs_likelihood(scored) else {AALEN_JOHANSEN: None}
    entrants = {**models, **reference}
    tasks = [(name, model, split) for name, model in entrants.items() for split in splits]
    score = partial(_try_scores, samples, scored, horizons)
    results = run_tasks(score, tasks, n_jobs=n_jobs, progress=progress)

    metrics = [f"brier_{event}_{time:.12g}" for event in samples.causes for time in horizons]
    sums = {name: np.zeros((1 + len(metrics), len(scored))) for name in entrants}
    weights, notes = np.zeros(len(scored)), dict[str, str]()
    for split in splits:
        weights[split.held] += split.held_weights
    for (name, _, split), result in zip(tasks, results, strict=True):
        if isinstance(result, str):
            sums[name][:], notes[name] = np.nan, f"{name!r} failed. In a fold: {result}"
        else:
            sums[name][:, split.held] += result[0] * split.held_weights
            if not result[1]:
                notes.setdefault(name, f"A fit of {name!r} did not converge, so do not rely on it.")
    with np.errstate(invalid="ignore"):
        values = {name: one / weights for name, one in sums.items()}
    table = ranked_scores(
        values, ["log_score", *metrics], scored.outcome.subjects, scoring.clusters
    )
    clear = CLEAR if groups is None else clear_with(groups.iloc[scoring.rows].nunique())
    shares = pd.DataFrame({name: one.lifetime_["estimate"] for name, one in fitted.items()}).T
    table = table.join(shares[[*samples.causes, NO_EVENT]].add_prefix("lifetime_"))
    kind = "log score" if reference else "log-likelihood"
    source = "the test rows" if test else counted(len(splits), "fold")
    description = f"Held-out {kind} of which event came and when, from {source}: larger is better."
    return CompetingComparison(
        table,
        fitted,
        (*notes.values(), *tie_notes(table, clear)),
        description,
        samples.roles,
    )


def _needs_likelihood(scored: Sample) -> bool:
    """Cells of time need every subject's curves from 0, and to the end of the event's cell."""
    return bool(scored.outcome.special) or scored.history is not None


def _fit(name: str, model: CompetingEvents, samples: Sample) -> CompetingEvents:
    try:
        for_each_cause(refuse_deciding_values, model.specifications(), samples)
        return model.fitted_to(samples)
    except InputError as error:
        raise InputError(f"Model {name!r}: {error}") from None


def _try_scores(
    samples: Sample,
    scored: Sample,
    horizons: Floats,
    task: tuple[str, CompetingEvents | None, Split],
) -> tuple[Floats, bool] | str:
    """The held-out rows' values by metric, and whether the fit converged; or why there are none."""
    _, model, split = task
    training = samples.take(split.training, split.training_weights)
    held, converged = scored.take(split.held, split.held_weights), True
    try:
        if model is None:
            curve = aalen_johansen([one.outcome for one in training.causes.values()])

            def shares_at(times: Floats) -> Floats:
                return curve.at(np.broadcast_to(times, (len(split.held), times.shape[1])))
        else:
            options = model.specifications()
            curves = fit_causes({event: options[event] for event in samples.causes}, training)
            converged = curves.converged_
            if _needs_likelihood(scored):
                return curves.row_scores(held, on_cells=False)[None], converged

            def shares_at(times: Floats) -> Floats:
                return curves.shares(Request(held.frame), times, recorded=True)

        outcome = held.outcome
        censoring = split.censoring(outcome, kaplan_meier(scored.outcome, censoring=True))
        values = [np.full(len(outcome), np.nan)]
        if len(cells := cells_reached(split.cells, censoring)):
            values = [share_scores(shares_at, held, cells, censoring)]
        shares = shares_at(horizons[None]) if len(horizons) else np.empty((len(held.causes), 0, 0))
    except InputError as error:
        return str(error)
    for own, predicted in zip([one.outcome for one in held.causes.values()], shares, strict=False):
        for time, share in zip(horizons, predicted.T, strict=True):
            values.append(brier_values(1 - share, Status.at(time, outcome, censoring, ~own.event)))
    return np.array(values), converged
