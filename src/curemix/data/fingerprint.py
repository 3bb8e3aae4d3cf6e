"""A number for each row's outcome, whose sums tell whether two tables hold the same rows.

Saved models hold those sums, so this definition is part of their format.
"""

from collections.abc import Iterable

import numpy as np

from curemix.arrays import Bools, Floats


def outcome_marks(event: Bools, columns: Iterable[Floats]) -> Floats:
    """From 0 to 1. Each column is mixed in by the finaliser of the SplitMix64 generator."""
    bits = event.astype(np.uint64)
    for values in columns:
        bits += (values + 0.0).view(np.uint64)  # adding 0 turns −0 into 0
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
    return bits / 2.0**64
