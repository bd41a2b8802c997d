"""Kernel sources and modelled times, which are cached because they are most of a rebuild."""

from __future__ import annotations

import contextlib
import functools
import json
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gfxpack_runtime
from gfxpack._autotune.keys import digest, problem_key
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size, Variable
from gfxpack._kernels import Config, generate, source_of
from gfxpack._targets import Target
from gfxpack._toolchain import Cache, hash_code
from gfxpack_runtime._shared import replacing

_OPERATORS: Mapping[str, Callable[[Size, Size], Size]] = {
    "//": operator.floordiv,
    "%": operator.mod,
    "min": ix.minimum,
    "max": ix.maximum,
}

COMPILER_HASH = hash_code(Path(__file__).parents[1])
"""A hash of all the compiler's code, so that any change to it makes cached sources stale."""


@dataclass(frozen=True)
class KernelSource:
    name: str
    text: str
    threads: int
    blocks: Size
    uses_matrix_cores: bool


def source_for(group: Group, target: Target, config: Config, cache: Cache | None) -> KernelSource:
    path = _place(group, target, config, cache) if cache else None
    if path and (kept := _load(path, group)):
        return kept
    kernel = generate(group, target, config)
    text, threads = source_of(kernel, target), kernel.function.threads
    source = KernelSource(kernel.name, text, threads, kernel.blocks, kernel.uses_matrix_cores)
    if path:
        _write(path, vars(source) | {"blocks": _encode(source.blocks)})
    return source


def is_cached(group: Group, target: Target, config: Config, cache: Cache | None) -> bool:
    return cache is not None and _place(group, target, config, cache).exists()


def cached_seconds(
    group: Group, target: Target, cache: Cache | None, model: Callable[[], float]
) -> float:
    """What `model` gives, which must be the modelled time of the group's best implementation."""
    path = _place(group, target, Config(), cache) if cache else None
    if path and (kept := _read(path)):
        return float(kept["seconds"])
    seconds = model()
    if path:
        _write(path, {"seconds": seconds})
    return seconds


@functools.cache
def _target_digest(target: Target) -> str:
    return digest(target)


def _place(group: Group, target: Target, config: Config, cache: Cache) -> Path:
    key = digest(COMPILER_HASH, problem_key(group), _target_digest(target), config)
    return cache.generated(target.processor, key)


def _load(path: Path, group: Group) -> KernelSource | None:
    symbols, fields = {symbol.name: symbol for symbol in group.symbols}, _read(path)
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        fields["blocks"] = _decode(fields["blocks"], symbols)
        return KernelSource(**fields)
    return None


def _read(path: Path) -> dict[str, Any]:
    """Empty if the file is absent or damaged."""
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        return fields if fields.pop("digest") == digest(path.name, fields) else {}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return {}


def _write(path: Path, fields: dict[str, Any]) -> None:
    # A full or read-only disk must not fail a build.
    with contextlib.suppress(OSError, gfxpack_runtime.Error):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_text(json.dumps(fields | {"digest": digest(path.name, fields)}))


def _encode(size: Size) -> list[Any]:
    """A list of terms: a coefficient, then names of symbols and [operator, left, right]s."""

    def atom(x: ix.Atom) -> object:
        return x.name if isinstance(x, Variable) else [x.operator, *map(_encode, (x.left, x.right))]

    return [[factor, *map(atom, atoms)] for atoms, factor in ix.terms(size).items()]


def _decode(terms: list[Any], symbols: Mapping[str, Variable]) -> Size:
    def atom(x: Any) -> Size:
        if isinstance(x, str):
            return ix.of(symbols[x])
        return _OPERATORS[x[0]](_decode(x[1], symbols), _decode(x[2], symbols))

    return ix.total(ix.product([factor, *map(atom, atoms)]) for factor, *atoms in terms)
