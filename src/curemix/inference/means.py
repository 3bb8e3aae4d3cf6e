"""The mean of a quantity over a population: whom to average over, the arms, and their contrasts."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.constants import REPRESENTATIVE_ROWS
from curemix.data.columns import as_frame, distinct_rows, fold
from curemix.data.encoding import Encoding
from curemix.data.formulas.design import columns_used
from curemix.data.outcome_columns import is_event
from curemix.data.paths import Paths, first_rows
from curemix.data.sample import Sample, gather
from curemix.data.subjects import critical_value
from curemix.data.subsamples import evenly, slices
from curemix.errors import InputError, listing, proportion, unknown
from curemix.inference.bootstrap import same_sums
from curemix.inference.quantities import Crossing, Quantity
from curemix.models.coefficients import wald_p_value
from curemix.models.curves import FittedCurves
from curemix.models.request import Request
from curemix.models.training_data import pooled_rows
from curemix.models.uncertainty import Estimand, Scale, Uncertainty, hull

# More values than this are taken for a measurement, of which the user must choose some.
MOST_ARMS = 20
_CONTROL = re.compile(
    "(controls?|placebo|observation|comparator|soc|bsc|standard|usual|(best )?supportive)"
    "( of)?( care| therapy| treatment| arm| group)?"
)
KINDS = ARM, DIFFERENCE, RATIO = 0, 1, 2
# Within that range there are as many rows as this many numbers a draw allow.
_NUMBERS_A_DRAW = 10_000
# The exact mean is taken a slice at a time, which stays in the cache.
_SLICE_ROWS, _SLICE_NUMBERS = 25_000, 2**18
# Many rows are predicted by the `quick` curves, and so many of them show what the exact ones add.
_CORRECTING_ROWS = 500
# The step of the finite difference that gives each subject's influence on a contrast.
_INFLUENCE_STEP = 1e-6


def control_first(arms: list[Any], reference: Any, treatment: str | None) -> list[Any]:
    """The arms, led by the one that the others are compared with.

    By default that is one named as a control, since the alphabet may put the treated arm first.
    """
    if reference is not None and reference not in arms:
        raise unknown(f"value of {treatment}", reference, arms)
    control = (named_control(arms) or arms)[0] if reference is None else reference
    return sorted(arms, key=lambda arm: arm != control)


def named_control(arms: list[Any]) -> list[Any]:
    """The arm, if just one is called a control and nothing else, as "tight control" is not.

    Words that every arm has, such as a drug that all are given, may be left out.
    """
    names = [re.findall(r"[^\W\d_]{2,}", fold(str(arm))) for arm in arms]
    own = [[word for word in one if not all(word in other for other in names)] for one in names]
    named = [
        arm
        for arm, *forms in zip(arms, names, own, strict=True)
        if any(_CONTROL.fullmatch(" ".join(words)) for words in forms)
    ]
    return named if len(named) == 1 else []


def subjects_and_arms(
    curves: FittedCurves,
    data: Any,
    treatment: str | None,
    values: Sequence[Any] | None,
    reference: Any,
    fixed: bool | None,
    weights: dict[str, Any],
    matched: list[str],
) -> tuple[Sample, list[Any], bool]:
    """Whom to average over, the treatment's values, and whether the subjects are taken as fixed.

    ``matched`` names the columns that are needed besides the covariates.
    """
    if isinstance(data, Sample):
        frame, weights = data.first_rows, {"cluster": data.outcome.subjects.clusters, **weights}
    else:
        frame = first_rows(as_frame(data), curves.training.roles, [*curves.columns, *matched])
    sample = _population(curves, frame, weights, matched)
    arms = arms_of(curves, sample.frame, treatment, values, reference)
    if fixed not in (None, True, False):
        raise InputError(f"fixed must be True or False, not {fixed!r}.")
    if fixed is None:
        fixed = not _are_training_rows(curves, frame, sample)
    has_clusters = sample.outcome.subjects.cluster_count or "cluster" in weights
    if curves.members[0].fit.clusters and not (fixed or has_clusters):
        raise InputError(
            "The model was fitted with clusters, which these data lack. Give cluster=, or "
            "fixed=True if the table is the population itself."
        )
    return sample, arms, fixed


def _population(
    model: FittedCurves, frame: pd.DataFrame, weights: dict[str, Any], matched: list[str]
) -> Sample:
    """The complete rows and their weights, checked as for a fit but with no need of an outcome."""
    kinds, roles = ("weights", "sampling_weights"), model.training.roles
    for name in weights.keys() - {*kinds, "cluster"}:
        raise unknown("argument", name, (*kinds, "cluster"))
    own = {role: column for role, column in roles.columns if column in frame.columns}
    outcome: dict[str, Any] = {"cluster": own.get("cluster"), **weights}
    for role, _ in roles.columns:
        if role in kinds and weights.keys().isdisjoint(kinds):
            if role not in own:
                raise InputError(
                    f"The model was fitted with {role}, which these data lack. Give {role}=, "
                    f"or {role}=None to count each row once."
                )
            outcome[role] = own[role]
    outcome["time"] = outcome["event"] = np.zeros(len(frame))
    if "event" in own:  # only so that the account of rows left out counts their events
        outcome["event"] = is_event(frame[own["event"]], roles.event_value)
    columns = [*columns_used(model.columns, frame), *columns_used(matched, frame)]
    imputed = model.imputed(columns) - set(matched)
    return gather(frame, columns, drop_missing=roles.drop_missing, imputed=imputed, **outcome)


def _are_training_rows(model: FittedCurves, frame: pd.DataFrame, sample: Sample) -> bool:
    """Whether they are as many, with the same mean in every column. No outcome is needed."""
    known = model.training
    outcome = [name for role, name in known.roles.columns if role != "upper" and name in frame]
    if known.omitted.rows:  # among them, those that have no outcome
        sample = sample.take(sample.frame.index.isin(frame[outcome].dropna().index))
    if sample.outcome.subjects.count != round(known.subjects):
        return False
    columns = [x for one in model.encoders for x in one.encode(sample.frame).matrices]
    if known.roles.unit == "subject":  # only the incidence was centred on one row a subject
        columns = columns[::3]
    centred = np.concatenate([sample.outcome.weights @ matrix for matrix in columns])
    return same_sums(centred, np.zeros(len(centred)), known.subjects)


def arms_of(
    model: FittedCurves, frame: pd.DataFrame, treatment: str | None, values: Any, reference: Any
) -> list[Any]:
    """The treatment's values, with the reference first."""
    if treatment is None:
        if values is not None or reference is not None:
            raise InputError("values= and reference= need a treatment to apply to.")
        return [None]
    if treatment not in model.columns:
        raise InputError(
            f"{treatment!r} is not a covariate of this model, so changing it changes nothing. "
            f"The covariates are: {listing(model.columns) or 'none'}."
        )
    if values is None:
        values = frame[treatment].dropna().drop_duplicates().sort_values().tolist()
        values += model.added_arms(treatment)
    elif reference is None:
        reference = next(iter(values), None)
    arms = list(dict.fromkeys(values))
    if not 0 < len(arms) <= MOST_ARMS or pd.isna(arms).any():
        raise InputError(
            f"There are {len(arms):,} values of {treatment!r}: {listing(arms)}. Choose from 1 to "
            f"{MOST_ARMS} of them with values=[...]."
        )
    fitted = [arm for arm in arms if arm not in model.added_arms(treatment)]
    for design in (part.design for one in model.encoders for part in one.parts):
        if any(pooled := pooled_rows(design, treatment, pd.Series(fitted))):
            raise InputError(
                f"{treatment!r} has no level {fitted[pooled.argmax()]!r} of its own, as rare and "
                f"new ones are pooled. Choose values= from {listing(design.levels[treatment])}."
            )
    return control_first(arms, reference, treatment)


