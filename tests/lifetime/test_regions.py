"""Life tables that are divided by region, and mortality ratios from a column."""

import numpy as np
import pandas as pd
import pytest

import curemix as cm

PATIENTS, RATES = cm.datasets.make_registry(60_000)
COLON = PATIENTS.query("site == 'colon'")
COLON = COLON.assign(ratio=COLON["region"].map({"north": 1.3, "south": 0.7}))
MATCH = {"age": "age", "sex": "sex", "year": "diagnosed"}
NATIONAL = cm.LifeTable(cm.datasets.load_us_rates().query("1990 <= year < 2005"))
REGIONAL = cm.LifeTable(RATES).match(**MATCH, on=["region"])
RATIOS = NATIONAL.match(**MATCH, smr="ratio")
BOTH = COLON.drop_duplicates("region").sort_values("region")


def fit(background):
    model = cm.CureModel("region", "1", baseline="weibull")
    return model.fit(COLON, time="years", event="died", background=background)


@pytest.mark.parametrize("background", [REGIONAL, RATIOS], ids=["on", "smr"])
def test_each_region_is_set_against_its_own_rates(background, tmp_path):
    model = fit(background)
    assert model.predict_cure(BOTH).tolist() == pytest.approx([0.44, 0.44], abs=0.015)
    model.save(tmp_path / "model.curemix")
    model = cm.load(tmp_path / "model.curemix")
    times = np.arange(0.05, 40, 0.1)
    expected = NATIONAL.match(**MATCH).expected_survival(BOTH, times).pow([1.3, 0.7], axis=0)
    alive = expected.to_numpy() * model.predict_survival(BOTH, times, relative=True).to_numpy()
    assert model.predict_survival(BOTH, times).to_numpy() == pytest.approx(alive)
    years = cm.life_years(model, BOTH, horizon=40, discount=0).estimates["estimate"].iloc[0]
    assert years == pytest.approx(0.1 * alive.sum(axis=1).mean(), rel=0.002)
    gap = BOTH.assign(**{background.columns[-1]: BOTH[background.columns[-1]].shift()})
    assert background.expected_survival(gap, 5)[5].isna().tolist() == [True, False]


def test_the_national_table_finds_a_difference_that_is_not_there():
    north, south = fit(NATIONAL.match(**MATCH)).predict_cure(BOTH)
    assert south - north > 0.03


def test_a_wide_file_divided_by_two_columns(tmp_path):
    wide = RATES.pivot(
        index=["region", "year", "age"], columns="sex", values="hazard"
    ).reset_index()
    doubled = wide.assign(male=2 * wide["male"], female=2 * wide["female"], Quintile=5)
    pd.concat([doubled, wide.assign(Quintile=1)]).to_csv(tmp_path / "rates.csv", index=False)
    table = cm.LifeTable(tmp_path / "rates.csv", "hazard")
    mixed = {**MATCH, "sex": {"male": 0.5, "female": 0.5}}
    rows = BOTH.assign(quintile=[1.0, 5.0], region=["NORTH", " south"], ratio=[1.3, 1.4])
    found = table.match(**mixed, on=["region", "quintile"]).expected_survival(rows, [3, 20])
    expected = NATIONAL.match(**mixed, smr="ratio").expected_survival(rows, [3, 20])
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize(
    ("rates", "options", "change", "message"),
    [
        (RATES, {}, {}, "say with on= what else divides it"),
        (RATES, {"on": "area"}, {}, "In the life table: There is no column 'area'"),
        (RATES, {"on": "region"}, {"region": "east"}, "'region'.*'north', 'south'.*has 'east'"),
        (RATES.query("region == 'north' or year > 1990"), {"on": "region"}, {}, "population south"),
        (RATES.drop(index=50), {"on": "region"}, {}, "no rate for population north"),
        (RATES.assign(region=RATES["region"][1:]), {"on": "region"}, {}, "a label in every row"),
        (RATES, {"on": "region", "smr": "ratio"}, {"ratio": 0}, "ratios above 0, but row"),
    ],
)
def test_mistakes_are_named(rates, options, change, message):
    with pytest.raises(cm.InputError, match=message):
        cm.LifeTable(rates).match(**MATCH, **options).expected_survival(BOTH.assign(**change), 1)
