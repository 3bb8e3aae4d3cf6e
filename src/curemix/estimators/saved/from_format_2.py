"""A document of format 2, rewritten as one of format 3.

This module imports nothing of curemix, so that no change elsewhere can alter what an old file
means. Of what follow-up said, the life table is kept, and the posterior is found from that.
"""

import re
from typing import Any

import numpy as np


def upgrade(node: Any) -> Any:
    """Each fit's document and each rounding, wherever they lie in the whole."""
    if isinstance(node, list):
        return [upgrade(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.keys() == {"step", "lag", "last", "instant"}:
        return node | {"first": 0.0}
    node = {name: upgrade(item) for name, item in node.items()}
    if "options" not in node:
        return node
    (fit,), training = node["models"], dict(node["training"])
    del training["cure_derivatives"], training["late_events"]
    training["outcome"] = training["outcome"] | {"time_unit": _time_unit(training["outcome"])}
    added = {"continuation": None, "way_back": None, "no_events_after": np.inf}
    return node | {
        "options": node["options"] | {"cure_prior": None, "no_events_after": None},
        "models": [fit | added | {"follow_up": fit["follow_up"] and _follow_up(fit["follow_up"])}],
        "training": training | {"stand_ins": None, "late_tilt": None, "tallies": []},
    }


def _time_unit(outcome: dict[str, Any]) -> str | None:
    """That of the life table, or else the first that the time column's name has."""
    if outcome["background"]:
        return str(outcome["background"]["unit"])
    name = (dict(outcome["columns"])["time"] or "").casefold()
    found = re.search("(?<![a-z0-9])(year|month|week|day)s*(?![a-z0-9])", name)
    return f"{found[1]}s" if found else None


def _follow_up(old: dict[str, Any]) -> dict[str, Any]:
    cohort = {name: old[name] for name in ("table", "adjustment", "late_ratio")}
    return {
        "life_tables": [cohort | {"share": 1.0}],
        "cohorts": {"slopes": np.empty(0), "cuts": np.empty(0)},
        "term": np.inf,
        "prior": None,
        "evidence": None,
    }
