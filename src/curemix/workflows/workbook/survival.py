"""The live part of a workbook: from the yellow cells to each group's mean survival by cycle.

Every step is one array formula, with a row for each time and a column for each covariate pattern.
Steps store no values, so the file stays small. Defined names would not do: LibreOffice expands them
into one formula, which an average makes too long.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.columns import distinct_rows
from curemix.data.life_table import MatchedTable
from curemix.errors import notify
from curemix.models.assumed import WANING_PIECES, Assumptions
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.drawn_curves import MOST_HAZARD
from curemix.models.joined import ArmCurves
from curemix.workflows.workbook.estimates import Endpoint, EstimateSheets, titled
from curemix.workflows.workbook.formulas import (
    basis_formulas,
    by_element,
    in_words,
    survival_formula,
)
from curemix.workflows.workbook.population import MORTALITY_RATIOS, Group, mortality
from curemix.workflows.workbook.sheets import LONGEST_FORMULA, Formula, Input, Inputs, Sheet
from curemix.workflows.workbook.workings import Workings, fingerprint

# Beyond these, of one model and of all in an average, a workbook takes minutes to recalculate.
_MOST_PATTERNS, _MOST_PATTERNS_OF_MODELS = 300, 2000
_LESSER = by_element("MIN({0},{1})")


@dataclass(eq=False)
class Exported:
    """One model as the user gave it, with its life table and those whom its curves are for."""

    name: str
    curves: FittedCurves
    endpoints: list[Endpoint]
    table: MatchedTable | None
    groups: list[Group]
    treatment: str | None

    @property
    def is_relative(self) -> bool:
        return self.curves.training.is_relative and self.table is None

    @property
    def setting(self) -> object:
        return [self.assumed(one) for one in self.endpoints], self.table

    def assumed(self, endpoint: Endpoint) -> Assumptions:
        """Curves by arm have a control to wane to, even if no waning was stated."""
        own = next(iter(endpoint.stated), Assumptions(None, None, None, np.inf, {}, {}))
        is_armed = self.treatment in endpoint.base.columns
        if own.waning or not is_armed or own.treatment not in (None, self.treatment):
            return own
        control = self.groups[0].frame[self.treatment].iloc[0]
        return replace(own, treatment=self.treatment, control=control)

    @cached_property
    def obstacle(self) -> str:
        """Why its survival cannot be in formulas, if it cannot."""
        models = [model for one in self.endpoints for model in one.models.values()]
        fits = (fit for one in models for fit in one.members)
        is_plain = all(isinstance(one, FittedModel | ArmCurves) for one in models)
        if not (is_plain and all(map(in_words, fits))):
            return "It has no formula."
        frame, why = self.groups[0].frame, ""
        count = len(distinct_rows(frame[self.curves.columns])[0])
        if count > min(_MOST_PATTERNS, _MOST_PATTERNS_OF_MODELS / len(models)):
            why = f"It has {count:,} covariate patterns. Group a covariate, or take fewer models."
        for one in self.endpoints:
            if len(one.stated) > 1:
                why = "One assumption acts on another. State them all in one call of assume."
            if (name := self.assumed(one).treatment) and frame[name].nunique() > 1:
                why = f"Its assumptions are by {name!r}, and its curves are not."
        if why:
            notify(f"The workbook has fixed values for {self.name or 'the model'}. {why}")
        return why


class LiveSheets:
    """``time`` is the address of the ``times``."""

    def __init__(self, time: str, times: Floats, inputs: Inputs, estimates: EstimateSheets) -> None:
        self.time, self.times, self.inputs, self.estimates = time, times, inputs, estimates
        self.weights = Sheet(
            "Weights",
            "The models to choose from, and each one's part in the curves now. The weights can be "
            "changed, which moves the average at draw 0.",
            ["endpoint", "model", "weight", "in use"],
            2,
        )
        self.workings = Workings(estimates.parameters)
        self.steps = Sheet(
            "Steps",
            "From Workings to Survival, by cycle or across waning. Each column is one array "
            "formula, which is worked out on opening: in Excel, once editing is enabled.",
            [],
        )
        about = "The steps that have a column for each covariate pattern, one below another."
        self.wide = Sheet("Steps by pattern", about, ["step"])
        self.basis = Sheet("Spline basis", "The steps that gamma2, gamma3, ... multiply.", [])
        self.life_table = Sheet(
            "Life table",
            "By cycle, the general population's cumulative hazard, times any column of ratios: of "
            "each kind of subject, or at the points of a Gaussian quadrature of them.",
            [],
            digits=9,
        )
        self.shares = Sheet(
            "Shares", "Of the subjects, by column of Life table and covariate pattern.", ["of"]
        )
        self._steps: dict[str, str] = {}
        self._expected: dict[object, str] = {}

    def sheets(self) -> list[Sheet]:
        steps = self.steps, self.wide, self.basis
        return [self.weights, self.workings, *steps, self.life_table, self.shares]

    def formulas(self, model: Exported, prefix: str) -> list[list[str]]:
        """Of each group's mean survival, for each endpoint. Its inputs' labels have the prefix."""
        count, found = self.estimates.count, []
        note = f"0 is the estimate. Draws 1 to {count:,} take each family's tail as true."
        self.draw = self.inputs.number("draw", 0, note, f"@=INT(@),@>=0,@<={count}")
        endpoints = [_LiveEndpoint(self, model, one, prefix) for one in model.endpoints]
        for group in model.groups:
            firsts, patterns = distinct_rows(group.frame[model.curves.columns])
            frame = group.frame[model.curves.columns].iloc[firsts]
            alive, *free = (one.survival(group.label, frame) for one in endpoints)
            mean = self._mean(model.table, group, patterns, prefix)
            capped = (_LESSER.format(one, alive) for one in free)
            found.append([mean.format(one) for one in (alive, *capped)])
        return found

    def step(
        self, title: str, formula: str, height: int, width: int = 1, is_basis: bool = False
    ) -> str:
        """The address of a formula's result. One that comes again is not written again."""
        if (key := f"{formula} {width}") not in self._steps:
            cell = Formula(formula, None, (height, width))
            sheet = self.basis if is_basis else self.steps
            if width == 1:
                self._steps[key] = sheet.address(2, len(sheet.header), height)
                sheet.add_columns([title], [[cell]])
            else:
                self._steps[key] = self.wide.address(self.wide.next_row, 1, height, width)
                self.wide.header[1:] = self.workings.header[self.workings.labels :]
                self.wide.rows += [[title, cell], *[[]] * height]
        return self._steps[key]

    def _mean(self, table: MatchedTable | None, group: Group, patterns: Ints, prefix: str) -> str:
        """A template for the mean over the group, of relative survival times the expected."""
        people = group.frame[table.columns if table else []].assign(_=group.shares, _1=patterns)
        if (key := (table, prefix, fingerprint(people))) not in self._expected:
            shares = np.bincount(patterns, group.shares).astype(float)[None]
            self.shares.header += self.workings.patterns(shares.size)[len(self.shares.header) - 1 :]
            text = every = self.shares.add_rows([["all"]], shares)
            if table is not None:
                text = self._peers(table, group, patterns, prefix)
            text += "*{}"
            summed = f"MMULT({text},TRANSPOSE(0*{every}+1))"
            self._expected[key] = summed if patterns.any() else text
        return self._expected[key]

    def _peers(self, table: MatchedTable, group: Group, patterns: Ints, prefix: str) -> str:
        """The live ratio is the table's own; or if that is a column, a multiple of it."""
        own, sheet = 1.0, self.life_table
        if not isinstance(table.smr, str):
            own, table = table.smr, replace(table, smr=1.0)
        hazards, weights, shares = mortality(table, group, patterns, self.times)
        least, most = min(MORTALITY_RATIOS[0], own), max(MORTALITY_RATIOS[1], own)
        note = f"Times the rates in Life table, from {least:g} to {most:g}. Nothing is refitted."
        test = f"@>={least},@<={most}"
        ratio = self.inputs.number(titled(prefix, "mortality ratio"), own, note, test)
        if not sheet.rows:
            sheet.add_columns(["time"], self.times[:, None])
        titles = [f"hazard {len(sheet.header) + k}" for k in range(len(shares))]
        text = f"EXP(-{ratio}*{sheet.add_columns(titles, hazards)})"
        if weights is not None:
            text += "*" + sheet.add_columns([f"weight of {one}" for one in titles], weights)
        # A share of 0 is left empty, and MMULT takes no empty cell until it is multiplied.
        cells = self.shares.add_rows([[one] for one in titles], np.where(shares, shares, np.nan))
        about = "expected survival, times the pattern's share"
        return self.step(about, f"MMULT({text},1*{cells})", len(self.times), shares.shape[1])


