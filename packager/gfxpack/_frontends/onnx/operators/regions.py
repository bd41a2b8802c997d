"""Pools over regions of interest, whose corners the data decides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    along,
    arange,
    ceil,
    clamp,
    equal,
    floor,
    full,
    maximum,
    mean,
    move_axis,
    pick,
    remainder,
    widening,
    with_axis,
)
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.operators.sampling import linear_taps, weighted_corners
from gfxpack._frontends.onnx.registry import NodeCall, check_choice, operator
from gfxpack._frontends.onnx.sizes.fitting import fit
from gfxpack._frontends.onnx.sizes.nesting import iterate
from gfxpack._ir import dtypes, ops
from gfxpack._ir.index import Size
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor

_OFFSETS = {"half_pixel": 0.5, "output_half_pixel": 0}
_MOST_SAMPLES_ALONG_A_BIN = 2**15


@dataclass(frozen=True)
class _Bins:
    """The regions, cut into equal parts along one axis of the image."""

    starts: Tensor
    """`[rois, bins, 1]`"""
    length: Tensor
    """`[rois, 1, 1]`"""

    def at(self, share: Tensor) -> Tensor:
        return self.starts + share * self.length


@operator("RoiAlign", since=16)
@widening
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    call: NodeCall,
) -> Tensor:
    batch_indices = fit(call.run_time, batch_indices, rois.shape[:1])
    check_choice("mode", mode, ("avg", "max"))
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, _OFFSETS)
    offset = _OFFSETS[coordinate_transformation_mode]
    corners = rois * spatial_scale - offset

    def cut(column: int, count: int) -> _Bins:
        start, end = (along(pick(corners, 1, n), 0, 3) for n in (column, column + 2))
        length = (end - start if offset else maximum(end - start, 1)) / count
        return _Bins(start + along(arange(count), 1, 3).cast(x.dtype) * length, length)

    bins = cut(1, output_height), cut(0, output_width)
    if sampling_ratio > 0:
        shares = (arange(sampling_ratio).cast(x.dtype) + 0.5) / sampling_ratio
        return _pool_samples(x, batch_indices, [each.at(shares) for each in bins], mode)
    if mode == "max":
        return _greatest_sample(x, batch_indices, bins, call)
    down, across = map(_pixel_shares, bins, x.shape[2:])
    narrowed = _per_roi(gather(x, batch_indices), across)
    return _per_roi(narrowed.transpose((0, 1, 3, 2)), down).transpose((0, 1, 3, 2))


@operator("RoiAlign")
def roi_align_before_half_pixels(
    x: Tensor, rois: Tensor, batch_indices: Tensor, *, call: NodeCall, **attributes: Any
) -> Tensor:
    attributes.setdefault("coordinate_transformation_mode", "output_half_pixel")
    return roi_align(x, rois, batch_indices, call=call, **attributes)


def _onto_image(position: Tensor, size: Size) -> Tensor:
    """A sample up to a pixel outside the image moves onto its edge. One further out becomes -2."""
    return where((position >= -1) & (position <= size), clamp(position, 0, size - 1), -2)


def _pool_samples(x: Tensor, images: Tensor, positions: Sequence[Tensor], mode: str) -> Tensor:
    """`positions` are `[rois, bins, samples]` for each axis. All their combinations are read."""
    taps = []
    for axis, position in enumerate(positions):
        shape: list[Size] = [position.shape[0], 1, 1, 1, 1, 1]
        shape[2 + axis], shape[4 + axis] = position.shape[1:]
        taps.append(linear_taps(_onto_image(position, x.shape[2 + axis]).reshape(shape)))
    corners = weighted_corners(x, [along(images, 0, 6), along(arange(x.shape[1]), 1, 6)], taps)
    if mode == "max":
        return reduce(maximum, corners).max((4, 5))
    return mean(reduce(Tensor.__add__, corners), (4, 5), keepdims=False)


def _greatest_sample(x: Tensor, images: Tensor, bins: Sequence[_Bins], call: NodeCall) -> Tensor:
    """With about one sample per pixel. The data decides their number, so this is a loop."""
    down, across = (
        clamp(ceil(each.length).cast(dtypes.i32), 0, _MOST_SAMPLES_ALONG_A_BIN) for each in bins
    )
    counts = with_axis(down * across, 1)

    def step(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        width = maximum(across, 1)
        shares = (
            (place.cast(x.dtype) + 0.5) / maximum(count, 1).cast(x.dtype)
            for place, count in ((number / width, down), (remainder(number, width), across))
        )
        sample = _pool_samples(x, images, list(map(_Bins.at, bins, shares)), "max")
        return [where(counts > number, maximum(state[0], sample), state[0])]

    shape = (*images.shape, x.shape[1], *(each.starts.shape[1] for each in bins))
    steps = call.run_time.within(maximum(counts.max(), 0), _MOST_SAMPLES_ALONG_A_BIN**2)
    (maxima,) = iterate(call.run_time, step, [full(shape, -math.inf, x.dtype)], steps, call.outer)
    return where(counts > 0, maxima, 0)


def _pixel_shares(bins: _Bins, size: Size) -> Tensor:
    """Each pixel's share in each bin's mean, `[rois, bins, size]`, at about a sample per pixel.

    The data decides how many samples there are, but they lie over half a pixel apart, so only a
    few reach any one pixel.
    """
    start, length = bins.starts, bins.length
    count = maximum(ceil(length), 1)
    step, pixel = where(length > 0, length / count, 1), arange(size).cast(start.dtype)
    first = maximum(floor((pixel - 1 - start) / step - 0.5), 0)
    first = where(equal(count, 1), 0, first)

    def share(sample: Tensor) -> Tensor:
        position = _onto_image(start + (sample + 0.5) * step, size)
        return where(sample < ceil(length), maximum(1 - absolute(position - pixel), 0), 0)

    return reduce(Tensor.__add__, (share(first + n) for n in range(6))) / count


def _per_roi(x: Tensor, shares: Tensor) -> Tensor:
    """Pools the last axis of `[rois, channels, rows, size]`."""
    rows = x.reshape((x.shape[0], x.shape[1] * x.shape[2], x.shape[3]))
    return ops.contract(rows, shares).reshape((*x.shape[:3], shares.shape[1]))


@operator("MaxRoiPool")
@widening
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Tensor:
    scaled = rois * spatial_scale
    corners = where(scaled < 0, ceil(scaled - 0.5), floor(scaled + 0.5))
    result = gather(x, pick(rois, 1, 0).cast(dtypes.i64))
    for column, count, size in zip((2, 1), pooled_shape, x.shape[2:], strict=True):
        start, end = (along(pick(corners, 1, n), 0, 5) for n in (column, column + 2))
        length = maximum(end - start + 1, 1) / count
        number, pixel = along(arange(count), 3, 5).cast(x.dtype), arange(size).cast(x.dtype)
        first, beyond = start + floor(number * length), start + ceil((number + 1) * length)
        lines = move_axis(result, 2, 3)
        lines = lines.reshape((*lines.shape[:3], 1, size))
        result = where((pixel >= first) & (pixel < beyond), lines, -math.inf).max(-1)
    return where(equal(result, -math.inf), 0, result)
