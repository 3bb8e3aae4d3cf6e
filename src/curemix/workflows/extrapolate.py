"""`extrapolate`: from a trial to life-years, under the standard models and their average."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.columns import as_frame
from curemix.data.life_table import OLDEST_AGE, MatchedTable
from curemix.data.sample import Sample
from curemix.errors import CuremixWarning, InputError, counted, look_up, notify
from curemix.inference.assumptions import under_assumptions
from curemix.inference.life_years import (
    discount_rate,
    few_subjects,
    lifetime_cautions,
    years_alive,
)
from curemix.inference.means import RATIO, Means, control_first
from curemix.inference.quantities import refuse_far_horizon
from curemix.models.assumed import AssumedCurves
from curemix.models.average import is_on_boundary
from curemix.models.draws import verdict_of
from curemix.models.fit import problem_of
from curemix.models.prediction import curves_of, fitted_of
from curemix.models.request import as_times, one_number
from curemix.models.uncertainty import own_uncertainty
from curemix.options import Options
from curemix.parallel import Progress, one_thread
from curemix.validation.candidates import average, gather_arms, standard_models
from curemix.validation.comparison import Comparison
from curemix.validation.diagnose import arm_verdicts
from curemix.workflows.analyze import weighted_table
from curemix.workflows.findings import LIMITS, LifetimeFindings, Written
from curemix.workflows.planning import split_options
from curemix.workflows.wording import extrapolation as wording
from curemix.workflows.workbook.export import export

# The default horizon is the first whole year at which less than this share of the matched general
# population is alive, so that next to no life-years lie beyond it.
POPULATION_ALIVE_AT_HORIZON = 0.001
# A smaller arm is more likely a mistyped label than a group that can bear a model of its own.
FEWEST_PATIENTS_IN_AN_ARM = 10
_LANDMARK_YEARS = np.array([1, 2, 5, 10, 20, 30])
_AS_RANDOMISED = (
    "It compares the arms as randomised. To adjust for covariates, fit a CureModel with "
    "background=, and give it to cm.life_years."
)
_OWN_MODELS = "It fits the standard models. For your own, fit a CureModel and use cm.life_years."
_REFUSED = {one.name: _OWN_MODELS for one in fields(Options) if one.name != "rounding"}
_REFUSED |= dict.fromkeys(["covariates", "incidence", "latency"], _AS_RANDOMISED)


@dataclass(frozen=True, repr=False, eq=False)
class Extrapolation(LifetimeFindings):
    """What `curemix.extrapolate` found. It prints as a memo, and `write_report` makes a page of it.

    In the tables, a ``quantity`` is an arm's own ``life_years``, or its ``difference`` from the
    control arm. Each has an ``estimate``, and ``lower`` and ``upper`` 95% limits.

    Attributes
    ----------
    life_years : DataFrame
        Under the average, by ``discounted``, ``quantity`` and ``arm``.
    by_model : DataFrame
        The same, under each ``model`` that converged.
    scenarios : DataFrame
        The average's discounted life-years in all, during follow-up, and without any waning or
        cure time.
    survival : DataFrame
        Under the average, by ``time`` and ``arm``.
    cure : DataFrame or None
        Each arm's cure fraction under ``cure_model``, the best with one, and the verdict on it.
    models, average
        From `standard_models` and `average`. ``table`` has the fit statistics.
    arms : list
        The control arm first.
    treatment, horizon, discount, waning, cure_time
        As they were used.
    waning_cautions : list of str
        For each arm whose gain is raised by waning.
    """

    title = "Lifetime survival"
    function = "extrapolate"

    @property
    def headlines(self) -> list[tuple[str, str, str]]:
        return list(wording.headlines(self))

    def _written(self, *, brief: bool) -> Written:
        whole = wording.written(self)
        return {"life_years": whole["life_years"]} if brief else whole

    def export(self, path: str | PathLike[str], **options: Any) -> None:
        """Write the workbook for these subjects and horizon, with `curemix.export`'s options."""
        rows = weighted_table(self.sample)
        self.warn_of_assumptions("workbook")
        export(self.average, path, rows, self.treatment, horizon=self.horizon, **options)

    def warn_of_assumptions(self, output: str) -> None:
        if self.waning or self.cure_time is not None:
            notify(f"The {output} has the models as fitted, with no waning or cure time.")


