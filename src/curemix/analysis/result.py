"""What `analyze` returns."""

import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any

import curemix
from curemix.analysis.export import as_dict
from curemix.analysis.findings import Findings
from curemix.analysis.sections import Section, memo_blocks, write_sections
from curemix.display import Block, Printable

_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "xgboost", "xgboost-cpu")


def installed_versions() -> dict[str, str]:
    found = {"curemix": curemix.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Findings, Printable):
    """What `curemix.analyze` found. It prints as a memo. A piece that is absent is None.

    Attributes
    ----------
    sections : tuple of Section
        The findings in words and tables, in reading order.
    identified : bool or None
    cure : Cure
    coefficients : DataFrame
    sample : Sample
        The rows used.
    covariates, candidates : tuple of str
        The columns used; and, if none was asked for, those that could be.
    left_out : dict
        Why each column was not taken as a covariate.
    suspects : dict
        Why each covariate that was asked for by name seems to give the outcome away.
    decisions : tuple of str
        What the analysis settled by itself, such as a baseline or a penalty.
    model, model_name
        The regression, fitted to all rows, that gives the cure fraction and the coefficients.
    chosen, chosen_name
        The model that is explained: that regression, unless another predicts clearly better.
    times : tuple of float
        The horizons.
    diagnosis, bootstrap, contrast, proportional_hazards
        Of ``model``.
    comparison, held_out
        The models side by side, and a sentence on how rows were held out.
    importance, dependence, calibration
        Of ``chosen``. ``dependence`` has a Series for each of the leading covariates.
    failures : dict
        Why each piece that failed did so.
    command, source : str
        The command line that made this, and the name of the data; empty from Python.
    versions : dict
    """

    command: str = ""
    source: str = ""
    versions: dict[str, str] = field(default_factory=installed_versions)
    _spell: Callable[[str], str] = str  # how the caller writes the options that a sentence names

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        return write_sections(self, self._spell)

    def blocks(self) -> Iterator[Block]:
        return memo_blocks(self.sections)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values for `json.dumps`: no NaN, and no subject's row."""
        about = {"source": self.source, "command": self.command, "versions": self.versions}
        return as_dict(self, self.sections) | about
