"""Scatters whose targets are known at build time, each as the gather that goes the other way."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gfxpack.errors import Error
from gfxpack.frontends.onnx import known
from gfxpack.frontends.onnx.operators.formulas import along, clamp, coordinates, remainder
from gfxpack.frontends.onnx.operators.indexing import gather, gather_elements
from gfxpack.frontends.onnx.registry import UnsupportedError, check_choice, operator
from gfxpack.ir import dtypes
from gfxpack.ir import index as ix
from gfxpack.ir.dtypes import Array
from gfxpack.ir.ops import where
from gfxpack.ir.tensor import Tensor, apply, constant

_MOST_COLLISIONS = 64
_KNOWN_TARGETS = (
    "The indices must be known at build time. "
    f"A reduction, which cannot be `mean`, may hit an element {_MOST_COLLISIONS} times."
)


@operator("Scatter", limits=_KNOWN_TARGETS)
@operator("ScatterElements", limits=_KNOWN_TARGETS)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    chosen = _known_indices(indices)
    index: list[Any] = list(np.indices(chosen.shape))
    index[data.axis(axis)] = chosen
    return _scatter(data, index, updates, reduction)


@operator("ScatterND", limits=_KNOWN_TARGETS)
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return _scatter(data, list(np.moveaxis(_known_indices(indices), -1, 0)), updates, reduction)


def _known_indices(indices: Tensor) -> Array:
    if (values := known.maybe_array(indices)) is None:
        raise UnsupportedError("with indices that are only known at run time")
    return values.astype(np.int64)


def _scatter(data: Tensor, index: list[Array], updates: Tensor, reduction: str) -> Tensor:
    """`data[*index] = updates`. Updates of one element are applied in rounds, in their order."""
    check_choice("reduction", reduction, ("none", "add", "mul", "min", "max"))
    extents, sliced = known.fixed(*data.shape[: len(index)]), data.shape[len(index) :]
    if any(np.any((i < -n) | (i >= n)) for i, n in zip(index, extents, strict=True)):
        raise Error(f"an index is out of range for {list(data.shape)}")
    if not index[0].size:
        return data
    targets = np.ravel_multi_index(tuple(index), extents, mode="wrap").ravel()
    updates = updates.reshape((targets.size, *sliced))
    result = data.reshape((math.prod(extents), *sliced))
    if reduction != "none" and np.bincount(targets).max() > _MOST_COLLISIONS:
        raise UnsupportedError(f"with over {_MOST_COLLISIONS} updates of one element")
    waiting = np.arange(targets.size)[:: -1 if reduction == "none" else 1]
    while waiting.size:
        hit, first = np.unique(targets[waiting], return_index=True)
        sources = np.full(math.prod(extents), -1, np.int32)
        sources[hit] = waiting[first]
        new = gather(updates, constant(np.maximum(sources, 0)))
        new = new if reduction == "none" else apply(reduction, result, new)
        result = where(along(constant(sources >= 0), 0, result.rank), new, result)
        waiting = waiting[:0] if reduction == "none" else np.delete(waiting, first)
    return result.reshape(data.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    check_choice("mode", mode, ("linear", "circular"))
    return overwrite(cache, update, starts, cache.axis(axis), mode == "circular")


def overwrite(
    cache: Tensor, update: Tensor, starts: Tensor | None, axis: int, circular: bool = False
) -> Tensor:
    """`cache` with `update` from `starts[n]` on along `axis`, for each `n` of the batch."""
    room, length = cache.shape[axis], update.shape[axis]
    if length == 0:
        return cache
    source = coordinates(cache.shape)[axis]
    if starts is not None:
        first = along(starts.cast(dtypes.i64), 0, cache.rank)
        source = (
            remainder(source + room - remainder(first, room), room) if circular else source - first
        )
    new = gather_elements(update, clamp(source, 0, ix.maximum(length - 1, 0)), axis=axis)
    return where((source >= 0) & (source < length), new, cache)
