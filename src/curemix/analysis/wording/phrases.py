"""Small pieces of sentences."""

from collections.abc import Callable, Iterable

import numpy as np


def bullets(lead: str, items: Iterable[str]) -> str:
    return "\n".join([lead, *(f"- {item}" for item in items)])


def series(names: Iterable[object], most: int = 12) -> str:
    """Names as a phrase: "a, b and c"."""
    shown = list(map(str, names))
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def figure(value: float) -> str:
    """A time or a covariate's value, to four figures and with no exponent."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 4, fractional=False, trim="-")


def with_interval(values: Iterable[float], show: Callable[[float], str]) -> str:
    """An estimate, with the two limits that follow it if they are finite."""
    estimate, lower, upper = values
    bounded = np.isfinite([lower, upper]).all() and lower < upper
    return show(estimate) + (f" ({show(lower)} to {show(upper)})" if bounded else "")
