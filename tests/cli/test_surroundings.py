"""The command as its own process: in another code page, on Windows, and when the system fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import curemix as cm

FIT = "fit trial.csv --time years --event relapse"


@pytest.fixture
def command(tmp_path):
    def run(line, before="", stdout=subprocess.PIPE):
        code = f"{before}\nfrom curemix.cli import main\nmain()"
        return subprocess.run(
            [sys.executable, "-c", code, *line.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONIOENCODING": "cp1252"},
            stdout=stdout,
            stderr=subprocess.PIPE,
            check=False,
        )

    return run


@pytest.mark.parametrize("name", ["analyze", "simulate", "study"])
def test_help_prints_in_cp1252(command, name):
    done = command(f"{name} --help")
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.decode("utf-8").startswith("Usage: curemix")


def test_predictions_are_utf8_in_any_code_page(command, trial, tmp_path):
    cm.CureModel("age", "1").fit(trial, time="years", event="relapse").save(tmp_path / "m.curemix")
    (tmp_path / "new.csv").write_text("name,age\nŁukasz,50\n李,60\n", encoding="utf-8")
    lines = command("predict m.curemix new.csv --id name").stdout.decode("utf-8").splitlines()
    assert [line.split(",")[0] for line in lines] == ["name", "Łukasz", "李"]


def test_windows_leaves_arguments_as_typed(command):
    windows = (
        "import os, types, typer.core, curemix.cli.app\n"
        "os.environ['x'] = 'expanded'\n"
        "typer.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'})"
    )
    assert b"No such command '$x'" in command("$x", windows).stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["--help", "simulate --n 5"])
def test_a_full_disk_gets_one_line(command, line):
    with Path("/dev/full").open("wb") as full:
        done = command(line, stdout=full)
    assert done.returncode == 1
    assert done.stderr == b"Error: The system reports: [Errno 28] No space left on device.\n"


def test_a_killed_worker_gets_one_line(command, trial):
    dying = (
        "import os\n"
        "from curemix import parallel\n"
        "from curemix.inference import bootstrap\n"
        "bootstrap._run = lambda *_: parallel.run_tasks(os._exit, [1, 1], n_jobs=2)"
    )
    done = command(f"{FIT} --bootstrap 10 --jobs 2", dying)
    assert done.returncode == 1
    assert done.stderr.startswith(b"Error: A worker was killed") and done.stderr.count(b"\n") == 1
