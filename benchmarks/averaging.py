"""Cut real studies short, and compare ways to weight the standard models' extrapolations.

python benchmarks/averaging.py [--models 60] [--cache FOLDER] [--groups development "set aside"]

The studies and their full follow-up are those of `cut_studies.py`. Each arm's restricted mean, as a
share of the horizon, and its survival then are judged by the mature Kaplan-Meier curve. That has an
error of its own, which counts against the interval. Stacking fits every model twice, so it is tried
only with twelve. It needs the packages in peers.txt.
"""

import argparse
import warnings
from operator import methodcaller
from pathlib import Path

import numpy as np
import pandas as pd
from cut_studies import GROUPS, cuts, study
from scipy import special

import curemix as cm
from curemix.estimators.combined import model_of
from curemix.models.fit import fit_model
from curemix.models.prediction import curves_of
from curemix.models.request import Request
from curemix.models.specification import Specification
from curemix.models.uncertainty import own_uncertainty
from curemix.validation.candidates import STANDARD_FAMILIES, gather_arms

# Shares of full follow-up. Stacking fits up to the first, and holds out the events up to the cut.
EARLIER, CUT = 0.25, 0.4
# A larger study is sampled, and each model has this many draws.
MOST_ROWS, DRAWS = 2000, 100
QUANTITIES = ("restricted_mean", "survival")
OUTCOME = {"time": "time", "event": "event"}


def twelve(early):
    """Six families, with and without cure and with the arms together, as in `standard_models`."""
    sample = gather_arms(early, "arm", (), OUTCOME)
    for family in STANDARD_FAMILIES[:6]:
        form = {"latency": "C(arm)", "baseline": family, "tail": "family"}
        forms = {
            family: cm.CureModel("1", structure="none", **form),
            f"{family}, cure": cm.CureModel("C(arm)", **form),
        }
        for name, model in forms.items():
            yield name, model_of(fit_model(Specification.of(model), sample, as_read=True))


def fitted(count, early, times, horizon, draws):
    """All that any weights need of the models that converged, so that they are fitted once."""
    models = dict(twelve(early)) if count == 12 else cm.standard_models(early, "arm", **OUTCOME)
    kept = {name: one for name, one in models.items() if one.converged_}
    criteria = [(one.aic_, one.bic_) for one in kept.values()]
    table = pd.DataFrame(criteria, list(kept), ["aic", "bic"])
    arms = pd.DataFrame({"arm": np.unique(early["arm"])})
    curves = [one.predict_survival(arms, times) for one in kept.values()]
    found = {"table": table, "curves": np.array(curves)}
    if not draws:
        return found
    mean = curves_of(cm.average(kept, np.ones(len(kept))))
    each = [one for _, one in own_uncertainty(mean).alternatives()]
    for quantity in QUANTITIES:
        value = methodcaller("evaluate", Request(arms), quantity, np.full((1, 1), horizon))
        found[quantity] = np.array([value(one.curves)[..., 0] for one in each])
        found[quantity, "draws"] = np.array([one.over_draws(value, draws)[..., 0] for one in each])
    return found


def cached(file, *arguments):
    if file is None:
        return fitted(*arguments)
    if not file.exists():
        pd.to_pickle(fitted(*arguments), file)
    return pd.read_pickle(file)


def held_out(earlier, rows, times, start, end):
    """Each earlier fit's probability of what happened by ``end`` to each row left at ``start``."""
    left = rows[rows["time"] > start]
    arm = np.searchsorted(np.unique(rows["arm"]), left["arm"])
    last = np.searchsorted(times, left["time"].clip(upper=end), "right") - 1
    first = np.searchsorted(times, start, "right") - 1
    curves = earlier["curves"]
    before, after = curves[:, arm, last - 1], curves[:, arm, last]
    chances = np.where(left["event"] & (left["time"] <= end), before - after, after)
    chances = np.nan_to_num(chances / curves[:, arm, first]).clip(1e-300)
    return pd.DataFrame(chances, earlier["table"].index)


