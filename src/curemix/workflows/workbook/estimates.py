"""Each endpoint taken apart into its fits, and the sheets of their estimates and draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from curemix.arrays import Floats
from curemix.errors import InputError
from curemix.models.assumed import AssumedCurves, Assumptions
from curemix.models.average import AveragedCurves
from curemix.models.coefficients import parameter_map
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import NOT_NORMAL, Normal
from curemix.models.joined import ArmCurves
from curemix.models.partitioned import PartitionedCurves
from curemix.models.uncertainty import generator_for, own_uncertainty
from curemix.workflows.workbook.formulas import in_words
from curemix.workflows.workbook.sheets import Cell, Sheet

_OF_A_FIT = ("model", "k", "log-likelihood", "AIC", "BIC", "cure fraction")
_RATIOS = {
    "time": "log time ratios, so a positive one means later events",
    "hazard": "log hazard ratios, so a positive one means earlier events",
    "odds": "log odds ratios, so a positive one means earlier events",
    "probit": "shifts in the probit, so a positive one means earlier events",
}


@dataclass(eq=False)
class Placed:
    """One fit. ``gradients`` maps its parameters to those shown, which start at this ``row``."""

    name: str
    model: FittedModel
    terms: list[str]
    gradients: Floats
    row: int
    knots: list[str] = field(default_factory=list)

    @property
    def values(self) -> Floats:
        return self.gradients @ self.model.curves.parameters


@dataclass(eq=False)
class Endpoint:
    """One endpoint of the model of this ``name``. Its ``title`` is empty unless there are two.

    Attributes
    ----------
    base, stated
        The curves as they were fitted, and what each call of `assume` has stated of them.
    fits
        Of each of the `models`.
    drawn
        The address of its draws: which model of any average, and then the parameters.
    ratios
        The address of each comparator's draws.
    """

    name: str
    title: str
    base: FittedCurves
    stated: list[Assumptions] = field(default_factory=list)
    fits: dict[str, list[Placed]] = field(default_factory=dict)
    drawn: str = ""
    ratios: dict[Any, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.label = titled(self.name, self.title)
        while isinstance(self.base, AssumedCurves):
            self.stated.append(self.base.assumed)
            self.base = self.base.base

    @property
    def models(self) -> dict[str, FittedCurves]:
        """Any average's that converged, the greatest weight first. A single model has no name."""
        if not isinstance(mean := self.base, AveragedCurves):
            return {"": mean}
        each = ((name, mean.models[name]) for name in [*mean.weighted, *mean.models])
        return {name: one for name, one in each if one.converged_}

    @property
    def log_ratios(self) -> dict[Any, float]:
        return {arm: own.log_ratio for one in self.stated for arm, own in one.comparators.items()}


def endpoints_of(name: str, curves: FittedCurves) -> list[Endpoint]:
    """Overall survival is first."""
    if not isinstance(curves, PartitionedCurves):
        return [Endpoint(name, "", curves)]
    both = {"overall": curves.overall, "progression-free": curves.progression_free}
    return [Endpoint(name, title, one) for title, one in both.items()]


def titled(*parts: str) -> str:
    return ": ".join(filter(None, parts))


