"""The parts of a fitted model, under the estimator's names for them."""

from typing import TYPE_CHECKING

from curemix.data.encoding import Encoder
from curemix.fitting.result import Fit
from curemix.model.options import Options
from curemix.model.training_data import TrainingData

if TYPE_CHECKING:
    from curemix.model.fitted import FittedModel


class State:
    @property
    def _model(self) -> "FittedModel":
        raise NotImplementedError

    @property
    def options_(self) -> Options:
        return self._model.options

    @property
    def encoder_(self) -> Encoder:
        return self._model.encoder

    @property
    def fit_(self) -> Fit:
        return self._model.fit

    @property
    def data_(self) -> TrainingData:
        return self._model.data

    def _require_fitted(self) -> None:
        _ = self._model
