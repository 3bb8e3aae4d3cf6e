"""Side fits on start-stop rows."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import curemix as cm

ROLES = {"subject": "id", "entry": "start", "time": "stop", "event": "event"}


@pytest.fixture(scope="module")
def rows():
    """A covariate that changes yearly. Some years are unobserved, and the hazard stops then."""
    rng, count, years = np.random.default_rng(0), 200, 8
    z, seen = rng.normal(size=(count, years)), rng.random((count, years)) < 0.85
    seen[:, 0] = True
    rates = 0.4 * np.exp(0.7 * z) * seen + 1e-12
    left = rng.exponential(size=(count, 1)) - rates.cumsum(axis=1) + rates
    ended = np.where(rng.random(count) < 0.6, np.clip(left / rates, 0, 1).sum(axis=1), years)
    who, start = np.nonzero(seen & (np.arange(years) < ended[:, None]))
    stop = np.minimum(start + 1, ended[who])
    event = (stop == ended[who]) & (stop < years)
    columns = {"start": start, "stop": stop, "event": event, "z": z[who, start]}
    return pd.DataFrame({"id": who, **columns, "site": who % 2})


@pytest.mark.parametrize(
    "options",
    [{"latency": "z + strata(site)"}, {"latency": "z", "baseline": "weibull", "shape": "site"}],
)
def test_shorter_follow_up_is_a_fit_to_the_rows_cut_short(rows, options):
    found = cm.diagnose(cm.CureModel("1", **options).fit(rows, **ROLES), rows)
    assert found.sensitivity["cure_fraction"].notna().all()
    for line in found.shortened.itertuples():
        known = rows[rows["start"] < line.follow_up]
        known = known.assign(
            stop=known["stop"].clip(upper=line.follow_up),
            event=known["event"] & (known["stop"] <= line.follow_up),
        )
        refit = cm.CureModel("1", **options).fit(known, **ROLES)
        assert line.cure_fraction == pytest.approx(refit.cure_fraction_, abs=2e-3)


def test_no_outcome_is_simulated_along_a_path_that_ended_with_the_real_one(rows):
    small = cm.CureModel(latency="z", baseline="weibull", structure="none").fit(rows, **ROLES)
    large = cm.CureModel("1", "z", baseline="weibull").fit(rows, **ROLES)
    assert "chi-squares" in cm.likelihood_ratio_test(small, large, rows).reference


@pytest.mark.parametrize(
    "split",
    [
        lambda model, rows, by: cm.diagnose(model, rows, by=by),
        lambda model, rows, by: cm.compare({"m": model}, rows, by=by, cv=2, n_jobs=1, **ROLES),
        lambda model, rows, by: cm.plot.kaplan_meier(model, rows, by=by, ax=Figure().subplots()),
        lambda model, rows, by: cm.plot.residuals(model, rows, against=by, ax=Figure().subplots()),
    ],
)
def test_subjects_are_not_grouped_by_a_later_value(rows, split):
    rows = rows.assign(late=rows["start"] >= 2)
    model = cm.CureModel("1", "z").fit(rows, **ROLES)
    split(model, rows, "site")
    with pytest.raises(cm.InputError, match=r"parts the rows of subject .* first value"):
        split(model, rows, "late")
