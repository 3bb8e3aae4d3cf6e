"""Whom each curve of a workbook is for, and how long the general population like them lives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curemix.arrays import Floats
from curemix.data.frames import as_frame
from curemix.data.life_table import MatchedTable
from curemix.errors import InputError, listing
from curemix.explanation.typical_subject import typical_subject
from curemix.inference.population import subjects_and_arms
from curemix.model.fitted_curves import FittedCurves

_MOST_CURVES = 50


@dataclass(frozen=True)
class Profile:
    """One ``row`` of covariates. The life table is averaged over the ``cohort``, if it is known."""

    label: str
    row: pd.DataFrame
    cohort: pd.DataFrame | None
    weights: Floats

    def expected(self, table: MatchedTable, times: Floats) -> Floats:
        assert self.cohort is not None
        return table.cohort_survival(self.cohort, self.weights, times)


def given_profiles(curves: FittedCurves, rows: Any, table: MatchedTable | None) -> list[Profile]:
    frame = as_frame(rows)
    if not 0 < len(frame) <= _MOST_CURVES:
        raise InputError(
            f"rows= gives a curve for each row, from 1 to {_MOST_CURVES}, not {len(frame):,}. For "
            "a curve an arm, give the table as data=, with treatment=."
        )
    if frame.index.has_duplicates:
        frame = frame.reset_index(drop=True)
    lacking = curves.predict_cure(frame).isna().to_numpy()
    if table is not None:
        lacking = lacking | table.expected_survival(frame, 0).isna().to_numpy()[:, 0]
    if lacking.any():
        raise InputError(f"In rows=, row {listing(frame.index[lacking])} has a missing value.")
    labels = [label if isinstance(label, str) else f"row {label}" for label in frame.index]
    return [
        Profile(one, frame[k : k + 1], frame[k : k + 1], np.ones(1)) for k, one in enumerate(labels)
    ]


def arm_profiles(
    curves: FittedCurves, data: Any, treatment: str | None, table: MatchedTable | None
) -> list[Profile]:
    """The typical subject under each treatment; by default, each level of the first category."""
    levels = _levels(curves)
    if treatment is None:
        treatment = next((name for name in levels if len(levels[name]) <= _MOST_CURVES), None)
    treatment = treatment if treatment in curves.columns else None
    arms, weights = [None] if treatment is None else levels.get(treatment), np.ones(1)
    cohort = None if table and table.columns else pd.DataFrame(index=[0])
    if data is not None:
        asked = arms if treatment else None
        matched = table.columns if table else []
        sample, arms, _ = subjects_and_arms(curves, data, treatment, asked, None, True, {}, matched)
        cohort, weights = sample.frame, sample.outcome.weights
    if arms is None:
        raise InputError(f"Give data= or rows=, to say which values of {treatment!r} to take.")
    try:
        typical = typical_subject(curves)
    except InputError:
        raise InputError("The model has no record of a typical subject. Give rows=.") from None
    profiles = []
    for arm in arms:
        values = typical | ({treatment: arm} if treatment else {})
        row = pd.DataFrame({name: [value] for name, value in values.items()}, index=[0])
        own = None if cohort is None else cohort.assign(**values)
        profiles.append(Profile(f"{treatment} = {arm}" if treatment else "", row, own, weights))
    return profiles


def _levels(curves: FittedCurves) -> dict[str, list[Any]]:
    """Of each covariate that is a category, or a number with two values."""
    found: dict[str, list[Any]] = {}
    for design in (part.design for encoder in curves.encoders for part in encoder.parts):
        found |= {name: list(levels) for name, levels in design.levels.items()}
        found |= {one.column: list(one.pair) for one in design.factors if one.column and one.pair}
    return {name: found[name] for name in curves.columns if name in found}
