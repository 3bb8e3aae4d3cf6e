"""Results that print well: sentences and tables, as text in a terminal and as HTML in a notebook."""

import textwrap
from collections.abc import Iterable
from html import escape
from typing import TypeAlias

import numpy as np
import pandas as pd

Block: TypeAlias = str | pd.DataFrame
_WIDTH = 96


def number(value: float) -> str:
    """Three decimals, or three significant figures where that would show too few or too many."""
    if np.isnan(value):
        return "–"
    if value == 0 or 0.01 <= abs(value) < 1e5:
        return f"{value:.3f}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:.3g}"


def p_value(value: float) -> str:
    return "–" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def percent(share: float) -> str:
    return "–" if np.isnan(share) else f"{share:.1%}" if not 0 < share < 0.01 else f"{share:.2%}"


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its numbers written out for reading."""
    shown = table.astype(object)
    for name in table.select_dtypes("floating"):
        shown[name] = table[name].map(p_value if name == "p" else number)
    return shown


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a user's file cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class Printable:
    """Gives ``str``, ``repr`` and a notebook view to a result that lists its `blocks`.

    A dataclass that inherits from this must be declared with ``repr=False``.
    """

    def blocks(self) -> Iterable[Block]:
        """Paragraphs and tables, in reading order."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(printable(_text(block)) for block in self.blocks())

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def _repr_html_(self) -> str:
        return "\n".join(
            "<p>" + escape(block).replace("\n", "<br>") + "</p>"
            if isinstance(block, str)
            else as_text(block).to_html()
            for block in self.blocks()
        )


def _text(block: Block) -> str:
    if isinstance(block, str):
        lines = block.split("\n")
        return "\n".join(textwrap.fill(line, _WIDTH, break_on_hyphens=False) for line in lines)
    return as_text(block).to_string()
