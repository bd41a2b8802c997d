"""The generator for matrix products and convolutions, on every GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Shape, simplify_mask, unravel
from gfxpack._kernels.body import Body
from gfxpack._kernels.code.ir import Value
from gfxpack._kernels.code.thread import Thread
from gfxpack._kernels.epilogue import Run, prefetch_operands, store_runs
from gfxpack._kernels.generated import Generated, kernel_name
from gfxpack._kernels.tiles.instruction import INNER, OUTER, Instruction
from gfxpack._kernels.tiles.lds import LdsTile
from gfxpack._kernels.tiles.pipeline import run_pipeline
from gfxpack._kernels.tiles.product import LONGEST_RUN, WaveProduct
from gfxpack._kernels.tiles.scaled import ScaledSupply, in_lane_order, instruction_of
from gfxpack._kernels.tiles.supply import Supply, copies_asynchronously
from gfxpack._kernels.units import VECTOR_BYTES
from gfxpack._targets import Target


@dataclass(frozen=True)
class ContractionConfig:
    """A block computes `m` by `n` results, `k` of the depth a step, on a grid of waves."""

    m: int
    n: int
    k: int
    waves_m: int
    waves_n: int
    waves_k: int
    """Waves that share one result and split its depth. Their sums are added in a fixed order."""
    stages: int
    band: int = 1
    """How many rows of tiles neighbouring blocks share, so that they meet in the cache."""
    swizzle: bool = True
    """Whether LDS addresses are permuted, at an instruction or two, to avoid bank conflicts."""
    width: int = LONGEST_RUN
    """The most neighbouring results that a thread stores at once."""
    lag: bool = False
    """Multiply one unit of depth behind the reads, so that there is work just after a barrier."""

    @property
    def waves(self) -> int:
        return self.waves_m * self.waves_n * self.waves_k

    def tiles(self, space: Shape) -> Shape:
        return space[0], ix.ceil_div(space[1], self.m), ix.ceil_div(space[2], self.n)

    def lds_bytes(self, instruction: Instruction) -> int:
        operands = self.stages * (self.m + self.n) * self.k * instruction.operand_type.itemsize
        return max(operands, self.partial_sum_bytes(instruction))

    def partial_sum_bytes(self, instruction: Instruction) -> int:
        row = self.n * instruction.accumulator_type.itemsize + VECTOR_BYTES
        return self.waves_k * self.m * row if self.waves_k > 1 else 0


def generate_contraction(group: Group, target: Target, config: ContractionConfig) -> Generated:
    assert group.anchor is not None
    a, b = group.anchor.inputs
    instruction = instruction_of(group.anchor, target)
    a = in_lane_order(a, instruction) if instruction.is_scaled else a
    code = Thread(config.waves * target.wave_size, target, group.symbols)
    body = Body(code, group)
    share = config.n // config.waves_n, config.m // config.waves_m
    product = WaveProduct.for_stores(instruction, *share, config.width)
    a_tile, b_tile = (
        LdsTile(code, product, axis, (rows, config.k), config.stages, config.swizzle)
        for axis, rows in ((OUTER, config.m), (INNER, config.n))
    )
    wave_k, wave_m, wave_n = unravel(code.wave, (config.waves_k, config.waves_m, config.waves_n))
    wave_row, wave_column = wave_m * product.outer, wave_n * product.inner
    depth = config.k // config.waves_k
    lane_column, lane_row = product.lane_results(code.lane)
    tiles, zeros = config.tiles(group.space), product.zeros(code)

    with code.each_block(ix.product(tiles)) as block:
        g, tile_m, tile_n = _tile_of(block, tiles, config.band)
        top, left = tile_m * config.m, tile_n * config.n

        def multiply(
            _: Size, stage: Size, state: list[Value], refill: Callable[[], None]
        ) -> list[Value]:
            inner = b_tile.reader(stage, wave_column, wave_k * depth)
            outer = a_tile.reader(stage, wave_row, wave_k * depth)
            if not config.lag:
                return product.accumulate(code, state, inner, outer, depth, refill)
            sums, behind = state[: len(zeros)], state[len(zeros) :]
            for operands in product.reads(code, inner, outer, depth, refill):
                sums, behind = product.multiply(code, sums, behind), operands
            return sums + behind

        def held(sums: Sequence[Value]) -> list[Run]:
            return [
                Run(g, wave_row + lane_row + row, wave_column + lane_column + column, values)
                for column, row, values in product.runs(code, sums)
            ]

        def placed(runs: list[Run]) -> list[Run]:
            return [Run(g, top + x.row, left + x.column, x.values, x.mine) for x in runs]

        def prefetch() -> None:
            runs = _shares(code, config, zeros[0]) if config.waves_k > 1 else held(zeros)
            prefetch_operands(body, placed(runs))

        copying = copies_asynchronously(target, config.stages)
        supply = ScaledSupply if instruction.is_scaled else Supply
        supplies = [
            Supply(body, a, a_tile, lambda step: (g, top, step * config.k), copying),
            supply(body, b, b_tile, lambda step: (g, left, step * config.k), copying),
        ]
        steps = ix.ceil_div(a.shape[2], config.k)
        state = zeros + (product.zero_operands(code) if config.lag else [])
        state = run_pipeline(body, supplies, steps, config.stages, state, multiply, prefetch)
        sums = product.multiply(code, state[: len(zeros)], state[len(zeros) :])  # What lagged.
        product.settle(code, sums)
        runs = held(sums)
        if config.waves_k > 1:
            runs = _add_partial_sums(code, config, wave_k, runs)
            code.lds_bytes = max(code.lds_bytes, config.partial_sum_bytes(instruction))
        store_runs(body, placed(runs))

    name = kernel_name("contract", *group.space, a.shape[2])
    return Generated(name, body.finish(), ix.product(tiles), instruction.is_matrix)


def _tile_of(block: Size, tiles: Shape, band: int) -> Index:
    groups, down, across = tiles
    g, bands, tile_n, in_band = unravel(block, (groups, down // band, across, band))
    return g, bands * band + in_band, tile_n


def _shares(code: Thread, config: ContractionConfig, like: Value) -> list[Run]:
    """The runs of the block's tile that this thread finishes when waves split the depth."""
    per_thread = max(config.m * config.n // code.threads, 2)  # Stores may need a pair.
    width = min(math.gcd(config.n, config.width), 1 << per_thread.bit_length() - 1)
    across, runs = config.n // width, []
    for first in range(0, config.m * across, code.threads):
        number = code.clamped(code.id + first, config.m * across)
        mine = simplify_mask([config.m * across - 1 - code.id - first])
        zeros = [code.literal(0, like.type)] * width
        runs.append(Run(0, number // across, number % across * width, zeros, mine))
    return runs


def _add_partial_sums(
    code: Thread, config: ContractionConfig, wave_k: Size, partial: list[Run]
) -> list[Run]:
    """Meet in LDS, where the operands were, and deal the tile out anew to all threads."""
    dtype = partial[0].values[0].type
    per_vector = VECTOR_BYTES // dtype.itemsize

    def address(part: Size, run: Run, start: int) -> Value:
        row = (part * config.m + run.row) * (config.n + per_vector)
        return code.address(code.lds, (row + run.column + start) * dtype.itemsize)

    code.barrier()
    for run in partial:
        for start in range(0, len(run.values), per_vector):
            code.write(address(wave_k, run, start), code.pack(run.values[start:][:per_vector]))
    code.barrier()
    finished = []
    for run in _shares(code, config, partial[0].values[0]):
        width, values = min(len(run.values), per_vector), []
        for start in range(0, len(run.values), width):
            addresses = (address(part, run, start) for part in range(config.waves_k))
            total, *others = (code.unpack(code.read(each, dtype, width)) for each in addresses)
            for other in others:
                total = [code.infix(x, "+", y) for x, y in zip(total, other, strict=True)]
            values += total
        finished.append(Run(0, run.row, run.column, values, run.mine))
    return finished
