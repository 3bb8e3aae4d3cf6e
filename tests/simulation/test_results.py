import numpy as np
import pandas as pd
import pytest

from curemix.workflows.study import MEASURES, Study, published


def made_up(errors):
    """A study in which every measure of a cell takes the given values."""
    rows = [
        {"scenario": scenario, "n": n, "model": model, "replicate": replicate}
        | dict.fromkeys(MEASURES, value)
        | {"tail": "zero", "converged": value != 0.5, "failure": None}
        for (scenario, n, model), values in errors.items()
        for replicate, value in enumerate(values)
    ]
    return Study(pd.DataFrame(rows), 0, "likelihood", "auto")


STUDY = made_up(
    {
        ("2", 900, "logit"): [0.2, 0.2],
        ("2", 900, "auto"): [0.003, 0.0032],
        ("1", 300, "logit"): [0.01, 0.03],
        ("1", 300, "auto"): [0.023, 0.023],
        ("weak", 300, "logit"): [0.1, 0.5],
        ("weak", 300, "auto"): [0.1, 0.1],
        ("3-aft", 900, "logit"): [0.167, 0.167],
        ("3-aft", 900, "auto"): [0.04175, 0.04175],
    }
)


def test_the_published_figures():
    paper = published()
    assert len(paper) == (4 * 2 + 3) * 7
    best = paper.mse_pi.groupby(["scenario", "n"]).min()
    assert list(best[["1", "2", "3", "4"]]) == [
        *(0.023, 0.018, 0.038, 0.031),
        *(0.108, 0.107, 0.106, 0.093),
    ]
    forest = [0.237, 0.102, 0.133, 0.032, 0.178, 0.090, 0.920, 0.817, 355.023]
    assert list(paper.loc["4", 900, "forest"]) == forest


def test_tables_hold_means_their_errors_and_the_papers_figures():
    assert list(STUDY.table(1).loc[("1", 300, "logit"), "mse_pi"]) == pytest.approx(
        [0.02, 0.01, 0.023]
    )
    assert list(STUDY.table(2).index.unique("scenario")) == ["2", "1", "weak"]
    assert list(STUDY.table(5).index.unique("scenario")) == ["3-aft"]
    assert STUDY.table(3).loc[("2", 900, "logit"), ("test_auc", "paper")] == 0.554
    assert STUDY.table("test").xs("paper", axis=1, level=1).isna().all(axis=None)


def test_a_slow_first_fit_does_not_move_the_time():
    seconds = np.random.default_rng(0).normal(1, 0.1, 2_500)
    seconds[0] = 1000
    ours, se, _ = made_up({("1", 300, "logit"): seconds}).table(4).iloc[0]
    assert ours == pytest.approx(1, abs=0.01)
    assert se == pytest.approx(0.1 * np.sqrt(np.pi / 2 / 2_500), rel=0.3)


def test_the_headline():
    assert STUDY.headline()["auto"].to_dict() == pytest.approx(
        {
            "scenario 1, n = 300": 1,
            "scenario 2, n = 900": 10,
            "geometric mean": np.sqrt(10),
            "scenario 3-aft, n = 900": 2,
            "geometric mean, AFT": 2,
        }
    )
    assert STUDY.headline("mse_survival").loc["scenario 1, n = 300", "logit"] == pytest.approx(0.55)


def test_every_view_shows_the_figures_and_the_unconverged():
    for shown in (repr(STUDY), str(STUDY.tables()), STUDY.to_markdown(), STUDY._repr_html_()):
        assert "0.020±0.010 (0.023)" in shown
        assert "3.16" in shown
        assert "1 of 8 fits of logit did not converge" in shown
    assert "| MSE π | 2 | 900 | 0.200±0.000 (0.133) | 0.0031±0.0001 |" in STUDY.to_markdown()


def test_a_users_names_stay_text():
    own = made_up({("<b>a|b", 300, "*mine*"): [0.1]})
    assert own.headline().empty
    assert r"&lt;b&gt;a\|b" in own.to_markdown()
    assert r"\*mine\*" in own.to_markdown()
    assert "<b>" not in own._repr_html_()
