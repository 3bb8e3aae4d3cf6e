"""A plot as SVG that can stand in a page beside others."""

import io
import re
import warnings
from collections.abc import Callable
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from curemix.report.plot.interval_plot import fit_height

_LOOK = {
    "svg.fonttype": "none",
    "svg.hashsalt": "curemix",
    # Text is laid out in the first of these, so a reader's stand-in must be no wider.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.edgecolor": "#555555",
}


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
