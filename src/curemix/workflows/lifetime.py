"""What `extrapolate` finds, and what a reviewer expects to be told of each endpoint's models.

The wording and the figures read `LifetimeFindings`, so nothing here imports them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Bools, Floats
from curemix.data.nonparametric import kaplan_meier, risk_table
from curemix.data.outcome import Outcome
from curemix.data.sample import Sample
from curemix.estimators.combined import ModelAverage
from curemix.inference.life_years import years_alive
from curemix.inference.means import RATIO, Means, arms_of
from curemix.models.assumed import AssumedCurves, arm_name
from curemix.models.average import is_on_boundary
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import verdict_of
from curemix.models.fit import problem_of
from curemix.models.prediction import curves_of
from curemix.models.uncertainty import own_uncertainty
from curemix.validation.candidates import Form, standard_criteria
from curemix.validation.comparison import Comparison
from curemix.validation.diagnose import arm_verdicts
from curemix.workflows.findings import LIMITS, Memo, pick

EVERYONE, AVERAGE = "all patients", "average"
PROGRESSION, OVERALL = "progression_free", "overall"
BASE_CASE, FOLLOW_UP = "in all", "during follow-up"
# A median is interpolated between these shares of the horizon, which gives it to three figures.
_MEDIAN_GRID = np.linspace(0, 1, 201) ** 3
_COX_STEPS = 25


@dataclass(frozen=True, repr=False, eq=False)
class Endpoint:
    """One endpoint's models, their ``average``, and that average as it is ``assumed`` to be.

    ``asked`` has the arguments of `extrapolate`, as they hold for this endpoint. In the findings,
    they are as given.
    """

    endpoint: str
    asked: dict[str, Any]
    sample: Sample
    reconstruction: Any
    horizon: float
    times: Floats
    models: Comparison
    average: ModelAverage
    assumed: Any

    treatment = property(lambda self: self.asked["treatment"])
    discount = property(lambda self: self.asked["discount"])
    waning = property(lambda self: self.asked["waning"])
    cure_time = property(lambda self: self.asked["cure_time"])

    @cached_property
    def arms(self) -> list[Any]:
        curves, frame = curves_of(self.assumed), self.sample.frame
        arms = arms_of(curves, frame, self.treatment, None, self.asked["reference"])
        return arms if self.treatment else [EVERYONE]

    @property
    def compared(self) -> list[Any]:
        """The arms of the trial that are set against the control; or the only one."""
        return list(self.rows)[1:] or self.arms

    def named(self, arm: object) -> str:
        return arm_name(self.treatment, arm)

    def answers(self, table: Any, arm: Any, measure: str = "life_years") -> Any:
        """A table's rows of this arm's gain; or if it is the only one, of its own years."""
        return table.xs((gain_in(measure) if self.treatment else measure, arm), level=[-2, -1])

    def answers_by_model(self, arm: Any) -> Any:
        return self.answers(self.by_model.xs(self.discount > 0, level="discounted"), arm)

    @property
    def table(self) -> pd.DataFrame:
        return self.models.table

    @property
    def together(self) -> FittedModel:
        """The best model's fit to all the rows at once, which knows how they were read."""
        return curves_of(self.models[self.table.index[0]]).leading

    @cached_property
    def rows(self) -> dict[Any, Bools]:
        """Of each arm of the trial, the control first."""
        labels = self.sample.frame[self.treatment] if self.treatment else EVERYONE
        each = ((arm, np.full(len(self.sample), labels == arm)) for arm in self.arms)
        return {arm: rows for arm, rows in each if rows.any()}

    def _means(self, at: Floats, *discounts: float) -> Means:
        """Life-years up to the first times, one for each discount rate; survival at the rest.

        The life table's part is the same under every model, so it is found once for them all.
        """
        curves, table = curves_of(self.assumed), self.sample.roles.background
        asked = years_alive(curves, at, table, discounts, table.years if table else 1.0)
        return Means(curves, self.sample, asked, self.treatment, self.arms)

    def _limits(self, means: Means) -> Floats:
        """The `LIMITS` of each value, for the arms and then for their differences."""
        table = means.table(own_uncertainty(means.curves), 0.95, fixed=False)
        return table[LIMITS].to_numpy()[table["kind"] != RATIO]

    def _each_model(self) -> Iterator[tuple[str, FittedCurves]]:
        """Each that converged, under the same assumptions as the average."""
        whole, mean = curves_of(self.assumed), self.average._fitted
        for name, one in mean.models.items():
            if one.converged_:
                # A shape parameter at the limit of its family is held there, as in the average.
                own = mean.only(name, one) if is_on_boundary(one) and not one.has_cure else one
                yield name, replace(whole, base=own) if isinstance(whole, AssumedCurves) else own

    @cached_property
    def survival(self) -> pd.DataFrame:
        index = pd.MultiIndex.from_product([self.times, self.arms], names=["time", "arm"])
        values = self._limits(self._means(self.times)).reshape(len(self.times), -1, len(LIMITS))
        return pd.DataFrame(np.vstack(list(values[:, : len(self.arms)])), index, LIMITS)

    @cached_property
    def by_model(self) -> pd.DataFrame:
        rates = dict.fromkeys([self.discount, 0.0])
        means = self._means(np.full(len(rates), self.horizon), *rates)
        each = {name: self._limits(means.under(one)) for name, one in self._each_model()}
        rows = [*product(["life_years"], self.arms), *product(["difference"], self.arms[1:])]
        labels = [(name, rate > 0, *row) for name, rate, row in product(each, rates, rows)]
        index = pd.MultiIndex.from_tuples(labels, names=["model", "discounted", "quantity", "arm"])
        return pd.DataFrame(np.vstack(list(each.values())), index, LIMITS)

    @cached_property
    def estimates(self) -> dict[str, Floats]:
        """By model and arm: life-years, then survival at the times, and on the median's grid."""
        at = np.concatenate([[self.horizon], self.times, self.horizon * _MEDIAN_GRID])
        means = self._means(at, self.discount)
        return {AVERAGE: means.means} | {name: means.of(one) for name, one in self._each_model()}

    @property
    def alive_at_horizon(self) -> float:
        return float(self.estimates[AVERAGE][:, -1].max())

    @cached_property
    def by_arm(self) -> pd.DataFrame:
        grid, names = self.horizon * _MEDIAN_GRID, list(self.estimates)
        tables = {}
        fits = {name: getattr(curves_of(one), "fits", {}) for name, one in self.models.items()}
        for arm, values in zip(self.arms, np.stack(list(self.estimates.values()), 1), strict=True):
            first, later = np.hsplit(values, [-len(grid)])
            table = pd.DataFrame(first, names, ["life_years", *self.times])
            table.insert(1, "median", [np.interp(-0.5, -one, grid, right=np.inf) for one in later])
            criteria = self.table[["aic", "bic"]].assign(alone=False)
            if own := {name: [one[arm]] for name, one in fits.items() if arm in one}:
                alone = standard_criteria(own, self.sample.outcome.subjects.take(self.rows[arm]))
                criteria.loc[list(own)] = alone[["aic", "bic"]].assign(alone=True)
            tables[arm] = criteria.join(table, how="right")
        return pd.DataFrame(pd.concat(tables, names=["arm", "model"]))

    @cached_property
    def proportional_hazards(self) -> dict[str, float] | None:
        arms = list(self.rows.values())
        return grambsch_therneau(self.sample.outcome, arms) if self.treatment else None

    @cached_property
    def _cure_fit(self) -> FittedModel | None:
        """The best cure model of the arms together, or failing that, the best's form."""
        table = self.table.dropna(subset="aic").query("cure")
        names = table.sort_values("arms", ascending=False, kind="stable").index
        return curves_of(self.models[names[0]]).leading if len(names) else None

    @property
    def cure_model(self) -> str | None:
        fit = self._cure_fit
        return Form(fit.options.baseline, fit.options.structure).name if fit else None

    @cached_property
    def cure(self) -> pd.DataFrame | None:
        if self._cure_fit is None:
            return None
        fit, sample, arms = self._cure_fit.under_tail("auto"), self.sample, list(self.rows)
        if self.treatment is not None:
            table = arm_verdicts(fit, sample, problem_of(fit, sample), sample.frame[self.treatment])
            return table.loc[arms].rename_axis("arm")
        own = verdict_of(fit)
        assert own is not None
        row = [own.cure, *own.interval, own.identified, " ".join(own.sentences)]
        columns = ["cure_fraction", "lower", "upper", "identified", "verdict"]
        return pd.DataFrame([row], pd.Index(arms, name="arm"), columns)

    def _own_values(self) -> dict[str, Any]:
        values = pick(self, "endpoint", "by_model", "by_arm", "survival", "proportional_hazards")
        values |= pick(self, "cure", "cure_model", "waning", "cure_time")
        return values | {"models": self.table}


