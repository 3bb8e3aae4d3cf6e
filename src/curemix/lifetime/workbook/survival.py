"""The sheets of survival by cycle: a column for each model, and each arm or row of covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from xlsxwriter.utility import xl_col_to_name

from curemix.arrays import Floats
from curemix.data.life_table import MatchedTable
from curemix.lifetime.workbook.estimates import Placed
from curemix.lifetime.workbook.sheets import Cell, Formula, Link, Sheet
from curemix.lifetime.workbook.subjects import Profile
from curemix.lifetime.workbook.workings import ROW, TIME, survival_formula
from curemix.model.batches import Request


class Column(NamedTuple):
    """``formula`` has `ROW` for the row's number. Without one, the cells are plain values."""

    title: str
    values: Floats
    formula: str | None = None


class Weights(NamedTuple):
    """Of an average's models, and the range of cells that holds them."""

    title: str
    values: Floats
    cells: str


@dataclass
class ByCycle:
    """A sheet that is filled a column at a time, after the cycle and the time."""

    sheet: Sheet
    columns: list[Column] = field(default_factory=list)
    leading: list[int] = field(default_factory=list)
    mark: str = ""

    @property
    def next(self) -> int:
        return len(self.columns) + 2

    def add(self, column: Column) -> str:
        """Give the address of its cell in any row."""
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
        if table is not None and profile.cohort is not None:
            cell, expected = self._expected(table, profile)
            own = [
                Column(one.title, one.values * expected, f"{relative}*{cell}")
                for one, relative in zip(own, cells, strict=True)
            ]
            links = self._block(self.overall, own, weights, suffix)[1]
        for placed, link in zip(fits.values(), links, strict=True):
            placed.links.setdefault("survival", link)

    def sheets(self) -> list[Sheet]:
        pages = (self.overall, self.relative, self.expected, self.basis)
        return [*(page.filled(self.times) for page in pages), self.workings]

    def _column(self, title: str, placed: Placed, row: pd.DataFrame) -> Column:
        values = placed.model.evaluate(Request(row), "survival", self.times[None])[0]
        with np.errstate(all="ignore"):
            formula = survival_formula(self.workings, title, placed, row, self._basis(placed))
        if formula is None:
            return Column(f"{title} (values)", values)
        placed.is_live = True
        return Column(title, values, formula)

    def _basis(self, placed: Placed) -> list[str]:
        knots, formulas = placed.model.knots_, placed.model.baseline.formulas
        if formulas is not None and knots not in self._bases:
            cells = self._bases[knots] = []
            for k, (text, function) in enumerate(formulas.basis, start=2):
                formula = f"IF({TIME}>0,{text.format(*placed.knots, t=TIME)},0)"
                values = function(np.log(self.times))
                cells.append(self.basis.add(Column(f"{placed.name}: basis{k}", values, formula)))
        return self._bases.get(knots, [])

    @staticmethod
    def _block(
        page: ByCycle, columns: list[Column], weights: Weights | None, suffix: str
    ) -> tuple[list[str], list[Link]]:
        page.leading.append(page.next)
        if weights is not None:
            first, last = (xl_col_to_name(page.next + k) + ROW for k in (1, len(columns)))
            formula = f"SUMPRODUCT(MMULT({first}:{last},{weights.cells}))"
            mean = weights.values @ np.array([one.values for one in columns])
            page.add(Column(weights.title + suffix, mean, formula))
        links = [page.sheet.link_to_column(page.next + k) for k in range(len(columns))]
        return list(map(page.add, columns)), links

    def _expected(self, table: MatchedTable, profile: Profile) -> tuple[str, Floats]:
        """Curves for the same people share a column."""
        assert profile.cohort is not None
        people = profile.cohort[table.columns].assign(_=profile.weights)
        key = table, pd.util.hash_pandas_object(people, index=False).to_numpy().tobytes()
        if key not in self._peers:
            values, count = profile.expected(table, self.times), len(self._peers)
            title = f"expected {count + 1}" if count else "expected"
            self._peers[key] = self.expected.add(Column(title, values)), values
        return self._peers[key]
