"""A model's ratios as a journal prints them: in words, with reference levels and counts."""

import re
from collections.abc import Iterator, Mapping
from html import escape
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pandas as pd

from curemix.data.formulas.design import FormulaDesign, Term
from curemix.data.formulas.factors import Factor
from curemix.display import level_name, p_value, printable
from curemix.errors import InputError, listing, unknown
from curemix.models.coefficients import terms_with_ratios
from curemix.models.curves import FittedCurves, FittedModel
from curemix.models.draws import verdict_of
from curemix.models.summary import data_sentences, ratio_name

# Text for a column's name, or for a pair of a column's name and one of its levels.
Labels: TypeAlias = Mapping[Any, str] | None
NO_EFFECTS = "This model has no coefficient with a single effect to show."
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f'{{\\char"{ord(c):X}}}' for c in "[*"}  # after a row's end, these would be options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "≤": r"$\le$", "≥": r"$\ge$", "\n": " "}
)


class Table(pd.DataFrame):
    """A DataFrame of text. It carries its ``notes`` into print, `to_html` and `to_latex`."""

    _metadata: ClassVar[list[str]] = ["notes"]
    notes = ""

    @property
    def _constructor(self) -> "type[Table]":
        return Table

    def __repr__(self) -> str:
        return printable(f"{self.to_string()}\n\n{self.notes}")

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{self.to_html()}</div>'

    def to_html(self, buf: Any = None, **options: Any) -> Any:
        """Open it in a browser to copy it into Word. ``buf`` is a path or a file."""
        html = super().to_html(**options)
        # Word keeps only inline styles, and guesses the encoding of a bare table.
        html = html.replace("<table", '<table cellpadding="4" style="border-collapse:collapse"')
        html = re.sub(r"<th\b", '<th align="left"', html)
        html += f"\n<p>{escape(self.notes)}</p>\n"
        return _written(html.encode("ascii", "xmlcharrefreplace").decode(), buf)

    def to_latex(self, buf: Any = None, **options: Any) -> Any:
        """It needs the package booktabs. ``buf`` is a path or a file."""

        def safe(text: object) -> str:
            return str(text).translate(_LATEX)

        plain = pd.DataFrame(self).rename(index=safe, columns=safe).map(safe)
        options = {"multirow": False, "multicolumn_format": "c", **options, "escape": False}
        return _written(f"{plain.to_latex(**options)}\n{safe(self.notes)}\n", buf)


def _written(text: str, buf: Any) -> str | None:
    if buf is None:
        return text
    if hasattr(buf, "write"):
        buf.write(text)
    else:
        Path(buf).expanduser().write_text(text, encoding="utf-8")
    return None


def measure(model: FittedModel, part: str) -> str:
    """What a part's effects are shown as: a ratio, or failing that a coefficient."""
    if part == "latency":
        return "probit coefficient" if model.baseline.ratio == "probit" else ratio_name(model)
    link = model.curves.incidence.link
    return "odds ratio" if link == "logit" else f"{link} coefficient"


def subject_of(model: FittedModel, part: str) -> str:
    """What a part's effects are on."""
    if part == "incidence":
        return "Being uncured"
    if not model.has_cure:
        return "The event"
    return "Among the uncured" if model.curves.structure.is_mixture else "Timing of events"


def meaning(model: FittedModel, part: str) -> str:
    name = measure(model, part)
    above = f"{name}s above {1 if name.endswith('ratio') else 0} mean"
    if part == "incidence":
        return f"For being uncured, {above} less cure."
    return f"For timing, {above} {'later' if name == 'time ratio' else 'earlier'} events."


def shape_sentences(model: FittedModel) -> Iterator[str]:
    """The covariates whose effect on timing is no single ratio."""
    names = ", ".join(model.encoder.shape.design.columns)
    if knots := model.baseline.effect_knots:
        yield (
            f"The effect of {names} on timing changed with time, as a spline in log time with "
            f"{len(knots) - 1} df, and has no single ratio. Hazards were kept above a floor."
        )
    elif names:
        how = "stratified by" if model.baseline.strata else "given a shape that varied with"
        yield f"The baseline was {how} {names}."


def term_name(design: FormulaDesign, term: Term) -> str:
    return " × ".join(_name(design.factors[k]) for k, _ in max(term.blocks, key=len))


def _name(factor: Factor) -> str:
    """As it was written, less what only marks a category or arithmetic."""
    plain = re.sub(r"^[CI]\((.*?)(, *ref *=.*)?\)$", r"\1", factor.label)
    return plain if factor.curve else factor.column or plain


def written(row: Any, *, as_ratio: bool) -> str:
    """A row of `effects`, to two decimals, or as many as tell its limits from no effect."""
    if row.is_reference:
        return "reference"
    if np.isinf(row.se):
        return "no finite interval"
    values = np.array([row.estimate, row.lower, row.upper])
    digits = int(np.clip(-np.floor(np.log10(np.nanmax(np.abs(values)) or 1) + 0.3) + 1, 2, 6))
    with np.errstate(over="ignore"):
        estimate, lower, upper = (
            f"{v:#.2g}" if abs(v) >= 1e5 or (as_ratio and v < 0.1) else f"{v:z.{digits}f}"
            for v in (np.exp(values) if as_ratio else values)
        )
    return estimate if np.isnan(row.lower) else f"{estimate} ({lower} to {upper})"


