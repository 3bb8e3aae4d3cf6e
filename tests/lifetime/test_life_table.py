import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.cli.options import LifeTableOptions
from curemix.cli.terminal import for_command

US = cm.datasets.load_us_rates().query("1980 <= year <= 1990")
PEOPLE = pd.DataFrame({"age": [50.3, 84.0], "sex": ["F", "Male"], "dx": [1983.6, 1989.0]})
TIMES = [0, 0.5, 3.2, 40]


def expected(rates, **options):
    matched = cm.LifeTable(rates, **options).match(age="age", sex="sex", year="dx")
    return matched.expected_survival(PEOPLE, TIMES).to_numpy()


def test_survival_and_hazard_follow_birthdays_and_new_years():
    matched = cm.LifeTable(US).match(age="age", sex="sex", year="dx", unit="months", smr=1.5)
    rates, middles = US.set_index(["sex", "year", "age"])["hazard"], np.arange(0.05, 40, 0.1)
    for k, sex in enumerate(["female", "male"]):
        age, _, year = PEOPLE.iloc[k]
        path = rates[[(sex, min(int(year + t), 1990), min(int(age + t), 109)) for t in middles]]
        hazard = matched.expected_hazard(PEOPLE, 12 * middles).iloc[k]
        assert np.allclose(hazard, 1.5 * path / 12, rtol=1e-12)
        survival = matched.expected_survival(PEOPLE, 12 * (middles + 0.05)).iloc[k]
        assert np.allclose(np.log(survival), -0.15 * np.cumsum(path), rtol=1e-9)


