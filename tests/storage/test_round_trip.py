import functools
import inspect
import io
import json
import re
import struct
import zipfile
from dataclasses import dataclass, is_dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from storage.make_fixtures import FOLDER, KINDS, NEW, TIMES, fit, predictions, trial

import curemix as cm
from curemix import learners
from curemix.estimators.saved import archive, schema
from curemix.estimators.saved.notation import Kinds, Place
from curemix.families import FAMILIES
from curemix.families.location_scale import Weibull
from curemix.learners import bases
from curemix.learners import fitted_scores as scores

DATA = trial()
OUTCOME = {"time": "time", "event": "event"}
ALL_KINDS = [form for form in vars(schema).values() if isinstance(form, Kinds)]
FIXTURES = sorted(FOLDER.glob("*/*.curemix"))
pytestmark = pytest.mark.filterwarnings("ignore::curemix.CuremixWarning")


@functools.cache
def fitted(kind):
    return fit(kind, DATA)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.curemix"


def reopened(model, path):
    model.save(path)
    return cm.load(path)


def with_learner(learner):
    return cm.CureModel("age + dose", "age", learner=learner, baseline="weibull").fit(
        DATA, **OUTCOME
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_is_the_same_model(kind, path):
    model = fitted(kind)
    loaded = reopened(model, path)
    assert predictions(loaded) == predictions(model)
    assert loaded.score(DATA) == model.score(DATA)
    assert repr(loaded.summary()) == repr(model.summary())
    assert len({re.sub(" at 0x\\w+", "", repr(one.get_params())) for one in (loaded, model)}) == 1
    pd.testing.assert_frame_equal(loaded.coefficients_, model.coefficients_, check_exact=True)
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("kind", ["formulas", "knots", "transformation", "lasso", "learner-svm"])
def test_a_loaded_model_refits_to_the_same_bytes(kind, path):
    loaded = reopened(fitted(kind), path)
    first = path.read_bytes()
    clone(loaded).fit(DATA, **OUTCOME | KINDS[kind][1]).save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("saved", FIXTURES, ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_models_saved_earlier_still_open(saved):
    expected = json.loads(saved.with_name("expected.json").read_text())[saved.stem]
    found = predictions(cm.load(saved))
    for name, values in expected.items():
        own, values = np.array(found[name]), np.array(values)
        if "limits" in name or "interval" in name:
            # Limits may come from a newer method, so they need only be near.
            assert own.shape == values.shape and np.abs(own - values).mean() < 0.06
            continue
        if saved.stem in ("competing", "average") and own.ndim > 1:
            own, values = own[:, 0], values[:, 0]
        # Some learners work in single precision, which processors round differently.
        np.testing.assert_allclose(own, values, rtol=1e-5, atol=1e-9)
    assert saved.stat().st_size < 60_000


def test_every_kind_has_a_saved_model_and_every_part_a_kind():
    assert {saved.stem for saved in FIXTURES} >= set(KINDS)
    assert {f"learner-{name}" for name in learners.LEARNERS} <= set(KINDS)
    parts = {type(family) for family in FAMILIES.values()}
    for module in (bases, scores, learners):
        found = (kind for _, kind in inspect.getmembers(module, inspect.isclass))
        parts |= {kind for kind in found if is_dataclass(kind) and not inspect.isabstract(kind)}
    parts -= {learners.Task, learners.Tuned, scores.Recoding, scores.Calibration}
    assert parts <= {record.of for kinds in ALL_KINDS for record in kinds.records.values()}


def test_every_kind_of_part_is_in_a_saved_model():
    documents = "".join(zipfile.Path(saved, "model.json").read_text() for saved in FIXTURES)
    kinds = [kind for form in ALL_KINDS for kind in form.records]
    assert [kind for kind in kinds if f'"kind":"{kind}"' not in documents] == []


def content_of(path):
    with path.open("rb") as file:
        return archive.read(file)


@pytest.mark.parametrize("saved", sorted(FOLDER.glob("format-1/*.curemix")), ids=lambda p: p.stem)
def test_format_1_keeps_its_notes_and_can_be_saved_again(saved, path):
    old = cm.load(saved)
    again = reopened(old, path)
    assert predictions(again) == predictions(old)
    document = json.loads(zipfile.Path(saved, "model.json").read_text())
    for note in document["content"]["fit"]["fit"]["notes"]:
        assert note in " ".join(str(again.summary()).split())


@pytest.mark.parametrize("kind", ["cox", "relative", "surveyed"])
def test_format_1_knows_its_training_rows(kind):
    old = cm.load(FOLDER / "format-1" / f"{kind}.curemix")
    # A simulated time's last bit depends on the processor, so these are the times that were saved.
    rows, cox = DATA.copy(), cm.load(FOLDER / "format-1" / "cox.curemix")
    rows.loc[rows.query("event").sort_values("time").index, "time"] = (
        cox._fitted.curves.latency.times
    )
    assert len(cm.bootstrap(old, rows, n=2).cure_fractions) == 2
    with pytest.raises(cm.InputError, match="times, events or weights differ"):
        cm.diagnose(old, rows.assign(time=rows["time"] * 1.001))


def test_the_fingerprint_is_as_the_manual_says():
    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    assert mix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # SplitMix64's first number from seed 0
    bits = struct.unpack(f"<{len(DATA)}Q", DATA["time"].to_numpy().tobytes())
    marks = np.array([mix(x + int(e)) / 2**64 for x, e in zip(bits, DATA["event"], strict=True)])
    age = (DATA["age"] - DATA["age"].mean()) / DATA["age"].std(ddof=0)
    np.testing.assert_allclose(
        fitted("cox")._fitted.data.fingerprint[:2], [marks.sum(), marks @ age]
    )


def test_a_change_of_method_does_not_move_a_saved_models_predictions(path, monkeypatch):
    fitted("cox").save(path)
    before = cm.load(path).predict_survival(NEW, TIMES)
    monkeypatch.setattr("curemix.tail.posterior.TAIL_PRIOR_LOG_HAZARD", (-3.0, 0.1))
    pd.testing.assert_frame_equal(cm.load(path).predict_survival(NEW, TIMES), before)


def test_parameters_are_labelled_and_an_infinite_hazard_is_infinite(path):
    fitted("zero-tail").save(path)
    (model,) = content_of(path)["models"]
    latency, labels = model["parts"][1]["predictor"], model["parameters"]
    assert labels[:2] == [["incidence", "logit", "Intercept"], ["incidence", "logit", "age"]]
    assert labels[5:7] == [["latency", "log(hazard)", "age"], ["latency", "log(H)", "0"]]
    assert len(labels) == len(model["covariance"]) == 6 + len(latency["knots"])
    assert latency["cumulative_hazard"][-1] == np.inf
    fitted("knots").save(path)
    assert content_of(path)["models"][0]["parameters"][5:] == [
        ["latency", "log(H)", "Intercept"],
        ["latency", "log(H)", "age"],
        ["latency", "log(slope)", "Intercept"],
        ["latency", "log(slope)", "dose"],
        ["latency", "log(bend 1)", "Intercept"],
    ]


@pytest.mark.parametrize("kind", ["lasso", "learner-members", "learner-terms", "no-cure"])
def test_the_file_holds_no_sentences(kind, path):
    fitted(kind).save(path)
    assert fitted(kind)._fitted.fit.notes
    assert not re.search(r"[a-z]+ [a-z]+ [a-z]", zipfile.Path(path, "model.json").read_text())


@pytest.mark.parametrize("kind", ["cox", "weibull", "learner-xgboost", "learner-spline"])
def test_the_file_holds_no_records(kind, path):
    fitted(kind).save(path)
    with zipfile.ZipFile(path) as packed:
        content = b"".join(map(packed.read, packed.namelist()))
    encoding = fitted(kind)._fitted.encoder.incidence
    at = encoding.design.names.index("age")
    standardised = (DATA["age"] - encoding.centre[at]) / encoding.scale[at]

    def held(values):
        return sum(struct.pack("<d", x) in content or repr(x).encode() in content for x in values)

    assert b"patient" not in content
    assert held(DATA["age"]) == held(DATA["dose"]) == 0
    assert held(standardised) <= (16 if kind == "learner-spline" else 0)  # its knots
    assert held(DATA["time"][~DATA["event"]]) == 1  # the end of follow-up
    # A step baseline is its event times, which also shows that the search finds what is there.
    events = held(DATA["time"][DATA["event"]])
    assert events == DATA["event"].sum() if kind == "cox" else events <= 10


def test_names_levels_and_codes_survive(path):
    data = DATA.rename(columns={"age": "âge (`yr`)", "arm": "__import__('os')"})
    data = data.assign(status=np.where(DATA["event"], 2, 1), flag=DATA["dose"] > 2)
    columns = ["âge (`yr`)", "__import__('os')", "flag"]
    model = cm.CureModel(pd.Index(columns), "C(flag)")
    model.fit(data, time="time", event="status", event_value=np.int64(2))
    loaded = reopened(model, path)
    assert loaded.incidence == columns
    assert loaded.score(data) == model.score(data)


@pytest.mark.parametrize("sequence", [list, np.array])
def test_knots_may_be_given_as_any_sequence(sequence, path):
    model = cm.CureModel("1", "age", baseline=cm.RoystonParmar(log_times=sequence([-4, 0, 1])))
    assert reopened(model.fit(DATA, **OUTCOME), path).baseline.log_times == (-4, 0, 1)


def test_the_parameters_saved_are_those_of_the_fit(path):
    model = fit("weibull", DATA).set_params(baseline="cox")
    assert reopened(model, path).baseline == "weibull"


def test_values_keep_their_types():
    arrays = [
        np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
        np.empty((3, 0), "i4"),
    ]
    plain = (None, True, 2**70, -0.0, np.inf, "x", [1, (2.5,)], {"array": [1], 0: "x"})
    content = schema.VALUE.convert((plain, arrays), Place(False, "", {}))
    archive.write(file := io.BytesIO(), {"value": content})
    plain_again, arrays_again = schema.VALUE.convert(
        archive.read(file)["value"], Place(True, "", {})
    )
    assert repr(plain_again) == repr(plain)
    for again, array in zip(arrays_again, arrays, strict=True):
        np.testing.assert_array_equal(again, array, strict=True)
        assert again.flags.writeable and again.flags.f_contiguous


def test_a_trusted_classifier_is_saved_repeatably(path):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    model = with_learner(learners.Classifier(pipeline, {"logisticregression__C": [0.1, 1.0]}))
    loaded = reopened(model, path)
    first = path.read_bytes()
    assert loaded.predict_survival(NEW, TIMES).equals(model.predict_survival(NEW, TIMES))
    assert clone(loaded).fit(DATA, **OUTCOME).predict(NEW).equals(model.predict(NEW))
    clone(model).fit(DATA, **OUTCOME).save(path)
    assert path.read_bytes() == first


def test_what_a_classifier_was_fitted_to_before_is_not_saved(path):
    used = LogisticRegression().fit([[0.0], [1.0]], [0, 1])
    assert not hasattr(reopened(with_learner(used), path).learner, "coef_")


@dataclass(frozen=True)
class OwnFamily(Weibull):
    pass


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"learner": RandomForestClassifier(3, max_depth=2)}, "Tree.*does not trust.*pickle"),
        ({"learner": KNeighborsClassifier(40, algorithm="brute")}, "keeps every training row"),
        ({"baseline": OwnFamily()}, "class OwnFamily"),
    ],
)
def test_what_cannot_be_loaded_is_refused_and_the_old_file_stays(options, reason, path):
    path.write_text("old")
    model = cm.CureModel("age + dose", "1", **{"baseline": "weibull", **options}).fit(
        DATA, **OUTCOME
    )
    with pytest.raises(cm.InputError, match=f"Cannot save this model.*{reason}"):
        model.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_an_interrupted_save_leaves_nothing(path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted("weibull").save(path)
    assert not list(path.parent.iterdir())


def test_an_unfitted_model_is_not_saved(path):
    with pytest.raises(NotFittedError):
        cm.CureModel("1", "1").save(path)
