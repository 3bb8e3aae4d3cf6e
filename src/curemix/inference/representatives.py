"""A few rows that stand for many, where an average must be taken again and again."""

import numpy as np

from curemix.arrays import Floats, Ints


def representatives(predictions: Floats, weights: Floats, count: int) -> Ints:
    """Rows of equal weight, evenly through the ranking of the predictions, so no kind is missed."""
    order = np.argsort(predictions)
    marks = (np.arange(count) + 0.5) / count * weights.sum()
    return np.asarray(order[np.searchsorted(np.cumsum(weights[order]), marks)])
