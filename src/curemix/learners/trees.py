"""A single tree, and a forest. Each node is shrunk toward its parent, in place of pruning."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from curemix.arrays import Floats, Ints
from curemix.learners.bases import MOST_PAIRED, Products, is_one_of_many_levels
from curemix.learners.fitted_scores import TreeScore, to_logit, with_products
from curemix.learners.learner import Learner, Setting, Tuned, best, choices, only
from curemix.learners.task import Task
from curemix.likelihood.incidence import Score

_MOST_LEAVES = 500
_IN_BAG = 0.7
_ROWS_A_RARE_LABEL = 20
_MOST_IN_BAG = 30_000
_SHRINKAGES = (1.0, 4.0, 12.0, 30.0, 80.0, 250.0)


def tree_features(features: Floats, products: bool) -> tuple[NDArray[np.float32], Products]:
    pairs = Products.of(features, MOST_PAIRED if products else 0)
    return with_products(features, pairs), pairs


def useful_products(setting: Setting[bool], task: Task) -> Setting[bool]:
    """With too many features to pair, every choice would grow the same trees."""
    return setting if task.features.shape[1] <= MOST_PAIRED else choices(setting)[0]


def link_nodes(lefts: Sequence[Any], rights: Sequence[Any]) -> tuple[Ints, Ints]:
    """The roots and children of a `TreeScore`, from each tree's own, in which a leaf has −1."""
    sizes = [len(left) for left in lefts]
    roots = np.cumsum([0, *sizes[:-1]])
    pairs = np.column_stack([np.concatenate(lefts), np.concatenate(rights)])
    linked = pairs + np.repeat(roots, sizes)[:, None]
    return roots, np.where(pairs < 0, np.arange(len(pairs))[:, None], linked)


@dataclass(frozen=True)
class Grove:
    """scikit-learn's trees, with their nodes numbered on from one tree to the next.

    ``unit`` is the weight that counts as one row when a node is shrunk.
    """

    trees: Sequence[Any]
    roots: Ints
    children: Ints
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
        return TreeScore(
            self.roots.astype(np.int32),
            np.maximum(self._joined("feature"), 0).astype(np.int32),
            rounded,
            self.children.astype(np.int32),
            (self.shrunk([shrinkage])[0] / len(self.trees)).astype(np.float32),
            products,
            on_logit=False,
            floor=self.floor,
        )


def grow(table: NDArray[np.float32], task: Task, bags: Sequence[Ints], **options: Any) -> Grove:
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
            leaf = max(options["min_samples_leaf"], len(rows) // _MOST_LEAVES)
            tree = DecisionTreeRegressor(**options | {"min_samples_leaf": leaf})
            some = table[rows] if sparse is None else sparse[rows].tocsc()
            tree.fit(some, labels[rows], weights[rows], check_input=False)
            if origin is not None:
                tree.tree_.threshold[:] += origin[np.maximum(tree.tree_.feature, 0)]
            trees.append(tree.tree_)
    # Where one label is rare, it is the few who have it that say how far a split can be trusted.
    rarer = max(float(np.dot([labels, 1 - labels], weights).min()) / task.lightest, 1.0)
    nodes = link_nodes([one.children_left for one in trees], [one.children_right for one in trees])
    return Grove(trees, *nodes, task.floor, max(1.0, weights.sum() / (_ROWS_A_RARE_LABEL * rarer)))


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
class Tree(Learner):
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
    shrinkage: Setting[float] = _SHRINKAGES
    products: Setting[bool] = (False, True)

    label = "decision tree"
    needs_platt = True

    def train(self, task: Task) -> Score:
        table, products = tree_features(task.features, only(self.products))
        grove = self._grow(task, table, [np.flatnonzero(task.weights)])
        return grove.score(only(self.shrinkage), products)

    def suited_to(self, task: Task) -> Self:
        return replace(self, products=useful_products(self.products, task))

    def search(self, task: Task) -> Tuned[Self]:
        def candidates() -> Iterator[Tuned[Self]]:
            bags = [np.flatnonzero(weights) for weights in task.training_weights]
            for one in self.grid(but=["shrinkage"]):
                table = tree_features(task.features, only(one.products))[0]
                grove = one._grow(task, table, bags)
                values = grove.shrunk(choices(self.shrinkage))
                logits = grove.held_out(table, bags, values)
                for shrinkage, held_out in zip(choices(self.shrinkage), logits, strict=True):
                    yield Tuned(replace(one, shrinkage=shrinkage), held_out)

        return best(task, candidates())

    def _grow(self, task: Task, table: NDArray[np.float32], bags: Sequence[Ints]) -> Grove:
        return grow(table, task, bags, min_samples_leaf=only(self.leaf), random_state=task.seed)


@dataclass(frozen=True)
class Forest(Learner):
    """A forest of extremely randomised trees, tuned on its out-of-bag rows.

    Parameters
    ----------
    trees : int or list, optional
        With None there are 200, falling to 40 at 25,000 rows.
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

    trees: Setting[int | None] = 200
    features: Setting[float] = 0.8
    leaf: Setting[int] = 4
    shrinkage: Setting[float | None] = None
    products: Setting[bool] = (False, True)

    needs_platt = True

    label = "random forest"

    def train(self, task: Task) -> Score:
        return self._fit(task).trained(task)

    def suited_to(self, task: Task) -> Self:
        return replace(self, products=useful_products(self.products, task))

    def tune(self, task: Task) -> Tuned[Self]:
        return best(task, (one._fit(task) for one in self.grid()))

    def _fit(self, task: Task) -> Tuned[Self]:
        table, products = tree_features(task.features, only(self.products))
        bags = _bags(task, only(self.trees) or int(np.clip(1e6 / len(table), 40, 200)))
        grove = grow(
            table,
            task,
            bags,
            splitter="random",
            max_features=min(float(only(self.features)), 1.0),
            min_samples_leaf=only(self.leaf),
            random_state=np.random.RandomState(task.seed),
        )
        shrinkages = choices(only(self.shrinkage) or _SHRINKAGES)
        logits = grove.held_out(table, bags, grove.shrunk(shrinkages))
        pairs = zip(shrinkages, logits, strict=True)
        tuned = best(task, (Tuned(replace(self, shrinkage=s), held_out) for s, held_out in pairs))
        return replace(tuned, score=grove.score(only(tuned.learner.shrinkage) or 0.0, products))
