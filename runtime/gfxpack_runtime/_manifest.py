"""A bundle's manifest as plain data, for tools that describe a bundle without running it."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import msgpack

from gfxpack_runtime._errors import Error
from gfxpack_runtime._library import StrPath, call, core, to_c

Record = dict[str, Any]
Size = int | list[Any]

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
    ffi, lib = core()
    data, length = ffi.new("void **"), ffi.new("size_t *")
    call(lib.gfxpack_tools_read_manifest, to_c(path), data, length)
    try:
        manifest: Record = msgpack.unpackb(ffi.buffer(data[0], length[0]))
    except ValueError as error:
        raise Error(f"'{path}' is damaged: its manifest is malformed ({error}).") from None
    finally:
        lib.gfxpack_tools_free(data[0])
    return manifest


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
