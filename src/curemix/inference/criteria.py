"""AIC and BIC where they are valid, the reason where they are not, and doubts about a fit."""

import numpy as np
import pandas as pd

from curemix.constants import CRITERION_TIE, SINGULAR_EIGENVALUE, SINGULAR_VARIANCE
from curemix.errors import listing, notify
from curemix.models.curves import FittedModel, aic, bic

UNCONVERGED = "A fit did not converge, so these figures cannot be relied on."


def why_no_likelihood(model: FittedModel) -> str:
    """Why this fit is not the maximum of a likelihood with counted parameters; empty if it is."""
    if model.is_learned:
        return "a learner has no count of parameters"
    if model.is_penalised:
        return "a penalised fit does not maximise the likelihood"
    if not model.baseline.maximises_likelihood:
        return f"baseline={model.baseline.name!r} is fitted by ranks, not by likelihood"
    if model.training.sampled:
        return "sampling weights give only a pseudo-likelihood"
    if model.fit.clusters:
        return "clustered subjects give only a pseudo-likelihood"
    if not (model.converged_ and np.isfinite(model.n_parameters_)):
        return "the fit did not converge"
    return ""


def is_nearly_singular(model: FittedModel) -> bool:
    """Whether the data barely determine some combination of the parameters."""
    covariance = model.fit.uncertainty.covariance
    if covariance is None or model.boundary_:
        return False
    count = int(model.fit.n_parameters)
    covariance = covariance[:count, :count]
    variances = np.diag(covariance)
    if not ((variances > 0) & (variances < SINGULAR_VARIANCE)).all():
        return True
    correlation = covariance / np.sqrt(np.outer(variances, variances))
    return bool(np.linalg.eigvalsh(correlation).min(initial=1) < SINGULAR_EIGENVALUE)


def warn_unless(converged: bool) -> bool:
    """Tell the caller of a public function if one of its fits did not converge."""
    if not converged:
        notify(UNCONVERGED)
    return converged


def information_criteria(
    k: "pd.Series[float]", log_likelihood: "pd.Series[float]", n: float
) -> pd.DataFrame:
    """AIC and BIC of fits to the same ``n`` subjects, and how far each is above the least."""
    table = pd.DataFrame({"k": k, "log_likelihood": log_likelihood}, dtype=float)
    table["aic"] = aic(table["log_likelihood"], table["k"])
    table["bic"] = bic(table["log_likelihood"], table["k"], n)
    for name in ("aic", "bic"):
        table[f"{name}_difference"] = table[name] - table[name].min()
    return table


def criteria_notes(table: pd.DataFrame) -> list[str]:
    """What a reader of these criteria must be told: disagreement, and ties."""
    valid = table.dropna(subset="aic")
    if len(valid) < 2:
        return []
    notes, first = [], {name: valid[name].idxmin() for name in ("aic", "bic")}
    if valid["bic_difference"].to_numpy()[valid["aic"].argmin()] > 1e-6:
        notes.append(
            f"AIC and BIC disagree: AIC prefers {first['aic']!r} and BIC prefers "
            f"{first['bic']!r}. BIC penalises each parameter more."
        )
    for name, best in first.items():
        if len(near := valid.index[valid[f"{name}_difference"] < CRITERION_TIE].drop([best])):
            apart = f"less than {CRITERION_TIE:g} apart"
            notes.append(f"By {name.upper()}, {best!r} ties with {listing(near)}: {apart}.")
    return notes
