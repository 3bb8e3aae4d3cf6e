"""Writing files whole or not at all."""

import os
import re
import secrets
import shutil
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO

import pandas as pd

from curemix.errors import InputError

FileName = str | os.PathLike[str]
# A spreadsheet runs a cell that starts with one of these signs, unless it is a number or alone.
_FORMULA = re.compile(r"(?![-+](\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\Z)\s*[-+=@].", re.DOTALL)


def pack(file: IO[bytes], members: Mapping[str, bytes], method: int) -> None:
    """Write a zip in which nothing depends on the clock, the user or the system."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o644 << 16
            archive.writestr(entry, data, method)


def require_writable(path: FileName) -> Path:
    """Refuse a name under which no file could be written."""
    given = Path(path).expanduser()
    folder = given.resolve().parent
    if given.is_dir():
        raise InputError(f"{str(given)!r} is a folder. Give the name of a file to write.")
    if not (given.exists() or folder.is_dir()):
        raise InputError(f"Cannot write {str(given)!r}: there is no folder {str(folder)!r}.")
    if not os.access(given if given.exists() else folder, os.W_OK):
        raise InputError(f"Cannot write {str(given)!r}: permission denied.")
    return given


@contextmanager
def atomic_path(path: FileName) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is removed if not."""
    given = require_writable(path)
    if given.exists() and not given.is_file():
        # A device or a pipe must be written to, not replaced.
        yield given
        return
    target = given.resolve()
    temporary = target.with_name(f".curemix-{secrets.token_hex(6)}{target.suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {str(given)!r}: {error.strerror or error}.") from error
    finally:
        if temporary.exists():
            temporary.unlink()


def write_csv(frame: pd.DataFrame, path: FileName | None) -> None:
    """Write a table without its index, to standard output if `path` is None.

    Text that a spreadsheet would run as a formula gets an apostrophe before it.
    """
    safe = frame.copy(deep=False)
    for place, (_, column) in enumerate(frame.items()):
        if column.dtype.kind in "OU":
            safe.isetitem(place, column.astype(object).map(_as_text, na_action="ignore").array)
    header = [_as_text(name) for name in frame.columns]
    with nullcontext(sys.stdout) if path is None else atomic_path(path) as target:
        safe.to_csv(target, header=header, index=False, lineterminator="\n", compression=None)


def _as_text(cell: object) -> str:
    # A bare carriage return is not quoted, and would start a new row.
    text = str(cell).replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if _FORMULA.match(text) else text
