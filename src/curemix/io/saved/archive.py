"""The container: a zip of one versioned JSON document and the members that it refers to."""

import json
import zipfile
from collections.abc import Mapping
from typing import IO, Any

from curemix import __version__
from curemix.errors import InputError
from curemix.io.saved.migrations import migrate

FORMAT, VERSION = "curemix model", 2
DOCUMENT = "model.json"
# Unpacked. A Cox baseline with ten million distinct event times takes 160 MB.
MOST_BYTES = 10**9
MOST_DOCUMENT_BYTES = 10**8


def write(file: IO[bytes], content: Any, members: Mapping[str, bytes]) -> None:
    document = {"format": FORMAT, "version": VERSION, "curemix": __version__, "content": content}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    pack(file, {DOCUMENT: text.encode(), **members}, zipfile.ZIP_DEFLATED)


def pack(file: IO[bytes], members: Mapping[str, bytes], method: int) -> None:
    """Write a zip in which nothing depends on the clock, the user or the system."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            archive.writestr(entry, data, method)


def read(file: IO[bytes]) -> tuple[Any, dict[str, bytes]]:
    """The document's content, and the other members. An `InputError` gives a reason."""
    with zipfile.ZipFile(file) as archive:
        if DOCUMENT not in archive.namelist():
            raise InputError("it is not a saved curemix model")
        _refuse_large(archive)
        if archive.getinfo(DOCUMENT).file_size > MOST_DOCUMENT_BYTES:
            raise InputError(f"its description is over the limit of {MOST_DOCUMENT_BYTES:,} bytes")
        document = json.loads(_member(archive, DOCUMENT))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError("it is not a saved curemix model")
        if document["version"] > VERSION:
            raise InputError(
                f"it is in format {document['version']}, from a newer curemix, and this version "
                f"({__version__}) reads format {VERSION}. Upgrade curemix"
            )
        names = set(archive.namelist()) - {DOCUMENT}
        content = migrate(document["content"], document["version"])
        return content, {name: _member(archive, name) for name in names}


def _refuse_large(archive: zipfile.ZipFile) -> None:
    """Refuse, before anything is unpacked, an archive that would fill the memory."""
    entries = archive.infolist()
    if (size := sum(entry.file_size for entry in entries)) > MOST_BYTES:
        raise InputError(f"it unpacks to {size:,} bytes, and the limit is {MOST_BYTES:,}")
    # Python unpacks the other methods in one go, whatever size an entry declares.
    if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
        raise InputError("it is packed in a way that curemix does not write")


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as stream:
        # Asking for the declared size keeps an entry that understates it from being unpacked.
        return stream.read(archive.getinfo(name).file_size)
