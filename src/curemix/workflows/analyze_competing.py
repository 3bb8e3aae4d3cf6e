"""`analyze` with ``competing=``: who has each event, and whether the data can tell."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from curemix.data.sample import Sample
from curemix.display import Block, percent, with_interval
from curemix.errors import CuremixWarning
from curemix.estimators.base import for_each_cause
from curemix.estimators.competing_events import CompetingEvents, with_lifetime, without_cure
from curemix.estimators.cure_model import CureModel
from curemix.inference import bootstrap as resampling
from curemix.inference.bootstrap import CompetingBootstrap
from curemix.inference.means import Means
from curemix.inference.quantities import EventShares
from curemix.inference.standardise import Standardised, standardise
from curemix.models.competing import CompetingCurves, cause_remark, competing_of, lifetime_blocks
from curemix.models.draws import cure_interval
from curemix.models.influence import refuse_deciding_values
from curemix.models.summary import Summary
from curemix.validation.compare import compare_sample
from curemix.validation.comparison import Comparison
from curemix.validation.diagnose import CauseDiagnoses, diagnose
from curemix.workflows.findings import Memo, Written, paragraphs, plain_values
from curemix.workflows.planning import HeldOut, horizons, line_up
from curemix.workflows.wording.answer import suspect_sentences
from curemix.workflows.wording.checks import bullets, failures, series

_REPLICATES = 100
_LIMITS = ["estimate", "lower", "upper"]


@dataclass(frozen=True, repr=False, eq=False)
class CompetingAnalysis(Memo):
    """What `curemix.analyze` found of competing events. A piece that is absent is None.

    Attributes
    ----------
    model : CompetingEvents
        The regressions, fitted to all rows.
    incidence : DataFrame
        The cumulative incidence of each event, and the proportion with none, at ``times``.
    diagnosis, comparison, contrast, bootstrap
        As their own functions return them.
    sections, brief, covariates, left_out, suspects, decisions, failures, command, source, versions
        As in `Analysis`.
    """

    samples: Sample
    model: CompetingEvents
    times: tuple[float, ...]
    incidence: pd.DataFrame | None
    diagnosis: CauseDiagnoses | None
    comparison: Comparison | None
    contrast: Standardised | None
    bootstrap: CompetingBootstrap | None
    covariates: tuple[str, ...]
    left_out: dict[str, str]
    suspects: dict[str, str]
    decisions: tuple[str, ...]
    failures: dict[str, str]

    @property
    def fitted(self) -> CompetingCurves:
        return competing_of(self.model)

    @property
    def lifetime(self) -> pd.DataFrame:
        """The lifetime risk of each event, and of none, with 95% limits."""
        return self.model.lifetime_

    @property
    def identified(self) -> bool | None:
        """Whether the data support the net cure fraction; None if there is no diagnosis."""
        return None if self.diagnosis is None else self.diagnosis.identified

    def _written(self) -> Written:
        return {
            "events": ("The answer", self._answer()),
            "data": ("The data", self._data()),
            "arms": ("The treatment", self._treatment()),
            "rivals": ("Models compared", self.comparison.blocks() if self.comparison else ()),
            "causes": ("Each event's model", self._models()),
            "failures": ("What could not be done", failures(self.failures)),
        }

    def _written_briefly(self) -> Written:
        whole = self._written()
        return {name: whole[name] for name in ("events", "arms", "data", "failures")}

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values for `json.dumps`: no NaN, and no subject's row."""
        verdicts = self.diagnosis.causes if self.diagnosis else {}
        causes = {
            event: {
                "events": round(one.training.events),
                "description": one.description,
                "converged": one.converged_,
                "net_cure": [one.cure_fraction_, *cure_interval(one)] if one.has_cure else None,
                "verdict": verdicts[event].verdict if event in verdicts else None,
                "coefficients": one.coefficients_,
            }
            for event, one in self.fitted.causes.items()
        }
        own = ["identified", "lifetime", "times", "incidence", "contrast", "covariates", "left_out"]
        own += ["suspects", "decisions", "failures", "source", "command", "versions"]
        text = paragraphs(self.sections)
        comparison = self.comparison and self.comparison.table
        values = {name: getattr(self, name) for name in own}
        return dict(
            plain_values(values | {"causes": causes, "comparison": comparison, "text": text})
        )

    def _answer(self) -> Iterator[Block]:
        yield from lifetime_blocks(self.fitted)
        yield from (f"Warning: {sentence}" for sentence in suspect_sentences(self.suspects))
        if self.diagnosis is not None:
            yield self.diagnosis.verdict
        if self.incidence is not None:
            changing = self.samples.history is not None
            kept = ", with covariates held at their first values" if changing else ""
            yield f"Fitted cumulative incidence{kept}, with 95% intervals:"
            yield _by_event(self.incidence, self.incidence["time"].map(self._when), percent)

    def _data(self) -> Iterator[Block]:
        data = self.fitted.training
        omitted = [data.omitted.sentence(data.roles.unit)] if data.omitted.rows else []
        followed = f"{data.subjects:,.0f} subjects, followed up to {data.roles.when(data.end)}."
        yield " ".join(
            [followed, *omitted, (f"Covariates: {series(self.covariates, 20) or 'none'}.")]
        )
        if self.left_out:
            reasons = (f"{name}: {why}." for name, why in self.left_out.items())
            yield bullets("Columns left out as covariates:", reasons)
        yield from self.decisions

    def _treatment(self) -> Iterator[Block]:
        if (contrast := self.contrast) is None:
            return
        titles = (
            f"Cumulative incidence by {contrast.treatment}, standardised to all subjects, with 95% "
            "intervals:",
            f"Differences from {contrast.treatment} = {contrast.reference}, in percentage points:",
        )
        forms = percent, lambda difference: f"{100 * difference:+z.1f}"
        tables = contrast.estimates, contrast.differences
        for title, table, show in zip(titles, tables, forms, strict=True):
            yield title
            rows = table["value"].astype(str) + ", " + table["time"].map(self._when)
            yield _by_event(table, rows, show)
        yield from contrast.notes

    def _when(self, time: float) -> str:
        return f"by {self.fitted.training.roles.when(time)}" if np.isfinite(time) else "lifetime"

    def _models(self) -> Iterator[Block]:
        for event, one in self.fitted.causes.items():
            yield f"The cause-specific model of {event}{cause_remark(one)}"
            yield from Summary(one).blocks()
        yield from self.bootstrap.blocks() if self.bootstrap else ()


