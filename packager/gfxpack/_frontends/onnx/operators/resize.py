"""Resize. Source positions are exact fractions of the index, so every tap is a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gfxpack._errors import Error
from gfxpack._frontends.onnx import known
from gfxpack._frontends.onnx.known import Floats
from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    along,
    as_float,
    clamp,
    distinct_axes,
    maximum,
    pick,
    replaced,
    rounded,
    widen,
)
from gfxpack._frontends.onnx.registry import UnsupportedError, check_choice, operator
from gfxpack._frontends.onnx.run_time import Extents
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor

_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_MOST_UNROLLED_TAPS = 4
_TRANSFORMATIONS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `old` to `new` elements, at a scale of `up / down`."""

    number: int
    old: Size
    new: Size
    up: Size
    down: Size


@dataclass(frozen=True)
class _Line:
    """Output `i` samples the input at `(slope * i + offset) / denominator`."""

    slope: Size
    offset: Size
    denominator: Size

    def numerator(self, i: Size) -> Size:
        return self.slope * i + self.offset


@operator("Resize", since=11, limits="So is `roi`.")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Floats = (),
    sizes: Extents = (),
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation = coordinate_transformation_mode
    check_choice("mode", mode, _RADII)
    check_choice("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    numbers = distinct_axes(axes or range(x.rank), x.rank)
    if len(sizes or scales) != len(numbers):
        raise Error(f"it needs a scale or a size for each of {len(numbers)} axes")
    if sizes:
        resized = _axes_by_size(x, numbers, sizes, keep_aspect_ratio_policy)
    else:
        resized = [_axis_by_scale(x, *pair) for pair in zip(numbers, scales, strict=True)]
    is_crop = transformation == "tf_crop_and_resize"
    if is_crop:
        region = known.maybe_array(roi) if roi else np.repeat([0, 1], len(numbers))
        if region is None:
            raise UnsupportedError("with a roi that varies; fix that with --constant NAME=VALUE")
        ends = region.tolist()
        lines = [_crop_line(axis, *ends[n :: len(numbers)]) for n, axis in enumerate(resized)]
    else:
        lines = [_line(axis, transformation) for axis in resized]

    result = x if mode == "nearest" else widen(as_float(x))
    for axis, line in zip(resized, lines, strict=True):
        if axis.new == axis.old and (line.slope, line.offset) == (line.denominator, 0):
            continue
        if mode == "nearest":
            result = _nearest(result, axis, line, nearest_mode)
        else:
            result = _filter(result, axis, line, mode, cubic_coeff_a, antialias, exclude_outside)
    for axis, line in zip(resized, lines, strict=True) if is_crop else ():
        result = where(
            along(_is_inside(axis, line), axis.number, x.rank), result, extrapolation_value
        )
    if result.dtype != x.dtype and not dtypes.is_float(x.dtype):
        result = clamp(rounded(result), *dtypes.extremes(x.dtype))
    return result.cast(x.dtype)


@operator("Resize")
@operator("Upsample")
def upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    for axis, scale in zip(range(x.rank), scales, strict=True):
        x = resize(
            x,
            scales=[scale],
            axes=[axis],
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode="ceil" if scale < 1 else "floor",
        )
    return x


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' weight for a tap at that distance."""
    d = absolute(distance)
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return where(d <= 1, inner, where(d < 2, outer, 0))


def _fraction(number: float) -> Fraction:
    """A simple fraction that rounds to this fp32 number: 0.7 stands for seven tenths."""
    candidates = (Fraction(number).limit_denominator(10**digits) for digits in range(1, 10))
    return next((c for c in candidates if np.float32(c) == np.float32(number)), Fraction(number))


def _axis_by_scale(x: Tensor, number: int, scale: float) -> _Axis:
    if not scale > 0:
        raise Error(f"a scale of {scale} is not positive")
    up, down = _fraction(scale).as_integer_ratio()
    return _Axis(number, x.shape[number], x.shape[number] * up // down, up, down)


def _axes_by_size(
    x: Tensor, numbers: Sequence[int], sizes: Sequence[Size], policy: str
) -> list[_Axis]:
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    old = [x.shape[number] for number in numbers]
    if policy == "stretch":
        triples = zip(numbers, old, sizes, strict=True)
        return [_Axis(number, a, b, *_in_lowest_terms(b, a)) for number, a, b in triples]
    ratios = map(Fraction, known.fixed(*sizes), known.fixed(*old))
    up, down = (min(ratios) if policy == "not_larger" else max(ratios)).as_integer_ratio()
    return [
        _Axis(number, size, (2 * size * up + down) // (2 * down), up, down)
        for number, size in zip(numbers, old, strict=True)
    ]


def _in_lowest_terms(up: Size, down: Size) -> tuple[Size, Size]:
    if up == 0 or down == 0:
        if up != 0:
            raise Error("an empty axis cannot be stretched")
        return 1, 1
    if isinstance(up, int) and isinstance(down, int):
        return Fraction(up, down).as_integer_ratio()
    whole, rest = ix.split(up, down)
    return (whole, 1) if rest == 0 else (up, down)


def _line(axis: _Axis, transformation: str) -> _Line:
    up, down = axis.up, axis.down
    match transformation:
        case "asymmetric":
            return _Line(down, 0, up)
        case "align_corners" if axis.old != axis.new:
            return _Line(axis.old - 1, 0, ix.maximum(axis.new - 1, 1))
        case "align_corners":
            return _Line(1, 0, 1)
        case "tf_half_pixel_for_nn":
            return _Line(2 * down, down, 2 * up)
        case "half_pixel_symmetric":
            return _Line(2 * down, up * (axis.old - 1) - down * (axis.new - 1), 2 * up)
        case "pytorch_half_pixel":  # A lone output samples at 0.
            return _Line(2 * down, (down - up) * ix.minimum(axis.new - 1, 1), 2 * up)
    return _Line(2 * down, down - up, 2 * up)


def _crop_line(axis: _Axis, start: float, end: float) -> _Line:
    first, last = _fraction(start), _fraction(end)
    (new,) = known.fixed(axis.new)
    slope, offset = ((last - first) / (new - 1), first) if new > 1 else (0, (first + last) / 2)
    common = slope.denominator * offset.denominator
    return _Line(
        int(slope * common) * (axis.old - 1), int(offset * common) * (axis.old - 1), common
    )


def _is_inside(axis: _Axis, line: _Line) -> Tensor:
    numerators = ops.iota([axis.new], lambda at: line.numerator(at[0]))
    return (numerators >= 0) & (numerators <= (axis.old - 1) * line.denominator)


def _clamped(position: Size, axis: _Axis) -> Size:
    return ix.minimum(ix.maximum(position, 0), axis.old - 1)


def _nearest(x: Tensor, axis: _Axis, line: _Line, rounding: str) -> Tensor:
    unit = line.denominator
    nudges = {
        "floor": 0,
        "ceil": unit - 1,
        "round_prefer_floor": (unit - 1) // 2,
        "round_prefer_ceil": unit // 2,
    }
    check_choice("nearest_mode", rounding, nudges)

    def source(at: Sequence[Size]) -> Sequence[Size]:
        position = (line.numerator(at[axis.number]) + nudges[rounding]) // unit
        return replaced(at, axis.number, _clamped(position, axis))

    return ops.reindex(x, replaced(x.shape, axis.number, axis.new), source)


def _filter(
    x: Tensor, axis: _Axis, line: _Line, mode: str, a: float, antialias: int, exclude_outside: int
) -> Tensor:
    """A weighted sum of the neighbours. Antialiasing stretches the filter when shrinking."""
    up, down = known.fixed(axis.up, axis.down) if antialias else (1, 1)
    up = min(up, down)
    radius = -(-_RADII[mode] * down // up)
    unit, table = line.denominator, (axis.new, 2 * radius)

    def neighbour(i: Size, tap: Size) -> Size:
        return line.numerator(i) // unit + tap + 1 - radius

    gaps = ops.iota(table, lambda at: (at[1] + 1 - radius) * unit - line.numerator(at[0]) % unit)
    distances = gaps.cast(x.dtype) * up / (unit * down)
    weights = cubic(distances, a) if mode == "cubic" else maximum(1 - absolute(distances), 0)
    if exclude_outside:
        positions = ops.iota(table, lambda at: neighbour(*at))
        weights = where((positions >= 0) & (positions < axis.old), weights, 0)
    if exclude_outside or up < down:
        weights = weights / weights.sum(1, keepdims=True)
    weights = weights.reshape((axis.new, *[1] * (x.rank - axis.number - 1), 2 * radius))

    def source(at: Sequence[Size]) -> Sequence[Size]:
        return replaced(at[:-1], axis.number, _clamped(neighbour(at[axis.number], at[-1]), axis))

    taps = ops.reindex(x, (*replaced(x.shape, axis.number, axis.new), 2 * radius), source)
    if 2 * radius > _MOST_UNROLLED_TAPS:
        return (taps * weights).sum(-1)
    first, *rest = (pick(taps, -1, tap) * pick(weights, -1, tap) for tap in range(2 * radius))
    return sum(rest, first)
