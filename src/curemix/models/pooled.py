"""Fits to multiply imputed data, combined by Rubin's (1987) rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats
from curemix.display import Block
from curemix.errors import InputError
from curemix.models.average import AveragedCurves, ModelMixture
from curemix.models.coefficients import terms_with_ratios
from curemix.models.curves import FittedModel
from curemix.models.draws import verdict_of
from curemix.models.summary import data_sentences, summary_blocks
from curemix.models.uncertainty import Estimand, uncertainty_by_kind


@dataclass(frozen=True, eq=False, repr=False)
class PooledCurves(AveragedCurves):
    """An average with equal weights, of one model under each imputation."""

    @classmethod
    def of(cls, members: Sequence[FittedModel]) -> Self:
        if len(members) < 2:
            raise InputError("Give a list of two or more fitted models, one for each imputation.")
        models = {f"imputation {number}": one for number, one in enumerate(members, start=1)}
        for name, one in models.items():
            if fault := _fault(members[0], one):
                raise InputError(f"The model of {name} cannot be pooled: {fault}.")
        return cls(dict(models), np.full(len(members), 1 / len(members)))

    @cached_property
    def leading(self) -> FittedModel:
        """The first fit, with each level's mean counts over the imputations."""
        first, each = self.members[0], (one.data.tallies for one in self.members)
        tallies = tuple(np.mean(part, axis=0) for part in zip(*each, strict=False))
        return replace(first, data=replace(first.data, tallies=tallies))

    def statements(self) -> Iterator[str]:
        yield (
            f"Fits to {len(self.members)} imputations were combined by Rubin's rules (Rubin 1987), "
            "which assumes that values were missing at random."
        )

    def cautions(self) -> list[str]:
        return list(dict.fromkeys(text for one in self.members for text in one.cautions()))

    @property
    def coefficients_(self) -> pd.DataFrame:
        """Barnard and Rubin's (1999) degrees of freedom start from the events, or the clusters.

        A curve's basis is left out, since its knots move with the imputed values.
        """
        first, count = self.members[0], len(self.members)
        tables = [one.coefficients_ for one in self.members]
        estimates, errors = np.array([one[["estimate", "se"]] for one in tables]).T
        mean, between = estimates.mean(axis=1), (1 + 1 / count) * estimates.var(axis=1, ddof=1)
        error = np.sqrt((errors**2).mean(axis=1) + between)
        clusters = first.fit.clusters
        whole = clusters - 1 if clusters else max(first.data.events - len(mean), 1)
        share = between / error**2
        df = 1 / (share**2 / (count - 1) + (whole + 3) / ((whole + 1) * whole * (1 - share)))
        reach, p = special.stdtrit(df, 0.975) * error, 2 * special.stdtr(df, -np.abs(mean) / error)
        columns = {"estimate": mean, "se": error, "lower": mean - reach, "upper": mean + reach}
        columns |= {"p": p, "df": df, "fmi": share + (1 - share) * 2 / (df + 3)}
        table = pd.DataFrame(columns, tables[0].index)
        designs = [part.design for part in first.encoder.parts]
        bases = [name for one in designs for name in {*one.names} - {*terms_with_ratios(one)}]
        return table[~table.index.get_level_values("term").str.endswith(tuple(bases))]


def _fault(first: FittedModel, model: FittedModel) -> str:
    if not model.converged_:
        return "its fit did not converge, and to leave it out would bias the rest"
    if model.fit.uncertainty.covariance is None:
        return "Rubin's rules need standard errors, which learners, penalties and 'aft' lack"
    if np.isinf(model.coefficients_["se"]).any():
        return "a coefficient has no finite standard error. Merge sparse levels, or use fewer terms"
    if not np.isclose(first.data.fingerprint[0], model.data.fingerprint[0], rtol=1e-10):
        return "its subjects or outcomes are not those of the first. Impute only covariates"
    if model.encoder.names != first.encoder.names:
        return "its terms or levels are not those of the first. Impute a category as its own levels"
    both = first, model
    forms = {(m.description, m.options.tail, m.curves.term, m.n_parameters_) for m in both}
    if len(forms) > 1 or model.data.background != first.data.background:
        return "its options are not those of the first"
    return ""


class Imputations(ModelMixture):
    """The draws mix the imputations. Limits also allow for there being only a few of those."""

    def percentiles(self, estimand: Estimand, level: float) -> Floats:
        """Each side of the mixture, of variance W + B (m − 1)/m, grows to W + B (m + 1)/m."""
        curves, scale, count = self.curves, estimand.scale, len(self.models)
        mixed = super().percentiles(estimand, level)
        own = [estimand.function(curves.only(name, one)) for name, one in curves.models.items()]
        between = np.var([scale.to(one) for one in own], axis=0, ddof=1)
        centre = scale.to(estimand.function(curves))
        reaches = scale.to(mixed) - centre
        total = (reaches / special.ndtri(0.5 + level / 2)) ** 2 + 2 * between / count
        df = (count - 1) / np.minimum((1 + 1 / count) * between / total, 1) ** 2
        reaches = np.sign(reaches) * special.stdtrit(df, 0.5 + level / 2) * np.sqrt(total)
        # At the edge of its range a value has no scale to move on.
        return np.where(np.isfinite(reaches), scale.back(centre + reaches), mixed)


uncertainty_by_kind.register(PooledCurves, Imputations.of)


@summary_blocks.register
def _summary(curves: PooledCurves) -> Iterator[Block]:
    model, verdict = curves.leading, verdict_of(curves)
    yield "\n".join([model.description, *(verdict.sentences if verdict else ())])
    yield from (f"Warning: {sentence}" for sentence in curves.cautions())
    yield "\n".join([*data_sentences(model), *curves.statements(), "For the ratios, use table()."])
    yield curves.coefficients_
