"""The results of a simulation study, summed up as the paper's tables and set beside them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from curemix.display import Block, Printable
from curemix.errors import look_up

AFT_SCENARIOS = ("2-aft", "3-aft", "4-aft")
# What is estimated, with the paper's symbol for it.
QUANTITIES = {"pi": "π", "survival": "S", "survival_uncured": "S_u"}
ERRORS = tuple(f"{error}_{quantity}" for quantity in QUANTITIES for error in ("bias", "mse"))
MEASURES = (*(rows + name for rows in ("", "test_") for name in (*ERRORS, "auc")), "seconds")
CELL = ["scenario", "n", "model"]
AUCS = ("auc", "test_auc")
TABLES = {
    "1": ("Table 1: the probability of being uncured", ERRORS[:2]),
    "2": ("Table 2: population survival, and survival of the uncured", ERRORS[2:]),
    "3": ("Table 3: AUC against the true status", AUCS),
    "4": ("Table 4: CPU seconds of a fit (median)", ("seconds",)),
    "5": ("Table 5: AFT latency", (*ERRORS, *AUCS)),
    "test": ("Errors on the test rows", tuple(f"test_{error}" for error in ERRORS)),
}
HEADLINE = "MSE of π: the paper's best model divided by ours (above 1, ours is better)"
LEGEND = "Each figure has its Monte Carlo standard error, and the paper's figure in brackets."
# So that a printed table is no wider than a terminal.
MEASURES_ACROSS = 2


@cache
def published() -> pd.DataFrame:
    """The paper's figures, by scenario, sample size and model, under the names that we use.

    Its Table 5, of the AFT scenarios, gives no sample size: we take it to be 900. That table heads
    two pairs of columns "S_p", and we read the second as survival of the uncured.
    """
    with (files("curemix.workflows") / "published.csv").open("rb") as file:
        return pd.read_csv(file).set_index(["scenario", "n", "model"])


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
    measures = table.columns.unique(0)
    columns = {_label(one): [_figure(*row) for row in table[one].to_numpy()] for one in measures}
    return pd.DataFrame(columns, index=table.index)


def _label(measure: str) -> str:
    """Such as "test MSE π" for ``test_mse_pi``."""
    words = {**QUANTITIES, "mse": "MSE", "auc": "AUC"}
    parts = measure.split("_", 2 if measure.startswith("test") else 1)
    return " ".join(words.get(part, part) for part in parts)


def _figure(ours: float, se: float, paper: float) -> str:
    """Three decimals, or as many as show two digits of a small error."""
    if math.isnan(ours):
        shown = "–"
    else:
        decimals = min(max(3, 1 - math.floor(math.log10(ours))), 8) if ours > 0 else 3
        shown = f"{ours:.{decimals}f}" + ("" if math.isnan(se) else f"±{se:.{decimals}f}")
    if math.isnan(paper):
        return shown
    return f"{shown} ({np.format_float_positional(paper, min_digits=3)})"


def _pipe_table(title: str, table: pd.DataFrame) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(map(str, cells)) + " |"

    labels = table.index.to_frame().map(_literal).to_numpy()
    header = line(map(_literal, [*table.index.names, *table.columns]))
    rule = line(["---"] * table.index.nlevels + ["---:"] * table.shape[1])
    rows = (line([*names, *row]) for names, row in zip(labels, table.to_numpy(), strict=True))
    return "\n".join([f"### {title}\n", header, rule, *rows])


def _literal(value: object) -> str:
    """Keep a user's name, or an error message, from being read as markup."""
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", escape(" ".join(str(value).split()), quote=False))


