"""A fitted model in words and tables."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import singledispatch

import numpy as np
import pandas as pd
from scipy import special

from curemix.arrays import Floats
from curemix.data.covariates import Covariates
from curemix.data.external import External, ExternalRows
from curemix.data.formulas.design import FormulaDesign
from curemix.display import Block, Printable, percent, with_interval
from curemix.errors import counted, listing
from curemix.likelihood.curves import Curves
from curemix.likelihood.incidence import LINKS
from curemix.models.coefficients import terms_with_ratios, weibull_hazard_ratios, written_ratios
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import cure_interval, verdict_of

# The p-value below which a fit is said to conflict with external counts. It is strict, since a
# registry is large and no curve is exactly right.
EXTERNAL_CONFLICT_P = 1e-3
_OUTCOME_SENTENCES = {
    "upper": "Some events are known only to lie in an interval.",
    "entry": "Late entry is allowed for.",
    "expected_hazard": "Survival is relative to the general population's.",
}
_TAIL_SENTENCES = {
    "auto": "Tail: uncertain. Intervals and draws allow for events after follow-up.",
    "held": (
        "Tail: uncertain. The mean cure fraction is held at its posterior mean, and intervals "
        "and draws allow for events after follow-up."
    ),
    "zero": "Tail: zero. Subjects still event-free when the events end are treated as cured.",
    "exponential": "Tail: exponential. Events continue after the last one observed.",
    "family": "Tail: the baseline's own, which is taken as true.",
}
_SHAPE_SENTENCE = (
    "Shape: each estimate adds to the parameter that it names. A covariate that acts "
    "on the shape has no single ratio: compare its predicted curves."
)
_TVC_SENTENCE = (
    "Effects that change with time: these are a spline's coefficients, and none is a log hazard "
    "ratio. For the ratio at each time, use cm.standardise with quantity='hazard'."
)
_COEFFICIENTS_LISTED = 40


def external_chances(curves: Curves, rows: ExternalRows) -> Floats:
    """Of surviving each count's interval, from all causes."""
    counts = rows.counts
    with np.errstate(all="ignore"):
        logs = curves.of(rows.covariates).log_survival(np.array([counts.start, counts.stop]).T)
    reached = np.where(np.array(counts.start) > 0, logs[:, 0], 0.0)
    return np.asarray(np.exp(logs[:, 1] - reached - counts.background))


def external_sentences(model: FittedModel) -> Iterator[str]:
    """What the counts are, whom they inform, and whether the fit agrees with them."""
    if (counts := model.training.roles.external) is None:
        return
    yield counts.sentence(model.training.roles.when)
    if unused := [name for name, _ in counts.groups if name not in model.columns_read]:
        yield f"The model does not use {listing(unused)}, so they speak for everyone."
    expected, conflict = external_agreement(model, counts)
    yield f"The model expects {expected:,.0f} events among them."
    if conflict:
        yield f"It fits them badly {conflict}, or try a more flexible baseline."


def external_agreement(model: FittedModel, counts: External) -> tuple[float, str]:
    """The events that the model expects among the counts; and if it fits them badly, advice."""
    chances = external_chances(model.curves, ExternalRows.of(counts, model.encoder))
    at_risk = np.array(counts.at_risk)
    seen, expected = at_risk - counts.survivors, at_risk * (1 - chances)
    terms = special.rel_entr(seen, expected) + special.rel_entr(at_risk - seen, at_risk - expected)
    conflict = (
        f"(deviance {2 * terms.sum():.0f} on {len(seen)} intervals): check their time unit and "
        "that they are of like patients"
    )
    is_bad = special.chdtrc(len(seen), 2 * terms.sum()) < EXTERNAL_CONFLICT_P
    return float(expected.sum()), conflict if is_bad else ""


def data_sentences(model: FittedModel) -> list[str]:
    data = model.training
    sentences = [f"{data.subjects:,.0f} subjects, {counted(data.events, 'event')}."]
    sentences += [data.omitted.sentence(data.roles.unit)] if data.omitted.rows else []
    sentences += [_OUTCOME_SENTENCES[role] for role in data.special]
    if table := data.background:
        sentences.append(
            f"Expected mortality comes from {table}. Times are in {table.unit}, and predictions "
            "are all-cause."
        )
    sentences += external_sentences(model)
    if data.sampled:
        sandwich = ", so standard errors are robust (sandwich)" if _has_errors(model) else ""
        sentences.append(f"Rows have sampling weights{sandwich}.")
    if clusters := model.fit.clusters:
        sandwich = "Standard errors are robust (sandwich), and " if _has_errors(model) else ""
        sentences.append(
            f"They are in {clusters:,} clusters. {sandwich}AIC and likelihood-ratio tests do "
            "not apply."
        )
    return [*sentences, *_recording_sentences(model)]


