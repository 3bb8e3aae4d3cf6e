"""Cure models: who is cured, when the others have the event, and whether the data can tell."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so the command starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
