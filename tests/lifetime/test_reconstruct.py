"""Rows from a digitised curve."""

import numpy as np
import pandas as pd
import pytest

import curemix as cm

OUTCOME = {"time": "time", "event": "event"}


def survival(rows, times):
    """Kaplan–Meier, by hand."""
    rows = rows.sort_values(["time", "event"], ascending=[True, False])
    steps = np.cumprod(1 - rows["event"].to_numpy() / np.arange(len(rows), 0, -1))
    return np.append(1.0, steps)[np.searchsorted(rows["time"], times, side="right")]


def figure(n=300, dropout=300, clicks="both", every=12, noise=1.0, seed=0):
    """A trial's rows, the shuffled clicks on its curve in per cent, and its numbers at risk."""
    rng = np.random.default_rng(seed)
    times = np.where(rng.random(n) < 0.35, np.inf, 12 * rng.weibull(1.2, n))
    ends = np.minimum(rng.exponential(dropout, n), rng.uniform(45, 72, n))
    rows = pd.DataFrame({"time": np.minimum(times, ends), "event": times < ends})
    steps, end = times[times < ends], rows["time"].max()
    x = {
        "both": np.r_[0, steps - 1e-9, steps, end],
        "lower": np.r_[0, steps, end],
        "coarse": np.linspace(0, end, 20),
    }[clicks]
    points = pd.DataFrame({"time": x, "survival": 100 * survival(rows, x)})
    points += noise * rng.normal(0, [0.15, 0.3], points.shape)
    at = np.arange(0, 73, every)
    at_risk = pd.DataFrame({"time": at, "at_risk": [(rows["time"] >= t).sum() for t in at]})
    return rows, points.sample(frac=1, random_state=0), at_risk


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"n": 40},
        {"n": 2000, "clicks": "coarse"},
        {"dropout": 25},
        {"every": 36},
        {"clicks": "lower"},
    ],
    ids=str,
)
def test_noisy_clicks_give_the_true_rows_cure_fraction(kind):
    true, points, at_risk = figure(**kind)
    rows = cm.reconstruct(points, at_risk)
    assert list(rows) == ["time", "event"]
    assert [(rows["time"] >= t).sum() for t in at_risk["time"]] == at_risk["at_risk"].tolist()
    for baseline in ("cox", "weibull"):
        model = cm.CureModel("1", "1", baseline=baseline)
        found, wanted = (model.fit(one, **OUTCOME).cure_fraction_ for one in (rows, true))
        assert found == pytest.approx(wanted, abs=0.01)


def test_the_size_of_a_step_tells_how_many_were_at_risk():
    # 1 of 10, and then 1 of 4: even censoring would have left 7 at risk of the second.
    points = {"time": [0, 1, 1, 4, 4, 10], "survival": [1, 1, 0.9, 0.9, 0.675, 0.675]}
    rows = cm.reconstruct(points, {"time": [0, 10], "at_risk": [10, 2]})
    assert rows.loc[rows["event"] == 1, "time"].tolist() == [1, 4]
    assert (rows["time"] >= 4).sum() == 4


def test_a_curve_clicked_once_at_each_drop_has_no_event_on_its_plateau():
    points = {"time": [0, 1, 2, 39, 44], "survival": [1, 0.975, 0.95, 0.87, 0.87]}
    rows = cm.reconstruct(points, {"time": [0, 24, 30, 36, 42], "at_risk": [40, 38, 24, 14, 4]})
    assert rows.loc[rows["event"] == 1, "time"].tolist() == [1, 2, 39]
    # Where the other drops are single, one of two events is a step too.
    points = {"time": [0, 1, 3, 4, 9, 30, 40], "survival": [100, 95, 90, 85, 80, 70, 70]}
    rows = cm.reconstruct(points, {"time": [0, 20, 35], "at_risk": [20, 16, 14]})
    assert rows.loc[rows["event"] == 1, "time"].tolist() == [1, 3, 4, 9, 30, 30]


@pytest.mark.filterwarnings("ignore:The table starts with")
@pytest.mark.parametrize(
    ("clicked", "listed"),
    [
        ("", ""),
        ("V1 V2", "V1 V2"),
        ("X Y", "t.risk n.risk"),
        ("ID V1 V2", "ID V1 V2"),
        ("ID Time Surv", "ID Time Lower Upper nrisk"),
        ("k Tk Sk", "ID trisk Lower Upper nrisk"),
    ],
)
def test_a_digitiser_s_own_files_give_the_same_rows(clicked, listed, tmp_path):
    _, points, at_risk = figure(n=60)
    tables = []
    for table, names in ((points, clicked.split()), (at_risk, listed.split())):
        time, value = table.to_numpy().T
        count = np.arange(len(table)) + 1
        columns = {3: [count, time, value], 5: [count, time, 3 * count - 2, 3 * count, value]}
        written = pd.DataFrame(np.column_stack(columns.get(len(names), [time, value])))
        written.to_csv(tmp_path / "raw.csv", header=names or False, index=False)
        tables.append(cm.read_table(tmp_path / "raw.csv"))
    pd.testing.assert_frame_equal(cm.reconstruct(*tables), cm.reconstruct(points, at_risk))


