"""Resampling one axis: where each output lies in the input, and the filters that read it there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    along,
    arange,
    clamp,
    equal,
    floor,
    maximum,
    move_axis,
    pick,
    replaced,
    with_axis,
)
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.sizes import known
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor

RADII = {"nearest": 0, "linear": 1, "cubic": 2}
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_MOST_UNROLLED_TAPS = 4
_TIE = 1e-6  # ONNX Runtime takes a position this near to halfway for a tie.


@dataclass(frozen=True)
class Line:
    """Output `i` of `count` lies at `(slope * i + offset) / denominator`.

    That is an exact fraction of the index, so every tap is a view.
    """

    count: Size
    slope: Size
    offset: Size
    denominator: Size

    def rounded(self, rounding: str) -> Line:
        """Positions whose whole parts are the nearest elements."""
        unit = self.denominator
        nudge = {
            "floor": 0,
            "ceil": unit - 1,
            "round_prefer_floor": (unit - 1) // 2,
            "round_prefer_ceil": unit // 2,
        }[rounding]
        return Line(self.count, self.slope, self.offset + nudge, unit)

    def neighbours(self, x: Tensor, axis: int, first: Size, count: Size) -> Tensor:
        """Along a new last axis, `count` elements, from `first` after the one below a position."""

        def source(at: Sequence[Size]) -> Sequence[Size]:
            position = self._numerator(at[axis]) // self.denominator + first + at[-1]
            return replaced(at[:-1], axis, ix.minimum(ix.maximum(position, 0), x.shape[axis] - 1))

        return ops.reindex(x, (*replaced(x.shape, axis, self.count), count), source)

    def whole_parts(self) -> Tensor:
        return ops.iota([self.count], lambda at: self._numerator(at[0]) // self.denominator)

    def fractions(self, dtype: DType) -> Tensor:
        rests = ops.iota([self.count], lambda at: self._numerator(at[0]) % self.denominator)
        return rests.cast(dtype) / self.denominator

    def is_inside(self, size: Size) -> Tensor:
        numerators = ops.iota([self.count], lambda at: self._numerator(at[0]))
        return (numerators >= 0) & (numerators <= (size - 1) * self.denominator)

    def rounds_like(self, points: Points, rounding: str) -> bool:
        """Whether both are known to have the same nearest elements."""
        same = known.maybe_array(
            equal(*(x.rounded(rounding).whole_parts() for x in (self, points)))
        )
        return same is not None and bool(same.all())

    def _numerator(self, i: Size) -> Size:
        return self.slope * i + self.offset


@dataclass(frozen=True)
class Points:
    """Positions that only the run knows, so every tap is a gather. The methods are `Line`'s."""

    positions: Tensor

    def rounded(self, rounding: str) -> Points:
        below = floor(self.positions)
        past_half = self.positions - below - 0.5
        is_above = {
            "floor": None,
            "ceil": self.positions > below,
            "round_prefer_floor": past_half > _TIE,
            "round_prefer_ceil": past_half >= -_TIE,
        }[rounding]
        return Points(below + is_above.cast(below.dtype) if is_above else below)

    def neighbours(self, x: Tensor, axis: int, first: Size, count: Size) -> Tensor:
        positions = with_axis(self.whole_parts(), 1) + arange(count) + first
        taps = gather(x, clamp(positions, 0, x.shape[axis] - 1), axis=axis)
        return move_axis(taps, axis + 1, -1)

    def whole_parts(self) -> Tensor:
        return floor(self.positions).cast(dtypes.i64)

    def fractions(self, dtype: DType) -> Tensor:
        return (self.positions - floor(self.positions)).cast(dtype)

    def is_inside(self, size: Size) -> Tensor:
        return (self.positions >= 0) & (self.positions <= size - 1)


def nearest(x: Tensor, axis: int, places: Line | Points, rounding: str) -> Tensor:
    return pick(places.rounded(rounding).neighbours(x, axis, 0, 1), -1, 0)


@dataclass(frozen=True)
class Filter:
    """A weighted sum of the neighbours. To antialias, it is stretched by the scalar `stretch`."""

    mode: str
    cubic_coefficient: float
    excludes_outside: bool
    radius: Size
    stretch: Tensor | None = None

    def read(self, x: Tensor, axis: int, places: Line | Points) -> Tensor:
        count = 2 * self.radius
        weights = self._weights(places, x.shape[axis], x.dtype)
        weights = weights.reshape((weights.shape[0], *[1] * (x.rank - axis - 1), count))
        taps = places.neighbours(x, axis, 1 - self.radius, count)
        if not isinstance(count, int) or count > _MOST_UNROLLED_TAPS:
            return (taps * weights).sum(-1)
        first, *rest = (pick(taps, -1, tap) * pick(weights, -1, tap) for tap in range(count))
        return sum(rest, first)

    def _weights(self, places: Line | Points, size: Size, dtype: DType) -> Tensor:
        offsets = along(arange(2 * self.radius) + (1 - self.radius), 1, 2)
        distances = offsets.cast(dtype) - with_axis(places.fractions(dtype), 1)
        if self.stretch:
            distances = distances / self.stretch.cast(dtype)
        if self.mode == "cubic":
            weights = cubic(distances, self.cubic_coefficient)
        else:
            weights = maximum(1 - absolute(distances), 0)
        if self.excludes_outside:
            positions = with_axis(places.whole_parts(), 1) + offsets
            weights = where((positions >= 0) & (positions < size), weights, 0)
        if self.excludes_outside or self.stretch:
            weights = weights / weights.sum(1, keepdims=True)
        return weights


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' weight for a tap at that distance."""
    d = absolute(distance)
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return where(d <= 1, inner, where(d < 2, outer, 0))
