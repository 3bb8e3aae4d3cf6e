import dataclasses
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from numpy.testing import assert_allclose, assert_array_equal

from curemix import InputError
from curemix.data.formulas.design import columns_used, learn_design
from curemix.data.formulas.parsing import quote


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(0), 300
    return pd.DataFrame(
        {
            "age": rng.uniform(20, 80, n).round(),
            "size": rng.lognormal(size=n),
            "stage": rng.integers(1, 4, n),
            "group": rng.choice(["Good", "Medium", "Poor"], n),
            "sex": rng.choice(["f", "m"], n),
            "treated": rng.random(n) < 0.5,
        },
        index=np.arange(n) + 1000,
    )


def build(formula, frame):
    return learn_design(formula, frame, "latency").matrix(frame)


def assert_basis_of(ours, theirs):
    """With the intercept, ours has full rank and the same span as theirs."""
    ours = np.column_stack([np.ones(len(ours)), ours])
    rank = np.linalg.matrix_rank
    assert ours.shape[1] == rank(ours) == rank(theirs) == rank(np.hstack([ours, theirs]))


@pytest.mark.parametrize(
    "formula",
    [
        "1",
        "age + C(stage) + group",
        "age*group + sex",
        "group*sex*C(stage)",
        "group/age",
        "group/sex",
        "age:group",
        "bs(age, df=5) + bs(size, df=3, degree=1)",
        "bs(age, knots=[40, 60])",
        "poly(age, 3)*sex",
        "center(age) + scale(np.log(size)) + I(center(age)**2)",
        "I(age/10 - 2*size) + np.sqrt(size) + np.exp(-size) + np.abs(age - 50) + np.log1p(size)",
        "C(group, contr.treatment('Poor'))",
    ],
)
def test_names_and_values_agree_with_formulaic(formula, frame):
    design = learn_design(formula, frame, "latency")
    theirs = model_matrix(formula, frame)
    assert {"Intercept", *design.names} == set(theirs.columns)
    new = frame.iloc[:7]
    expected = theirs.model_spec.get_model_matrix(new)[list(design.names)]
    assert_allclose(design.matrix(new), expected.to_numpy(float), atol=1e-12)


def test_any_set_of_interactions_has_full_rank_and_the_span_of_its_dummies(frame):
    rng = np.random.default_rng(1)
    variables = ["group", "sex", "C(stage)", "size"]
    terms = [":".join(c) for k in (1, 2, 3, 4) for c in combinations(variables, k)]
    for _ in range(40):
        formula = " + ".join(rng.choice(terms, rng.integers(1, 6), replace=False))
        dummies = model_matrix(formula, frame, ensure_full_rank=False).to_numpy(float)
        assert_basis_of(build(formula, frame), dummies)


def test_natural_splines_have_the_textbook_span(frame):
    theirs = model_matrix("cr(age, df=4, constraints='center')", frame).to_numpy()
    assert_basis_of(build("cr(age, df=4)", frame), theirs)
    x = frame["size"].to_numpy()
    knots = np.quantile(x, [0, 1 / 3, 2 / 3, 1])
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    steps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    textbook = np.column_stack([x**0, x, steps[:, :-1] - steps[:, -1:]])
    assert_basis_of(build("ns(size, 3)", frame), textbook)
    assert_basis_of(build("ns(size, 1)", frame), textbook[:, :2])


@pytest.mark.parametrize("formula", ["bs(age, df=5)", "ns(age, df=3)", "bs(age, df=2, degree=1)"])
@pytest.mark.parametrize(("end", "outward"), [("min", -1), ("max", 1)])
def test_splines_follow_their_tangent_outside_the_training_range(formula, end, outward, frame):
    ages = frame["age"].agg(end) + outward * np.array([-1e-6, 0, 10, 30])
    inside, edge, *beyond = learn_design(formula, frame, "").matrix(pd.DataFrame({"age": ages}))
    assert_allclose(beyond, edge + np.outer([10, 30], (edge - inside) / 1e-6), atol=1e-4)


@pytest.mark.parametrize("formula", ["bs(size, df=6)", "ns(size, df=4)", "poly(size, 4)"])
def test_curves_bear_ties_and_any_scale(formula, frame):
    frame["size"] = frame["size"].where(frame["size"] > 1.5, 0)
    matrix = build(formula, frame)
    assert np.linalg.matrix_rank(matrix - matrix.mean(axis=0)) == matrix.shape[1]
    assert_allclose(
        build(formula, frame.assign(size=frame["size"] * 1e9 + 1e12)), matrix, atol=1e-9
    )


