"""A study's tables written out for reading."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from curemix.display import Block, Printable

HEADLINE = "MSE of π: the paper's best model divided by ours (above 1, ours is better)"
LEGEND = "Each figure has its Monte Carlo standard error, and the paper's figure in brackets."
MEASURES_ACROSS = 2
WORDS = {
    "survival_uncured": "S_u",
    "survival": "S",
    "_pi": " π",
    "test_": "test ",
    "bias_": "bias ",
    "mse_": "mse ",
    "mse": "MSE",
    "auc": "AUC",
}


@dataclass(frozen=True, repr=False, eq=False)
class Tables(Printable):
    """Tables of a study by title, with its headline. Print them, or show them in a notebook."""

    notes: list[str]
    tables: Mapping[str, pd.DataFrame]
    headline: pd.DataFrame

    def blocks(self) -> Iterator[Block]:
        yield "\n".join([*self.notes, LEGEND])
        for title, table in self.tables.items():
            yield title
            figures = _figures(table)
            for first in range(0, figures.shape[1], MEASURES_ACROSS):
                yield figures.iloc[:, first : first + MEASURES_ACROSS]
        if len(self.headline):
            yield HEADLINE
            yield _ratios(self.headline)

    def to_markdown(self) -> str:
        """The tables with a column for each model, which makes them short."""
        blocks = [*map(_literal, self.notes), LEGEND]
        if len(self.headline):
            blocks.append(_pipe_table(HEADLINE, _ratios(self.headline).rename_axis("cell")))
        for title, table in self.tables.items():
            cells = table.droplevel("model").index.unique()
            by_model = {
                name: column.unstack("model").loc[cells, table.index.unique("model")]
                for name, column in _figures(table).items()
            }
            blocks.append(_pipe_table(title, pd.concat(by_model, names=["measure"])))
        return "\n\n".join(blocks) + "\n"


def _ratios(headline: pd.DataFrame) -> pd.DataFrame:
    return headline.map(lambda ratio: "–" if math.isnan(ratio) else f"{ratio:.2f}")


def _figures(table: pd.DataFrame) -> pd.DataFrame:
    """Join the three columns of each measure into one, of text."""
    columns = {}
    for measure in table.columns.unique(0):
        label = str(measure)
        for name, word in WORDS.items():
            label = label.replace(name, word)
        columns[label] = [_figure(*row) for row in table[measure].to_numpy()]
    return pd.DataFrame(columns, index=table.index)


def _figure(ours: float, se: float, paper: float) -> str:
    """Three decimals, or as many as show two digits of a small error."""
    if math.isnan(ours):
        shown = "–"
    else:
        decimals = min(max(3, 1 - math.floor(math.log10(ours))), 8) if ours > 0 else 3
        shown = f"{ours:.{decimals}f}" + ("" if math.isnan(se) else f"±{se:.{decimals}f}")
    return (
        shown
        if math.isnan(paper)
        else f"{shown} ({np.format_float_positional(paper, min_digits=3)})"
    )


def _pipe_table(title: str, table: pd.DataFrame) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(map(str, cells)) + " |"

    labels = table.index.to_frame().map(_literal).to_numpy()
    return "\n".join(
        [
            f"### {title}\n",
            line(map(_literal, [*table.index.names, *table.columns])),
            line(["---"] * table.index.nlevels + ["---:"] * table.shape[1]),
            *(line([*names, *row]) for names, row in zip(labels, table.to_numpy(), strict=True)),
        ]
    )


def _literal(value: object) -> str:
    """Keep a user's name, or an error message, from being read as markup."""
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", escape(" ".join(str(value).split()), quote=False))
