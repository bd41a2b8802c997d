"""The guard for products that are first added in fp16, on GPUs with no dot product.

Short runs keep the rounding error independent of K, but not the range: a product can overflow or
underflow where an fp32 sum would not. So a block looks at its results, and starts again in fp32 if
they show either.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.block_reduce import block_reduce
from gfxpack._ir import dtypes

# Underflow costs each product up to 2^-25. Times the root of K, a result of this size hides that.
_SMALLEST_SAFE = 2.0**-12
_INFINITY, _MAGNITUDE = 0x7F800000, 0x7FFFFFFF


def out_of_range(code: Thread, sums: Sequence[Value], k: int, start: int) -> Value:
    """Whether the block's largest sum is tiny or not finite. All of its threads agree.

    This overwrites LDS from `start` on.
    """

    def larger(x: Value, y: Value) -> Value:
        return code.select(code.infix(x, ">", y), x, y)

    # As integers, magnitudes keep their order, and NaN is the largest.
    magnitudes = (code.infix(code.bitcast(x, dtypes.u32), "&", _MAGNITUDE) for x in sums)
    largest = block_reduce(code, larger, reduce(larger, magnitudes), start)
    smallest = int(np.float32(_SMALLEST_SAFE * math.sqrt(k)).view(np.uint32))
    return code.infix(code.infix(largest, "<", smallest), "|", code.infix(largest, ">=", _INFINITY))
