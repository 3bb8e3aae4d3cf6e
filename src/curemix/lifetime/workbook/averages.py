"""The sheets that only an average of models has: its weights, and its own draws."""

import numpy as np

from curemix.errors import InputError
from curemix.lifetime.workbook.estimates import Entry, EstimateSheets, numbered
from curemix.lifetime.workbook.sheets import Formula, Input, Sheet
from curemix.lifetime.workbook.survival import Weights
from curemix.model.averaged_curves import AveragedCurves
from curemix.model.uncertainty import generator_for


class AverageSheets:
    def __init__(self, estimates: EstimateSheets) -> None:
        self.estimates = estimates
        self.notes: list[str] = []
        self.weights = Sheet(
            "Weights",
            "Of each model in the average. They can be changed, and their shares are used.",
            ["average", "model", "weight", "share"],
        )
        self.draws = Sheet(
            "Average draws",
            "The average's own draws, as curemix.draws gives them. Each is from one model, chosen "
            "by weight, and has its parameters in the order of Parameters; arms fitted apart have "
            "a row each. Use these for a probabilistic analysis of the average.",
            ["average", "draw", "model"],
            3,
        )

    def add(self, name: str, average: AveragedCurves, prefix: str) -> tuple[list[Entry], Weights]:
        """Place its models, the greatest weight first. One that did not converge has no part."""
        entries = {
            key: self.estimates.place(prefix + key, average.models[key])
            for key in dict.fromkeys([*average.weighted, *average.models])
            if average.models[key].converged_
        }
        shares = {entries[key].name: average.weighted.get(key, 0.0) for key in entries}
        first, last = (len(self.weights.rows) + 1 + k for k in (1, len(shares)))
        for row, (key, share) in enumerate(shares.items(), start=first):
            # MMULT fails on a cell that was cleared, whose share is still a number.
            part = Formula(f"C{row}/SUM(C{first}:C{last})", share)
            self.weights.add(name, key, Input(share), part)
        self.notes += average.cautions()
        try:
            self._draw(name, average, entries)
        except InputError as error:
            self.notes.append(str(error))
        span = f"{self.weights.address(first, 3)}:$D${last}"
        return list(entries.values()), Weights(name, np.array(list(shares.values())), span)

    def _draw(self, name: str, average: AveragedCurves, entries: dict[str, Entry]) -> None:
        if not (count := self.estimates.count):
            return
        rng = generator_for(average, self.estimates.random_state)
        for number, drawn in enumerate(average.uncertainty().draws(count, rng)):
            (key,) = drawn.weighted
            for placed, moved in zip(entries[key].fits, drawn.members, strict=True):
                values = placed.gradients @ moved.curves.parameters
                self.draws.rows.append((name, number, placed.name, *values.tolist()))
        self.draws.header[3:] = numbered(max(map(len, self.draws.rows)) - 3)
