"""A user's own scikit-learn estimator, kept through skops with only the types that it trusts."""

import io
import json
import zipfile
from typing import Any

from curemix.errors import InputError, listing
from curemix.writing import pack

USE_PICKLE = "Use a built-in learner and baseline, or pickle the model for your own use"
_SCHEMA = "schema.json"
# Where nearest neighbours and label propagation keep their training rows.
_ROW_STORES = {"_fit_X", "X_"}


def to_bytes(estimator: Any) -> bytes:
    """What skops writes, with its memory addresses renumbered so that it is the same each time."""
    numbers: dict[int, int] = {}
    names: dict[str, str] = {}

    def renumber(node: dict[str, Any]) -> dict[str, Any]:
        if _ROW_STORES & node.keys():
            raise InputError(f"its classifier keeps every training row. {USE_PICKLE}")
        if isinstance(address := node.get("__id__"), int):
            node["__id__"] = numbers.setdefault(address, len(numbers) + 1)
        if isinstance(name := node.get("file"), str):
            node["file"] = names.setdefault(name, f"{len(names)}.{name.rpartition('.')[2]}")
        return node

    with zipfile.ZipFile(io.BytesIO(_skops().dumps(estimator))) as written:
        schema = json.loads(written.read(_SCHEMA), object_hook=renumber)
        members = {new: written.read(old) for old, new in names.items()}
    packed = io.BytesIO()
    pack(packed, {_SCHEMA: json.dumps(schema).encode(), **members}, zipfile.ZIP_STORED)
    return packed.getvalue()


def from_bytes(data: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # skops leaves its members unpacked, so none can be larger than the whole.
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise zipfile.BadZipFile("a classifier's members are packed")
    skops = _skops()
    if untrusted := skops.get_untrusted_types(data=data):
        raise InputError(
            f"its classifier holds {listing(untrusted)}, which skops does not trust to load "
            f"safely. {USE_PICKLE}"
        )
    return skops.loads(data)


def _skops() -> Any:
    try:
        import skops.io
    except ImportError:
        raise InputError(
            "a model with a scikit-learn classifier needs skops: pip install 'curemix[skops]'"
        ) from None
    return skops.io
