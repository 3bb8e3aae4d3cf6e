"""An extrapolation in words and tables."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from curemix.data.columns import years_in
from curemix.data.nonparametric import kaplan_meier
from curemix.display import Block, figure, percent, with_interval
from curemix.models.prediction import curves_of
from curemix.models.summary import data_sentences, external_agreement
from curemix.validation.comparison import fixed
from curemix.workflows.findings import LifetimeFindings, Written
from curemix.workflows.wording import bullets, series

EVERYONE = "all patients"
# If more are alive at the horizon, the life-years are said not to be those of a lifetime.
MOST_ALIVE_AT_HORIZON = 0.01
# A model this close to the least AIC still has real support (Burnham and Anderson, 2002).
SUPPORTED_AIC_DIFFERENCE = 4
_HAZARDS = (
    "A model should follow the observed hazard during follow-up, and its course afterwards "
    "should be clinically plausible. No model's hazard can fall below the life table's."
)


def years(value: float) -> str:
    return f"{value:z.2f}"


def named(found: LifetimeFindings, arm: object) -> str:
    """A code such as 1 says nothing without its column."""
    return arm if isinstance(arm, str) else f"{found.treatment} {arm}"


def _any_of(found: LifetimeFindings, arms: Iterable[object]) -> str:
    return series([named(found, arm) for arm in arms], last="or")


def span(found: LifetimeFindings, time: float) -> str:
    """A time with its unit, and in years if that is another."""
    roles = found.sample.roles
    length = time * years_in(roles.time_unit or "years")
    in_years = f"{figure(length)} year{'' if figure(length) == '1' else 's'}"
    return in_years if roles.time_unit == "years" else f"{roles.when(time)} ({in_years})"


def _whose(found: LifetimeFindings, arm: object) -> str:
    return f"gained with {named(found, arm)}" if found.treatment else "a patient"


def headlines(found: LifetimeFindings) -> Iterator[tuple[str, str, str]]:
    """For each arm against the control, or for the only one: what it is, its value and limits."""
    rate = f"discounted at {100 * found.discount:g}% a year" if found.discount else "undiscounted"
    for arm, (estimate, lower, upper) in leading(found, found.scenarios.loc["in all"]).iterrows():
        over = f" over {named(found, found.arms[0])}" if found.treatment else ""
        what = _whose(found, arm) + over
        yield f"Life-years {what}, {rate}", years(estimate), f"{years(lower)} to {years(upper)}"


def leading(found: LifetimeFindings, table: Any) -> Any:
    """The differences; or with one arm, its life-years."""
    quantity = "difference" if found.treatment else "life_years"
    return table.xs(quantity, level="quantity")


def discounted_by_model(found: LifetimeFindings) -> pd.DataFrame:
    return pd.DataFrame(found.by_model.xs(found.discount > 0, level="discounted"))


def cautions(found: LifetimeFindings) -> Iterator[str]:
    yield from found.models.notes
    yield from found.waning_cautions
    counts = found.sample.roles.external
    if counts and (conflict := external_agreement(found.together, counts)[1]):
        yield f"Even the best model fits the external counts badly {conflict}."
    if found.alive_at_horizon > MOST_ALIVE_AT_HORIZON:
        yield (
            f"Up to {percent(found.alive_at_horizon)} are still alive at the horizon of "
            f"{span(found, found.horizon)}, so these are not the life-years of a lifetime."
        )


def _answer(found: LifetimeFindings) -> Iterator[Block]:
    names = [name for name in found.average.weights.index if found.models[name].converged_]
    models = f"{len(names)} models"
    if len(found.average.weights) < len(found.models):
        models = f"the chosen models, {series(map(repr, names))},"
    how = f"averaged over {models} by Akaike weights" if len(names) > 1 else f"under {names[0]!r}"
    opening = f"Life-years over {span(found, found.horizon)}, with 95% intervals, {how}."
    yield " ".join([opening, *_after_follow_up(found)])
    columns = {True: f"discounted at {100 * found.discount:g}%", False: "undiscounted"}
    kinds = sorted(found.life_years.index.unique("discounted"), reverse=True)
    yield pd.DataFrame({columns[one]: _cells(found, found.life_years.loc[one]) for one in kinds})
    yield from (f"Warning: {one}" for one in cautions(found))
    yield bullets("How far to trust it:", [*_reliance(found), *_external(found), *_verdict(found)])


def _after_follow_up(found: LifetimeFindings) -> Iterator[str]:
    when = found.sample.roles.when
    if found.waning:
        start, stop = map(when, found.waning)
        control = named(found, found.arms[0])
        yield f"The effect against {control} wanes from {start}, and is gone at {stop}."
    if found.cure_time is not None:
        yield f"After {when(found.cure_time)}, survivors die only at the life table's rates."


def _reliance(found: LifetimeFindings) -> Iterator[str]:
    end = curves_of(found.average).training.end
    whole, seen = (
        leading(found, found.scenarios.loc[name])["estimate"]
        for name in ("in all", "during follow-up")
    )
    table = found.table
    close = table.index[table["aic_difference"] <= SUPPORTED_AIC_DIFFERENCE]
    each = leading(found, discounted_by_model(found))["estimate"].unstack("arm")
    for arm, total in whole.items():
        near, every = each[arm][close], each[arm]
        rivals = (
            f"{years(near.min())} to {years(near.max())} under the {len(close)} models within "
            f"{SUPPORTED_AIC_DIFFERENCE} of it, "
        )
        counted = f"{'discounted ' if found.discount else ''}life-years {_whose(found, arm)}"
        opening = (
            f"Of the {years(total)} {counted}, {years(seen.loc[arm])} come during the "
            f"{found.sample.roles.when(end)} of follow-up. The total is"
            if found.horizon > end
            else f"The {counted} are"
        )
        yield (
            f"{opening} {years(near.iloc[0])} under the model with the lowest AIC, "
            f"{rivals if len(close) > 1 else ''}and {years(every.min())} to "
            f"{years(every.max())} under all {len(every)}."
        )


def _external(found: LifetimeFindings) -> Iterator[str]:
    if (counts := found.sample.roles.external) is None:
        return
    until, arm = found.sample.roles.when(max(counts.stop)), found.treatment
    without = [one for one in found.arms if arm and not counts.members(arm, one).any()]
    if not without:
        yield f"External counts, up to {until}, inform every model."
        return
    apart = found.table.query("arms == 'apart'")["weight"].sum()
    yield (
        f"External counts go up to {until}, but there are none for {_any_of(found, without)}. "
        "Models of the arms together carry them across by the treatment's effect. Those of the "
        f"arms apart, which have {percent(apart)} of the weight, do not."
    )


def _verdict(found: LifetimeFindings) -> Iterator[str]:
    if found.cure is None:
        yield "No model with a cure fraction could be fitted."
    elif found.cure["identified"].all():
        yield f"The data identify the cure fraction{' in every arm' if found.treatment else ''}."
    else:
        doubtful = found.cure.index[~found.cure["identified"]]
        where = f" for {_any_of(found, doubtful)}" if found.treatment else ""
        yield (
            f"The data do not identify a cure fraction{where}, so long-term survival rests on "
            "the form of the models."
        )


def _survival(found: LifetimeFindings) -> Iterator[Block]:
    whom = ", had everyone been given each treatment" if found.treatment else ""
    yield f"The percentage alive under the average of the models{whom}, with 95% intervals."
    cells = found.survival.apply(with_interval, axis="columns", show=lambda p: f"{100 * p:.1f}")
    columns = {named(found, arm): list(cells.xs(arm, level="arm")) for arm in found.arms}
    yield pd.DataFrame(columns, [span(found, time) for time in cells.index.unique("time")])


def _effect(found: LifetimeFindings) -> Iterator[Block]:
    yield f"The average's {'discounted ' if found.discount else ''}life-years."
    names = found.scenarios.index.unique("scenario")
    yield pd.DataFrame({name: _cells(found, found.scenarios.loc[name]) for name in names})


def _cure(found: LifetimeFindings) -> Iterator[Block]:
    if found.cure is None:
        return
    table = found.table
    yield (
        "Cured means dying no faster than the life table says. Models with a cure fraction have "
        f"{percent(table['weight'][table['cure']].sum())} of the weight. The figures below are "
        f"those of the best such model{' with the arms together' if found.treatment else ''} "
        f"({found.cure_model}); the intervals allow for any tail that follow-up leaves possible."
    )
    verdicts = [f"{named(found, arm)}: {text}" for arm, text in found.cure["verdict"].items()]
    yield bullets("The verdict:", verdicts)


def _assumptions(found: LifetimeFindings) -> Iterator[Block]:
    roles, rate = found.sample.roles, found.discount
    best = " in the best arm" if found.treatment else ""
    lines = [
        f"Times are in {roles.time_unit}. The horizon is {span(found, found.horizon)}; survival "
        f"then is {percent(found.alive_at_horizon)}{best}.",
        f"Life-years are discounted from time 0 at {100 * rate:g}% a year, by the factor "
        f"1/{1 + rate:g}^t."
        if rate
        else "Life-years are not discounted.",
        "An event is a death from any cause, and censoring is non-informative.",
        f"Every model adds an excess hazard to {roles.background}. The table's last age and year "
        "are carried forward.",
    ]
    if roles.background and not isinstance(roles.background.age, str):
        lines.append("Everyone is taken to be of that age, though real ages would be spread out.")
    if found.treatment:
        lines.append(
            f"The control arm is {found.arms[0]!r}. The arms are compared as if randomised, with "
            "no adjustment for covariates or for switching."
        )
        lines.append(
            "During waning, each arm's hazard moves in a straight line to the control arm's."
            if found.waning
            else "The treatment's effect does not wane, except as each model implies: see waning=."
        )
    lines += _after_follow_up(found)
    if found.cure_time is None:
        lines.append("No time is set after which all survivors are cured: see cure_time=.")
    lines += [
        "The models are weighted by AIC, which judges the fit to the data, and not what follows.",
        "Intervals allow for sampling error and for the models' disagreement. The life table "
        "is taken as known.",
        *(note for note in found.average.notes if not note.startswith("No weight")),
    ]
    if found.waning or found.cure_time is not None:
        lines.append("The workbook has the models as fitted, with no waning or cure time.")
    if roles.external:
        lines.append(
            "The external counts are of patients like the trial's, timed from the same origin, "
            "and weigh as much as so many patients of the trial would."
        )
    if found.reconstruction is not None:
        lines.append("The rows rebuilt from the curve are treated as if they were the trial's own.")
    yield bullets("The results rest on these:", lines)


def _data(found: LifetimeFindings) -> Iterator[Block]:
    sample = found.sample
    yield " ".join(data_sentences(found.together))
    rows = {}
    for arm in found.arms:
        outcome = sample.outcome
        if found.treatment:
            outcome = outcome.take(np.asarray(sample.frame[found.treatment] == arm, dtype=bool))
        sizes, end = outcome.subjects.counts, outcome.time.max()
        rows[named(found, arm)] = {
            "patients": f"{sizes.sum():,.0f}",
            "deaths": f"{sizes @ outcome.event:,.0f}",
            "followed to": sample.roles.when(end),
            "alive then": percent(kaplan_meier(outcome).plateau),
        }
    yield "The percentage alive when follow-up ends is the Kaplan–Meier estimate."
    yield pd.DataFrame(rows).T
    if counts := sample.roles.external:
        yield f"The external counts, with times in {sample.roles.time_unit}:"
        table = counts.table.map(lambda cell: figure(cell) if isinstance(cell, float) else cell)
        labels = table.pop("start") + " to " + table.pop("stop")
        yield table.set_axis(labels).rename(columns={"at_risk": "at risk"})
    if found.reconstruction is not None:
        yield from found.reconstruction.blocks()


def _models(found: LifetimeFindings) -> Iterator[Block]:
    kind, table = "discounted" if found.discount else "undiscounted", found.table
    yield (
        f"The {kind} life-years under each model alone, the lowest AIC first. An interval here "
        "takes its model as true, and fixes any parameter that is on a boundary."
    )
    each = pd.concat([pd.concat({"average": found.life_years}, names=["model"]), found.by_model])
    own, plain = (each.xs(one, level="discounted") for one in (found.discount > 0, False))

    def of_arm(values: Any, arm: object) -> Any:
        return leading(found, values).xs(arm, level="arm")

    def shown(columns: dict[str, Any]) -> pd.DataFrame:
        cells = pd.DataFrame(columns).reindex(["average", *table.index]).fillna("–")
        return cells.set_axis(["average", *_labels(table)])

    weights = pd.concat([pd.Series({"average": ""}), table["weight"].map(weight)])
    for arm in found.arms[1:] or found.arms:
        if len(found.arms) > 2:
            yield f"The gain with {named(found, arm)}:"
        intervals = of_arm(own, arm).apply(with_interval, axis="columns", show=years)
        columns = {"weight": weights, "gain" if found.treatment else "life-years": intervals}
        if found.discount:
            columns["not discounted"] = of_arm(plain, arm)["estimate"].map(years)
        yield shown(columns)
    if found.treatment:
        yield f"The {kind} life-years in each arm:"
        arms = own["estimate"].xs("life_years", level="quantity").map(years).unstack("arm")
        yield shown({named(found, arm): arms[arm] for arm in found.arms})


def weight(share: float) -> str:
    """Only a model that has no part in the average is shown with none."""
    return percent(max(share, 1e-5)) if share else "–"


def _fit(found: LifetimeFindings) -> Iterator[Block]:
    apart = ' "Apart" fits each arm on its own; otherwise the arms share a shape.'
    arms = apart if found.treatment else ""
    yield (
        'A spline is Royston–Parmar, named by its scale and its number of inner knots. "Cure" adds '
        f"a mixture cure fraction.{arms} k counts the parameters. A model that is marked boundary "
        "or nearly singular has a parameter that the data do not determine."
    )
    table = found.table
    titles = {"aic": "AIC", "aic_difference": "ΔAIC", "bic": "BIC"}
    shown = table[list(titles)].map(fixed, digits=1).rename(columns=titles)
    shown.insert(0, "k", table["k"].map(lambda k: fixed(k, 0)))
    cured = table["cure_fraction"].where(table["cure"] & table["aic"].notna())
    shown = shown.assign(weight=table["weight"].map(weight), cured=cured.map(percent))
    yield shown.set_axis(_labels(table))


def _labels(table: pd.DataFrame) -> list[str]:
    """Each model's name, with anything that is wrong with its fit."""
    return [f"{name} ({flag})" if flag else str(name) for name, flag in table["flags"].items()]


def _cells(found: LifetimeFindings, table: Any) -> dict[str, str]:
    """A cell for each arm, and for each difference."""
    return {
        f"{named(found, arm)} − {named(found, found.arms[0])}"
        if quantity == "difference"
        else named(found, arm): with_interval(values, years)
        for (quantity, arm), *values in table.itertuples()
    }


def written(found: LifetimeFindings) -> Written:
    return {
        "life_years": ("The answer", _answer(found)),
        "survival": ("Survival", _survival(found)),
        "hazards": ("Hazards", [_HAZARDS]),
        "scenarios": ("Where the life-years come from", _effect(found)),
        "cure": ("Is anyone cured?", _cure(found)),
        "assumptions": ("Assumptions", _assumptions(found)),
        "trial": ("The data", _data(found)),
        "models": ("Life-years under every model", _models(found)),
        "fit": ("Fit statistics", _fit(found)),
    }
