import json
import shlex
import subprocess
import sys
from dataclasses import fields
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command

import curemix as cm
from curemix.cli.app import app


def test_json_alone_goes_to_standard_output_with_a_command_that_repeats(run, trial):
    trial.rename(columns={"age": "age, $(years)"}).to_csv("my trial.csv", index=False)
    words = ["analyze", "my trial.csv", "--json", "--time", "Years", "--event", "relapse"]
    words += ["--covariates", '"age, $(years)",TREATMENT', "--learners", "logit", "--jobs", "1"]
    found = json.loads(run(shlex.join(words)).stdout)
    assert shlex.split(found["command"]) == ["curemix", *words]
    assert found["data"]["covariates"] == ["age, $(years)", "treatment"]
    assert found["data"]["events"] == trial["relapse"].sum()


def test_the_demo_credits_its_data_and_writes_its_files(run):
    text = run("demo --learners logit --jobs 1 --json demo.json").stdout
    assert "Therneau" in text
    assert text.index("is identified") < text.index("levamisole+5FU  ") < text.index("18 rows")
    assert len(text.splitlines()) < 50 and "Checks" not in text
    assert max(map(len, text.splitlines())) <= 100
    assert "is identified" in Path("curemix-demo.html").read_text(encoding="utf-8")
    cure = json.loads(Path("demo.json").read_text())["cure"]
    assert cure["fraction"] == pytest.approx(0.46, abs=0.01)


def test_full_prints_every_section(run, trial):
    line = "analyze trial.csv --time years --event relapse --covariates age --learners logit"
    text = run(f"{line} --cv 2 --jobs 1 --full").stdout
    assert text.index("The answer") < text.index("Models compared") < text.index("Checks")


def test_simulate_gives_the_librarys_rows(run):
    found = pd.read_csv(StringIO(run("simulate --scenario 3 -n 20 --seed 4").stdout))
    pd.testing.assert_frame_equal(found, cm.simulate(3, 20, 4))


def test_simulate_draws_a_users_own_trial(run):
    line = "simulate --cure 0.3 --treated-cure 0.5 --median 2 --weibull-shape 2 -n 8000"
    rows = pd.read_csv(StringIO(run(f"{line} --accrual 1 --follow-up 20").stdout))
    assert rows.groupby("treatment")["event"].mean().tolist() == pytest.approx([0.7, 0.5], abs=0.03)
    assert rows["time"][rows["event"] == 1].median() == pytest.approx(2, abs=0.06)
    assert rows["time"][rows["event"] == 0].between(20, 21).all()


def test_a_study_resumes_from_its_checkpoint(run):
    line = "study --scenarios 1 --sizes 300 --models logit --jobs 1 --checkpoint c"
    run(f"{line} --replicates 1 -o first.csv")
    assert "Table 1" in run(f"{line} --replicates 2 -o second.csv").stdout
    # Even the seconds agree, so the first fit was not run again.
    assert Path("second.csv").read_text().startswith(Path("first.csv").read_text())
    assert "\n| " in run(f"{line} --replicates 2 --markdown").stdout


@pytest.mark.parametrize("option", fields(cm.CureModel), ids=lambda option: option.name)
def test_every_option_of_the_model_is_a_flag_of_fit(option):
    (flag,) = (one for one in get_command(app).commands["fit"].params if one.name == option.name)
    name = "seed" if option.name == "random_state" else option.name.replace("_", "-")
    assert (flag.opts, flag.default) == ([f"--{name}"], option.default)
    assert flag.help and flag.metavar


def test_version(run):
    assert run("--version").stdout == f"curemix {cm.__version__}\n"


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "curemix", "analyze", "--help"]
    done = subprocess.run(line, capture_output=True, encoding="utf-8", check=True)
    assert "--expected-hazard" in done.stdout
    assert not [name for name in ("numpy", "pandas", "sklearn") if name in done.stderr]


def test_a_closed_pipe_ends_it_quietly():
    line = [sys.executable, "-m", "curemix", "simulate", "-n", "20000"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"z1,z2,time")
        process.stdout.close()
        assert process.stderr.read() == b""
