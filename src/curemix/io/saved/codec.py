"""Values to JSON and members, and back. Only what `CLASSES` lists can be built.

Text, whole numbers, booleans, None and finite floats stand as they are, and a tuple is a JSON
list. Anything else is an object with one key, which says what its value stands for.
"""

import io
from dataclasses import fields
from math import isfinite
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from curemix.errors import InputError
from curemix.io.saved import estimators
from curemix.io.saved.classes import CLASSES
from curemix.learners.fitted_scores import TreeScore

_TAGS = {kind: tag for tag, kind in CLASSES.items()}
_NUMBER_KINDS = "biuf"


def encode(value: Any, members: dict[str, bytes]) -> Any:
    """The JSON for a value. Arrays and a user's own estimators are added to ``members``."""
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMBER_KINDS:
        stream = io.BytesIO()
        np.save(stream, value, allow_pickle=False)
        return {"array": _add(members, "npy", stream.getvalue())}
    if isinstance(value, np.generic) and value.dtype.kind in _NUMBER_KINDS:
        # Its type is kept, because it sets the precision of arithmetic with float32 arrays.
        return {"scalar": [value.dtype.name, encode(value.item(), members)]}
    if isinstance(value, float) and not isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple | range):
        return [encode(item, members) for item in value]
    if isinstance(value, list):
        return {"list": encode(tuple(value), members)}
    if isinstance(value, dict):
        return {"dict": encode(tuple(value.items()), members)}
    if type(value) in _TAGS:
        names = [one.name for one in fields(value) if one.init and one.metadata.get("saved", True)]
        own = {name: encode(getattr(value, name), members) for name in names}
        return {_TAGS[type(value)]: own}
    if isinstance(value, BaseEstimator):
        return {"estimator": _add(members, "skops", estimators.to_bytes(value))}
    raise InputError(
        f"it holds an object of the class {type(value).__name__}, which a saved model cannot. "
        f"{estimators.USE_PICKLE}"
    )


def decode(node: Any, members: dict[str, bytes]) -> Any:
    """The value that `encode` was given. Each member serves once, so sizes cannot multiply."""
    if isinstance(node, list):
        return tuple(decode(item, members) for item in node)
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    match tag:
        case "array":
            array = np.lib.format.read_array(io.BytesIO(members.pop(content)), allow_pickle=False)
            _number_type(array.dtype)
            return array
        case "scalar":
            return _number_type(np.dtype(content[0]))(decode(content[1], members))
        case "float":
            return float(content)
        case "list":
            return list(decode(content, members))
        case "dict":
            return dict(decode(content, members))
        case "estimator":
            return estimators.from_bytes(members.pop(content))
    if tag not in CLASSES:
        raise InputError(
            f"it holds a part, {tag!r:.60}, that this version of curemix does not know. "
            "If a newer version saved it, upgrade curemix"
        )
    value = CLASSES[tag](**{name: decode(item, members) for name, item in content.items()})
    if isinstance(value, TreeScore):
        _refuse_loops(value)
    return value


def _refuse_loops(trees: TreeScore) -> None:
    """A prediction walks a tree until it stops moving, which in a loop it never would."""
    children = trees.children.reshape(-1, 2)
    if (children < np.arange(len(children))[:, None]).any():
        raise ValueError("a tree leads back to an earlier node")


def _add(members: dict[str, bytes], suffix: str, data: bytes) -> str:
    name = f"{len(members)}.{suffix}"
    members[name] = data
    return name


def _number_type(dtype: "np.dtype[Any]") -> Any:
    if dtype.kind not in _NUMBER_KINDS:
        raise TypeError(f"{dtype} is no type of number")
    return dtype.type
