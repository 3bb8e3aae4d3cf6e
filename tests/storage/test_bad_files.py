import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from storage.make_fixtures import fit, predictions, trial

import curemix as cm
from curemix.estimators.saved import archive
from curemix.writing import pack


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "good.curemix"
    cm.CureModel("log(age) + arm", "age", baseline="weibull").fit(
        trial(), time="time", event="event"
    ).save(path)
    return path


@pytest.fixture
def altered(saved, tmp_path):
    """Copy the saved model with some of its document's text, or some members, replaced."""

    def alter(old="", new="", members=(), method=zipfile.ZIP_DEFLATED, source=saved):
        with zipfile.ZipFile(source) as original:
            content = {name: original.read(name) for name in original.namelist()}
        assert old.encode() in content["model.json"]
        content["model.json"] = content["model.json"].replace(old.encode(), new.encode())
        path = tmp_path / "altered.curemix"
        with path.open("wb") as file:
            pack(file, content | dict(members), method)
        return path

    return alter


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


class Marker:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("content", [b"", b"time,event\n1,0\n", pickle.dumps({"a": 1})])
def test_other_files_are_no_models(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(cm.InputError, match=r"other.*not a saved curemix model"):
        cm.load(tmp_path / "other")


def test_other_archives_are_no_models(tmp_path, altered):
    np.savez(tmp_path / "arrays.npz", a=[1])
    for path in (tmp_path / "arrays.npz", altered(members={"model.json": b"[]"})):
        with pytest.raises(cm.InputError, match="not a saved curemix model"):
            cm.load(path)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(cm.InputError, match=f"Cannot open .*{path.name}"):
            cm.load(path)


def test_a_cut_file_is_damaged(saved, tmp_path):
    whole = saved.read_bytes()
    for size in range(2, len(whole), 97):
        (tmp_path / "cut").write_bytes(whole[:size])
        with pytest.raises(cm.InputError, match="damaged or incomplete"):
            cm.load(tmp_path / "cut")


def test_a_flipped_bit_is_refused_or_harmless(saved, tmp_path):
    whole, expected = saved.read_bytes(), predictions(cm.load(saved))
    rng, refused = np.random.default_rng(0), 0
    for at in rng.integers(len(whole), size=150):
        changed = bytearray(whole)
        changed[at] ^= 1 << rng.integers(8)
        (tmp_path / "flipped").write_bytes(changed)
        try:
            loaded = cm.load(tmp_path / "flipped")
        except cm.InputError:
            refused += 1
        else:
            assert predictions(loaded) == expected
    assert refused > 75


def test_a_newer_file_says_to_upgrade(altered):
    with pytest.raises(cm.InputError, match=r"format 4, from a newer curemix.*Upgrade"):
        cm.load(altered('"version":3', '"version":4'))
    with pytest.raises(cm.InputError, match=r"'novel'.*upgrade"):
        cm.load(altered('"kind":"weibull"', '"kind":"novel"'))


@pytest.mark.parametrize(
    "change",
    [
        {"old": '"link":"logit"', "new": '"link":5'},
        {"old": '"converged"', "new": '"other"'},
        {"old": '"kind":"weibull"', "new": '"kind":"exponential"'},
        {"old": '"1.npy"', "new": '"0.npy"'},
        {"old": '"0.npy"', "new": '"../elsewhere.npy"'},
        {"members": {"0.npy": npy(np.zeros(7))}},
        {"members": {"0.npy": npy(np.array(["a", "b", "c"]))}},
        {
            "members": {
                "0.npy": npy(np.zeros(3)).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }")
            }
        },
        {"members": {"model.json": b"[" * 100_000}},
    ],
    ids=range(9),
)
def test_parts_that_do_not_fit_are_damage(altered, change):
    with pytest.raises(cm.InputError, match="damaged"):
        cm.load(altered(**change))


def test_a_tree_with_a_loop_is_damage(altered, tmp_path):
    fit("learner-xgboost", trial()).save(source := tmp_path / "trees.curemix")
    name = zipfile.Path(source, "model.json").read_text().split('"children":{"array":"')[1]
    name = name.split('"')[0]
    children = np.load(io.BytesIO(zipfile.Path(source, name).read_bytes()))
    with pytest.raises(cm.InputError, match=r"damaged: models\[0\]\.parts\[0\].*children"):
        cm.load(altered(members={name: npy(children * 0)}, source=source))


def test_oversized_members_are_refused_before_they_are_unpacked(altered, saved, monkeypatch):
    monkeypatch.setattr(archive, "MOST_BYTES", 10**6)
    with pytest.raises(cm.InputError, match="limit is 1,000,000"):
        cm.load(altered(members={"0.npy": bytes(2 * 10**6)}))
    with pytest.raises(cm.InputError, match="packed in a way"):
        cm.load(altered(method=zipfile.ZIP_BZIP2))
    monkeypatch.setattr(archive, "MOST_DOCUMENT_BYTES", 100)
    with pytest.raises(cm.InputError, match="over the limit"):
        cm.load(saved)


def test_a_pickled_array_is_not_unpickled(altered, tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(cm.InputError, match="damaged"):
        cm.load(altered(members={"0.npy": npy(np.array([Marker(marker)]))}))
    assert not marker.exists()


def test_nothing_that_the_file_names_is_imported(altered):
    with pytest.raises(cm.InputError, match="does not know"):
        cm.load(altered('"kind":"weibull"', '"kind":"this.s"'))
    written = archive.classifier_to_bytes(LogisticRegression())
    with zipfile.ZipFile(io.BytesIO(written)) as inner:
        schema = inner.read("schema.json").replace(b"sklearn.linear_model._logistic", b"this")
    packed = io.BytesIO()
    pack(packed, {"schema.json": schema}, zipfile.ZIP_STORED)
    path = altered('"learner":"logit"', '"learner":{"estimator":"x"}', {"x": packed.getvalue()})
    with pytest.raises(cm.InputError, match="does not trust"):
        cm.load(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize("code", ["open({!r}, 'w')", "__import__('pathlib').Path({!r}).touch()"])
def test_a_formula_in_the_file_runs_no_code(altered, tmp_path, code):
    marker = tmp_path / "ran"
    text = json.dumps(code.format(str(marker)))
    with pytest.raises(cm.InputError, match="formula"):
        cm.load(altered('"log ( age )"', text))
    loaded = cm.load(altered('"log(age) + arm"', text))
    with pytest.raises(cm.InputError):
        clone(loaded).fit(trial(), time="time", event="event")
    assert not marker.exists()


def test_a_classifier_without_skops_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "skops.io", None)
    with pytest.raises(cm.InputError, match=r"curemix\[skops\]"):
        archive.classifier_to_bytes(LogisticRegression())
