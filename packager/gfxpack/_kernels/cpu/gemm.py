"""The emitter for matrix products and convolutions on CPUs.

A block copies a piece of the second operand to scratch memory, and multiplies strips of the first
by it, one register tile at a time. Meanwhile it prefetches the weights that it will copy next.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from gfxpack._codegen.body import Body
from gfxpack._codegen.body.arithmetic import cast
from gfxpack._codegen.ir import Value
from gfxpack._codegen.operands import runs_along_rows
from gfxpack._codegen.thread import Thread
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, unravel
from gfxpack._ir.primitives import Contract
from gfxpack._kernels.cost_model import typical
from gfxpack._kernels.cpu.config import CpuGemmConfig
from gfxpack._kernels.cpu.in_place import RowsInPlace, longest_run
from gfxpack._kernels.cpu.matrices import BIAS, Ahead, Matrix, Product, load, store_row
from gfxpack._kernels.cpu.prefetch import fetch_results, weights_ahead
from gfxpack._kernels.cpu.spans import Span, pieces
from gfxpack._kernels.cpu.tile import RegisterTile
from gfxpack._kernels.cpu.winograd import emit_cpu_winograd
from gfxpack._kernels.discarded import needed_steps
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._kernels.winograd.transform import WinogradConvolution
from gfxpack._targets import Target


def emit_cpu_gemm(group: Group, target: Target, config: CpuGemmConfig) -> Generated:
    anchor = group.anchor
    assert anchor is not None
    assert isinstance(anchor.op, Contract)
    if isinstance(anchor.op, WinogradConvolution):
        return emit_cpu_winograd(group, target, config)
    (a, b), rounding = anchor.inputs, anchor.op.operand_type
    code = Thread(1, target, group.symbols)
    body, grid = Body(code, group), _Grid(group, config)
    tile = RegisterTile.of(target, rounding, a.shape[2]).fitted(config.m, config.n)
    total_k, run = a.shape[2] // tile.terms, longest_run(group, tile, config.k)
    steps = pieces(total_k, config.k)
    b_piece = Matrix.in_panels(code, tile, config.n, config.k)
    sums = Matrix.allocate(code, tile, config.m if steps != 1 else 0, config.n)
    excess = Matrix.allocate(code, tile, 1, config.n) if tile.terms == 4 else None
    result = tile.dtype if dtypes.is_float(anchor.dtype) else anchor.dtype

    with code.each_block(grid.blocks) as block:
        g, down, across = grid.place(block)
        rows = Span(code, group.space[1], config.m, down)
        columns = Span(code, group.space[2], config.n, across)

        def results(line: Size, column: Size, width: int) -> list[Value]:
            values = sums.read(line, column, width)
            if excess:
                pairs = zip(values, excess.read(0, column, width), strict=True)
                values = [code.infix(x, "-", y) for x, y in pairs]
            return [cast(code, x, result) for x in values]

        def store(row: Size, line: Size) -> None:
            store_row(body, g, rows.start + row, columns, tile.width, partial(results, line))

        def advance(step: Size) -> None:
            k_span = Span(code, total_k, config.k, step)
            load(body, b, rounding, g, columns, k_span, b_piece)
            if run:
                product = Product(RowsInPlace(body, g, rows, run), b_piece, rows, columns, k_span)
            else:
                a_piece = Matrix.allocate(
                    code, tile, config.m, config.k, runs_along_rows(a, tile.width)
                )
                load(body, a, rounding, g, rows, k_span, a_piece)
                product = Product(a_piece, b_piece, rows, columns, k_span)
            if excess:
                _add_biases(excess, product)

            def add_strip(top: Size) -> None:
                strip = Span(code, rows.count, product.height, top // product.height)
                line, is_last = top if steps != 1 else 0, code.holds((step + 1 - steps,))

                def fetch(top: Size, left: Size) -> Ahead | None:
                    with code.when(is_last):
                        fetch_results(body, tile, g, rows.start + top, strip, columns.start + left)
                    # The next step's piece, or else the next block's first.
                    later = code.clamped(block + (step + 1) // steps, grid.blocks)
                    (next_g, _, next_across), k = grid.place(later), (step + 1) % steps * config.k
                    at = next_g, next_across * config.n + left, k * tile.terms
                    return weights_ahead(body, product, top, at)

                product.add_strip(sums, line, top, fetch)
                with code.when(is_last):
                    strip.each(lambda row: store(top + row, line + row))

            rows.each(add_strip, product.height)

        needed = needed_steps(body, g, steps)
        code.for_each(needed, advance)
        if needed != steps:
            with code.when(code.holds((-needed,))):
                rows.each(lambda row: store(row, 0))

    name = kernel_name("contract", *group.space, a.shape[2])
    return Generated(name, body.finish(), grid.blocks)


@dataclass(frozen=True)
class _Grid:
    """Blocks that follow each other share a piece of the larger operand."""

    group: Group
    config: CpuGemmConfig

    @property
    def blocks(self) -> Size:
        return ix.product(self._shape)

    def place(self, block: Size) -> Index:
        """A block's group, and its number down the rows and across the columns."""
        _, m, n = self.group.space
        groups, down, across = self._shape
        if typical(m) > typical(n):
            return unravel(block, self._shape)
        g, second, first = unravel(block, (groups, across, down))
        return g, first, second

    @property
    def _shape(self) -> Index:
        groups, m, n = self.group.space
        return groups, ix.ceil_div(m, self.config.m), ix.ceil_div(n, self.config.n)


def _add_biases(excess: Matrix, product: Product) -> None:
    """Sums what `BIAS` adds to each column, by multiplying a row in which every byte is `BIAS`."""
    code, b = excess.code, product.b
    word = Matrix(code, b.tile, code.allocate(b.tile.dtype.itemsize), 0, transposed=True)
    word.write(0, 0, [code.literal(BIAS * 0x01010101, dtypes.u32)])
    Product(word, b, Span(code, 1, 1, 0), product.columns, product.k_span).add_strip(excess, 0, 0)
