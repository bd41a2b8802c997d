"""Pools, in any number of dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    equal,
    full,
    is_nan,
    mean,
    remainder,
    sqrt,
    widening,
)
from gfxpack._frontends.onnx.operators.windowing import Window
from gfxpack._frontends.onnx.registry import NodeCall, UnsupportedError, operator
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.indexmap import ravel
from gfxpack._ir.tensor import Tensor, apply


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    call: NodeCall,
) -> Tensor | tuple[Tensor, Tensor]:
    window = Window.of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = window.overhanging(x.shape[2:], ceil_mode)
    taps = window.over(x, dtypes.extremes(x.dtype)[0])
    maxima = taps.max(window.tap_axes)
    if call.output_count == 1:
        return maxima
    # Not an argmax, which could choose padding that ties with the least value of the type.
    beyond = ix.high(x.size)
    positions = window.over(ops.iota(x.shape, lambda at: ravel(at, x.shape)), beyond)
    is_max = equal(taps, maxima.reshape((*maxima.shape, *[1] * len(kernel_shape)))) | is_nan(taps)
    first = ops.where(is_max, positions, beyond).reduce("min", window.tap_axes)
    return maxima, _column_major(first, x) if storage_order else first


def _column_major(position: Tensor, x: Tensor) -> Tensor:
    """A row-major position in `x` as one in which the first spatial axis moves fastest."""
    spatial = x.shape[2:]
    result = position - remainder(position, ix.product(spatial))
    for axis, size in enumerate(spatial):
        coordinate = remainder(position / ix.product(spatial[axis + 1 :]), size)
        result += coordinate * ix.product(spatial[:axis])
    return result


@operator("AveragePool", limits="A dilated window that counts padding cannot overhang it.")
@widening
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    spatial = x.shape[2:]
    padded = Window.of(spatial, kernel_shape, strides, dilations, pads, auto_pad)
    window = padded.overhanging(spatial, ceil_mode)
    total = window.over(x).sum(window.tap_axes)
    if count_include_pad:  # The padding counts, but not the cells of an overhang.
        spatial = tuple(size + sum(pad) for size, pad in zip(spatial, padded.pads, strict=True))
        overhangs = (new[1] - old[1] for new, old in zip(window.pads, padded.pads, strict=True))
        window = replace(window, pads=[(0, overhang) for overhang in overhangs])
        if ceil_mode:
            _refuse_disputed_divisor(window)
    if all(ix.high(width) <= 0 for pad in window.pads for width in pad):
        return total / ix.product(kernel_shape)
    return total / window.over(full(spatial, 1, x.dtype)).sum(window.tap_axes)


def _refuse_disputed_divisor(overhanging: Window) -> None:
    """onnx counts an overhang, and ONNX Runtime does not.

    PyTorch, which the specification cites, sides with ONNX Runtime but has no dilations.
    """
    axes = zip(overhanging.dilations, overhanging.pads, strict=True)
    if any(dilation > 1 and ix.high(overhang) > 0 for dilation, (_, overhang) in axes):
        raise UnsupportedError(
            "with count_include_pad and a dilated window that overhangs, for which onnx and "
            "ONNX Runtime use different divisors; use pads in place of ceil_mode"
        )


@operator("LpPool")
@widening
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: int = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = Window.of(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    window = window.overhanging(x.shape[2:], ceil_mode)
    return _norm(window.over(x), p, window.tap_axes, keepdims=False)


@operator("GlobalAveragePool")
@widening
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.rank), keepdims=True)


@operator("GlobalLpPool")
@widening
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, p, range(2, x.rank), keepdims=True)


def _norm(x: Tensor, p: int, axes: Sequence[int], keepdims: bool) -> Tensor:
    if p == 2:
        return sqrt((x * x).sum(axes, keepdims))
    return apply("pow", apply("pow", absolute(x), p).sum(axes, keepdims), 1 / p)
