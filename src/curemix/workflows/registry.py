"""A registry's table: net survival and a cure model for each group, as `analyze` gives with by=."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone

from curemix.constants import FEWEST_DEATHS_IN_GROUP
from curemix.data.columns import as_frame, as_numbers
from curemix.data.life_table import OLDEST_AGE
from curemix.data.paths import groups_of
from curemix.data.sample import Roles, Sample
from curemix.display import Block, percent
from curemix.errors import CuremixWarning, InputError, notify
from curemix.estimators.cure_model import CureModel
from curemix.inference.intervals import intervals
from curemix.inference.net_survival import net_survival, registry_sample
from curemix.inference.standardise import standardise
from curemix.models.draws import verdict_of
from curemix.models.prediction import fitted_of
from curemix.parallel import run_tasks
from curemix.workflows.findings import LIMITS, Memo, Written

_OF_THE_MODEL = ("cure", "median_uncured", "time_to_cure", "life_lost")


@dataclass(frozen=True, repr=False, eq=False)
class RegistryTable(Memo):
    """What `curemix.analyze` returns with ``by=``.

    Attributes
    ----------
    table : DataFrame
        A row for each group: its ``patients`` and ``deaths``; ``net_survival_5`` and the like;
        ``cure``, ``median_uncured``, ``time_to_cure`` and ``life_lost``, each followed by its
        limits, as ``cure_lower``; ``median_age``; whether cure is ``identified``; and the
        ``verdict``, or why there is none.
    notes : list of str
        The warnings of every step.
    """

    title: ClassVar[str] = "Net survival and cure"

    table: pd.DataFrame
    standard: Any
    roles: Roles
    description: str
    notes: list[str]

    def _written(self, *, brief: bool) -> Written:
        doubts = self.table["verdict"][~(self.table["identified"] & brief)]
        verdicts = "\n".join(f"- {level}: {text}" for level, text in doubts.items())
        return {
            "net": ("Net survival", self._net()),
            "cure": ("Cure", self._cure()),
            "verdicts": ("Verdicts", filter(None, [verdicts])),
            "notes": ("Notes", (f"Warning: {note}" for note in self.notes)),
        }

    def _net(self) -> Iterator[Block]:
        yield f"Pohar Perme estimates with 95% intervals. Age standard: {self.standard}."
        shown = self.table[["patients", "deaths"]].map("{:,}".format)
        for name in self.table.filter(regex=r"^net_survival_[^_]+$").columns:
            shown[self.roles.when(float(name.split("_")[-1]))] = self._cells(name, percent)
        yield shown
        yield f"Other deaths are expected from {self.roles.background}."

    def _cure(self) -> Iterator[Block]:
        sound, unit = self.table["identified"], self.roles.time_unit
        cells = {
            "cured": self._cells("cure", percent, sound),
            f"net median of the uncured, {unit}": self._cells("median_uncured", _short, sound),
            f"time to cure, {unit}": self._cells("time_to_cure", _short, sound),
            "mean life lost, years": self._cells("life_lost", _short),
        }
        yield pd.DataFrame(cells)
        yield (
            f"{self.description}. Each group has its own, with age in both parts. Cure and life "
            "lost are means over its patients. The two times are for a patient of its median age; "
            "at the time to cure, 95% of survivors are cured. A 95% interval stands alone where "
            "follow-up does not identify cure."
        )

    def _cells(self, name: str, show: Callable[[float], str], sound: Any = True) -> Any:
        """Estimates with their intervals; or the intervals alone, where they are not ``sound``."""
        estimate, lower, upper = (self.table[one].map(show) for one in _with_limits(name))
        span, known = lower + " to " + upper, self.table[name].notna()
        return (estimate + " (" + span + ")").where(known & sound, span).where(known, "–")

    def _values(self) -> dict[str, Any]:
        return {"table": self.table.reset_index(names="group"), "unit": self.roles.time_unit}


def registry_table(
    data: Any, by: Any, standard: Any, times: Any, settings: Any, outcome: Any, jobs: Any, tell: Any
) -> RegistryTable:
    """``settings`` are for `CureModel`, and ``outcome`` for its fit. ``tell`` hears of progress."""
    model = CureModel(**settings | {"baseline": settings.get("baseline") or "spline"})
    sample, table = registry_sample(as_frame(data), by, outcome)
    if by is None or model.structure == "none" or not isinstance(table.age, str):
        raise InputError("A registry's table needs by=, a column of ages, and a model with cure.")
    at = np.round(np.array([1, 5]) / table.years) if times is None else times
    groups = groups_of(sample.frame[by])
    row, samples = partial(_row, model, at, standard), map(sample.take, groups.values())
    rows = run_tasks(row, samples, n_jobs=jobs, progress=tell)
    found = pd.DataFrame(rows, pd.Index(list(groups), name=by))
    notes = [f"Where {by} is {k}: {one}" for k, own in found.pop("notes").items() for one in own]
    notify(*notes)
    notes += [sample.omitted.sentence("row")] if sample.omitted.rows else []
    return RegistryTable(
        found, "none" if standard is None else standard, sample.roles, model.description_, notes
    )


def _row(model: CureModel, times: Any, standard: Any, group: Sample) -> dict[str, Any]:
    """One group's figures, with the reason for any that it lacks."""
    seen, subjects = group.outcome, group.outcome.subjects
    whom = {subjects.role: seen.weights, "cluster": subjects.clusters}
    # The outcome was read and checked in all the rows. By chance, a small group could fail a check.
    outcome: Any = {"time": seen.time, "event": seen.event, "entry": seen.entry, **whom}
    outcome |= {"background": group.roles.background, "trust": "all"}
    deaths = round(float(subjects.counts @ seen.event))
    with warnings.catch_warnings(record=True, action="always", category=CuremixWarning) as caught:
        net = net_survival(group.frame, times=times, standard=standard, **outcome)
        found = {f"net_survival_{time:g}": limits for time, limits in net[LIMITS].iterrows()}
        try:
            if deaths < FEWEST_DEATHS_IN_GROUP:
                raise InputError(f"It needs {FEWEST_DEATHS_IN_GROUP} deaths, and has {deaths}.")
            figures, age, identified, verdict = _cure(clone(model), group, outcome, whom)
        except Exception as error:  # one group must not stop the rest
            figures, age, identified = np.full((4, 3), np.nan), np.nan, False
            verdict = f"No cure model. {error}"
    row: dict[str, Any] = {"patients": subjects.count, "deaths": deaths}
    for name, limits in (*found.items(), *zip(_OF_THE_MODEL, figures, strict=True)):
        row |= zip(_with_limits(name), limits, strict=True)
    notes = list(dict.fromkeys(str(one.message) for one in caught))
    return row | {"median_age": age, "identified": identified, "verdict": verdict, "notes": notes}


