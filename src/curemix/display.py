"""Results that print well: sentences and tables, as text in a terminal and HTML in a notebook."""

import textwrap
from collections.abc import Callable, Iterable
from html import escape
from typing import TypeAlias

import numpy as np
import pandas as pd

from curemix.arrays import Floats

Block: TypeAlias = str | pd.DataFrame
_TEXT_WIDTH = 96
_ON_ONE_SCALE = ("estimate", "se", "lower", "upper")
# Outside these sizes, fixed decimals would hide a number or make its column too wide.
_SMALLEST_FIXED, _LARGEST_FIXED = 1e-4, 1e9


def number(value: float) -> str:
    """Three decimals, or three significant figures where that would show too few or too many."""
    if np.isnan(value):
        return "–"
    if value == 0 or 0.01 <= abs(value) < 1e5:
        return f"{value:z.3f}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:.3g}"


def figure(value: float) -> str:
    """A time or a covariate's value, to four figures and with no exponent."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return np.format_float_positional(value, 4, fractional=False, trim="-")


def level_name(value: object) -> str:
    """A covariate's value. A file's yes and no are read as booleans, and shown as words again."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return figure(value) if isinstance(value, float) else str(value)


def ratio(value: float) -> str:
    return f"{value:,.3f}" if 1e-3 <= value < 1e4 else f"{value:.1e}"


def with_interval(values: Iterable[float], show: Callable[[float], str]) -> str:
    """An estimate, with the two limits that follow it if they are finite."""
    estimate, lower, upper = values
    if np.isnan(estimate):
        return "–"
    bounded = np.isfinite([lower, upper]).all() and lower < upper
    return show(estimate) + (f" ({show(lower)} to {show(upper)})" if bounded else "")


def p_value(value: float) -> str:
    return "–" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def percent(share: float) -> str:
    """One decimal, or two near either end. Only 0 and 1 themselves are shown as those."""
    if np.isnan(share):
        return "–"
    margin = min(share, 1 - share)
    if 1e-15 < margin < 1e-4:
        return "<0.01%" if share < 0.5 else ">99.99%"
    return f"{share:.2%}" if 1e-4 <= margin < 0.01 else f"{share:z.1%}"


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its numbers written out for reading, with the same decimals down a column.

    Estimates, their errors and their limits share the decimals that the smallest error needs.
    """
    shown = table.astype(object)
    columns = {
        place: (name, column.to_numpy(dtype=float, na_value=np.nan))
        for place, (name, column) in enumerate(table.items())
        if column.dtype.kind == "f"
    }
    by_name = dict(columns.values())
    for place, (name, values) in columns.items():
        if name == "p":
            cells = [p_value(value) for value in values]
        elif name in _ON_ONE_SCALE and "estimate" in by_name:
            errors = by_name.get("se", np.full(len(values), np.nan))
            cells = _aligned(values, np.where(errors > 0, errors, np.abs(by_name["estimate"])))
        else:
            sizes = np.abs(values[np.isfinite(values) & (values != 0)])
            cells = _aligned(values, np.full(len(values), np.median(sizes) if len(sizes) else 0.0))
        shown.isetitem(place, np.array(cells, dtype=object))
    return shown


def _aligned(values: Floats, sizes: Floats) -> list[str]:
    """Write a column so that two figures of each row's size show."""
    least = min(sizes[np.isfinite(sizes) & (sizes >= _SMALLEST_FIXED)], default=1.0)
    decimals = max(3, 1 - int(np.floor(np.log10(least)))) if least < 100 else int(least < 1e4)

    def cell(value: float, size: float) -> str:
        if np.isnan(value):
            return "–"
        tiny = 0 < size < _SMALLEST_FIXED and 0 < abs(value) < 0.01
        return f"{value:.2e}" if tiny or abs(value) >= _LARGEST_FIXED else f"{value:z,.{decimals}f}"

    return list(map(cell, values, sizes))


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a user's file cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def paragraph(text: str, width: int) -> str:
    """Wrap each line, and indent the rest of one that is an item of a list."""

    def wrapped(line: str) -> str:
        indent = "  " if line.startswith("- ") else ""
        return textwrap.fill(line, width, subsequent_indent=indent, break_on_hyphens=False)

    return "\n".join(map(wrapped, printable(text).split("\n")))


class Printable:
    """Gives ``str``, ``repr`` and a notebook view to a result that lists its `blocks`.

    A dataclass that inherits from this must be declared with ``repr=False``.
    """

    def blocks(self) -> Iterable[Block]:
        """Paragraphs and tables, in reading order."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(_text, self.blocks()))

    def __contains__(self, text: str) -> bool:
        """Whether the result says this, wherever its lines happen to break."""
        return " ".join(text.split()) in " ".join(repr(self).split())

    def _repr_html_(self) -> str:
        # These classes keep a notebook from typesetting what lies between two dollar signs.
        body = "\n".join(map(_html, self.blocks()))
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


def _text(block: Block) -> str:
    if isinstance(block, str):
        return paragraph(block, _TEXT_WIDTH)
    cells = as_text(block)
    # pandas leaves a single space between columns of text, which runs their headings together.
    widths = [len(name) + 1 if isinstance(name, str) else 0 for name in cells.columns]
    return printable(cells.to_string(col_space=widths or None))


def _html(block: Block) -> str:
    if isinstance(block, str):
        return "<p>" + escape(block).replace("\n", "<br>") + "</p>"
    return as_text(block).to_html()
