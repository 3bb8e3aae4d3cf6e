"""Learners that grow trees: one tree, a forest, and gradient boosting (XGBoost).

The first two fit labels, and in place of pruning they shrink each node's value towards its parent's
(hierarchical shrinkage). Boosting follows the observed likelihood itself.
"""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.sparse import csr_array

from curemix.arrays import Floats, Ints
from curemix.data.subsamples import evenly
from curemix.learners.bases import MOST_PAIRED, Products, is_one_of_many_levels
from curemix.learners.fitted_scores import Calibrated, TreeScore, calibrate, to_logit, with_products
from curemix.learners.learner import Learner, Setting, StepwiseLearner, Tuned, best, choices, only
from curemix.learners.task import Directions, Task, read_directions, signs_of
from curemix.likelihood.incidence import Score

if TYPE_CHECKING:
    import xgboost

# Leaves grow with the rows, so that a tree has no more than about this many.
MOST_TREE_LEAVES = 500
# Each tree of a forest sees this share of the rows, and no more than so many.
_IN_BAG, _MOST_IN_BAG = 0.7, 30_000
# Where a label is rarer than one row in so many, rows count for less in shrinking a node.
ROWS_PER_RARE_LABEL = 20
# The grid of shrinkages, in rows, from next to none to most of a small tree.
TREE_SHRINKAGES = (1.0, 4.0, 12.0, 30.0, 80.0, 250.0)
# Boosting finds the edges of its bins on at most this many rows.
_ROWS_FOR_BINS = 50_000

Nodes: TypeAlias = NDArray[np.int32]


def tree_features(features: Floats, products: bool) -> tuple[NDArray[np.float32], Products]:
    pairs = Products.of(features, MOST_PAIRED if products else 0)
    return with_products(features, pairs), pairs


class _TreeLearner(Learner):
    """A learner whose trees may also split on products of two features."""

    products: Setting[bool]

    def suited_to(self, task: Task) -> Self:
        """With too many features to pair, every choice would grow the same trees."""
        changes: dict[str, Any] = {"products": choices(self.products)[0]}
        return self if task.features.shape[1] <= MOST_PAIRED else replace(self, **changes)


def _link_nodes(lefts: Sequence[Any], rights: Sequence[Any]) -> tuple[Nodes, Nodes]:
    """The roots and children of a `TreeScore`, from each tree's own, in which a leaf has −1."""
    sizes = [len(left) for left in lefts]
    roots = np.cumsum([0, *sizes[:-1]])
    pairs = np.column_stack([np.concatenate(lefts), np.concatenate(rights)])
    linked = pairs + np.repeat(roots, sizes)[:, None]
    children = np.where(pairs < 0, np.arange(len(pairs))[:, None], linked)
    return roots.astype(np.int32), children.astype(np.int32)


@dataclass(frozen=True)
class GrownTrees:
    """scikit-learn's trees, with their nodes numbered on from one tree to the next.

    ``unit`` is the weight that counts as one row when a node is shrunk.
    """

    trees: Sequence[Any]
    roots: Nodes
    children: Nodes
    floor: float
    unit: float

    def _joined(self, name: str) -> Any:
        return np.concatenate([getattr(tree, name) for tree in self.trees])

    def shrunk(self, shrinkages: Sequence[float]) -> Floats:
        """Each node's value, for each shrinkage: a split counts for less the smaller its parent."""
        means, sizes = self._joined("value").ravel(), self._joined("weighted_n_node_samples")
        values, children, parents = np.tile(means, (len(shrinkages), 1)), self.children, self.roots
        while len(parents := parents[children[parents, 0] != parents]):
            trust = sizes[parents] / (sizes[parents] + self.unit * np.array(shrinkages)[:, None])
            for child in children[parents].T:
                values[:, child] = values[:, parents] + trust * (means[child] - means[parents])
            parents = children[parents].ravel()
        return values

    def held_out(self, table: NDArray[np.float32], bags: Sequence[Ints], values: Floats) -> Floats:
        """Each row's mean, over the trees that did not see it, of each row of node values."""
        sums, counts = np.zeros((len(values), len(table))), np.zeros(len(table))
        for tree, root, bag in zip(self.trees, self.roots, bags, strict=True):
            unseen = np.ones(len(table))
            unseen[bag] = 0
            sums += values.take(root + tree.apply(table), axis=1) * unseen
            counts += unseen
        return to_logit(np.where(counts, sums / np.maximum(counts, 1), values[:, :1]), self.floor)

    def score(self, shrinkage: float, products: Products) -> TreeScore:
        thresholds = self._joined("threshold")
        rounded = thresholds.astype(np.float32)
        rounded = np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)
        columns = np.maximum(self._joined("feature"), 0).astype(np.int32)
        values = (self.shrunk([shrinkage])[0] / len(self.trees)).astype(np.float32)
        nodes = self.roots, columns, rounded, self.children, values
        return TreeScore(*nodes, products, on_logit=False, floor=self.floor)


