"""From a fit's parameters to its family's, for some subjects."""

from typing import Any

import numpy as np
import pandas as pd

from curemix.data.encoding import Encoding
from curemix.likelihood.incidence import LINKS
from curemix.likelihood.jet import Jet
from curemix.workflows.workbook.estimates import Placed
from curemix.workflows.workbook.formulas import by_element
from curemix.workflows.workbook.sheets import Formula, Sheet

_IN_USE = 5  # the column of the sheet of parameters


def fingerprint(frame: pd.DataFrame) -> bytes:
    return pd.util.hash_pandas_object(frame.assign(_0=0), index=False).to_numpy().tobytes()


class Workings(Sheet):
    def __init__(self, parameters: Sheet) -> None:
        about = (
            "From the parameters in use to linear predictors, the cure fraction, and the family's "
            "parameters as flexsurv names them. There is a column for each covariate pattern."
        )
        super().__init__("Workings", about, ["fit", "arm", "quantity"], 3, digits=11)
        self.parameters = parameters
        self._known: dict[object, Any] = {}

    @staticmethod
    def patterns(count: int) -> list[str]:
        return [f"pattern {k + 1}" for k in range(count)]

    def of(self, fit: Placed, arm: str, frame: pd.DataFrame, key: bytes) -> dict[str, str]:
        """The address of each of the family's parameters, and of the cure, for these subjects."""
        if (fit, key) not in self._known:
            self.header += self.patterns(len(frame))[len(self.header) - self.labels :]
            self._known[fit, key] = self._cells(fit, arm, frame)
        return dict(self._known[fit, key])

    @np.errstate(all="ignore")
    def _cells(self, fit: Placed, arm: str, frame: pd.DataFrame) -> dict[str, str]:
        model, formulas, values, used = fit.model, fit.model.baseline.formulas, fit.values, 0
        assert formulas is not None

        def add(quantity: str, text: str, value: Any) -> str:
            return self.add_rows([(fit.name, arm, quantity)], np.atleast_2d(value), text)

        def predictor(name: str, encoding: Encoding | None) -> Formula:
            """From the next parameters in turn: a constant, and then slopes."""
            nonlocal used
            first, terms = used, encoding.design.names if encoding else ()
            used += 1 + len(terms)
            constant = self.parameters.address(fit.row + first, _IN_USE)
            if not (encoding and terms):
                return Formula(constant, values[first])
            matrix = encoding.design.matrix(frame).T
            if (key := (terms, matrix.tobytes())) not in self._known:
                self._known[key] = self.add_rows([("covariate", arm, x) for x in terms], matrix)
            slopes = self.parameters.address(fit.row + first + 1, _IN_USE, len(terms))
            text = f"{constant}+MMULT(TRANSPOSE({slopes}),{self._known[key]})"
            value = values[first] + values[first + 1 : used] @ matrix
            return Formula(add(f"predictor of {name}", text, value), value)

        incidence, latency = model.curves.incidence, model.curves.latency
        cells = {"log_H0": self.parameters.address(fit.row + len(values) - 1, _IN_USE)}
        if incidence.is_linear:
            score, link = predictor("incidence", model.encoder.incidence), LINKS[incidence.link]
            cure = np.exp(link.share(Jet(score.value)).log_cured.value)
            cells["cure"] = add("cure", by_element(link.cure).format(score.text), cure)
        encodings = dict(enumerate(model.encoder.parts[1:]))
        own = [predictor(name, encodings.get(k)) for k, name in enumerate(latency.predictors)]
        for name, estimate, logged in latency.natural([Jet(one.value) for one in own]):
            text = by_element(formulas.natural[name]).format(*(one.text for one in own))
            cells[name] = add(name, text, np.exp(estimate.value) if logged else estimate.value)
        return cells
