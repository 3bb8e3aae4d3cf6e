import tomllib
from pathlib import Path

import pytest
from statsmodels.duration.survfunc import SurvfuncRight

from curemix.datasets import load_colon


def test_colon_has_the_patients_of_the_source():
    colon = load_colon()
    assert list(colon.id) == list(range(1, 930))
    arms = colon.groupby("treatment", observed=True).relapse.agg(["size", "sum"])
    assert list(arms.itertuples()) == [
        ("observation", 315, 177),
        ("levamisole", 310, 172),
        ("levamisole+5FU", 304, 119),
    ]
    missing = colon.isna().sum()
    assert missing[missing > 0].to_dict() == {"nodes": 18, "differentiation": 23}


def test_the_package_states_and_ships_the_trials_licence():
    root = Path(__file__).parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    texts = [(root / name).read_text(encoding="utf-8") for name in project["license-files"]]
    assert "LGPL-2.0-or-later" in project["license"]
    assert any("GNU LIBRARY GENERAL PUBLIC LICENSE" in text for text in texts)
    # xgboost-cpu installs into the same folder as a user's own xgboost.
    assert not [name for name in project["dependencies"] if "xgboost-cpu" in name]


def test_colon_levels_off_within_nine_years():
    colon = load_colon()
    assert colon.years.max() == pytest.approx(3329 / 365.25)
    assert SurvfuncRight(colon.years, colon.relapse).surv_prob[-1] == pytest.approx(0.48, abs=0.005)