@dataclass(frozen=True, repr=False, eq=False)
class LifetimeFindings(Endpoint, Memo):
    """The numbers of an `Extrapolation`, which documents them."""

    model: Any
    life_years: pd.DataFrame
    scenarios: pd.DataFrame
    comparisons: pd.DataFrame | None
    changes: dict[str, dict[str, Any]]
    cautions: dict[str, list[str]]
    progression: Endpoint | None

    @property
    def endpoints(self) -> list[Endpoint]:
        return [self, self.progression] if self.progression else [self]

    def _values(self) -> dict[str, Any]:
        values = pick(self, "life_years", "scenarios", "comparisons", "arms", "horizon", "discount")
        values["progression"] = self.progression and self.progression._own_values()
        return values | self._own_values() | {"unit": self.sample.roles.time_unit}


def gain_in(measure: str) -> str:
    """The ``quantity`` that is a difference in this one."""
    return "difference" if measure == "life_years" else f"{measure}_difference"


def grambsch_therneau(outcome: Outcome, arms: list[Bools]) -> dict[str, Any]:
    """The score test, in a Cox model of the arms, of log hazard ratios that move with 1 − KM(t).

    It is Grambsch and Therneau's (1994), with Breslow's ties. NaN if a hazard ratio is infinite.
    """
    weights = outcome.subjects.as_frequencies().weights
    tables = [risk_table(outcome.take(slice(None), weights * rows)) for rows in arms]
    steps = sum(one.events for one in tables) > 0
    at_risk = np.column_stack([one.at_risk[steps] for one in tables])
    events = np.column_stack([one.events[steps] for one in tables])
    total, ratios = events.sum(axis=1, keepdims=True), np.ones(len(arms))
    for _ in range(_COX_STEPS):
        shares = at_risk * ratios / (at_risk @ ratios)[:, None]
        residuals, own = (events - total * shares)[:, 1:], shares[:, 1:]
        variances = (total * own)[..., None] * (np.eye(len(arms) - 1) - own[:, None])
        step = np.linalg.lstsq(variances.sum(axis=0), residuals.sum(axis=0))[0]
        ratios[1:] *= np.exp(step.clip(-1, 1))
    time = 1 - kaplan_meier(outcome).before(tables[0].times[steps])
    plain, mixed, squared = (np.tensordot(time**power, variances, 1) for power in range(3))
    score, variance = time @ residuals, squared - mixed @ np.linalg.pinv(plain) @ mixed
    statistic = score @ np.linalg.pinv(variance) @ score if np.abs(step).max() < 1e-6 else np.nan
    return {"statistic": statistic, "df": len(score), "p": special.chdtrc(len(score), statistic)}
