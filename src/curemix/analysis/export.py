"""Findings as plain values, for JSON."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from curemix.analysis.findings import Findings
from curemix.analysis.sections import Section
from curemix.model.sentences import warning_sentences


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
            "warnings": warning_sentences(model),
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
