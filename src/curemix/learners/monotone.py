"""Monotone constraints: from the user's names of columns to the features that trees split on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from curemix.arrays import Ints
from curemix.data.encoding import Encoding
from curemix.errors import InputError, unknown

# Each column with 1 if the risk may only rise with it, or −1 if it may only fall.
Directions: TypeAlias = tuple[tuple[str, int], ...]


def read_directions(given: Any) -> Directions | None:
    pairs = tuple(given.items()) if isinstance(given, Mapping) else () if given is None else given
    if not isinstance(pairs, tuple) or not all(
        isinstance(pair, tuple) and len(pair) == 2 and pair[1] in (-1, 0, 1) for pair in pairs
    ):
        raise InputError(
            "A monotone constraint gives a column 1 if the risk rises with it, or -1 if it falls, "
            f"as in {{'income': -1}}; not {given!r:.60}."
        )
    return tuple((str(name), int(sign)) for name, sign in pairs if sign) or None


def kept_as_numbers(encoding: Encoding, directions: Directions) -> Encoding:
    """Check that each column is a number and a term by itself, and keep it from being recoded.

    A number with two values would be taken for a category, either of whose levels may become 1.
    """
    design, names = encoding.design, dict(directions)
    for name in names:
        if name not in design.columns:
            raise unknown(
                f"column of the {design.part} to hold monotone, called", name, design.columns
            )
        if name in design.levels:
            raise InputError(
                f"{name!r} is a category, so monotone= has no order to keep. Give its levels as "
                "numbers, such as 1 to 5 for a grade."
            )
        for term in design.terms:
            factors = [design.factors[k] for block in term.blocks for k, _ in block]
            if name in term.columns and (len(factors) > 1 or factors[0].call):
                raise InputError(
                    f"monotone= cannot hold for {name!r} through the {design.part} term "
                    f"{term.label}. Give the column by itself: trees find curves and interactions."
                )
    plain = (replace(one, pair=()) if one.label in names else one for one in design.factors)
    return replace(encoding, design=replace(design, factors=tuple(plain)))


def signs_of(features: Sequence[str], directions: Directions | None) -> Ints:
    signs = dict(directions or ())
    return np.array([signs.get(name, 0) for name in features], dtype=np.intp)


def held_sentence(what: str, directions: Directions) -> str:
    held = [f"never {'falls' if sign > 0 else 'rises'} with {name!r}" for name, sign in directions]
    return f" {what} {', and '.join(held)}." if held else ""
