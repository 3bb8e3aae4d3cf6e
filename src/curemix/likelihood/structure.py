"""How incidence and latency make population survival.

Every structure is a function S(π, H) of the probability of being uncured and the latency's
cumulative hazard, with S(π, ∞) = 1 − π. So every learner and family serves every structure.
"""

from dataclasses import dataclass
from math import isfinite, log
from numbers import Real
from typing import ClassVar, NamedTuple, Protocol

from curemix.errors import InputError, look_up
from curemix.likelihood import jet
from curemix.likelihood.jet import Jet


class Share(NamedTuple):
    """log π and log(1 − π), where π is the probability of being uncured."""

    log_uncured: Jet
    log_cured: Jet


class Structure(Protocol):
    has_cure: ClassVar[bool]
    # Whether the latency is the distribution of the uncured, who may be everyone.
    is_mixture: ClassVar[bool]

    @property
    def name(self) -> str: ...

    @property
    def formula(self) -> str:
        """S in a spreadsheet, from ``{cure}`` and the ``{latency}``'s survival."""

    def log_survival(self, share: Share, hazard: Jet) -> Jet:
        """log S(H)."""

    def log_density(self, share: Share, hazard: Jet) -> Jet:
        """log(−dS/dH)."""

    def log_drop(self, share: Share, hazard: Jet, rise: Jet) -> Jet:
        """log(S(H) − S(H + rise)), without the cancellation of a plain difference."""


@dataclass(frozen=True)
class Mixture:
    """The mixture cure model (Boag 1949): S = 1 − π + π exp(−H)."""

    name = "mixture"
    formula = "{cure}+(1-{cure})*{latency}"
    has_cure: ClassVar[bool] = True
    is_mixture: ClassVar[bool] = True

    def log_survival(self, share: Share, hazard: Jet) -> Jet:
        return jet.logaddexp(share.log_cured, self.log_density(share, hazard))

    def log_density(self, share: Share, hazard: Jet) -> Jet:
        return share.log_uncured - hazard

    def log_drop(self, share: Share, hazard: Jet, rise: Jet) -> Jet:
        return self.log_density(share, hazard) + jet.log1mexp(rise)


@dataclass(frozen=True)
class NoCure:
    """S = exp(−H): the latency alone, as the model to compare a cure model against."""

    name = "none"
    formula = "{latency}"
    has_cure: ClassVar[bool] = False
    is_mixture: ClassVar[bool] = True

    def log_survival(self, share: Share, hazard: Jet) -> Jet:
        return -hazard

    def log_density(self, share: Share, hazard: Jet) -> Jet:
        return -hazard

    def log_drop(self, share: Share, hazard: Jet, rise: Jet) -> Jet:
        return jet.log1mexp(rise) - hazard


@dataclass(frozen=True)
class Promotion:
    """The promotion time (non-mixture) model.

    S = exp(−θ F), with θ = −log(1 − π) and F = 1 − exp(−H).
    """

    name = "promotion"
    formula = "{cure}^(1-{latency})"
    has_cure: ClassVar[bool] = True
    is_mixture: ClassVar[bool] = False

    def log_survival(self, share: Share, hazard: Jet) -> Jet:
        return -(share.log_cured * jet.expm1(-hazard))

    def log_density(self, share: Share, hazard: Jet) -> Jet:
        return self.log_survival(share, hazard) + jet.log(-share.log_cured) - hazard

    def log_drop(self, share: Share, hazard: Jet, rise: Jet) -> Jet:
        log_fall = jet.log(-share.log_cured) - hazard + jet.log1mexp(rise)
        return self.log_survival(share, hazard) + jet.log1mexp_exp(log_fall)


@dataclass(frozen=True)
class Transformation:
    """The family that joins the mixture (φ = 1) and promotion time (φ → 0).

    S = (1 − φ θ F)^(1/φ), with θ = (1 − (1 − π)^φ)/φ and F the latency's distribution function.

    Parameters
    ----------
    phi : float
        Zero or more. Data barely identify it, so it is fixed and not estimated.
    """

    phi: float

    has_cure: ClassVar[bool] = True
    is_mixture: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not (isinstance(self.phi, Real) and isfinite(self.phi) and self.phi >= 0):
            raise InputError(f"phi must be a number of 0 or more, not {self.phi!r}.")

    @property
    def name(self) -> str:
        return f"transformation (phi = {self.phi:g})"

    @property
    def formula(self) -> str:
        phi = f"{self.phi:.17G}"
        return f"({{cure}}^{phi}+(1-{{cure}}^{phi})*{{latency}})^(1/{phi})"

    def log_survival(self, share: Share, hazard: Jet) -> Jet:
        return Mixture().log_survival(self._powered(share), hazard) * (1 / self.phi)

    def log_density(self, share: Share, hazard: Jet) -> Jet:
        inner = Mixture().log_density(self._powered(share), hazard)
        return inner + self.log_survival(share, hazard) * (1 - self.phi) - log(self.phi)

    def log_drop(self, share: Share, hazard: Jet, rise: Jet) -> Jet:
        powered = self._powered(share)
        lost = Mixture().log_drop(powered, hazard, rise)
        left = Mixture().log_survival(powered, hazard + rise)
        log_fall = jet.log_softplus(lost - left) - log(self.phi)
        return self.log_survival(share, hazard) + jet.log1mexp_exp(log_fall)

    def _powered(self, share: Share) -> Share:
        """S^φ is itself a mixture, with cure probability (1 − π)^φ."""
        log_cured = share.log_cured * self.phi
        return Share(jet.log1mexp_exp(jet.log(-log_cured)), log_cured)


STRUCTURES: dict[str, Structure] = {
    structure.name: structure for structure in (Mixture(), Promotion(), NoCure())
}


def resolve_structure(choice: str | Transformation) -> Structure:
    if isinstance(choice, Transformation):
        ends: dict[float, Structure] = {0: Promotion(), 1: Mixture()}
        return ends.get(choice.phi, choice)
    return look_up("structure", choice, STRUCTURES)
