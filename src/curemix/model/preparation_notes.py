"""The account that a fit gives of the values that it filled and the levels that it pooled."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from curemix.arrays import Bools
from curemix.core.notes import Note
from curemix.data.encoding import Encoder
from curemix.data.formulas.design import Design
from curemix.data.formulas.levels import OTHER, POOLED, encode
from curemix.data.sample import Sample


def preparation_notes(encoder: Encoder, sample: Sample, least: int | None) -> Iterator[Note]:
    designs, counts = [part.design for part in encoder.parts], sample.outcome.subjects.counts
    frame = sample.every_row
    if sample.history is not None:
        counts = np.append(counts, counts[sample.history.spans.subject])
    if fills := {name: fill for design in designs for name, fill in design.fills}:
        marked = {name for design in designs for group in design.indicators for name in group}
        gaps = (counts @ frame[list(fills)].isna().to_numpy(dtype=bool)).tolist()
        columns = tuple(
            (name, round(count), fill, name in marked)
            for (name, fill), count in zip(fills.items(), gaps, strict=True)
            if count
        )
        yield Note("filled", {"columns": columns})
    if least is None:
        return
    categories = {
        n: f.levels for one in designs for f in one.factors if f.pooled and (n := f.column)
    }
    for name, levels in categories.items():
        column = frame[name]
        rare = encode(name, column, levels, column.index, pool=True).codes == POOLED
        facts = {"levels": int(column[rare].nunique()), "subjects": round(float(counts @ rare))}
        yield Note("pooled", {"column": name, "least": int(least), "own": OTHER in levels} | facts)


def pooled_rows(design: Design, name: str, column: pd.Series) -> Bools:
    if not (design.pools and name in design.levels):
        return np.zeros(len(column), dtype=bool)
    coded = encode(name, column, design.levels[name], column.index, pool=True)
    return np.asarray(coded.codes == POOLED)


def stand_ins(design: Design, frame: pd.DataFrame) -> Iterator[str]:
    """A sentence for each column of new rows that is filled or pooled."""
    found = {
        f"Column {name!r} is empty, and filled,": frame[name].isna().to_numpy()
        for name, _ in design.fills
    }
    for name in design.levels:
        pooled = pooled_rows(design, name, frame[name])
        found[f"Column {name!r} has a rare or new level, which is pooled,"] = pooled
    for what, rows in found.items():
        if rows.any():
            first = frame.index[int(rows.argmax())]
            yield f"{what} in {rows.sum():,} of {len(rows):,} rows. The first is row {first}."
