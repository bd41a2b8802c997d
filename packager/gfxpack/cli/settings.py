"""The spelling of --dim, --shape and --constant."""

import json
import re
from collections.abc import Iterable, Iterator

from gfxpack.errors import UsageError

_EXTENT = re.compile(r"([0-9]{1,30})(?:\.\.([0-9]{1,30}))?")
_TIE = re.compile(r"([0-9]+ *[+*] *)*[A-Za-z_].*")  # Such as past+sequence or 2*length.
_DIM_FORM = "NAME=8 or NAME=1..512"
_CONSTANT_FORM = "NAME=3, NAME=1,2,3 or NAME=[[1,2],[3,4]]"
_SHAPE_FORM = "INPUT=1x3x224x224, where a size may be a range such as 1..8"


def parse_dims(settings: Iterable[str]) -> dict[str, tuple[int, int] | str]:
    """Return each dimension's bounds, which are equal if it is pinned, or what it is tied to."""
    return {
        name: text if _TIE.fullmatch(text) else _bounds(text, f"--dim {name}={text}", _DIM_FORM)
        for name, text in _assignments(settings, "--dim", _DIM_FORM)
    }


def parse_shapes(settings: Iterable[str]) -> dict[str, list[tuple[int, int]]]:
    """Return the bounds of each axis of each input. `INPUT=` is a scalar."""
    return {
        name: [
            _bounds(size, f"--shape {name}={text}", _SHAPE_FORM)
            for size in (text.split("x") if text else [])
        ]
        for name, text in _assignments(settings, "--shape", _SHAPE_FORM)
    }


def parse_constants(settings: Iterable[str]) -> dict[str, object]:
    constants = {}
    for name, text in _assignments(settings, "--constant", _CONSTANT_FORM):
        try:
            values = json.loads(f"[{text}]")
        except (ValueError, RecursionError):
            message = f"cannot read '--constant {name}={text}'; write {_CONSTANT_FORM}."
            raise UsageError(message) from None
        constants[name] = values[0] if len(values) == 1 else values
    return constants


def _assignments(settings: Iterable[str], flag: str, form: str) -> Iterator[tuple[str, str]]:
    seen: dict[str, str] = {}
    for setting in settings:
        name, _, text = setting.rpartition("=")
        if not name:
            raise UsageError(f"cannot read '{flag} {setting}'; write {form}.")
        if seen.setdefault(name, text) != text:
            raise UsageError(f"{flag} gives {name!r} twice, as {seen[name]} and as {text}.")
        yield name, text


def _bounds(text: str, setting: str, form: str) -> tuple[int, int]:
    match = _EXTENT.fullmatch(text)
    if not match:
        raise UsageError(f"cannot read '{setting}'; write {form}.")
    return int(match[1]), int(match[2] or match[1])
