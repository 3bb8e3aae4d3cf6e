"""A document of format 1, rewritten as one of format 2.

Format 1 wrote each object as ``{tag: fields}``. This module imports nothing of curemix, so that no
change elsewhere can alter what an old file means.
"""

from typing import Any

import numpy as np
from scipy.special import expit

_WITH_KINDS = ("structure", "latency", "family", "incidence", "score", "basis", "learner")
_CURVES = ("formula.spline", "formula.polynomial")
_RENAMED = {
    "penalty": {"kind": "mix"},
    "formula": {"columns": "inputs"},
    "formula.term": {"columns": "inputs"},
    "incidence.linear": {"parameters": "coefficients"},
    "data": {
        "roles": "outcome",
        "sampled": "sampling_weights",
        "special": "outcome_has",
        "plateau": "kaplan_meier_at_end",
        "cells": "score_cells",
    },
}
_EXACT_TIMES = {"rounding": {"step": 0.0, "lag": 0.0, "last": 0.0, "instant": False}}
# What format 1 took for granted, or did not know.
_ADDED: dict[str, dict[str, Any]] = {
    "options": {
        "latency_learner": None,
        "rounding": "auto",
        "missing": "drop",
        "min_frequency": None,
    },
    "formula": {"fills": [], "indicators": [], "pools": False},
    "formula.factor": {"pooled": [], "two_values": []},
    "family.gompertz": {"signed": False, "unit": None},
    "family.spline": {"scale": "hazard"},
    "latency.step": _EXACT_TIMES,
    "latency.parametric": _EXACT_TIMES,
    "learner.xgboost": {"monotone": None},
    "score.trees": {"floor": 1e-3},
    "score.estimators": {"floor": 1e-3},
    "data.roles": {"trusted": [], "background": None, "external": None, "censored": []},
    "data": {"cure_derivatives": None, "late_events": None, "means": []},
    "fit": {"parameters": None, "held_cure": None, "follow_up": None, "clusters": 0},
}


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    options, encoder, fit, training = (
        _untagged(document["content"][name]) for name in ("options", "encoder", "fit", "data")
    )
    curves, uncertainty = fit.pop("curves"), fit.pop("uncertainty")
    parts = []
    for name in ("incidence", "latency", "shape"):
        if isinstance(options[name], dict):
            options[name] = options[name]["items"]
        covariates = encoder[name] | encoder[name]["design"]
        del covariates["design"], covariates["part"]
        parts.append({"name": name, "covariates": covariates, "predictor": curves.get(name)})
    del fit["tails"]
    fit |= {
        "structure": curves["structure"],
        "parts": parts,
        "covariance": uncertainty["covariance"],
        "flat_directions": uncertainty["flat"],
        "tail": curves["latency"].get("tail"),
        "notes": [{"topic": "text", "facts": {"text": text}} for text in fit["notes"]],
    }
    return {"options": options, "models": [fit], "training": training}


def _untagged(node: Any) -> Any:
    if isinstance(node, list):
        return [_untagged(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, content),) = node.items()
    if tag == "scalar":
        return _untagged(content[1])
    if tag in ("list", "dict"):
        return {"kind": tag, "items": _untagged(content)}
    renamed = _RENAMED.get(tag, {})
    fields = {renamed.get(name, name): _untagged(item) for name, item in content.items()}
    group, _, kind = tag.partition(".")
    if group in _WITH_KINDS or tag in _CURVES:
        fields["kind"] = kind
    match tag:
        case "latency.step":
            fields["kind"] = {"hazard": "cox", "time": "aft"}[fields.pop("ratio")]
            cumulative = fields.pop("cumulative")
            fields["cumulative_hazard"] = np.where(cumulative >= 1e100, np.inf, cumulative)
            fields["knots"] = _knots(int((cumulative < 1e100).sum()))
        case "score.trees":
            del fields["products"]["kind"]
    return fields | _ADDED.get(tag, {})


def _knots(steps: int) -> Any:
    """Those that the covariance referred to, which format 1 left to this rule."""
    if steps <= 48:
        return np.arange(steps)
    reach = np.log(2.0 * steps)
    return np.unique((expit(np.linspace(-reach, reach, 48)) * steps).astype(np.intp))
