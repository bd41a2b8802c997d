"""The emitter for skinny products, such as those of a few sequences that decode together.

No other wave needs a wave's weights, so they go straight to its registers in whole vectors, and are
dequantised there. The order of K does not matter, so a lane takes the activations that match them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gfxpack._codegen.body import Body
from gfxpack._codegen.body.packed import pack_as
from gfxpack._codegen.elements import element_index, for_all_elements
from gfxpack._codegen.epilogue import ResultRun, prefetch_operands, store_runs
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.instruction import INNER, OUTER
from gfxpack._codegen.tile.mma import LONGEST_RUN, WaveMma
from gfxpack._codegen.units import units_in
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import inside, simplify_mask, unravel
from gfxpack._kernels.gemm.partial_sums import PartialSums
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._kernels.matvec.emitter import stream_weights
from gfxpack._kernels.skinny.config import SkinnyConfig, SkinnyProduct
from gfxpack._targets import Target

Chunks = dict[int, list[Value]]
"""What one load gives a lane for each of its rows of an operand: a vector for each slice."""


def emit_skinny(group: Group, target: Target, config: SkinnyConfig) -> Generated:
    product = SkinnyProduct.of(group, target)
    assert product is not None
    code = Thread(config.waves * target.wave_size, target, group.symbols)
    body, grid = Body(code, group), config.grid(group)
    stream_weights(body, product.weight_slots)
    with code.each_block(ix.product(grid)) as number:
        _Block(body, product, config, *unravel(number, grid)).run()
    name = kernel_name("skinny", *group.space, product.total_k)
    blocks = ix.product(grid)
    return Generated(name, body.finish(), blocks, uses_matrix_cores=True, streams_weights=True)


class _Block:
    def __init__(
        self, body: Body, product: SkinnyProduct, config: SkinnyConfig, g: Size, across: Size
    ) -> None:
        self.body, self.product, self.config = body, product, config
        self.code, self.g, self.left = body.code, g, across * config.n
        self.mma = WaveMma.for_stores(product.instruction, config.n, product.instruction.shape[1])
        rows = self.mma.outer
        self.partial_sums = PartialSums(self.code, config.waves, rows, config.n, LONGEST_RUN)

    def run(self) -> None:
        code, config, zeros = self.code, self.config, self.mma.zeros(self.code)
        steps = units_in(self.product.total_k, config.waves * config.unroll * self.product.load_k)
        # The first step stands outside the loop, so that an early launch can load its weights.
        loads = self._start_loads(0)
        prefetch_operands(self.body, self._in_the_result(self.partial_sums.shares(zeros[0])))
        sums = code.repeat(
            steps - 1,
            self._multiply(loads, zeros),
            lambda step, sums: self._multiply(self._start_loads(step + 1), sums),
        )
        self._store(sums)

    def _start_loads(self, step: Size) -> list[tuple[Chunks, Chunks]]:
        """Those of all the step's weights, and of the activations for the first of them."""
        code, config, loads = self.code, self.config, []
        for number in range(config.unroll):
            k = ((step * config.waves + code.wave) * config.unroll + number) * self.product.load_k
            activations, weights = self._activations(k), self._weights(k)
            if number < self.product.loads_ahead:
                self._start(activations)
            self._start(weights)
            loads.append((activations, weights))
        return loads

    def _start(self, chunks: Chunks) -> None:
        self.code.start_loads(x for row in chunks.values() for x in row)
        self.code.effect("send_loads")

    def _multiply(self, loads: Sequence[tuple[Chunks, Chunks]], sums: list[Value]) -> list[Value]:
        code = self.code

        def read(chunks: Chunks, rows: tuple[int, ...], number: int) -> list[list[Value]]:
            return [code.unpack(chunks[row][number]) for row in rows]

        for number, (activations, weights) in enumerate(loads):
            for each in range(self.product.width // self.product.instruction.chunk):
                slices = partial(read, weights), partial(read, activations)
                sums = self.mma.multiply(code, sums, self.mma.read(code, *slices, each))
            self.mma.settle(code, sums)
            for later, _ in loads[number + self.product.loads_ahead :][:1]:
                self._start(later)
        return sums

    def _activations(self, first_k: Size) -> Chunks:
        """Rows past the batch are zeros, which cost no traffic."""
        operand, chunks = self.product.activations, {}
        lane_row, k = self._lane_start(OUTER, first_k)
        for row in self._rows(OUTER):
            at = self.g, lane_row + row, k + element_index(self.product.width)
            mask = simplify_mask(inside(at[1], operand.shape[1]) + inside(k, operand.shape[2]))
            chunks[row] = self._in_slices(self.body.masked(operand, at, mask, 0))
        return chunks

    def _weights(self, first_k: Size) -> Chunks:
        """Loads past an edge repeat the last ones. Past the end of K, zeros then replace them."""
        code, operand, width, chunks = self.code, self.product.weights, self.product.width, {}
        lane_row, k = self._lane_start(INNER, first_k)
        is_real = code.holds(inside(k, operand.shape[2]))
        run = code.clamped(k // width, operand.shape[2] // width) * width + element_index(width)
        for row in self._rows(INNER):
            at = self.g, code.clamped(self.left + lane_row + row, operand.shape[1]), run
            chunks[row] = [
                code.select(is_real, x, code.literal(0, x.type, x.width)) if is_real else x
                for x in self._in_slices(self.body.values(operand, at))
            ]
        return chunks

    def _lane_start(self, axis: str, first_k: Size) -> tuple[Size, Size]:
        row, k = self.mma.lane_operand(axis, self.code.lane)
        return row, first_k + k // self.product.instruction.chunk * self.product.width

    def _rows(self, axis: str) -> list[int]:
        return [row for rows in self.mma.operand_rows(axis) for row in rows]

    def _in_slices(self, values: list[Value]) -> list[Value]:
        instruction, run = self.product.instruction, for_all_elements(values, self.product.width)
        pieces = (run[n : n + instruction.chunk] for n in range(0, len(run), instruction.chunk))
        return [pack_as(self.code, x, instruction.operand_type) for x in pieces]

    def _store(self, sums: Sequence[Value]) -> None:
        code, config = self.code, self.config
        lane_column, lane_row = self.mma.lane_results(code.lane)
        own = [
            ResultRun(0, lane_row + row, lane_column + column, values)
            for column, row, values in self.mma.runs(code, sums)
        ]
        start = code.allocate(config.lds_bytes(self.mma.outer))
        store_runs(self.body, self._in_the_result(self.partial_sums.add(start, code.wave, own)))

    def _in_the_result(self, runs: Sequence[ResultRun]) -> list[ResultRun]:
        return [replace(x, group=self.g, column=self.left + x.column) for x in runs]
