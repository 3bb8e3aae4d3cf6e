"""The sheets of what was estimated: parameters, knots, covariance, Cholesky factor and draws."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.models.coefficients import parameter_map
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import NOT_NORMAL, Normal
from curemix.models.joined import ArmCurves
from curemix.models.prediction import fitted_of
from curemix.models.uncertainty import generator_for
from curemix.workflows.workbook.sheets import Input, Link, Sheet


@dataclass
class Placed:
    """One fit, with the addresses of its numbers."""

    name: str
    model: FittedModel
    gradients: Floats
    parameters: list[str] = field(default_factory=list)
    knots: list[str] = field(default_factory=list)
    links: dict[str, Link] = field(default_factory=dict)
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
        apart = self.curves if isinstance(self.curves, ArmCurves) else None
        return self.fits[int(apart.arm_numbers(row)[0]) if apart else 0]


def numbered(count: int) -> tuple[str, ...]:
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
        self._matrices = (
            Sheet("Covariance", "Of the parameters, on their scale and in their order.", [], 2),
            Sheet(
                "Cholesky",
                "The lower triangle L, with L L' = covariance. For independent standard normals z, "
                "estimates + L z is a draw.",
                [],
                2,
            ),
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
        return Entry(
            name, curves, [self._place(f"{name} ({arm})", one) for arm, one in curves.arms.items()]
        )

    def _place(self, name: str, model: FittedModel) -> Placed:
        index, gradients = parameter_map(model.curves, model.encoder)
        self.placed.append(placed := Placed(name, model, gradients))
        placed.notes += model.cautions()
        errors = model.fit.uncertainty.standard_errors(gradients)
        for label, value, error in zip(index, placed.values, errors, strict=True):
            placed.links.setdefault("parameters", self.parameters.next_row())
            self.parameters.add(name, *label, value, error)
            placed.parameters.append(self.parameters.address(len(self.parameters.rows) + 1, 3))
        for k, knot in enumerate(model.knots_, start=1):
            placed.knots.append(self.knots.add(name, k, np.exp(knot), knot))
        if len(index):
            self._uncertainty(placed, tuple(map(" ".join, index)))
        return placed

    def _uncertainty(self, placed: Placed, terms: tuple[str, ...]) -> None:
        model, (covariances, factors) = placed.model, self._matrices
        if (table := model.covariance_) is None:
            placed.notes.append("It has no covariance or draws. Use curemix.bootstrap.")
            return
        self._terms.add(terms)
        placed.links["covariance"] = covariances.next_row()
        for term, row in zip(terms, table.to_numpy().tolist(), strict=True):
            covariances.add(placed.name, term, *row)
        if model.fit.uncertainty.flat.size or not model.converged_:
            placed.notes.append("It has no Cholesky factor or draws.")
            return
        try:
            factor = np.linalg.cholesky(table)
            placed.links["Cholesky"] = factors.next_row()
            for term, row in zip(terms, factor.tolist(), strict=True):
                factors.add(placed.name, term, *row)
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
        rows = iter(self.parameters.rows)
        self.parameters.rows = [
            (*row[:3], Input(value) if one.is_live else value, row[4])
            for one in self.placed
            for value, row in zip(one.values, rows, strict=False)
        ]
        columns = max(self._terms, key=len, default=())
        if len(self._terms) > 1:  # then a column holds each model's first, second, ...
            columns = numbered(len(columns))
        for sheet in self._matrices:
            sheet.header = ["model", "parameter", *columns]
        if self._drawn:
            self._draws.rows = np.column_stack([np.arange(self.count), *self._drawn]).tolist()
        return [self.parameters, self.knots, *self._matrices, self._draws]