class _LiveEndpoint:
    """The cells of one endpoint's model and assumptions, and the steps that read them."""

    def __init__(self, live: LiveSheets, model: Exported, endpoint: Endpoint, prefix: str) -> None:
        self.live, self.endpoint, self.assumed = live, endpoint, model.assumed(endpoint)
        self.weights = {"": "1"} if "" in endpoint.fits else self._choose()
        for name, weight in self.weights.items():
            self._parameters(name, weight)
        assumed, never = self.assumed, repr(float(live.times[-1]))

        def number(label: str, *arguments: Any, **options: Any) -> str:
            return live.inputs.number(titled(prefix, endpoint.title, label), *arguments, **options)

        arms = []
        if assumed.treatment is not None:
            arms = [assumed.control, *(one.versus for one in assumed.comparators.values())]
            arms += [one.frame[assumed.treatment].iloc[0] for one in model.groups]
            start, stop = assumed.waning or (None, None)
            note = f"Each arm's hazard moves to that of {assumed.control}. Empty for no waning."
            self.start = number("waning starts", start, note, blank=never)
            note = "Empty if the effect stops at once."
            self.stop = number("waning ends", stop, note, f"@>={self.start}", self.start)
        note = "After it there is no hazard but any life table's. Empty for none."
        self.cures = {None: number("cure time", assumed.cure_time, note, blank=never)}
        for arm in arms:
            like = assumed.comparators[arm].versus if arm in assumed.comparators else None
            own = assumed.cure_times.get(arm)
            note = f"Empty for that of {'all arms' if like is None else like}."
            self.cures[arm] = number(f"cure time of {arm}", own, note, blank=self.cures[like])
        self.ratios = {}
        for arm, one in assumed.comparators.items():
            note, value = f"To {one.versus}. Its draws keep their spread.", np.exp(one.log_ratio)
            self.ratios[arm] = number(f"hazard ratio of {arm}", value, note, "@>0") + "*"
            if drawn := endpoint.ratios.get(arm):
                self.ratios[arm] += f"IF({live.draw}=0,1,INDEX({drawn},{live.draw})/{value:.17G})*"

    def _choose(self) -> dict[str, str]:
        """List an average's models, and give the address of each one's weight in use."""
        endpoint, sheet, draw = self.endpoint, self.live.weights, self.live.draw
        first, count, found = sheet.next_row, len(endpoint.fits), {}
        names, total = sheet.address(first, 1, count + 1), sheet.address(first + 1, 2, count)
        pick = self.live.inputs.add(
            titled(endpoint.label, "model"),
            Input("average", names),
            Formula(
                f'IF(AND({draw}>0,@<>"average"),NA(),MATCH(TRUE,EXACT(@,{names}),0))', 1, (1, 1)
            ),
            "From the list in Weights. Draws are the average's, so another model needs draw 0.",
        )
        sheet.rows.append([endpoint.label, "average"])
        weights = {name: weight for name, (weight, _) in endpoint.base.alternatives().items()}
        for row, name in enumerate(endpoint.fits, start=first + 1):
            drawn = (
                f"1*EXACT(INDEX({endpoint.drawn},{draw},1),B{row})" if endpoint.drawn else "NA()"
            )
            own = f"IF({draw}=0,C{row}/SUM({total}),{drawn})"
            text = f"IF({pick}>1,1*({pick}={row - first + 1}),{own})"
            weight, found[name] = weights.get(name, 0.0), sheet.address(row, 3)
            sheet.rows.append([endpoint.label, name, Input(weight), Formula(text, weight)])
        return found

    def _parameters(self, name: str, weight: str) -> None:
        """One model's parameters in use are its estimates, unless the draw is from it."""
        endpoint, draw, sheet = self.endpoint, self.live.draw, self.live.estimates.parameters
        rows = (pair for fit in endpoint.fits[name] for pair in enumerate(fit.values, fit.row))
        for column, (row, value) in enumerate(rows, start=1 + bool(name)):
            drawn = f"INDEX({endpoint.drawn},{draw},{column})" if endpoint.drawn else "NA()"
            sheet.rows[row - 2][3] = Input(value)
            sheet.rows[row - 2].append(Formula(f"IF({draw}*{weight}=0,D{row},{drawn})", value))

    def survival(self, label: str, frame: pd.DataFrame) -> str:
        """Relative survival of subjects who have one arm, as `AssumedCurves` has it."""
        assumed, whose = self.assumed, titled(self.endpoint.label, label)
        treatment, own = str(assumed.treatment), frame
        arm = frame[treatment].iloc[0] if assumed.treatment else None

        cycles, count = len(self.live.times), WANING_PIECES

        def step(about: str, formula: str, height: int = cycles, width: int = 1) -> str:
            return self.live.step(titled(whose, about), formula, height, width)

        if arm in assumed.comparators:
            own = frame.assign(**{treatment: assumed.comparators[arm].versus})
        ratio = self.ratios.get(arm, "")
        time = step("time, up to cure", _LESSER.format(self.live.time, self.cures[arm]))
        text = ratio + self._hazard(whose, own, time, cycles)
        if arm != assumed.control:
            control = frame.assign(**{treatment: assumed.control})

            def of_control(at: str, height: int) -> str:
                cured = _LESSER.format(at, self.cures[assumed.control])
                until = step("control's time, up to cure", cured, height)
                return self._hazard(titled(whose, "control"), control, until, height)

            span, ends = f"({self.stop}-{self.start})", ";".join(map(str, range(count + 1)))
            piece = self.live.step("piece of waning", f"({{{ends}}})", count + 1)
            at = step("time across waning", f"{self.start}+{span}*{piece}/{count}", count + 1)
            gaps = f"{ratio}{self._hazard(whose, own, at, count + 1)}-{of_control(at, count + 1)}"
            gaps = step("cumulative hazard less the control's", gaps, count + 1, len(frame))
            passed = f"{count}*({time}-{self.start})/({span}+1E-200)"
            now = step("pieces waned", by_element(f"MEDIAN(-0,{passed},{count})"))
            # The trapezoid rule, with a last piece that ends now.
            k, whole = f"TRANSPOSE({piece})", f"INT({now})"
            rule = f"({k}<={whole})-({k}={whole})*(1+{whole}-{now})/2-({k}=0)/2"
            share, theirs = f"({now}+{whole})/{2 * count}", of_control(time, cycles)
            text = f"(1-{share})*{text}+{share}*{theirs}+MMULT({rule},{gaps})/{count}"
        about = "survival as assumed, before any life table or cap"
        return step(about, f"EXP(-({text}))", cycles, len(frame))

    def _hazard(self, whose: str, frame: pd.DataFrame, time: str, height: int) -> str:
        """The fitted cumulative hazard. A step adds up as many models as fit in a formula."""
        live, parts, key, firsts = self.live, [""], fingerprint(frame), frame[:1]
        arm = str(frame[self.assumed.treatment].iloc[0]) if self.assumed.treatment else ""
        for name, model in self.endpoint.models.items():
            k = int(model.arm_numbers(firsts)[0]) if isinstance(model, ArmCurves) else 0
            fit, weight = self.endpoint.fits[name][k], self.weights[name]
            basis = [
                live.step(f"{fit.name}: basis{j}", text, height, is_basis=True)
                for j, text in enumerate(basis_formulas(fit.model, fit.knots, time), start=2)
            ]
            text = survival_formula(fit.model, live.workings.of(fit, arm, frame, key), basis, time)
            text = f"+IF({weight}=0,0,{weight}*({text}))" if name else text
            if len(parts[-1] + text) > LONGEST_FORMULA:
                parts.append("")
            parts[-1] += text
        title = titled(whose, "fitted survival" + " (weighted part)" * (len(parts) > 1))
        cells = (live.step(title, one.lstrip("+"), height, len(frame)) for one in parts)
        return f"(-LN({'+'.join(cells)}+EXP(-{MOST_HAZARD:g})))"
