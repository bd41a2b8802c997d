"""A bundle's manifest as plain data, for tools that describe a bundle without running it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from gfxpack_runtime._bundle.container import BundleFile
from gfxpack_runtime._types import StrPath

Record = dict[str, Any]
Size = int | list[Any]

_NESTED_LISTS = {"if": ("then", "otherwise"), "loop": ("body",)}
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda left, right: left // right if right else 0,
    "%": lambda left, right: left % right if right else 0,
    "min": min,
    "max": max,
}


def read_manifest(path: StrPath) -> Record:
    """Has the C core check the whole file, and returns what docs/format.md describes."""
    return BundleFile(path).manifest


def all_steps(steps: Iterable[Record]) -> Iterator[Record]:
    """Nested steps too, where they stand. The C core numbers a program's steps in this order."""
    for step in steps:
        yield step
        for field in _NESTED_LISTS.get(step["step"], ()):
            yield from all_steps(step[field])


def evaluate_size(size: Size, dimensions: Sequence[int]) -> int:
    if isinstance(size, int):
        return size
    name, *operands = size
    if name == "dim":
        return dimensions[int(operands[0])]
    return reduce(_OPERATORS[name], (evaluate_size(operand, dimensions) for operand in operands))


def spell_size(size: Size, names: Sequence[str], *, nested: bool = False) -> str:
    if isinstance(size, int):
        return str(size)
    name, *operands = size
    if name == "dim":
        return names[int(operands[0])]
    if name in ("min", "max"):
        return f"{name}({', '.join(spell_size(operand, names) for operand in operands)})"
    parts = (
        spell_size(operand, names, nested=name != "+" or not _is_product(operand))
        for operand in operands
    )
    text = f" {name} ".join(parts).replace("+ -", "- ")
    return f"({text})" if nested else text


def _is_product(size: Size) -> bool:
    return isinstance(size, list) and size[0] == "*"
