"""`subgroups`: a treatment's effect within each subgroup of a trial, with tests of interaction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from curemix.constants import EVENTS_PER_COEFFICIENT
from curemix.data.formulas.parsing import columns_of, parse, quote
from curemix.data.sample import Sample
from curemix.display import Block, Printable, level_name, p_value, with_interval
from curemix.errors import InputError, counted
from curemix.estimators.competing_events import without_cure
from curemix.estimators.cure_model import CureModel
from curemix.inference.means import MOST_ARMS
from curemix.inference.standardise import Standardised, standardise
from curemix.models.curves import FittedModel
from curemix.models.draws import verdict_of
from curemix.models.prediction import fitted_of
from curemix.models.request import one_number
from curemix.validation.likelihood_ratio import likelihood_ratio_test
from curemix.validation.scored_rows import row_values
from curemix.workflows.findings import LIMITS
from curemix.workflows.planning import horizons

EVERYONE, MISSING = "(all)", "(missing)"


@dataclass(frozen=True, repr=False)
class Subgroups(Printable):
    """What `curemix.subgroups` returns. ``cm.plot.subgroups`` draws it.

    Attributes
    ----------
    table
        By column, subgroup and arm: the subgroup's ``subjects`` and ``events`` in that arm and the
        reference, and the difference (``estimate``, ``lower``, ``upper``) or a ``reason`` for none.
    tests
        By column: the likelihood-ratio ``statistic``, ``df`` and ``p`` of its interaction.
    models
        By column, the model with that interaction. Its ``table()`` has each subgroup's ratios.
    quantity
        What the differences are of, and from which arm.
    """

    table: pd.DataFrame
    tests: pd.DataFrame
    models: dict[str, CureModel]
    quantity: str
    notes: tuple[str, ...]

    def heading(self, by: str) -> str:
        p = p_value(self.tests["p"].get(by, np.nan))
        return "" if by == EVERYONE else f"{by} (p for interaction {p.replace('–', 'unknown')})"

    def blocks(self) -> Iterator[Block]:
        yield (
            f"The difference in {self.quantity}, in percentage points, standardised to each "
            "subgroup. Counts are of the two arms compared."
        )
        shown = self.table[["subjects", "events"]].map("{:,.0f}".format)
        limits = 100 * self.table[LIMITS].to_numpy()
        shown["difference (95% CI)"] = [with_interval(one, "{:+z.1f}".format) for one in limits]
        yield shown.rename(index=level_name)
        yield (
            "Tests of interaction: whether the treatment's ratios, taken together, differ "
            "between subgroups. They are not adjusted for their number. Differences in "
            "points can vary with prognosis even where the ratios do not."
        )
        yield self.tests.dropna().astype({"df": int})
        unfitted = self.table.reset_index().query("reason != ''")[["by", "subgroup", "reason"]]
        for by, group, why in unfitted.drop_duplicates().to_numpy():
            yield f"Not fitted where {by} is {group}. {why}"
        yield from self.notes


def subgroups(
    model: CureModel,
    data: Any,
    treatment: str,
    by: str | Sequence[str],
    *,
    times: float | None = None,
    reference: Any = None,
    **outcome: Any,
) -> Subgroups:
    """A treatment's effect in each subgroup, with a test of interaction for each column.

    The effect is the difference in the cure fraction, as in `standardise`. If follow-up does not
    identify cure, it is the difference in survival at a time. For each column the model is fitted
    again, with the column as a category in both parts and a treatment effect for each of its
    levels. These replace any terms or strata that read the column, and the treatment's own terms.

    The likelihood-ratio test is of both parts' ratios together. If cure is not identified, neither
    are those, and it is the usual test in a Cox model (or else a spline model) with no cure.

    Parameters
    ----------
    model : CureModel
        A fitted regression that has the treatment as a covariate.
    data, **outcome
        The trial, as in `CureModel.score`.
    treatment : str
    by : str or list of str
        Columns that were known at randomisation. Rows that lack one are a subgroup too. A subgroup
        is fitted only if each arm has five events in it.
    times : float, optional
        Compares survival at this time, in place of cure.
    reference : optional
        The control arm, as in `standardise`.
    """
    fitted = fitted_of(model)
    if fitted.fit.uncertainty.covariance is None:
        raise InputError("Subgroups need a regression with no learner, penalty or baseline='aft'.")
    names = pd.Index([by] if isinstance(by, str) else by).unique()
    if fitted.baseline.effect_knots and {treatment, *names} & {
        *fitted.encoder.shape.design.columns
    }:
        raise InputError("Subgroups compare single ratios, so keep treatment and by= out of tvc().")
    times = None if times is None else one_number(times, "times", positive=True)
    sample, verdict = fitted.sample(data, **outcome), verdict_of(fitted)
    if sample.history is not None:
        raise InputError("Subgroups need one row a subject, with covariates from randomisation.")
    at = None if verdict and verdict.identified and times is None else horizons(sample, times, None)
    tested = _without_cure(model) if verdict and not verdict.identified else model

    def contrast(own: FittedModel, rows: Sample, name: str | None = None) -> Standardised:
        options: dict[str, Any] = {rows.outcome.subjects.role: rows.outcome.weights, "by": name}
        options |= {"quantity": "cure" if at is None else "survival", "reference": reference}
        relative = fitted.training.is_relative
        return standardise(own, rows, treatment, at, fixed=False, relative=relative, **options)

    overall = contrast(fitted, sample)
    reference, notes, models = overall.reference, list(overall.notes), {EVERYONE: model}
    if tested is not model:
        how = "survival is compared, and the tests are of hazard ratios in a model with no cure"
        notes.insert(0, f"The cure fraction is not identified, so {how}.")
    whole = _counts(sample, np.full(len(sample), EVERYONE), treatment, reference)
    whole[LIMITS] = overall.differences[LIMITS].to_numpy()
    tables = {EVERYONE: whole.assign(reason="")}
    tests = pd.DataFrame(np.nan, names, ["statistic", "df", "p"])
    for name in names:
        rows = _with_groups(sample, name, data, treatment)
        tables[name] = table = _counts(rows, rows.frame[name], treatment, reference)
        is_ample = table["reason"] == ""
        rows = rows.take(rows.frame[name].isin(table[is_ample].index.unique("subgroup")).to_numpy())
        if not len(rows):
            continue
        refit = partial(_refit, fitted, rows, treatment, name, reference)
        try:
            models[name] = free = refit(model, interacts=True)
            notes += [f"By {name}: {one}" for one in fitted_of(free).cautions()]
            found = contrast(fitted_of(free), rows, name).differences
            table.loc[is_ample, LIMITS] = found[LIMITS].to_numpy()
            free = free if tested is model else refit(tested, interacts=True)
            test = likelihood_ratio_test(refit(tested, interacts=False), free, rows)
            tests.loc[name] = [test.statistic, test.df, test.p]
        except InputError as error:
            why = str(error) if rows.frame[name].nunique() > 1 else "Only one subgroup was fitted."
            notes.append(f"There is no test for {name}. {why}")
            table.loc[is_ample & table["estimate"].isna(), "reason"] = str(error)
    kind = "relative survival" if fitted.training.is_relative else "survival"
    what = f"{kind} at {sample.roles.when(at[0])}" if at else "the cure fraction"
    what += f" from {treatment} = {level_name(reference)}"
    worded = {name: one.rename(index=level_name, level="subgroup") for name, one in tables.items()}
    return Subgroups(pd.concat(worded, names=["by"]), tests, models, what, tuple(notes))


def _with_groups(sample: Sample, name: str, data: Any, treatment: str) -> Sample:
    """The sample, with this column as a category."""
    if name in (treatment, *sample.roles.names):
        raise InputError(f"by= cannot be {name!r}, which is the treatment or part of the outcome.")
    groups = pd.Categorical(row_values(name, "by", data, sample)).remove_unused_categories()
    groups = groups.add_categories([MISSING]).fillna(MISSING) if groups.isna().any() else groups
    if (count := len(groups.categories)) > MOST_ARMS:
        raise InputError(
            f"Column {name!r} has {count:,} values, and at most {MOST_ARMS} can be subgroups. "
            "Group them first, as with pandas.cut."
        )
    return replace(sample, frame=sample.frame.assign(**{name: groups}))


def _counts(sample: Sample, groups: Any, treatment: str, reference: Any) -> pd.DataFrame:
    """A row for each subgroup and each arm but the reference, with a reason if it is too small."""
    counts, keys = sample.outcome.subjects.counts, (groups, sample.frame[treatment])
    cells = pd.DataFrame({"subjects": counts, "events": counts * sample.outcome.event})
    levels = [pd.Categorical(one).remove_unused_categories() for one in keys]
    cells = cells.groupby(levels, observed=False).sum().rename_axis(["subgroup", "value"])
    table = cells.drop(reference, level="value").add(cells.xs(reference, level="value"), level=0)
    reasons = {
        group: f"The arm {level_name(own.idxmin())} has {counted(own.min(), 'event')} there, and "
        f"each needs {EVENTS_PER_COEFFICIENT}."
        for group, own in cells["events"].unstack().iterrows()
        if own.min() < EVENTS_PER_COEFFICIENT
    }
    table[LIMITS] = np.nan
    return table.assign(reason=[reasons.get(group, "") for group, _ in table.index])


def _without_cure(model: CureModel) -> CureModel:
    """A named family could not follow a plateau without cure, so a spline takes its place."""
    baseline = model.baseline if fitted_of(model).baseline.has_open_tail else "spline"
    other: CureModel = without_cure(model).set_params(baseline=baseline, shape="1")
    return other


def _refit(
    fitted: FittedModel,
    rows: Sample,
    treatment: str,
    by: str,
    reference: Any,
    form: CureModel,
    *,
    interacts: bool,
) -> CureModel:
    """The other terms stay, with any strata(). The treatment has a ratio wherever it had one."""
    group, arm = f"C({quote(by)})", f"C({quote(treatment)}, ref={reference!r})"
    several, parts = rows.frame[by].nunique() > 1, dict[str, list[str]]()
    for design in (part.design for part in fitted.encoder.parts[1 - fitted.has_cure : 2]):
        given = getattr(fitted.options, design.part)
        replaced = {by, treatment} if treatment in design.columns else {by}
        terms = [
            ":".join(one.call or quote(one.label) for one in term)
            for term in parse(given if isinstance(given, str) else design.formula)
            if replaced.isdisjoint(columns_of([term]))
        ]
        terms += [group] if several else []
        if treatment in replaced:
            terms += [f"{group}:{arm}" if several and interacts else arm]
        # With no cure, the one formula takes the terms of both parts.
        parts.setdefault("latency" if form.structure == "none" else design.part, []).extend(terms)
    formulas = {part: " + ".join(terms) or "1" for part, terms in parts.items()}
    refitted: CureModel = clone(form).set_params(**formulas).fitted_to(rows)
    return refitted
