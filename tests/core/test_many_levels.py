"""A category of many levels takes sparse products and another optimiser, to the same answer."""

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.fitting import search, surface
from curemix.fitting import surface as sparse_design

pytestmark = pytest.mark.filterwarnings("ignore:The fit lies on a boundary")


def dealers(levels, rows, end=8.0):
    rng = np.random.default_rng(3)
    dealer, x = rng.integers(levels, size=rows), rng.normal(size=rows)
    time = rng.weibull(1.3, rows) * np.exp(0.3 * x + rng.normal(0, 0.2, levels)[dealer])
    time[rng.logistic(size=rows) > 0.7 * x + rng.normal(0, 0.4, levels)[dealer]] = np.inf
    seen = np.minimum(time, rng.uniform(0, end, rows))
    columns = {"dealer": dealer, "x": x, "time": seen, "event": seen == time}
    return pd.DataFrame(columns).assign(share=rng.uniform(0.5, 2, rows))


def test_sparse_products_are_the_dense_ones():
    rng = np.random.default_rng(0)
    columns = np.column_stack([np.eye(30)[rng.integers(30, size=200)], rng.normal(size=200)])
    columns = (columns - columns.mean(axis=0)) / 0.2
    design, weights = sparse_design.SparseDesign.of(columns, constant=True), rng.normal(size=200)
    dense = np.vstack([np.ones(200), columns.T])
    assert design.entries.nnz <= 400
    assert np.allclose(design.dense(), dense)
    assert np.allclose(design.combine(weights[:32]), weights[:32] @ dense)
    assert np.allclose(design.gram(weights, design), dense * weights @ dense.T)


@pytest.mark.parametrize(
    ("options", "roles"),
    [
        ({}, {}),
        ({"ties": "breslow", "latency": "1"}, {"sampling_weights": "share"}),
        ({"baseline": "weibull"}, {}),
        ({"baseline": "spline", "latency": "x"}, {}),  # its cure fraction is held
    ],
)
def test_estimates_and_errors_are_those_of_the_dense_fit(monkeypatch, options, roles):
    data, formula = dealers(12, 1500), "C(dealer) + x"
    model = cm.CureModel(**{"incidence": formula, "latency": formula, **options})
    dense = model.fit(data, time="time", event="event", **roles).coefficients_
    for module in (surface, search):
        monkeypatch.setattr(module, "is_sparse", lambda *_: True)
    found = model.fit(data, time="time", event="event", **roles).coefficients_
    assert model.converged_
    assert np.allclose(found[["estimate", "se"]], dense[["estimate", "se"]], atol=1e-4)


def test_levels_with_no_events_are_on_a_boundary_and_the_rest_have_errors():
    data = dealers(150, 3000)
    data.loc[data["dealer"] > 140, "event"] = False
    model = cm.CureModel("C(dealer) + x", "C(dealer) + x").fit(data, time="time", event="event")
    table = model.coefficients_.loc["incidence"]
    assert model.converged_
    assert np.isinf(table["se"].iloc[141:150]).all()
    assert abs(table.loc["x", "estimate"] - 0.7) < 3 * table.loc["x", "se"] < 0.3
    assert len(str(model.summary()).splitlines()) < 130


def test_many_levels_are_diagnosed_without_them():
    data = dealers(150, 3000)
    model = cm.CureModel("C(dealer) + x", "C(dealer) + x").fit(data, time="time", event="event")
    found = cm.diagnose(model, data)
    bare = cm.CureModel("1", "1").fit(data, time="time", event="event")
    assert "refits have no covariates" in " ".join(found.notes)
    assert found.identified == cm.diagnose(bare, data).identified
