import csv
import os

import pandas as pd
import pytest

from curemix import InputError
from curemix.cli.files import check_outputs
from curemix.writing import atomic_path, write_csv


def test_an_interruption_leaves_the_old_file_alone(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_permissions_are_usual_or_kept(tmp_path):
    usual, new, private = (tmp_path / name for name in "abc")
    usual.touch()
    private.touch(0o600)
    before = private.stat().st_mode
    for target in (new, private):
        with atomic_path(target) as temporary:
            temporary.write_text("new")
        assert target.read_text() == "new"
    assert (new.stat().st_mode, private.stat().st_mode) == (usual.stat().st_mode, before)


@pytest.mark.parametrize(("name", "message"), [(".", "is a folder"), ("no/out.csv", "no folder")])
def test_unwritable_paths(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_csv(pd.DataFrame({"a": [1]}), tmp_path / name)


def test_an_input_is_protected_under_any_name(tmp_path):
    source = tmp_path / "in.csv"
    source.touch()
    (tmp_path / "soft").symlink_to(source)
    os.link(source, tmp_path / "hard")
    for name in ("in.csv", "soft", "hard"):
        with pytest.raises(InputError, match="overwrite the input"):
            check_outputs({".csv": tmp_path / name}, tmp_path / "other", source)
    check_outputs({".csv": tmp_path / "new.csv"}, source)


def test_text_stays_text_and_numbers_stay_numbers(tmp_path, capsys):
    cells = ["=1+1", "-2+3", " @SUM(A1)", "007", "-1.5", "+", None, "a\r=1"]
    frame = pd.DataFrame({"=id": cells, "kind": pd.Categorical(["+x"] * 8), "x": -0.5})
    write_csv(frame, tmp_path / "out.csv")
    write_csv(frame, None)
    assert capsys.readouterr().out == (tmp_path / "out.csv").read_text()
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "kind", "x"]
    expected = ["'=1+1", "'-2+3", "' @SUM(A1)", "007", "-1.5", "+", "", "a\n=1"]
    assert rows == [[cell, "'+x", "-0.5"] for cell in expected]
    assert frame["=id"][0] == "=1+1"
