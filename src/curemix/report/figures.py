"""The figures of each section of the report, and how to read them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from matplotlib.axes import Axes

from curemix.display import with_interval
from curemix.models.prediction import curves_of
from curemix.models.table import effects, meaning
from curemix.report import plot
from curemix.report.plot import forecasts
from curemix.report.plot import lifetime as drawing
from curemix.report.plot.accuracy import draw_calibration
from curemix.report.plot.curves import draw_sample, estimator_of
from curemix.report.plot.effects import draw_dependence
from curemix.report.plot.lifetime import View
from curemix.report.plot.selection import tail_sensitivity
from curemix.report.plot.style import COLOURS, Row, draw_rows
from curemix.workflows.findings import Findings, Memo
from curemix.workflows.lifetime import BASE_CASE, PROGRESSION, Endpoint, LifetimeFindings
from curemix.workflows.outlook import DesignMemo, ForecastMemo
from curemix.workflows.wording import extrapolation as wording

_TERMS_DRAWN, _MODELS_DRAWN = 20, 12


@dataclass(frozen=True)
class Exhibit:
    """``title`` is also the text alternative. A figure that is not ``wide`` takes half the page.

    It stands in for the section's tables that have the column ``replaces``, which are folded away.
    """

    draw: Callable[[Axes], object]
    title: str
    reading: str
    wide: bool = True
    height: float = 3.7
    replaces: str | None = None


def exhibits(found: Memo) -> Mapping[str, Iterable[Exhibit]]:
    """The figures of each section, by its key. Nothing is drawn until they are read."""
    if isinstance(found, LifetimeFindings):
        return _lifetime_exhibits(found)
    if isinstance(found, ForecastMemo):
        return _forecast_exhibits(found)
    if isinstance(found, DesignMemo):
        return _design_exhibits(found)
    if not isinstance(found, Findings):
        return {}
    return {
        "answer": _answer(found),
        "treatment": _treatment(found),
        "comparison": _comparison(found),
        "coefficients": _each_cause(found, _coefficients),
        "drivers": _drivers(found),
        "checks": _each_cause(found, _checks),
    }


def _each_cause(found: Findings, of: Callable[[Findings], Iterator[Exhibit]]) -> Iterator[Exhibit]:
    """The figures of each kind of event. If there are several, each title says which."""
    for event, own in found.causes.items():
        for one in of(own):
            net = f"For {event}, net of the other events: {one.title}"
            yield one if own is found else replace(one, title=net, replaces=None)


def _observed_and_fitted(found: Findings) -> tuple[Callable[..., Axes], str]:
    """What draws the curves, given any groups and the axes; and what the curves are of."""
    draw = partial(draw_sample, found.curves, found.sample)
    if found.lifetime is not None:
        return partial(draw, rising=True), "cumulative incidence"
    return draw, "relative survival" if found.fitted.training.is_relative else "survival"


def _answer(found: Findings) -> Iterator[Exhibit]:
    draw, kind = _observed_and_fitted(found)
    reading = "A plateau while many are still at risk suggests cure."
    if found.lifetime is not None:
        reading = "A plateau may mean cure, or that the competing events have left nobody at risk."
    title = f"The model's mean {kind}, beside the nonparametric estimate."
    yield Exhibit(partial(draw, None), title, reading)


def _treatment(found: Findings) -> Iterator[Exhibit]:
    (draw, kind), arms = _observed_and_fitted(found), found.sample.frame[found.covariates[0]]
    height = 3.9 + 0.27 * arms.nunique()
    if (everyone := found.everyone) is not None and arms.nunique() <= len(COLOURS):
        yield Exhibit(
            partial(draw_sample, None, everyone, everyone.frame[found.covariates[0]]),
            f"{estimator_of(everyone.outcome)} by {arms.name}.",
            "It counts events of any kind, in everyone with an arm and an outcome.",
            height=height,
        )
    if arms.nunique() * len(found.curves.events) <= len(COLOURS):
        reading = "These curves are not adjusted for differences between the groups."
        title = f"Observed and fitted {kind} by {arms.name}."
        yield Exhibit(partial(draw, arms), title, reading, height=height)


def _comparison(found: Findings) -> Iterator[Exhibit]:
    if (result := found.comparison) is not None and len(result.table) > 1:
        yield Exhibit(
            lambda ax: plot.comparison(result, ax=ax),
            "Each model's difference from the best in held-out score.",
            "A model whose interval reaches the dotted line is not clearly worse.",
        )


def _coefficients(found: Findings) -> Iterator[Exhibit]:
    # Replicates of a shrunken estimate give no interval for the effect itself.
    bootstrap = None if found.fitted.is_penalised else found.bootstrap
    if (table := effects(found.fitted, found.coefficients))["size"].any():
        yield Exhibit(
            lambda ax: plot.forest(found.model, bootstrap=bootstrap, top=_TERMS_DRAWN, ax=ax),
            "The effect of each term, with the others held fixed.",
            " ".join(meaning(found.fitted, part) for part in table.index.unique("part")),
            replaces="estimate",
        )


def _drivers(found: Findings) -> Iterator[Exhibit]:
    if (result := found.importance) is not None:
        yield Exhibit(
            lambda ax: plot.importance(result, ax=ax),
            "Permutation importance in each part of the model.",
            "Where an interval includes 0, the covariate may add nothing.",
            replaces="importance",
        )
    doubt = " These figures are not identified either." if found.identified is False else ""
    for name, cures in found.dependence.items():
        yield Exhibit(
            partial(draw_dependence, cures, found.chosen.converged_),
            f"Partial dependence of cure on {name}.",
            f"From the {found.chosen_name} model, averaged over the other covariates.{doubt}",
            wide=False,
            height=2.6,
        )


def _checks(found: Findings) -> Iterator[Exhibit]:
    if (diagnosis := found.diagnosis) is not None:
        yield Exhibit(
            lambda ax: tail_sensitivity(diagnosis, ax=ax),
            "The cure fraction under other assumptions.",
            "The dotted line is the model's estimate. A hollow point has ΔAIC above 10, or did "
            "not converge.",
            replaces="cure_fraction",
        )
        if len(diagnosis.profile):
            yield Exhibit(
                lambda ax: plot.profile_likelihood(diagnosis, ax=ax),
                "The profile likelihood of the cure fraction.",
                "Its 95% interval assumes one tail, so it is not the one in the answer.",
                height=2.7,
            )
    if found.calibration is not None:
        converged = found.chosen.converged_
        yield Exhibit(
            partial(draw_calibration, found.calibration, converged, found.sample.roles),
            "Calibration on held-out rows, with 95% limits.",
            "Groups whose risk is well predicted lie on the diagonal.",
            wide=False,
            replaces="predicted",
        )


def _lifetime_exhibits(found: LifetimeFindings) -> dict[str, Iterable[Exhibit]]:
    """By section. Each endpoint's curves are found once, for all its figures."""
    figures: dict[str, Iterable[Exhibit]] = {}
    for one in found.endpoints:
        own = {"models": _models(found, one)}
        if len(found.arms) <= len(COLOURS):
            view = _view(one, one.assumed)
            own |= {"survival": _survival(one, view), "hazards": _hazards(one, view)}
            own["trial"] = _rebuilt(one, view)
        figures |= {wording.key_of(found, one, key): each for key, each in own.items()}
    if found.progression and len(found.arms) <= len(COLOURS):
        figures["states"] = _states(found, _view(found, found.model))
    return figures


