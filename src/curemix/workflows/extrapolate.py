"""`extrapolate`: from a trial to life-years, under the standard models and their average."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.columns import as_frame
from curemix.data.formulas.design import columns_used
from curemix.data.life_table import OLDEST, MatchedTable
from curemix.data.sample import Sample, gather
from curemix.errors import CuremixWarning, InputError, counted, look_up, notify
from curemix.estimators.combined import ModelAverage
from curemix.inference.life_years import assumed, check_assumptions, discount_rate, few_subjects
from curemix.inference.lifetime_quantities import LifeYears, refuse_far_horizon
from curemix.inference.means import RATIO, Means
from curemix.inference.population import control_first
from curemix.models.average import is_on_boundary
from curemix.models.curves import FittedModel
from curemix.models.draws import verdict_of
from curemix.models.fit import problem_of
from curemix.models.prediction import fitted_of
from curemix.models.request import as_times, one_number
from curemix.models.uncertainty import own_uncertainty
from curemix.parallel import Progress, one_thread
from curemix.validation.averaging import average
from curemix.validation.candidates import StandardModels, standard_models
from curemix.validation.diagnose import arm_verdicts
from curemix.workflows.analyze import weighted_table
from curemix.workflows.findings import Memo, Written, paragraphs, plain_values
from curemix.workflows.wording import extrapolation as wording
from curemix.workflows.workbook.export import export

_LANDMARK_YEARS = np.array([1, 2, 5, 10, 20, 30])
_NOBODY, _SMALLEST_ARM = 0.001, 10
_LIMITS = ["estimate", "lower", "upper"]


@dataclass(frozen=True, repr=False, eq=False)
class Extrapolation(Memo):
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

    life_years: pd.DataFrame
    by_model: pd.DataFrame
    scenarios: pd.DataFrame
    survival: pd.DataFrame
    cure: pd.DataFrame | None
    cure_model: str | None
    models: StandardModels
    average: ModelAverage
    sample: Sample
    treatment: str | None
    arms: list[Any]
    horizon: float
    alive_at_horizon: float
    discount: float
    waning: tuple[float, float] | None
    cure_time: float | None
    waning_cautions: list[str]
    reconstruction: Any

    title = "Lifetime survival"
    function = "extrapolate"

    @property
    def headlines(self) -> list[tuple[str, str, str]]:
        return list(wording.headlines(self))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The models' fit statistics, with the weights that the average gives them."""
        table = self.models.table
        return table.assign(weight=self.average.weights.reindex(table.index, fill_value=0.0))

    @property
    def together(self) -> FittedModel:
        """The best fit to all the rows at once, which knows how they were read."""
        return fitted_of(self.models[self.models.table.query("arms == 'together'").index[0]])

    def _written(self) -> Written:
        return wording.written(self)

    def _written_briefly(self) -> Written:
        return {"life_years": self._written()["life_years"]}

    def export(self, path: str | PathLike[str], **options: Any) -> None:
        """Write the workbook for these subjects and horizon, with `curemix.export`'s options."""
        rows = weighted_table(self.sample)
        self.warn_of_assumptions("workbook")
        export(self.average, path, rows, self.treatment, horizon=self.horizon, **options)

    def warn_of_assumptions(self, output: str) -> None:
        if self.waning or self.cure_time is not None:
            notify(f"The {output} has the models as fitted, with no waning or cure time.")

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values for `json.dumps`: no NaN, and no subject's row."""
        names = ["life_years", "by_model", "scenarios", "survival", "cure", "cure_model", "arms"]
        names += ["horizon", "discount", "waning", "cure_time", "source", "command", "versions"]
        values = {name: getattr(self, name) for name in names}
        values |= {"unit": self.sample.roles.time_unit, "models": self.table}
        text = paragraphs(self.sections)
        return {name: plain_values(value) for name, value in (values | {"text": text}).items()}