def _cure(model: CureModel, group: Sample, outcome: Any, whom: Any) -> tuple[Any, float, bool, str]:
    """The figures `_OF_THE_MODEL`, the age that its times are for, and its verdict."""
    rows, table = group.frame, outcome["background"]
    model.set_params(incidence=[table.age], latency=[table.age]).fit(rows, **outcome)
    if not model.converged_ or (verdict := verdict_of(fitted_of(model))) is None:
        raise InputError("The fit did not converge. Try another baseline=.")
    ages = as_numbers(rows[table.age])
    age = float(np.quantile(ages, 0.5, weights=group.outcome.weights, method="inverted_cdf"))
    patient = rows[ages == age].iloc[:1]
    median = intervals(model, patient, "quantile", uncured=True, relative=True).iloc[0]
    wait = intervals(model, patient, "time_to_cure").iloc[0]
    lost = standardise(model, rows, quantity="life_lost", times=OLDEST_AGE / table.years, **whom)
    cure = model.cure_fraction_, *model.cure_interval_
    figures = cure, median, wait, lost.estimates[LIMITS].iloc[0]
    return figures, age, verdict.identified, " ".join(verdict.sentences)


def _with_limits(name: str) -> list[str]:
    return [name, f"{name}_lower", f"{name}_upper"]


def _short(time: float) -> str:
    return "∞" if time == np.inf else f"{time:,.{2 if time < 1 else 1 if time < 100 else 0}f}"
