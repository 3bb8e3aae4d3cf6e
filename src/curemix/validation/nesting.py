"""Whether one fitted model is a special case of another, fitted to the same data."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.data.encoding import Encoding
from curemix.data.formulas.factors import CovariateSpline
from curemix.errors import InputError, listing
from curemix.inference.bootstrap import same_sums
from curemix.models.curves import NEGLIGIBLE_CURE, FittedModel
from curemix.models.training_data import TrainingData

# For each family, those of which it is a special case at an interior value of their parameters.
_WIDER = {
    "exponential": ("weibull", "gamma", "gengamma", "spline"),
    "weibull": ("gengamma", "spline"),
    "lognormal": ("gengamma", "spline-normal"),
    "loglogistic": ("spline-odds",),
    "gamma": ("gengamma",),
}
# For a family, the one of which it is the special case with a shape of 0.
_WIDER_BY_A_SHAPE = {"exponential": "gompertz"}
# The families whose shape parameter is not the same one in the wider families.
_OWN_SHAPE = ("gamma",)
# Made-up rows for each column, on which one formula is checked to span another.
_PROBES_A_COLUMN = 40


class NotNested(InputError):
    """The first model is not a special case of the second."""


class Nesting(NamedTuple):
    """Where the smaller model lies within the larger.

    Attributes
    ----------
    boundaries
        The restrictions that hold one parameter at the edge of its range.
    irregular
        Why no mixture of chi-squares is the reference distribution; empty if one is.
    """

    boundaries: tuple[str, ...] = ()
    irregular: str = ""


def data_difference(first: TrainingData, second: TrainingData) -> str:
    """How the outcomes that two models were fitted to differ; empty if they do not."""
    if first.roles.external != second.roles.external:
        return "their external counts differ"
    if first.subjects != second.subjects:
        return (
            f"they have {first.subjects:,.0f} and {second.subjects:,.0f} subjects. If a covariate "
            "has gaps, fit every model to the complete rows"
        )
    same = same_sums(first.fingerprint[:1], second.fingerprint[:1], first.subjects)
    return "" if same and first.special == second.special else "their rows or outcomes differ"


def nesting(small: FittedModel, large: FittedModel, frame: pd.DataFrame | None) -> Nesting:
    """Raise `NotNested` with the reason, or say where in ``large`` the small model lies."""
    baseline = _baselines(small, large)
    structure = _structures(small, large)
    parts = small.encoder.parts, large.encoder.parts, _column_sums(small), _column_sums(large)
    for few, many, few_sums, many_sums in zip(*parts, strict=True):
        # A relation that holds on made-up rows must also hold for the sums over the real ones.
        expected = many_sums @ _in_terms_of(few, many, frame)
        if not same_sums(few_sums, expected, small.training.subjects):
            raise NotNested(
                f"In the {few.design.part}, the smaller model's columns are not the larger's "
                "on the data fitted: a covariate's values differ, or its terms are not nested."
            )
    boundaries = baseline.boundaries + structure.boundaries
    several = "two parameters are on a boundary" if len(boundaries) > 1 else ""
    return Nesting(boundaries, baseline.irregular or structure.irregular or several)


def _baselines(small: FittedModel, large: FittedModel) -> Nesting:
    few, many = small.baseline, large.baseline
    if few.has_density != many.has_density:
        raise NotNested("A semiparametric likelihood cannot be compared with a parametric one.")
    if not (few.has_density or many.has_density):
        if few.strata != many.strata:
            raise NotNested("The models have different strata, so their likelihoods differ.")
        if small.options.ties != large.options.ties:
            raise NotNested("The models treat tied times differently, so their likelihoods differ.")
        if (small.tail_ is None) != (large.tail_ is None):
            raise InputError(
                "No cure against cure cannot be tested with a semiparametric baseline: under the "
                "zero tail, anyone followed past the last event is cured by definition, and the "
                "exponential tail is not nested. Fit both with a named family, such as 'weibull' "
                "or 'gengamma'."
            )
        if small.tail_ != large.tail_:
            raise NotNested(
                f"One model has the {small.tail_} tail and the other the {large.tail_} tail. "
                "Fit both with the same tail=."
            )
        return Nesting()
    if (small.fit.hold is None) != (large.fit.hold is None):
        raise NotNested(
            "One model's cure fraction is held at its posterior mean, so it is not a free "
            "maximum of the likelihood. Fit with tail='family'."
        )
    if small.rounding != large.rounding:
        raise NotNested("They read the rounded times differently. Fit both with one rounding=.")
    if few == many:
        return Nesting()
    inner, outer = few.name, many.name
    if inner == outer and few.may_level_off and large.has_cure:
        _require_rising_gompertz(small)
        return Nesting()
    if _WIDER_BY_A_SHAPE.get(inner) == outer:
        if many.may_level_off:  # its shape may be negative, so 0 is not a boundary
            return Nesting()
        lost = "the shape's covariates mean nothing when it is 0"
        return Nesting(("a Gompertz shape of 0",), lost if large.encoder.shape.scale.size else "")
    within = outer in _WIDER.get(inner, ())
    if few.has_knots and inner == outer:
        within = set(few.knots) <= set(many.knots)
        outer += " with other knots"
    if not within:
        raise NotNested(f"The {inner} baseline is not a special case of the {outer}.")
    if small.encoder.shape.scale.size and (inner in _OWN_SHAPE or many.has_knots):
        raise NotNested(f"Covariates on the shape act differently in the {inner} and the {outer}.")
    return Nesting()


def _require_rising_gompertz(small: FittedModel) -> None:
    """Without cure a Gompertz shape may be negative, but a cure model allows only positive."""
    if small.encoder.shape.scale.size:
        raise NotNested("Covariates act on the Gompertz shape without cure, and on its log with.")
    latency = small.curves.latency
    if latency.parameters[1 + len(latency.slopes)] < 0:  # the shape, after the rate's terms
        raise NotNested(
            "Its Gompertz shape is negative, so its survival levels off although it has no cure "
            "fraction. The best Gompertz in which everyone has the event is then "
            "baseline='exponential': use that as the smaller model."
        )


def _structures(small: FittedModel, large: FittedModel) -> Nesting:
    few, many = small.curves.structure, large.curves.structure
    extra = large.encoder.incidence.scale.size > small.encoder.incidence.scale.size
    lost = "incidence coefficients mean nothing when nobody is cured" if extra else ""
    if few == many:
        inner, outer = small.options.learner, large.options.learner
        if small.encoder.incidence.scale.size and inner != outer:
            raise NotNested(f"The links differ: {inner} and {outer}.")
        return Nesting(irregular=lost if small.cure_fraction_ < NEGLIGIBLE_CURE else "")
    if few.has_cure:
        raise NotNested(f"The structure {few.name!r} is not a special case of {many.name!r}.")
    if many.is_mixture:
        return Nesting(("no cure fraction",), lost)
    # With nobody cured these structures multiply the latency's hazard by a constant.
    if small.baseline.has_density and small.baseline.is_proportional:
        limit = f"no cure is only a limit of the {many.name} structure"
        return Nesting(("no cure fraction",), limit)
    raise NotNested(f"With this baseline, no cure is not a special case of {many.name!r}.")


def _column_sums(model: FittedModel) -> list[Floats]:
    ends = np.cumsum([part.scale.size for part in model.encoder.parts])
    return np.split(model.training.fingerprint[1:], ends[:-1])


def _in_terms_of(few: Encoding, many: Encoding, frame: pd.DataFrame | None) -> Floats:
    """The weights that make each standardised column of one design from those of the other."""
    names, part = few.design.names, few.design.part
    if set(names) <= set(many.design.names):
        return np.eye(len(many.scale))[:, [many.design.names.index(name) for name in names]]
    if lacking := [name for name in few.design.columns if name not in many.design.columns]:
        raise NotNested(f"The larger model's {part} lacks {listing(lacking)}.")
    rows = _probe_rows(few, many) if frame is None else frame
    advice = " If they are on your data, pass the data too." if frame is None else ""
    try:
        wanted, offered = (one.matrix(rows) for one in (few, many))
    except InputError:
        raise NotNested(f"The {part} terms could not be shown to be nested.{advice}") from None
    offered = np.column_stack([offered, np.ones(len(rows))])
    weights = np.linalg.lstsq(offered, wanted)[0]
    if (apart := np.abs(wanted - offered @ weights).max(axis=0) > 1e-7).any():
        raise NotNested(
            f"In the {part}, {listing(np.array(names)[apart].tolist())} cannot be made from the "
            f"larger model's terms, so they are not nested.{advice}"
        )
    return np.asarray(weights[:-1])


def _probe_rows(few: Encoding, many: Encoding) -> pd.DataFrame:
    """Made-up rows, with every level and as near the training range as the designs reveal."""
    rng, count = np.random.default_rng(0), _PROBES_A_COLUMN * (len(many.scale) + 5)
    values: dict[str, object] = {name: rng.lognormal(1, 1.5, count) for name in many.design.columns}
    for one in (few, many):
        for name, centre, scale in zip(one.design.names, one.centre, one.scale, strict=True):
            if name in values:
                sizes = np.abs(centre + scale * rng.uniform(-2, 2, count))
                values[name] = sizes * np.sign(centre or 1)
    for factor in (*few.design.factors, *many.design.factors):
        if isinstance(factor.curve, CovariateSpline) and factor.column:
            ranks = np.linspace(0, 1, len(factor.curve.knots))
            values[factor.column] = np.interp(rng.random(count), ranks, factor.curve.knots)
    for name, levels in (few.design.levels | many.design.levels).items():
        values[name] = [levels[k] for k in rng.integers(len(levels), size=count)]
    return pd.DataFrame(values)
