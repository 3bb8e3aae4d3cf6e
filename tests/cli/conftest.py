import shlex

import pytest
from typer.testing import CliRunner

import curemix as cm
from curemix.cli.app import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, code=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return invoke


@pytest.fixture
def trial(tmp_path):
    """A small table, which is also in trial.csv."""
    frame = cm.datasets.load_colon()[["id", "years", "relapse", "treatment", "age"]][:200]
    frame = frame.assign(
        id=frame["id"].map("{:05}".format), treatment=frame["treatment"].astype(str)
    )
    frame.to_csv(tmp_path / "trial.csv", index=False)
    return frame