@one_thread()
def extrapolate(
    data: Any,
    *,
    treatment: str | None = None,
    reference: Any = None,
    horizon: float | None = None,
    discount: float = 0.035,
    waning: tuple[float, float] | None = None,
    cure_time: float | None = None,
    times: ArrayLike | None = None,
    choose: str | Sequence[str] | None = None,
    n_jobs: int | None = 1,
    progress: Progress | None = None,
    **options: Any,
) -> Extrapolation:
    """Carry survival over a lifetime under the standard models, and give life-years by arm.

    Every time is in the unit of the time column, and life-years are in years.

    Parameters
    ----------
    data : DataFrame
        A row for each patient, or the rows from `reconstruct`.
    treatment : str, optional
        The column of arms.
    reference : optional
        The control arm. By default one that is plainly named so, or else the first. Waning never
        takes the first.
    horizon : float, optional
        By default, until fewer than 1 in 1,000 of the matched general population are alive.
    discount, waning, cure_time
        As in `life_years`, and so is ``trust=`` for the last two.
    times : array-like, optional
        For the table of survival. By default 1, 2, 5, 10, 20 and 30 years.
    choose : str or list of str, optional
        The plausible models, such as ``"lognormal, cure"``, which alone are averaged.
    n_jobs, progress
        As in `standard_models`.
    **options
        ``time=``, ``event=``, ``external=`` and the rest, as in `CureModel.fit`. A life table is
        required, as ``background=``. Of the parameters of `CureModel`, only ``rounding`` applies.

    Returns
    -------
    Extrapolation
    """
    settings, outcome = split_options(extrapolate, options, _REFUSED)
    if outcome.get("background") is None:
        raise InputError(
            "A lifetime projection needs a life table, or the survivors would never age. Give "
            "background=cm.LifeTable(rates).match(...)."
        )
    frame = as_frame(data).copy(deep=False)
    reconstruction = frame.attrs.pop("reconstruction", None)
    sample = gather_arms(frame, treatment, outcome)
    background = sample.roles.background or outcome["background"]  # it now has the times' unit
    if sample.outcome.subjects.sampled or sample.outcome.subjects.cluster_count:
        raise InputError(
            "Models are averaged by AIC, which does not apply with sampling_weights= or cluster=. "
            "Fit one model, and use cm.life_years, or curemix fit --workbook."
        )
    arms = _arms(sample, treatment, reference)
    discount = discount_rate(discount)
    horizon = _lifetime(sample, background) if horizon is None else horizon
    horizon = one_number(horizon, "horizon", positive=True)
    times = _landmarks(times, horizon, background.years)
    refuse_far_horizon(background, max(horizon, *times), sample.outcome.time.max())
    with warnings.catch_warnings(action="ignore", category=CuremixWarning):
        models = standard_models(sample, treatment, n_jobs=n_jobs, progress=progress, **settings)
        every = average(models)._fitted
        mean = average(models if choose is None else _chosen(models, choose))
    stated: Any = {"waning": waning, "cure_time": cure_time}
    rest = {"reference": reference, "trust": sample.roles.trusted}
    curves = under_assumptions(curves_of(mean), treatment, **stated, **rest)

    def assumed(one: Any) -> Any:
        return replace(curves, base=one) if isinstance(curves, AssumedCurves) else one

    # One quantity holds every value, so the draws are read once, where `life_years` would read
    # them for each: life-years discounted, undiscounted and during follow-up, and then survival at
    # the end of follow-up, at the horizon and at the other times.
    seen = min(horizon, curves.training.end)
    at = np.array([horizon, horizon, seen, seen, horizon, *times], float)
    rates, unit = (discount, 0.0, discount), background.years
    asked = years_alive(curves, at, background, rates, unit)
    cautions = list(lifetime_cautions(curves, sample, asked, treatment, arms))

    def by_discount(tables: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({discount > 0: tables[0], False: tables[1]}, names=["discounted"])

    means = Means(curves, sample, asked, treatment, arms)
    whole = _tables_by_arm(means)
    scenarios = {"in all": whole[0], "during follow-up": whole[2]}
    for name, title in {"waning": "without waning", "cure_time": "without the cure time"}.items():
        if stated[name] is not None and isinstance(curves, AssumedCurves):
            without = Means(curves.without(name), sample, asked, treatment, arms)
            scenarios[title] = _tables_by_arm(without)[0]
    # A shape parameter at the limit of its family is held there, as it is in the average.
    alone = {
        name: every.only(name, one) if is_on_boundary(one) and not one.has_cure else one
        for name, one in every.models.items()
        if one.converged_
    }
    each = {
        name: by_discount(_tables_by_arm(means.under(assumed(one)))) for name, one in alone.items()
    }
    alive = [one.loc["life_years"] for one in whole[4:]]
    cure_model, cure = _verdicts(models, sample, treatment, arms)
    found = Extrapolation(
        life_years=by_discount(whole),
        by_model=pd.concat(each, names=["model"]),
        scenarios=pd.concat(scenarios, names=["scenario"]),
        survival=pd.concat(dict(zip(times, alive[1:], strict=True)), names=["time"]),
        cure=cure,
        cure_model=cure_model,
        models=models,
        average=mean,
        sample=sample,
        treatment=treatment,
        arms=arms,
        horizon=horizon,
        alive_at_horizon=float(alive[0]["estimate"].max()),
        discount=discount,
        waning=waning and (float(waning[0]), float(waning[1])),
        cure_time=cure_time,
        waning_cautions=cautions,
        reconstruction=reconstruction,
    )
    notify(*wording.cautions(found))
    return found


def _arms(sample: Sample, treatment: str | None, reference: Any) -> list[Any]:
    if treatment is None:
        if reference is not None:
            raise InputError("reference= needs treatment=, the column of arms.")
        return [wording.EVERYONE]
    counts = pd.Series(sample.outcome.subjects.counts)
    sizes = counts.groupby(sample.frame[treatment].to_numpy()).sum()
    for arm, size in sizes[(sizes > 0) & (sizes < FEWEST_PATIENTS_IN_AN_ARM)].items():
        raise InputError(
            f"Column {treatment!r} is {arm!r} for only {counted(size, 'patient')}, too few to "
            "extrapolate as an arm. Correct that value, or leave those rows out."
        )
    arms = sample.frame[treatment].drop_duplicates().sort_values().tolist()
    return control_first(arms, reference, treatment)


def _chosen(models: Comparison, names: str | Sequence[str]) -> dict[str, Any]:
    chosen = {}
    for name in [names] if isinstance(names, str) else names:
        if name in models.failed or not look_up("model", name, models).converged_:
            raise InputError(f"Model {name!r} did not converge, so it cannot be chosen.")
        chosen[name] = models[name]
    return chosen


def _lifetime(sample: Sample, table: MatchedTable) -> float:
    """The default horizon, in whole years, from the life table's survival of these subjects."""
    frame, shares = few_subjects(sample, table.columns)
    times = np.arange(1, OLDEST_AGE + 1) / table.years
    alive = table.cohort_survival(frame, shares, times)
    return float(times[np.count_nonzero(alive[:-1] >= POPULATION_ALIVE_AT_HORIZON)])


def _landmarks(times: ArrayLike | None, horizon: float, years: float) -> Floats:
    if times is None:
        usual = _LANDMARK_YEARS / years
        return usual[usual <= horizon] if usual[0] <= horizon else np.array([horizon])
    if not (len(at := np.unique(as_times(times, "times"))) and np.isfinite(at).all()):
        raise InputError(f"times must be one finite time or more, not {times!r:.60}.")
    return at


def _tables_by_arm(means: Means) -> list[pd.DataFrame]:
    """A table for each value that is asked for, with a row for each arm and each difference."""
    table = means.table(own_uncertainty(means.curves), 0.95, fixed=False)
    table, arms = table[table["kind"] != RATIO], means.arms
    rows = [*(("life_years", arm) for arm in arms), *(("difference", arm) for arm in arms[1:])]
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "arm"])
    values = np.split(table[LIMITS].to_numpy(), len(means.quantity.at))
    return [pd.DataFrame(one, index, LIMITS) for one in values]


def _verdicts(
    models: Comparison, sample: Sample, treatment: str | None, arms: list[Any]
) -> tuple[str | None, pd.DataFrame | None]:
    """The best cure model of the arms together, and each arm's verdict under it with any tail."""
    table = models.table
    usable = table.index[table["cure"] & (table["arms"] == "together") & table["aic"].notna()]
    if not len(usable):
        return None, None
    fitted = fitted_of(models[usable[0]]).under_tail("auto")
    if treatment is not None:
        verdicts = arm_verdicts(fitted, sample, problem_of(fitted, sample), sample.frame[treatment])
    else:
        own = verdict_of(fitted)
        assert own is not None
        row = [own.cure, *own.interval, own.identified, " ".join(own.sentences)]
        columns = ["cure_fraction", "lower", "upper", "identified", "verdict"]
        verdicts = pd.DataFrame([row], arms, columns)
    return usable[0], verdicts.loc[arms].rename_axis("arm")