def _view(found: Endpoint, model: Any) -> View:
    sample, control = found.sample, found.arms[0] if found.treatment else None
    labels = sample.frame[found.treatment] if found.treatment else None
    return View.of(curves_of(model), sample, labels, found.horizon, control, standardised=True)


def _panels(found: Endpoint, view: View, arms: Any) -> Iterator[tuple[int, str]]:
    """Each arm's place in the view, and its name for a title."""
    for arm in arms:
        yield (view.names.index(arm), f": {found.named(arm)}") if found.treatment else (0, "")


def _states(found: Endpoint, view: View) -> Iterator[Exhibit]:
    for k, arm in _panels(found, view, found.arms):
        draw = partial(drawing.draw_states, view, k)
        yield Exhibit(draw, f"The states over a lifetime{arm}.", "", wide=False)


def _survival(found: Endpoint, view: View) -> Iterator[Exhibit]:
    reading = "The models with most weight are named. The band is the average's 95% interval."
    if found.asked["covariates"]:
        reading += " The models are means over all the patients, and Kaplan–Meier is not adjusted."
    spans = {min(view.end, found.horizon): "The trial's own years"} | {found.horizon: "Every model"}
    for until, (k, arm) in product(spans, _panels(found, view, found.rows)):
        draw = partial(drawing.draw_extrapolation, view, k, until=until)
        yield Exhibit(draw, f"{spans[until]}{arm}.", reading, height=5.0)
        reading = ""


