import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.encoding import learn_encoder
from curemix.data.sample import gather

OUTCOME = {"subject": "id", "entry": "start", "time": "stop", "event": "event"}


@pytest.fixture
def rows():
    return pd.DataFrame(
        [
            ("b", 5, 7, 1, 2.0, 1),
            ("a", 0, 2, 0, 1.0, 0),
            ("b", 1, 2, 0, 1.0, 1),
            ("c", 0, 4, 0, 5.0, 1),
            ("a", 3, 9, 0, 3.0, 0),
            ("b", 2, 4, 0, 1.0, 1),
            ("a", 2, 3, 0, 3.0, 0),
        ],
        columns=["id", "start", "stop", "event", "dose", "sex"],
    )


def split(trial, seed=0):
    """Each subject's follow-up in three rows, shuffled."""
    trial = trial.assign(id=np.arange(len(trial)))
    pieces = [
        trial.assign(
            start=trial["years"] * a, stop=trial["years"] * b, event=trial["relapse"] * (b == 1)
        )
        for a, b in ((0, 0.3), (0.3, 0.5), (0.5, 1))
    ]
    return pd.concat(pieces, ignore_index=True).sample(frac=1, random_state=seed)


def test_a_subject_is_one_entry_with_its_earlier_rows(rows):
    sample = gather(rows, ["dose", "sex"], **OUTCOME)
    assert list(sample.history.names) == ["b", "c", "a"]
    assert sample.outcome.entry.tolist() == [1, 0, 0]
    assert sample.outcome.time.tolist() == [7, 4, 9]
    formulas = {"incidence": "sex", "latency": "dose", "shape": "1"}
    encoder, covariates = learn_encoder(formulas, sample.frame, np.ones(3), history=sample.history)
    assert encoder.latency.centre == pytest.approx((7 / 5 + 5 + 23 / 9) / 3)
    spans = covariates.take(np.array([2, 1, 0, 2])).episodes.spans
    assert spans.subject.tolist() == [0, 2, 3]
    assert (spans.start.tolist(), spans.stop.tolist()) == ([0, 1, 0], [2, 4, 2])
    assert spans.last_start.tolist() == [2, 0, 5, 2]


@pytest.mark.parametrize("baseline", ["cox", "weibull"])
def test_splitting_changes_nothing(baseline):
    trial = cm.datasets.load_colon()
    model = cm.CureModel("treatment + bs(age, df=4)", "age", baseline=baseline)
    whole = model.fit(trial, time="years", event="relapse").coefficients_
    score = model.score(trial)
    pd.testing.assert_frame_equal(model.fit(split(trial), **OUTCOME).coefficients_, whole)
    assert model.score(split(trial, 1)) == pytest.approx(score)


@pytest.mark.parametrize(
    ("row", "column", "value", "message"),
    [
        (5, "start", 1.5, "Subject b has rows that overlap"),
        (6, "event", 1, "Subject a has a row after the event"),
        (6, "count", 2, "'count' .weights. changes within subject a"),
        (2, "sex", 0, "'sex' changes within subject b"),
        (2, "id", None, "subject, but row 2 is empty"),
    ],
)
def test_faults_name_the_subject(rows, row, column, value, message):
    rows = rows.assign(count=1, start=rows["start"].astype(float))
    rows.loc[row, column] = value
    with pytest.raises(cm.InputError, match=message):
        cm.CureModel("sex", "dose").fit(rows, weights="count", **OUTCOME)


@pytest.mark.parametrize("column", ["dose", "start", "stop", "event"])
def test_a_missing_value_leaves_out_the_whole_subject(rows, column):
    rows = pd.concat([rows, rows.assign(id=rows["id"] + "2")], ignore_index=True)
    rows[column] = rows[column].where(rows.index != 6)
    with pytest.warns(cm.CuremixWarning, match="1 subject .* left out"):
        sample = gather(rows, ["dose"], drop_missing=True, **OUTCOME)
    assert sorted(sample.history.names) == ["a2", "b", "b2", "c", "c2"]


def test_rows_that_continue_one_another_need_a_subject():
    rows = split(cm.datasets.load_colon())
    in_order = rows.sort_values(["id", "start"])[["start", "stop", "event"]]
    for table in (rows, in_order):
        with pytest.raises(cm.InputError, match="subject="):
            gather(table, [], entry="start", time="stop", event="event")


@pytest.mark.parametrize(("ages", "window"), [(3, 2), (24, 12), (120, 12), (12, 60)])
@pytest.mark.parametrize("size", [40, 3000])
def test_late_entry_on_whole_months_is_ordinary(ages, window, size):
    rng = np.random.default_rng(size)
    start, wait = rng.integers(0, ages, size), rng.geometric(0.02, size)
    table = pd.DataFrame({"start": start, "stop": start + np.minimum(wait, window)})
    table = table.assign(event=wait <= window, score=rng.integers(0, size, size), sex=start % 2)
    for one in (table, table.sort_values(["start", "stop"])):
        assert len(gather(one, [], entry="start", time="stop", event="event")) == size


@pytest.mark.parametrize(
    ("name", "roles"),
    [("episodes", ("start", "stop", "event")), ("rossi_episodes", ("tstart", "tstop", "arrest"))],
)
def test_public_episodes_need_a_subject(shared, name, roles):
    table, given = (
        pd.read_csv(shared / f"{name}.csv"),
        dict(zip(("entry", "time", "event"), roles, strict=True)),
    )
    with pytest.raises(cm.InputError, match="subject="):
        gather(table, [], **given)
    assert len(gather(table, [], subject="id", **given)) == table["id"].nunique()