def test_a_spreadsheet_s_habits_change_nothing():
    _, points, at_risk = (table.assign(arm="a") for table in figure(n=60))
    points = points.round(2)
    typed = points.assign(survival=points["survival"].astype(str) + "%", note=None)
    typed = typed.rename(columns={"survival": "DFS"})
    typed.loc[3, "note"] = "checked"
    rows = cm.reconstruct(typed, at_risk.rename(columns=str.upper))
    pd.testing.assert_frame_equal(rows, cm.reconstruct(points, at_risk))


def test_a_first_point_that_became_the_header_is_not_lost():
    with pytest.raises(cm.InputError, match="a row of numbers names the columns"):
        cm.reconstruct({"0.4": [2, 5], "0.97": [0.9, 0.8]}, 30)


def test_unnamed_columns_in_the_other_order_are_refused():
    points = figure()[1]
    swapped = np.column_stack([points["survival"] / 100, 1.3 * points["time"].clip(0)])
    with pytest.raises(cm.InputError, match="Name the columns time and survival"):
        cm.reconstruct(swapped, 300)


def test_the_number_at_the_start_may_stand_alone():
    true, points, _ = figure()
    rows = cm.reconstruct(points.to_numpy(), 300, events=true["event"].sum())
    assert (len(rows), rows["event"].sum()) == (300, true["event"].sum())
    with pytest.raises(cm.InputError, match="the limit is 5,000,000 an arm"):
        cm.reconstruct(points, 1e8)


@pytest.mark.parametrize("every", [12, 100])
def test_a_total_of_events_is_met_or_refused(every):
    true, points, at_risk = figure(dropout=40, every=every)
    rows = cm.reconstruct(points, at_risk, events=true["event"].sum())
    assert rows["event"].sum() == true["event"].sum()
    assert np.abs(survival(rows, range(45)) - survival(true, range(45))).mean() < 0.005
    with pytest.raises(cm.InputError, match=r"no more than about \d+ events, not 250"):
        cm.reconstruct(points, at_risk, events=250)


def test_the_report_goes_with_the_rows(tmp_path):
    _, points, at_risk = figure()
    rows = cm.reconstruct(points.assign(time=points["time"] - 0.5), at_risk)
    report = rows[rows["time"] > 1].attrs["reconstruction"]
    assert report.match.iloc[0][["subjects", "at_risk_error"]].tolist() == [300, 0]
    assert 0 < report.match["rms_error"].iloc[0] < 0.004
    assert all(words in report.notes[0] for words in ("per cent", "time 0", "smoothed"))
    rows.to_parquet(tmp_path / "rows.parquet")


@pytest.mark.parametrize(
    ("points", "at_risk", "message"),
    [
        ("survival = 100 - survival", None, "cumulative incidence"),
        ("time = time / 12", None, "one unit of time"),
        (None, "time = time / 12", "one unit of time"),
        ("survival = survival * 1.5", None, "outside 0 to 100"),
        ("survival = survival * 0.7", None, "starts at 70%"),
        (
            "survival = survival + 30 * (index == 5) * (1 - 2 * (survival > 65))",
            None,
            "row 5 .* stray",
        ),
        ("survival = survival / (index != 7)", None, "row 7 has 'inf'"),
        (None, "at_risk = at_risk + 100 * (time == 36)", "row 3 .* cannot rise"),
        (None, "at_risk = 300 - time", "of 300 at risk there cannot be 288 left"),
        (None, "at_risk = at_risk / 300", "whole number"),
        (None, "time = time + 12", "start at time 0"),
        (None, "at_risk = at_risk * (time < 30)", "nobody is at risk at time 36"),
    ],
)
def test_what_cannot_be_a_survival_curve_is_named(points, at_risk, message):
    tables = zip(figure()[1:], (points, at_risk), strict=True)
    with pytest.raises(cm.InputError, match=message):
        cm.reconstruct(*(table.eval(change) if change else table for table, change in tables))


def test_units_and_arms_must_agree():
    _, points, at_risk = figure()
    with pytest.raises(cm.InputError, match="in months and the numbers at risk in weeks"):
        cm.reconstruct(
            points.rename(columns={"time": "months"}), at_risk.rename(columns={"time": "weeks"})
        )
    with pytest.raises(cm.InputError, match="'a', 'b' in only one of the tables"):
        cm.reconstruct(points.assign(arm="a"), at_risk.assign(arm="b"))


def test_a_published_figure(shared):
    tables = (pd.read_csv(shared / f"digitised_{name}.csv") for name in ("curve", "at_risk"))
    rows = cm.reconstruct(*tables)
    assert rows["arm"].value_counts().tolist() == [213, 211]
    model = cm.CureModel(latency="arm", structure="none").fit(rows, time="months", event="event")
    # Guyot's own algorithm gives 0.72 from these points, and the paper has 0.68.
    assert np.exp(model.coefficients_["estimate"].iloc[0]) == pytest.approx(0.72, abs=0.01)
