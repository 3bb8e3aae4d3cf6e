"""The sheets of survival by cycle: a column for each model, and each arm or row of covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from xlsxwriter.utility import xl_col_to_name

from curemix.arrays import Floats
from curemix.data.encoding import Encoding
from curemix.data.life_table import MatchedTable
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.jet import Jet
from curemix.models.curves import FittedModel
from curemix.models.request import Request
from curemix.workflows.workbook.estimates import Placed, Weights
from curemix.workflows.workbook.sheets import Cell, Formula, Hyperlink, Input, Sheet

# A number whose logarithm is further than this from 0 overflows a spreadsheet's arithmetic.
_WIDEST_LOG = 600.0
# Stands for the number of a row of a sheet by cycle, whose second column is the time.
ROW = "#"
TIME = f"$B{ROW}"


def in_words(model: FittedModel) -> str | None:
    """Survival at time t in terms of the workings' names; None if a part has no formula."""
    formulas = model.baseline.formulas
    if formulas is None or model.is_learned or model.curves.term < np.inf:
        return None
    names = {name: name for name in (*formulas.natural, "t")}
    basis = [f"basis{k + 2}" for k in range(len(formulas.basis))]
    return _survival(model, formulas.survival.format(*basis, **names), "cure", "log_H0", "t")


def survival_formula(
    sheet: Sheet, curve: str, placed: Placed, row: pd.DataFrame, basis: list[str]
) -> str | None:
    """Add a curve's workings to the sheet, and give its formula, for any `ROW`."""
    model, start = placed.model, len(sheet.rows)
    if (formulas := model.baseline.formulas) is None or in_words(model) is None:
        return None
    parameters, covariates = iter(zip(placed.parameters, placed.values, strict=True)), {}

    def predictor(name: str, encoding: Encoding | None) -> Formula:
        """A linear predictor, from the next parameters in turn: a constant, and then slopes."""
        text, total = next(parameters)
        if encoding is None or not (design := encoding.design).names:
            return Formula(text, total)
        for term, x in zip(design.names, design.matrix(row)[0].tolist(), strict=True):
            if (term, x) not in covariates:
                covariates[term, x] = sheet.add(curve, f"covariate {term}", Input(x))
            cell, slope = next(parameters)
            text, total = f"{text}+{cell}*{covariates[term, x]}", total + slope * x
        return Formula(sheet.add(curve, f"predictor of {name}", Formula(text, total)), total)

    cure, logs, incidence, latency = "", [], model.curves.incidence, model.curves.latency
    if incidence.is_linear:
        score, link = predictor("incidence", model.encoder.incidence), LINKS[incidence.link]
        logs.append(float(link.share(Jet(score.value)).log_cured.value))
        cure = sheet.add(curve, "cure", Formula(link.cure.format(score.text), np.exp(logs[0])))
    encodings = dict(enumerate(model.encoder.parts[1:]))
    predictors = [predictor(name, encodings.get(k)) for k, name in enumerate(latency.predictors)]
    natural = {}
    for name, estimate, logged in latency.natural([Jet(p.value) for p in predictors]):
        logs += [float(estimate.value)] if logged else []
        text = formulas.natural[name].format(*(one.text for one in predictors))
        value = float(np.exp(estimate.value) if logged else estimate.value)
        natural[name] = sheet.add(curve, name, Formula(text, value))
    if not (np.abs(logs) < _WIDEST_LOG).all():
        del sheet.rows[start:]
        return None
    uncured = formulas.survival.format(*basis, **natural, t=TIME)
    return _survival(model, uncured, cure, placed.parameters[-1], TIME)


def _survival(model: FittedModel, latency: str, cure: str, log_jump: str, time: str) -> str:
    latency = f"IF({time}>0,{latency},1)"
    if model.rounding.instant:
        latency += f"*EXP(-EXP({log_jump}))"
    return model.curves.structure.formula.format(cure=cure, latency=latency)


class Profile(NamedTuple):
    """One ``row`` of covariates, and the weighted ``cohort`` that gives its expected survival."""

    label: str
    row: pd.DataFrame
    cohort: pd.DataFrame
    weights: Floats


class Trace(NamedTuple):
    """A column of values by cycle. Its ``formula``, if any, has `ROW` for the row's number."""

    title: str
    values: Floats
    formula: str | None = None


@dataclass
class ByCycle:
    """A sheet that is filled a column at a time, after the cycle and the time.

    ``leading`` has the first column of each block, to chart, and ``mark`` ends every title.
    """

    sheet: Sheet
    columns: list[Trace] = field(default_factory=list)
    leading: list[int] = field(default_factory=list)
    mark: str = ""

    @property
    def next(self) -> int:
        return len(self.columns) + 2

    def add(self, column: Trace) -> str:
        """Append a column, and give the address of its cell in any `ROW`."""
        self.columns.append(column)
        return f"{self.sheet.prefix}{xl_col_to_name(self.next - 1)}{ROW}"

    def filled(self, times: Floats) -> Sheet:
        numbers = [str(row) for row in range(2, len(times) + 2)]
        cells: list[Sequence[Cell]] = [range(len(times)), times.tolist()]
        for title, values, formula in self.columns:
            self.sheet.header.append(title + self.mark)
            texts = [formula.replace(ROW, row) for row in numbers] if formula else []
            cells.append(list(map(Formula, texts, values.tolist())) if formula else values.tolist())
        self.sheet.rows = list(zip(*cells, strict=True)) if self.columns else []
        return self.sheet


