"""Reading an image between its pixels, as a weighted sum of the pixels around."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

from gfxpack._frontends.onnx.operators.formulas import (
    floor,
)
from gfxpack._ir import dtypes, ops
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor

Tap = tuple[Tensor, Tensor]
"""A whole position along one axis, still as a float, and its weight."""


def linear_taps(position: Tensor) -> list[Tap]:
    left = floor(position)
    return [(left, 1 - (position - left)), (left + 1, position - left)]


def weighted_corners(
    x: Tensor, leading: Sequence[Tensor], taps: Sequence[list[Tap]]
) -> list[Tensor]:
    """One term for each choice of a tap along every spatial axis. Zero lies outside the image."""
    terms = []
    for corner in itertools.product(*taps):
        indices, flags = [], []
        for (position, _), size in zip(corner, x.shape[len(leading) :], strict=True):
            flags.append((position >= 0) & (position < size))
            indices.append(where(flags[-1], position, 0).cast(dtypes.i32))
        weight = reduce(Tensor.__mul__, (weight for _, weight in corner))
        value = ops.gather(x, [*leading, *indices])
        terms.append(where(reduce(Tensor.__and__, flags), value, 0) * weight)
    return terms
