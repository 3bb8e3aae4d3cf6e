"""The file from which a study resumes: lines of JSON, for its settings and for each fit."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from curemix.errors import InputError

FORMAT = "curemix study checkpoint"


class Checkpoint:
    """A file that is only ever appended to, so that an interruption can tear one line at most.

    Parameters
    ----------
    path : str or Path
    settings : mapping
        What the results depend on. A setting may be added later, but never changed.
    """

    def __init__(self, path: str | Path, settings: Mapping[str, Any]) -> None:
        self.path = Path(path).expanduser()
        self.settings = settings

    def resume(self) -> list[dict[str, Any]]:
        """Return the rows so far, and leave the file ready for more."""
        opening = _line({"format": FORMAT})
        try:
            with self.path.open("a+b") as file:
                file.seek(0)
                if not opening.startswith(file.read(len(opening))):
                    raise InputError(f"{self.path} is not a study's checkpoint: name another file.")
                file.seek(0)
                whole = [line for line in file if line.endswith(b"\n")]
                rows, known = self._parse(whole[1:])
                if rows:
                    self._refuse_changes(known)
                    file.truncate(sum(map(len, whole)))
                else:  # Settings that gave no result bind nobody: they may have been mistyped.
                    known = {}
                    file.truncate(0)
                    file.write(opening)
                if new := {name: v for name, v in self.settings.items() if name not in known}:
                    file.write(_line({"settings": new}))
        except OSError as error:
            raise InputError(f"Cannot use {self.path} as a checkpoint: {error.strerror}.") from None
        return rows

    def append(self, row: Mapping[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(_line({"fit": row}))

    def _parse(self, lines: list[bytes]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        known: dict[str, Any] = {}
        for number, line in enumerate(lines, start=2):
            try:
                entry = json.loads(line)
                if "settings" in entry:
                    known |= entry["settings"]
                else:
                    rows.append(dict(entry["fit"]))
            except (ValueError, KeyError, TypeError):
                raise InputError(f"Remove the damaged line {number} of {self.path}.") from None
        return rows, known

    def _refuse_changes(self, known: Mapping[str, Any]) -> None:
        for name, value in self.settings.items():
            if known.get(name, value) != value:
                raise InputError(
                    f"{self.path} was made with another {name} ({known[name]}, not {value}). "
                    "Use the same settings, or name another file."
                )


def _line(entry: Mapping[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
