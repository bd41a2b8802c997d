"""The generator for matrix products and convolutions on CPUs.

A block copies pieces of both operands to scratch memory, where they are contiguous and stay in
the cache, and multiplies them there one register tile at a time.
"""

from __future__ import annotations

from dataclasses import dataclass

from gfxpack.fusion import Group
from gfxpack.ir import dtypes
from gfxpack.ir import index as ix
from gfxpack.ir.index import Size
from gfxpack.ir.indexmap import unravel
from gfxpack.ir.primitives import Contract
from gfxpack.kernels.body import Body
from gfxpack.kernels.body.arithmetic import cast
from gfxpack.kernels.code.ir import Value
from gfxpack.kernels.code.thread import Thread
from gfxpack.kernels.generated import Generated
from gfxpack.kernels.host.matrices import (
    Matrix,
    RegisterTile,
    load,
    multiply,
    runs_along_rows,
    store,
)
from gfxpack.kernels.host.spans import Span, pieces
from gfxpack.targets import Target


@dataclass(frozen=True)
class HostContractionConfig:
    """A block computes `m` by `n` results, `k` of the depth a step."""

    m: int
    n: int
    k: int


def generate_host_contraction(
    group: Group, target: Target, config: HostContractionConfig
) -> Generated:
    anchor = group.anchor
    assert anchor is not None
    assert isinstance(anchor.op, Contract)
    (a, b), rounding = anchor.inputs, anchor.op.operand_type
    code, tile = Thread(1, target, group.symbols), RegisterTile.of(target, rounding)
    body = Body(code, group)
    a_piece = Matrix.allocate(code, tile, config.m, config.k, runs_along_rows(a, tile.lanes))
    b_piece = Matrix.allocate(code, tile, config.n, config.k, transposed=True)
    sums = Matrix.allocate(code, tile, config.m, config.n)
    groups, m, n = group.space
    tiles = groups, ix.ceil_div(m, config.m), ix.ceil_div(n, config.n)

    with code.each_block(ix.product(tiles)) as block:
        g, down, across = unravel(block, tiles)
        rows, columns = Span(code, m, config.m, down), Span(code, n, config.n, across)

        def advance(step: Size, state: list[Value]) -> list[Value]:
            depth = Span(code, a.shape[2], config.k, step)
            load(body, a, rounding, g, rows, depth, a_piece)
            load(body, b, rounding, g, columns, depth, b_piece)
            multiply(sums, a_piece, b_piece, rows, columns, depth)
            return state

        code.repeat(pieces(a.shape[2], config.k), [], advance)
        result = tile.dtype if dtypes.is_float(anchor.dtype) else anchor.dtype
        store(body, sums, g, rows, columns, lambda _: lambda x: cast(code, x, result))

    sizes = "x".join(str(ix.high(size)) for size in (*group.space, a.shape[2]))
    return Generated(f"contract_{sizes}", body.finish(), ix.product(tiles))
