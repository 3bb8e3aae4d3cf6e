"""Small trials with a known truth."""

import numpy as np
import pandas as pd
from scipy import special

import curemix as cm


def trial(rows=400, seed=0, end=8.0, cured=0.4):
    """Exponential latency; ``arm`` raises the log odds of cure by 0.8, and ``x`` by 0.5."""
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(2, size=rows), rng.normal(size=rows)
    time = rng.exponential(size=rows)
    time[rng.random(rows) < special.expit(special.logit(cured) + 0.8 * (arm - 0.5) + x / 2)] = 1e9
    leaves = end * rng.uniform(0.5, 1, rows)
    columns = {"time": np.minimum(time, leaves), "event": time < leaves, "arm": arm, "x": x}
    return pd.DataFrame(columns)


def fitted(data, formula="arm + x", roles=(), **options):
    model = cm.CureModel(formula, formula, **options)
    return model.fit(data, **{"time": "time", "event": "event", **dict(roles)})