def test_layout(frame):
    design = learn_design("~ age:treated + C(stage, ref=2) + age + sex", frame, "incidence")
    stages = ("C(stage, ref=2)[T.1]", "C(stage, ref=2)[T.3]")
    assert design.names == ("age:treated", *stages, "age", "sex[T.m]")
    assert list(design.columns) == columns_used(design.formula, frame)
    assert design.columns == ("age", "treated", "stage", "sex")
    assert [(term.label, term.columns, term.positions) for term in design.terms[:2]] == [
        ("age:treated", ("age", "treated"), (0,)),
        ("C(stage, ref=2)", ("stage",), (1, 2)),
    ]
    assert design.levels == {"stage": (1, 2, 3), "sex": ("f", "m")}
    matrix = design.matrix(frame)
    assert matrix.flags.f_contiguous
    assert_array_equal(matrix[:, 0], frame["age"] * frame["treated"])
    assert_array_equal(matrix[:, 2], frame["stage"] == 3)


@pytest.mark.parametrize(
    ("formula", "query"),
    [
        ("I(age > 60)", "age > 60"),
        ("I(40 <= age < 60)", "40 <= age < 60"),
        ('I(group == "Poor")', "group == 'Poor'"),
        ("I(age > 60 & 'f' != sex | !treated)", "(age > 60 and sex != 'f') or not treated"),
        ("I(treated == TRUE)", "treated"),
        ("C(stage > 1)", "stage > 1"),
    ],
)
def test_conditions(formula, query, frame):
    assert_array_equal(build(formula, frame)[:, 0], frame.eval(query))


def test_levels_keep_a_categoricals_order_and_match_across_types():
    grade = pd.Categorical(["high", "low", "mid"], categories=["none", "low", "mid", "high"])
    train = pd.DataFrame({"grade": grade, "dose": [10.0, 2.0, 2.5], "site": ["1", "2", "3a"]})
    design = learn_design("grade + C(dose) + C(site)", train, "")
    assert design.names[:4] == ("grade[T.mid]", "grade[T.high]", "C(dose)[T.2.5]", "C(dose)[T.10]")
    new = pd.DataFrame({"grade": ["high"], "dose": [10], "site": [2.0]})
    assert_array_equal(design.matrix(new), [[0, 1, 0, 1, 1, 0]])


@pytest.mark.parametrize("convert", [lambda f: f.astype(object), pd.DataFrame.convert_dtypes])
def test_a_missing_value_blanks_its_row_alone_whatever_the_dtypes(convert, frame):
    formula = "ns(age, 3) + log(size) + C(stage)*treated + I(group == 'Poor') + sex"
    expected = build(formula, frame)
    frame = convert(frame)
    design = learn_design(formula, frame, "")
    for i in range(6):
        frame.iloc[i, i] = None
    expected[:6] = np.nan
    assert_allclose(design.matrix(frame), expected, rtol=1e-12, atol=1e-14)
    assert np.isnan(design.matrix(frame.iloc[:1].map(lambda _: None))).all()
    assert design.matrix(frame.iloc[:0]).shape == (0, expected.shape[1])


def test_odd_names_stay_text():
    names = ["=1+1", "<script>", "__import__('os')", "a b", "a_b", "a`b", "größe (cm)", "log(a_b)"]
    frame = pd.DataFrame(np.random.default_rng(2).random((5, len(names))), columns=names)
    listed = learn_design(names, frame, "")
    assert listed == learn_design(listed.formula, frame, "")
    assert listed.names == tuple(names)
    assert_array_equal(listed.matrix(frame), frame)
    assert_allclose(build(" + ".join(f"exp({quote(n)})" for n in names), frame), np.exp(frame))


