"""What a user is given of curves that are made of several fits: arms apart, or an average."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.display import Block, Printable
from curemix.estimators.base import SavedModel
from curemix.estimators.competing_events import CompetingEvents
from curemix.estimators.cure_model import CureModel
from curemix.models.assumed import AssumedCurves
from curemix.models.average import AveragedCurves
from curemix.models.competing import CompetingCurves
from curemix.models.curves import FittedCurves, FittedModel, Likelihood
from curemix.models.draws import cure_interval
from curemix.models.joined import ArmCurves
from curemix.models.partitioned import PartitionedCurves
from curemix.models.pooled import PooledCurves
from curemix.models.prediction import AnyCurves, fitted_of
from curemix.models.request import points_to_predict
from curemix.models.summary import summary_blocks


class Summarised(SavedModel[AnyCurves], Printable):
    """It prints as its own summary."""

    def blocks(self) -> Iterator[Block]:
        return summary_blocks(self._state)


class SeveralFits(Summarised[AnyCurves]):
    """Fits that have one cure fraction between them."""

    @property
    def cure_fraction_(self) -> float:
        """The mean probability of cure over the training rows."""
        return self._state.cure_fraction_

    @property
    def cure_interval_(self) -> tuple[float, float]:
        """A 95% interval for `cure_fraction_`."""
        return cure_interval(self._state)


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


class AssumedModel(Summarised[AssumedCurves]):
    """What `curemix.assume` returns. It predicts as a `CureModel` does."""

    @property
    def model_(self) -> Any:
        """As it was fitted."""
        return model_of(self._state.base)


class PartitionedSurvival(Summarised[PartitionedCurves]):
    """What `curemix.partition` returns. Its survival is progression-free survival, capped."""

    @property
    def models_(self) -> dict[str, Any]:
        """The two endpoints, ``"progression_free"`` and ``"overall"``."""
        free, overall = map(model_of, self._state.endpoints)
        return {"progression_free": free, "overall": overall}

    def predict_occupancy(self, X: Any, times: ArrayLike) -> pd.DataFrame:
        """The probability of being in each state: a row a subject, a column a state and time."""
        request, at = self._request(X, None), points_to_predict(times)
        columns = pd.MultiIndex.from_product([self._state.states, at], names=["state", "time"])
        shares = self._state.shares(request, at[None])
        return pd.DataFrame(np.hstack(list(shares)), request.frame.index, columns)


class PooledModel(SeveralFits[PooledCurves]):
    """What `curemix.pool` returns. It predicts as a `CureModel` does."""

    @property
    def coefficients_(self) -> pd.DataFrame:
        """By Rubin's rules, with ``df`` and the fraction of missing information, ``fmi``."""
        return self._state.coefficients_

    @property
    def models_(self) -> list[CureModel]:
        """The fit to each imputation."""
        return [CureModel.of(one) for one in self._state.members]


def pool(models: Iterable[CureModel]) -> PooledModel:
    """Combine fits of one model to multiply imputed data, by Rubin's rules.

    A prediction is the mean of the fits' curves, and its interval allows for the imputation. Give
    `standardise` all the imputed tables, stacked. Twenty imputations are usually enough.

    Parameters
    ----------
    models : list of CureModel
        Regressions with the same options and outcomes. The imputer must have been given the
        outcome, or effects are biased towards none.

    Returns
    -------
    PooledModel
        With ``coefficients_``, ``table``, ``methods``, the ``predict_`` methods and ``save``.
    """
    fits = [fitted_of(one) for one in models] if isinstance(models, Iterable) else []
    return PooledModel.of(PooledCurves.of(fits))


def model_of(curves: FittedCurves) -> Any:
    """The kind of model that a user is given of these curves."""
    kinds: dict[type, type[SavedModel[Any]]] = {
        FittedModel: CureModel,
        CompetingCurves: CompetingEvents,
        ArmCurves: SeparateArms,
        AveragedCurves: ModelAverage,
        AssumedCurves: AssumedModel,
        PartitionedCurves: PartitionedSurvival,
        PooledCurves: PooledModel,
    }
    return kinds[type(curves)].of(curves)
