import pandas as pd
import pyreadstat
import pytest

FIT = "fit {} --time years --incidence age --latency 1 --event {}"


def cure(result):
    return next(line for line in result.output.splitlines() if line.startswith("Cure fraction"))


@pytest.mark.parametrize(
    ("codes", "labels", "typed"),
    [
        ((0, 1), {0: "Dead", 1: "Alive"}, "dead"),
        ((0, 1), {0: "Yes", 1: "No"}, "yes"),
        ((0, 1), {0: "Yes", 1: "No"}, "0"),
        ((2, 1), {1: "Alive", 2: "Dead"}, "2"),
    ],
)
def test_the_event_is_named_by_code_or_label(run, trial, codes, labels, typed):
    status = trial["relapse"].map(dict(zip((1, 0), codes, strict=True)))
    frame = pd.DataFrame({"years": trial["years"], "age": trial["age"], "status": status})
    pyreadstat.write_sav(frame, "trial.sav", variable_value_labels={"status": labels})
    line = FIT.format("trial.sav", "status")
    assert "--event-value" in run(line, 2).output
    right = run(FIT.format("trial.csv", "relapse"))
    assert cure(run(f"{line} --event-value {typed}")) == cure(right)


def test_a_far_value_is_named_and_can_be_trusted(run, trial):
    trial.loc[1, "age"] = 9999  # a censored row
    trial.to_csv("odd.csv", index=False)
    line = FIT.format("odd.csv", "relapse")
    message = " ".join(run(line, 2).output.split())
    assert "row 2: 9999 is far" in message and "--trust age" in message
    assert cure(run(f"{line} --trust AGE"))


def test_analyze_takes_the_rounding(run, trial):
    trial.assign(years=trial["years"].round()).to_csv("whole.csv", index=False)
    line = "analyze whole.csv --time years --event relapse --baseline weibull --jobs 1"
    shown = " ".join(run(f"{line} --rounding nearest").output.split())
    assert "between 1.5 and 2.5" in shown
