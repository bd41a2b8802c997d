"""Split-K: a contraction with few results and a long K is spread over more blocks.

The first launch multiplies each part of K on its own, into a workspace of the accumulator's type.
The second adds the parts in a fixed order, and then runs the group's epilogue. Neither uses
atomics, so results never depend on timing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from gfxpack._codegen.tile.scaled import gemm_instructions
from gfxpack._fusion import Group
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index
from gfxpack._ir.primitives import Contract, Reduce
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels import typical
from gfxpack._kernels.cost_model import LINE_BYTES
from gfxpack._kernels.gemm.row_sums import row_sums_of
from gfxpack._lowering.implementation import Implementation
from gfxpack._lowering.parts import PartReader, fits_workspace, in_parts, most_parts
from gfxpack._targets import Target

_LEAST_LINES = 4  # Of K in one part. With fewer, a main loop only fills and drains.
# On an H200, splits that the cost model rated below these were often slower than the plain kernel.
_LEAST_GAIN, _LEAST_CONVOLUTION_GAIN = 1.15, 1.4


def split_k(group: Group, target: Target) -> Iterator[Implementation]:
    """One implementation for each number of parts that could fill an idle GPU."""
    product = group.anchor
    if target.is_cpu or product is None or not isinstance(product.op, Contract):
        return
    if row_sums_of(group):  # These need all of K in one block.
        return
    has_windows = any(x.max_size > x.root.max_size for x in product.inputs)
    least_gain = _LEAST_CONVOLUTION_GAIN if has_windows else _LEAST_GAIN
    for length in _part_lengths(product, target):
        count = ix.ceil_div(product.inputs[0].shape[2], length)
        parts = _partial_products(product, count, length)
        same_instructions = gemm_instructions(parts, target) == gemm_instructions(product, target)
        if same_instructions and fits_workspace(parts):
            name, combine = f"split_k({ix.high(count)})", partial(_sum, product)
            yield in_parts(name, group, parts, count, combine, least_gain)


def _part_lengths(product: Tensor, target: Target) -> list[int]:
    """Lengths that cut K into about 2, 4, 8... parts, each of whole cache lines.

    If K varies, the length stays and the number of parts varies with it.
    """
    assert isinstance(product.op, Contract)
    batch, m, n, k = map(typical, (*product.shape, product.inputs[0].shape[2]))
    line = LINE_BYTES // product.op.operand_type.itemsize
    lines = math.ceil(k / line)
    most = min(most_parts(target, batch, m, n), lines // _LEAST_LINES)
    lengths = []
    for power in (2**exponent for exponent in range(1, most.bit_length())):
        # A count that divides K needs no mask and wastes no work, so a near one is better.
        near = sorted(range(power * 3 // 4 + 1, power * 3 // 2 + 1), key=lambda x: abs(x - power))
        count = next((x for x in near if lines % x == 0), power)
        lengths.append(math.ceil(lines / count) * line)
    return list(dict.fromkeys(lengths))


def _partial_products(product: Tensor, count: Size, length: int) -> Tensor:
    """`[count * G, M, N]`: the products of the first part of K, then of the second, and so on."""
    batch, m, n = product.shape

    def index(at: Index) -> Index:
        return at[0] % batch, at[1], at[0] // batch * length + at[2]

    views = (
        ops.reindex(x, (count * batch, x.shape[1], length), index, fill=0) for x in product.inputs
    )
    shape, dtype = (count * batch, m, n), dtypes.widened(product.dtype)
    return Tensor(product.op, views, shape, dtype)


def _sum(product: Tensor, read: PartReader) -> Tensor:
    """Like the product, this is not rounded to its type until it is stored."""
    parts = read(lambda column: column)
    return Tensor(Reduce("sum", 1), [parts], parts.shape[:3], product.dtype)