def _by_event(
    table: pd.DataFrame, rows: "pd.Series[str]", show: Callable[..., str]
) -> pd.DataFrame:
    cells: dict[str, dict[str, str]] = {}
    for row, event, values in zip(rows, table["event"], table[_LIMITS].to_numpy(), strict=True):
        cells.setdefault(str(event), {})[row] = with_interval(values, show)
    return pd.DataFrame(cells)


def analyze_causes(
    samples: Sample,
    asked: CureModel,
    attempt: Callable[..., Any],
    *,
    baseline: Any,
    learners: Sequence[str] | None,
    treatment: str | None,
    reference: Any,
    times: Any,
    cv: int | None,
    held: HeldOut | None,
    bootstrap: int | None,
    common: Mapping[str, Any],
    progress: Any,
    **about: Any,
) -> CompetingAnalysis:
    """The first event may be cured, as ``asked``. The others have no cure fraction."""
    event, *others = samples.causes
    lineup = line_up(samples.causes[event], asked, baseline, learners, treatment)
    uncured = without_cure(asked)
    rest = {one: line_up(samples.causes[one], uncured, baseline, None, treatment) for one in others}
    decisions = [
        f"No cure fraction is fitted for {series(others)}: everyone stays at risk.",
        *(
            f"For {name}: {text}"
            for name, one in {event: lineup, **rest}.items()
            for text in one.decisions
        ),
    ]
    competing = {name: one.rivals[one.name] for name, one in rest.items()}
    rivals = {
        name: CompetingEvents({event: one, **competing}) for name, one in lineup.rivals.items()
    }
    for_each_cause(refuse_deciding_values, rivals[lineup.name].specifications(), samples)
    model, whole = rivals[lineup.name].fitted_to(samples), samples
    curves, at = competing_of(model), horizons(whole, times, held)

    if bootstrap is None:
        bootstrap = _REPLICATES if model.lifetime_["lower"].isna().all() else 0
    replicates = diagnosis = contrast = incidence = None
    if bootstrap:
        resample = partial(resampling.bootstrap, model, samples, n=bootstrap, **common)
        replicates = attempt("bootstrap", resample)
    if replicates is not None:
        model = model.of(curves := with_lifetime(curves, whole, replicates))
    if curves.members[0].has_cure:
        diagnosis = attempt("diagnosis", lambda: diagnose(model, samples, by=treatment))

    def so_far() -> pd.DataFrame:
        uncertainty = resampling.uncertainty_of(curves, replicates)
        shares = EventShares("cumulative_incidence", np.array(at), events=curves.states)
        table = Means(curves, whole, shares).table(uncertainty, 0.95, fixed=False)
        return table.sort_values("time", kind="stable", ignore_index=True)[
            ["event", "time", *_LIMITS]
        ]

    if at:
        incidence = attempt("cumulative incidence", so_far)
    if treatment is not None:
        weighting: dict[str, Any] = {whole.outcome.subjects.role: whole.outcome.weights}
        average = partial(standardise, model, whole, treatment, at or None, fixed=False)
        average = partial(average, reference=reference, **weighting)
        contrast = attempt("contrast", lambda: average(bootstrap=replicates))
    compare = partial(compare_sample, rivals, samples, cv=cv or 5)
    notes = [f"The models differ only for {event}. The estimates are from {lineup.name!r}."]
    if held and held.rows is not None:
        some = samples.take(held.rows)
        compare = partial(compare_sample, rivals, some, cv=held.folds, groups=held.groups)
        notes.append(held.sentence)
    comparison = attempt(
        "comparison", partial(compare, times=at or None, progress=progress, **common)
    )
    if comparison is not None:
        comparison = replace(comparison, notes=(*notes, *comparison.notes))
    for sentence in curves.cautions():
        warnings.warn(sentence, CuremixWarning, stacklevel=3)
    return CompetingAnalysis(
        samples, model, at, incidence, diagnosis, comparison, contrast, replicates,
        decisions=tuple(decisions), **about,
    )  # fmt: skip