class EstimateSheets:
    """Each fit has a block of rows in every sheet but the draws, which are in columns."""

    def __init__(self, draws: int, random_state: int | None) -> None:
        self.count, self.random_state = draws, random_state
        self.models = Sheet(
            "Models",
            "A row for each fit. Arms that were fitted apart have one each, and their AICs add up.",
            [*_OF_A_FIT, "description", "latency slopes", "formula", "notes"],
        )
        self.parameters = Sheet(
            "Parameters",
            "The estimates and their standard errors. Those in yellow move survival at draw 0.",
            ["model", "part", "term", "estimate", "se", "in use"],
        )
        self.knots = Sheet(
            "Knots",
            "Each spline's knots, the two boundary knots included. To move them, fit again.",
            ["model", "knot", "time", "log time"],
        )
        self.covariance = Sheet("Covariance", "Of the parameters, on their own scale.", [], 2)
        self.cholesky = Sheet(
            "Cholesky",
            "The lower triangle L, with L L' = covariance. For independent standard normals z, "
            "estimates + L z is a draw, which is not paired with any other endpoint's.",
            [],
            2,
        )
        self.draws = Sheet(
            "Draws",
            f"Those of curemix.draws(random_state={random_state}), counted from 1. An average's "
            "draw is from one model, chosen by weight, and has its parameters in the order of "
            "Parameters, arm after arm. Two endpoints' draws in one row are paired.",
            [],
            digits=10,
        )
        self._terms: set[tuple[str, ...]] = set()

    def place(self, endpoint: Endpoint) -> None:
        for name, model in endpoint.models.items():
            own = titled(endpoint.label, name)
            labels = list(model.fits if isinstance(model, ArmCurves) else range(len(model.members)))
            endpoint.fits[name] = [
                self._place(f"{own} ({label})" if len(labels) > 1 else own, fit)
                for label, fit in zip(labels, model.members, strict=True)
            ]

    def _place(self, name: str, model: FittedModel) -> Placed:
        index, gradients = parameter_map(model.curves, model.encoder)
        terms, notes = list(map(" ".join, index)), model.cautions()
        placed = Placed(name, model, terms, gradients, self.parameters.next_row)
        if len(index):
            values = [placed.values, model.fit.uncertainty.standard_errors(gradients)]
            self.parameters.add_rows([(name, *label) for label in index], np.transpose(values))
            notes.append(self._uncertainty(placed))
        for k, knot in enumerate(model.knots_, start=1):
            placed.knots.append(self.knots.add_rows([(name, k, np.exp(knot))], np.array([[knot]])))
        row: list[Cell] = [name, model.n_parameters_, model.log_likelihood_, model.aic_, model.bic_]
        row += [model.cure_fraction_ if model.has_cure else None, model.description]
        row.append(_RATIOS[model.baseline.ratio] if model.curves.latency.slopes.size else None)
        self.models.rows.append([*row, in_words(model) or "none", " ".join(notes).strip()])
        return placed

    def _uncertainty(self, placed: Placed) -> str:
        """Add the covariance and its factor, and give what must be said of them."""
        model, labels = placed.model, [(placed.name, term) for term in placed.terms]
        if (table := model.covariance_) is None:
            return "It has no covariance or draws. Use curemix.bootstrap."
        self._terms.add(tuple(placed.terms))
        self.covariance.add_rows(labels, matrix := table.to_numpy())
        if model.fit.uncertainty.flat.size or not model.converged_:
            return "It has no Cholesky factor."
        try:
            self.cholesky.add_rows(labels, np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            return "Its covariance is singular, so it has no Cholesky factor."
        strays = Normal.of(model.under_tail("family")).strays
        return f"{NOT_NORMAL} Do not make your own from its Cholesky factor." if strays else ""

    def draw(self, curves: FittedCurves, endpoints: Sequence[Endpoint]) -> str:
        """Add a model's draws, or say why it has none."""
        if not self.count:
            return ""
        try:
            rng = generator_for(curves, self.random_state)
            draws = own_uncertainty(curves).draws(self.count, rng)
        except InputError as error:
            return str(error)
        if not self.draws.rows:
            self.draws.add_columns(["draw"], np.arange(1, self.count + 1)[:, None])
        each = zip(*(endpoints_of("", one) for one in draws), strict=True)
        for endpoint, drawn in zip(endpoints, each, strict=True):
            self._add_draws(endpoint, drawn)
        return ""

    def _add_draws(self, endpoint: Endpoint, drawn: Sequence[Endpoint]) -> None:
        rows: list[list[Cell]] = []
        for one in drawn:
            (name,) = one.base.alternatives() or [""]
            pairs = zip(endpoint.fits[name], one.base.members, strict=True)
            values = np.concatenate([fit.gradients @ own.curves.parameters for fit, own in pairs])
            rows.append([name] * bool(name) + values.tolist())
        width = max(map(len, rows))
        titles = [f"{fit.name}: {term}" for fit in endpoint.fits[name] for term in fit.terms]
        if name:
            titles = [titled(endpoint.label, term) for term in ("model", *_numbered(width - 1))]
        if width:
            padded = [row + [None] * (width - len(row)) for row in rows]
            endpoint.drawn = self.draws.add_columns(titles, padded)
        for arm in endpoint.log_ratios:
            title = titled(endpoint.label, f"hazard ratio of {arm}")
            ratios = np.exp([[one.log_ratios[arm]] for one in drawn])
            endpoint.ratios[arm] = self.draws.add_columns([title], ratios)

    def sheets(self) -> list[Sheet]:
        columns = max(self._terms, key=len, default=())
        if len(self._terms) > 1:  # then a column holds each model's first, second, ...
            columns = _numbered(len(columns))
        self.covariance.header = self.cholesky.header = ["model", "parameter", *columns]
        spread = self.covariance, self.cholesky, self.draws
        return [self.models, self.parameters, self.knots, *spread]


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"parameter {k + 1}" for k in range(count))
