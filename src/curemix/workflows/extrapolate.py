"""`extrapolate`: from a trial to life-years and QALYs, in a base case and under scenarios."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.columns import as_frame
from curemix.data.life_table import OLDEST_AGE, MatchedTable
from curemix.data.sample import Sample, column_of
from curemix.errors import CuremixWarning, InputError, counted, listing, notify, prefixed, unknown
from curemix.estimators.derived import assume, partition
from curemix.inference.life_years import discount_rate, few_subjects, life_years
from curemix.inference.means import control_first
from curemix.inference.quantities import refuse_far_horizon
from curemix.models.request import as_times, one_number
from curemix.options import Options, OutcomeOptions
from curemix.parallel import Progress, one_thread
from curemix.validation.candidates import average, gather_arms, standard_models
from curemix.workflows.analyze import weighted_table
from curemix.workflows.findings import LIMITS, Written, pick
from curemix.workflows.lifetime import (
    BASE_CASE,
    FOLLOW_UP,
    OVERALL,
    PROGRESSION,
    Endpoint,
    LifetimeFindings,
    gain_in,
)
from curemix.workflows.planning import split_options
from curemix.workflows.wording import extrapolation as wording
from curemix.workflows.workbook.export import export

# The default horizon is the first whole year at which less than this share of the matched general
# population is alive, so that next to no life-years lie beyond it.
POPULATION_ALIVE_AT_HORIZON = 0.001
# A smaller arm is more likely a mistyped label than a group that can bear a model of its own.
FEWEST_PATIENTS_IN_AN_ARM = 10
_LANDMARK_YEARS = np.array([1, 2, 5, 10, 20, 30])
# The options of each step. A scenario may change any of them, and repeats the work from there on.
_FITTING = ("covariates", "choose", "non_mixture", "cure_prior", "rounding")
_ASSUMING = ("waning", "cure_time", "hazard_ratios", "versus", "trust")
_COUNTING = ("horizon", "discount", "utilities")
_REFITTING = (*_FITTING, "background", "smr", "external", "sampling_weights")
_BY_ENDPOINT = ("choose", "cure_prior", "waning", "cure_time", "hazard_ratios", "external")
_WITHOUT = {"waning": "without waning", "cure_time": "without the cure time"}
_OWN_MODELS = "It fits the standard models. For your own, fit a CureModel and use cm.life_years."
_REFUSED = {one.name: _OWN_MODELS for one in fields(Options) if one.name not in _FITTING}
_REFUSED["cluster"] = f"Clusters give no AIC to average by. {_OWN_MODELS}"
# The options of an analysis, or those of one endpoint.
_Asked: TypeAlias = dict[str, Any]
# A lone endpoint that is named so is not called overall survival. No number depends on it.
_NAMED_AS_PROGRESSION = re.compile("(?i)^(progress|relaps|recur)|(?<![a-z])[prde]fs(?![a-z])")


@dataclass(frozen=True, repr=False, eq=False)
class Extrapolation(LifetimeFindings):
    """What `curemix.extrapolate` found. It prints as a memo, and `write_report` makes a page of it.

    In the tables, a ``quantity`` is an arm's own ``life_years``, or its ``difference`` from the
    control arm. There may also be ``qalys``, the years ``progression_free`` and ``progressed``,
    and their differences, such as ``qalys_difference``. Each has an ``estimate``, and ``lower``
    and ``upper`` 95% limits.

    Attributes
    ----------
    model
        The base case: the average, under the assumptions, and of both endpoints if there are two.
        It predicts, plots, draws and saves.
    life_years : DataFrame
        Under that, by ``discounted``, ``quantity`` and ``arm``.
    scenarios : DataFrame
        The same by ``scenario``: in all, during follow-up, without any waning or cure time, and
        under your own.
    comparisons : DataFrame or None
        The same by ``comparator``, with the differences from that one.
    cautions : dict
        By scenario, what must be said of it, such as where progression-free survival is capped.
    progression
        With two endpoints, it has the attributes below for progression-free survival. These are
        then of overall survival.
    by_model : DataFrame
        Life-years under each ``model`` that converged.
    by_arm : DataFrame
        By ``arm`` and ``model``: AIC, BIC, life-years, the median, and survival at each time. The
        criteria are of the whole trial, unless the arm was fitted ``alone``.
    survival : DataFrame
        Under the average and the assumptions, by ``time`` and ``arm``.
    proportional_hazards : dict or None
        Grambsch and Therneau's test of the arms: ``statistic``, ``df`` and ``p``.
    cure : DataFrame or None
        Each arm's cure fraction under ``cure_model``, the best with one, and the verdict on it.
    models, average
        From `standard_models` and `average`. ``table`` has the fit statistics.
    arms : list
        The control arm first, and any comparators last.
    treatment, horizon, discount, waning, cure_time
        As they were used.
    """

    title = "Lifetime survival"
    function = "extrapolate"

    @property
    def headlines(self) -> list[tuple[str, str, str]]:
        return list(wording.headlines(self))

    def _written(self, *, brief: bool) -> Written:
        return wording.written(self, brief=brief)

    def export(self, path: str | PathLike[str], **options: Any) -> None:
        """Write the workbook of the base case, with `curemix.export`'s options."""
        own = _given(self.asked, [*_COUNTING, "reference"])
        export(self.model, path, weighted_table(self.sample), self.treatment, **own | options)