def test_a_design_is_plain_data(frame):
    design = learn_design("bs(scale(age), 4):group + poly(size, 2) + C(stage)", frame, "")

    def kinds(value):
        return set().union(*map(kinds, value)) if isinstance(value, tuple) else {type(value)}

    assert kinds(dataclasses.astuple(design)) <= {str, int, float, bool, type(None)}
    assert_array_equal(pickle.loads(pickle.dumps(design)).matrix(frame), design.matrix(frame))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("agee", "In the latency formula: There is no column 'agee'. Did you mean 'age'"),
        ("lgo(age)", "no function 'lgo'. Did you mean 'log'"),
        ("print(age)", "no function 'print'"),
        ("I(age[0])", "not arithmetic"),
        ("I(age % 2)", "can use"),
        ("log(age, 2)", "one argument"),
        ("log(C(stage))", "inside another"),
        ("log(group)", "'group' holds categories"),
        ("log(row)", r"log\(row\).*row labelled 1000\."),
        ("scale(log(row))", r"row labelled 1000\."),
        ("I(sqrt(row - 2) > 1)", "row labelled 1000 and 1 more"),
        ("I(age + 9**9**9**9)", "infinite"),
        ("I(age * 1e200):I(size * 1e200)", "infinite"),
        ("I(group == 'poor')", "no level 'poor'.*'Poor'"),
        ("I(stage == 'III')", "text, where a number"),
        ("C(group, ref='Bad')", "no level 'Bad'"),
        ("C(group, base='Poor')", "then ref"),
        ("bs(age)", "either df or knots"),
        ("bs(age, df=2)", "from 3 to 50"),
        ("ns(age, knots=[5])", "lie between"),
        ("ns(age, knots=50)", "list of numbers"),
        ("poly(stage, 3)", "needs 4 different values"),
        ("ward", "'ward' has only one level, 'A'"),
        ("seen", "'seen' holds dates"),
        ("weight", "'weight'.*'unknown'"),
        ("phase", r"'phase' should hold numbers, but row 1000 has '1j'"),
        ("twice", "more than one column named 'twice'"),
        ("Intercept", "would be named 'Intercept'"),
        ("C(row):C(size):group", "limits are 100,000 columns"),
        (None, "not None"),
    ],
)
def test_mistakes_in_training_are_named(formula, message, frame):
    frame = frame.assign(
        row=range(300),
        ward="A",
        phase=1j,
        seen=pd.Timestamp("2020-01-01"),
        weight=["unknown", *map(str, range(299))],
        twice=1,
        Intercept=1,
    )
    frame.insert(0, "twice", 2, allow_duplicates=True)
    with pytest.raises(InputError, match=message):
        build(formula, frame)


def test_an_identifier_is_not_a_category():
    with pytest.raises(InputError, match="'id' has 1,001 different values"):
        build("id", pd.DataFrame({"id": [f"p{i}" for i in range(1001)]}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"group": "Bad"}, "'group' has 'Bad'.*'Good', 'Medium', 'Poor'"),
        ({"stage": 4}, "'stage' has 4.*1, 2, 3"),
        ({"sex": "M"}, "'sex' has 'M'"),
        ({"age": "old"}, "'age'.*'old'"),
        ({"age": np.inf}, "'age' is infinite.*1000"),
        ({"size": 0}, r"log\(size\).*1000"),
    ],
)
def test_mistakes_in_new_rows_are_named(change, message, frame):
    design = learn_design("age + log(size) + group + C(stage) + I(sex == 'm')", frame, "")
    with pytest.raises(InputError, match=message):
        design.matrix(frame.assign(**change))


def test_a_wide_table_is_checked_like_any_other():
    numbers = np.random.default_rng(3).normal(size=(4, 200))
    frame = pd.DataFrame(numbers).rename(columns=str)
    frame = frame.assign(sex=list("fmmf"), count=pd.array([1, 2, 3, 4]))
    design = learn_design(frame.columns, frame, "")
    expected = np.column_stack([numbers, [0, 1, 1, 0], [1, 2, 3, 4]])
    frame.loc[0, "7"] = frame.loc[1, "count"] = expected[:2] = np.nan
    assert_array_equal(design.matrix(frame.iloc[:, ::-1]), expected)
    frame.loc[2, "9"] = np.inf
    with pytest.raises(InputError, match=r"'9' is infinite.*labelled 2"):
        design.matrix(frame)


@pytest.mark.parametrize(
    "formula", ["bs(x, df=6)", "ns(x, df=3)", "cr(x, df=4)", "poly(x, 3)", "scale(x) + center(x)"]
)
def test_counts_teach_what_repeated_rows_would(formula):
    rng = np.random.default_rng(0)
    frame, counts = pd.DataFrame({"x": rng.gamma(2, size=40)}), rng.integers(1, 6, 40)
    counted = learn_design(formula, frame, "latency", counts.astype(float))
    repeated = learn_design(formula, frame.loc[frame.index.repeat(counts)], "latency")
    np.testing.assert_allclose(counted.matrix(frame), repeated.matrix(frame), atol=1e-10)
