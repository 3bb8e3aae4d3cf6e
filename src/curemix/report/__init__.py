"""Plots, and the HTML page."""

import lazy_loader

# `curemix.plot` is looked up here, and brings in Matplotlib only then.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["plot"])
