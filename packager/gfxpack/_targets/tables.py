"""Reads a TOML table into a dataclass, checking each key against the field of its name."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

T = TypeVar("T")


class InvalidTableError(Exception):
    """What is wrong with a table. The caller adds which file it came from."""


def read_table(kind: type[T], table: object, prefix: str = "") -> T:
    """`prefix` leads to the table from the top of its file, for errors."""
    if not isinstance(table, Mapping):
        raise InvalidTableError(f"'{prefix.rstrip('.')}' must be a table, not {table!r}")
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for key in table:
        if key not in fields:
            raise InvalidTableError(f"'{prefix}{key}' is not a known key{_suggestion(key, fields)}")
    missing = [
        f"'{prefix}{name}'"
        for name, field in fields.items()
        if field.default is dataclasses.MISSING and name not in table
    ]
    if missing:
        raise InvalidTableError(f"it does not give {', '.join(missing)}")
    values = {key: _read_value(fields[key], value, prefix + key) for key, value in table.items()}
    return kind(**values)


def require_one_of(value: object, choices: Iterable[str], key: str) -> None:
    """Refuses a value that is not among the choices."""
    choices = list(choices)
    if value not in choices:
        hint = _suggestion(str(value), choices) or f" (choose from {', '.join(choices)})"
        raise InvalidTableError(f"'{key}' cannot be {value!r}{hint}")


def _suggestion(word: str, choices: Iterable[str]) -> str:
    """A bracketed hint at the nearest choice, or nothing if none is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.75)
    return f" (did you mean '{nearest[0]}'?)" if nearest else ""


def _read_value(field: dataclasses.Field[Any], value: object, key: str) -> object:
    kind: Any = field.type
    if typing.get_origin(kind) is Literal:
        require_one_of(value, typing.get_args(kind), key)
        return value
    if typing.get_origin(kind) is tuple:
        item = typing.get_args(kind)[0]
        if isinstance(value, list) and all(type(each) is item for each in value):
            return tuple(value)
        expected = "a list of strings" if item is str else "a list of whole numbers"
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return read_table(kind, value, key + ".")
    elif kind is int:
        minimum = field.metadata.get("minimum", 1)
        if type(value) is int and value >= minimum:
            return value
        expected = f"a whole number of at least {minimum}"
    elif kind is float:
        if isinstance(value, int | float) and type(value) is not bool and 0 < value < math.inf:
            return value
        expected = "a positive number"
    elif type(value) is kind:
        return value
    else:
        expected = "true or false" if kind is bool else "a string"
    raise InvalidTableError(f"'{key}' must be {expected}, not {value!r}")
