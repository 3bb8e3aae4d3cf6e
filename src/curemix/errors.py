"""What curemix raises, and warns of."""

import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import takewhile
from numbers import Integral, Real
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A mistake in the user's data or arguments. The message names it and says what to do."""


class CuremixWarning(UserWarning):
    """Something the user must know of a result, such as rows left out or a failed fit."""


def notify(*messages: str) -> None:
    """Warn of something left out, merged or assumed, at the line of the user's own call."""
    package = str(Path(__file__).parent)
    callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    depth = sum(1 for _ in takewhile(lambda name: name.startswith(package), callers))
    for message in messages:
        warnings.warn(message, CuremixWarning, stacklevel=depth + 1)


@contextmanager
def prefixed(opening: str) -> Iterator[None]:
    """Start the message of any mistake found within by saying where it lies."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{opening} {error}".lstrip()) from None


def listing(values: Iterable[object], most: int = 8) -> str:
    """Join the first few values for a message, and count the rest."""
    shown = [repr(value) if isinstance(value, str) else str(value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: float, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """Build the error for a name that is not among the known ones, with the nearest of them."""
    by_folded = {str(option).casefold(): str(option) for option in known}
    nearest = get_close_matches(str(name).casefold(), by_folded, n=1)
    if nearest:
        advice = f"Did you mean {by_folded[nearest[0]]!r}?"
    else:
        advice = f"Choose from {listing(by_folded.values(), 15)}."
    return InputError(f"There is no {kind} {name!r}. {advice}")


def look_up(kind: str, name: object, table: Mapping[str, T]) -> T:
    """Return a table's entry, or raise the error that suggests the nearest name."""
    if not isinstance(name, str) or name not in table:
        raise unknown(kind, name, table)
    return table[name]


def proportion(name: str, value: object) -> float:
    """Return a level or a power as a float, or refuse it by name."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must lie between 0 and 1, not {value!r:.60}.")
    return float(value)


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return a count or a seed as an int, or refuse it by name."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r:.60}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} can be {most:,} at most, not {value:,}.")
    return int(value)
