"""Averages over a population, under each value of a treatment, and their contrasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.data.life_table import MatchedTable
from curemix.data.paths import groups_of
from curemix.display import Block, Printable
from curemix.errors import InputError
from curemix.inference.bootstrap import Bootstrap, uncertainty_of
from curemix.inference.means import KINDS, Means, subjects_and_arms
from curemix.inference.quantities import quantity_of
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of

_RELATIVE = {
    "survival": "relative_survival",
    "risk": "net_risk",
    "restricted_mean": "relative_restricted_mean",
    "quantile": "relative_quantile",
    "hazard": "excess_hazard",
    "cumulative_hazard": "excess_cumulative_hazard",
}
_MEAN_OF_TIMES = (
    "These are means of the subjects' own times, and are infinite if any is. They are not the "
    "times at which the population's curve falls so far."
)
_RESULTS = ["estimate", "lower", "upper", "p"]


@dataclass(frozen=True, repr=False)
class Standardised(Printable):
    """What `curemix.standardise` returns.

    Each table has the columns ``quantity``, ``time`` (infinite for the cure fraction), ``value``
    (the treatment's, if there is one), any ``by``, ``estimate``, ``lower`` and ``upper``. Under a
    stated tail, the contrasts that have Wald limits also have a ``p``. For a model with
    ``expected_hazard``, the quantities are ``relative_survival`` and ``relative_restricted_mean``.
    Competing events have ``lifetime``, ``cumulative_incidence`` and ``survival``, by ``event``.

    Attributes
    ----------
    estimates
        The average of each quantity, had everyone been given that value.
    differences, ratios
        Of each other value against the ``reference``.
    """

    estimates: pd.DataFrame
    differences: pd.DataFrame
    ratios: pd.DataFrame
    treatment: str | None
    reference: Any
    level: float
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, table: pd.DataFrame, treatment: str | None, reference: Any, level: float, *notes: str
    ) -> "Standardised":
        """From one table, whose column ``kind`` says which of the three a row belongs to."""
        kinds, table = table["kind"], table.drop(columns="kind" if treatment else ["kind", "value"])
        parts = (table[kinds == k].reset_index(drop=True) for k in KINDS)
        estimates, differences, ratios = (
            one.drop(columns="p") if "p" in one and one["p"].isna().all() else one for one in parts
        )
        return cls(estimates, differences, ratios, treatment, reference, level, notes)

    def blocks(self) -> Iterator[Block]:
        given = f", with {self.treatment} set to each value for all" if self.treatment else ""
        yield f"Averages over the subjects{given}, with {100 * self.level:g}% intervals."
        contrasts = {"Differences from": self.differences, "Ratios to": self.ratios}
        for title, table in {"": self.estimates, **contrasts}.items():
            if len(table):
                yield from ([f"{title} {self.reference}:"] if title else [])
                shown = table.assign(time=[(f"{t:g}" if t < np.inf else "") for t in table["time"]])
                yield shown.set_index([name for name in table.columns if name not in _RESULTS])
        yield from self.notes


def standardise(
    model: Predictions[Any] | FittedCurves,
    data: Any,
    treatment: str | None = None,
    times: ArrayLike | None = None,
    *,
    quantity: str | None = None,
    by: str | None = None,
    q: ArrayLike | None = None,
    given: float | str | None = None,
    until: float | str | None = None,
    uncured: bool = False,
    background: MatchedTable | None = None,
    values: Sequence[Any] | None = None,
    reference: Any = None,
    fixed: bool | None = None,
    relative: bool = False,
    level: float = 0.95,
    bootstrap: Bootstrap | None = None,
    **weights: Any,
) -> Standardised:
    """Average a quantity over a table's subjects, or within groups of them.

    Parameters
    ----------
    model : CureModel or CompetingEvents
    data : DataFrame or array
        The population: the training rows, or any others. It needs no outcome.
    treatment : str, optional
        A covariate, to set to each of its values for everyone in turn.
    times : float or array-like, optional
        For a quantity that needs them.
    quantity : str, optional
        Any of those of `intervals`. By default the cure fraction, and with ``times`` survival and
        the restricted mean too.
    by : str, optional
        A column, within each level of which the subjects are averaged as they are.
    q, given, until, uncured, background
        As in `intervals`. ``given`` and ``until`` are each one time, or a column's name.
    values : list, optional
        The treatment's values to compare; by default all that the data hold.
    reference : optional
        The value that the others are compared with. By default the first of ``values``, or
        one plainly named as a control, or else the first in the data's order of levels.
    fixed : bool, optional
        Whether the table is the population itself, such as a standard one. If not, the intervals
        also allow for its rows being a sample. By default only the fit's own rows are a sample.
    relative : bool
        For a model with a life table: averages relative survival, in place of all-cause.
    level : float
    bootstrap : Bootstrap, optional
        Takes the limits from its replicates. Learners, penalties and ``"aft"`` need it.
    **weights
        ``weights=`` or ``sampling_weights=``, and ``cluster=``, as in ``fit``. By default the fit's
        own columns.

    Returns
    -------
    Standardised
    """
    curves = curves_of(model)
    if any(map(pd.api.types.is_list_like, (given, until))):
        raise InputError("given= or until= takes one time here, or the name of a column.")
    names = curves.usual_quantities(timed=times is not None) if quantity is None else [quantity]
    if not names:
        raise InputError("This model has no cure fraction, so give times= for its curves.")
    options = {"q": q, "given": given, "until": until, "background": background}
    asked = [
        quantity_of(curves, name, at, uncured, relative, **options)
        for name in names
        for at in [None if name == "cure" and quantity is None else times]
    ]
    needed = [*(name for one in asked for name in one.columns_read), *([by] if by else [])]
    sample, arms, fixed = subjects_and_arms(
        curves, data, treatment, values, reference, fixed, weights, needed
    )
    uncertainty, tables = uncertainty_of(curves, bootstrap), []
    groups = [(None, sample)]
    if by is not None:
        groups = [(name, sample.take(rows)) for name, rows in groups_of(sample.frame[by]).items()]
    for one, (group, own) in product(asked, groups):
        table = Means(curves, own, one, treatment, arms).table(uncertainty, level, fixed=fixed)
        if by is not None:
            table.insert(list(table).index("value"), f"by {by}" if by in table else by, group)
        tables.append(table)
    whole = pd.concat(tables)
    at = whole["time"].to_numpy()
    curves.warn_of_lifetime(at)
    if "event" in whole:
        whole = whole.sort_values("time", kind="stable")

    notes = opening_notes(curves, bootstrap, fixed)
    is_relative = curves.training.is_relative and not any(one.life_table for one in asked)
    if is_relative and (quantity is None or asked[0].name in _RELATIVE):
        whole["quantity"] = whole["quantity"].replace(_RELATIVE)
        notes.append(
            "Relative survival is survival over the general population's. It leaves out deaths "
            "from other causes, so it is not the proportion alive, and its restricted mean is not "
            "the time lived."
        )
    notes += _tail_notes(curves, at.max(where=at < np.inf, initial=0.0))
    if times is not None and curves.training.roles.unit == "subject":
        notes.append("Survival holds each subject's covariates at their first values.")
    if quantity in ("quantile", "time_to_cure"):
        notes.append(_MEAN_OF_TIMES)
    return Standardised.of(whole, treatment, arms[0], level, *notes)


def opening_notes(model: FittedCurves, bootstrap: Bootstrap | None, fixed: bool) -> list[str]:
    notes = [*(bootstrap.warnings if bootstrap else model.cautions()), *model.statements()]
    if fixed and model.columns:
        notes.append(
            "These subjects are taken as a fixed population. If they are a sample of the one that "
            "you mean, give fixed=False."
        )
    return notes


def _tail_notes(model: FittedCurves, latest: float) -> Iterator[str]:
    if latest > (end := model.training.end):
        yield f"Follow-up ends at {model.training.roles.when(end)}. Later times are extrapolated."
    if model.doubts_tail:
        yield "The intervals allow for events after follow-up."
    elif model.has_cure:
        yield from filter(None, [model.tail_caution(latest)])
        yield "The intervals take the stated tail as true."
