import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import curemix as cm

PATIENTS, RATES = cm.datasets.make_registry(6000)
PEERS = cm.LifeTable(RATES).match(age="age", sex="sex", year="diagnosed", on=["region"])
OUTCOME = {"time": "years", "event": "died", "background": PEERS}
FLAGS = "--time years --event died --life-table rates.csv --age age --sex sex --year diagnosed"


@pytest.fixture(autouse=True)
def files(tmp_path):
    rows = PATIENTS.query("site == 'colon'").assign(ratio=1.0)
    rows.loc[rows.index[:12], "site"] = "=<b>eye"
    rows.to_csv(tmp_path / "patients.csv", index=False)
    RATES.to_csv(tmp_path / "rates.csv", index=False)


def test_the_table_finds_the_truth():
    table, cured = cm.analyze(PATIENTS, by="site", **OUTCOME).table, np.array([0.44, 0.33, 0.22])
    grid = np.arange(0.05, 90, 0.1)
    dying = 1 - np.exp(-((grid / 1.5) ** 1.2))
    lost = 0.1 * (PEERS.expected_survival(PATIENTS, grid) @ dying).groupby(PATIENTS["site"]).mean()
    truths = {
        "net_survival_5": (1 - (1 - cured) * np.interp(5, grid, dying), 0.07),
        "cure": (cured, 0.1),
        "median_uncured": (1.5 * np.log(2) ** (1 / 1.2), 0.25),
        "time_to_cure": (1.5 * np.log(19 * (1 - cured) / cured) ** (1 / 1.2), 4),
        "life_lost": ((1 - cured) * lost, 2),
    }
    for name, (truth, widest) in truths.items():
        width = table[f"{name}_upper"] - table[f"{name}_lower"]
        assert (abs(table[name] - truth) < 0.75 * width).all(), name
        assert (width < widest).all(), name
    assert table["identified"].all()
    assert table["deaths"].to_dict() == PATIENTS.groupby("site")["died"].sum().to_dict()


def test_a_group_that_fails_or_is_not_followed_long_enough_says_so():
    rows = PATIENTS.query("site != 'ovary'")
    end = rows["site"].map({"colon": 1.0, "stomach": 15.0})
    rows = rows.assign(
        years=rows["years"].clip(upper=end), died=rows["died"] & (rows["years"] < end)
    )
    rows = pd.concat([rows, rows[:40].assign(site="autopsy", years=0.0, died=True)])
    rows = pd.concat([rows, rows[:5].assign(site="testis", died=False)])
    rows["died"] = rows["died"].map({True: "dead", False: "alive"})
    with pytest.warns(cm.CuremixWarning, match="Where site is"):
        found = cm.analyze(
            rows, by="site", times=5, baseline="weibull", event_value="dead", **OUTCOME
        )
    autopsy, colon, _, testis = found.table.itertuples()
    assert found.table["identified"].tolist() == [False, False, True, False]
    assert testis.verdict.endswith("and has 0.")
    assert autopsy.verdict.startswith("No cure model.")
    assert np.isnan([autopsy.cure, colon.net_survival_5]).all()
    cell = found.sections[1].blocks[0].loc["colon", "cured"]
    assert cell.endswith(f" to {colon.cure_upper:.1%}")


def test_the_command_writes_a_page_and_a_csv_file(run):
    outputs = "-o page.html --csv table.csv --json table.json --jobs 1 --times 5"
    run(f"analyze patients.csv {FLAGS} --on Region --by Site --standard 15=1,65=3 {outputs}")
    eye, colon = pd.read_csv("table.csv").itertuples()
    assert (eye.site, eye.patients) == ("'=<b>eye", 12)
    assert "It needs 30 deaths" in eye.verdict
    rows = pd.read_csv("patients.csv").query("site == 'colon'")
    net = cm.net_survival(rows, times=5, standard={15: 0.25, 65: 0.75}, **OUTCOME)
    assert colon.net_survival_5_lower == pytest.approx(net["lower"].item())
    page = Path("page.html").read_text(encoding="utf-8")
    assert f"{colon.cure:.1%}" in page
    assert "=&lt;b&gt;eye" in page
    assert json.loads(Path("table.json").read_text())["table"][0]["cure"] is None


def test_a_saved_model_reads_regions_and_ratios_from_new_rows(run):
    model = "--incidence 1 --latency 1 --baseline weibull"
    run(f"fit patients.csv {FLAGS} --on region --smr Ratio {model} -o model.curemix")
    new = PATIENTS[:6].assign(ratio=2.0)
    new.to_csv("new.csv", index=False)
    run("predict model.curemix new.csv --times 10 -o out.csv")
    relative = cm.load("model.curemix").predict_survival(new, 10, relative=True)
    expected = relative.to_numpy() * PEERS.expected_survival(new, 10).to_numpy() ** 2
    found = pd.read_csv("out.csv").filter(like="survival").iloc[:, 0]
    assert found.tolist() == pytest.approx(expected[:, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--by site", "say with --on"),
        ("--on region --csv table.csv", "--csv is for"),
        ("--on region --standard ICSS1", "needs --by"),
        ("--on region --by site --csv rates.csv", "would overwrite the input"),
        ("--on region --by site --covariates stage", "give no covariates"),
        ("--on region --by age", "at most 100"),
    ],
)
def test_mistakes_are_named(run, flags, message):
    assert message in run(f"analyze patients.csv {FLAGS} --jobs 1 {flags}", code=2).output