def effects(model: FittedModel, coefficients: pd.DataFrame, labels: Labels = None) -> pd.DataFrame:
    """The coefficients that are one effect each, with their reference levels, by part and key.

    Equal keys mean the same in both parts. ``size`` is the effect of one standard deviation.
    """
    data, rows, named = model.training, [], dict(labels or {})
    totals, known = np.array([data.subjects, data.events]), set[Any](model.columns)
    for number, part in enumerate(("incidence", "latency")):
        if part not in coefficients.index.unique("part"):  # it is learned, or has no terms
            continue
        encoding, shaped = model.encoder.parts[number], model.encoder.shape.design.columns
        design, tallies = encoding.design, data.tallies[number:]
        sums = tallies[0].T if tallies else np.full((len(design.names), 2), np.nan)
        single = set(terms_with_ratios(design, shaped if number else ()))
        for term in (one for one in design.terms if design.names[one.positions[0]] in single):
            for at, cell, counts in _rows(term, design.factors, sums, totals):
                known.update(cell, dict(cell))
                names = " × ".join(str(named.get(name, name)) for name, _ in cell)
                levels = " × ".join(str(named.get(one, level_name(one[1]))) for one in cell)
                own = ("", 0.0) if at is None else (design.names[at], encoding.scale[at])
                rows.append((part, *own, repr(cell), names, levels, at is None, *counts))
    for name in named.keys() - known:
        raise unknown("column or level to label,", name, sorted(known, key=str))
    columns = ["part", "term", "size", "key", "covariate", "level", "is_reference"]
    table = pd.DataFrame(rows, columns=[*columns, "Subjects", "Events"])
    found = coefficients.reindex(pd.MultiIndex.from_frame(table[["part", "term"]]))
    table = pd.concat([table, found.reset_index(drop=True)], axis="columns")
    table["size"] *= table["estimate"].abs().fillna(0)
    return table.set_index(["part", "key"])


def _rows(term: Term, factors: Any, sums: Any, totals: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each row's column (None for a reference), each factor's name and level, and its counts."""
    no_counts, positions = np.full(2, np.nan), list(term.positions)
    first = factors[term.blocks[0][0][0]]
    if len(term.blocks[0]) == 1 == len(term.blocks) and len(cells := _cells(first)) > 1:
        # Two whole numbers, such as 1 and 2, are counted from the lower.
        counts = sums[positions] - (first.pair or [0])[0] * totals
        yield None, (cells.pop(first.reference),), totals - counts.sum(axis=0)
        yield from zip(positions, zip(cells), counts, strict=True)
        return
    for block in term.blocks:
        # Reversed, because the first factor changes fastest.
        for cell in product(*(_cells(factors[k], every) for k, every in block[::-1])):
            yield positions.pop(0), cell[::-1], no_counts


def _cells(factor: Factor, every_level: bool = True) -> list[tuple[str, Any]]:
    """A number with two values that are 1 apart is read as a category."""
    levels = factor.levels or (factor.pair if np.diff(factor.pair).tolist() == [1] else ())
    shown = [one for k, one in enumerate(levels) if every_level or k != factor.reference]
    return [(_name(factor), level) for level in shown or ["per unit"]]


def journal_table(curves: FittedCurves, rows: pd.DataFrame) -> Table:
    """The `effects` of both parts, side by side."""
    if rows.empty:
        raise InputError(NO_EFFECTS)
    model, columns = curves.leading, {}
    heads = rows.groupby("key", sort=False).first()
    heads = heads.iloc[np.argsort(pd.factorize(heads["covariate"])[0], kind="stable")]
    for name in ("Subjects", "Events"):
        columns["", name] = heads[name].dropna().map("{:,.0f}".format)
    for part in rows.index.unique("part"):
        own, name = rows.loc[part], measure(model, part)
        cells = [written(row, as_ratio=name.endswith("ratio")) for row in own.itertuples()]
        # In the heading, so that no way of exporting the table loses it.
        title = subject_of(model, part) + ("" if curves.converged_ else " (did not converge)")
        limits = " (95% CI)" if own["lower"].notna().any() else ""
        columns[title, name.capitalize() + limits] = pd.Series(cells, own.index)
        columns[title, "p"] = own["p"].dropna().map(p_value)
    table = Table({name: one for name, one in columns.items() if len(one)}, heads.index).fillna("")
    table.index = pd.MultiIndex.from_frame(heads[["covariate", "level"]], names=[None, None])
    table.notes = " ".join(_notes(curves, rows))
    return table


def _notes(curves: FittedCurves, rows: pd.DataFrame) -> Iterator[str]:
    model, parts = curves.leading, rows.index.unique("part")
    yield from (*curves.cautions(), *curves.statements())
    yield from (meaning(model, part) for part in parts)
    if (verdict := verdict_of(curves)) is not None and not verdict.identified:
        yield (
            "Since the cure fraction is not identified, neither is the split of a covariate's "
            "effect between cure and timing. Read the two parts together."
        )
    yield "Each effect is adjusted for the other terms of its part."
    if rows["covariate"].str.contains(" × ").any():
        yield "A covariate in an interaction has its own effect where the other is 0 or reference."
    if model.is_penalised:
        yield "The penalty shrinks the estimates, and correlated covariates share an effect."
    elif rows["se"].isna().all():
        yield "For intervals, give bootstrap=cm.bootstrap(model, data)."
    for part in ("incidence", "latency"):
        design, shown = getattr(model.encoder, part).design, set(rows["term"].get(part, ()))
        terms = (one for one in design.terms if design.names[one.positions[0]] not in shown)
        if hidden := listing(term_name(design, one) for one in terms):
            yield f"Also in the {part}, and not shown: {hidden}."
    yield from shape_sentences(model)
    yield from data_sentences(model)[: 1 + bool(model.training.omitted.rows)]
