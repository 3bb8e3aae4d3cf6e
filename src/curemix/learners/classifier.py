"""Any scikit-learn classifier as a learner."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from curemix.data.subsamples import evenly
from curemix.errors import InputError, unknown
from curemix.learners.fitted_scores import BasisScore, EstimatorScore
from curemix.learners.learner import Learner
from curemix.learners.task import HIGHEST_FLOOR, Task
from curemix.likelihood.incidence import Score

# A classifier that takes no weights is averaged over this many random resamples.
_RESAMPLES = 5
# So many rows are predicted to find the least probability that it states.
_PROBED_ROWS = 500


@dataclass(frozen=True)
class Classifier(Learner):
    """A scikit-learn classifier, or a pipeline that ends in one, with a grid to tune it on.

    It is given the incidence formula's columns, standardised, as an array. It is never changed:
    copies are fitted, and any ``random_state`` left at None is seeded.

    Parameters
    ----------
    estimator : classifier
    values : dict, optional
        By parameter name, one value or a list to choose from.
    """

    estimator: Any
    values: Mapping[str, Any] | None = None

    label = "scikit-learn classifier"
    needs_platt = True

    def __post_init__(self) -> None:
        from sklearn.base import clone, is_classifier

        given = self.estimator
        is_estimator = hasattr(given, "__sklearn_tags__") and not isinstance(given, type)
        if not (is_estimator and is_classifier(given)):
            raise InputError(
                "learner must be a name, an object from cm.learners, or a scikit-learn classifier "
                f"(an instance, not a class or a regressor); not {given!r:.80}."
            )
        for name in (self.values or {}).keys() - given.get_params().keys():
            raise unknown("parameter", name, given.get_params())
        # An earlier fit may hold rows, which must not travel with a saved model.
        object.__setattr__(self, "estimator", clone(given))
        if self.values:
            grid = {
                name: list(value) if isinstance(value, list | range | np.ndarray) else [value]
                for name, value in self.values.items()
            }
            object.__setattr__(self, "values", grid)

    def settings(self) -> dict[str, Any]:
        return {"values": self.values} if self.values else {}

    def grid(self, *, but: Sequence[str] = ()) -> Iterator[Self]:
        from sklearn.model_selection import ParameterGrid

        for values in ParameterGrid(self.values or {}):
            yield replace(self, values={name: [value] for name, value in values.items()})

    def train(self, task: Task) -> Score:
        from sklearn import config_context

        labels, weights = task.labels()
        rng, argument = np.random.default_rng(task.seed), _weight_argument(self.estimator)
        if argument:
            samples = [np.flatnonzero(weights > 0)]
        else:
            # Without weights, each row is taken as often as its weight says, on average.
            often = weights / max(1.0, weights.mean() / 10)
            exact = bool((np.abs(often - often.round()) < 1e-6).all())
            extra = np.full((1, 1), 0.5) if exact else rng.random((_RESAMPLES, len(often)))
            counts = (often + extra).astype(int)
            samples = [np.repeat(np.arange(len(often)), each) for each in counts]
        # These weights are ours, so they go to the last step whatever the user's routing requests.
        fitted = []
        with config_context(enable_metadata_routing=False):
            for rows in (rows for rows in samples if len(np.unique(labels[rows])) == 2):
                given = {argument: task.rounded(weights[rows])} if argument else {}
                estimator = self._copy(task.seed)
                fitted.append(estimator.fit(task.features[rows], labels[rows].astype(int), **given))
        if not fitted:
            return BasisScore(0.0, (), ())
        return EstimatorScore(tuple(fitted), _floor(fitted[0], task))

    def _copy(self, seed: int) -> Any:
        from sklearn.base import clone

        copy = clone(self.estimator)
        copy.set_params(**{name: values[0] for name, values in (self.values or {}).items()})
        unset = [name for name, value in copy.get_params().items() if value is None]
        return copy.set_params(**{name: seed for name in unset if name.endswith("random_state")})


def _floor(estimator: Any, task: Task) -> float:
    """Just under the least probability that it states. A 0, as from a few neighbours, is none."""
    if not hasattr(estimator, "predict_proba"):
        return task.floor
    shares = estimator.predict_proba(evenly(task.features, _PROBED_ROWS))
    least = shares.min(where=shares > 0, initial=1.0)
    return float(np.clip(least / 10, task.floor, HIGHEST_FLOOR))


def _weight_argument(estimator: Any) -> str | None:
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_argument(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None