def _recording_sentences(model: FittedModel) -> Iterator[str]:
    rounding, zeros = model.rounding, model.training.zero_times
    if rounding.step:
        example = rounding.recorded(np.array([2.25 * rounding.step]))
        time, lower, upper = (f"{one[0]:.4g}" for one in (example, *rounding.ends(example)))
        steps = f"Times are read in steps of {rounding.step:.4g}"
        yield f"{steps}: an event at {time} came between {lower} and {upper}."
        if model.options.rounding == "auto":
            yield "If they were rounded another way, say which with rounding=."
    if zeros:
        who = "1 subject has" if zeros == 1 else f"{zeros:,} subjects have"
        jump = ": the model gives the uncured a probability of an event at time 0"
        written = f" (or {rounding.zero:.4g}, read as 0)" if rounding.zero else ""
        yield f"{who} time 0{written}{jump if rounding.instant else ''}."


def cure_sentences(model: FittedModel) -> list[str]:
    """The answer, and how far to trust it."""
    if (verdict := verdict_of(model)) is not None:
        return list(verdict.sentences)
    if model.has_cure:
        cure = with_interval((model.cure_fraction_, *cure_interval(model)), percent)
        return [
            f"Cure fraction: {cure}.",
            "This assumes that the model and its tail are correct. Fit it again to allow for "
            "short follow-up.",
        ]
    return [_without_cure(model)]


def end_sentence(model: FittedModel) -> str:
    data = model.training
    kind = "relative survival" if data.is_relative else "survival"
    plateau = f" (Kaplan–Meier: {percent(data.plateau)})" if data.plateau >= 0 else ""
    end = f"Fitted {kind} at the end of follow-up ({data.roles.when(data.end)})"
    return f"{end}: {percent(data.survival_at_end)}{plateau}."


def _without_cure(model: FittedModel) -> str:
    """Of the families, only a Gompertz levels off, and only where its shape is negative."""
    encoder, first = model.encoder, "No cure fraction is fitted, but"
    if not model.baseline.has_density or model.baseline.is_learned:
        return (
            "No cure fraction. The baseline hazard is not estimated past the last event, so "
            "survival stays level there."
        )
    if model.baseline.may_level_off:
        if len(encoder.shape.scale):
            return f"{first} survival levels off wherever the Gompertz shape is negative."
        incidence, timing, shape = (np.zeros((1, len(part.scale))) for part in encoder.parts)
        average = Covariates(incidence, timing, shape)
        level = np.exp(model.curves.of(average).log_survival(np.array([[np.inf]])))[0, 0]
        if level > 0:
            where = " at the covariates' means" if len(encoder.latency.scale) else ""
            return (
                f"{first} the Gompertz shape is negative, so survival levels off at "
                f"{percent(level)}{where}."
            )
    return "No cure fraction: everyone has the event in the end."


def tail_sentences(model: FittedModel) -> list[str]:
    follow_up, term, sentences = model.fit.follow_up, model.curves.term, []
    if model.doubts_tail:
        sentences.append(_TAIL_SENTENCES["held" if model.tail_ == "auto" else "auto"])
    elif model.has_cure:
        sentences.append(_TAIL_SENTENCES[model.tail_ or "family"])
    if term < np.inf:
        sentences.append(f"No event comes after {model.training.roles.when(term)}.")
        if model.curves.continuation is None:
            sentences.append("All who reach it count as cured, but not in the coefficients.")
    if follow_up is not None and (prior := follow_up.prior) is not None:
        alone = follow_up.without_prior
        before = with_interval((alone.estimate(), *alone.limits()), percent)
        moved = 100 * (model.cure_fraction_ - alone.estimate())
        sentences.append(
            f"The {'fixed value' if prior.is_fixed else 'prior'}, {prior}, moved the cure fraction "
            f"by {moved:+.1f} percentage points: the data alone give {before}."
        )
    return sentences + isolated_event_sentences(model)


