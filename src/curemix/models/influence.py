"""Stop a fit in which a few far-out values, such as a code for missing, decide a coefficient."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Bools, Floats
from curemix.data.formulas.design import learn_design
from curemix.data.outliers import far_values
from curemix.data.sample import Sample
from curemix.display import number
from curemix.errors import InputError
from curemix.fitting.latency import resolve_baseline
from curemix.models.fit import fit_model
from curemix.models.specification import Specification

# With more coefficients than this in a part, a far value's column is refitted on its own.
_WIDEST_REFIT = 30
# A far value is refused if it moves a coefficient by this many standard errors: the usual cut-off
# for DFBETAS.
INFLUENCE_SHIFT = 1.0
# It is also refused if it changes a standard error by this factor.
INFLUENCE_ERROR_RATIO = 2.0


def refuse_deciding_values(options: Specification, sample: Sample) -> None:
    """Name a cell of high leverage if leaving its row out changes its column's coefficient.

    The model is really fitted twice. A far value pulls the fit to itself, and so hides from any
    one-step measure of influence taken there.
    """
    names = [name for name in sample.frame.columns.tolist() if not sample.roles.trusts(name)]
    frame, owner = sample.every_row, np.arange(len(sample))
    if sample.history is not None:
        owner = np.append(owner, sample.history.spans.subject)
    cells = far_values(frame, names)
    suspects = {name: np.bincount(owner, far) > 0 for name, far in cells.items()}
    for name, far in suspects.items():
        # Another column's far values could mask this one's.
        rows = far | ~np.logical_or.reduce(list(suspects.values()))
        try:
            change = _change(options, sample.take(rows), name, far[rows])
        except InputError:
            continue  # a fault in the model itself is for its own fit to report
        if change:
            column, count = frame[name], int(cells[name].sum())
            first, rest = int(cells[name].argmax()), column[~cells[name]]
            others = f", as {'is' if count == 2 else 'are'} {count - 1:,} more" if count > 1 else ""
            raise InputError(
                f"Column {name!r}, row {column.index[first]}: {column.iloc[first]:.10g} is far "
                f"from the other values ({rest.min():.4g} to {rest.max():.4g}){others}. {change} "
                "Correct the value, or empty the cell if it is a code for missing. If it is real, "
                f"transform the column, or give trust={name!r}."
            )


def _change(options: Specification, sample: Sample, name: str, far: Bools) -> str | None:
    """Say which of a column's coefficients its far rows decide, if any."""
    columns, parts, own = dict[str, Floats](), {}, set()
    frame, weights = sample.every_row, sample.outcome.weights
    weights = weights if sample.history is None else sample.history.shares(weights)
    preparation = options.preparation(sample.outcome.subjects.counts).over(sample.history)
    for part, formula in options.formulas(sample).items():
        design = learn_design(formula, frame, part, weights, preparation)
        matrix = design.matrix(frame)
        places = [k for term in design.terms if name in term.columns for k in term.positions]
        own |= {design.names[k] for k in places}
        if options.penalty is None and len(design.names) <= _WIDEST_REFIT:
            places = list(range(len(design.names)))
        parts[part] = [design.names[k] for k in places]
        columns |= {design.names[k]: matrix[:, k] for k in places}
    if not own:
        return None
    table, history = pd.DataFrame(columns), sample.history
    if history is not None:
        history = replace(history, frame=table.iloc[len(sample) :])
    coded = replace(sample, frame=table.iloc[: len(sample)], history=history)
    every, rest = (_regression(options, rows, parts) for rows in (coded, coded.take(~far)))
    # A shape's terms are shown after its name and a colon.
    rest = rest[[bool({term, term.partition(": ")[2]} & own) for _, term in rest.index]]
    every = every.loc[rest.index]
    shift = (every["estimate"] - rest["estimate"]).abs() / rest["se"]
    steady = (every["se"] / rest["se"]).between(1 / INFLUENCE_ERROR_RATIO, INFLUENCE_ERROR_RATIO)
    decided = shift[np.isfinite(rest["se"]) & ((shift > INFLUENCE_SHIFT) | ~steady)]
    if decided.empty:
        return None
    at: Any = decided.idxmax()
    with_, without = (
        f"{number(table['estimate'][at])} (se {number(table['se'][at])})" for table in (every, rest)
    )
    those = "that row" if far.sum() == 1 else "those rows"
    return f"The {at[0]} coefficient of {at[1]!r} is {with_} with {those}, and {without} without."


def _regression(
    options: Specification, sample: Sample, parts: dict[str, list[str]]
) -> pd.DataFrame:
    """The coefficients of the nearest model that has standard errors."""
    varies = sample.every_row.nunique() > 1
    baseline = options.baseline
    if not resolve_baseline(baseline).has_density:
        baseline = "weibull" if sample.outcome.special or parts["shape"] else "cox"
    formulas: Any = {part: [one for one in names if varies[one]] for part, names in parts.items()}
    plain = replace(
        options,
        **formulas,
        learner=options.learner if options.is_regression else "logit",
        baseline=baseline,
        penalty=None,
        latency_learner=None,
        tail="zero" if baseline == "cox" else "family",
        cure_prior=None,
    )
    return fit_model(plain, sample, as_read=True).coefficients_