@one_thread()
def extrapolate(
    data: Any,
    *,
    treatment: str | None = None,
    reference: Any = None,
    progression: Any = None,
    correlation: float | None = None,
    utilities: Mapping[str, float] | None = None,
    horizon: float | None = None,
    discount: float = 0.035,
    covariates: str | Sequence[str] = (),
    choose: Any = None,
    non_mixture: bool = False,
    waning: Any = None,
    cure_time: Any = None,
    hazard_ratios: Mapping[Any, Any] | None = None,
    versus: Any = None,
    scenarios: Mapping[str, Mapping[str, Any]] | None = None,
    times: ArrayLike | None = None,
    n_jobs: int | None = 1,
    progress: Progress | None = None,
    **options: Any,
) -> Extrapolation:
    """Carry survival over a lifetime under the standard models; give life-years and QALYs by arm.

    Every time is in the unit of the time column, and life-years are in years. With two endpoints,
    ``choose``, ``cure_prior``, ``waning`` and ``cure_time`` hold for both, unless they are dicts
    with the keys ``"progression_free"`` and ``"overall"``. Hazard ratios must be; external counts
    are of deaths.

    Parameters
    ----------
    data : DataFrame
        A row for each patient, or the rows from `reconstruct`.
    treatment : str, optional
        The column of arms.
    reference : optional
        The control arm. By default one that is plainly named so, or else the first. Waning never
        takes the first.
    progression : pair of str, or DataFrame, optional
        The columns of the time to progression or death, and of its event; with no ``time=``, that
        is the only endpoint. Or a second table with the columns of the first, and ``correlation``.
    correlation : float, optional
        As in `partition`.
    utilities, discount
        As in `life_years`.
    horizon : float, optional
        By default, until fewer than 1 in 1,000 of the matched general population are alive.
    covariates, choose, non_mixture, n_jobs, progress
        As in `standard_models`, and so are ``cure_prior=`` and ``rounding=``.
    waning, cure_time, hazard_ratios, versus
        As in `assume`, and so is ``trust=``.
    scenarios : dict, optional
        By name, the arguments that each changes, as ``{"waning": {"waning": (5, 10)}}``. One may
        also be ``"smr"``, which refits with that multiple of the life table's rates.
    times : array-like, optional
        For the tables of survival. By default 1, 2, 5, 10, 20 and 30 years.
    **options
        ``time=``, ``event=``, ``sampling_weights=``, ``external=`` and the rest, as in
        `CureModel.fit`. A life table is required, as ``background=``.

    Returns
    -------
    Extrapolation
    """
    settings, outcome = split_options(extrapolate, options, _REFUSED)
    asked = settings | outcome | {"data": as_frame(data), "progression": progression}
    asked |= {"treatment": treatment, "reference": reference, "correlation": correlation}
    asked |= {"covariates": covariates, "choose": choose, "non_mixture": non_mixture}
    asked |= {"waning": waning, "cure_time": cure_time, "hazard_ratios": hazard_ratios}
    asked |= {"versus": versus, "discount": discount_rate(discount), "utilities": utilities}
    asked |= {"horizon": horizon, "times": times, "n_jobs": n_jobs, "progress": progress}
    changes = _scenarios(scenarios, asked)
    model, endpoints = _model(asked)
    first, *others = endpoints
    asked["horizon"], end = first.horizon, float(first.sample.outcome.time.max())
    changes = {BASE_CASE: {}, FOLLOW_UP: {"horizon": min(first.horizon, end)}} | changes
    tables, cautions = {}, {}
    for name, change in changes.items():
        own, refits = (model, endpoints), not change.keys().isdisjoint(_REFITTING)
        with prefixed(f"In the scenario {name!r}:" if change else ""), _remarks() as said:
            if change.keys() - set(_COUNTING):
                own = _model(asked | change, () if refits else endpoints)
            tables[name] = _years(*own, asked | change)
        cautions[name] = said + [note for one in own[1] if refits for note in one.models.notes]
    with _remarks():
        plain = _years(model, endpoints, asked | {"discount": 0})
        both = {first.discount > 0: tables[BASE_CASE], False: plain}
        comparators = [arm for arm in first.arms if arm not in first.rows]
        against = {arm: _years(model, endpoints, asked | {"reference": arm}) for arm in comparators}
    found = Extrapolation(
        **pick(replace(first, asked=asked), *(one.name for one in fields(first))),
        model=model,
        life_years=pd.concat(both, names=["discounted"]),
        scenarios=pd.concat(tables, names=["scenario"]),
        comparisons=pd.concat(against, names=["comparator"]) if against else None,
        changes=changes,
        cautions=cautions,
        progression=next(iter(others), None),
    )
    notify(*wording.cautions(found))
    return found


