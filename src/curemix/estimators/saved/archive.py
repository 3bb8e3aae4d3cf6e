"""A saved model's file: a zip of one versioned JSON document and the members that it refers to.

A user's own scikit-learn classifier is kept through skops, with only the types that skops trusts.
"""

import io
import json
import zipfile
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from sklearn.base import BaseEstimator

from curemix import __version__
from curemix.errors import InputError, listing, prefixed
from curemix.estimators.saved import from_format_1, from_format_2
from curemix.estimators.saved.notation import USE_PICKLE, Place
from curemix.estimators.saved.schema import CONTENT
from curemix.models.curves import FittedCurves
from curemix.writing import atomic_path, pack

FORMAT, VERSION = "curemix model", 3
DOCUMENT = "model.json"
# Unpacked. A Cox baseline with ten million distinct event times takes 160 MB.
MOST_BYTES = 10**9
MOST_DOCUMENT_BYTES = 10**8
_UPGRADES = {1: from_format_1.upgrade, 2: from_format_2.upgrade}
_SKOPS_SCHEMA = "schema.json"
# Where nearest neighbours and label propagation keep their training rows.
_ROW_STORES = {"_fit_X", "X_"}


def write_model(curves: FittedCurves, path: str | PathLike[str]) -> None:
    """Whole or not at all. What could not be opened again is refused now."""
    if any(one.drawn is not None for one in curves.members):
        raise InputError("A draw of the tail cannot be saved. Save the model, and draw again.")
    packed = io.BytesIO()
    with prefixed("Cannot save this model:"):
        write(packed, CONTENT.convert(curves, Place(False, "", {})))
        _open(packed)
    with atomic_path(path) as temporary:
        temporary.write_bytes(packed.getbuffer())


def read_model(path: str | PathLike[str]) -> FittedCurves:
    with prefixed(f"Cannot open {str(path)!r}:"):
        try:
            with Path(path).expanduser().open("rb") as file:
                if file.read(2) != b"PK":
                    raise InputError("it is not a saved curemix model.")
                return _open(file)
        except OSError as error:
            raise InputError(f"{error.strerror}.") from error


def _open(file: IO[bytes]) -> FittedCurves:
    try:
        return cast(FittedCurves, CONTENT.convert(read(file), Place(True, "", {})))
    except InputError:
        raise
    except Exception as error:  # zlib, JSON, NumPy and each class fail in ways of their own
        cause = f"{type(error).__name__}: {error!s:.100}"
        raise InputError(f"it is damaged or incomplete ({cause}).") from error


def write(file: IO[bytes], content: dict[str, Any]) -> None:
    members: dict[str, bytes] = {}

    def member(suffix: str, data: bytes) -> str:
        members[name := f"{len(members)}.{suffix}"] = data
        return name

    def as_json(node: Any) -> Any:
        match node:
            case dict():
                return {key: as_json(item) for key, item in node.items()}
            case list() | tuple():
                return [as_json(item) for item in node]
            case float() if not isfinite(node):
                return {"float": repr(node)}
            case np.ndarray():
                np.save(stream := io.BytesIO(), _of_numbers(node), allow_pickle=False)
                return {"array": member("npy", stream.getvalue())}
            case BaseEstimator():
                return {"estimator": member("skops", classifier_to_bytes(node))}
        return node

    document = {"format": FORMAT, "version": VERSION, "curemix": __version__, **as_json(content)}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    pack(file, {DOCUMENT: text.encode(), **members}, zipfile.ZIP_DEFLATED)


def read(file: IO[bytes]) -> dict[str, Any]:
    """The content in the current format, with its members in place."""
    with zipfile.ZipFile(file) as archive:
        if DOCUMENT not in (unread := set(archive.namelist())):
            raise InputError("it is not a saved curemix model.")
        _refuse_large(archive)

        def member(name: str) -> bytes:
            unread.remove(name)  # each serves once, so that sizes cannot multiply
            with archive.open(name) as stream:
                # Asking for the declared size keeps an entry that understates it from unpacking.
                return stream.read(archive.getinfo(name).file_size)

        def from_json(node: dict[str, Any]) -> Any:
            match node:
                case {"float": "inf" | "-inf" | "nan" as text}:
                    return float(text)
                case {"array": str(name)}:
                    stream = io.BytesIO(member(name))
                    return _of_numbers(np.lib.format.read_array(stream, allow_pickle=False))
                case {"estimator": str(name)}:
                    return classifier_from_bytes(member(name))
            return node

        # The version comes first, since a newer file may hold its members in another way.
        document = json.loads(text := member(DOCUMENT))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError("it is not a saved curemix model.")
        if (version := document["version"]) > VERSION:
            raise InputError(
                f"it is in format {version}, from a newer curemix, and this version "
                f"({__version__}) reads format {VERSION}. Upgrade curemix."
            )
        content: dict[str, Any] = json.loads(text, object_hook=from_json)
    del content["format"], content["version"], content["curemix"]
    for older in range(version, VERSION):
        content = _UPGRADES[older](content)
    return content


def _of_numbers(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{array.dtype} is no type of number")
    return array


def _refuse_large(archive: zipfile.ZipFile) -> None:
    """Refuse, before anything is unpacked, an archive that would fill the memory."""
    entries = archive.infolist()
    if (size := sum(entry.file_size for entry in entries)) > MOST_BYTES:
        raise InputError(f"it unpacks to {size:,} bytes, and the limit is {MOST_BYTES:,}.")
    # Python unpacks the other methods in one go, whatever size an entry declares.
    if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise InputError("it is packed in a way that curemix does not write.")
    if archive.getinfo(DOCUMENT).file_size > MOST_DOCUMENT_BYTES:
        raise InputError(f"its description is over the limit of {MOST_DOCUMENT_BYTES:,} bytes.")


def classifier_to_bytes(estimator: Any) -> bytes:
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
        schema = json.loads(written.read(_SKOPS_SCHEMA), object_hook=renumber)
        members = {new: written.read(old) for old, new in names.items()}
    packed = io.BytesIO()
    pack(packed, {_SKOPS_SCHEMA: json.dumps(schema).encode(), **members}, zipfile.ZIP_STORED)
    return packed.getvalue()


def classifier_from_bytes(data: bytes) -> Any:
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
            "a model with a scikit-learn classifier needs skops: pip install 'curemix[skops]'."
        ) from None
    return skops.io
