"""The models that an appraisal expects to see (NICE technical support documents 14 and 21)."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from curemix.data.formulas.design import columns_used
from curemix.data.formulas.parsing import quote
from curemix.data.frames import as_frame
from curemix.data.sample import Sample, gather
from curemix.display import Block, Printable, percent
from curemix.errors import CuremixWarning, InputError, counted, listing
from curemix.families.royston_parmar import SPLINES
from curemix.inference.criteria import information_criteria, is_nearly_singular, why_no_likelihood
from curemix.lifetime.averaging import akaike_weights
from curemix.model.averaged_curves import is_on_boundary
from curemix.model.batches import Request
from curemix.model.combined import face_of
from curemix.model.estimator import CureModel
from curemix.model.fitted import FittedModel
from curemix.model.fitted_curves import FittedCurves, curves_of
from curemix.model.options import Options
from curemix.model.separate_arms import ArmCurves
from curemix.parallel import Progress, run_tasks

FAMILIES = ("exponential", "weibull", "gompertz", "lognormal", "loglogistic", "gengamma", *SPLINES)
_MOST_ARMS = 20
_NO_EVENTS = 0.01
# Fewer are all fitted in the time that workers take to start.
_ROWS_FOR_WORKERS = 5000


@dataclass(frozen=True, repr=False, eq=False)
class StandardModels(Printable, Mapping[str, Any]):
    """What `curemix.standard_models` returns: the fitted models by name, the least AIC first.

    Attributes
    ----------
    failed
        Why each model that gave no fit did not.
    """

    models: dict[str, Any]
    failed: dict[str, str]

    def __getitem__(self, name: str) -> Any:
        return self.models[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.models)

    def __len__(self) -> int:
        return len(self.models)

    def __contains__(self, name: object) -> bool:
        return name in self.models

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model, failed or not: its form, criteria, Akaike weight and flags."""
        curves = {name: curves_of(one) for name, one in self.items()}
        names = pd.Index([*curves, *self.failed], name="model")
        sound = {name: one for name, one in curves.items() if _has_aic(one)}
        criteria = information_criteria(
            pd.Series({name: self[name].n_parameters_ for name in curves}),
            pd.Series({name: self[name].log_likelihood_ for name in sound}, list(curves), float),
            next(iter(curves.values())).training.subjects,
        )
        parts = [name.split(", ") for name in names]
        form = {
            "family": [one[0] for one in parts],
            "cure": ["cure" in one for one in parts],
            "arms": ["apart" if "apart" in one else "together" for one in parts],
        }
        weights = pd.Series(akaike_weights(sound) if sound else None, list(sound), float)
        return pd.DataFrame(form, names).assign(
            **{str(name): column for name, column in criteria.items()},
            weight=weights.reindex(names, fill_value=0.0),
            cure_fraction=pd.Series({name: one.cure_fraction_ for name, one in curves.items()}),
            flags=[_flag(curves[name]) if name in curves else "failed" for name in names],
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """Which models failed and why, which did not converge, and any doubt about the times."""
        reasons = pd.Series(self.failed, dtype=object)
        notes = [
            f"No fit for {listing(n)}: {why}" for why, n in reasons.groupby(reasons).groups.items()
        ]
        if lost := [name for name, one in self.items() if not one.converged_]:
            notes.append(f"The fit of {listing(lost)} did not converge, and has no AIC.")
        one = curves_of(next(iter(self.values()))).members[0]
        if one.options.rounding == "auto" and one.rounding.step and one.data.zero_times:
            notes.append(
                f"Times are in steps of {one.rounding.step:.4g}, and some are 0. If they were "
                "rounded down or to the nearest, set rounding=, or events are up to a step early."
            )
        return tuple(notes)

    def blocks(self) -> Iterator[Block]:
        table = self.table.rename_axis(None)
        yield f"{counted(len(table), 'model')}, the least AIC first."
        shown = table[["k", "aic", "bic"]].set_axis(["k", "AIC", "BIC"], axis="columns")
        yield shown.map(lambda value: "–" if np.isnan(value) else f"{value:.1f}").assign(
            k=table["k"].map(lambda k: "–" if np.isnan(k) else f"{k:.0f}"),
            weight=table["weight"].map(percent),
            cured=table["cure_fraction"].where(table["cure"]).map(percent),
            flags=table["flags"],
        )
        yield from self.notes


def standard_models(
    data: Any,
    treatment: str | None = None,
    *,
    rounding: str = "auto",
    n_jobs: int | None = None,
    progress: Progress | None = None,
    **outcome: Any,
) -> StandardModels:
    """Fit six families and nine splines, each with and without cure, arms together and apart.

    The families are the exponential, Weibull, Gompertz, log-normal, log-logistic and generalised
    gamma. The splines have 1 to 3 knots, on the hazard, odds and normal scales. Together, the
    treatment acts on the cure fraction and on the location; apart, each arm has a fit of its own.
    Each states its own tail (``tail="family"``), and it is their `average` that carries the doubt.

    Parameters
    ----------
    data : DataFrame
    treatment : str, optional
        The column of arms. Without it there are 30 models, and with it 60.
    rounding : str
        As in `CureModel`.
    n_jobs, progress
        As in `bootstrap`. Fewer than 5,000 rows are fitted in this process.
    **outcome
        ``time=``, ``event=``, ``background=``, ``external=`` and the rest, as in `CureModel.fit`.

    Returns
    -------
    StandardModels
        A mapping from names such as ``"weibull, cure, apart"`` to fitted models, for `average`.
        ``table`` has their AIC, BIC, weights and flags.
    """
    frame = as_frame(data)
    if treatment is not None and outcome.get("subject") is not None:
        raise InputError("standard_models takes one row a subject, so leave subject= out.")
    sample = gather(frame, columns_used([] if treatment is None else [treatment], frame), **outcome)
    if treatment is not None and not 1 < (arms := sample.frame[treatment].nunique()) <= _MOST_ARMS:
        raise InputError(
            f"Column {treatment!r} has {counted(arms, 'value')}, and a treatment needs 2 to "
            f"{_MOST_ARMS}. For a single arm, leave it out."
        )
    sample = replace(sample, outcome=sample.outcome.rounded(rounding))
    forms = list(product(FAMILIES, (False, True)))
    if n_jobs and len(sample) < _ROWS_FOR_WORKERS:
        n_jobs = 1
    fit = partial(_fit, sample, treatment, rounding)
    results = run_tasks(fit, forms, n_jobs=n_jobs, progress=progress)
    fits, failed = dict[str, FittedCurves](), dict[str, str]()
    for own_fits, own_failures in results:
        fits |= own_fits
        failed |= own_failures
    if not fits:
        raise InputError(next(iter(failed.values())))
    faces = {name: face_of(one) for name, one in fits.items()}
    order = sorted(faces, key=lambda name: faces[name].aic_ if _has_aic(fits[name]) else np.inf)
    _require_hazard(fits[order[0]], sample, treatment)
    models = StandardModels({name: faces[name] for name in order}, failed)
    for sentence in models.notes:
        warnings.warn(sentence, CuremixWarning, stacklevel=2)
    return models


def _require_hazard(best: FittedCurves, sample: Sample, treatment: str | None) -> None:
    """Refuse an arm whose hazard is 0. Held on that boundary, its survival would look certain."""
    arms = sample.frame.drop_duplicates(treatment) if treatment else sample.frame.iloc[:1]
    hazards = best.evaluate(Request(arms), "cumulative_hazard", np.full((1, 1), best.training.end))
    if not is_on_boundary(best) or hazards.min() * best.training.subjects > _NO_EVENTS:
        return
    whom = (
        f"Where {treatment} is {arms[treatment].iloc[hazards.argmin()]}, there"
        if treatment
        else "There"
    )
    is_relative = best.training.is_relative
    fault = "no more deaths than the life table expects" if is_relative else "no events"
    advice = " Check the table's match and smr=." if is_relative else ""
    raise InputError(
        f"{whom} are {fault}, so there is no hazard to extrapolate.{advice}"
        f"{' The other arms can be fitted without it.' if treatment else ''}"
    )


def _fit(
    sample: Sample, treatment: str | None, rounding: str, form: tuple[str, bool]
) -> tuple[dict[str, FittedCurves], dict[str, str]]:
    """One form with the arms together and apart: the fits, and the reason for any that failed."""
    family, has_cure = form
    name = f"{family}, cure" if has_cure else family
    names = [name] if treatment is None else [name, f"{name}, apart"]

    def fit(formula: str, rows: Sample) -> FittedModel:
        incidence, structure = (formula, "mixture") if has_cure else ("1", "none")
        model = CureModel(incidence, formula, baseline=family, structure=structure, tail="family")
        return FittedModel.of(replace(Options.of(model), rounding=rounding), rows, as_read=True)

    fits: dict[str, FittedCurves] = {}
    place = ""
    try:
        fits[name] = pooled = fit("1" if treatment is None else f"C({quote(treatment)})", sample)
        if treatment is not None:
            arms = {}
            for arm in pooled.encoder.latency.design.factors[0].levels:
                place = f"Where {treatment} is {arm}: "
                arms[arm] = fit("1", _arm(sample, treatment, arm))
            fits[names[1]] = ArmCurves(treatment, arms, pooled)
    except InputError as error:
        return fits, dict.fromkeys(names[len(fits) :], f"{place}{error}")
    return fits, {}


def _arm(sample: Sample, treatment: str, arm: Any) -> Sample:
    """Its times are read as the whole trial's are, so that the likelihoods can be compared."""
    rows = sample.take((sample.frame[treatment] == arm).to_numpy(dtype=bool))
    rounding = rows.outcome.rounding
    own = replace(rounding, instant=rounding.instant and rounding.lag > 0)
    counts = sample.roles.external
    roles = replace(sample.roles, external=counts and counts.of_group(treatment, arm))
    return replace(rows, outcome=rows.outcome.read_as(own), roles=roles)


def _has_aic(model: FittedCurves) -> bool:
    return not any(map(why_no_likelihood, model.members))


def _flag(model: FittedCurves) -> str:
    if not model.converged_:
        return "not converged"
    if is_on_boundary(model):
        return "boundary"
    return "nearly singular" if any(map(is_nearly_singular, model.members)) else ""
