"""Joint draws of a model's parameters, for probabilistic sensitivity analysis."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.display import Block, Printable
from curemix.errors import whole_number
from curemix.inference.bootstrap import MOST_REPLICATES, Bootstrap, uncertainty_of
from curemix.model.fitted_curves import curves_of
from curemix.model.prediction import Predictions
from curemix.model.uncertainty import generator_for


@dataclass(frozen=True, repr=False)
class Draws(Printable):
    """What `curemix.draws` returns.

    Attributes
    ----------
    parameters
        A row a draw. The columns are the rows of ``coefficients_``, then under ``"family"``
        those of ``family_parameters_``. For an average, the ``model`` and its ``cure_fraction``.
    models
        The model under each draw, for any of its ``predict_`` methods. Each has its own
        ``cure_fraction_``.
    """

    parameters: pd.DataFrame
    models: tuple[Predictions, ...]

    def __len__(self) -> int:
        return len(self.models)

    def predict_cure(self, new: Any, **options: Any) -> pd.DataFrame:
        """The probability of cure: a row a draw, and a column a subject."""
        cures = [model.predict_cure(new, **options) for model in self.models]
        return pd.DataFrame(np.array(cures), self.parameters.index, cures[0].index)

    def predict_survival(self, new: Any, times: ArrayLike, **options: Any) -> pd.DataFrame:
        """A curve for each draw and subject, with the options of `CureModel.predict_survival`."""
        curves = [model.predict_survival(new, times, **options) for model in self.models]
        return pd.concat(curves, keys=self.parameters.index)

    def blocks(self) -> Iterator[Block]:
        yield f"{len(self):,} joint draws of the parameters."
        if len(self.parameters.columns):
            yield self.parameters.select_dtypes("number").agg(["mean", "std", "min", "max"]).T


def draws(
    model: Predictions,
    n: int = 1000,
    random_state: int | None = 0,
    *,
    bootstrap: Bootstrap | None = None,
) -> Draws:
    """Draw a model's parameters and its tail together. Every interval is a percentile of these.

    With ``tail="auto"`` the parameters give survival to the end of follow-up, and a draw of the
    tail gives it from there, so take predictions from ``models``. Near a boundary the draws follow
    the likelihood, where normal ones would give curves far from the data.

    Parameters
    ----------
    model : CureModel
    n : int
    random_state : int or None
        One seed repeats a fit's draws, and gives different fits independent ones.
    bootstrap : Bootstrap, optional
        Draws its replicates instead, each once before any comes again. Learners, penalties,
        ``"aft"`` and some fits on a boundary need it.

    Returns
    -------
    Draws
    """
    curves = curves_of(model)
    whole_number("n", n, 1, MOST_REPLICATES)
    drawn = uncertainty_of(curves, bootstrap).draws(n, generator_for(curves, random_state))
    return Draws(curves.parameters_of(drawn).rename_axis("draw"), tuple(map(model._showing, drawn)))