class SurvivalSheets:
    """The sheets by cycle, and the workings that their formulas refer to."""

    def __init__(self, times: Floats, time_title: str) -> None:
        self.times = times
        self.overall, self.relative, self.expected, self.basis = (
            ByCycle(Sheet(name, about, ["cycle", time_title], 2, "0.000000"))
            for name, about in {
                "Survival": "The proportion event-free at each cycle, a column for each model and "
                "arm. With a life table it is survival from all causes: relative times expected.",
                "Relative survival": "Survival over the general population's. It leaves out "
                "deaths from other causes, so it is not the proportion alive.",
                "Expected survival": "The general population's, from the life table. These are "
                "values, which hold at these times only.",
                "Spline basis": "What gamma2, gamma3, ... multiply, from the knots. Splines with "
                "the same knots share the columns of the first of them.",
            }.items()
        )
        # A column that is copied out of its sheet must still say what it is.
        self.relative.mark = " (relative survival)"
        self.workings = Sheet(
            "Workings",
            "For each curve, the steps from the parameters to survival: covariates, linear "
            "predictors, the cure fraction, and the family's parameters as flexsurv names them.",
            ["curve", "quantity", "value"],
        )
        self._peers: dict[object, tuple[str, Floats]] = {}
        self._bases: dict[tuple[float, ...], list[str]] = {}

    def add(
        self,
        fits: dict[str, Placed],
        profile: Profile,
        table: MatchedTable | None,
        weights: Weights | None,
    ) -> None:
        """One profile's curves, under one model or under an average and each of its models."""
        suffix = f": {profile.label}" if profile.label else ""
        own = [self._column(name + suffix, placed, profile.row) for name, placed in fits.items()]
        is_relative = next(iter(fits.values())).model.training.is_relative
        page = self.relative if is_relative else self.overall
        cells, links = self._block(page, own, weights, suffix)
        if table is not None:
            cell, expected = self._expected(table, profile)
            own = [
                Trace(one.title, one.values * expected, f"{relative}*{cell}")
                for one, relative in zip(own, cells, strict=True)
            ]
            links = self._block(self.overall, own, weights, suffix)[1]
        for placed, link in zip(fits.values(), links, strict=True):
            placed.links.setdefault("survival", link)

    def sheets(self) -> list[Sheet]:
        pages = (self.overall, self.relative, self.expected, self.basis)
        return [*(page.filled(self.times) for page in pages), self.workings]

    def _column(self, title: str, placed: Placed, row: pd.DataFrame) -> Trace:
        values = placed.model.evaluate(Request(row), "survival", self.times[None])[0]
        with np.errstate(all="ignore"):
            formula = survival_formula(self.workings, title, placed, row, self._basis(placed))
        if formula is None:
            return Trace(f"{title} (values)", values)
        placed.is_live = True
        return Trace(title, values, formula)

    def _basis(self, placed: Placed) -> list[str]:
        """The cells of a spline's basis functions, which fits with the same knots share."""
        knots, formulas = placed.model.knots_, placed.model.baseline.formulas
        if formulas is not None and knots not in self._bases:
            cells = self._bases[knots] = []
            for k, (text, function) in enumerate(formulas.basis, start=2):
                formula = f"IF({TIME}>0,{text.format(*placed.knots, t=TIME)},0)"
                values = function(np.log(self.times))
                cells.append(self.basis.add(Trace(f"{placed.name}: basis{k}", values, formula)))
        return self._bases.get(knots, [])

    @staticmethod
    def _block(
        page: ByCycle, columns: list[Trace], weights: Weights | None, suffix: str
    ) -> tuple[list[str], list[Hyperlink]]:
        """Add the columns, after any weighted mean of them. Give their cells, and links to them."""
        page.leading.append(page.next)
        if weights is not None:
            first, last = (xl_col_to_name(page.next + k) + ROW for k in (1, len(columns)))
            formula = f"SUMPRODUCT(MMULT({first}:{last},{weights.cells}))"
            mean = weights.values @ np.array([one.values for one in columns])
            page.add(Trace(weights.title + suffix, mean, formula))
        links = [page.sheet.link_to_column(page.next + k) for k in range(len(columns))]
        return list(map(page.add, columns)), links

    def _expected(self, table: MatchedTable, profile: Profile) -> tuple[str, Floats]:
        """Curves for the same people share a column."""
        people = profile.cohort[table.columns].assign(_=profile.weights)
        key = table, pd.util.hash_pandas_object(people, index=False).to_numpy().tobytes()
        if key not in self._peers:
            values = table.cohort_survival(profile.cohort, profile.weights, self.times)
            title = f"expected {len(self._peers) + 1}" if self._peers else "expected"
            self._peers[key] = self.expected.add(Trace(title, values)), values
        return self._peers[key]
