"""The units that times may be in."""

import re

from curemix.errors import look_up

DAYS_IN = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0}
DAYS_IN |= {"hours": 1 / 24, "minutes": 1 / 1440, "seconds": 1 / 86_400}


def years_in(unit: str) -> float:
    return look_up("unit", unit, DAYS_IN) / DAYS_IN["years"]


def unit_named(column: str | None) -> str | None:
    """The unit that a time column's name gives, as ``os_months`` does."""
    words = re.findall("[a-z0-9]+", (column or "").casefold())
    # A second relapse is not in seconds.
    units = (word.removesuffix("s") + "s" for word in words if word != "second")
    return next((unit for unit in units if unit in DAYS_IN), None)
