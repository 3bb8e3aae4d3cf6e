import numpy as np
import pandas as pd
import pytest

import curemix as cm

pytestmark = pytest.mark.filterwarnings("ignore:The default load_merged_cells")

FIT = (
    "fit deaths.csv --time years --event died --incidence sex+treatment --baseline lognormal "
    "--life-table us --age age --sex sex --year 1985"
)


def test_a_fit_writes_its_workbook(run):
    deaths = cm.datasets.load_colon_deaths()
    deaths.to_csv("deaths.csv", index=False)
    grid = "--treatment Treatment --horizon 20 --cycle 5 --draws 3"
    run(f"{FIT} -o model.curemix --workbook model.xlsx {grid}")
    sheets = pd.read_excel("model.xlsx", sheet_name=None, engine="calamine")
    everyone = deaths.assign(treatment="observation")
    wanted = cm.load("model.curemix").predict_survival(everyone, [0, 5, 10, 15, 20]).mean()
    found = sheets["Survival"]["lognormal mixture: treatment = observation"]
    np.testing.assert_allclose(found, wanted)
    assert len(sheets["Draws"]) == 3
    assert "for --workbook" in run(f"{FIT} --horizon 20", 2).output


def test_a_life_table_takes_the_unit_from_the_time_columns_name(run):
    deaths = cm.datasets.load_colon_deaths()
    deaths.assign(os_months=12 * deaths["years"]).to_csv("deaths.csv", index=False)
    run(f"{FIT} -o years.curemix")
    run(f"{FIT.replace('--time years', '--time os_months')} -o months.curemix")
    wanted = cm.load("years.curemix").predict_survival(deaths[:2], 30)
    found = cm.load("months.curemix").predict_survival(deaths[:2], 360)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)