def test_survexp(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    case = next(one for one in cases if one["id"] == "survexp_dk")
    matched = cm.LifeTable(shared / "dk_rates.csv").match(age="age", sex="sex", year="dx")
    subjects = pd.DataFrame(case["subjects"])
    for dates in (subjects["dx"], pd.to_datetime(subjects["dx"])):
        found = matched.expected_survival(subjects.assign(dx=dates), case["years"])
        assert np.allclose(found, case["expected_survival"], rtol=0, atol=2e-5)


def test_a_mix_of_sexes_averages_survival_and_drifts():
    table, at = cm.LifeTable(US), np.array([10.5, 30.5])
    men, women, mix = (
        table.match(age=57, sex={"male": share, "female": 1 - share}, year=1985)
        for share in (1, 0, 0.8)
    )

    def alive(one, times):
        return one.expected_survival(PEOPLE, times).to_numpy()

    assert np.allclose(alive(mix, at), 0.8 * alive(men, at) + 0.2 * alive(women, at))
    slope = np.log(alive(mix, at - 1e-4) / alive(mix, at + 1e-4)) / 2e-4
    assert np.allclose(mix.expected_hazard(PEOPLE, at), slope)


def test_every_layout_gives_the_same_table():
    def wide(key, rates=US):
        others = [name for name in ("year", "age", "sex") if name != key]
        return rates.pivot_table("hazard", others, key)

    truth, chances = expected(US), US.assign(hazard=-np.expm1(-US["hazard"]))
    assert np.allclose(expected(chances.rename(columns={"hazard": "qx"})), truth)
    assert np.allclose(expected(wide("sex", chances).add_suffix("_qx")), truth)
    for key in ("sex", "year", "age"):
        assert np.allclose(expected(wide(key), values="hazard"), truth)
        assert np.allclose(expected(wide(key, chances).reset_index(), values="qx"), truth)

    assert np.allclose(expected(wide("sex").add_suffix(" death rate")), truth)
    assert np.allclose(expected(US.assign(total=1, m=0)), truth)


def database_file(folder, title, rates=US):
    """As the Human Mortality Database writes it."""
    wide = rates.pivot_table("hazard", ["year", "age"], "sex", dropna=False).eval("total = male")
    wide = wide.reset_index().rename(columns=str.title).rename_axis(columns=None)
    oldest = wide[wide["Age"] == 109].assign(Age="110+", Female=np.nan, Male=0.0, Total=np.nan)
    text = pd.concat([wide, oldest]).to_string(index=False, float_format=str, na_rep=".")
    top = f"U.S.A., {title}, \tLast modified: 01 Jan 2020;  Methods Protocol: v6 (2017)\n\n"
    (folder / "table.txt").write_text(top + text)
    return folder / "table.txt"


@pytest.mark.filterwarnings("ignore:Left out as not data")
def test_only_its_title_says_what_a_database_file_holds(tmp_path):
    assert np.allclose(expected(database_file(tmp_path, "Death rates (period 1x1)")), expected(US))
    chances = US.assign(hazard=-np.expm1(-US["hazard"]))
    path = database_file(tmp_path, "Probabilities of death", chances)
    for given in (path, cm.read_table(path)):
        with pytest.raises(cm.InputError, match="values='qx'"):
            cm.LifeTable(given)
        assert np.allclose(expected(given, values="qx"), expected(US))
    with pytest.raises(cm.InputError, match="Use the period table"):
        cm.LifeTable(database_file(tmp_path, "Death rates (cohort 1x1)"))


@pytest.mark.filterwarnings("ignore:Left out as not data")
def test_early_years_with_few_people_or_no_records_do_no_harm(tmp_path):
    thin = US["hazard"].mask(US.eval("year < 1983 and age >= 99"), 0)
    thin = thin.mask(US.eval("year < 1983 and age > 99 or year == 1981"))
    path = database_file(tmp_path, "Death rates (period 1x1)", US.assign(hazard=thin))
    with pytest.warns(cm.CuremixWarning, match="no rates for 1981, so it is used from 1982"):
        assert np.allclose(expected(path), expected(US))
    with pytest.warns(cm.CuremixWarning, match="stop rising at age 84"):
        cm.LifeTable(US.assign(hazard=US["hazard"].where(US["age"] < 85, 0)))


def expectancy(matched):
    times = np.linspace(0, 60, 6001)
    return np.trapezoid(matched.expected_survival({"anyone": 1}, times).iloc[0], times)


@pytest.mark.filterwarnings("ignore:Left out as not data")
def test_publishers_tables_give_their_own_life_expectancy(shared):
    with pytest.raises(cm.InputError, match=r"'2017-2019'.*sheet="):
        cm.LifeTable(shared / "life_tables/ons_uk.xlsx")
    table = cm.LifeTable(shared / "life_tables/ons_uk.xlsx", sheet="2017-2019")
    found = [expectancy(table.match(age=70, sex=sex)) for sex in ("male", "female")]
    assert found == pytest.approx([14.99, 17.02], abs=0.02)
    path = shared / "life_tables/ssa_males.csv"
    stated = pd.read_csv(path, skiprows=4).query("Year == 2017 and x == 70")["e(x)"].item()
    assert expectancy(cm.LifeTable(path).match(age=70, year=2017)) == pytest.approx(
        stated, abs=0.02
    )


@pytest.mark.parametrize(
    "header",
    ["Age,Males,,,,Females,,\nx,mx,qx,lx,,mx,qx,lx", "Men,,,,Women,,,\nage,mx,qx,lx,age,mx,qx,lx"],
)
def test_the_sexes_may_stand_side_by_side_under_their_names(header, tmp_path):
    year = US.query("year == 1985").drop(columns="year")
    lines = [
        f"{age},{men},0.5,9,{age if 'age' in header else ''},{women},0.5,9"
        for age, women, men in year.pivot_table("hazard", "age", "sex").itertuples()
    ]
    (tmp_path / "both.csv").write_text("\n".join([header, *lines]))
    assert cm.LifeTable(tmp_path / "both.csv").rates == cm.LifeTable(year).rates


def test_a_commutation_column_is_no_rate():
    table = US.assign(**{"q(x)": -np.expm1(-US["hazard"]), "M(x)": 19_000 - 170 * US["age"]})
    assert np.allclose(expected(table.drop(columns="hazard")), expected(US))


def test_one_sex_may_be_named_for_everyone():
    named, shares = (
        cm.LifeTable(US).match(age=60, sex=one, year=1985) for one in ("Men", {"male": 1})
    )
    assert named.expected_survival(PEOPLE, 20).equals(shares.expected_survival(PEOPLE, 20))
    assert (named.unit, str(named)) == (None, str(shares))
    with pytest.raises(cm.InputError, match="could mean everyone, or the column"):
        named.expected_survival(PEOPLE.assign(men=[0, 1]), 20)


def test_the_command_names_the_life_table_s_own_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "tables.xlsx") as book:
        for name, rates in US.groupby("year"):
            rates.pivot_table("hazard", "age", "sex").to_excel(book, sheet_name=str(name))
    options = LifeTableOptions(str(path), age="60", sex="male")
    for change, advice in (({}, "sheet"), ({"life_table_sheet": "1985"}, "values qx")):
        with pytest.raises(cm.InputError) as error:
            replace(options, **change).matched(PEOPLE, "years")
        assert f"--life-table-{advice}" in for_command(str(error.value))
    options = replace(options, life_table_sheet="1985", life_table_values="hazard")
    wanted = cm.LifeTable(US.query("year == 1985")).match(age=60, sex="male")
    assert expectancy(options.matched(PEOPLE, "years")) == pytest.approx(expectancy(wanted))


