"""The sheets of survival by cycle: a column for each model, and each arm or row of covariates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from xlsxwriter.utility import xl_col_to_name

from curemix.arrays import Floats
from curemix.data.columns import as_frame
from curemix.data.encoding import Encoding
from curemix.data.life_table import MatchedTable
from curemix.errors import InputError, listing
from curemix.inference.population import subjects_and_arms
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.jet import Jet
from curemix.models.average import AveragedCurves, ModelMixture
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.prediction import Predictions
from curemix.models.request import Request
from curemix.models.uncertainty import generator_for
from curemix.validation.explain import typical_subject
from curemix.workflows.workbook.estimates import Entry, EstimateSheets, Placed, numbered
from curemix.workflows.workbook.sheets import Cell, Formula, Input, Link, Sheet

# Beyond e to this power, either way, a spreadsheet's arithmetic gives 0 or an error.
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
        terms = list(_design(encoding, row))
        if not terms:
            return Formula(*next(parameters))
        for term in terms:
            if term not in covariates:
                covariates[term] = sheet.add(curve, f"covariate {term[0]}", Input(term[1]))
        text, total = next(parameters)
        for term, (cell, value) in zip(terms, islice(parameters, len(terms)), strict=True):
            text, total = f"{text}+{cell}*{covariates[term]}", total + value * term[1]
        return Formula(sheet.add(curve, name, Formula(text, total)), total)

    cure, logs, incidence = "", [], model.curves.incidence
    if incidence.is_linear:
        score, link = (
            predictor("predictor of incidence", model.encoder.incidence),
            LINKS[incidence.link],
        )
        logs.append(float(link.share(Jet(score.value)).log_cured.value))
        cure = sheet.add(curve, "cure", Formula(link.cure.format(score.text), np.exp(logs[0])))
    encodings = dict(enumerate(model.encoder.parts[1:]))
    predictors = [
        predictor(f"predictor of {name}", encodings.get(k))
        for k, name in enumerate(model.curves.latency.predictors)
    ]
    natural = {}
    for name, estimate, logged in model.curves.latency.natural([Jet(p.value) for p in predictors]):
        logs += [float(estimate.value)] if logged else []
        text = formulas.natural[name].format(*(one.text for one in predictors))
        value = float(np.exp(estimate.value) if logged else estimate.value)
        natural[name] = sheet.add(curve, name, Formula(text, value))
    if not (np.abs(logs) < _WIDEST_LOG).all():
        del sheet.rows[start:]
        return None
    latency = formulas.survival.format(*basis, **natural, t=TIME)
    return _survival(model, latency, cure, placed.parameters[-1], TIME)


def _design(encoding: Encoding | None, row: pd.DataFrame) -> Iterator[tuple[str, float]]:
    if encoding is not None and encoding.design.names:
        yield from zip(encoding.design.names, encoding.design.matrix(row)[0].tolist(), strict=True)


def _survival(model: FittedModel, latency: str, cure: str, log_jump: str, time: str) -> str:
    latency = f"IF({time}>0,{latency},1)"
    if model.rounding.instant:
        latency += f"*EXP(-EXP({log_jump}))"
    return model.curves.structure.formula.format(cure=cure, latency=latency)


_MOST_CURVES = 50


@dataclass(frozen=True)
class Profile:
    """One ``row`` of covariates. The life table is averaged over the ``cohort``, if it is known."""

    label: str
    row: pd.DataFrame
    cohort: pd.DataFrame | None
    weights: Floats

    def expected(self, table: MatchedTable, times: Floats) -> Floats:
        assert self.cohort is not None
        return table.cohort_survival(self.cohort, self.weights, times)


def given_profiles(curves: FittedCurves, rows: Any, table: MatchedTable | None) -> list[Profile]:
    frame = as_frame(rows)
    if not 0 < len(frame) <= _MOST_CURVES:
        raise InputError(
            f"rows= gives a curve for each row, from 1 to {_MOST_CURVES}, not {len(frame):,}. For "
            "a curve an arm, give the table as data=, with treatment=."
        )
    if frame.index.has_duplicates:
        frame = frame.reset_index(drop=True)
    lacking = Predictions.of(curves).predict_cure(frame).isna().to_numpy()
    if table is not None:
        lacking = lacking | table.expected_survival(frame, 0).isna().to_numpy()[:, 0]
    if lacking.any():
        raise InputError(f"In rows=, row {listing(frame.index[lacking])} has a missing value.")
    labels = [label if isinstance(label, str) else f"row {label}" for label in frame.index]
    return [
        Profile(one, frame[k : k + 1], frame[k : k + 1], np.ones(1)) for k, one in enumerate(labels)
    ]


def arm_profiles(
    curves: FittedCurves, data: Any, treatment: str | None, table: MatchedTable | None
) -> list[Profile]:
    """The typical subject under each treatment; by default, each level of the first category."""
    levels = _levels(curves)
    if treatment is None:
        treatment = next((name for name in levels if len(levels[name]) <= _MOST_CURVES), None)
    treatment = treatment if treatment in curves.columns else None
    arms, weights = [None] if treatment is None else levels.get(treatment), np.ones(1)
    cohort = None if table and table.columns else pd.DataFrame(index=[0])
    if data is not None:
        asked = arms if treatment else None
        matched = table.columns if table else []
        sample, arms, _ = subjects_and_arms(curves, data, treatment, asked, None, True, {}, matched)
        cohort, weights = sample.frame, sample.outcome.weights
    if arms is None:
        raise InputError(f"Give data= or rows=, to say which values of {treatment!r} to take.")
    try:
        typical = typical_subject(curves)
    except InputError:
        raise InputError("The model has no record of a typical subject. Give rows=.") from None
    profiles = []
    for arm in arms:
        values = typical | ({treatment: arm} if treatment else {})
        row = pd.DataFrame({name: [value] for name, value in values.items()}, index=[0])
        own = None if cohort is None else cohort.assign(**values)
        profiles.append(Profile(f"{treatment} = {arm}" if treatment else "", row, own, weights))
    return profiles


def _levels(curves: FittedCurves) -> dict[str, list[Any]]:
    """Of each covariate that is a category, or a number with two values."""
    found: dict[str, list[Any]] = {}
    for design in (part.design for encoder in curves.encoders for part in encoder.parts):
        found |= {name: list(levels) for name, levels in design.levels.items()}
        found |= {one.column: list(one.pair) for one in design.factors if one.column and one.pair}
    return {name: found[name] for name in curves.columns if name in found}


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


class AverageSheets:
    def __init__(self, estimates: EstimateSheets) -> None:
        self.estimates = estimates
        self.notes: list[str] = []
        self.weights = Sheet(
            "Weights",
            "Of each model in the average. They can be changed, and their shares are used.",
            ["average", "model", "weight", "share"],
        )
        self.draws = Sheet(
            "Average draws",
            "The average's own draws, as curemix.draws gives them. Each is from one model, chosen "
            "by weight, and has its parameters in the order of Parameters; arms fitted apart have "
            "a row each. Use these for a probabilistic analysis of the average.",
            ["average", "draw", "model"],
            3,
        )

    def add(self, name: str, average: AveragedCurves, prefix: str) -> tuple[list[Entry], Weights]:
        """Place its models, the greatest weight first. One that did not converge has no part."""
        entries = {
            key: self.estimates.place(prefix + key, average.models[key])
            for key in dict.fromkeys([*average.weighted, *average.models])
            if average.models[key].converged_
        }
        shares = {entries[key].name: average.weighted.get(key, 0.0) for key in entries}
        first, last = (len(self.weights.rows) + 1 + k for k in (1, len(shares)))
        for row, (key, share) in enumerate(shares.items(), start=first):
            # MMULT fails on a cell that was cleared, whose share is still a number.
            part = Formula(f"C{row}/SUM(C{first}:C{last})", share)
            self.weights.add(name, key, Input(share), part)
        self.notes += average.cautions()
        try:
            self._draw(name, average, entries)
        except InputError as error:
            self.notes.append(str(error))
        span = f"{self.weights.address(first, 3)}:$D${last}"
        return list(entries.values()), Weights(name, np.array(list(shares.values())), span)

    def _draw(self, name: str, average: AveragedCurves, entries: dict[str, Entry]) -> None:
        if not (count := self.estimates.count):
            return
        rng = generator_for(average, self.estimates.random_state)
        for number, drawn in enumerate(ModelMixture.of(average).draws(count, rng)):
            (key,) = drawn.weighted
            for placed, moved in zip(entries[key].fits, drawn.members, strict=True):
                values = placed.gradients @ moved.curves.parameters
                self.draws.rows.append((name, number, placed.name, *values.tolist()))
        self.draws.header[3:] = numbered(max(map(len, self.draws.rows)) - 3)
