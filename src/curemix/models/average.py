"""The weighted mean of several models' survival curves, and its uncertainty."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats
from curemix.data.encoding import Encoder
from curemix.display import Block, percent
from curemix.errors import InputError, counted, listing
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import Normal, can_be_held
from curemix.models.joined import joined_uncertainty
from curemix.models.request import ORIGIN, Request, first_time
from curemix.models.summary import summary_blocks
from curemix.models.uncertainty import Certainty, Estimand, Uncertainty, hull, uncertainty_by_kind

_MODELS_LISTED = 12


@dataclass(frozen=True, eq=False, repr=False)
class AveragedCurves(FittedCurves):
    """Survival is Σ w S over the ``models``, and every other prediction follows from that curve.

    A model that did not converge has weight 0. ``failed`` names those that gave no fit at all.
    """

    models: dict[str, FittedCurves]
    weights: Floats
    failed: tuple[str, ...] = ()

    @cached_property
    def weighted(self) -> dict[str, float]:
        """The weights that are above 0, the greatest first."""
        names, order = list(self.models), np.argsort(-self.weights, kind="stable")
        return {names[k]: float(self.weights[k]) for k in order if self.weights[k] > 0}

    @property
    def kept(self) -> list[FittedCurves]:
        """The models that have any weight, the greatest first."""
        return [self.models[name] for name in self.weighted]

    @property
    def members(self) -> tuple[FittedModel, ...]:
        return tuple(one for model in self.kept for one in model.members)

    @property
    def encoders(self) -> list[Encoder]:
        return [one for model in self.models.values() for one in model.encoders]

    @cached_property
    def leading(self) -> FittedModel:
        """The rows are the same for all, but only a cure model has looked at their follow-up."""
        return next((one for one in self.kept if one.has_cure), self.kept[0]).leading

    @property
    def cure_fraction_(self) -> float:
        return sum(w * self.models[name].cure_fraction_ for name, w in self.weighted.items())

    def alternatives(self) -> dict[str, tuple[float, FittedCurves]]:
        return {name: (weight, self.models[name]) for name, weight in self.weighted.items()}

    def only(self, name: str, curves: FittedCurves) -> Self:
        """With all the weight on one model, in this form. It reads the same columns."""
        weights = np.array([one == name for one in self.models], dtype=float)
        return replace(self, models=self.models | {name: curves}, weights=weights)

    @property
    def unconverged(self) -> list[str]:
        return [name for name, one in self.models.items() if not one.converged_]

    def left_out(self) -> list[str]:
        lost = {"failed": self.failed, "did not converge": self.unconverged}
        return [f"No weight for {listing(lost[why])}: the fit {why}." for why in lost if lost[why]]

    def cautions(self) -> list[str]:
        sentences = self.left_out()
        bounded = [name for name in self.weighted if is_on_boundary(self.models[name])]
        if held := [name for name in bounded if all(map(can_be_held, self.models[name].members))]:
            sentences.append(
                f"{percent(sum(self.weighted[name] for name in held))} of the weight is on "
                f"{counted(len(held), 'model')} at a boundary, such as a cure fraction of 0: "
                f"{listing(held, 3)}. Intervals and draws hold those parameters at the boundary."
            )
        if loose := [name for name in bounded if name not in held]:
            sentences.append(
                f"Under {listing(loose, 3)} the timing of some group's events is not determined, "
                "as when it has none. Its intervals are wide, and there are no draws."
            )
        return sentences

    def tail_caution(self, reach: float) -> str:
        """An average of models with and without cure already allows for several tails."""
        kinds = {one.has_cure for one in self.kept}
        return "" if len(kinds) > 1 else super().tail_caution(reach)

    def parameters_of(self, draws: Sequence[FittedCurves]) -> pd.DataFrame:
        """The models share no parameter, so this says which one each draw is from."""
        names = [next(iter(one.weighted)) for one in draws if isinstance(one, AveragedCurves)]
        cures = [one.cure_fraction_ for one in draws]
        return pd.DataFrame({"model": names, "cure_fraction": cures})

    def evaluate(self, request: Request, quantity: str, times: Floats) -> Floats:
        if len(models := self.kept) == 1:
            return models[0].evaluate(request, quantity, times)
        if quantity == "quantile":
            return self._quantiles(request, times)
        # Survivors come mostly from the models under which more survive.
        logs = self._log_shares(request, times if quantity == "hazard" else request.given)
        values = (one.evaluate(request, quantity, times) for one in models)
        pairs = zip(logs, values, strict=True)
        with np.errstate(all="ignore"):
            if quantity == "cumulative_hazard":
                log_survival: Floats = reduce(np.logaddexp, (log - one for log, one in pairs))
                return np.maximum(-log_survival, 0.0)
            # A model with no part adds nothing, even if its value is infinite.
            parts = (np.exp(log) * np.where(log > -np.inf, one, np.sign(one)) for log, one in pairs)
            total: Floats = reduce(np.add, parts)
        return np.minimum(total, 1.0) if quantity in ("cure", "survival") else total

    def _log_shares(self, request: Request, times: Floats | None) -> Floats:
        """Each model's log weight for each subject, updated by Bayes' rule for what is given."""
        prior = np.log(list(self.weighted.values()))[:, None, None]
        plain, logs = Request(request.frame, None, request.uncured, history=request.history), prior
        with np.errstate(all="ignore"):
            if request.uncured:
                logs = logs + np.log1p([-one.evaluate(plain, "cure", ORIGIN) for one in self.kept])
            if times is not None:
                logs = logs - [one.evaluate(plain, "cumulative_hazard", times) for one in self.kept]
            logs = np.where(np.isneginf(logs).all(axis=0), prior, logs)
            return np.asarray(special.log_softmax(logs, axis=0))

    def _quantiles(self, request: Request, shares: Floats) -> Floats:
        needed = -np.log1p(-shares) * (1 - 1e-13)
        hazard = partial(self.evaluate, request, "cumulative_hazard")
        times = first_time(lambda at: hazard(at) >= needed, (len(request.frame), shares.shape[1]))
        return np.asarray(times + 0 * shares + 0 * self.evaluate(request, "survival", ORIGIN))


def is_on_boundary(model: FittedCurves) -> bool:
    return any(one.fit.uncertainty.flat.size for one in model.members)


@dataclass
class ModelMixture(Uncertainty):
    """One of the models is true, with the probability of its weight, and then has its own error."""

    curves: AveragedCurves
    models: dict[str, Uncertainty]

    @classmethod
    def of(cls, curves: AveragedCurves) -> Self:
        """A parameter on a boundary is held there, so that one model does not spoil the rest."""
        each = {}
        for name, model in zip(curves.weighted, curves.kept, strict=True):
            fits = model.members
            if any(one.fit.uncertainty.covariance is None for one in fits):
                raise InputError(
                    f"Model {name!r} has no formula for its uncertainty, so this average has no "
                    "intervals or draws. Average regression models without a penalty."
                )
            own = [Certainty(one) if one.is_draw else Normal.of(one, holds=True) for one in fits]
            each[name] = joined_uncertainty(model, own)
        return cls(curves, each)

    def draws(self, n: int, rng: np.random.Generator) -> list[AveragedCurves]:
        drawn = [
            self.curves.only(name, one)
            for name, count in self._counts(n, rng).items()
            for one in self.models[name].draws(count, rng)
        ]
        return [drawn[k] for k in rng.permutation(n)] if len(self.models) > 1 else drawn

    def stacks(self, n: int, rng: np.random.Generator) -> list[AveragedCurves]:
        return [
            self.curves.only(name, self.models[name].stacks(count, rng)[0])
            for name, count in self._counts(n, rng).items()
        ]

    def alternatives(self) -> list[tuple[float, Uncertainty]]:
        mean = self.curves
        return [
            (mean.weighted[name], ModelMixture(mean.only(name, one.curves), {name: one}))
            for name, one in self.models.items()
        ]

    def limits(self, estimand: Estimand, level: float) -> Floats:
        """A model that is alone, or that has no draws, gives its own."""
        found = [] if len(self.models) == 1 else [super().limits(estimand, level)]
        for name, own in self.models.items():
            if own.is_unbounded or len(self.models) == 1:

                def function(moved: FittedCurves, name: str = name) -> Floats:
                    return estimand.function(self.curves.only(name, moved))

                found.append(own.limits(replace(estimand, function=function), level))
        return reduce(hull, found)

    def _counts(self, n: int, rng: np.random.Generator) -> dict[str, int]:
        """Each model has its share of the draws, to the nearest one."""
        ends = np.floor(n * np.cumsum(list(self.curves.weighted.values()))[:-1] + rng.random())
        counts = np.diff(np.minimum(ends, n), prepend=0, append=n).astype(int).tolist()
        return {name: count for name, count in zip(self.models, counts, strict=True) if count}


@summary_blocks.register
def _summary(curves: AveragedCurves) -> Iterator[Block]:
    weighted, models = curves.weighted, curves.models
    yield f"The average of {counted(len(weighted), 'model')}."
    names = list(weighted)[:_MODELS_LISTED]
    cells = [[weighted[name], models[name].cure_fraction_] for name in names]
    yield pd.DataFrame(np.array(cells), names, ["weight", "cure fraction"]).map(percent)
    if rest := list(weighted.values())[_MODELS_LISTED:]:
        yield f"{percent(sum(rest))} of the weight is on {counted(len(rest), 'other')}."
    yield from curves.cautions()


uncertainty_by_kind.register(AveragedCurves, ModelMixture.of)
