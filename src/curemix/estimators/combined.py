"""What a user is given of curves that are made of several fits: arms apart, or an average."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from curemix.display import Block, Printable
from curemix.estimators.base import SavedModel
from curemix.estimators.competing_events import CompetingEvents
from curemix.estimators.cure_model import CureModel
from curemix.models.average import AveragedCurves
from curemix.models.competing import CompetingCurves
from curemix.models.curves import FittedCurves, FittedModel, Likelihood
from curemix.models.draws import cure_interval
from curemix.models.joined import ArmCurves
from curemix.models.prediction import AnyCurves
from curemix.models.summary import summary_blocks


class SeveralFits(SavedModel[AnyCurves], Printable):
    """It prints as its own summary."""

    @property
    def cure_fraction_(self) -> float:
        """The mean probability of cure over the training rows."""
        return self._state.cure_fraction_

    @property
    def cure_interval_(self) -> tuple[float, float]:
        """A 95% interval for `cure_fraction_`."""
        return cure_interval(self._state)

    def blocks(self) -> Iterator[Block]:
        return summary_blocks(self._state)


class SeparateArms(SeveralFits[ArmCurves], Likelihood):
    """One form of model, fitted to each arm on its own. It predicts as a `CureModel` does."""

    @property
    def treatment(self) -> str:
        """The column that holds the arms."""
        return self._state.column

    @property
    def models_(self) -> dict[Any, CureModel]:
        """Each arm's own fit."""
        return {arm: CureModel.of(one) for arm, one in self._state.fits.items()}


class ModelAverage(SeveralFits[AveragedCurves]):
    """What `curemix.average` returns. It predicts as a `CureModel` does."""

    @property
    def weights(self) -> "pd.Series[float]":
        """By the models' names. They add up to 1."""
        names = pd.Index(list(self._state.models), name="model")
        return pd.Series(self._state.weights, names, name="weight")

    @property
    def models_(self) -> dict[str, Any]:
        """In the order of the `weights`."""
        return {name: model_of(one) for name, one in self._state.models.items()}

    @property
    def notes(self) -> tuple[str, ...]:
        """Which models have no weight and why, and which lie on a boundary."""
        return tuple(self._state.cautions())


def model_of(curves: FittedCurves) -> Any:
    """The kind of model that a user is given of these curves."""
    kinds: dict[type, type[SavedModel[Any]]] = {
        FittedModel: CureModel,
        CompetingCurves: CompetingEvents,
        ArmCurves: SeparateArms,
        AveragedCurves: ModelAverage,
    }
    return kinds[type(curves)].of(curves)
