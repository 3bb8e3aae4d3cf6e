"""The results of a study, summed up as the paper's tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curemix.display import Block, Printable
from curemix.errors import look_up
from curemix.simulation.published import AFT_SCENARIOS, published
from curemix.simulation.replicate import ERRORS, MEASURES
from curemix.simulation.tables import Tables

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
        cells = self.results.groupby(CELL, sort=False)[list(MEASURES)]
        ours, se = cells.mean(), cells.sem()
        seconds = self.results.groupby(CELL, sort=False)["seconds"]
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
    """The median's rank has a standard deviation of half the root of the count."""
    if values.count() < 2:
        return np.nan
    reach = 0.5 / np.sqrt(values.count())
    return float(values.quantile(0.5 + reach) - values.quantile(0.5 - reach)) / 2
