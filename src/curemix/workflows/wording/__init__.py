"""Findings put into words: every sentence of judgement, written once."""

from collections.abc import Iterable

# The level below which a p-value is called clear, as 95% intervals imply.
SIGNIFICANCE_LEVEL = 0.05


def bullets(lead: str, items: Iterable[str]) -> str:
    return "\n".join([lead, *(f"- {item}" for item in items)])


def series(names: Iterable[object], most: int = 12, last: str = "and") -> str:
    """Names as a phrase: "a, b and c"."""
    shown = list(map(str, names))
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
