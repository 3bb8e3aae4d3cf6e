"""The notation of the schema, and the one walk that checks, writes and reads by it.

==================== =====================================================================
``str``, ``bool``    as in JSON
``int``, ``float``   a whole number of 0 or more; a finite number
``None``             null
``{"a", "b"}``       one of these words
``[T]``              a list of any length
``(T, U)``           a list of exactly these
``{str: T}``         an object with any keys
``{K: T}``           a list of pairs, which stands for a dict whose keys are not all text
``lambda: T``        T, which is defined later
==================== =====================================================================

The classes below are the rest. An array's axes have names, and axes of one name agree in length. A
name holds from its first use to the end of the innermost list item or `Kinds` that the use is in.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from types import FunctionType, NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np

from curemix.errors import InputError

USE_PICKLE = "Use a built-in learner and baseline, or pickle the model for your own use."


class Place(NamedTuple):
    """Where a walk has got to, which way it goes, and the lengths of the axes that it has met."""

    reading: bool
    path: str
    sizes: dict[str, int]

    def inside(self, key: str | int) -> "Place":
        if isinstance(key, int):
            return Place(self.reading, f"{self.path}[{key}]", dict(self.sizes))
        return Place(self.reading, f"{self.path}.{key}".lstrip("."), self.sizes)


class Mismatch(InputError):
    """A value that the schema does not allow at its place."""

    path = ""


def require(allowed: object, value: Any, at: Place) -> None:
    if not allowed:
        error = Mismatch(
            f"it is damaged: {at.path or 'its outline'} is not as the format has it."
            if at.reading
            else f"it holds an object of the class {type(value).__name__} at {at.path}, which a "
            f"saved model cannot. {USE_PICKLE}"
        )
        error.path = at.path
        raise error


def convert(form: Any, value: Any, at: Place) -> Any:
    """Objects to plain data, or back if ``at.reading``."""
    if isinstance(value, np.generic):
        value = value.item()
    match form:
        case None:
            require(value is None, value, at)
        case type() if form is float:
            require(type(value) in (int, float) and isfinite(value), value, at)
        case type() if form is int:
            require(type(value) is int and value >= 0, value, at)
        case type():
            require(isinstance(value, form), value, at)
        case set():
            require(isinstance(value, str) and value in form, value, at)
        case list() | tuple():
            require(isinstance(value, list | tuple | range | np.ndarray), value, at)
            forms = form * len(value) if isinstance(form, list) else form
            require(len(value) == len(forms), value, at)
            return tuple(convert(one, value[k], at.inside(k)) for k, one in enumerate(forms))
        case dict() if str not in form:
            pairs = convert([*form.items()], value if at.reading else [*value.items()], at)
            return dict(pairs) if at.reading else pairs
        case dict():
            require(isinstance(value, dict), value, at)
            return {key: convert(form[str], one, at.inside(key)) for key, one in value.items()}
        case FunctionType():
            return convert(form(), value, at)
        case _:
            return form.convert(value, at)
    return value


class Number:
    """Any number, which may be infinite or NaN."""

    def convert(self, value: Any, at: Place) -> Any:
        require(type(value) in (int, float), value, at)
        return value


class Either:
    def __init__(self, *forms: Any) -> None:
        self.forms = forms

    def convert(self, value: Any, at: Place) -> Any:
        errors = []
        for form in self.forms:
            try:
                return convert(form, value, at)
            except Mismatch as error:
                errors.append(error)
        raise max(errors, key=lambda error: len(error.path))


class Array:
    """Floats that are all as ``rule`` says, or with ``below``, positions along those axes.

    An axis may be given as a number. One whose name starts with ``=`` takes a new length.
    """

    def __init__(
        self,
        *axes: str | int,
        rule: Callable[[Any], Any] | None = np.isfinite,
        below: tuple[str, ...] = (),
    ) -> None:
        self.axes, self.rule, self.below = axes, rule, below

    def convert(self, value: Any, at: Place) -> Any:
        require(isinstance(value, np.ndarray) and value.ndim == len(self.axes), value, at)
        require(value.dtype.kind == ("i" if self.below else "f") and value.itemsize > 2, value, at)
        for axis, size in zip(self.axes, value.shape, strict=True):
            if isinstance(axis, str) and axis.startswith("="):
                at.sizes[axis[1:]] = size
            else:
                known = at.sizes.setdefault(axis, size) if isinstance(axis, str) else axis
                require(size == known, value, at)
        if self.below:
            end = sum(at.sizes[axis] for axis in self.below)
            require(((value >= 0) & (value < end)).all(), value, at)
        require(self.rule is None or np.all(self.rule(value)), value, at)
        return value


@dataclass(frozen=True)
class From:
    """A field that the class knows by another name."""

    attribute: str
    form: Any


class Record:
    """An object with exactly these fields, which stands for an instance of ``of``.

    ``_take`` gives an instance's fields, where they are not just its attributes, and ``_make``
    builds one from them, where its class does not. With no class, the fields are read as a dict.
    """

    def __init__(
        self,
        of: type[Any] | None = None,
        /,
        _take: Callable[[Any], Mapping[str, Any]] = lambda _: {},
        _make: Callable[..., Any] | None = None,
        **fields: Any,
    ) -> None:
        self.of, self._take, self._make = of, _take, _make or of or dict
        self.fields = {
            name: form if isinstance(form, From) else From(name, form)
            for name, form in fields.items()
        }

    def convert(self, value: Any, at: Place) -> Any:
        fields = self.fields.items()
        if at.reading:
            require(isinstance(value, dict) and value.keys() == self.fields.keys(), value, at)
            read = {one.attribute: convert(one.form, value[k], at.inside(k)) for k, one in fields}
            return self._make(**read)
        require(self.of in (None, type(value)) and value is not None, value, at)
        taken = value if isinstance(value, dict) and self.of is None else self._take(value)
        require(taken is not value or all(one.attribute in taken for _, one in fields), value, at)
        return {
            name: convert(
                one.form,
                taken[one.attribute] if one.attribute in taken else getattr(value, one.attribute),
                at.inside(name),
            )
            for name, one in fields
        }


class Kinds:
    """One of these records, with one more field, ``kind``, that says which."""

    def __init__(self, **records: Record) -> None:
        self.records = records

    def convert(self, value: Any, at: Place) -> Any:
        at = at._replace(sizes=dict(at.sizes))
        if not at.reading:
            kinds = [kind for kind, record in self.records.items() if record.of is type(value)]
            require(kinds, value, at)
            return {"kind": kinds[0], **self.records[kinds[0]].convert(value, at)}
        require(isinstance(value, dict) and isinstance(value.get("kind"), str), value, at)
        fields = dict(value)
        if (kind := fields.pop("kind")) not in self.records:
            raise InputError(
                f"its {at.path} is of a kind, {kind!r:.60}, that this version of curemix does not "
                "know. If a newer version saved it, upgrade curemix."
            )
        return self.records[kind].convert(fields, at)


def form_of(annotation: Any) -> Any:
    """The form of a plain type, a choice of words, a sequence, or a union of those."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return set(parts[1])
    if origin is Sequence:
        return [form_of(parts[0])]
    if parts:
        return Either(*map(form_of, parts))
    return None if annotation is NoneType else annotation
