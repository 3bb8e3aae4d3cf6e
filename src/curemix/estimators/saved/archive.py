"""The container: a zip of one versioned JSON document and the members that it refers to."""

import io
import json
import zipfile
from math import isfinite
from typing import IO, Any

import numpy as np
from sklearn.base import BaseEstimator

from curemix import __version__
from curemix.errors import InputError
from curemix.estimators.saved import classifiers, from_format_1, from_format_2
from curemix.writing import pack

FORMAT, VERSION = "curemix model", 3
DOCUMENT = "model.json"
# Unpacked. A Cox baseline with ten million distinct event times takes 160 MB.
MOST_BYTES = 10**9
MOST_DOCUMENT_BYTES = 10**8
_UPGRADES = {1: from_format_1.upgrade, 2: from_format_2.upgrade}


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
                return {"estimator": member("skops", classifiers.to_bytes(node))}
        return node

    document = {"format": FORMAT, "version": VERSION, "curemix": __version__, **as_json(content)}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    pack(file, {DOCUMENT: text.encode(), **members}, zipfile.ZIP_DEFLATED)


def read(file: IO[bytes]) -> dict[str, Any]:
    """The content in the current format, with its members in place."""
    with zipfile.ZipFile(file) as archive:
        if DOCUMENT not in (unread := set(archive.namelist())):
            raise InputError("it is not a saved curemix model")
        _refuse_large(archive)

        def member(name: str) -> bytes:
            unread.remove(name)  # each serves once, so that sizes cannot multiply
            with archive.open(name) as stream:
                # Asking for the declared size keeps an entry that understates it from unpacking.
                return stream.read(archive.getinfo(name).file_size)

        def from_json(node: Any) -> Any:
            match node:
                case {"float": "inf" | "-inf" | "nan" as text}:
                    return float(text)
                case {"array": str(name)}:
                    stream = io.BytesIO(member(name))
                    return _of_numbers(np.lib.format.read_array(stream, allow_pickle=False))
                case {"estimator": str(name)}:
                    return classifiers.from_bytes(member(name))
                case dict():
                    return {key: from_json(item) for key, item in node.items()}
                case list():
                    return [from_json(item) for item in node]
            return node

        document = json.loads(member(DOCUMENT))
        if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
            raise InputError("it is not a saved curemix model")
        if (version := document.pop("version")) > VERSION:
            raise InputError(
                f"it is in format {version}, from a newer curemix, and this version "
                f"({__version__}) reads format {VERSION}. Upgrade curemix"
            )
        del document["curemix"]
        content: dict[str, Any] = from_json(document)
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
        raise InputError(f"it unpacks to {size:,} bytes, and the limit is {MOST_BYTES:,}")
    # Python unpacks the other methods in one go, whatever size an entry declares.
    if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise InputError("it is packed in a way that curemix does not write")
    if archive.getinfo(DOCUMENT).file_size > MOST_DOCUMENT_BYTES:
        raise InputError(f"its description is over the limit of {MOST_DOCUMENT_BYTES:,} bytes")
