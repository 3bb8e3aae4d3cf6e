"""Joint draws of a model's parameters, for probabilistic sensitivity analysis."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.core.jet import Jet
from curemix.data.covariates import Covariates
from curemix.display import Block, Printable
from curemix.errors import InputError, listing, whole_number
from curemix.inference.bootstrap import MOST_REPLICATES, Bootstrap
from curemix.inference.limits import covariance_root, replicate_models
from curemix.inference.training_rows import require_fitted
from curemix.latency.parametric import ParametricLatency
from curemix.latency.parametric_surface import predictor_columns
from curemix.model import CureModel
from curemix.model.coefficients import to_user_scale
from curemix.model.mean_cure import cure_under
from curemix.parallel import seed_sequence


@dataclass(frozen=True, repr=False)
class Draws(Printable):
    """What `curemix.draws` returns.

    Attributes
    ----------
    parameters
        A row a draw. The columns are the rows of ``coefficients_``, then under ``"family"``
        those of ``family_parameters_``.
    models
        The model under each draw, for any of its ``predict_`` methods. Each has its own
        ``cure_fraction_``.
    """

    parameters: pd.DataFrame
    models: tuple[CureModel, ...]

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
            yield self.parameters.agg(["mean", "std", "min", "max"]).T


def draws(
    model: CureModel,
    n: int = 1000,
    random_state: int | None = 0,
    *,
    bootstrap: Bootstrap | None = None,
) -> Draws:
    """Draw all of a model's parameters together, from the normal distribution of their estimates.

    Parameters
    ----------
    model : CureModel
    n : int
    random_state : int or None
        One seed repeats a fit's draws, and gives different fits independent ones.
    bootstrap : Bootstrap, optional
        Draws its replicates instead, each once before any comes again. Learners, penalties,
        ``"aft"`` and fits on a boundary need it.

    Returns
    -------
    Draws
    """
    require_fitted(model)
    whole_number("n", n, 1, MOST_REPLICATES)
    fit, data = model.fit_, model.data_
    marks = [*data.fingerprint, fit.log_likelihood, len(fit.curves.parameters)]
    rng = np.random.default_rng(seed_sequence(random_state, marks))
    if bootstrap is not None:
        replicates = replicate_models(model, bootstrap)
        models = [replicates[k] for k in np.resize(rng.permutation(len(replicates)), n)]
    else:
        root = covariance_root(model)
        if fit.uncertainty.flat.size:
            raise InputError(
                f"The fit lies on a boundary ({listing(model.boundary_)}), where its estimates "
                "have no normal distribution. Simplify the model, or pass "
                "bootstrap=cm.bootstrap(model, data)."
            )
        with np.errstate(all="ignore"):
            drawn = [fit.curves.moved(root @ errors) for errors in rng.normal(size=(n, len(root)))]
            cures = [cure_under(one.incidence, fit, data.cure_derivatives) for one in drawn]
        models = list(map(model.with_curves, drawn, cures))
    fits = [one.fit_.curves for one in models]
    values = [to_user_scale(one, model.encoder_, one.parameters) for one in fits]
    table = pd.DataFrame(np.array(values), columns=model.coefficients_.index).rename_axis("draw")
    latencies = [one.latency for one in fits if isinstance(one.latency, ParametricLatency)]
    if latencies:
        at_zero = Covariates(*((-part.centre / part.scale)[None] for part in model.encoder_.parts))
        family = latencies[0].family
        predictors = [
            Jet(np.array([one.coefficients[k] for one in latencies]) @ np.append(1.0, columns))
            for k, columns in enumerate(predictor_columns(family, at_zero))
        ]
        with np.errstate(all="ignore"):
            for name, jet, logged in family.natural(predictors):
                table["family", name] = np.exp(jet.value) if logged else jet.value
    return Draws(table, tuple(models))
