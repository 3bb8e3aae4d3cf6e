"""A fit's survival as a spreadsheet's formula, over a column of times and a row of subjects."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, reduce

from curemix.models.curves import FittedModel

# The functions that Excel applies to each element of an array in turn.
_BY_ELEMENT = "IF EXP LN ABS SIGN SQRT POWER PI ATAN NORMSDIST NORMDIST GAMMADIST GAMMALN BETADIST"
_INNERMOST_CALL = re.compile(r"([A-Z][A-Z.\d]*|)\(([^()]*)\)")


def in_words(model: FittedModel) -> str | None:
    """Survival at time t in terms of the workings' names; None if a part has no formula."""
    formulas, curves = model.baseline.formulas, model.curves
    if formulas is None or model.is_learned or curves.term < float("inf") or curves.continuation:
        return None
    texts = [formulas.survival, *formulas.natural.values(), *formulas.basis]
    called = re.findall(r"([A-Z][A-Z.\d]*)\(", " ".join(map(by_element, texts)))
    if not set(called) <= set(_BY_ELEMENT.split()):
        return None
    names = {name: name for name in (*formulas.natural, "t")}
    basis = [f"basis{k + 2}" for k in range(len(formulas.basis))]
    return _in_structure(model, formulas.survival.format(*basis, **names), "cure", "log_H0")


def survival_formula(
    model: FittedModel, cells: Mapping[str, str], basis: Sequence[str], time: str
) -> str:
    """``cells`` has the address of each of the family's parameters, ``cure`` and ``log_H0``."""
    formulas = model.baseline.formulas
    assert formulas is not None
    uncured = by_element(formulas.survival).format(*basis, **cells, t=_above_zero(time))
    uncured = f"({time}=0)+({time}>0)*({uncured})"
    return _in_structure(model, uncured, cells.get("cure", ""), cells["log_H0"])


def basis_formulas(model: FittedModel, knots: Sequence[str], time: str) -> list[str]:
    texts = model.baseline.formulas.basis if model.baseline.formulas else ()
    return [by_element(text).format(*knots, t=_above_zero(time)) for text in texts]


def _above_zero(time: str) -> str:
    """Time 0 has no logarithm, so 1 stands in for it."""
    return f"({time}+({time}=0))"


def _in_structure(model: FittedModel, latency: str, cure: str, log_jump: str) -> str:
    if model.rounding.instant:
        latency = f"({latency})*EXP(-EXP({log_jump}))"
    return model.curves.structure.formula.format(cure=cure, latency=f"({latency})")


@cache
def by_element(formula: str) -> str:
    """Without MIN, MAX and a MEDIAN between two numbers, which would reduce a whole array.

    They become sums of products, since LibreOffice takes an IF one element at a time.
    """

    def rewritten(call: re.Match[str]) -> str:
        name, arguments = call[1], call[2].split(",")
        if name == "MEDIAN" and re.fullmatch(r"-[\d.]+,[^,]*,[\d.]+", call[2]):
            return f"MAX({arguments[0]},MIN({arguments[1]},{arguments[2]}))"
        if name in ("MIN", "MAX"):
            x, y = ("<", ">=") if name == "MIN" else (">", "<=")
            return reduce(lambda a, b: f"[[{a}{x}{b}]*[{a}]+[{a}{y}{b}]*[{b}]]", arguments)
        return f"{name}[{';'.join(arguments)}]"

    count = 1
    while count:  # a call that is done has other brackets, so that the one around it is next
        formula, count = _INNERMOST_CALL.subn(rewritten, formula)
    return formula.translate(str.maketrans("[];", "(),"))
