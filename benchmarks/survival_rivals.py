"""General survival models, each tuned on its training rows by the score that judges it.

Each takes training features, times and events, new features, and the edges of the cells of time.
It returns survival at the edges, a row for each new subject.
"""

import numpy as np
from scipy.special import expit, logit
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import SplineTransformer, StandardScaler


def edges_of(time, event, cells=10):
    """Deciles of the event times, up to the last event that a twentieth of the rows outlast."""
    seen = time[event & (time <= np.quantile(time, 0.95))]
    return np.unique(np.quantile(seen, np.arange(1, cells + 1) / cells, method="lower"))


def cells_of(time, event, edges):
    """A column a cell: the share of it that a row is seen to survive, and whether it ends there."""
    starts = np.r_[0, edges[:-1]]
    ended = event[:, None] & (time[:, None] > starts) & (time[:, None] <= edges)
    return np.clip((time[:, None] - starts) / (edges - starts), 0, 1) * ~ended, ended


def log_score(survival, time, event, edges):
    """Each row's log probability of its event's cell, or of surviving to its censoring."""
    survived, ended = cells_of(time, event, edges)
    hazard = np.diff(-np.log(np.maximum(survival, 1e-12)), prepend=0, axis=1)
    # The floor spares a forest its leaves without events.
    hazard = np.clip(hazard, 5e-4, 7)
    return (ended * np.log(-np.expm1(-hazard)) - survived * hazard).sum(axis=1)


def kaplan_meier(features, time, event, new, edges):
    from sksurv.nonparametric import kaplan_meier_estimator

    times, survival = kaplan_meier_estimator(event, time)
    return np.tile(survival[np.searchsorted(times, edges, "right") - 1], (len(new), 1))


def forest(features, time, event, new, edges):
    """200 trees, with the leaf size and the features a split chosen out of bag."""
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.util import Surv

    # Twice as fine as the cells, which is all that the score can see, and much quicker.
    grid = np.sort(np.r_[edges, (edges + np.r_[0, edges[:-1]]) / 2, 2 * time.max()])
    outcome = Surv.from_arrays(event, grid[np.searchsorted(grid, time)])
    features, new = features.astype(np.float32), new.astype(np.float32)

    def grown(trees, leaf, share):
        options = {"min_samples_leaf": leaf, "max_features": share, "random_state": 0}
        model = RandomSurvivalForest(trees, max_samples=min(len(time), 2000), **options)
        model.fit(features, outcome)
        return model, np.searchsorted(model.unique_times_, edges, "right") - 1

    def out_of_bag(setting):
        model, columns = grown(40, *setting)
        total, count = np.zeros((len(time), len(edges))), np.zeros((len(time), 1))
        for tree, used in zip(model.estimators_, model.estimators_samples_, strict=True):
            out = np.bincount(used, minlength=len(time)) == 0
            total[out] += tree.predict_survival_function(features[out], return_array=True)[
                :, columns
            ]
            count[out] += 1
        return log_score(total / np.maximum(count, 1), time, event, edges).sum()

    settings = [(8, "sqrt"), (20, "sqrt"), (20, 0.6), (50, 0.6)]
    model, columns = grown(200, *max(settings, key=out_of_bag))
    return model.predict_survival_function(new, return_array=True)[:, columns]


def spline_cox(features, time, event, new, edges):
    """Every column and cubic splines of the continuous ones, with a cross-validated ridge."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    curved = [k for k, column in enumerate(features.T) if len(np.unique(column)) > 6]
    parts = [
        ("lines", StandardScaler(), np.arange(features.shape[1])),
        ("curves", SplineTransformer(n_knots=4, knots="quantile"), curved),
    ]
    expand = ColumnTransformer(parts, transformer_weights={"curves": 3}).fit(features).transform
    design, new = expand(features), expand(new)
    survived, ended = cells_of(time, event, edges)

    def path(rows, wanted):
        model = CoxnetSurvivalAnalysis(l1_ratio=1e-4, alphas=np.geomspace(3, 1e-3, 12), tol=1e-6)
        model.fit(design[rows], Surv.from_arrays(event[rows], time[rows]))
        for slopes in model.coef_.T:
            risk, rates = np.exp(design[rows] @ slopes)[:, None], np.full(len(edges), 1e-6)
            for _ in range(8):  # the baseline of greatest likelihood on the cells
                hazard = np.clip(risk * rates, 1e-12, 30)
                events = (ended[rows] * hazard / np.expm1(hazard)).sum(axis=0)
                rates = events / np.maximum((survived[rows] * risk).sum(axis=0), 1e-9)
            yield np.exp(-np.exp(wanted @ slopes)[:, None] * rates.cumsum())

    scores = [
        [log_score(one, time[out], event[out], edges).sum() for one in path(rows, design[out])]
        for rows, out in StratifiedKFold(5, shuffle=True, random_state=0).split(design, event)
    ]
    reached = min(map(len, scores))
    best = np.sum([one[:reached] for one in scores], axis=0).argmax()
    return list(path(np.arange(len(time)), new))[: best + 1][-1]


def boosted_hazard(features, time, event, new, edges):
    """LightGBM on a row for each subject and cell, with its size and rounds cross-validated."""
    import lightgbm

    survived, ended = cells_of(time, event, edges)
    weights = survived + ended
    subject, cell = np.nonzero(weights)
    start = logit(np.clip(ended.sum(axis=0) / weights.sum(axis=0), 1e-6, 1 - 1e-6))
    rows = lightgbm.Dataset(
        np.column_stack([features[subject], cell]),
        ended[subject, cell],
        weight=weights[subject, cell],
        init_score=start[cell],
        free_raw_data=False,
    )
    folds = [(np.flatnonzero(subject % 3 != k), np.flatnonzero(subject % 3 == k)) for k in range(3)]
    common = {"objective": "binary", "learning_rate": 0.05, "min_data_in_leaf": 40, "lambda_l2": 5}
    common |= {"feature_fraction": 0.7, "num_threads": 1, "verbose": -1, "seed": 0}
    tried = []
    for leaves in (3, 8, 24):
        options = common | {"num_leaves": leaves}
        stop = lightgbm.early_stopping(25, verbose=False)
        losses = lightgbm.cv(options, rows, 800, folds, callbacks=[stop])
        losses = losses["valid binary_logloss-mean"]
        tried.append((min(losses), len(losses), leaves))
    _, rounds, leaves = min(tried)
    model = lightgbm.train(common | {"num_leaves": leaves}, rows, rounds)
    scores = [
        start[k] + model.predict(np.column_stack([new, np.full(len(new), k)]), raw_score=True)
        for k in range(len(edges))
    ]
    return np.cumprod(expit(-np.column_stack(scores)), axis=1)


RIVALS = {"forest": forest, "spline Cox": spline_cox, "LightGBM": boosted_hazard}
