"""Averages over a population, under each value of a treatment, and their contrasts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from curemix.arrays import Floats
from curemix.data.life_table import MatchedTable
from curemix.data.paths import groups_of
from curemix.data.sample import Sample
from curemix.display import Block, Printable
from curemix.errors import InputError
from curemix.inference.bootstrap import Bootstrap, uncertainty_of
from curemix.inference.intervals import quantity_of, require_level
from curemix.inference.means import KINDS, Means, subjects_and_arms
from curemix.inference.quantities import EventShares, Quantity
from curemix.models.curves import FittedCurves
from curemix.models.prediction import Predictions, curves_of
from curemix.models.request import as_times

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
        cls,
        table: pd.DataFrame,
        treatment: str | None,
        reference: Any,
        level: float,
        notes: tuple[str, ...],
    ) -> "Standardised":
        """From one table, whose column ``kind`` says which of the three a row belongs to."""
        kinds, table = (
            table["kind"],
            table.drop(columns=["kind", *([] if treatment else ["value"])]),
        )
        parts = (table[kinds == k].reset_index(drop=True) for k in KINDS)
        estimates, differences, ratios = (
            one.drop(columns="p") if "p" in one and one["p"].isna().all() else one for one in parts
        )
        return cls(estimates, differences, ratios, treatment, reference, level, notes)

    def blocks(self) -> Iterator[Block]:
        given = f", with {self.treatment} set to each value for all" if self.treatment else ""
        yield f"Averages over the subjects{given}, with {100 * self.level:g}% intervals."
        titles = ("", f"Differences from {self.reference}:", f"Ratios to {self.reference}:")
        for title, table in zip(
            titles, (self.estimates, self.differences, self.ratios), strict=True
        ):
            if len(table):
                yield from ([title] if title else [])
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
    names = [quantity] if quantity is not None else ["cure"] * curves.has_cure
    names += ["survival", "restricted_mean"] if quantity is None and times is not None else []
    if not (names or len(curves.events) > 1):
        raise InputError("This model has no cure fraction, so give times= for its survival.")
    asked = [
        quantity_of(curves, name, at, q, given, uncured, relative, background, until)
        for name in names
        for at in [None if name == "cure" and quantity is None else times]
    ]
    if len(curves.events) > 1 and quantity is None:
        ends = np.unique(np.append(as_times([] if times is None else times, "times"), np.inf))
        asked = [EventShares("lifetime", ends, given, events=curves.states)]
    needed = [*(name for one in asked for name in one.columns_read), *([by] if by else [])]
    sample, arms, fixed = subjects_and_arms(
        curves, data, treatment, values, reference, fixed, weights, needed
    )
    whole = mean_table(curves, sample, asked, treatment, arms, by, level, bootstrap, fixed=fixed)
    at = whole["time"].to_numpy()
    is_relative = curves.training.is_relative and not any(one.life_table for one in asked)
    is_relative &= quantity is None or asked[0].name in _RELATIVE
    curves.warn_of_lifetime(at)
    notes = (*opening_notes(curves, bootstrap, fixed), *_notes(curves, at, is_relative))
    if times is not None and curves.training.roles.unit == "subject":
        notes = (*notes, "Survival holds each subject's covariates at their first values.")
    if quantity in ("quantile", "time_to_cure"):
        notes = (*notes, _MEAN_OF_TIMES)
    if is_relative:
        whole["quantity"] = whole["quantity"].replace(_RELATIVE)
    if "event" in whole:
        whole = whole.sort_values("time", kind="stable")
    return Standardised.of(whole, treatment, arms[0], level, notes)


def mean_table(
    curves: FittedCurves,
    sample: Sample,
    quantities: Sequence[Quantity],
    treatment: str | None,
    arms: list[Any],
    by: str | None,
    level: float,
    bootstrap: Bootstrap | None,
    *,
    fixed: bool,
) -> pd.DataFrame:
    """`Means.table` of each quantity, in each group."""
    require_level(level)
    uncertainty, tables = uncertainty_of(curves, bootstrap), []
    groups = [(None, sample)]
    if by is not None:
        groups = [(name, sample.take(rows)) for name, rows in groups_of(sample.frame[by]).items()]
    for quantity, (name, own) in product(quantities, groups):
        table = Means(curves, own, quantity, treatment, arms).table(uncertainty, level, fixed=fixed)
        if by is not None:
            column = f"by {by}" if by in table else by
            table.insert(list(table).index("value"), column, name)
        tables.append(table)
    return pd.concat(tables)


def opening_notes(model: FittedCurves, bootstrap: Bootstrap | None, fixed: bool) -> list[str]:
    notes = list(bootstrap.warnings if bootstrap else model.cautions())
    if fixed and model.columns:
        notes.append(
            "These subjects are taken as a fixed population. If they are a sample of the one that "
            "you mean, give fixed=False."
        )
    return notes


def _notes(model: FittedCurves, times: Floats, is_relative: bool) -> tuple[str, ...]:
    notes = []
    if is_relative:
        notes.append(
            "Relative survival is survival over the general population's. It leaves out deaths "
            "from other causes, so it is not the proportion alive, and its restricted mean is not "
            "the time lived."
        )
    if (np.isfinite(times) & (times > model.training.end)).any():
        notes.append(
            f"Follow-up ends at {model.training.roles.when(model.training.end)}. Later times are "
            "extrapolated."
        )
        if not model.doubts_tail:
            notes += filter(None, [model.tail_caution(times[np.isfinite(times)].max())])
    if model.doubts_tail:
        notes.append("The intervals allow for events after follow-up.")
    elif model.has_cure:
        notes.append("The intervals take the stated tail as true.")
    return tuple(notes)
