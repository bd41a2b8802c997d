"""The free dimensions of a model's inputs, and the sizes that the user pins, bounds or ties."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from gfxpack._errors import Error, UsageError
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size

Extent: TypeAlias = int | tuple[int, int]
Declared: TypeAlias = list[int | str]
"""A shape as the file has it: numbers, and the names of free dimensions."""


def size_inputs(
    declared: Mapping[str, Declared],
    dims: Mapping[str, Extent | str],
    shapes: Mapping[str, Sequence[Extent]],
) -> dict[str, list[Size]]:
    """The shape of each input, with a number or a bounded symbol for every free dimension."""
    free = dict.fromkeys(d for shape in declared.values() for d in shape if isinstance(d, str))
    # A tie may bring in a dimension of its own, as in height=32*rows.
    tied_to = {word for text in dims.values() if isinstance(text, str) for word in _words(text)}
    check_names("--dim", (name for name in dims if name not in tied_to), "free dimension", free)

    sizes = {name: _size(name, given) for name, given in dims.items() if not isinstance(given, str)}
    for name, given in shapes.items():
        _apply_shape(name, declared[name], given, sizes, dims)
    untied = dict(sizes)
    _refuse_free_dimensions(declared, {*sizes, *dims})
    sizes |= {
        name: _tie(name, text, untied) for name, text in dims.items() if isinstance(text, str)
    }
    return {
        name: [sizes[d] if isinstance(d, str) else d for d in shape]
        for name, shape in declared.items()
    }


def _apply_shape(
    name: str,
    declared: Declared,
    given: Sequence[Extent],
    sizes: dict[str, Size],
    dims: Container[str],
) -> None:
    """Size the free dimensions of one input, and with them those of the same name elsewhere."""
    if len(given) != len(declared):
        raise UsageError(f"--shape gives input '{name}' {len(given)} sizes, but it is {declared}")
    for axis, (dimension, extent) in enumerate(zip(declared, given, strict=True)):
        size = _size(dimension if isinstance(dimension, str) else name, extent)
        if isinstance(dimension, int):
            if size != dimension:
                raise UsageError(f"--shape cannot change axis {axis} of '{name}' from {dimension}")
        elif dimension in dims:
            if sizes.get(dimension) != size:
                raise UsageError(f"--shape for '{name}' and --dim disagree about '{dimension}'")
        elif sizes.setdefault(dimension, size) != size:
            # Some files use one name for sizes that differ.
            declared[axis] = own = f"{name}.{axis}"
            sizes[own] = _size(own, extent)


def _size(name: str, extent: Extent) -> Size:
    low, high = extent if isinstance(extent, tuple | list) else (extent, extent)
    if not all(isinstance(end, int | np.integer) for end in (low, high)) or not 0 <= low <= high:
        spelt = low if low == high else f"{low}..{high}"
        raise UsageError(f"'{name}' needs a size from 0 up, or a rising range of them, not {spelt}")
    return ix.symbol(name, int(low), int(high))


def _words(tie: str) -> list[str]:
    return [word.strip() for term in tie.split("+") for word in term.split("*")]


def _tie(name: str, text: str, sizes: Mapping[str, Size]) -> Size:
    """A sum of products of numbers and other dimensions."""

    def factor(word: str) -> Size:
        if word not in sizes and not word.isdecimal():
            raise UsageError(f"--dim ties '{name}' to '{word}', which is not pinned or bounded")
        return sizes[word] if word in sizes else int(word)

    terms = (term.split("*") for term in text.split("+"))
    return ix.total(ix.product(factor(word.strip()) for word in term) for term in terms)


def _refuse_free_dimensions(declared: Mapping[str, Declared], sized: Container[str]) -> None:
    owners: dict[str, str] = {}
    for name, shape in declared.items():
        for dimension in shape:
            if isinstance(dimension, str) and dimension not in sized:
                owners.setdefault(dimension, name)
    if not owners:
        return
    pins, bounds = (
        " ".join(f"--dim {shlex.quote(f'{dimension}={size}')}" for dimension in owners)
        for size in ("1", "1..512")
    )
    found = (f"input '{name}' has a free dimension '{free}'" for free, name in owners.items())
    them = "it" if len(owners) == 1 else "them"
    raise Error(f"{', and '.join(found)}.\n  Pin {them} ({pins}) or bound {them} ({bounds}).")


def check_names(flag: str, given: Iterable[str], kind: str, existing: Collection[str]) -> None:
    for name in given:
        if name not in existing:
            nearest = difflib.get_close_matches(name, list(existing), n=1)
            listed = ", ".join(f"'{other}'" for other in existing) or "none"
            advice = f"Did you mean '{nearest[0]}'?" if nearest else f"It has {listed}."
            raise UsageError(f"{flag} names '{name}', but the model has no such {kind}. {advice}")