def levels_of(curves: FittedCurves) -> dict[str, list[Any]]:
    """The levels of each covariate that is a category, or a number with two values."""
    found: dict[str, list[Any]] = {}
    for design in (part.design for encoder in curves.encoders for part in encoder.parts):
        found |= {name: list(levels) for name, levels in design.levels.items()}
        found |= {one.column: list(one.pair) for one in design.factors if one.column and one.pair}
    return {name: found[name] for name in curves.columns if name in found}


def typical_subject(curves: FittedCurves) -> dict[str, Any]:
    """A number is at its mean. A category, or a number with two values, is at its commonest."""
    parts = [part for encoder in curves.encoders for part in encoder.parts]
    terms = [found for part in parts for found in _own_terms(part)]
    values = {name: value for name, value, discrete in terms if not discrete}
    values |= curves.training.means
    # A category with no term of its own has no shares on record.
    values |= {name: levels[0] for part in parts for name, levels in part.design.levels.items()}
    values |= {name: value for name, value, discrete in terms if discrete}
    if lacking := [name for name in curves.columns if name not in values]:
        raise InputError(
            f"This model has no record of a typical {listing(lacking)}. Give rows to compare "
            "with, such as the training data, as background=."
        )
    return {name: values[name] for name in curves.columns}


def _own_terms(part: Encoding) -> Iterator[tuple[str, Any, bool]]:
    """Each column that is a term by itself, its typical value, and whether that is a mode."""
    for term in part.design.terms:
        if len(term.blocks) != 1 or len(term.blocks[0]) != 1:
            continue
        factor = part.design.factors[term.blocks[0][0][0]]
        if (name := factor.column) is None or factor.curve:
            continue
        means = part.centre[list(term.positions)]
        if factor.levels:
            shares = np.insert(means, factor.reference, 1 - means.sum())
            known = [level in part.design.levels[name] for level in factor.levels]
            yield name, factor.levels[np.argmax(shares.round(9) * known)], True
        elif factor.pair:
            yield name, factor.pair[int(means[0] > np.mean(factor.pair))], True
        else:
            yield name, float(means[0]), False


