"""From a model's parameters and one row of covariates to the formula of its survival."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from curemix.core.jet import Jet
from curemix.core.links import LINKS
from curemix.data.encoding import Encoding
from curemix.lifetime.workbook.estimates import Placed
from curemix.lifetime.workbook.sheets import Formula, Input, Sheet
from curemix.model.fitted import FittedModel

# Beyond e to this power, either way, a spreadsheet's arithmetic gives 0 or an error.
_WIDEST_LOG = 600.0
# Stands for the number of a row of a sheet by cycle, whose second column is the time.
ROW = "#"
TIME = f"$B{ROW}"


def in_words(model: FittedModel) -> str | None:
    """Survival at time t in terms of the workings' names; None if a part has no formula."""
    formulas = model.baseline.formulas
    if formulas is None or model.is_learned or model.curves.term < np.inf:
        return None
    names = {name: name for name in (*formulas.natural, "t")}
    basis = [f"basis{k + 2}" for k in range(len(formulas.basis))]
    return _survival(model, formulas.survival.format(*basis, **names), "cure", "log_H0", "t")


def survival_formula(
    sheet: Sheet, curve: str, placed: Placed, row: pd.DataFrame, basis: list[str]
) -> str | None:
    """Add a curve's workings to the sheet, and give its formula, for any `ROW`."""
    model, start = placed.model, len(sheet.rows)
    if (formulas := model.baseline.formulas) is None or in_words(model) is None:
        return None
    parameters, covariates = iter(zip(placed.parameters, placed.values, strict=True)), {}

    def predictor(name: str, encoding: Encoding | None) -> Formula:
        terms = list(_design(encoding, row))
        if not terms:
            return Formula(*next(parameters))
        for term in terms:
            if term not in covariates:
                covariates[term] = sheet.add(curve, f"covariate {term[0]}", Input(term[1]))
        text, total = next(parameters)
        for term, (cell, value) in zip(terms, islice(parameters, len(terms)), strict=True):
            text, total = f"{text}+{cell}*{covariates[term]}", total + value * term[1]
        return Formula(sheet.add(curve, name, Formula(text, total)), total)

    cure, logs, incidence = "", [], model.curves.incidence
    if incidence.is_linear:
        score, link = (
            predictor("predictor of incidence", model.encoder.incidence),
            LINKS[incidence.link],
        )
        logs.append(float(link.share(Jet(score.value)).log_cured.value))
        cure = sheet.add(curve, "cure", Formula(link.cure.format(score.text), np.exp(logs[0])))
    encodings = dict(enumerate(model.encoder.parts[1:]))
    predictors = [
        predictor(f"predictor of {name}", encodings.get(k))
        for k, name in enumerate(model.curves.latency.predictors)
    ]
    natural = {}
    for name, estimate, logged in model.curves.latency.natural([Jet(p.value) for p in predictors]):
        logs += [float(estimate.value)] if logged else []
        text = formulas.natural[name].format(*(one.text for one in predictors))
        value = float(np.exp(estimate.value) if logged else estimate.value)
        natural[name] = sheet.add(curve, name, Formula(text, value))
    if not (np.abs(logs) < _WIDEST_LOG).all():
        del sheet.rows[start:]
        return None
    latency = formulas.survival.format(*basis, **natural, t=TIME)
    return _survival(model, latency, cure, placed.parameters[-1], TIME)


def _design(encoding: Encoding | None, row: pd.DataFrame) -> Iterator[tuple[str, float]]:
    if encoding is not None and encoding.design.names:
        yield from zip(encoding.design.names, encoding.design.matrix(row)[0].tolist(), strict=True)


def _survival(model: FittedModel, latency: str, cure: str, log_jump: str, time: str) -> str:
    latency = f"IF({time}>0,{latency},1)"
    if model.rounding.instant:
        latency += f"*EXP(-EXP({log_jump}))"
    return model.curves.structure.formula.format(cure=cure, latency=latency)