def _model(asked: _Asked, fitted: Sequence[Endpoint] = ()) -> tuple[Any, list[Endpoint]]:
    """The final model and each endpoint, overall survival first. Any ``fitted`` keep their fits."""
    each, found = _by_endpoint(asked), list[Endpoint]()
    for k, (name, own) in enumerate(each.items()):
        with prefixed(f"For {wording.WORDS[name].survival}:" if len(each) > 1 else ""):
            one = fitted[k] if fitted else _fitted(name, own)
            stated = _given(own, [*_ASSUMING, "reference"])
            found.append(replace(one, assumed=assume(one.average, one.treatment, **stated)))
        # The second endpoint takes the horizon and the unit of time from the first.
        shared = {"background": one.sample.roles.background, "horizon": one.horizon}
        each.get(PROGRESSION, {}).update(shared)
    overall, *free = (one.assumed for one in found)
    if free:
        rows = each[OVERALL]["data"]
        return partition(free[0], overall, rows, correlation=asked["correlation"]), found
    return overall, found


def _by_endpoint(asked: _Asked) -> dict[str, _Asked]:
    """Each endpoint's own rows, columns and options."""
    # The pairing and the workbook look for weights by the name of their column.
    for role, weights in _given(asked, ["weights", "sampling_weights"]).items():
        if not isinstance(weights, str):
            column = {role: column_of(asked["data"], weights, role).to_numpy()}
            asked = asked | {"data": asked["data"].assign(**column), role: role}
    progression, each = asked["progression"], {OVERALL: dict(asked)}
    names = [one for role in ("time", "event") if isinstance(one := asked.get(role), str)]
    if isinstance(progression, pd.DataFrame):
        each[PROGRESSION] = asked | {"data": progression, "external": None}
    elif isinstance(progression, list | tuple) and len(progression) == 2:
        own = asked | {"time": progression[0], "event": progression[1]}
        is_alone = asked.get("time") is asked.get("event") is None
        each = {PROGRESSION: own} if is_alone else each | {PROGRESSION: own | {"external": None}}
    elif progression is not None:
        raise InputError("progression= names two columns, of the time and of the event.")
    elif any(map(_NAMED_AS_PROGRESSION.search, names)):
        each = {PROGRESSION: dict(asked)}
    for option in _BY_ENDPOINT:
        value = asked.get(option)
        if isinstance(value, Mapping) and value.keys() & {PROGRESSION, OVERALL}:
            for other in value.keys() - each.keys():
                raise unknown("endpoint", other, each)
            each = {name: own | {option: value.get(name)} for name, own in each.items()}
        elif option == "hazard_ratios" and value and len(each) > 1:
            raise InputError(
                f"Give hazard_ratios= for each endpoint, under {PROGRESSION!r} and {OVERALL!r}."
            )
    for option in _given(asked, ["correlation"] + ["utilities"] * (OVERALL not in each)):
        if len(each) == 1:
            raise InputError(f"{option}= needs deaths as time= and event=, and progression= too.")
    return each