def isolated_event_sentences(model: FittedModel) -> list[str]:
    follow_up, row = model.fit.follow_up, model.training.last_event_row
    if follow_up is None or not follow_up.each[0].last_event_is_isolated:
        return []
    return [
        f"The last event{'' if row is None else f', in row {row},'} is isolated: so few were "
        "still at risk that it alone lowers the survival curve markedly. Check that record."
    ]


def incidence_meaning(model: FittedModel) -> str:
    """For a model with a cure fraction."""
    incidence, columns = model.curves.incidence, model.encoder.incidence.design.columns
    if incidence.is_learned:
        source = f" from {listing(columns)}" if columns else ""
        chosen = ", ".join(
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value!s}"
            for name, value in model.settings_.items()
            if np.isscalar(value)
        )
        settings = f" Settings: {chosen}." if chosen else ""
        return f"who is uncured. It is learned{source}, and has no coefficients.{settings}"
    if not columns:
        return f"who is uncured. The intercept is their proportion, on the {incidence.link} scale."
    return (
        f"who is uncured. Estimates are {LINKS[incidence.link].meaning}; "
        "a positive one means more likely uncured."
    )


def ratio_name(model: FittedModel) -> str:
    ratio = model.curves.latency.baseline.ratio
    return f"{'excess ' if model.training.is_relative and ratio == 'hazard' else ''}{ratio} ratio"


def latency_meaning(model: FittedModel) -> str:
    ratio, structure = model.curves.latency.baseline.ratio, model.curves.structure
    if model.baseline.is_learned:
        who = "the uncured" if structure.has_cure else "subjects"
        source = listing(model.encoder.latency.design.columns)
        return f"when {who} have the event. It is learned from {source}, and has no coefficients."
    sign = f"a positive one means {'later' if ratio == 'time' else 'earlier'} events."
    kind = "probit coefficients" if ratio == "probit" else f"log {ratio_name(model)}s"
    ratios = f"Estimates are {kind}"
    if not structure.has_cure:
        return f"when subjects have the event. {ratios}; {sign}"
    if structure.is_mixture:
        return f"when the uncured have the event. {ratios} among them; {sign}"
    return (
        f"when events come. {ratios} of the latency distribution F, which in this structure is "
        f"not that of the uncured; {sign}"
    )


def reference_sentences(design: FormulaDesign) -> list[str]:
    """The level that each category's coefficients are measured from."""
    blocks = [block for term in design.terms for block in term.blocks]
    contrasted = {k for block in blocks for k, every in block if not every}
    phrases = [
        f"{factor.levels[factor.reference]} for {factor.column or factor.label}"
        for k, factor in enumerate(design.factors)
        if factor.levels and k in contrasted
    ]
    lead = "Reference levels" if len(phrases) > 1 else "Reference level"
    return [f"{lead}: {'; '.join(phrases)}."] if phrases else []


def family_heading(model: FittedModel) -> str:
    varies = model.encoder.latency.design.columns or model.encoder.shape.design.columns
    at_zero = ", with every covariate at 0" if varies else ""
    return f"The latency's parameters, as flexsurv names them{at_zero}:"


def fit_sentences(model: FittedModel) -> Iterator[str]:
    """The likelihood, what it can be compared with, and where intervals come from."""
    kind, baseline = "Log-likelihood", model.baseline
    if model.is_learned:
        kind = "Out-of-fold log-likelihood"
    elif not baseline.maximises_likelihood:
        kind = "Log-likelihood of the residual times"
    elif model.training.sampled:
        kind = "Weighted log-likelihood"
    sentence = f"{kind} {model.log_likelihood_:,.2f}"
    if np.isfinite(model.aic_):
        sentence += f", AIC {model.aic_:,.1f}, BIC {model.bic_:,.1f}"
        sentence += "" if baseline.has_density else " (to compare among Cox baselines only)"
    yield f"{sentence}."
    if _has_errors(model) and model.has_cure and not (model.doubts_tail and model.fit.hold):
        yield "The coefficients' standard errors assume that the model and its tail are correct."
    if model.converged_ and not (_has_errors(model) or model.is_penalised):
        yield "For standard errors and intervals use cm.bootstrap."


def _has_errors(model: FittedModel) -> bool:
    return model.fit.uncertainty.covariance is not None


