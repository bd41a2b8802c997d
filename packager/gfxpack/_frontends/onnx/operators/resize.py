"""Resize: its sizes, and where its coordinate modes put each output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.formulas import (
    along,
    arange,
    as_float,
    clamp,
    distinct_axes,
    pick,
    rounded,
    widen,
)
from gfxpack._frontends.onnx.operators.resampling import RADII, ROUNDINGS, Filter, Line, Points
from gfxpack._frontends.onnx.registry import check_choice, operator
from gfxpack._frontends.onnx.sizes import known
from gfxpack._frontends.onnx.sizes.known import Floats
from gfxpack._frontends.onnx.sizes.run_time import Extents
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor, constant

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

    def shrinkage(self) -> Fraction:
        up, down = known.fixed(self.up, self.down)
        return max(Fraction(down, up), Fraction(1))


@operator("Resize", since=11)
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
    check_choice("mode", mode, RADII)
    check_choice("nearest_mode", nearest_mode, ROUNDINGS)
    check_choice("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    numbers = distinct_axes(axes or range(x.rank), x.rank)
    if len(sizes or scales) != len(numbers):
        raise Error(f"it needs a scale or a size for each of {len(numbers)} axes")
    if sizes:
        resized = _axes_by_size(x, numbers, sizes, keep_aspect_ratio_policy)
    else:
        resized = [_axis_by_scale(x, *pair) for pair in zip(numbers, scales, strict=True)]
    is_crop = transformation == "tf_crop_and_resize"
    places = _crops(resized, roi) if is_crop else [_line(axis, transformation) for axis in resized]

    result = x if mode == "nearest" else widen(as_float(x))
    for axis, place in zip(resized, places, strict=True):
        if _changes_nothing(axis, place):
            continue
        if mode == "nearest":
            result = place.nearest(result, axis.number, nearest_mode)
        else:
            stretch = axis.shrinkage() if antialias else Fraction(1)
            weighted = Filter(mode, cubic_coeff_a, bool(exclude_outside), stretch)
            result = weighted.read(result, axis.number, place)
    for axis, place in zip(resized, places, strict=True) if is_crop else ():
        is_inside = along(place.is_inside(axis.old), axis.number, x.rank)
        result = where(is_inside, result, extrapolation_value)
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


def _line(axis: _Axis, transformation: str) -> Line:
    old, new, up, down = axis.old, axis.new, axis.up, axis.down
    match transformation:
        case "asymmetric":
            return Line(new, down, 0, up)
        case "align_corners" if old != new:
            return Line(new, old - 1, 0, ix.maximum(new - 1, 1))
        case "align_corners":
            return Line(new, 1, 0, 1)
        case "tf_half_pixel_for_nn":
            return Line(new, 2 * down, down, 2 * up)
        case "half_pixel_symmetric":
            return Line(new, 2 * down, up * (old - 1) - down * (new - 1), 2 * up)
        case "pytorch_half_pixel":  # A lone output samples at 0.
            return Line(new, 2 * down, (down - up) * ix.minimum(new - 1, 1), 2 * up)
    return Line(new, 2 * down, down - up, 2 * up)


def _changes_nothing(axis: _Axis, place: Line | Points) -> bool:
    return isinstance(place, Line) and place == Line(axis.old, place.slope, 0, place.slope)


def _crops(resized: Sequence[_Axis], roi: Tensor | None) -> list[Line | Points]:
    """`roi` holds where each axis starts and then where each ends, as shares of its length."""
    count = len(resized)
    roi = roi if roi and roi.size else constant(np.repeat([0, 1], count), dtypes.f32)
    if roi.shape != (2 * count,):
        raise Error(f"its roi needs a start and an end for each of {count} axes")
    ends = known.maybe_array(roi)
    return [
        _known_crop(axis, *ends[n::count].tolist())
        if ends is not None and isinstance(axis.new, int)
        else _varying_crop(axis, widen(pick(roi, 0, n)), widen(pick(roi, 0, n + count)))
        for n, axis in enumerate(resized)
    ]


def _known_crop(axis: _Axis, start: float, end: float) -> Line:
    first, last = _fraction(start), _fraction(end)
    (new,) = known.fixed(axis.new)
    slope, offset = ((last - first) / (new - 1), first) if new > 1 else (0, (first + last) / 2)
    common, span = slope.denominator * offset.denominator, axis.old - 1
    return Line(new, int(slope * common) * span, int(offset * common) * span, common)


def _varying_crop(axis: _Axis, start: Tensor, end: Tensor) -> Points:
    # Both ends are weighted, so that rounding cannot carry the last output past an `end` of 1.
    after, before = arange(axis.new), axis.new - 1 - arange(axis.new)
    to_start, to_end = (where(after + before > 0, n, 1).cast(start.dtype) for n in (before, after))
    return Points((start * to_start + end * to_end) * (axis.old - 1) / (to_start + to_end))
