"""What `analyze` computes, the sections that it is told in, and its JSON.

The wording and the figures read these classes, so nothing here imports them.
"""

import math
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from importlib import metadata
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd

import curemix
from curemix.data.nonparametric import LogRank, kaplan_meier
from curemix.data.sample import Sample
from curemix.display import Block, Printable
from curemix.inference.standardise import Standardised
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import cure_interval
from curemix.models.prediction import curves_of
from curemix.validation.comparison import Comparison
from curemix.validation.importance import Importance

LIMITS = ["estimate", "lower", "upper"]
_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "xgboost", "xgboost-cpu")
# Each section's title and blocks, by its key.
Written: TypeAlias = dict[str, tuple[str, Iterable[Block]]]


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

    def _written(self, *, brief: bool) -> Written:
        raise NotImplementedError

    def _values(self) -> dict[str, Any]:
        raise NotImplementedError

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        return tuple(self._sections(brief=False))

    @property
    def brief(self) -> tuple[Section, ...]:
        """The answer and its key table, with whatever changes how they are read."""
        return tuple(self._sections(brief=True))

    def has_more_than(self, shown: tuple[Section, ...]) -> bool:
        """It stops at the first other section, as the later ones can be slow to work out."""
        keys = {one.key for one in shown}
        return any(one.key not in keys for one in self._sections(brief=False))

    def _sections(self, *, brief: bool) -> Iterator[Section]:
        for key, (title, blocks) in self._written(brief=brief).items():
            spelled = tuple(self._spell(one) if isinstance(one, str) else one for one in blocks)
            if spelled:
                yield Section(key, title, spelled)

    def blocks(self) -> Iterator[Block]:
        for section in self.sections:
            yield section.title.upper()
            yield from section.blocks

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values for `json.dumps`: no NaN, and no subject's row."""
        text = {one.key: [b for b in one.blocks if isinstance(b, str)] for one in self.sections}
        about = pick(self, "source", "command", "versions")
        return dict(_plain(self._values() | {"text": text} | about))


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
class Findings(Memo):
    """The numbers of an `Analysis`, which documents them."""

    sample: Sample
    covariates: tuple[str, ...]
    left_out: dict[str, str]
    candidates: tuple[str, ...]
    suspects: dict[str, str]
    decisions: tuple[str, ...]
    model: Any
    model_name: str
    chosen: Any
    chosen_name: str
    times: tuple[float, ...]
    diagnosis: Any
    bootstrap: Any
    comparison: Comparison | None
    held_out: str
    failures: dict[str, str]
    everyone: Sample | None = None
    log_rank: LogRank | None = None
    contrast: Standardised | None = None
    survival: pd.DataFrame | None = None
    incidence: pd.DataFrame | None = None
    importance: Importance | None = None
    dependence: "dict[str, pd.Series[Any]]" = field(default_factory=dict)
    calibration: pd.DataFrame | None = None
    proportional_hazards: pd.DataFrame | None = None

    @property
    def curves(self) -> FittedCurves:
        return curves_of(self.model)

    @property
    def fitted(self) -> FittedModel:
        """The fit for the event of interest, with any others censored."""
        return self.curves.members[0]

    @property
    def lifetime(self) -> pd.DataFrame | None:
        return getattr(self.model, "lifetime_", None)

    @property
    def median_follow_up(self) -> float | None:
        """By reverse Kaplan–Meier, which needs exact times and no late entry."""
        outcome = (self.everyone or self.sample).outcome
        if outcome.upper is not None or outcome.entry is not None:
            return None
        followed = kaplan_meier(outcome, censoring=True)
        return float(followed.times[followed.survival <= 0.5 + 1e-12].min(initial=np.inf))

    @property
    def folded(self) -> tuple[str, ...]:
        """The learners' sections, unless one beats the regression."""
        is_idle = self.covariates and self.chosen_name == self.model_name
        return ("comparison", "drivers") if is_idle else ()

    @property
    def causes(self) -> dict[Any, Self]:
        """The findings of each cause-specific model. A single event's are these themselves."""
        if self.lifetime is None:
            return dict.fromkeys(self.sample.causes, self)
        alone = replace(self, comparison=None, contrast=None, incidence=None)
        return {
            event: replace(
                alone,
                model=model,
                sample=self.sample.causes[event],
                diagnosis=self.diagnosis and self.diagnosis.causes.get(event),
                bootstrap=self.bootstrap and self.bootstrap.causes[event],
            )
            for event, model in self.model.models_.items()
        }

    @property
    def identified(self) -> bool | None:
        """Whether the data support the cure fraction; None if there is no diagnosis."""
        return None if self.diagnosis is None else self.diagnosis.identified

    @property
    def cure(self) -> Cure | None:
        if self.lifetime is not None:  # a net cure fraction must not pass for the proportion cured
            return None
        model, data = self.model, self.fitted.training
        lower, upper = self.bootstrap.cure_interval if self.bootstrap else model.cure_interval_
        ends = data.end, data.survival_at_end, data.plateau
        return Cure(model.cure_fraction_, lower, upper, *ends)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Of the event of interest, with a bootstrap's errors if there is one and no penalty."""
        own, *_ = self.causes.values()
        if own.bootstrap is None or own.fitted.is_penalised:
            return own.fitted.coefficients_
        return pd.DataFrame(own.bootstrap.coefficients)

    def _values(self) -> dict[str, Any]:
        values = pick(self, "identified", "times", "contrast", "decisions", "failures")
        values |= pick(self, "log_rank", "median_follow_up")
        columns = pick(self, "covariates", "left_out", "candidates", "suspects")
        if (cure := self.cure) is None:
            causes = {event: one._cause_values() for event, one in self.causes.items()}
            tables = {"causes": causes, "comparison": self.comparison and self.comparison.table}
            return values | pick(self, "lifetime", "incidence") | columns | tables
        model, data, estimates = self.fitted, self.fitted.training, asdict(cure)
        if data.is_relative:
            estimates["relative_survival_at_end"] = estimates.pop("survival_at_end")
        diagnosed = ["verdict", "checks", "plateau", "maller_zhou", "profile_interval"]
        diagnosed += ["follow_up_range", "arms", "sensitivity", "shortened", "notes"]
        return values | {
            "cure": estimates,
            "data": {
                "subjects": round(data.subjects),
                "events": round(data.events),
                "outcome": dict(data.roles.columns),
                "omitted": data.omitted,
                **columns,
            },
            "model": {
                "name": self.model_name,
                "description": model.description,
                "converged": model.converged_,
                "warnings": model.cautions(),
                "tail": model.tail_,
                "log_likelihood": model.log_likelihood_,
            },
            "chosen": self.chosen_name,
            "diagnosis": self.diagnosis and pick(self.diagnosis, *diagnosed),
            "comparison": self.comparison
            and {"held_out": self.held_out, **pick(self.comparison, "best", "table", "notes")},
            "bootstrap": self.bootstrap and pick(self.bootstrap, "n", "failed", "warnings"),
            "importance": self.importance and self.importance.table,
            "dependence": {name: one.rename_axis("value") for name, one in self.dependence.items()},
            **pick(self, "coefficients", "calibration", "proportional_hazards", "survival"),
        }

    def _cause_values(self) -> dict[str, Any]:
        model = self.fitted
        return {
            "events": round(model.training.events),
            "description": model.description,
            "converged": model.converged_,
            "net_cure": [model.cure_fraction_, *cure_interval(model)] if model.has_cure else None,
            "verdict": self.diagnosis and self.diagnosis.verdict,
            "coefficients": model.coefficients_,
        }


def pick(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _plain(value: Any) -> Any:
    """A table becomes a list of records, and a number that is not finite becomes None."""
    if isinstance(value, pd.Series | pd.DataFrame):
        value = pd.DataFrame(value).reset_index(drop=not any(value.index.names)).to_dict("records")
    elif is_dataclass(value):
        value = pick(value, *(one.name for one in fields(value)))
    elif isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