@dataclass(frozen=True, repr=False)
class Summary(Printable):
    """What a model's ``summary`` returns. It prints as text, or as HTML in a notebook."""

    curves: FittedCurves

    def blocks(self) -> Iterator[Block]:
        return summary_blocks(self.curves)


@singledispatch
def summary_blocks(curves: FittedCurves) -> Iterator[Block]:
    """Each kind of curves registers its own."""
    raise NotImplementedError(f"{type(curves).__name__} has registered no summary.")


@summary_blocks.register
def _of_one_fit(model: FittedModel) -> Iterator[Block]:
    yield "\n".join([model.description, *cure_sentences(model)])
    if cautions := model.cautions():
        yield "\n".join(f"Warning: {sentence}" for sentence in cautions)
    yield "\n".join([*data_sentences(model), end_sentence(model), *tail_sentences(model)])
    yield from coefficient_blocks(model, model.coefficients_)
    yield "\n".join([*map(str, model.fit.notes), *fit_sentences(model)])


def coefficient_blocks(model: FittedModel, table: pd.DataFrame) -> Iterator[Block]:
    """Each part's rows of the model's own table, or of a bootstrap's, and how to read them."""
    parts, table = table.index.get_level_values("part"), table.droplevel("part")
    if model.has_cure:
        yield f"Incidence: {incidence_meaning(model)}"
    if (incidence := model.curves.incidence).is_linear:
        own, design = table[parts == "incidence"], model.encoder.incidence.design
        ratios = {"odds ratio": own} if incidence.link == "logit" else {}
        yield from _coefficients(own, ratios, terms_with_ratios(design))
        yield from reference_sentences(design)
    yield from _latency(model, table[parts == "latency"])


def _latency(model: FittedModel, table: pd.DataFrame) -> Iterator[Block]:
    encoder = model.encoder
    strata, knots = model.baseline.strata, model.baseline.effect_knots
    shaped = encoder.shape.design.columns if strata is None else ()
    constant = set(encoder.latency.design.names) - set(encoder.shape.design.names if knots else ())
    is_constant = table.index.isin({"Intercept", *constant})
    table, shapes = table[is_constant], table[~is_constant]
    if encoder.latency.design.names:
        yield f"Latency: {latency_meaning(model)}"
    if len(table) and encoder.latency.design.names:
        ratios = (
            {} if model.curves.latency.baseline.ratio == "probit" else {ratio_name(model): table}
        )
        if (hazards := weibull_hazard_ratios(model.fit, encoder)) is not None:
            ratios["hazard ratio"] = hazards
        yield from _coefficients(table, ratios, terms_with_ratios(encoder.latency.design, shaped))
        yield from reference_sentences(encoder.latency.design)
    if strata is not None:
        count = len(encoder.shape.design.names) + 1
        yield f"Each of the {count:,} levels of {strata!r} has its own baseline."
    if shaped:
        yield _TVC_SENTENCE if knots else _SHAPE_SENTENCE
        yield from _coefficients(shapes, {}, ())
        yield from () if knots else reference_sentences(encoder.shape.design)
    if (family := model.family_parameters_) is not None:
        yield family_heading(model)
        yield _tidy(family)


def _coefficients(
    table: pd.DataFrame, log_ratios: Mapping[str, pd.DataFrame], terms: Collection[str]
) -> Iterator[Block]:
    """A part's estimates and these terms' ratios; of a long table, the first that are not 0."""
    count = len(table)
    if count > _COEFFICIENTS_LISTED:
        table = table[table["estimate"] != 0]
        # One category's levels must not crowd out the other terms.
        own_term = table.index.str.replace(r"\[.*?\]", "", regex=True)
        table = table.groupby(own_term).head(_COEFFICIENTS_LISTED // 4).head(_COEFFICIENTS_LISTED)
    if log_ratios and terms:
        # The limits are given once, where they are easiest to read.
        table = table.drop(columns=["lower", "upper"])
        for name, logs in log_ratios.items():
            logs = logs[logs.index.isin(terms) & ~np.isinf(logs["se"])].reindex(table.index)
            table[name + (" (95% CI)" if logs["se"].notna().any() else "")] = written_ratios(logs)
    if len(table):
        yield _tidy(table)
    if len(table) < count:
        yield f"{count - len(table):,} more rows are in coefficients_."


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    empty = table.isna().all() | table.eq("–").all()
    return table.loc[:, ~empty].rename_axis(None)
