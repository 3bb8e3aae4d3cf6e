"""What an analysis computes, the sections that it is told in, and its JSON."""

import math
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cached_property
from importlib import metadata
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

import curemix
from curemix.data.sample import Sample
from curemix.display import Block, Printable
from curemix.estimators.cure_model import CureModel
from curemix.inference.bootstrap import Bootstrap
from curemix.inference.standardise import Standardised
from curemix.models.curves import FittedModel
from curemix.models.prediction import fitted_of
from curemix.validation.comparison import Comparison
from curemix.validation.diagnose import Diagnosis
from curemix.validation.importance import Importance

_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "xgboost", "xgboost-cpu")
# Each section's title and blocks, by its key.
Written: TypeAlias = Mapping[str, tuple[str, Iterable[Block]]]


@dataclass(frozen=True)
class Section:
    """One part of the memo.

    Attributes
    ----------
    key
        From `analyze`: ``answer``, ``data``, ``treatment``, ``comparison``, ``coefficients``,
        ``drivers``, ``checks`` and ``failures``. A section with nothing to say is absent.
    blocks
        Paragraphs and tables. The lines of a paragraph that start with "- " make a list, and a
        paragraph that starts with "Warning: " is one.
    """

    key: str
    title: str
    blocks: tuple[Block, ...]


def installed_versions() -> dict[str, str]:
    found = {"curemix": curemix.__version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Memo(Printable):
    """A result that is read as sections, and that says how it was made."""

    title: ClassVar[str] = "Cure analysis"
    function: ClassVar[str] = "analyze"

    command: str = ""
    source: str = ""
    versions: dict[str, str] = field(default_factory=installed_versions)
    _spell: Callable[[str], str] = str  # how the caller writes the options that a sentence names

    def _written(self) -> Written:
        raise NotImplementedError

    def _written_briefly(self) -> Written:
        raise NotImplementedError

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        return as_sections(self._written(), self._spell)

    @property
    def brief(self) -> tuple[Section, ...]:
        """The answer and its key table, with whatever changes how they are read."""
        return as_sections(self._written_briefly(), self._spell)

    def blocks(self) -> Iterator[Block]:
        return memo_blocks(self.sections)


def as_sections(written: Written, spell: Callable[[str], str]) -> tuple[Section, ...]:
    """A section for each key's title and blocks, unless it has nothing to say."""

    def spelled(block: Block) -> Block:
        return spell(block) if isinstance(block, str) else block

    sections = (
        Section(key, title, tuple(map(spelled, blocks))) for key, (title, blocks) in written.items()
    )
    return tuple(section for section in sections if section.blocks)


def memo_blocks(sections: Iterable[Section]) -> Iterator[Block]:
    for section in sections:
        yield section.title.upper()
        yield from section.blocks


@dataclass(frozen=True)
class Cure:
    """The mean cure fraction with its 95% limits, and survival when follow-up ends.

    ``kaplan_meier`` is where that curve ends. A figure that does not exist is NaN. With a
    background hazard, ``survival_at_end`` is relative survival.
    """

    fraction: float
    lower: float
    upper: float
    end: float
    survival_at_end: float
    kaplan_meier: float


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """The figures of an `Analysis`. A piece that does not apply, or that failed, is None."""

    sample: Sample
    covariates: tuple[str, ...]
    left_out: dict[str, str]
    candidates: tuple[str, ...]
    suspects: dict[str, str]
    decisions: tuple[str, ...]
    model: CureModel
    model_name: str
    chosen: CureModel
    chosen_name: str
    times: tuple[float, ...]
    diagnosis: Diagnosis | None
    bootstrap: Bootstrap | None
    comparison: Comparison | None
    held_out: str
    importance: Importance | None
    dependence: "dict[str, pd.Series[Any]]"
    calibration: pd.DataFrame | None
    proportional_hazards: pd.DataFrame | None
    contrast: Standardised | None
    survival: pd.DataFrame | None
    failures: dict[str, str]

    @property
    def fitted(self) -> FittedModel:
        return fitted_of(self.model)

    @property
    def identified(self) -> bool | None:
        """Whether the data support the cure fraction; None if there is no diagnosis."""
        return None if self.diagnosis is None else self.diagnosis.identified

    @property
    def cure(self) -> Cure:
        model, data = self.model, self.fitted.training
        limits = self.bootstrap.cure_interval if self.bootstrap else model.cure_interval_
        return Cure(model.cure_fraction_, *limits, data.end, data.survival_at_end, data.plateau)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The regression's, with the bootstrap's errors if there is one and no penalty."""
        if self.bootstrap is None or self.fitted.is_penalised:
            return self.model.coefficients_
        return self.bootstrap.coefficients


def as_dict(found: Findings, sections: Iterable[Section]) -> dict[str, Any]:
    model, data = found.fitted, found.fitted.training
    values = {
        "identified": found.identified,
        "cure": _cure(found),
        "data": {
            "subjects": round(data.subjects),
            "events": round(data.events),
            "outcome": dict(data.roles.columns),
            "omitted": data.omitted,
            **_pick(found, "covariates", "left_out", "candidates", "suspects"),
        },
        "model": {
            "name": found.model_name,
            "description": model.description,
            "converged": model.converged_,
            "warnings": model.cautions(),
            "tail": model.tail_,
            "log_likelihood": model.log_likelihood_,
        },
        "chosen": found.chosen_name,
        "diagnosis": found.diagnosis
        and _pick(
            found.diagnosis,
            *("verdict", "checks", "plateau", "maller_zhou", "profile_interval"),
            *("follow_up_range", "arms"),
            *("sensitivity", "shortened", "notes"),
        ),
        "comparison": found.comparison
        and {"held_out": found.held_out, **_pick(found.comparison, "best", "table", "notes")},
        "bootstrap": found.bootstrap and _pick(found.bootstrap, "n", "failed", "warnings"),
        "importance": found.importance and found.importance.table,
        "dependence": {name: one.rename_axis("value") for name, one in found.dependence.items()},
        **_pick(found, "coefficients", "times", "calibration", "proportional_hazards", "contrast"),
        **_pick(found, "survival", "decisions", "failures"),
        "text": paragraphs(sections),
    }
    return {name: plain_values(value) for name, value in values.items()}


def paragraphs(sections: Iterable[Section]) -> dict[str, list[str]]:
    """Each section's text, without its tables."""
    return {one.key: [b for b in one.blocks if isinstance(b, str)] for one in sections}


def _cure(found: Findings) -> dict[str, Any]:
    cure = asdict(found.cure)
    if found.fitted.training.is_relative:
        cure["relative_survival_at_end"] = cure.pop("survival_at_end")
    return cure


def _pick(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def plain_values(value: Any) -> Any:
    """A table becomes a list of records, and a number that is not finite becomes None."""
    if isinstance(value, pd.Series | pd.DataFrame):
        value = pd.DataFrame(value).reset_index(drop=not any(value.index.names)).to_dict("records")
    elif is_dataclass(value):
        value = _pick(value, *(one.name for one in fields(value)))
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): plain_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_values(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
