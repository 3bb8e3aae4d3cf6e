"""The log score of subjects whose covariates change."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.likelihood.log_score import cell_scores, path_scores
from curemix.models.prediction import fitted_of

ROLES = {"subject": "id", "entry": "start", "time": "stop", "event": "event"}


def monthly(count, effect, months=40, rate=0.1):
    """A covariate that is drawn afresh each month, and a constant hazard among the uncured."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(count, months))
    rates = rate * np.exp(effect * z)
    left = rng.exponential(size=(count, 1)) - rates.cumsum(axis=1) + rates
    ended = np.where(rng.random(count) < 0.6, np.clip(left / rates, 0, 1).sum(axis=1), months)
    who, start = np.nonzero(np.arange(months) < ended[:, None])
    stop = np.minimum(start + 1, ended[who])
    event = (stop == ended[who]) & (stop < months)
    return pd.DataFrame(
        {"id": who, "start": start, "stop": stop, "event": event, "z": z[who, start]}
    )


@pytest.mark.parametrize("options", [{}, {"baseline": "weibull"}, {"structure": "promotion"}])
@pytest.mark.parametrize("whole_months", [False, True])
def test_rows_that_change_nothing_score_as_one(options, whole_months):
    rows = monthly(150, 0.5)
    if whole_months:
        rows["stop"] = np.ceil(rows["stop"])
    model = fitted_of(cm.CureModel("1", "z", **options).fit(rows, **ROLES))
    sample, curves = model.sample(rows), model.curves
    changing = model.encoder.encode(sample.frame, sample.history)
    held = changing.latency[changing.episodes.spans.subject]
    steady = replace(changing, episodes=replace(changing.episodes, latency=held))
    cells, outcome = model.data.cells, sample.outcome
    plain = cell_scores(curves.of(changing.last_rows).recorded_survival, cells, outcome)
    assert path_scores(curves, steady, cells, outcome, None) == pytest.approx(plain)


def test_the_true_size_of_a_changing_effect_scores_best():
    rows = monthly(1500, 0.7)
    model = cm.CureModel("1", "z", baseline="exponential").fit(rows, **ROLES)
    scores = {k: model.score(rows.assign(z=k * rows["z"])) for k in (0.85, 1.0, 1.15)}
    assert max(scores, key=scores.get) == 1.0


def test_a_changing_covariate_gains_most_of_what_its_likelihood_gains():
    rows = monthly(600, 0.7)
    models = {name: cm.CureModel("1", name, baseline="exponential") for name in ("z", "1")}
    fits = {name: cm.CureModel(**m.get_params()).fit(rows, **ROLES) for name, m in models.items()}
    gain = (fits["z"].log_likelihood_ - fits["1"].log_likelihood_) / 600
    assert 0.8 * gain < fits["z"].score(rows) - fits["1"].score(rows) < gain
    table = cm.compare(models, rows, cv=2, n_jobs=1, **ROLES)["log_score"]
    assert 0.7 * gain < table["z"] - table["1"] < gain


def test_competing_events_on_paths_are_compared_by_likelihood():
    rows = monthly(200, 0.7)
    rows["event"] = np.where(rows["event"], np.where(rows["id"] % 3, "default", "prepaid"), "open")
    models = {
        name: cm.CompetingEvents(
            {event: cm.CureModel("1", name, baseline="weibull") for event in ("default", "prepaid")}
        )
        for name in ("z", "1")
    }
    result = cm.compare(models, rows, test=rows, n_jobs=1, censored="open", **ROLES)
    assert "log-likelihood" in result.description
    for name, both in result.models.items():
        total = sum(one.log_likelihood_ for one in both.models_.values())
        assert result.loc[name, "log_score"] == pytest.approx(total / 200)
    with pytest.raises(cm.InputError, match=r"cm\.compare"):
        result.models["z"].score(rows)
    with pytest.raises(cm.InputError, match=r"models_\['default'\]"):
        cm.permutation_importance(result.models["z"], rows)