def representatives(predictions: Floats, weights: Floats, count: int) -> Ints:
    """Rows of equal weight, evenly through the ranking of the predictions, so no kind is missed."""
    order = np.argsort(predictions)
    marks = (np.arange(count) + 0.5) / count * weights.sum()
    return np.asarray(order[np.searchsorted(np.cumsum(weights[order]), marks)])


class Means:
    """Arrays run over (draw or subject,) arm and the quantity's values."""

    def __init__(
        self,
        curves: FittedCurves,
        sample: Sample,
        quantity: Quantity,
        treatment: str | None = None,
        arms: list[Any] | None = None,
    ) -> None:
        self.curves, self.subjects, self.quantity = curves, sample.outcome.subjects, quantity
        self.treatment, self.arms = treatment, arms or [None]
        frame = sample.first_rows.assign(**{treatment: self.arms[0]} if treatment else {})
        firsts, kinds = distinct_rows(frame)
        distinct = frame.iloc[firsts]
        quick = curves.quick if len(firsts) > 4 * _CORRECTING_ROWS else curves
        own = self._predicted(quick, distinct)
        if quick is not curves:
            some = evenly(np.arange(len(own)), _CORRECTING_ROWS)
            own += (self._predicted(curves, distinct.iloc[some]) - own[some]).mean(axis=0)
        self.rows = own[kinds]
        self.means = self.subjects.mean(self.rows)

        shares = np.bincount(kinds, self.subjects.weights) / self.subjects.weights.sum()
        most = int(np.clip(_NUMBERS_A_DRAW // quantity.cost, *REPRESENTATIVE_ROWS))
        if len(shares) > most:
            # Competing events' shares add up to 1, so the first value alone ranks the rows.
            picks = representatives(own[..., 0].mean(axis=1), shares, most)
            shares = np.bincount(picks, minlength=len(shares)) / most
        few = np.flatnonzero(shares)
        self._few = self._request(distinct.iloc[few])
        self._rough = quantity.mean(self._few, np.kron(np.eye(len(self.arms)), shares[few]))
        with np.errstate(all="ignore"):
            self._multiple = np.nan_to_num(self.means / self._rough(curves), nan=1.0, posinf=1.0)

    def _predicted(self, curves: FittedCurves, frame: pd.DataFrame) -> Floats:
        pieces = slices(len(frame), min(_SLICE_ROWS, _SLICE_NUMBERS // self.quantity.cost))
        values = (self.quantity.values(self._request(frame.iloc[rows]))(curves) for rows in pieces)
        return np.concatenate([np.stack(np.split(one, len(self.arms)), axis=1) for one in values])

    def of(self, curves: FittedCurves) -> Floats:
        """The means under similar curves, such as draws. Only the representative rows are read."""
        return np.minimum(self._rough(curves) * self._multiple, self.quantity.most)

    def under(self, curves: FittedCurves) -> Self:
        """Under another model of the same columns."""
        other = copy(self)
        other.curves, other.means = curves, self.of(curves)
        other.rows = self.rows - self.means + other.means
        return other

    def table(self, uncertainty: Uncertainty, level: float, *, fixed: bool) -> pd.DataFrame:
        """A row for each value and each arm or contrast. ``kind`` says which of the `KINDS` it is.

        Unless the subjects are ``fixed``, the limits allow for their being a sample.
        """
        proportion("level", level)
        quantity, count, scale = self.quantity, len(self.arms), self._scale
        with np.errstate(all="ignore"):
            estimate = _contrasts(self.means)
            estimand = Estimand(
                lambda curves: _contrasts(self.of(curves)),
                scale,
                quantity.reach,
                quantity.times(self._few),
                0.0 if fixed else self._sampling_variance(),
                is_smooth=not isinstance(quantity, Crossing),
                is_hazard=quantity.name == "hazard",
            )
            limits = hull(uncertainty.limits(estimand, level), estimate[None])
            columns = {"estimate": estimate, "lower": limits[0], "upper": limits[1]}
            is_wald = uncertainty.is_normal(quantity.reach) & estimand.is_smooth
            if count > 1 and not (self.curves.doubts_tail or uncertainty.is_unbounded):
                columns["p"] = np.where(is_wald, self._p_values(estimate, limits, level), np.nan)
        labels, arms = quantity.labels, self.arms + 2 * self.arms[1:]
        table = labels.loc[labels.index.repeat(len(arms))].assign(value=arms * len(labels))
        table = table.assign(**{name: one.T.ravel() for name, one in columns.items()})
        return table.assign(kind=np.tile(self._kinds[:, 0], len(labels))).reset_index(drop=True)

    def _request(self, frame: pd.DataFrame) -> Request:
        """The rows once for each arm, with the treatment set to it."""
        if self.treatment is not None:
            frame = pd.concat([frame.assign(**{self.treatment: arm}) for arm in self.arms])
        return self.quantity.request(Paths(frame))

    @property
    def _kinds(self) -> Floats:
        return np.repeat(KINDS, [len(self.arms), len(self.arms) - 1, len(self.arms) - 1])[:, None]

    @property
    def _scale(self) -> Scale:
        """The logit for a bounded mean, the log for a ratio or an unbounded mean, else as it is."""
        most, is_plain = np.maximum(self.quantity.most, 1e-300), self._kinds == DIFFERENCE
        inverse = np.where(self._kinds == ARM, 1 / most, 0.0)
        return Scale(
            lambda x: np.where(is_plain, x, -np.log(np.maximum(1 / x - inverse, 0))),
            lambda y: np.where(is_plain, np.clip(y, -most, most), 1 / (np.exp(-y) + inverse)),
        )

    def _sampling_variance(self) -> Floats:
        """The variance that comes of the subjects being a sample, by their influence functions."""
        scale, moved = self._scale, self.means + _INFLUENCE_STEP * (self.rows - self.means)
        pulls = (scale.to(_contrasts(moved)) - scale.to(_contrasts(self.means))) / _INFLUENCE_STEP
        return self.subjects.variance_from(np.where(np.isfinite(pulls), pulls, 0))

    def _p_values(self, estimate: Floats, limits: Floats, level: float) -> Floats:
        """The p-values of Wald tests, read back from Wald limits."""
        centre, (lower, upper) = self._scale.to(estimate), self._scale.to(limits)
        clusters = self.curves.members[0].fit.clusters
        z = critical_value(level, clusters) * centre / (centre - np.where(centre > 0, lower, upper))
        return np.where(self._kinds == ARM, np.nan, wald_p_value(z, clusters))


def _contrasts(means: Floats) -> Floats:
    """The arms, then the others' differences from the first, then their ratios to it."""
    first, others = means[..., :1, :], means[..., 1:, :]
    return np.concatenate([means, others - first, others / first], axis=-2)