def grow(
    table: NDArray[np.float32], task: Task, bags: Sequence[Ints], **options: Any
) -> GrownTrees:
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    labels, weights = task.labels()
    weights = task.rounded(weights)
    trees, levels = [], is_one_of_many_levels(task.features)
    # Many rare levels are split far sooner in a sparse table, in which their absence is 0.
    origin = table.min(axis=0) * levels if levels.any() else None
    sparse = None if origin is None else csr_array(table - origin)
    with config_context(skip_parameter_validation=True):
        for rows in bags:
            leaf = max(options["min_samples_leaf"], len(rows) // MOST_TREE_LEAVES)
            tree = DecisionTreeRegressor(**options | {"min_samples_leaf": leaf})
            some = table[rows] if sparse is None else sparse[rows].tocsc()
            tree.fit(some, labels[rows], weights[rows], check_input=False)
            if origin is not None:
                tree.tree_.threshold[:] += origin[np.maximum(tree.tree_.feature, 0)]
            trees.append(tree.tree_)
    # Where one label is rare, its count is the effective sample size for shrinking a split.
    rarer = max(float(np.dot([labels, 1 - labels], weights).min()) / task.lightest, 1.0)
    nodes = _link_nodes([one.children_left for one in trees], [one.children_right for one in trees])
    return GrownTrees(
        trees, *nodes, task.floor, max(1.0, weights.sum() / (ROWS_PER_RARE_LABEL * rarer))
    )


def _bags(task: Task, count: int) -> list[Ints]:
    """Random shares of the cells; of very many rows, a smaller share of the rows themselves."""
    rng, usable = np.random.default_rng(task.seed), np.flatnonzero(task.weights)
    if _IN_BAG * len(usable) > _MOST_IN_BAG:
        return [rng.choice(usable, _MOST_IN_BAG, replace=False) for _ in range(count)]
    firsts, cell = np.unique(task.cells[usable], return_inverse=True)
    size = max(1, round(_IN_BAG * len(firsts)))
    drawn = (rng.choice(len(firsts), size, replace=False) for _ in range(count))
    return [usable[np.isin(cell, some)] for some in drawn]


@dataclass(frozen=True)
class Tree(_TreeLearner):
    """One decision tree.

    Parameters
    ----------
    leaf : int or list
        The fewest rows in a leaf.
    shrinkage : float or list
        A split in a node of this many rows keeps half its effect. Where events or cures are
        rarer than 1 in 20, rows count for less in proportion.
    products : bool or list
        Whether it may also split on products of two covariates (if there are 15 or fewer).
    """

    leaf: Setting[int] = (5, 20)
    shrinkage: Setting[float] = TREE_SHRINKAGES
    products: Setting[bool] = (False, True)

    label = "decision tree"
    needs_platt = True

    def train(self, task: Task) -> Score:
        table, products = tree_features(task.features, only(self.products))
        grown = self._grow(task, table, [np.flatnonzero(task.weights)])
        return grown.score(only(self.shrinkage), products)

    def search(self, task: Task) -> Tuned[Self]:
        bags = [np.flatnonzero(weights) for weights in task.training_weights]
        shrinkages, tried = choices(self.shrinkage), list[Tuned[Self]]()
        for one in self.grid(but=["shrinkage"]):
            table = tree_features(task.features, only(one.products))[0]
            grown = one._grow(task, table, bags)
            logits = grown.held_out(table, bags, grown.shrunk(shrinkages))
            tried += map(Tuned, (replace(one, shrinkage=each) for each in shrinkages), logits)
        return best(task, tried)

    def _grow(self, task: Task, table: NDArray[np.float32], bags: Sequence[Ints]) -> GrownTrees:
        return grow(table, task, bags, min_samples_leaf=only(self.leaf), random_state=task.seed)


@dataclass(frozen=True)
class Forest(_TreeLearner):
    """A forest of extremely randomised trees, tuned on its out-of-bag rows.

    Parameters
    ----------
    trees : int or list, optional
        With None there are 80, falling to 30 beyond 13,000 rows.
    features : float or list
        The share of the features that each split may choose from.
    leaf : int or list
        The fewest rows in a leaf.
    shrinkage : float or list, optional
        A split in a node of this many rows keeps half its effect. By default the out-of-bag
        likelihood chooses it.
    products : bool or list
        Whether it may also split on products of two covariates (if there are 15 or fewer).
    """

    trees: Setting[int | None] = 100
    features: Setting[float] = 0.8
    leaf: Setting[int] = 4
    shrinkage: Setting[float | None] = None
    products: Setting[bool] = (False, True)

    label = "random forest"
    needs_platt = True

    def train(self, task: Task) -> Score:
        return self._fit(task).trained(task)

    def tune(self, task: Task) -> Tuned[Self]:
        return best(task, (one._fit(task) for one in self.grid()))

    def _fit(self, task: Task) -> Tuned[Self]:
        table, products = tree_features(task.features, only(self.products))
        bags = _bags(task, only(self.trees) or int(np.clip(4e5 / len(table), 30, 80)))
        rng, share = np.random.RandomState(task.seed), min(float(only(self.features)), 1.0)
        randomised = {"splitter": "random", "max_features": share, "random_state": rng}
        grown = grow(table, task, bags, min_samples_leaf=only(self.leaf), **randomised)
        shrinkages = choices(only(self.shrinkage) or TREE_SHRINKAGES)
        logits = grown.held_out(table, bags, grown.shrunk(shrinkages))
        learners = (replace(self, shrinkage=each) for each in shrinkages)
        tuned = best(task, map(Tuned, learners, logits))
        return replace(tuned, score=grown.score(only(tuned.learner.shrinkage) or 0.0, products))


@dataclass(frozen=True)
class XGBoost(_TreeLearner, StepwiseLearner):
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
        held = ", and ".join(
            f"never {'falls' if sign > 0 else 'rises'} with {name!r}"
            for name, sign in self.directions
        )
        return super().describe() + (f" The chance of being uncured {held}." if held else "")

    def path(self, task: Task, weights: Floats) -> Iterator[tuple[Floats, Callable[[], Score]]]:
        """One booster has an output for each row of ``weights``, so all folds grow together."""
        signs, rows = signs_of(task.names, self.directions), len(task.weights)
        pairs = Products.of(task.features, MOST_PAIRED if only(self.products) else 0)
        # A product moves either way with one of its factors, as the other changes sign.
        free = (signs[pairs.left] == 0) & (signs[pairs.right] == 0)
        products = Products(pairs.left[free], pairs.right[free])
        table = with_products(task.features, products)
        options: dict[str, Any] = {
            "max_depth": only(self.depth) or int(np.clip(round(np.log10(rows)), 3, 6)),
            "eta": only(self.rate) or float(np.clip(0.12 * (rows / 3000) ** (1 / 6), 0.12, 0.3)),
            "subsample": 0.7,
            "colsample_bynode": min(1.0, max(0.3, 4 / table.shape[1])),
            "min_child_weight": max(0.5, np.sqrt(rows) / 60),
            "lambda": 2.0,
        }
        if signs.any():
            options["monotone_constraints"] = (*signs.tolist(), *[0] * len(products.left))
        matrix, booster = start_booster(table, len(weights), options, task.seed)
        del table  # only its bins are needed from here on
        constant = calibrate(task, np.zeros(rows)).constant
        logits = np.full(weights.shape, constant)

        def score() -> Score:
            return Calibrated(tree_score(grown_trees(booster), products), constant, 1.0)

        for number in itertools.count():
            _, slopes, curvatures = task.likelihood.derivatives(logits)
            # A censored row's curvature can be negative, which XGBoost cannot take.
            floor = np.abs(slopes) * special.expit(-np.abs(logits))
            bends = np.maximum(curvatures, floor) * weights
            booster.boost(matrix, number, grad=(-slopes * weights).T, hess=bends.T)
            margins = booster.predict(matrix, output_margin=True, validate_features=False)
            logits = constant + margins.reshape(rows, -1).T.astype(float)
            yield logits, score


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


def grown_trees(booster: Any) -> list[dict[str, Any]]:
    """In XGBoost's own JSON: round by round, and within a round output by output."""
    saved = json.loads(booster.save_raw("json"))
    return list(saved["learner"]["gradient_booster"]["model"]["trees"])


def tree_score(trees: list[dict[str, Any]], products: Products) -> TreeScore:
    def joined(name: str, kind: type) -> Any:
        return np.concatenate([tree[name] for tree in trees]).astype(kind)

    sides = ([tree[side] for tree in trees] for side in ("left_children", "right_children"))
    roots, children = _link_nodes(*sides)
    # A leaf's value is kept in its split condition, and XGBoost goes left strictly below.
    conditions = joined("split_conditions", np.float32)
    columns, thresholds = joined("split_indices", np.int32), np.nextafter(conditions, -np.inf)
    return TreeScore(roots, columns, thresholds, children, conditions, products, on_logit=True)
