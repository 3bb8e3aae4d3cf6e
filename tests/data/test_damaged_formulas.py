"""A damaged formula either fits or raises InputError, and nothing in one is ever run."""

import re
import subprocess
import sys

import numpy as np
import pytest

import curemix as cm
from curemix.data.formulas.parsing import parse

pytestmark = pytest.mark.filterwarnings("ignore::curemix.errors.CuremixWarning")

VALID = [
    "ns(age, df=3) + treatment * sex",
    "C(extent, ref='serosa') + I(age > 60)",
    "(age + sex + obstruction)**2 - age:sex",
    "~ 1 + sex / poly(age, 2) + `over_4_nodes`",
    "bs(scale(age), knots=[-1, 0.5], degree=2) + cr(np.log1p(nodes), 2)",
    "I(40 <= age < 60 & !(sex == 'male') | nodes^2 > 9):center(age)",
    "C(obstruction, Treatment(1)) * sqrt(abs(age - 50) / 10)",
]
STRAYS = [
    *"()[]{}`'\"\\~|&!+-*/:^.,=<>%#@$;\n\0 01²é",
    *("**", "-1", "()", "1e999", "9" * 400, "1j", "None", "True", "...", "lambda", "in", "if"),
    *("df=0", "ref=", "knots=[]", "C(", "I(", "ns(", "years", "id", "__import__"),
]


def damaged(formula, random):
    pieces = re.findall(r"\w+|\S", formula)
    for _ in range(random.integers(1, 3)):
        at, other = random.integers(len(pieces), size=2)
        stray = STRAYS[random.integers(len(STRAYS))]
        choices = [[], [stray], [stray, pieces[at]], [pieces[other]], pieces[at : other + 1]]
        pieces[at : at + 1] = choices[random.integers(len(choices))]
    return "".join(pieces)


@pytest.fixture(scope="module")
def trial():
    return cm.datasets.load_colon().dropna()[:200]


def cure_under(formula, trial):
    model = cm.CureModel(formula, "1", baseline="exponential")
    return model.fit(trial, time="years", event="relapse").predict_cure(trial)


@pytest.mark.parametrize("seed", range(len(VALID)))
def test_a_damaged_formula_fits_or_is_refused(seed, trial):
    random, refused = np.random.default_rng(seed), 0
    assert cure_under(VALID[seed], trial).between(0, 1).all()
    for formula in [damaged(VALID[seed], random) for _ in range(150)]:
        try:
            assert cure_under(formula, trial).between(0, 1).all(), formula
        except cm.InputError:
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize("form", ["{}", "I({})", "{{{}}}", "C(sex, {})", "`{}`", "age:{}"])
def test_nothing_is_run(form, trial, tmp_path):
    call = f"open({str(tmp_path / 'ran')!r}, 'w', age)"
    with pytest.raises(cm.InputError):
        cure_under(f"sex * age + {form.format(call)}", trial)
    assert not list(tmp_path.iterdir())


def test_thousands_of_terms_expand():
    names = [f"x{i}" for i in range(3000)]
    terms = parse(f"({' + '.join(names)}) * arm - x0:arm")
    expected = [*names, "arm", *(f"{name}:arm" for name in names[1:])]
    assert [":".join(variable.label for variable in term) for term in terms] == expected


def test_a_plain_sum_does_not_load_formulaic():
    code = "import sys, curemix.data.formulas.parsing as p; p.parse('1 + a + log(b)')"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'formulaic' not in sys.modules"], check=True
    )