def stacked(chances):
    """The weights under which the held-out rows are most likely, by EM."""
    weights = np.full(len(chances), 1 / len(chances))
    for _ in range(2000):
        weights *= chances @ (1 / (weights @ chances)) / chances.shape[1]
    return weights


def schemes(table):
    return {
        "best by AIC": np.eye(len(table))[table["aic"].argmin()],
        "Akaike": special.softmax(-table["aic"].to_numpy() / 2),
        "BIC": special.softmax(-table["bic"].to_numpy() / 2),
        "equal": np.full(len(table), 1 / len(table)),
    }


def limits(draws, weights):
    """As in `cm.average`, each draw comes from one model, which is chosen by weight."""
    pooled, shares = np.concatenate(draws), weights.repeat(draws.shape[1])
    return np.quantile(pooled, [0.025, 0.975], axis=0, weights=shares, method="inverted_cdf")


def cases(name, rows, count, cache):
    """A row for each quantity and scheme, with its means over the arms."""
    rows = rows.sample(MOST_ROWS, random_state=0) if len(rows) > MOST_ROWS else rows
    (_, earlier, horizon, mature), (_, early, _, _) = cuts(rows, (EARLIER, CUT))
    times = np.unique(rows["time"][rows["time"] <= horizon])

    def fit(cut, seen, draws):
        file = cache and cache / f"{name} {cut} {count}.pickle"
        return cached(file, count, seen, times, horizon, draws)

    found = fit(CUT, early, DRAWS)
    weightings = schemes(found["table"])
    if count == 12:
        chances = held_out(fit(EARLIER, earlier, 0), rows, times, EARLIER * horizon, CUT * horizon)
        chances = chances.reindex(found["table"].index, fill_value=1e-300)
        weightings["stacking"] = stacked(chances.to_numpy())
    for scheme, weights in weightings.items():
        for quantity, unit in zip(QUANTITIES, (horizon, 1.0), strict=True):
            later = mature[quantity].to_numpy()
            lower, upper = limits(found[quantity, "draws"], weights)
            yield {
                "study": name,
                "quantity": quantity,
                "scheme": scheme,
                "error": abs(weights @ found[quantity] - later).mean() / unit,
                "held": ((lower <= later) & (later <= upper)).mean(),
                "width": (upper - lower).mean() / unit,
            }


def ratios(errors, reference):
    """Mean error over that of one scheme, with 95% limits from resampling the studies."""
    picks = np.random.default_rng(0).integers(len(errors), size=(10_000, len(errors)))
    drawn = errors.to_numpy()[picks].mean(axis=1) / errors[[reference]].to_numpy()[picks].mean(
        axis=1
    )
    found = zip(
        errors.mean() / errors[reference].mean(),
        *np.quantile(drawn, [0.025, 0.975], axis=0),
        strict=True,
    )
    return ["{:.2f} ({:.2f} to {:.2f})".format(*one) for one in found]


def summary(results):
    table = 100 * results.groupby("scheme", sort=False)[["error", "held", "width"]].mean()
    errors = results.pivot(index="study", columns="scheme", values="error")[table.index]
    for reference in ("best by AIC", "Akaike"):
        table[f"error over {reference}"] = ratios(errors, reference)
    table["closer than best"] = errors.lt(errors["best by AIC"], axis=0).sum()
    return table.round(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--models", type=int, choices=(12, 60), default=12)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the fits between runs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", cm.CuremixWarning)
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    found = {
        group: pd.DataFrame(
            row
            for name, source in GROUPS[group].items()
            for row in cases(name, study(*source), arguments.models, arguments.cache)
        )
        for group in arguments.groups
    }
    if len(found) > 1:
        found["all"] = pd.concat(found.values())
    for group, results in found.items():
        table = results.groupby("quantity", sort=False).apply(summary)
        print(
            f"{group}: {results['study'].nunique()} studies",
            table.to_string(),
            sep="\n",
            end="\n\n",
        )


if __name__ == "__main__":
    main()