def test_a_band_shares_its_probability_among_its_years():
    with pytest.warns(cm.CuremixWarning, match="stop rising at age 84"):
        table = cm.LifeTable({"age": ["0-79", "80-84", "85+"], "qx": [0.5, 0.3, 1.0]})
    found = table.match(age=0).expected_survival(PEOPLE, [80, 85, 90]).iloc[0]
    assert np.allclose(found, [0.5, 0.35, 0.245])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "ages",
    [
        ["<1", "1-59", "60-84", "85+"],
        ["<1 year", "1-59 years", "60-84 years", "85+ years"],
        ["Under 1", "1 to 59", "60 to 84", "85 years and over"],
        ["0–1", "1–60", "60–85", "85 and older"],
    ],
)
def test_bands_as_statistical_offices_write_them(ages):
    table = cm.LifeTable({"Age (years)": ages, "nMx": [0.01, 0.002, 0.03, 0.2]})
    found = table.match(age=0).expected_survival(PEOPLE, [1, 60, 85, 90]).iloc[0]
    assert np.allclose(-np.log(found), np.cumsum([0.01, 59 * 0.002, 25 * 0.03, 5 * 0.2]))


def test_an_old_age_at_which_nobody_was_seen_takes_the_rate_before():
    holed = US.assign(hazard=US["hazard"].mask(US["age"] == 105))
    hazards = cm.LifeTable(holed).rates.hazards
    assert (hazards[..., 105] == hazards[..., 104]).all()
    assert (hazards[..., 106:] == cm.LifeTable(US).rates.hazards[..., 106:]).all()


def test_a_sex_that_the_table_cannot_use_is_mentioned():
    men = cm.LifeTable(US.query("sex == 'male'").drop(columns="sex"))
    with pytest.warns(cm.CuremixWarning, match="not by sex"):
        men.match(age="age", sex="sex", year=1985)


def test_sexes_side_by_side_under_one_header_are_refused(tmp_path):
    wide = US.query("year == 1985").pivot_table("hazard", "age", "sex")
    wide.set_axis(["qx", "qx"], axis=1).to_csv(path := tmp_path / "both.csv")
    for given in (path, pd.read_csv(path)):
        with pytest.raises(cm.InputError, match="qx"):
            cm.LifeTable(given)


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        (US.query("age != 63"), "gap: no rate for sex female, year 1980, age 63"),
        (US.query("year != 1984"), "gap: no rate for sex female, year 1984"),
        (US.drop(columns="sex"), "more than one rate for year 1980, age 0"),
        (US.assign(age=US["age"] * 365), "'age' should hold whole years"),
        (US.assign(hazard=US["hazard"] / 365.25), "multiply a daily rate"),
        (US.assign(hazard=US["hazard"] / 12), "a monthly one by 12"),
        (US.query("age < 80").eval("hazard = 100 * hazard"), "divide per cent by 100"),
        (US.assign(qx=np.exp(-US["hazard"])).drop(columns="hazard"), "not of survival"),
        (US.assign(hazard=US["hazard"].where(US["age"] < 75, 0)), "would never die"),
        (US.assign(hazard=US["hazard"] * 1e5), "per 100,000"),
        (US.rename(columns={"hazard": "qx"}).assign(qx=1.5), "not a probability"),
        (US.pivot_table("hazard", ["year", "age"], "sex").clip(0, 0.9), "values='qx'"),
        (US.drop(columns="hazard"), "needs the columns age, and hazard"),
    ],
)
def test_a_faulty_table_is_named(rates, message):
    with pytest.raises(cm.InputError, match=message):
        cm.LifeTable(rates)


@pytest.mark.parametrize(
    ("change", "match", "message"),
    [
        ({"sex": [1, 2]}, {}, "'female', 'male'.*row 0 has '1'"),
        ({"age": [18_000, 30_000]}, {}, "'18000', which is no age in years"),
        ({"dx": [1970, 1985]}, {}, "before the life table's first year, 1980"),
        ({"dx": ["03/04/1985", "1985-04-03"]}, {}, "row 0 has '03/04/1985'"),
        ({}, {"year": None}, "give year="),
        ({}, {"sex": None}, "give sex="),
        ({}, {"sex": {"male": 80, "female": 20}}, "add up to 1"),
        ({}, {"sex": {"other": 1}}, "no sex 'other'"),
        ({}, {"age": "agee"}, "Did you mean 'age'"),
        ({}, {"unit": "year"}, "Did you mean 'years'"),
        ({}, {"smr": 0}, "above 0"),
    ],
)
def test_a_faulty_match_is_named(change, match, message):
    match = {"age": "age", "sex": "sex", "year": "dx", **match}
    with pytest.raises(cm.InputError, match=message):
        cm.LifeTable(US).match(**match).expected_survival(PEOPLE.assign(**change), 1)


def test_the_shipped_data_are_those_of_r(shared):
    both = cm.datasets.load_us_rates().merge(
        pd.read_csv(shared / "us_rates.csv"), on=["age", "sex", "year"]
    )
    assert len(both) == 7700
    assert np.allclose(both["hazard_x"], both["hazard_y"], rtol=1e-5, atol=0)
    ours, theirs = cm.datasets.load_colon_deaths(), pd.read_csv(shared / "colon_deaths.csv")
    assert np.allclose(ours["years"] * 365.25, theirs["days"])
    assert (ours[["age", "died"]] == theirs[["age", "died"]]).all(axis=None)
