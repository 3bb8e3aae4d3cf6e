"""What a user is given of curves that are made of several fits: arms apart, or an average."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from curemix.display import Block, Printable, percent
from curemix.errors import counted
from curemix.estimators.cure_model import CureModel, as_estimator
from curemix.models.average import AveragedCurves
from curemix.models.curves import FittedCurves
from curemix.models.estimates import aic, bic, cure_interval
from curemix.models.fitted import fitted_of
from curemix.models.joined import ArmCurves
from curemix.models.prediction import SavablePredictions
from curemix.models.summary import Summary

Kind = TypeVar("Kind", bound=FittedCurves)
_MOST_ROWS = 12


@dataclass(frozen=True, eq=False, repr=False)
class _Combined(SavablePredictions, Printable, Generic[Kind]):
    _state: Kind

    @property
    def _fitted(self) -> Kind:
        return self._state

    @property
    def cure_fraction_(self) -> float:
        """The mean probability of cure over the training rows."""
        return self._state.cure_fraction_

    @property
    def cure_interval_(self) -> tuple[float, float]:
        """A 95% interval for `cure_fraction_`."""
        return cure_interval(self._state)

    @property
    def converged_(self) -> bool:
        return self._state.converged_

    def summary(self) -> Self:
        """It prints as its own summary."""
        return self


class SeparateArms(_Combined[ArmCurves]):
    """One form of model, fitted to each arm on its own. It predicts as a `CureModel` does."""

    @property
    def treatment(self) -> str:
        """The column that holds the arms."""
        return self._state.column

    @property
    def models_(self) -> dict[Any, CureModel]:
        """Each arm's own fit."""
        return {arm: as_estimator(one) for arm, one in self._state.arms.items()}

    @property
    def log_likelihood_(self) -> float:
        return sum(one.log_likelihood_ for one in self._state.members)

    @property
    def n_parameters_(self) -> float:
        return sum(one.n_parameters_ for one in self._state.members)

    @property
    def aic_(self) -> float:
        return aic(self.log_likelihood_, self.n_parameters_)

    @property
    def bic_(self) -> float:
        return bic(self.log_likelihood_, self.n_parameters_, self._state.training.subjects)

    def blocks(self) -> Iterator[Block]:
        for arm, one in self._state.arms.items():
            yield f"Where {self.treatment} is {arm}:"
            yield from Summary(one).blocks()


class ModelAverage(_Combined[AveragedCurves]):
    """What `curemix.average` returns. It predicts as a `CureModel` does."""

    @property
    def weights(self) -> "pd.Series[float]":
        """By the models' names. They add up to 1."""
        names = pd.Index(list(self._state.models), name="model")
        return pd.Series(self._state.weights, names, name="weight")

    @property
    def models_(self) -> dict[str, Any]:
        """In the order of the `weights`."""
        return {name: face_of(one) for name, one in self._state.models.items()}

    @property
    def notes(self) -> tuple[str, ...]:
        """Which models have no weight and why, and which lie on a boundary."""
        return tuple(self._state.cautions())

    def blocks(self) -> Iterator[Block]:
        weighted, models = self._state.weighted, self._state.models
        yield f"The average of {counted(len(weighted), 'model')}."
        names = list(weighted)[:_MOST_ROWS]
        cells = [[weighted[name], models[name].cure_fraction_] for name in names]
        yield pd.DataFrame(np.array(cells), names, ["weight", "cure fraction"]).map(percent)
        if rest := list(weighted.values())[_MOST_ROWS:]:
            yield f"{percent(sum(rest))} of the weight is on {counted(len(rest), 'other')}."
        yield from self.notes


def face_of(curves: FittedCurves) -> Any:
    """What a user is given of these curves."""
    match curves:
        case AveragedCurves():
            return ModelAverage(curves)
        case ArmCurves():
            return SeparateArms(curves)
    return as_estimator(fitted_of(curves))
