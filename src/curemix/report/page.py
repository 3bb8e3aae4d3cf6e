"""The report: an analysis as one page that needs no network and runs no script."""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import count, groupby
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from curemix.display import Block, Printable, as_text, percent, printable
from curemix.errors import InputError
from curemix.report.figures import Exhibit, exhibits
from curemix.report.plot.style import fit_height, readable_term
from curemix.workflows.findings import Section
from curemix.workflows.outlook import as_memo
from curemix.writing import atomic_path

# In inches. A wide figure is drawn twice, so that its text is as large on a phone as on a desk.
_WIDE, _NARROW = 7.4, 3.9
_WARNING, _ITEM = "Warning: ", "- "
_LONGEST_NUMBER = 28
_LOOK = {
    "svg.fonttype": "none",
    "svg.hashsalt": "curemix",
    # Text is laid out in the first of these, so a reader's stand-in must be no wider.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.edgecolor": "#555555",
}


def write_report(analysis: Printable, path: str | os.PathLike[str]) -> None:
    """Write the result of `analyze`, `extrapolate`, `forecast` or `design` as an HTML page."""
    with atomic_path(path) as temporary:
        temporary.write_text(render(analysis), encoding="utf-8")


def render(found: Printable) -> str:
    analysis = as_memo(found)
    environment = Environment(
        loader=PackageLoader("curemix.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = percent
    numbers, figures = count(1), exhibits(analysis)
    sections = [_section(one, figures.get(one.key, ()), numbers) for one in analysis.sections]
    return environment.get_template("report.html").render(found=analysis, sections=sections)


def _section(
    section: Section, figures: Iterable[Exhibit], numbers: Iterator[int]
) -> dict[str, Any]:
    """A section's parts, with each figure after the tables that it replaces, or else at the end."""
    parts = [part for block in section.blocks for part in _parts(block)]
    for exhibit in figures:
        figure, place = _figure(exhibit, next(numbers)), len(parts)
        for k, (kind, part) in enumerate(parts):
            if kind == "table" and exhibit.replaces in part["headings"] and figure["views"]:
                parts[k], place = ("folded", part), k + 1
        parts.insert(place, ("figure", figure))
    return {"key": section.key, "title": section.title, "parts": parts}


def _parts(block: Block) -> Iterator[tuple[str, Any]]:
    """Each paragraph, warning, list or table in a block, with its kind."""
    if isinstance(block, pd.DataFrame):
        yield "table", _table(block)
        return
    for listed, lines in groupby(block.split("\n"), lambda line: line.startswith(_ITEM)):
        if listed:
            yield "list", [line.removeprefix(_ITEM) for line in lines]
        else:
            yield from (("warning" if one.startswith(_WARNING) else "text", one) for one in lines)


def _table(table: pd.DataFrame) -> dict[str, Any]:
    def label(name: object) -> str:
        return ", ".join(map(str, name)) if isinstance(name, tuple) else readable_term(str(name))

    def kind(name: object, column: "pd.Series[str]") -> str:
        # The columns that a phone can do without, beside these others.
        if {"se": "p", "ΔAIC": "AIC"}.get(str(name)) in table.columns:
            return "spare"
        return "prose" if column.str.len().max() > _LONGEST_NUMBER else "number"

    cells = as_text(table).map(str)
    return {
        "corner": ", ".join(str(name) for name in table.index.names if name is not None),
        "headings": [label(name) for name in cells.columns],
        "kinds": [kind(name, column) for name, column in cells.items()],
        "rows": [(label(name), row) for name, *row in cells.itertuples(name=None)],
    }


def _figure(exhibit: Exhibit, number: int) -> dict[str, Any]:
    widths = {"desk": _WIDE, "phone": _NARROW} if exhibit.wide else {"half": _NARROW}
    title, reading, views = printable(exhibit.title), exhibit.reading, {}
    try:
        for view, width in widths.items():
            size = width, exhibit.height
            views[view] = inline_svg(exhibit.draw, size, f"{view}{number}", title)
    except InputError as error:
        reading = f"It could not be drawn. {error}"
    return {"title": title, "reading": reading, "wide": exhibit.wide, "views": views}


def inline_svg(
    draw: Callable[[Axes], object], size: tuple[float, float], name: str, description: str
) -> Markup:
    """Draw with no pyplot state and none of the user's style. Every id starts with ``name``."""
    text = io.StringIO()
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        # The browser sets the text, and has the scripts that Matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")
        draw(ax := figure.add_subplot())
        fit_height(ax)
        figure.savefig(text, format="svg", transparent=True)
    root = ElementTree.fromstring(text.getvalue())
    for element in list(root.iter()):
        element.tag = _local(element.tag)
        element.attrib = {_local(key): value for key, value in element.items()}
        # A style element would apply to the whole page.
        element[:] = [child for child in element if _local(child.tag) not in ("metadata", "style")]
        for key in {"id", "href", "clip-path"} & element.attrib.keys():
            element.set(key, re.sub(r"^(url\(#|#|)", rf"\g<1>{name}-", element.attrib[key]))
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": description}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _local(name: str) -> str:
    """Without its XML namespace, which HTML does not need."""
    return name.rpartition("}")[2]
