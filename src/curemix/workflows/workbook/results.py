"""The sheets that an economic model reads: survival and states by cycle, and their sums."""

from collections.abc import Mapping

import numpy as np

from curemix.arrays import Floats
from curemix.data.columns import years_in
from curemix.inference.life_years import MOST_DISCOUNT_RATE, measures_of, years_alive
from curemix.workflows.workbook.estimates import titled
from curemix.workflows.workbook.sheets import Formula, Inputs, Sheet
from curemix.workflows.workbook.survival import Exported


class Results:
    """Without a unit of time there are no years to add up."""

    def __init__(
        self,
        times: Floats,
        unit: str | None,
        rate: float,
        utilities: Mapping[str, float] | None,
        inputs: Inputs,
    ) -> None:
        self.times, self.rate, self.utilities, self.inputs = times, rate, utilities, inputs
        self.sums = Sheet(
            "Results",
            "Discounted years up to the horizon, summed over cycles, and the gain over the first "
            "curve. Beside them is curemix's integral as exported, which is fixed. They differ by "
            "the error of the half-cycle correction, which a shorter cycle lessens.",
            ["curve", "quantity", "years", "gain", "curemix's years", "curemix's gain"],
            2,
            "0.0000",
        )
        self.survival = Sheet(
            "Survival",
            "The proportion event-free at each cycle, or in each state. With a life table it is "
            "from all causes. Each subject's progression-free survival is capped at their overall "
            "survival. A column marked (values) is fixed: curemix's own, assumptions included.",
            [],
            2,
            "0.000000",
            digits=11,
        )
        about = "The years that each row of Survival stands for, with the half-cycle correction."
        self.cycles, title = Sheet("Cycles", about, []), f"time ({unit})" if unit else "time"
        self.survival.add_columns(["cycle"], np.arange(len(times))[:, None])
        self.time = self.survival.add_columns([title], times[:, None])
        self._year = years_in(unit or "years")
        if unit is not None:
            note, limits = "A year, such as 0.035.", f"@>=0,@<={MOST_DISCOUNT_RATE}"
            cell, years = inputs.number("discount", rate, note, limits), times * self._year
            widths = np.convolve(np.diff(years), [0.5, 0.5])
            at = self.cycles.add_columns(["time (years)"], years[:, None])
            text = f"{self.cycles.add_columns(['years'], widths[:, None])}/(1+{cell})^{at}"
            self._kept = widths / (1 + rate) ** years
            self._years = self.cycles.add_columns(["discounted years"], self._kept[:, None], text)

    def add(self, model: Exported, formulas: list[list[str]]) -> None:
        """With ``formulas`` for each group and endpoint; or with none, as fixed values."""
        measures = measures_of(model.curves, self.utilities)
        at, control = np.append(self.times[-1], self.times), self.sums.next_row
        asked = years_alive(model.curves, at, model.table, (self.rate,), self._year, measures)
        mark = " (relative survival)" * model.is_relative + ("" if formulas else " (values)")
        for k, group in enumerate(model.groups):
            means = dict(zip(measures, group.mean(asked).reshape(len(measures), -1), strict=True))
            whose = titled(model.name, group.label)
            cells = self._states(whose, mark, means, *formulas[k] if formulas else ())
            if self.cycles.rows and not model.is_relative:
                self._add_sums((whose or "all") + mark, means, cells, control)

    def _states(
        self, whose: str, mark: str, means: dict[str, Floats], alive: str = "", free: str = ""
    ) -> dict[str, str]:
        """Add one group's columns, and give the address of each measure's."""
        sheet, overall = self.survival, means["life_years"]

        def add(state: str, values: Floats, formula: str) -> str:
            title = (titled(whose, state) or "survival") + mark
            return sheet.add_columns([title], values[1:, None], formula)

        sheet.charted.append(len(sheet.header))
        if "progressed" not in means:
            return dict.fromkeys(("life_years", "alive"), add("", overall, alive))
        sheet.charted.append(len(sheet.header) + 1)
        first = add("overall survival", overall, alive)
        second = add("progression-free", means["progression_free"], free)
        third = add("progressed", means["progressed"], alive and f"{first}-{second}")
        add("dead", 1 - overall, alive and f"1-{first}")
        return {"life_years": first, "progression_free": second, "progressed": third}

    def _add_sums(
        self, whose: str, means: dict[str, Floats], cells: dict[str, str], control: int
    ) -> None:
        """The gains are over the rows that start at ``control``."""
        sheet, each = self.sums, []
        for state, value in (self.utilities or {}).items():
            utility = self.inputs.number(f"utility, {state}", value, "At most 1.", "@<=1")
            each.append(f"{utility}*{cells[state]}")
        for theirs, (name, values) in enumerate(means.items(), start=control):
            text = f"SUMPRODUCT({self._years},{cells.get(name, '+'.join(each))})"
            years, row = Formula(text, self._kept @ values[1:]), sheet.next_row
            sheet.rows.append([whose, name, years, None, values[0]])
            if row > theirs:
                *_, first, _, exact = sheet.rows[theirs - 2]
                assert isinstance(first, Formula)
                sheet.rows[-1][3] = Formula(f"C{row}-C{theirs}", years.value - first.value)
                sheet.rows[-1].append(values[0] - exact)
