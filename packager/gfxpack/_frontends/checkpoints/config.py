"""A table of settings from a JSON file. It checks their types, and knows which were never read."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NoReturn

from gfxpack._errors import Error

_MOST_COUNT = 1 << 24
_MOST_SHOWN = 60


class Config:
    """A setting that is null counts as absent, and takes the default that its reader gives."""

    def __init__(self, table: Mapping[str, Any], path: Path, prefix: str = "") -> None:
        self._table, self.path, self._prefix = dict(table), path, prefix
        self._read: set[str] = set()
        self._sections: list[Config] = []

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def get(self, key: str) -> Any:
        self._read.add(key)
        return self._table.get(key)

    def set_defaults(self, **defaults: object) -> None:
        """For the keys that the file leaves out. One that it sets to null stays so."""
        self._table = defaults | self._table

    def count(
        self, key: str, default: int | None = None, least: int = 1, most: int = _MOST_COUNT
    ) -> int:
        def fits(x: object) -> bool:
            return type(x) is int and least <= x <= most

        return int(self._checked(key, default, fits, f"a whole number from {least} to {most}"))

    def number(self, key: str, default: float | None = None) -> float:
        return float(self._checked(key, default, _is_positive, "a positive number"))

    def numbers(self, key: str, length: int) -> list[float]:
        def fits(x: object) -> bool:
            return isinstance(x, list) and len(x) == length and all(map(_is_positive, x))

        return list(self._checked(key, None, fits, f"a list of {length} positive numbers"))

    def indices(self, key: str) -> list[int]:
        """One whole number, a list of them, or none."""

        def listed(x: Any) -> list[Any]:
            return x if isinstance(x, list) else [x]

        def fits(x: object) -> bool:
            return all(type(each) is int for each in listed(x))

        return listed(self._checked(key, [], fits, "a whole number or a list of them"))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._checked(key, default, lambda x: isinstance(x, bool), "true or false"))

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        def fits(x: object) -> bool:
            return isinstance(x, str) and x in choices

        return str(self._checked(key, default, fits, f"one of {', '.join(choices)}"))

    def section(self, key: str) -> Config:
        table = self._checked(key, {}, lambda x: isinstance(x, dict), "a JSON object")
        self._sections.append(Config(table, self.path, f"{self._prefix}{key}."))
        return self._sections[-1]

    def refuse(self, key: str, reason: str) -> NoReturn:
        value = json.dumps(self._table.get(key))
        shown = value if len(value) <= _MOST_SHOWN else f"{value[:_MOST_SHOWN]}..."
        raise Error(f"'{self.path}' sets {self._prefix + key!r} to {shown}, {reason}.")

    def refuse_unread(self, harmless: Collection[str], neutral: Mapping[str, object]) -> None:
        """`harmless` are patterns of keys that never matter, and `neutral` values that do nothing.

        Any other key that nothing has read must be null, false or empty.
        """
        for key, value in self._table.items():
            is_harmless = key not in neutral and any(fnmatchcase(key, x) for x in harmless)
            if key in self._read or value is None or is_harmless:
                continue
            if value != neutral[key] if key in neutral else value not in (False, [], {}, ""):
                self.refuse(key, "which is not supported. If the model can do without, remove it")
        for section in self._sections:
            section.refuse_unread(harmless, neutral)

    def _checked(self, key: str, default: object, fits: Callable[[Any], bool], kind: str) -> Any:
        value = self.get(key)
        if value is None and default is None:
            raise Error(f"'{self.path}' lacks {self._prefix + key!r}.")
        if value is None and not fits(default):  # A default may follow from other settings.
            raise Error(
                f"'{self.path}' lacks {self._prefix + key!r}, whose default of {default} is not "
                f"{kind}."
            )
        if value is not None and not fits(value):
            self.refuse(key, f"but it must be {kind}")
        return default if value is None else value


def _is_positive(x: Any) -> bool:
    return type(x) in (int, float) and math.ldexp(1, -100) < x < math.ldexp(1, 100)
