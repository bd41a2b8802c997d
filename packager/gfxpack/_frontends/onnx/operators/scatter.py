"""Scatters. If the targets are known at build time, a scatter becomes the inverse gather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.elementwise import modulo
from gfxpack._frontends.onnx.operators.formulas import (
    along,
    clamp,
    coordinates,
    full,
    move_axis,
    pick,
    remainder,
)
from gfxpack._frontends.onnx.operators.indexing import gather_elements
from gfxpack._frontends.onnx.operators.windowing import Window
from gfxpack._frontends.onnx.registry import NodeCall, check_choice, operator
from gfxpack._frontends.onnx.sizes import known
from gfxpack._frontends.onnx.sizes.fitting import fit, reshaped
from gfxpack._frontends.onnx.sizes.run_time import Extents, RunTime
from gfxpack._frontends.onnx.small_types import from_bytes, to_bytes
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import ravel
from gfxpack._ir.ops import scatter, where
from gfxpack._ir.primitives import CombineKind
from gfxpack._ir.tensor import Tensor, constant

_KINDS: dict[str, Literal["set"] | CombineKind] = {
    "none": "set",
    "add": "sum",
    "mean": "sum",
    "mul": "prod",
    "min": "min",
    "max": "max",
}


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
    call: NodeCall,
) -> Tensor:
    updates = fit(call.run_time, updates, indices.shape)
    if indices.shape != updates.shape or indices.rank != data.rank:
        raise Error(f"indices {list(indices.shape)} do not fit {list(updates.shape)}")
    data, indices, updates = (move_axis(x, axis, -1) for x in (data, indices, updates))
    lines, length = data.shape[:-1], data.shape[-1]
    for own, size in zip(indices.shape, lines, strict=False):
        call.run_time.require_zero(ix.maximum(own - size, 0), "its indices outgrow its data")
    # Lines that the indices do not reach get rows of -1, which are skipped.
    shape = (*lines, indices.shape[-1])
    rows = ops.reindex(_positions([length], [indices]), shape, lambda at: at, -1)
    updates = ops.reindex(updates, shape, lambda at: at, 0)
    groups, count = ix.product(lines), shape[-1]
    result = _scatter(
        data.reshape((groups, length, 1)),
        rows.reshape((groups, count)),
        updates.reshape((groups, count, 1)),
        reduction,
    )
    return move_axis(result.reshape(data.shape), -1, axis)


@operator("ScatterND")
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none", call: NodeCall
) -> Tensor:
    (depth,), listed = known.fixed(indices.shape[-1]), indices.shape[:-1]
    indexed, sliced = data.shape[:depth], data.shape[depth:]
    index = [pick(indices, -1, n) for n in range(depth)]
    rows = _positions(indexed, index) if depth else full(listed, 0, dtypes.i32)
    count, width = ix.product(listed), ix.product(sliced)
    result = _scatter(
        data.reshape((1, ix.product(indexed), width)),
        rows.reshape((1, count)),
        reshaped(call.run_time, updates, (1, count, width)),
        reduction,
    )
    return result.reshape(data.shape)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Extents = (),
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    call: NodeCall,
) -> Tensor:
    window = Window.of(x.shape[2:], kernel_shape, strides, (), pads)
    each = zip(x.shape[2:], window.strides, window.kernel, window.pads, strict=True)
    spatial = ((size - 1) * stride + kernel - sum(pad) for size, stride, kernel, pad in each)
    shape = output_shape or (*x.shape[:2], *spatial)
    size, indices = ix.product(shape), fit(call.run_time, indices, x.shape)
    rows = _positions([size], [indices.reshape((1, x.size))])
    # Windows that overlap can share their maximum, so the rows are not distinct.
    return scatter(full((1, size, 1), 0, x.dtype), rows, x.reshape((1, x.size, 1))).reshape(shape)


def _positions(shape: Sequence[Size], index: Sequence[Tensor]) -> Tensor:
    """Row-major. The gather counts negative indices from the end and fails those out of range."""
    if all(isinstance(size, int) for size in shape) and ix.high(ix.product(shape)) >= 2**31:
        raise Error(f"{list(shape)} has too many places to scatter to")
    return ops.gather(ops.iota(shape, lambda at: ravel(at, shape)).cast(dtypes.i32), index)


def _scatter(
    data: Tensor, rows: Tensor, updates: Tensor, reduction: str, rising: bool = False
) -> Tensor:
    check_choice("reduction", reduction, _KINDS)
    if reduction == "mean":
        return _mean(data, rows, updates)
    if reduction == "none" and (result := _as_gather(data, rows, updates)):
        return result
    if data.dtype == dtypes.boolean:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
        wide = scatter(
            data.cast(dtypes.u8), rows, updates.cast(dtypes.u8), _KINDS[reduction], rising
        )
        return wide.cast(dtypes.boolean)
    return scatter(data, rows, updates, _KINDS[reduction], rising)


def _mean(data: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """Integers round down."""
    is_float = dtypes.is_float(data.dtype)
    wide = dtypes.f64 if is_float else dtypes.u64 if data.dtype.kind == "u" else dtypes.i64
    total = scatter(data.cast(wide), rows, updates.cast(wide), "sum")
    data_ones, update_ones = (full((*x.shape[:2], 1), 1, dtypes.i32) for x in (data, updates))
    count = scatter(data_ones, rows, update_ones, "sum").cast(wide)
    return ((total if is_float else total - modulo(total, count)) / count).cast(data.dtype)


def _as_gather(data: Tensor, rows: Tensor, updates: Tensor) -> Tensor | None:
    groups, length, _ = data.shape
    if not isinstance(length, int) or (targets := known.maybe_array(rows)) is None:
        return None
    group, number = np.nonzero((targets >= 0) & (targets < length))
    if not group.size:
        return data
    sources = np.full((ix.high(groups), length, 1), -1, np.int32)
    sources[group, targets[group, number], 0] = number
    chosen = constant(np.maximum(sources, 0)).broadcast(data.shape)
    return where(constant(sources >= 0), gather_elements(updates, chosen, axis=1), data)


@operator("TensorScatter", small_types=True)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
    call: NodeCall,
) -> Tensor:
    check_choice("mode", mode, ("linear", "circular"))
    if mode == "linear":
        require_room(call.run_time, starts, update.shape[axis], cache.shape[axis])
    written = overwrite(
        to_bytes(cache), to_bytes(update), starts, cache.axis(axis), mode == "circular"
    )
    return from_bytes(written, cache.dtype)


def require_room(run_time: RunTime, starts: Tensor | None, length: Size, room: Size) -> None:
    """Fail a run in which `overwrite` would drop rows."""
    fault = "its cache has no room for the new rows at their position"
    if starts is None:
        run_time.require_zero(ix.maximum(length - room, 0), fault)
    else:
        run_time.require((starts >= 0) & (starts <= room - length), fault)


def overwrite(
    cache: Tensor, update: Tensor, starts: Tensor | None, axis: int, circular: bool = False
) -> Tensor:
    """`cache` with `update` from `starts[n]` on along `axis`, for each `n` of the batch."""
    room, length = cache.shape[axis], update.shape[axis]
    if length == 0:
        return cache
    lead = cache.shape[:axis]
    rows = coordinates((*lead, length))[axis]
    if starts is not None:
        first = along(starts.cast(dtypes.i64), 0, axis + 1)
        if circular:
            rows = remainder(rows + room + remainder(first, room), room)
        else:
            rows += clamp(first, -length, room)
    groups, width = ix.product(lead), ix.product(cache.shape[axis + 1 :])
    data, updates = cache.reshape((groups, room, width)), update.reshape((groups, length, width))
    rows = rows.cast(dtypes.i32).broadcast((*lead, length)).reshape((groups, length))
    return _scatter(data, rows, updates, "none", rising=not circular).reshape(cache.shape)
