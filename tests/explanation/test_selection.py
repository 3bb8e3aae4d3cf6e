from dataclasses import replace
from functools import partial

import pytest

import curemix as cm
from curemix.fitting.proximal_newton import Shrinkage


@pytest.mark.parametrize("tool", [cm.penalty_path, partial(cm.stability_selection, n=2)])
def test_a_fit_that_did_not_converge_is_reported(tool, monkeypatch):
    rows = cm.datasets.load_colon().head(200)
    model = cm.CureModel("age + sex", "1", baseline="weibull", penalty="lasso")
    model.fit(rows, time="years", event="relapse")
    result = tool(model, rows)
    assert result.converged and "converge" not in result

    follow = Shrinkage.follow
    monkeypatch.setattr(
        Shrinkage, "follow", lambda *args, **kw: replace(follow(*args, **kw), converged=False)
    )
    with pytest.warns(cm.CuremixWarning, match="did not converge"):
        result = tool(model, rows)
    assert not result.converged and "did not converge" in result
