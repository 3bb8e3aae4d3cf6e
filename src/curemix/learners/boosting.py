"""Gradient-boosted trees (XGBoost), on the observed likelihood itself."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from curemix.arrays import Floats
from curemix.data.subsamples import evenly
from curemix.learners.bases import MOST_PAIRED, Products
from curemix.learners.fitted_scores import Calibrated, TreeScore, calibrate, with_products
from curemix.learners.learner import Setting, StepwiseLearner, only
from curemix.learners.task import Directions, Task, held_sentence, read_directions, signs_of
from curemix.learners.trees import link_nodes, useful_products
from curemix.likelihood.incidence import Score

if TYPE_CHECKING:
    import xgboost

_SIDES = "left_children", "right_children"
_ROWS_FOR_BINS = 50_000


@dataclass(frozen=True)
class XGBoost(StepwiseLearner):
    """Gradient-boosted trees.

    Parameters
    ----------
    trees : int or list, optional
        By default boosting stops when the out-of-fold likelihood stops rising.
    depth : int or list, optional
        By default 3, rising to 6 at a million rows.
    rate : float or list, optional
        The learning rate. By default 0.12, rising to 0.3 at a million rows.
    products : bool or list
        Whether it may also split on products of two covariates (if there are 15 or fewer).
    monotone : dict, optional
        By column, 1 if the probability of being uncured may only rise with it, or -1 if it may
        only fall. With ``{"income": -1}``, more income never makes cure less likely.
    """

    trees: Setting[int | None] = None
    depth: Setting[int | None] = None
    rate: Setting[float | None] = None
    products: Setting[bool] = (False, True)
    monotone: Mapping[str, int] | Directions | None = None

    label = "boosted trees"
    stopped_early = "trees"
    most_steps, patience = 400, 12

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "monotone", read_directions(self.monotone))

    @property
    def directions(self) -> Directions:
        return read_directions(self.monotone) or ()

    def settings(self) -> dict[str, Any]:
        """The constraints are not among them, since they are never tuned."""
        return {name: value for name, value in vars(self).items() if name != "monotone"}

    def describe(self) -> str:
        return super().describe() + held_sentence("The chance of being uncured", self.directions)

    def suited_to(self, task: Task) -> Self:
        return replace(self, products=useful_products(self.products, task))

    def train(self, task: Task) -> Score:
        booster = Booster(self, task, task.weights[None])
        for _ in islice(booster.rounds(), self.steps(task)):
            pass
        return Calibrated(booster.score(), booster.constant, 1.0)

    def path(self, task: Task, weights: Floats) -> Iterator[Floats]:
        return Booster(self, task, weights).rounds()


def start_booster(
    table: NDArray[np.float32], outputs: int, options: Mapping[str, Any], seed: int
) -> "tuple[xgboost.DMatrix, xgboost.Booster]":
    """The table in bins, and a booster with no trees yet, whose outputs all start at 0."""
    import xgboost

    rows = len(table)
    bins = 32 if rows < 5000 else 128
    # More threads would make the sums, and so the trees, depend on the machine.
    fixed = {"base_score": 0.0, "max_bin": bins, "seed": seed, "nthread": 1}
    binned = partial(xgboost.QuantileDMatrix, max_bin=bins, nthread=1)
    edges = binned(evenly(table, _ROWS_FOR_BINS)) if rows > _ROWS_FOR_BINS else None
    matrix = binned(table, np.zeros((rows, outputs)), ref=edges)
    return matrix, xgboost.Booster({**options, **fixed}, [matrix])


class Booster:
    """One booster with an output for each row of ``weights``, so that all folds grow together."""

    def __init__(self, learner: XGBoost, task: Task, weights: Floats) -> None:
        signs = signs_of(task.names, learner.directions)
        pairs = Products.of(task.features, MOST_PAIRED if only(learner.products) else 0)
        # A product moves either way with one of its factors, as the other changes sign.
        free = (signs[pairs.left] == 0) & (signs[pairs.right] == 0)
        self.products = Products(pairs.left[free], pairs.right[free])
        table = with_products(task.features, self.products)
        self.task, self.weights = task, weights
        self.constant = calibrate(task, np.zeros(len(table))).constant
        rows = len(table)
        options: dict[str, Any] = {
            "max_depth": only(learner.depth) or int(np.clip(round(np.log10(rows)), 3, 6)),
            "eta": only(learner.rate) or float(np.clip(0.12 * (rows / 3000) ** (1 / 6), 0.12, 0.3)),
            "subsample": 0.7,
            "colsample_bynode": min(1.0, max(0.3, 4 / table.shape[1])),
            "min_child_weight": max(0.5, np.sqrt(rows) / 60),
            "lambda": 2.0,
        }
        if signs.any():
            options["monotone_constraints"] = (*signs.tolist(), *[0] * len(self.products.left))
        self.matrix, self.booster = start_booster(table, len(weights), options, task.seed)

    def rounds(self) -> Iterator[Floats]:
        """Add a tree to each output and yield their logits, without end."""
        logits, number = np.full(self.weights.shape, self.constant), 0
        while True:
            _, slopes, curvatures = self.task.likelihood.derivatives(logits)
            # A censored row's curvature can be negative, which XGBoost cannot take.
            floor = np.abs(slopes) * special.expit(-np.abs(logits))
            bends = np.maximum(curvatures, floor) * self.weights
            self.booster.boost(self.matrix, number, grad=(-slopes * self.weights).T, hess=bends.T)
            margins = self.booster.predict(self.matrix, output_margin=True, validate_features=False)
            logits = self.constant + margins.reshape(len(margins), -1).T.astype(float)
            number += 1
            yield logits

    def score(self) -> TreeScore:
        return tree_score(grown_trees(self.booster), self.products)


def grown_trees(booster: Any) -> list[dict[str, Any]]:
    """In XGBoost's own JSON: round by round, and within a round output by output."""
    return list(
        json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    )


def tree_score(trees: list[dict[str, Any]], products: Products) -> TreeScore:
    def joined(name: str, kind: type) -> Any:
        return np.concatenate([tree[name] for tree in trees]).astype(kind)

    roots, children = link_nodes(*([tree[side] for tree in trees] for side in _SIDES))
    # A leaf's value is kept in its split condition, and XGBoost goes left strictly below.
    conditions = joined("split_conditions", np.float32)
    return TreeScore(
        roots.astype(np.int32),
        joined("split_indices", np.int32),
        np.nextafter(conditions, -np.inf),
        children.astype(np.int32),
        conditions,
        products,
        on_logit=True,
    )
