"""Telling the user what was decided while reading a file."""

import warnings

from curemix.errors import CuremixWarning


def notify(message: str) -> None:
    """Warn of something left out, merged or assumed."""
    warnings.warn(message, CuremixWarning, stacklevel=2)
