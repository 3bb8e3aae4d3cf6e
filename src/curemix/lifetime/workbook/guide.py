"""The workbook's first sheets: what is where and on which scale, and a row for each model."""

from collections.abc import Collection, Sequence
from textwrap import wrap

import curemix
from curemix.core.links import LINKS
from curemix.lifetime.workbook.estimates import Placed
from curemix.lifetime.workbook.sheets import Link, Sheet
from curemix.lifetime.workbook.workings import in_words

_LINKED = ("survival", "parameters", "covariance", "Cholesky", "draws")
# In characters. Excel's highest row shows little more.
_LONGEST_TEXT = 1500
_RATIOS = {
    "time": "log time ratios, so a positive one means later events",
    "hazard": "log hazard ratios, so a positive one means earlier events",
    "odds": "log odds ratios, so a positive one means earlier events",
    "probit": "shifts in the probit, so a positive one means earlier events",
}


def models_sheet(fits: Collection[Placed]) -> Sheet:
    sheet = Sheet(
        "Models",
        "A row for each fit: how well it fits, links to its numbers, its formula, and any warning. "
        "Arms that were fitted apart have a row each, and their AICs add up.",
        [
            *("model", "k", "log-likelihood", "AIC", "BIC", "cure fraction", *_LINKED),
            *("description", "latency slopes", "formula", "notes"),
        ],
    )
    for one in fits:
        model = one.model
        why = (
            "A parameter is beyond a spreadsheet's range"
            if in_words(model)
            else "It has no formula"
        )
        values = [] if one.is_live else [f"{why}, so its survival is given as values."]
        sheet.add(
            one.name,
            *(model.n_parameters_, model.log_likelihood_, model.aic_, model.bic_),
            model.cure_fraction_ if model.has_cure else None,
            *map(one.links.get, _LINKED),
            model.description,
            _RATIOS[model.baseline.ratio] if model.curves.latency.slopes.size else None,
            in_words(model) if one.is_live else None,
            " ".join([*values, *one.notes]),
        )
    return sheet


def read_me(sheets: Sequence[Sheet], fits: Collection[Placed], facts: dict[str, str]) -> Sheet:
    page, models = Sheet("Read me", "", ["topic", "what to know"], 0), [one.model for one in fits]
    for sheet in sheets:
        page.add(Link(sheet.name, sheet.address(1, 0)), sheet.about)
    topics = dict(facts)
    topics["Tail"] = (
        "The formulas, covariances and parameter draws take each family's tail as true. They "
        "leave out the doubt about events after follow-up that curemix's own intervals have under "
        "tail='auto', and may be far too narrow there. Compare several models, or use an average."
    )
    topics["Sorting"] = "Formulas find their numbers by position, so sort only a copy of a sheet."
    topics["Scale"] = (
        "Each linear predictor is its constant plus slopes times covariates, in their own units "
        "and not centred. The latency's Intercept and slopes make the family's first predictor. "
        "Its other terms are on the scale that they name, such as log(shape). Logs are natural."
    )
    incidences = (one.curves.incidence for one in models)
    if links := dict.fromkeys(one.link for one in incidences if one.is_linear):
        cures = " or ".join(f"{LINKS[one].cure.format('predictor')} ({one})" for one in links)
        topics["Signs"] = (
            "A positive incidence coefficient means more likely uncured, the reverse of R's "
            f"flexsurvcure: cure = {cures}. Models gives the sign of each latency's slopes."
        )
    if any(one.knots_ for one in models):
        topics["Splines"] = (
            "The parameters are the spline's level at the median knot, and the logs of its slopes, "
            "so that no draw lets survival rise. Workings turns them into flexsurv's gamma0, "
            "gamma1, ... by constants that the knots fix."
        )
    if not all(one.is_live for one in fits):
        topics["Values"] = "A column marked (values) does not move with the parameters."
    if count := sum(bool(one.notes) for one in fits):
        topics["Warnings"] = f"See the notes in Models, for {count} of the {len(fits)} fits."
    topics["Source"] = f"curemix {curemix.__version__}"
    page.rows += [(topic, text) for topic in topics for text in wrap(topics[topic], _LONGEST_TEXT)]
    return page