def _hazards(found: Endpoint, view: View) -> Iterator[Exhibit]:
    reading = "The observed hazard is a penalised spline, with its 95% band, while ten are at risk."
    for k, arm in _panels(found, view, found.rows):
        draw = partial(drawing.draw_hazard, view, k, until=min(view.end, found.horizon))
        yield Exhibit(draw, f"The hazard during follow-up{arm}.", reading, wide=False, height=5.0)
        reading = ""
    if found.horizon > view.end:
        yield Exhibit(
            partial(drawing.draw_hazard, view, None, until=found.horizon),
            "The hazard over a lifetime, on a log scale.",
            "Where a curve meets the general population's, its survivors are as good as cured.",
            height=4.6,
        )
    yield Exhibit(
        partial(drawing.draw_cumulative, view),
        "The cumulative hazard, on log scales.",
        "Parallel curves mean proportional hazards, and straight ones a Weibull distribution.",
        height=4.0,
    )
    if found.treatment:
        yield Exhibit(
            partial(drawing.draw_hazard_ratio, view),
            "The hazard ratio that the models imply, with the average's 95% interval.",
            "It counts deaths from any cause, so it nears 1 as other deaths take over.",
            height=4.8,
        )


def _models(whole: LifetimeFindings, found: Endpoint) -> Iterator[Exhibit]:
    mean, measure = ("average", "life_years") if found is whole else ("capped average", PROGRESSION)
    lived = wording.capitalised(wording.WORDS[found.endpoint].years)
    label = f"{lived} gained" if found.treatment else lived

    def row(name: str, values: Any, *, filled: bool) -> Row:
        text = with_interval(values, wording.years)
        return Row(name, values["estimate"], values["lower"], values["upper"], text, filled=filled)

    for arm in found.compared:
        rows = [row(mean, found.answers(whole.scenarios, arm, measure).loc[BASE_CASE], filled=True)]
        for name, values in (each := found.answers_by_model(arm)[:_MODELS_DRAWN]).iterrows():
            weight = wording.weight(found.table["weight"][name])
            rows.append(row(f"{name} ({weight})", values, filled=False))
        line = 0.0 if found.treatment else rows[0].estimate
        draw = partial(draw_rows, groups={"": rows}, label=label, reference=line)
        what = f"The gain with {found.named(arm)}" if found.treatment else lived
        title = f"{what} under the {len(each)} models with the lowest AIC."
        yield Exhibit(draw, title, "Each has its weight, and its 95% interval.", replaces="weight")


def _rebuilt(found: Endpoint, view: View) -> Iterator[Exhibit]:
    if found.reconstruction is not None:
        yield Exhibit(
            partial(drawing.draw_reconstruction, view, found.reconstruction.points),
            "Kaplan–Meier from the rebuilt rows, over the digitised points.",
            "The curves should run through the points.",
        )


def _forecast_exhibits(found: ForecastMemo) -> dict[str, list[Exhibit]]:
    fan = Exhibit(
        lambda ax: plot.forecast(found.forecast, found.data, ax=ax),
        "The count of events, and its forecast.",
        "The interval allows for chance, the parameters and the unseen tail, but not for a change "
        "in conditions.",
    )
    if (result := found.backtest) is None:
        return {"forecast": [fan]}
    test = Exhibit(
        lambda ax: plot.backtest(result, ax=ax),
        "Forecasts from past cut-offs, against what happened.",
        "If the intervals often miss the dotted line, do not rely on today's.",
    )
    return {"forecast": [fan], "backtest": [test]}


def _design_exhibits(found: DesignMemo) -> dict[str, list[Exhibit]]:
    titles = {
        forecasts.draw_assumptions: "The survival that is assumed.",
        forecasts.draw_timeline: "Expected events, by arm.",
    }
    each = [Exhibit(partial(draw, found.plan), one, "", wide=False) for draw, one in titles.items()]
    return {"design": each}
