"""An extrapolation in words and tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curemix.data.columns import years_in
from curemix.data.nonparametric import kaplan_meier
from curemix.display import Block, figure, level_name, p_value, percent, with_interval
from curemix.inference.life_years import LEAST_REMARKED_CHANGE
from curemix.models.prediction import curves_of
from curemix.models.summary import data_sentences, external_agreement
from curemix.tail.follow_up import CurePrior
from curemix.validation.comparison import fixed
from curemix.workflows.findings import Written
from curemix.workflows.lifetime import (
    BASE_CASE,
    FOLLOW_UP,
    OVERALL,
    PROGRESSION,
    Endpoint,
    LifetimeFindings,
    gain_in,
)
from curemix.workflows.wording import SIGNIFICANCE_LEVEL, bullets, series

# If more are alive at the horizon, the life-years are said not to be those of a lifetime.
MOST_ALIVE_AT_HORIZON = 0.01
# A model this close to the least AIC still has real support (Burnham and Anderson, 2002).
SUPPORTED_AIC_DIFFERENCE = 4
_GIVEN = {
    "utilities": "The utilities are taken as known",
    "covariates": "Results are means over the patients, and the models adjust for",
    "cure_prior": "The cure fraction is fixed, or has a prior",
}
_STATES = {"progression_free": "years progression-free", "progressed": "years progressed"}


class _Words(NamedTuple):
    survival: str
    years: str
    free: str
    event: str


WORDS = {
    OVERALL: _Words("overall survival", "life-years", "alive", "a death from any cause"),
    PROGRESSION: _Words(
        "progression-free survival",
        "progression-free years",
        "progression-free",
        "progression, or any death",
    ),
}


def years(value: float) -> str:
    return f"{value:z.2f}"


def _any_of(found: Endpoint, arms: Iterable[object]) -> str:
    return series(map(found.named, arms), last="or")


def span(found: Endpoint, time: float) -> str:
    """A time with its unit, and in years if that is another."""
    roles = found.sample.roles
    length = time * years_in(roles.time_unit or "years")
    in_years = f"{figure(length)} year{'' if figure(length) == '1' else 's'}"
    return in_years if roles.time_unit == "years" else f"{roles.when(time)} ({in_years})"


def _whose(found: Endpoint, arm: object) -> str:
    return f"gained with {found.named(arm)}" if found.treatment else "a patient"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def measures(found: LifetimeFindings) -> dict[str, str]:
    """The names of the life-years, and of any QALYs."""
    qalys = {"qalys": "QALYs"} if "qalys" in found.scenarios.index.unique("quantity") else {}
    return {"life_years": WORDS[found.endpoint].years, **qalys}


def _rate(found: Endpoint) -> str:
    return f"discounted at {100 * found.discount:g}%" if found.discount else "undiscounted"


def headlines(found: LifetimeFindings) -> Iterator[tuple[str, str, str]]:
    """For each arm against the control, or for the only one: what it is, its value and limits."""
    over = f" over {found.named(found.arms[0])}" if found.treatment else ""
    for (measure, name), arm in product(measures(found).items(), found.compared):
        estimate, *limits = found.answers(found.scenarios, arm, measure).loc[BASE_CASE]
        what = f"{capitalised(name)} {_whose(found, arm)}{over}, {_rate(found)}"
        yield what, years(estimate), " to ".join(map(years, limits))


def cautions(found: LifetimeFindings) -> Iterator[str]:
    yield from found.cautions[BASE_CASE]
    for one in found.endpoints:
        about = f"For {WORDS[one.endpoint].survival}: " if found.progression else ""
        yield from (about + note for note in one.models.notes)
        counts = one.sample.roles.external
        if counts and (conflict := external_agreement(one.together, counts)[1]):
            yield f"{about}Even the best model fits the external counts badly {conflict}."
    if found.alive_at_horizon > MOST_ALIVE_AT_HORIZON:
        _, lived, alive, _ = WORDS[found.endpoint]
        yield (
            f"Up to {percent(found.alive_at_horizon)} are still {alive} at the horizon of "
            f"{span(found, found.horizon)}, so these are not the {lived} of a lifetime."
        )


def _how(found: Endpoint) -> str:
    names = found.table.index[found.table["aic"].notna()]
    if len(names) == 1:
        return f"under {names[0]!r}"
    models = f"{len(names)} models" if len(names) > 3 else series(map(repr, sorted(names)))
    return f"averaged over {models} by Akaike weights"


def _answer(found: LifetimeFindings) -> Iterator[Block]:
    how = _how(found)
    if found.progression and (other := _how(found.progression)) != how:
        how = f"with overall survival {how}, and progression-free survival {other}"
    elif found.progression:
        how = f"with each endpoint {how}"
    what = capitalised(series(measures(found).values()))
    opening = f"{what} over {span(found, found.horizon)}, with 95% intervals, {how}."
    yield " ".join([opening, *curves_of(found.model).statements()])
    names, rates = measures(found), {_rate(found): found.discount > 0, "undiscounted": False}
    for measure, name in names.items():
        cells = {one: _cells(found, found.life_years.loc[rates[one]], measure) for one in rates}
        yield pd.DataFrame(cells).rename_axis(name if len(names) > 1 else None)
    if found.comparisons is not None:
        yield f"Against the comparators, {_rate(found)}:"
        table = found.comparisons.drop(found.arms[0], level="arm")
        yield pd.concat(
            pd.DataFrame({names[one]: _cells(found, table.loc[arm], one, arm) for one in names})
            for arm in table.index.unique("comparator")
        ).filter(like=" − ", axis="index")
    yield from (f"Warning: {one}" for one in cautions(found))
    yield bullets("How far to trust it:", [*_reliance(found), *_external(found), *_verdict(found)])


def _reliance(found: LifetimeFindings) -> Iterator[str]:
    end, table = found.together.training.end, found.table.dropna(subset="aic")
    lived = f"{'discounted ' if found.discount else ''}{WORDS[found.endpoint].years}"
    each = pd.DataFrame([found.estimates[name][:, 0] for name in table.index], None, found.arms)
    is_close = table["aic_difference"].to_numpy() <= SUPPORTED_AIC_DIFFERENCE
    for arm in found.compared:
        gains, what = found.answers(found.scenarios["estimate"], arm), _whose(found, arm)
        if found.horizon > end:
            yield (
                f"Of the {years(gains[BASE_CASE])} {lived} {what}, {years(gains[FOLLOW_UP])} come "
                f"during the {found.sample.roles.when(end)} of follow-up."
            )
        every = each[arm] - each[found.arms[0]] if found.treatment else each[arm]
        near, rivals = every[is_close], ""
        if 1 < len(near) < len(every):
            within = f"{len(near)} models within {SUPPORTED_AIC_DIFFERENCE} of it"
            rivals = f"{years(near.min())} to {years(near.max())} under the {within}, "
        if len(every) > 1:
            yield (
                f"The {lived} {what} are {years(every[0])} under the model with the lowest AIC, "
                f"{rivals}and {years(every.min())} to {years(every.max())} under all {len(every)}."
            )
    if len(table) == 1:
        yield "The intervals take one model as true. Others may fit as well, and differ later."


def _external(found: Endpoint) -> Iterator[str]:
    if (counts := found.sample.roles.external) is None:
        return
    until, arm = found.sample.roles.when(max(counts.stop)), found.treatment
    if not (without := [one for one in found.rows if arm and not counts.members(arm, one).any()]):
        yield f"External counts, up to {until}, inform every model."
        return
    apart = found.table.query("arms == 'apart'")["weight"].sum()
    yield (
        f"External counts go up to {until}, but there are none for {_any_of(found, without)}. "
        "Models of the arms together carry them across by the treatment's effect. Those of the "
        f"arms apart, which have {percent(apart)} of the weight, do not."
    )


def _verdict(found: Endpoint) -> Iterator[str]:
    if found.cure is None:
        yield "No model has a cure fraction."
    elif found.cure["identified"].all():
        yield f"The data identify the cure fraction{' in every arm' if found.treatment else ''}."
    else:
        doubtful = found.cure.index[~found.cure["identified"]]
        where = f" for {_any_of(found, doubtful)}" if found.treatment else ""
        yield (
            f"The data do not identify a cure fraction{where}, so long-term survival rests on "
            "the form of the models."
        )


def _states(found: LifetimeFindings) -> Iterator[Block]:
    if found.progression is None:
        return
    yield (
        f"The time in each state, {_rate(found)}. Progression-free survival is capped at overall "
        f"survival; the answer warns wherever that takes {LEAST_REMARKED_CHANGE:.1%} of its years."
    )
    table = found.scenarios.loc[BASE_CASE]
    yield pd.DataFrame({name: _cells(found, table, state) for state, name in _STATES.items()})


def _survival(found: Endpoint) -> Iterator[Block]:
    whom = ", had everyone been given each treatment" if found.treatment else ""
    alive = WORDS[found.endpoint].free
    yield f"The percentage {alive} under the average of the models{whom}, with 95% intervals."
    cells = found.survival.apply(with_interval, axis="columns", show=_hundreds)
    columns = {found.named(arm): list(cells.xs(arm, level="arm")) for arm in found.arms}
    yield pd.DataFrame(columns, [span(found, time) for time in found.times])


def _hundreds(share: float) -> str:
    return f"{100 * share:.1f}"


def _hazards(found: Endpoint) -> Iterator[Block]:
    yield "A hazard should follow the observed one, and afterwards be clinically plausible."
    if (test := found.proportional_hazards) and np.isfinite(test["p"]):
        verdict = "is" if test["p"] < SIGNIFICANCE_LEVEL else "is no"
        yield (
            f"There {verdict} clear evidence against proportional hazards during follow-up. "
            f"Grambsch and Therneau's test of the arms, unadjusted and on the Kaplan–Meier scale, "
            f"has χ² {test['statistic']:.2f} on {test['df']} df, and p {p_value(test['p'])}."
        )


def _scenarios(found: LifetimeFindings) -> Iterator[Block]:
    names = found.scenarios.index.unique("scenario")
    yield f"Each is {_rate(found)}, unless it changes that."
    for measure, name in measures(found).items():
        cells = {one: _cells(found, found.scenarios.loc[one], measure) for one in names}
        table = pd.DataFrame(cells).T.fillna("–").rename({BASE_CASE: "base case"})
        for arm in table.columns.drop(table.filter(like=" − ").columns) if found.treatment else ():
            table[arm] = table[arm].str.split().str[0]  # only a difference has room for its limits
        yield table.rename_axis(name)
    known, lines = found.cautions[BASE_CASE], []
    for name in names.drop([BASE_CASE, FOLLOW_UP]):
        own = [one for one in found.cautions[name] if one not in known]
        lines.append(" ".join([f"{name}: {_said(found.changes[name])}.", *own]))
    yield from [bullets("What each changes:", lines)] if lines else []


def _said(value: Any) -> str:
    """An option's value, with no programming language's brackets."""
    if isinstance(value, Mapping):
        each = ((key, _said(one), isinstance(one, Mapping)) for key, one in value.items())
        return "; ".join(f"{key} ({one})" if deep else f"{key} {one}" for key, one, deep in each)
    if isinstance(value, list | tuple):
        return series(map(_said, value)) or "none"
    if isinstance(value, pd.DataFrame | pd.Series | np.ndarray):
        return f"of {len(value):,} rows"
    if hasattr(value, "kwds"):
        return str(CurePrior(value))
    return "none" if value is None else level_name(value)


def _cure(found: Endpoint) -> Iterator[Block]:
    if found.cure is None:
        return
    table = found.table
    together = ", with the arms together and no prior" if found.treatment else ""
    yield (
        "The cured have no hazard but the life table's. Models with a cure fraction have "
        f"{percent(table['weight'][table['cure']].sum())} of the weight. The figures below are "
        f"those of the best such form{together} ({found.cure_model}); the intervals allow for any "
        "tail that follow-up leaves possible."
    )
    verdicts = [f"{found.named(arm)}: {text}" for arm, text in found.cure["verdict"].items()]
    yield bullets("The verdict:", verdicts)


def _assumptions(found: LifetimeFindings) -> Iterator[str]:
    roles, subjects, asked = found.sample.roles, found.sample.outcome.subjects, found.asked
    yield (
        f"Times are in {roles.time_unit}. The horizon is {span(found, found.horizon)}; survival "
        f"then is {percent(found.alive_at_horizon)}{' in the best arm' if found.treatment else ''}."
    )
    factor = f" a year from time 0, by 1/{1 + found.discount:g}^t" if found.discount else ""
    yield f"Years are {_rate(found)}{factor}. Censoring is non-informative."
    for one in found.endpoints:
        yield f"For {WORDS[one.endpoint].survival}, an event is {WORDS[one.endpoint].event}."
    yield (
        f"Every model adds an excess hazard to {roles.background}. The table is taken as known, "
        "and its last age and year are carried forward."
    )
    if roles.background and not isinstance(roles.background.age, str):
        yield "Everyone is taken to be of that age, though real ages would be spread out."
    yield from curves_of(found.model).statements()
    yield from (f"{_GIVEN[name]}: {_said(asked[name])}." for name in _GIVEN if asked.get(name))
    if found.treatment:
        yield (
            f"The control arm is {found.arms[0]!r}. The arms are compared as if randomised, with "
            f"no adjustment for {'' if asked['covariates'] else 'covariates or for '}switching."
        )
    if found.treatment and found.waning is None:
        yield "The effect does not wane, except as each model implies: see waning=."
    if found.cure_time is None:
        yield "No time is set after which all survivors are cured: see cure_time=."
    if subjects.sampled:
        yield (
            "Results are for the weighted population, and take the weights as known. For AIC, BIC "
            "and the test of hazards they are scaled to Kish's effective sample size, "
            f"{subjects.as_frequencies().weights.sum():,.0f}."
        )
    yield "The models are weighted by AIC, which judges the fit to the data, and not what follows."
    yield "Intervals allow for sampling error and for the models' disagreement."
    if found.progression and found.comparisons is not None:
        yield "The errors of a comparator's two ratios are as correlated as the trial's endpoints."
    yield from (one for one in curves_of(found.model).cautions() if "No weight" not in one)
    if roles.external:
        yield "The external counts are of patients like the trial's, timed from the same origin."
    if any(one.reconstruction is not None for one in found.endpoints):
        yield "The rows rebuilt from the curve are treated as if they were the trial's own."


def _data(found: Endpoint) -> Iterator[Block]:
    sample, alive, rows = found.sample, WORDS[found.endpoint].free, {}
    yield " ".join(data_sentences(found.together))
    for arm, own in found.rows.items():
        outcome = sample.outcome.take(own)
        sizes, end = outcome.subjects.counts, outcome.time.max()
        rows[found.named(arm)] = {
            "patients": f"{sizes.sum():,.0f}",
            "events": f"{sizes @ outcome.event:,.0f}",
            "followed to": sample.roles.when(end),
            f"{alive} then": percent(kaplan_meier(outcome).plateau),
        }
    yield f"The percentage {alive} when follow-up ends is the Kaplan–Meier estimate."
    yield pd.DataFrame(rows).T
    if counts := sample.roles.external:
        yield f"The external counts, with times in {sample.roles.time_unit}:"
        table = counts.table.map(lambda cell: figure(cell) if isinstance(cell, float) else cell)
        labels = table.pop("start") + " to " + table.pop("stop")
        yield table.set_axis(labels).rename(columns={"at_risk": "at risk"})
    if found.reconstruction is not None:
        yield from found.reconstruction.blocks()


def _models(found: Endpoint) -> Iterator[Block]:
    table, lived = found.table, WORDS[found.endpoint].years
    apart = ' "Apart" fits each arm on its own; otherwise the arms share a shape.'
    yield (
        f"The {lived} under each model alone, {_rate(found)}, the lowest AIC first. An interval "
        "here takes its model as true, and fixes any parameter that is on a boundary. A spline is "
        'Royston–Parmar, named by its scale and its number of inner knots. "Cure" adds a mixture '
        f"cure fraction.{apart if found.treatment else ''} k counts the parameters. A model marked "
        "boundary or nearly singular has a parameter that the data do not determine."
    )
    shown = table[["k"]].map(fixed, digits=0)
    shown["ΔAIC"] = table["aic_difference"].map(lambda value: fixed(value, 1))
    cured = table["cure_fraction"].where(table["cure"] & table["aic"].notna())
    shown = shown.assign(weight=table["weight"].map(weight), cured=cured.map(percent))
    for arm in found.compared:
        name = f"gain with {found.named(arm)}" if found.treatment else lived
        shown[name] = found.answers_by_model(arm).apply(with_interval, axis="columns", show=years)
    labels = [f"{name} ({flag})" if flag else name for name, flag in table["flags"].items()]
    yield shown.fillna("–").set_axis(labels)


def _by_arm(found: Endpoint) -> Iterator[Block]:
    (_, lived, alive, _), unit = WORDS[found.endpoint], found.sample.roles.time_unit
    yield (
        f"Each model's {lived}, {_rate(found)}; its median in {unit}; and its percentage {alive} "
        f"after so many {unit}."
    )
    for arm in found.rows:
        for alone, table in found.by_arm.loc[arm].sort_values("aic").groupby("alone"):
            whose = "fitted to this arm alone" if alone else "with AIC and BIC of the whole trial"
            yield from [f"{found.named(arm)}, {whose}:"] if found.treatment else []
            shown = table[["aic", "bic"]].map(fixed, digits=1).rename(columns=str.upper)
            shown["years"] = table["life_years"].map(years)
            shown["median"] = table["median"].map(lambda t: f"{t:.2f}" if t < np.inf else "–")
            yield shown.join(table[found.times].map(_hundreds).rename(columns=figure))


def weight(share: float) -> str:
    """Only a model that has no part in the average is shown with none."""
    return percent(max(share, 1e-5)) if share else "–"


def _cells(found: Endpoint, table: Any, measure: str, versus: Any = None) -> dict[str, str]:
    """A cell for each arm, and for each difference from the control or from another."""
    other = found.named(found.arms[0] if versus is None else versus)
    return {
        found.named(arm) + f" − {other}" * (quantity != measure): with_interval(values, years)
        for (quantity, arm), *values in table.itertuples()
        if quantity in (measure, gain_in(measure))
    }


def key_of(found: LifetimeFindings, one: Endpoint, key: str) -> str:
    """Of a section that each endpoint has."""
    return key if one is found else f"progression_{key}"


def written(found: LifetimeFindings, *, brief: bool) -> Written:
    def of_each(key: str, title: str, blocks: Callable[[Endpoint], Iterator[Block]]) -> Written:
        about = f"{title} ({{}})" if found.progression else title
        return {
            key_of(found, one, key): (about.format(WORDS[one.endpoint].survival), blocks(one))
            for one in found.endpoints
        }

    answer: Written = {"life_years": ("The answer", _answer(found))}
    scenarios: Written = {"scenarios": ("Scenarios", _scenarios(found))}
    if brief:
        return answer | (scenarios if found.changes.keys() - {BASE_CASE, FOLLOW_UP} else {})
    return {
        **answer,
        "states": ("Time in each state", _states(found)),
        **scenarios,
        **of_each("survival", "Survival", _survival),
        **of_each("hazards", "Hazards", _hazards),
        **of_each("cure", "Is anyone cured?", _cure),
        "assumptions": ("Assumptions", [bullets("The results rest on:", _assumptions(found))]),
        **of_each("trial", "The data", _data),
        **of_each("models", "Every model", _models),
        **of_each("arms", "Each arm under every model", _by_arm),
    }