@one_thread()
def extrapolate(
    data: Any,
    *,
    treatment: str | None = None,
    background: MatchedTable | None = None,
    reference: Any = None,
    horizon: float | None = None,
    discount: float = 0.035,
    waning: tuple[float, float] | None = None,
    cure_time: float | None = None,
    times: ArrayLike | None = None,
    choose: str | Sequence[str] | None = None,
    rounding: str = "auto",
    n_jobs: int | None = 1,
    progress: Progress | None = None,
    **outcome: Any,
) -> Extrapolation:
    """Carry survival over a lifetime under the standard models, and give life-years by arm.

    Every time is in the unit of the time column, and life-years are in years.

    Parameters
    ----------
    data : DataFrame
        A row for each patient, or the rows from `reconstruct`.
    treatment : str, optional
        The column of arms.
    background
        A life table, from `LifeTable.match`. It is required.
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
    rounding, n_jobs, progress
        As in `standard_models`.
    **outcome
        ``time=``, ``event=``, ``external=`` and the rest, as in `CureModel.fit`.

    Returns
    -------
    Extrapolation
    """
    if background is None:
        raise InputError(
            "A lifetime projection needs a life table, or the survivors would never age. Give "
            "background=cm.LifeTable(rates).match(...)."
        )
    for name in outcome.keys() & {"covariates", "incidence", "latency"}:
        raise InputError(
            f"extrapolate compares the arms as randomised, so it takes no {name}=. To adjust for "
            "covariates, fit a CureModel with background=, and give it to cm.life_years."
        )
    frame = as_frame(data).copy(deep=False)
    reconstruction = frame.attrs.pop("reconstruction", None)
    outcome["background"] = background
    sample = gather(frame, columns_used([] if treatment is None else [treatment], frame), **outcome)
    background = sample.roles.background or background  # it now has the times' unit
    if sample.outcome.subjects.sampled or sample.outcome.subjects.cluster_count:
        raise InputError(
            "Models are averaged by AIC, which does not apply with sampling_weights= or cluster=. "
            "Fit one model, and use cm.life_years, or curemix fit --workbook."
        )
    arms = _arms(sample, treatment, reference)
    waning, control, cure_time = assumed(treatment, arms, reference, waning, cure_time)
    discount = discount_rate(discount)
    horizon = _lifetime(sample, background) if horizon is None else horizon
    horizon = one_number(horizon, "horizon", positive=True)
    times = _landmarks(times, horizon, background.years)
    refuse_far_horizon(background, max(horizon, *times), sample.outcome.time.max())
    with warnings.catch_warnings(action="ignore", category=CuremixWarning):
        models = standard_models(
            frame, treatment, rounding=rounding, n_jobs=n_jobs, progress=progress, **outcome
        )
        every = average(models)._fitted
        mean = average(models if choose is None else _chosen(models, choose))
    curves = mean._fitted

    # Discounted, undiscounted and during follow-up; then survival at its end, and at other times.
    seen = min(horizon, curves.training.end)
    at = np.array([horizon, horizon, seen, seen, horizon, *times], float)
    asked = LifeYears(
        "life_years",
        at,
        life_table=background,
        columns=curves.columns,
        steps=curves.steps,
        discounts=(discount, 0.0, discount),
        unit=background.years,
        waning=waning,
        control=control,
        cure_time=cure_time,
    )

    cautions = check_assumptions(curves, sample, asked, treatment, arms, sample.roles.trusted)

    def in_all(one: LifeYears) -> pd.DataFrame:
        return _summarise(Means(curves, sample, one, treatment, arms))[0]

    def by_discount(tables: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({discount > 0: tables[0], False: tables[1]}, names=["discounted"])

    means = Means(curves, sample, asked, treatment, arms)
    whole = _summarise(means)
    scenarios = {"in all": whole[0], "during follow-up": whole[2]}
    if waning is not None:
        scenarios["without waning"] = in_all(replace(asked, waning=None))
    if cure_time is not None:
        scenarios["without the cure time"] = in_all(replace(asked, cure_time=None))
    # As in the average, a shape that is at its family's limit is held there.
    alone = {
        name: every.only(name, one) if is_on_boundary(one) and not one.has_cure else one
        for name, one in every.models.items()
        if one.converged_
    }
    each = {name: by_discount(_summarise(means.under(one))) for name, one in alone.items()}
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
        waning=waning,
        cure_time=cure_time,
        waning_cautions=cautions,
        reconstruction=reconstruction,
    )
    for sentence in wording.cautions(found):
        warnings.warn(sentence, CuremixWarning, stacklevel=3)
    return found