@dataclass(frozen=True, repr=False, eq=False)
class Study(Printable):
    """The results of a simulation study. Printing it gives the main findings.

    Attributes
    ----------
    results : pandas.DataFrame
        A row for each fit. ``bias_`` is the mean absolute error and ``mse_`` the mean squared
        error, over the training rows or, with the prefix ``test_``, over the test rows. A fit that
        failed has its error in ``failure``.
    seed, training, tail
        As the study was run.
    """

    results: pd.DataFrame
    seed: int
    training: str
    tail: str

    def summary(self) -> pd.DataFrame:
        """Each measure by scenario, size and model: ``ours``, its ``se``, and the ``paper``'s.

        Ours is the mean over replicates, and ``se`` its Monte Carlo standard error. Seconds are
        medians, because the first fit of a process also loads libraries.
        """
        cells = self.results[[*CELL, *MEASURES]].groupby(CELL, sort=False)
        ours, se = cells.mean(), cells.sem()
        seconds = cells["seconds"]
        ours["seconds"], se["seconds"] = seconds.median(), seconds.agg(_se_of_median)
        paper = published().reindex(index=ours.index, columns=ours.columns)
        parts = {"ours": ours, "se": se, "paper": paper}
        return pd.DataFrame(
            {(measure, name): part[measure] for measure in MEASURES for name, part in parts.items()}
        )

    def table(self, which: int | str) -> pd.DataFrame:
        """Part of `summary`: the paper's Table 1 to 5, or "test" for the errors on test rows."""
        _, measures = look_up("table", str(which), TABLES)
        table: pd.DataFrame = self.summary().loc[:, list(measures)]
        if str(which) in ("4", "test"):
            return table
        aft = table.index.get_level_values("scenario").isin(AFT_SCENARIOS)
        return pd.DataFrame(table.loc[aft == (str(which) == "5")])

    def headline(self, measure: str = "mse_pi") -> pd.DataFrame:
        """The lowest error among the paper's seven models, divided by that of each of ours.

        Parameters
        ----------
        measure : str
            An error that the paper reports, such as ``"mse_survival"``.

        Returns
        -------
        pandas.DataFrame
            A column for each model, and a row for each scenario and size that the paper has too.
            The geometric mean of Table 1's cells, and of Table 5's, follows them.
        """
        errors = look_up("error", measure, {error: published()[error] for error in ERRORS})
        best = errors.groupby(CELL[:2]).min()
        ours = self.summary()[measure, "ours"].unstack("model").sort_index()
        ours = ours.loc[ours.index.isin(best.index), self.results["model"].unique()]
        ratios = ours.rdiv(best.reindex(ours.index), axis=0)
        aft = ratios.index.get_level_values("scenario").isin(AFT_SCENARIOS)
        rows: dict[str, Any] = {}
        for label, part in (("geometric mean", ratios[~aft]), ("geometric mean, AFT", ratios[aft])):
            rows |= {f"scenario {s}, n = {n}": part.loc[(s, n)] for s, n in part.index}
            if len(part):
                rows[label] = part.apply(np.log).mean(skipna=False).apply(np.exp)
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=ours.columns)

    def problems(self) -> list[str]:
        """A sentence on each model's fits that failed, and on those that did not converge."""
        found = []
        for model, fits in self.results.groupby("model", sort=False):
            failures = fits["failure"].dropna()
            if len(failures):
                found.append(
                    f"{len(failures):,} of {len(fits):,} fits of {model} failed, and are left out "
                    f"of the tables. The first: {failures.iloc[0]}"
                )
            if unconverged := (~fits["converged"]).sum():
                found.append(
                    f"{unconverged:,} of {len(fits):,} fits of {model} did not converge, and are "
                    "counted in the tables."
                )
        return found

    def tables(self) -> Tables:
        """All the tables and the headline, to print or to show in a notebook."""
        return self._tables(TABLES)

    def to_markdown(self) -> str:
        """All the tables and the headline, with a column for each model."""
        return self.tables().to_markdown()

    def blocks(self) -> Iterable[Block]:
        return self._tables(["1", "5"]).blocks()

    def _tables(self, which: Iterable[str]) -> Tables:
        settings = (
            f"Replicates: {self.results['replicate'].nunique():,}. Seed: {self.seed}. "
            f"Training: {self.training}. Tail: {self.tail}."
        )
        tables = {TABLES[name][0]: table for name in which if len(table := self.table(name))}
        return Tables([settings, *self.problems()], tables, self.headline())


def _se_of_median(values: "pd.Series[float]") -> float:
    """By order statistics: the median's rank among n values has standard deviation √n / 2."""
    if values.count() < 2:
        return np.nan
    reach = 0.5 / np.sqrt(values.count())
    return float(values.quantile(0.5 + reach) - values.quantile(0.5 - reach)) / 2
