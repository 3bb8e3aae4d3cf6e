"""What an analysis computes, before any of it is put into words."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from curemix.comparison.result import Comparison
from curemix.data.sample import Sample
from curemix.diagnosis import Diagnosis
from curemix.explanation.importance import Importance
from curemix.inference.bootstrap import Bootstrap
from curemix.inference.standardisation import Standardised
from curemix.model import CureModel
from curemix.model.fitted import FittedModel, fitted_of


@dataclass(frozen=True)
class Cure:
    """The mean cure fraction with its 95% limits, and survival when follow-up ends.

    ``kaplan_meier`` is where that curve ends. A figure that does not exist is NaN. With a
    background hazard, ``survival_at_end`` is relative survival.
    """

    fraction: float
    lower: float
    upper: float
    end: float
    survival_at_end: float
    kaplan_meier: float


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """The figures of an `Analysis`. A piece that does not apply, or that failed, is None."""

    sample: Sample
    covariates: tuple[str, ...]
    left_out: dict[str, str]
    candidates: tuple[str, ...]
    suspects: dict[str, str]
    decisions: tuple[str, ...]
    model: CureModel
    model_name: str
    chosen: CureModel
    chosen_name: str
    times: tuple[float, ...]
    diagnosis: Diagnosis | None
    bootstrap: Bootstrap | None
    comparison: Comparison | None
    held_out: str
    importance: Importance | None
    dependence: "dict[str, pd.Series[Any]]"
    calibration: pd.DataFrame | None
    proportional_hazards: pd.DataFrame | None
    contrast: Standardised | None
    survival: pd.DataFrame | None
    failures: dict[str, str]

    @property
    def fitted(self) -> FittedModel:
        return fitted_of(self.model)

    @property
    def identified(self) -> bool | None:
        """Whether the data support the cure fraction; None if there is no diagnosis."""
        return None if self.diagnosis is None else self.diagnosis.identified

    @property
    def cure(self) -> Cure:
        model, data = self.model, self.fitted.training
        limits = self.bootstrap.cure_interval if self.bootstrap else model.cure_interval_
        return Cure(model.cure_fraction_, *limits, data.end, data.survival_at_end, data.plateau)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The regression's, with the bootstrap's errors if there is one and no penalty."""
        if self.bootstrap is None or self.fitted.is_penalised:
            return self.model.coefficients_
        return self.bootstrap.coefficients
