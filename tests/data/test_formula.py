import numpy as np
import pytest
from formulaic import Formula

from curemix import InputError
from curemix.data.formulas.parsing import parse, quote


def labels(formula):
    return [":".join(variable.label for variable in term) for term in parse(formula)]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1", []),
        ("~ 1 + a", ["a"]),
        ("b:a + a + a:b + a", ["b:a", "a"]),
        ("a*b + c", ["a", "b", "a:b", "c"]),
        ("(a + b + c)^2 - b:a", ["a", "b", "c", "a:c", "b:c"]),
        ("Sepal.Length +\n class + âge", ["Sepal.Length", "class", "âge"]),
        ("log( x ) + log(`x`)", ["log(x)"]),
        ("bs(`tumour size`,df = 4)", ["bs(tumour size, df=4)"]),
        ('I(a == "x + (y")', ["I(a == 'x + (y')"]),
    ],
)
def test_terms_come_in_the_order_written(formula, expected):
    assert labels(formula) == expected


def test_random_formulas_expand_as_in_formulaic():
    rng = np.random.default_rng(0)

    def draw(depth):
        if depth == 0 or rng.random() < 0.2:
            return str(rng.choice(list("abcdef")))
        text = f"{draw(depth - 1)} {rng.choice(list('++:*/'))} {draw(depth - 1)}"
        return rng.choice([text, f"({text})", f"({text} + g)**2"], p=[0.45, 0.45, 0.1])

    for _ in range(200):
        formula = str(draw(3))
        theirs = {frozenset(map(str, term.factors)) for term in Formula(formula)}
        assert {frozenset(label.split(":")) for label in ["1", *labels(formula)]} == theirs, formula


def test_any_name_survives_quoting():
    rng = np.random.default_rng(1)
    letters = list("ab_1 .`'\"\\()+:~#\né²ﬁ")
    names = ["".join(rng.choice(letters, rng.integers(0, 6))) for _ in range(500)]
    for name in [*names, "=1+1", "<script>", "__import__('os')", "True", "not", "lambda", "1", "C"]:
        bare, called = parse(f"{quote(name)} + log({quote(name)})")
        assert bare[0].columns == called[0].columns == (name,)
    assert quote("age") == "age"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "empty"),
        ("0 + a", "intercept"),
        ("a - 1", "intercept"),
        ("-1 + a", "intercept"),
        ("time ~ a", "what follows '~'"),
        ("Surv(time, event) ~ a", "what follows '~'"),
        ("a +", "ends early"),
        ("(a + b", "ends early"),
        ("log(a", "ends early"),
        ("a + b)", "out of place"),
        ("tumour size", "back-ticks"),
        ("`a", "out of place"),
        ("a, b", "Join terms"),
        ("age / 10", r"inside I\(\)"),
        ("1 / age", r"inside I\(\)"),
        ("age + age**2", r"I\(x\*\*2\)"),
        ("after - before", r"I\(a - b\)"),
        ("log(a b)", "Cannot read"),
        ("I(a # b)", "Cannot read"),
        ("I((a).real)", "no attributes"),
        ("log(2)", "no column"),
        ("(a + b)**99", "whole number"),
        ("(" + " + ".join(f"x{i}" for i in range(100)) + ")**5", "100,000 products"),
        ("*".join("abcdefghijkl"), "over 8 variables"),
        ("(" * 500 + "a" + ")" * 500, "30 deep"),
        ("I(" + "a + " * 500 + "a)", "200 parts"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_explained(formula, message):
    with pytest.raises(InputError, match=message):
        parse(formula)
