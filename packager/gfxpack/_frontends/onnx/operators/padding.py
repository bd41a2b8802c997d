"""Pad, with a value or with the tensor's own border."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.formulas import (
    distinct_axes,
    full,
)
from gfxpack._frontends.onnx.registry import NodeCall, check_choice, operator
from gfxpack._frontends.onnx.sizes import known
from gfxpack._frontends.onnx.sizes.known import Ints
from gfxpack._frontends.onnx.sizes.run_time import Elements, RunTime
from gfxpack._frontends.onnx.small_types import from_bytes, to_bytes
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, as_tensor


def _reflect(position: Size, size: Size) -> Size:
    """As in numpy.pad, which the specification refers to, a short axis is mirrored repeatedly."""
    period = ix.maximum(2 * size - 2, 1)
    return ix.minimum(position % period, period - position % period)


_BORDERS: dict[str, Callable[[Size, Size], Size]] = {
    "edge": lambda position, size: ix.minimum(ix.maximum(position, 0), size - 1),
    "wrap": lambda position, size: position % ix.maximum(size, 1),
    "reflect": _reflect,
}


@operator("Pad", small_types=True)
def pad(
    x: Tensor,
    pads: Elements,
    value: Tensor | float = 0,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
    call: NodeCall,
) -> Tensor:
    check_choice("mode", mode, ("constant", *_BORDERS))
    axes = range(x.rank) if axes is None else distinct_axes(axes, x.rank)
    if len(pads) != 2 * len(axes):
        raise Error(f"it has {len(pads)} pads for {len(axes)} axes")
    given = {
        axis: _widths(call.run_time, x.shape[axis], pads[n], pads[len(axes) + n])
        for n, axis in enumerate(axes)
    }
    widths = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    if mode != "constant":
        return _pad_from_inside(x, widths, _BORDERS[mode], call.run_time)
    fill = to_bytes(value) if isinstance(value, Tensor) else value
    return from_bytes(pad_with(to_bytes(x), widths, fill), x.dtype)


def pad_with(x: Tensor, widths: Sequence[tuple[Size, Size]], value: Tensor | float) -> Tensor:
    """Like `ops.pad`, with a value that the data may decide."""
    if all(width == (0, 0) for width in widths):
        return x
    if not isinstance(value, Tensor):
        return ops.pad(x, widths, value)
    if (given := known.maybe_array(value)) is not None:
        return ops.pad(x, widths, given.item() if given.size else 0)
    is_inside = ops.pad(full(x.shape, True, dtypes.boolean), widths, False)
    return ops.where(is_inside, ops.pad(x, widths), value.reshape(()))


def _widths(
    run_time: RunTime, size: Size, before: Size | Tensor, after: Size | Tensor
) -> tuple[Size, Size]:
    if not isinstance(before, Tensor) and not isinstance(after, Tensor):
        return before, after
    length = run_time.read(as_tensor(before, dtypes.i64) + after + size)
    if isinstance(before, Tensor):
        before = run_time.read(before, length + size, least=-ix.high(size))
    return before, length - size - before


def _pad_from_inside(
    x: Tensor,
    widths: Sequence[tuple[Size, Size]],
    border: Callable[[Size, Size], Size],
    run_time: RunTime,
) -> Tensor:
    """Negative widths crop first, and the border is that of what is left."""
    x = ops.pad(x, [(ix.minimum(before, 0), ix.minimum(after, 0)) for before, after in widths])
    added = [(ix.maximum(before, 0), ix.maximum(after, 0)) for before, after in widths]
    shape = [size + before + after for size, (before, after) in zip(x.shape, added, strict=True)]
    padded = [size for size, width in zip(x.shape, added, strict=True) if width != (0, 0)]
    is_certain = run_time.require_elements(padded, shape, "an empty axis has no border to pad with")
    return ops.reindex(
        x,
        shape,
        lambda at: [
            i if width == (0, 0) else border(i - width[0], size)
            for i, width, size in zip(at, added, x.shape, strict=True)
        ],
        fill=None if is_certain else 0,  # Kernels still run after a check has failed.
    )
