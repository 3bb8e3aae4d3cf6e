"""What `analyze` returns."""

from dataclasses import dataclass
from typing import Any

from curemix.analysis.export import as_dict
from curemix.analysis.findings import Findings
from curemix.analysis.sections import Memo, Written
from curemix.analysis.wording import checks, effects, models, opening


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Findings, Memo):
    """What `curemix.analyze` found. It prints as a memo. A piece that is absent is None.

    Attributes
    ----------
    sections : tuple of Section
        The findings in words and tables, in reading order.
    brief : tuple of Section
        The answer and its key table, as the command prints them.
    identified : bool or None
    cure : Cure
    coefficients : DataFrame
    sample : Sample
        The rows used.
    covariates, candidates : tuple of str
        The columns used; and, if none was asked for, those that could be.
    left_out : dict
        Why each column was not taken as a covariate.
    suspects : dict
        Why each covariate that was asked for by name seems to leak the outcome.
    decisions : tuple of str
        What the analysis settled by itself, such as a baseline or a penalty.
    model, model_name
        The regression, fitted to all rows, that gives the cure fraction and the coefficients.
    chosen, chosen_name
        The model that is explained: that regression, unless another predicts clearly better.
    times : tuple of float
        The horizons.
    survival : DataFrame
        Its mean at the horizons, if they were given and there is no treatment.
    diagnosis, bootstrap, contrast, proportional_hazards
        Of ``model``.
    comparison, held_out
        The models side by side, and a sentence on how rows were held out.
    importance, dependence, calibration
        Of ``chosen``. ``dependence`` has a Series for each of the leading covariates.
    failures : dict
        Why each piece that failed did so.
    command, source : str
        The command line that made this, and the name of the data; empty from Python.
    versions : dict
    """

    def _written(self) -> Written:
        return {
            "answer": ("The answer", opening.answer(self)),
            "data": ("The data", opening.data(self)),
            "treatment": ("The treatment", effects.treatment(self)),
            "comparison": ("Models compared", models.comparison(self)),
            "coefficients": ("Coefficients", effects.coefficients(self)),
            "drivers": ("What predicts cure and timing", effects.drivers(self)),
            "checks": ("Checks", checks.checks(self)),
            "failures": ("What could not be done", checks.failures(self.failures)),
        }

    def _written_briefly(self) -> Written:
        if self.contrast is not None:
            key, blocks = "treatment", effects.main_contrast(self)
        elif self.covariates:
            key, blocks = "coefficients", effects.main_ratios(self)
        else:
            key, blocks = "comparison", models.ranking(self)
        whole = self._written()
        whole = {**whole, key: (whole[key][0], blocks)}
        return {name: whole[name] for name in ("answer", key, "data", "failures")}

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values for `json.dumps`: no NaN, and no subject's row."""
        about = {"source": self.source, "command": self.command, "versions": self.versions}
        return as_dict(self, self.sections) | about
