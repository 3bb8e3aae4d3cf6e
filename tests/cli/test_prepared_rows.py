import numpy as np
import pandas as pd

OPTIONS = "--time years --event relapse --missing impute --min-frequency 10"


def test_gaps_and_new_levels_are_scored_into_parquet(run, trial):
    gappy = trial.assign(age=trial["age"].mask(trial.index % 4 == 0))
    gappy.to_csv("gappy.csv", index=False)
    gappy.assign(treatment=gappy["treatment"].mask(gappy.index == 2, "new")).to_csv(
        "new.csv", index=False
    )
    fitted = run(f"fit gappy.csv {OPTIONS} --incidence 'age + treatment' -o m.curemix")
    assert "missing(age)" in fitted.output
    said = " ".join(run("predict m.curemix new.csv --times 2 -o p.parquet").output.split())
    assert "filled, in 50 of 200 rows" in said
    assert "pooled, in 1 of 200 rows. The first is row 3." in said
    run("predict m.curemix new.csv --times 2 -o p.csv")
    table = pd.read_parquet("p.parquet")
    assert table["id"].tolist() == trial["id"].tolist()
    assert np.allclose(table.iloc[:, 1:], pd.read_csv("p.csv").iloc[:, 1:])
    found = run(f"analyze gappy.csv {OPTIONS} --covariates age --learners logit --jobs 1")
    assert "Imputed: age" in found.output
    refused = run("fit gappy.csv --time years --event relapse --incidence age", code=2)
    assert "--missing impute" in " ".join(refused.output.split())
