"""The choice of a penalty, and the columns that it spares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from numbers import Real

import numpy as np

from curemix.arrays import Bools
from curemix.data.encoding import Encoder
from curemix.errors import InputError, look_up, unknown, whole_number

PARTS = ("incidence", "latency")
# The lasso's share of each named penalty.
_MIXES = {"ridge": 0.0, "lasso": 1.0, "elasticnet": 0.5}


@dataclass(frozen=True)
class Penalty:
    """How to shrink the coefficients of both parts.

    Each part takes strength × (mix Σ|b| + (1 − mix) Σb²/2) from the mean log-likelihood, where the
    b are the coefficients of its standardised columns. Log time ratios are first divided by
    the family's σ, which puts them on a scale like that of log hazard ratios.

    Parameters
    ----------
    kind : {"lasso", "ridge", "elasticnet"} or float
        A name, or the mix itself, from 0 (ridge) to 1 (lasso). The elastic net's is 0.5.
    incidence, latency : float, optional
        That part's strength. By default cross-validation chooses it.
    unpenalised : str or sequence of str
        Columns, terms or coefficients that are not shrunk, in either part. A column's name covers
        the terms that read no penalised column: ``"treatment"`` spares ``C(treatment)``, but not
        ``treatment:gene``.
    folds : int
        For the cross-validation.
    """

    kind: str | float = "lasso"
    incidence: float | None = None
    latency: float | None = None
    unpenalised: str | Sequence[str] = ()
    folds: int = 5

    def __post_init__(self) -> None:
        if not (_is_number(self.kind) and 0 <= float(self.kind) <= 1):
            look_up("penalty", self.kind, _MIXES)
        for part, strength in zip(PARTS, self.strengths, strict=True):
            if not (strength is None or (_is_number(strength) and strength >= 0)):
                raise InputError(
                    f"The penalty's {part} strength must be a number of 0 or more, or None to "
                    f"tune it; not {strength!r}."
                )
        whole_number("folds", self.folds, 2, 100)
        names = self.unpenalised
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        object.__setattr__(self, "unpenalised", tuple(map(str, names)))

    @property
    def mix(self) -> float:
        """The lasso's share of the penalty."""
        return _MIXES[self.kind] if isinstance(self.kind, str) else float(self.kind)

    @property
    def strengths(self) -> tuple[float | None, float | None]:
        return self.incidence, self.latency

    def shrinks(self, encoder: Encoder) -> tuple[Bools, ...]:
        """For each part, whether each column of its matrix is penalised."""
        spared, known, masks = set(self.unpenalised), set(encoder.columns), []
        for design in (encoder.incidence.design, encoder.latency.design):
            mask = np.array([name not in spared for name in design.names], dtype=bool)
            for term in design.terms:
                if term.label in spared or spared.issuperset(term.columns):
                    mask[list(term.positions)] = False
            known.update(design.names, (term.label for term in design.terms))
            masks.append(mask)
        for name in sorted(spared - known):
            raise unknown("covariate to leave unpenalised called", name, sorted(known))
        return tuple(masks)


def resolve_penalty(choice: str | Penalty) -> Penalty:
    if isinstance(choice, Penalty):
        return choice
    return Penalty(look_up("penalty", choice, _MIXES))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)
