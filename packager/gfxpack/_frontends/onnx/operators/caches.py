"""TensorScatter: new keys or values written into their cache."""

from __future__ import annotations

from gfxpack._frontends.onnx.operators.formulas import (
    along,
    clamp,
    coordinates,
    remainder,
)
from gfxpack._frontends.onnx.operators.indexing import gather_elements
from gfxpack._frontends.onnx.registry import check_choice, operator
from gfxpack._frontends.onnx.small_types import from_bytes, to_bytes
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor


@operator("TensorScatter", small_types=True)
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    check_choice("mode", mode, ("linear", "circular"))
    written = overwrite(
        to_bytes(cache), to_bytes(update), starts, cache.axis(axis), mode == "circular"
    )
    return from_bytes(written, cache.dtype)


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
        if circular:
            source = remainder(source + room - remainder(first, room), room)
        else:
            source -= first
    new = gather_elements(update, clamp(source, 0, ix.maximum(length - 1, 0)), axis=axis)
    return where((source >= 0) & (source < length), new, cache)
