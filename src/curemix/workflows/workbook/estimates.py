"""The sheets of what was estimated: parameters, knots, covariance, draws and weights."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.errors import InputError
from curemix.models.average import AveragedCurves, ModelMixture
from curemix.models.coefficients import parameter_map
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import NOT_NORMAL, Normal
from curemix.models.joined import ArmCurves
from curemix.models.prediction import fitted_of
from curemix.models.uncertainty import generator_for
from curemix.workflows.workbook.sheets import Formula, Hyperlink, Input, Sheet


@dataclass
class Placed:
    """One fit, with the addresses of its numbers in the workbook.

    ``gradients`` maps its internal parameters to those shown. It ``is_live`` once its survival has
    been written as a formula.
    """

    name: str
    model: FittedModel
    gradients: Floats
    parameters: list[str] = field(default_factory=list)
    knots: list[str] = field(default_factory=list)
    links: dict[str, Hyperlink] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_live: bool = False

    @property
    def values(self) -> Floats:
        return self.gradients @ self.model.curves.parameters


class Entry(NamedTuple):
    """A model as the user knows it: one fit, or one for each arm."""

    name: str
    curves: FittedCurves
    fits: list[Placed]

    def serving(self, row: pd.DataFrame) -> Placed:
        """The fit that predicts for this row."""
        apart = self.curves if isinstance(self.curves, ArmCurves) else None
        return self.fits[int(apart.arm_numbers(row)[0]) if apart else 0]


class Weights(NamedTuple):
    """The weights of an average's models, and the range of cells that holds them."""

    title: str
    values: Floats
    cells: str


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"parameter {k + 1}" for k in range(count))


class EstimateSheets:
    """Each fit has a block of rows in every sheet but the draws, where it has one of columns."""

    def __init__(self, draws: int, random_state: int | None) -> None:
        self.count, self.random_state = draws, random_state
        self.placed: list[Placed] = []
        self.parameters = Sheet(
            "Parameters",
            "The estimates and their standard errors. Change a yellow cell, and survival moves.",
            ["model", "part", "term", "estimate", "se"],
        )
        self.knots = Sheet(
            "Knots",
            "Each spline's knots, the two boundary knots included. To move them, fit again.",
            ["model", "knot", "time", "log time"],
        )
        self._covariance = Sheet(
            "Covariance", "Of the parameters, on their scale and in their order.", [], 2
        )
        self._cholesky = Sheet(
            "Cholesky",
            "The lower triangle L, with L L' = covariance. For independent standard normals z, "
            "estimates + L z is a draw.",
            [],
            2,
        )
        self._draws = Sheet(
            "Draws",
            "Joint draws of each model's parameters: a row a draw, and a column a "
            f"parameter. They are the parameters of curemix.draws(random_state={random_state}).",
            ["draw"],
        )
        self._drawn: list[Floats] = []
        self._terms: set[tuple[str, ...]] = set()

    def place(self, name: str, curves: FittedCurves) -> Entry:
        if not isinstance(curves, ArmCurves):
            return Entry(name, curves, [self._place(name, fitted_of(curves))])
        fits = [self._place(f"{name} ({arm})", one) for arm, one in curves.fits.items()]
        return Entry(name, curves, fits)

    def _place(self, name: str, model: FittedModel) -> Placed:
        index, gradients = parameter_map(model.curves, model.encoder)
        placed = Placed(name, model, gradients, notes=model.cautions())
        self.placed.append(placed)
        errors = model.fit.uncertainty.standard_errors(gradients)
        for label, value, error in zip(index, placed.values, errors, strict=True):
            placed.links.setdefault("parameters", self.parameters.next_row())
            placed.parameters.append(self.parameters.add(name, *label, Input(value), error))
        for k, knot in enumerate(model.knots_, start=1):
            placed.knots.append(self.knots.add(name, k, np.exp(knot), knot))
        if len(index):
            self._uncertainty(placed, tuple(map(" ".join, index)))
        return placed

    def _uncertainty(self, placed: Placed, terms: tuple[str, ...]) -> None:
        model = placed.model

        def add(sheet: Sheet, link: str, matrix: Floats) -> None:
            placed.links[link] = sheet.next_row()
            for term, row in zip(terms, matrix.tolist(), strict=True):
                sheet.add(placed.name, term, *row)

        if (table := model.covariance_) is None:
            placed.notes.append("It has no covariance or draws. Use curemix.bootstrap.")
            return
        self._terms.add(terms)
        add(self._covariance, "covariance", table.to_numpy())
        if model.fit.uncertainty.flat.size or not model.converged_:
            placed.notes.append("It has no Cholesky factor or draws.")
            return
        try:
            add(self._cholesky, "Cholesky", np.linalg.cholesky(table))
        except np.linalg.LinAlgError:
            placed.notes.append("Its covariance is singular, so it has no Cholesky factor.")
        if (normal := Normal.of(model.under_tail("family"))).strays:
            placed.notes.append(f"{NOT_NORMAL} Do not make your own from its Cholesky factor.")
        if self.count:
            shifts = normal.stack(self.count, generator_for(model, self.random_state)).shifts
            placed.links["draws"] = self._draws.link_to_column(len(self._draws.header))
            self._draws.header += [f"{placed.name}: {term}" for term in terms]
            self._drawn.append(placed.values + shifts @ placed.gradients.T)

    def sheets(self) -> list[Sheet]:
        # An estimate stays marked as an input only if some formula depends on it.
        rows = iter(self.parameters.rows)
        self.parameters.rows = [
            row if one.is_live else (*row[:3], value, row[4])
            for one in self.placed
            for value, row in zip(one.values, rows, strict=False)
        ]
        columns = max(self._terms, key=len, default=())
        if len(self._terms) > 1:  # then a column holds each model's first, second, ...
            columns = _numbered(len(columns))
        self._covariance.header = self._cholesky.header = ["model", "parameter", *columns]
        if self._drawn:
            self._draws.rows = np.column_stack([np.arange(self.count), *self._drawn]).tolist()
        return [self.parameters, self.knots, self._covariance, self._cholesky, self._draws]


class AverageSheets:
    """The weights and the draws of model averages. Their models go in the ``estimates``."""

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
        self.draws.header[3:] = _numbered(max(map(len, self.draws.rows)) - 3)