def _fitted(name: str, asked: _Asked) -> Endpoint:
    """One endpoint's models and their average, with nothing assumed."""
    if not isinstance(table := asked.get("background"), MatchedTable):
        raise InputError(
            "A lifetime projection needs a life table, or the survivors would never age. Give "
            "background=cm.LifeTable(rates).match(...)."
        )
    if "smr" in asked:
        table = replace(table, smr=one_number(asked["smr"], "smr", positive=True))
    outcome = _given(asked, OutcomeOptions.__annotations__) | {"background": table}
    frame, treatment = asked["data"].copy(deep=False), asked["treatment"]
    reconstruction = frame.attrs.pop("reconstruction", None)
    sample = gather_arms(frame, treatment, asked["covariates"], outcome)
    if treatment is not None:
        _check_arms(sample, treatment, asked["reference"])
    table = sample.roles.background or table  # it now has the times' unit
    horizon = _lifetime(sample, table) if asked["horizon"] is None else asked["horizon"]
    horizon = one_number(horizon, "horizon", positive=True)
    times = _landmarks(asked["times"], horizon, table.years)
    refuse_far_horizon(table, max(horizon, *times), sample.outcome.time.max())
    with _remarks():
        options = _given(asked, [*_FITTING, "n_jobs", "progress"])
        models = standard_models(sample, treatment, **options)
        if asked["choose"] and len(lost := models.table.index[models.table["aic"].isna()]):
            raise InputError(f"{listing(lost)} cannot be chosen. {' '.join(models.notes)}")
        mean = average(models, models.table["weight"][list(models)])
    return Endpoint(name, asked, sample, reconstruction, horizon, times, models, mean, mean)


def _years(model: Any, endpoints: list[Endpoint], asked: _Asked) -> pd.DataFrame:
    """Each arm's years over the trial's own patients, and then the differences."""
    sample = endpoints[0].sample
    own = {name: asked[name] for name in (*_COUNTING, "treatment", "reference")}
    own[sample.outcome.subjects.role] = sample.outcome.weights
    found = life_years(model, sample, fixed=False, **own)
    gains = found.differences.assign(quantity=found.differences["quantity"].map(gain_in))
    table = pd.concat([found.estimates, gains])
    arms = table.get("value", endpoints[0].arms[0])
    return table.assign(arm=arms).set_index(["quantity", "arm"])[LIMITS]


def _given(asked: _Asked, names: Iterable[str]) -> _Asked:
    return {name: asked[name] for name in names if asked.get(name) is not None}


@contextmanager
def _remarks() -> Iterator[list[str]]:
    """Keep what a step warns of, so that it is said once and in its place."""
    said: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=CuremixWarning) as caught:
        yield said
    said += [str(one.message) for one in caught if one.category is CuremixWarning]


def _scenarios(scenarios: Any, asked: _Asked) -> dict[str, _Asked]:
    """The base case without each of its assumptions, and then the user's own."""
    found = {title: {name: None} for name, title in _WITHOUT.items() if asked[name] is not None}
    known, scenarios = (*_REFITTING, *_ASSUMING, *_COUNTING, "correlation"), scenarios or {}
    is_dict = isinstance(scenarios, Mapping)
    if not (is_dict and all(isinstance(one, Mapping) for one in scenarios.values())):
        raise InputError("scenarios= is a dict of dicts, such as {'SMR 1.2': {'smr': 1.2}}.")
    for name, changes in scenarios.items():
        if name in (BASE_CASE, FOLLOW_UP, "base case", *found):
            raise InputError(f"There is already a scenario {name!r}. Give yours another name.")
        for option in changes.keys() - set(known):
            raise unknown("option of a scenario", option, known)
        found[str(name)] = dict(changes)
    return found


def _check_arms(sample: Sample, treatment: str, reference: Any) -> None:
    counts = pd.Series(sample.outcome.subjects.counts)
    sizes = counts.groupby(sample.frame[treatment].to_numpy()).sum()
    for arm, size in sizes[(sizes > 0) & (sizes < FEWEST_PATIENTS_IN_AN_ARM)].items():
        raise InputError(
            f"Column {treatment!r} is {arm!r} for only {counted(size, 'patient')}, too few to "
            "extrapolate as an arm. Correct that value, or leave those rows out."
        )
    control_first(sizes.index.tolist(), reference, treatment)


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
