"""The figures of each section of the report, and how to read them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.axes import Axes

from curemix.analysis import Analysis
from curemix.analysis.competing import CompetingAnalysis
from curemix.report import plot
from curemix.report.plot.accuracy import draw_calibration
from curemix.report.plot.competing import draw_causes
from curemix.report.plot.curves import draw_sample
from curemix.report.plot.effects import draw_dependence, effects
from curemix.report.plot.identification import tail_sensitivity
from curemix.report.plot.style import COLOURS

_MOST_TERMS, _MOST_IMPORTANT = 20, 8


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


def _answer(found: Analysis) -> Iterator[Exhibit]:
    outcome = found.sample.outcome
    if outcome.expected_hazard is not None:
        seen = "an actuarial estimate from the excess deaths"
    else:
        seen = "the Kaplan–Meier curve" if outcome.upper is None else "Turnbull's estimate"
    kind = "relative survival" if found.fitted.training.is_relative else "survival"
    both = outcome.expected_hazard is not None and outcome.upper is not None
    yield Exhibit(
        partial(draw_sample, found.fitted, found.sample, None),
        f"The model's mean {kind} curve{'' if both else f', beside {seen}'}.",
        "A plateau while many are still at risk suggests cure.",
    )


def _treatment(found: Analysis) -> Iterator[Exhibit]:
    if found.contrast is not None:
        arms = found.sample.frame[found.covariates[0]]
        kind = "relative survival" if found.fitted.training.is_relative else "curves"
        if arms.nunique() <= len(COLOURS):
            yield Exhibit(
                partial(draw_sample, found.fitted, found.sample, arms),
                f"Observed and fitted {kind} by {arms.name}.",
                "These curves are not adjusted for differences between the groups.",
                height=3.9 + 0.27 * arms.nunique(),
            )


def _comparison(found: Analysis) -> Iterator[Exhibit]:
    if (result := found.comparison) is not None and len(result.table) > 1:
        yield Exhibit(
            lambda ax: plot.comparison(result, ax=ax),
            "Each model's difference from the best in held-out score.",
            "A model whose interval reaches the dotted line is not clearly worse.",
        )


def _coefficients(found: Analysis) -> Iterator[Exhibit]:
    # Replicates of a shrunken estimate give no interval for the effect itself.
    penalised = found.fitted.is_penalised
    bootstrap = None if penalised else found.bootstrap
    if len(table := effects(found.fitted, bootstrap, _MOST_TERMS)):
        meanings = ["An odds ratio above 1 means less cure."] if "incidence" in table.index else []
        if "latency" in table.index:
            ratio = found.fitted.baseline.ratio
            sign = "later" if ratio == "time" else "earlier"
            above = {"probit": "A coefficient above 0", "odds": "A latency odds ratio above 1"}
            meanings.append(f"{above.get(ratio, f'A {ratio} ratio above 1')} means {sign} events.")
        yield Exhibit(
            lambda ax: plot.forest(found.model, bootstrap=bootstrap, top=_MOST_TERMS, ax=ax),
            "The effect of each term, with the others held fixed.",
            " ".join([*meanings, "Each is for one unit more, or against a category's reference."]),
            replaces="estimate" if penalised else None,
        )


def _drivers(found: Analysis) -> Iterator[Exhibit]:
    if (result := found.importance) is not None:
        yield Exhibit(
            lambda ax: plot.importance(result, top=_MOST_IMPORTANT, ax=ax),
            "Permutation importance in each part of the model.",
            "Where an interval includes 0, the covariate may add nothing.",
            replaces="importance",
        )
    for name, cures in found.dependence.items():
        yield Exhibit(
            partial(draw_dependence, cures, found.chosen.converged_),
            f"Partial dependence of cure on {name}.",
            f"From the {found.chosen_name} model, averaged over the other covariates.",
            wide=False,
            height=2.6,
        )


def _checks(found: Analysis) -> Iterator[Exhibit]:
    if (diagnosis := found.diagnosis) is not None:
        yield Exhibit(
            lambda ax: tail_sensitivity(diagnosis, ax=ax),
            "The cure fraction under other assumptions.",
            "The dotted line is the model's estimate. A hollow point has ΔAIC above 10, or did "
            "not converge.",
            replaces="ΔAIC",
        )
        if len(diagnosis.profile):
            yield Exhibit(
                lambda ax: plot.profile_likelihood(diagnosis, ax=ax),
                "The profile likelihood of the cure fraction.",
                "Its 95% interval assumes one tail, so it is not the one in the answer.",
                height=2.7,
            )
    if found.calibration is not None:
        yield Exhibit(
            partial(
                draw_calibration, found.calibration, found.chosen.converged_, found.sample.roles
            ),
            "Calibration on held-out rows, with 95% limits.",
            "Groups whose risk is well predicted lie on the diagonal.",
            wide=False,
            replaces="predicted",
        )


def _events(found: CompetingAnalysis) -> Iterator[Exhibit]:
    yield Exhibit(
        partial(draw_causes, found.fitted, found.samples, None),
        "The model's mean cumulative incidence of each event, beside the Aalen–Johansen estimate.",
        "A plateau may mean cure, or that the competing events have left nobody at risk.",
    )


def _arms(found: CompetingAnalysis) -> Iterator[Exhibit]:
    arms = found.samples.first.frame[found.covariates[0]]
    if arms.nunique() * len(found.fitted.events) <= len(COLOURS):
        yield Exhibit(
            partial(draw_causes, found.fitted, found.samples, arms),
            f"Observed and fitted cumulative incidence by {arms.name}.",
            "These curves are not adjusted for differences between the groups.",
            height=3.9 + 0.27 * arms.nunique(),
        )


EXHIBITS: dict[str, Callable[[Any], Iterator[Exhibit]]] = {
    "events": _events,
    "arms": _arms,
    "answer": _answer,
    "treatment": _treatment,
    "comparison": _comparison,
    "coefficients": _coefficients,
    "drivers": _drivers,
    "checks": _checks,
}
