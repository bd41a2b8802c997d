"""Resampling one axis: where each output lies in the input, and the filters that read it there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    along,
    arange,
    ceil,
    clamp,
    floor,
    maximum,
    move_axis,
    pick,
    replaced,
    with_axis,
)
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor

RADII = {"nearest": 0, "linear": 1, "cubic": 2}
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_MOST_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class Line:
    """Output `i` of `count` lies at `(slope * i + offset) / denominator`.

    That is an exact fraction of the index, so every tap is a view.
    """

    count: Size
    slope: Size
    offset: Size
    denominator: Size

    def nearest(self, x: Tensor, axis: int, rounding: str) -> Tensor:
        unit = self.denominator
        nudge = {
            "floor": 0,
            "ceil": unit - 1,
            "round_prefer_floor": (unit - 1) // 2,
            "round_prefer_ceil": unit // 2,
        }[rounding]
        nudged = Line(self.count, self.slope, self.offset + nudge, unit)
        return pick(nudged.neighbours(x, axis, range(1)), -1, 0)

    def neighbours(self, x: Tensor, axis: int, steps: range) -> Tensor:
        """Along a new last axis, the elements at these steps from the one below each position."""

        def source(at: Sequence[Size]) -> Sequence[Size]:
            position = self._numerator(at[axis]) // self.denominator + steps.start + at[-1]
            return replaced(at[:-1], axis, ix.minimum(ix.maximum(position, 0), x.shape[axis] - 1))

        return ops.reindex(x, (*replaced(x.shape, axis, self.count), len(steps)), source)

    def whole_parts(self) -> Tensor:
        return ops.iota([self.count], lambda at: self._numerator(at[0]) // self.denominator)

    def fractions(self, dtype: DType) -> Tensor:
        rests = ops.iota([self.count], lambda at: self._numerator(at[0]) % self.denominator)
        return rests.cast(dtype) / self.denominator

    def is_inside(self, size: Size) -> Tensor:
        numerators = ops.iota([self.count], lambda at: self._numerator(at[0]))
        return (numerators >= 0) & (numerators <= (size - 1) * self.denominator)

    def _numerator(self, i: Size) -> Size:
        return self.slope * i + self.offset


@dataclass(frozen=True)
class Points:
    """Positions that only the run knows, so every tap is a gather. The methods are `Line`'s."""

    positions: Tensor

    def nearest(self, x: Tensor, axis: int, rounding: str) -> Tensor:
        at = self.positions
        whole = {
            "floor": floor(at),
            "ceil": ceil(at),
            "round_prefer_floor": ceil(at - 0.5),
            "round_prefer_ceil": floor(at + 0.5),
        }[rounding]
        return pick(Points(whole).neighbours(x, axis, range(1)), -1, 0)

    def neighbours(self, x: Tensor, axis: int, steps: range) -> Tensor:
        positions = with_axis(self.whole_parts(), 1) + arange(len(steps)) + steps.start
        taps = gather(x, clamp(positions, 0, x.shape[axis] - 1), axis=axis)
        return move_axis(taps, axis + 1, -1)

    def whole_parts(self) -> Tensor:
        return floor(self.positions).cast(dtypes.i64)

    def fractions(self, dtype: DType) -> Tensor:
        return (self.positions - floor(self.positions)).cast(dtype)

    def is_inside(self, size: Size) -> Tensor:
        return (self.positions >= 0) & (self.positions <= size - 1)


@dataclass(frozen=True)
class Filter:
    """A weighted sum of the neighbours. To antialias, it is stretched by `stretch`."""

    mode: str
    cubic_coefficient: float
    excludes_outside: bool
    stretch: Fraction

    def read(self, x: Tensor, axis: int, places: Line | Points) -> Tensor:
        radius = -(-RADII[self.mode] * self.stretch // 1)
        steps = range(1 - radius, 1 + radius)
        weights = self._weights(places, steps, x.shape[axis], x.dtype)
        weights = weights.reshape((weights.shape[0], *[1] * (x.rank - axis - 1), len(steps)))
        taps = places.neighbours(x, axis, steps)
        if len(steps) > _MOST_UNROLLED_TAPS:
            return (taps * weights).sum(-1)
        first, *rest = (pick(taps, -1, tap) * pick(weights, -1, tap) for tap in range(len(steps)))
        return sum(rest, first)

    def _weights(self, places: Line | Points, steps: range, size: Size, dtype: DType) -> Tensor:
        offsets = along(arange(len(steps)) + steps.start, 1, 2)
        distances = offsets.cast(dtype) - with_axis(places.fractions(dtype), 1)
        distances = distances * float(1 / self.stretch)
        if self.mode == "cubic":
            weights = cubic(distances, self.cubic_coefficient)
        else:
            weights = maximum(1 - absolute(distances), 0)
        if self.excludes_outside:
            positions = with_axis(places.whole_parts(), 1) + offsets
            weights = where((positions >= 0) & (positions < size), weights, 0)
        if self.excludes_outside or self.stretch > 1:
            weights = weights / weights.sum(1, keepdims=True)
        return weights


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' weight for a tap at that distance."""
    d = absolute(distance)
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return where(d <= 1, inner, where(d < 2, outer, 0))
