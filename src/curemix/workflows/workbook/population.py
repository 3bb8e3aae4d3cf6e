"""Whom a workbook's curves are for, their mean as curemix gives it, and their life table."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curemix.arrays import Floats, Ints
from curemix.data.columns import as_frame, distinct_rows
from curemix.data.life_table import MatchedTable
from curemix.data.subsamples import slices
from curemix.errors import InputError, listing, notify
from curemix.inference.means import control_first, levels_of, subjects_and_arms, typical_subject
from curemix.inference.quantities import LifeYears
from curemix.models.curves import FittedCurves
from curemix.models.drawn_curves import MOST_HAZARD
from curemix.models.request import ORIGIN, Request

MOST_CURVES = 50
# With this many points, on this root of survival, Gauss's rule gives the mean expected survival to
# 1e-7 at any mortality ratio in the range.
GAUSS_POINTS, _ROOT, MORTALITY_RATIOS = 12, 6, (0.5, 10.0)
_SLICE_CELLS = 2**20


class Group(NamedTuple):
    """Those behind one curve: the distinct subjects, and their shares."""

    label: str
    frame: pd.DataFrame
    shares: Floats

    def mean(self, asked: LifeYears) -> Floats:
        parts = list(slices(len(self.frame), _SLICE_CELLS // (len(asked.at) + 1000) + 1))
        each = (asked.values(Request(self.frame.iloc[rows]))(asked.fitted) for rows in parts)
        return np.asarray(sum(map(np.matmul, (self.shares[rows] for rows in parts), each)))


def named_rows(curves: FittedCurves, rows: Any, table: MatchedTable | None) -> list[Group]:
    frame = as_frame(rows)
    if not 0 < len(frame) <= MOST_CURVES:
        raise InputError(
            f"rows= gives a curve for each row, from 1 to {MOST_CURVES}, not {len(frame):,}. For "
            "a curve an arm, give the table as data=, with treatment=."
        )
    if frame.index.has_duplicates:
        frame = frame.reset_index(drop=True)
    request = Request(curves.paths(frame).frame, life_table=table)
    if (lacking := np.isnan(curves.evaluate(request, "survival", ORIGIN)[:, 0])).any():
        raise InputError(f"In rows=, row {listing(frame.index[lacking])} has a missing value.")
    labels = [label if isinstance(label, str) else f"row {label}" for label in frame.index]
    return [Group(label, frame[k : k + 1], np.ones(1)) for k, label in enumerate(labels)]


def by_arm(
    curves: FittedCurves, data: Any, treatment: str | None, reference: Any, matched: list[str]
) -> list[Group]:
    """Everyone in the data, or else a typical subject, given each arm. The control is first."""
    if treatment not in curves.columns:
        treatment = reference = None
    arms = levels_of(curves).get(str(treatment))
    arms = arms and control_first(arms + curves.added_arms(str(treatment)), reference, treatment)
    if data is not None:
        sample, arms, _ = subjects_and_arms(
            curves, data, treatment, arms, reference, True, {}, matched
        )
        columns = [name for name in dict.fromkeys(curves.columns + matched) if name != treatment]
        firsts, kinds = distinct_rows(sample.frame[columns])
        frame, weights = sample.frame[columns].iloc[firsts], sample.outcome.weights
        shares = np.bincount(kinds, weights) / weights.sum()
    elif treatment and not arms:
        raise InputError(f"Give data= or rows=, to say which values of {treatment!r} to take.")
    else:
        try:
            typical = {k: one for k, one in typical_subject(curves).items() if k != treatment}
        except InputError:
            raise InputError("The model has no record of a typical subject. Give data=.") from None
        frame, shares = pd.DataFrame(typical, [0]), np.ones(1)
        if typical:
            notify("The workbook's curves are a typical subject's. For the mean, give data=.")
    if not (treatment and arms):
        return [Group("", frame, shares)]
    return [Group(f"{treatment} = {arm}", frame.assign(**{treatment: arm}), shares) for arm in arms]


def mortality(
    table: MatchedTable, group: Group, patterns: Ints, times: Floats
) -> tuple[Floats, Floats | None, Floats]:
    """Hazards, weights and shares: at a further ratio r, survival is (weights exp(−r H)) shares.

    That has a row for each time, and a column for each covariate pattern, times its share. The
    hazards H have a column for each kind of peer; or, if that is fewer, for each point of a
    Gaussian quadrature of them. Only those have weights.
    """
    firsts, kinds = distinct_rows(group.frame[table.columns])
    peers = table.peers(group.frame.iloc[firsts])
    shares = np.zeros((len(firsts), patterns.max() + 1))
    np.add.at(shares, (kinds, patterns), group.shares)
    shares = np.vstack([part * shares for _, part in peers.mix])

    def hazards(at: Floats) -> Floats:
        each = (replace(peers, mix=((sex, 1.0),)) for sex, _ in peers.mix)
        alive = np.vstack([one.survival(at[None]) for one in each]).T
        return np.asarray(-np.log(alive + np.exp(-MOST_HAZARD)))

    if len(shares) <= 2 * GAUSS_POINTS * shares.shape[1]:
        return hazards(times), None, shares
    rules = []
    for some in slices(len(times), _SLICE_CELLS // len(shares) + 1):
        roots = np.exp(-hazards(times[some]) / _ROOT)
        rules.append(np.dstack([_gauss(roots[:, own > 0], own[own > 0]) for own in shares.T]))
    nodes, weights = np.concatenate(rules, axis=1)
    members = np.repeat(np.diag(shares.sum(axis=0)), GAUSS_POINTS, axis=0)
    return -_ROOT * np.log(nodes.clip(1e-50, 1)), weights, members


def _gauss(values: Floats, shares: Floats) -> Floats:
    """The nodes and weights for each row's distribution, by Golub and Welsch's method."""
    jacobi = np.zeros((len(values), GAUSS_POINTS + 1, GAUSS_POINTS + 1))
    vector, earlier = np.sqrt(shares / shares.sum()) + 0 * values, 0 * values
    for k in range(GAUSS_POINTS):
        jacobi[:, k, k] = (values * vector**2).sum(axis=1)
        rest = (values - jacobi[:, k, k, None]) * vector - jacobi[:, k, k - 1, None] * earlier
        jacobi[:, k + 1, k] = size = np.linalg.norm(rest, axis=1)
        earlier, vector = vector, rest / np.maximum(size, 1e-300)[:, None]
    nodes, axes = np.linalg.eigh(jacobi[:, :-1, :-1])
    return np.array([nodes, axes[:, 0] ** 2])
