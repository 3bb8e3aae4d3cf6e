import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from statsmodels.duration.survfunc import SurvfuncRight

import curemix as cm

PATIENTS, RATES = cm.datasets.make_registry(3000)
PEERS = cm.LifeTable(RATES).match(age="age", sex="sex", year="diagnosed", on=["region"])
OUTCOME = {"time": "years", "event": "died", "background": PEERS}


def net(rows, times=(1, 5), **options):
    return cm.net_survival(rows, times=times, **OUTCOME | options)


def constant(rate):
    """A table with one rate, which the column ``ratio`` multiplies."""
    table = cm.LifeTable(pd.DataFrame({"age": range(111), "hazard": rate}))
    return table.match(age=60, smr="ratio")


@pytest.mark.filterwarnings("ignore:The youngest age group")
def test_relsurv(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    values = next(one for one in cases if one["id"] == "relsurv_colondc_net")["values"]
    rows = pd.read_csv(shared / "colondc.csv").rename(columns={"fuyear": "years", "status": "died"})
    rows["band"] = pd.cut(
        rows["age"], [0, 45, 55, 65, 75, 200], right=False, labels=[*values["by_age"]]
    )
    peers = cm.LifeTable(shared / "dk_rates.csv").match(age="age", sex="sex", year="dx")
    options = {"times": [1, 5, 10], "background": peers}
    parts = [net(rows.assign(all="all"), by=by, **options) for by in ("all", "stage", "band")]
    found, cases = pd.concat(parts), values | values["by_age"]
    for name in ("all", "Localised", "Regional", "Distant", *values["by_age"]):
        own, case = found.xs(name), cases[name]
        assert own["estimate"].tolist() == pytest.approx(case["net_survival_1_5_10"], abs=0.002)
        # Gamma limits are a little wider than Wald's, most of all where a few weights are large.
        ratios = (own["upper"] - own["lower"]) / 3.92 / case["se"]
        assert ratios.between(1, [1.06, 1.06, 1.15]).all()
        assert (own["n"] == case["n"]).all()
    standardised = net(rows, standard="ICSS1", **options)["estimate"].tolist()
    assert standardised == pytest.approx(values["icss1_standardised_1_5_10"], abs=0.001)


def test_with_no_censoring_it_is_the_mean_of_the_survivors_weights():
    rows = PATIENTS[PATIENTS["diagnosed"] < "1994"]
    times = np.array([0, 0.3, 2.75, 10])
    weighted = (rows[["years"]].to_numpy() > times) / PEERS.expected_survival(rows, times)
    assert net(rows, times)["estimate"].to_numpy() == pytest.approx(weighted.mean(), abs=3e-4)


def test_with_no_other_deaths_it_is_kaplan_meier_with_ties_late_entry_and_deaths_at_0():
    rows = PATIENTS.assign(years=np.floor(PATIENTS["years"]), ratio=1)
    found = net(rows, [0, 3, 8], background=constant(1e-12))
    curve = SurvfuncRight(rows["years"], rows["died"])
    assert found["estimate"].tolist() == pytest.approx(curve.surv_prob[[0, 3, 8]])
    errors = (found["upper"] - found["lower"]) / 3.92
    assert errors.tolist() == pytest.approx(curve.surv_prob_se[[0, 3, 8]], rel=0.03)
    rows = rows.assign(entry=np.arange(len(rows)) % 3 * 0.7).query("years > entry")
    curve = SurvfuncRight(rows["years"], rows["died"], entry=rows["entry"])
    found = net(rows, [1, 4], background=constant(1e-12), entry="entry")
    assert found["estimate"].tolist() == pytest.approx(curve.surv_prob[[0, 3]])


def test_it_and_its_plot_find_the_truth_when_the_frail_also_die_of_the_cancer():
    rng, n = np.random.default_rng(0), 20_000
    is_frail = np.arange(n) % 2 == 1
    rows = pd.DataFrame({"ratio": np.where(is_frail, 30.0, 1.0), "frail": is_frail})
    death = rng.exponential(1 / (0.01 * rows["ratio"] + np.where(is_frail, 0.3, 0.02)))
    end = rng.uniform(3, 12, n)
    rows = rows.assign(years=np.minimum(death, end), died=death < end)
    truth = (np.exp(-0.3 * 6) + np.exp(-0.02 * 6)) / 2
    estimate, lower, upper, _ = net(rows, 6, background=constant(0.01)).iloc[0]
    assert truth - 0.03 < lower < truth < upper < truth + 0.03
    model = cm.CureModel(None, "frail", baseline="exponential", structure="none")
    model.fit(rows, **OUTCOME | {"background": constant(0.01)})
    ax = cm.plot.kaplan_meier(model, rows, ax=Figure().add_subplot())
    seen, fitted = (np.interp(6, *line.get_data()) for line in ax.lines[:2])
    assert (seen, fitted) == (pytest.approx(estimate, abs=0.002), pytest.approx(truth, abs=0.01))
    assert ax.get_legend().get_texts()[0].get_text() == "Pohar Perme, with 95% limits"


def test_a_standard_weighs_the_age_groups():
    bands = pd.cut(PATIENTS["age"], [15, 45, 55, 65, 75, 99], right=False)
    each = net(PATIENTS.assign(band=bands), 5, by="band")["estimate"].to_numpy()
    for standard, weights in (("ICSS2", [28, 17, 21, 20, 14]), ("ICSS3", [60, 10, 10, 10, 10])):
        own = dict(zip([15, 45, 55, 65, 75], weights, strict=True))
        for given in (standard, own, pd.Series(own)[::-1]):
            found = net(PATIENTS, 5, standard=given)["estimate"].item()
            assert found == pytest.approx(np.average(each, weights=weights))


def test_a_period_is_late_entry_at_its_start_and_censoring_at_its_end():
    rows = PATIENTS.assign(diagnosed=PATIENTS["diagnosed"].dt.year + 0.25)
    start, stop = (1996 - rows["diagnosed"]).clip(lower=0), 1999 - rows["diagnosed"]
    cut = rows.assign(years=rows["years"].clip(upper=stop), entry=start)
    cut = cut.assign(died=rows["died"] & (rows["years"] < stop)).query("years > entry")
    expected = net(cut, entry="entry")
    pd.testing.assert_frame_equal(net(rows, period=(1996, 1998)), expected)


def test_weights_units_and_labels_change_nothing():
    rows = PATIENTS.assign(count=np.arange(len(PATIENTS)) % 3)
    expected = net(rows.loc[rows.index.repeat(rows["count"])]).to_numpy()
    rows = rows.assign(months=12 * rows["years"], died=rows["died"].map({True: "d", False: "a"}))
    found = net(rows, [12, 60], time="months", weights="count", event_value="d")
    assert found.to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("age >= 45", {"standard": "ICSS1"}, "no patients aged 15 to under 45"),
        ("age < 75 or years < 3", {"standard": "ICSS1"}, "aged 75 or over .* to 5 years"),
        ("years < 4.5", {}, "followed throughout to 5 years"),
        ("years > 0", {"times": np.inf}, "followed throughout"),
        ("years > 0", {"period": (2002, 2004)}, "followed throughout"),
        ("years > 0", {"period": (2020, 2024)}, "no patients"),
    ],
)
def test_what_nobody_was_followed_for_is_missing(query, options, message):
    with pytest.warns(cm.CuremixWarning, match=message):
        found = net(PATIENTS.query(query), **{"times": 5} | options)
    assert found[["estimate", "lower", "upper"]].isna().all(axis=None)


def test_no_deaths_still_leave_doubt():
    rows = pd.DataFrame({"years": [6.0] * 20, "died": False, "ratio": 1.0})
    estimate, lower, upper, _ = net(rows, 5, background=constant(0.01)).iloc[0]
    assert estimate == upper == pytest.approx(np.exp(0.05))
    assert lower == pytest.approx(estimate * 0.025 ** (1 / 20))  # Clopper and Pearson's limit


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": None}, "needs background="),
        ({"by": "sight"}, "no column 'sight'"),
        ({"standard": "icss1"}, "Did you mean 'ICSS1'"),
        ({"standard": {"young": 1}}, "by its first age"),
        ({"standard": {15: 1, 65: -1}}, "above 0"),
        ({"period": 1995}, "a first and a last year"),
        ({"period": (1995, 1990)}, "1995 or more"),
        ({"times": -1}, "0 or more"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(cm.InputError, match=message):
        net(PATIENTS, **options)
