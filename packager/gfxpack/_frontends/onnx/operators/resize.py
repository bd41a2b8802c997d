"""Resize: its sizes, and where its coordinate modes put each output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

import numpy as np

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.formulas import (
    along,
    arange,
    as_float,
    ceil,
    clamp,
    distinct_axes,
    floor,
    maximum,
    minimum,
    pick,
    rounded,
    widen,
)
from gfxpack._frontends.onnx.operators.resampling import (
    RADII,
    ROUNDINGS,
    Filter,
    Line,
    Points,
    nearest,
)
from gfxpack._frontends.onnx.registry import NodeCall, check_choice, operator
from gfxpack._frontends.onnx.sizes import known
from gfxpack._frontends.onnx.sizes.run_time import Extents, RunTime
from gfxpack._frontends.onnx.sizes.symbolic import differ
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor, as_tensor, constant

_TRANSFORMATIONS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)
_FINEST_SCALE = 256


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `old` to `new` elements, at a `scale` that is an fp32 scalar."""

    number: int
    old: Size
    new: Size
    scale: Tensor
    ratio: tuple[Size, Size] | None = None
    """The scale as a numerator and a denominator, if the algebra can hold it."""


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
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
    call: NodeCall,
) -> Tensor:
    transformation = coordinate_transformation_mode
    check_choice("mode", mode, RADII)
    check_choice("nearest_mode", nearest_mode, ROUNDINGS)
    check_choice("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    numbers = distinct_axes(axes or range(x.rank), x.rank)
    if (len(sizes) if sizes or not scales else scales.size) != len(numbers):
        raise Error(f"it needs a scale or a size for each of {len(numbers)} axes")
    if scales and not sizes:
        resized = _axes_by_scale(call.run_time, x, numbers, scales)
    else:
        resized = _axes_by_size(call.run_time, x, numbers, sizes, keep_aspect_ratio_policy)
    if antialias:  # ONNX Runtime then copies each axis whose size does not change.
        resized = [_copied_if_unchanged([axis])[0] for axis in resized]
    is_crop = transformation == "tf_crop_and_resize"
    if is_crop:
        places = _crops(resized, roi)
    else:
        rounding = nearest_mode if mode == "nearest" else None
        places = [_places(axis, transformation, rounding) for axis in resized]

    result = x if mode == "nearest" else widen(as_float(x))
    for axis, place in zip(resized, places, strict=True):
        if _changes_nothing(axis, place):
            continue
        if mode == "nearest":
            result = nearest(result, axis.number, place, nearest_mode)
        else:
            weighted = Filter(mode, cubic_coeff_a, bool(exclude_outside), RADII[mode])
            if antialias:
                weighted = _antialiased(call.run_time, weighted, axis)
            result = weighted.read(result, axis.number, place)
    for axis, place in zip(resized, places, strict=True) if is_crop else ():
        is_inside = along(place.is_inside(axis.old), axis.number, x.rank)
        result = where(is_inside, result, extrapolation_value)
    if result.dtype != x.dtype and not dtypes.is_float(x.dtype):
        result = clamp(rounded(result), *dtypes.extremes(x.dtype))
    return result.cast(x.dtype)


@operator("Resize")
@operator("Upsample")
def upsample(
    x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest", call: NodeCall
) -> Tensor:
    scales = scales if isinstance(scales, Tensor) else constant(scales, dtypes.f32)
    if mode != "nearest":
        return resize(
            x,
            scales=scales,
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            call=call,
        )
    if scales.size != x.rank:
        raise Error(f"it needs a scale for each of {x.rank} axes")
    for axis in _axes_by_scale(call.run_time, x, range(x.rank), scales):
        shrinks = known.maybe_int(axis.scale < 1)
        rounding = "ceil" if shrinks else "floor"
        place = _places(axis, "asymmetric", rounding)
        if shrinks is None:
            at = _points(axis, "asymmetric").positions
            place = Points(where(axis.scale < 1, ceil(at), at))
        x = nearest(x, axis.number, place, rounding)
    return x


def _real(size: Size) -> Tensor:
    return as_tensor(size, dtypes.f32)


def _axes_by_scale(
    run_time: RunTime, x: Tensor, numbers: Sequence[int], scales: Tensor
) -> list[_Axis]:
    """A new size is the whole part of a product in fp32, as in ONNX Runtime."""
    scales = scales.reshape([len(numbers)]).cast(dtypes.f32)
    resized = []
    for number, scale in zip(numbers, run_time.scalars(scales), strict=True):
        old, ratio = x.shape[number], None
        if (given := known.maybe_array(scale)) is None:
            run_time.require(scale > 0, "a scale is not positive")
        elif not 0 < given < np.inf:
            raise Error(f"a scale of {given} is not positive and finite")
        elif (exact := Fraction(float(given))).denominator <= _FINEST_SCALE:
            ratio = exact.as_integer_ratio()
        is_whole = ratio is not None and ratio[1] == 1
        new = old * ratio[0] if ratio and is_whole else run_time.read(_real(old) * scale)
        resized.append(_Axis(number, old, new, scale, ratio))
    return _copied_if_unchanged(resized)


def _copied_if_unchanged(resized: list[_Axis]) -> list[_Axis]:
    """ONNX Runtime takes scales that change no size, such as 1.05 on 10 elements, for ones."""
    changes = reduce(ix.maximum, [0, *(differ(axis.old, axis.new) for axis in resized)])

    def settled(axis: _Axis) -> _Axis:
        if changes == 0:
            return replace(axis, scale=_real(1), ratio=(1, 1))
        is_by_size = axis.ratio == _in_lowest_terms(axis.new, axis.old) if axis.old != 0 else True
        if changes == 1 or is_by_size or known.maybe_int((axis.scale <= 1) | (axis.scale >= 1.5)):
            return axis  # Such a scale changes every size that has two elements to mix.
        scale = where(as_tensor(changes, dtypes.i64) > 0, axis.scale, 1)
        return replace(axis, scale=scale, ratio=None)

    return list(map(settled, resized))


def _axes_by_size(
    run_time: RunTime, x: Tensor, numbers: Sequence[int], sizes: Sequence[Size], policy: str
) -> list[_Axis]:
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    pairs = zip((x.shape[number] for number in numbers), sizes, strict=True)
    resized = [
        _Axis(number, old, new, _real(new) / _real(ix.maximum(old, 1)), _in_lowest_terms(new, old))
        for number, (old, new) in zip(numbers, pairs, strict=True)
    ]
    if policy == "stretch":
        return resized
    scale = reduce(minimum if policy == "not_larger" else maximum, (x.scale for x in resized))

    def kept(axis: _Axis) -> _Axis:
        new = run_time.read(floor((_real(axis.old) * scale).cast(dtypes.f64) + 0.5))
        return _Axis(axis.number, axis.old, new, scale)

    return _copied_if_unchanged(list(map(kept, resized)))


def _antialiased(run_time: RunTime, plain: Filter, axis: _Axis) -> Filter:
    """The filter, widened by as much as the axis shrinks."""
    if known.maybe_int(axis.scale >= 1):
        return plain
    stretch = maximum(1 / axis.scale, 1)
    if axis.ratio:
        up, down = axis.ratio
        radius = ix.ceil_div(plain.radius * down, ix.maximum(up, 1))
    else:  # An axis that shrinks by more than its length has no output.
        most = plain.radius * 2 * ix.high(axis.old)
        radius = run_time.within(minimum(ceil(stretch * plain.radius), most), most)
    return replace(plain, radius=ix.maximum(radius, plain.radius), stretch=stretch)


def _in_lowest_terms(up: Size, down: Size) -> tuple[Size, Size]:
    if up == 0 or down == 0:
        if up != 0:
            raise Error("an empty axis cannot be stretched")
        return 1, 1
    if isinstance(up, int) and isinstance(down, int):
        return Fraction(up, down).as_integer_ratio()
    whole, rest = ix.split(up, down)
    return (whole, 1) if rest == 0 else (up, down)


def _places(axis: _Axis, transformation: str, rounding: str | None) -> Line | Points:
    """An exact line where that will do. Rounding in fp32 can change which element is nearest."""
    if transformation == "align_corners":
        return _line(axis, transformation, 1, 1)
    points = _points(axis, transformation)
    if axis.ratio is None:
        return points
    up, down = axis.ratio
    line = _line(axis, transformation, up, down)
    is_exact = isinstance(up, int) and isinstance(down, int) and down.bit_count() == 1
    return line if is_exact or not rounding or line.rounds_like(points, rounding) else points


def _points(axis: _Axis, transformation: str) -> Points:
    at, old, new = arange(axis.new).cast(dtypes.f32), _real(axis.old), _real(axis.new)
    centres = (at + 0.5) / axis.scale
    match transformation:
        case "asymmetric":
            return Points(at / axis.scale)
        case "tf_half_pixel_for_nn":
            return Points(centres)
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - new / (axis.scale * old))
            wide = [x.cast(dtypes.f64) for x in (offset, at, axis.scale)]
            return Points((wide[0] + (wide[1] + 0.5) / wide[2] - 0.5).cast(dtypes.f32))
        case "pytorch_half_pixel":
            return Points(where(new > 1, centres - 0.5, 0))
    return Points(centres - 0.5)


def _line(axis: _Axis, transformation: str, up: Size, down: Size) -> Line:
    old, new = axis.old, axis.new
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


def _fraction(number: float) -> Fraction:
    """A simple fraction that rounds to this fp32 number: 0.7 stands for seven tenths."""
    candidates = (Fraction(number).limit_denominator(10**digits) for digits in range(1, 10))
    return next((c for c in candidates if np.float32(c) == np.float32(number)), Fraction(number))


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