def _arms(sample: Sample, treatment: str | None, reference: Any) -> list[Any]:
    if treatment is None:
        if reference is not None:
            raise InputError("reference= needs treatment=, the column of arms.")
        return [wording.EVERYONE]
    counts = pd.Series(sample.outcome.subjects.counts)
    sizes = counts.groupby(sample.frame[treatment].to_numpy()).sum()
    for arm, size in sizes[(sizes > 0) & (sizes < _SMALLEST_ARM)].items():
        raise InputError(
            f"Column {treatment!r} is {arm!r} for only {counted(size, 'patient')}, too few to "
            "extrapolate as an arm. Correct that value, or leave those rows out."
        )
    arms = sample.frame[treatment].drop_duplicates().sort_values().tolist()
    return control_first(arms, reference, treatment)


def _chosen(models: StandardModels, names: str | Sequence[str]) -> dict[str, Any]:
    chosen = {}
    for name in [names] if isinstance(names, str) else names:
        if name in models.failed or not look_up("model", name, models).converged_:
            raise InputError(f"Model {name!r} did not converge, so it cannot be chosen.")
        chosen[name] = models[name]
    return chosen


def _lifetime(sample: Sample, table: MatchedTable) -> float:
    """Whole years, until next to nobody like these subjects is alive."""
    frame, shares = few_subjects(sample, table.columns)
    times = np.arange(1, OLDEST + 1) / table.years
    alive = table.cohort_survival(frame, shares, times)
    return float(times[np.count_nonzero(alive[:-1] >= _NOBODY)])


def _landmarks(times: ArrayLike | None, horizon: float, years: float) -> Floats:
    if times is None:
        usual = _LANDMARK_YEARS / years
        return usual[usual <= horizon] if usual[0] <= horizon else np.array([horizon])
    if not (len(at := np.unique(as_times(times, "times"))) and np.isfinite(at).all()):
        raise InputError(f"times must be one finite time or more, not {times!r:.60}.")
    return at


def _summarise(means: Means) -> list[pd.DataFrame]:
    """A table for each value that is asked for, with a row for each arm and each difference."""
    table = means.table(own_uncertainty(means.curves), 0.95, fixed=False)
    table, arms = table[table["kind"] != RATIO], means.arms
    rows = [*(("life_years", arm) for arm in arms), *(("difference", arm) for arm in arms[1:])]
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "arm"])
    values = np.split(table[_LIMITS].to_numpy(), len(means.quantity.at))
    return [pd.DataFrame(one, index, _LIMITS) for one in values]


def _verdicts(
    models: StandardModels, sample: Sample, treatment: str | None, arms: list[Any]
) -> tuple[str | None, pd.DataFrame | None]:
    """Under the best cure model of the arms together, allowing for any tail."""
    table = models.table
    usable = table.index[table["cure"] & (table["arms"] == "together") & table["aic"].notna()]
    if not len(usable):
        return None, None
    fitted = fitted_of(models[usable[0]]).under_tail("auto")
    own = verdict_of(fitted)
    assert own is not None
    if treatment is None:
        verdicts = pd.DataFrame(
            [[own.cure, *own.interval, own.identified, " ".join(own.sentences)]],
            arms,
            ["cure_fraction", "lower", "upper", "identified", "verdict"],
        )
    else:
        problem = problem_of(fitted, sample)
        verdicts = arm_verdicts(fitted, sample, problem, sample.frame[treatment])
    return usable[0], verdicts.loc[arms].rename_axis("arm")
