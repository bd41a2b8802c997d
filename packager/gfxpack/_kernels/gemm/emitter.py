"""The emitter for matrix products and convolutions, on every GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from gfxpack._codegen.body import Body
from gfxpack._codegen.epilogue import ResultRun, prefetch_operands, store_runs
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.grid import by_partition
from gfxpack._codegen.tile.instruction import INNER, OUTER
from gfxpack._codegen.tile.loaders import FragmentLoader, TileLoader, loader_for
from gfxpack._codegen.tile.main_loop import MainLoop, Registers, Source, TileProduct
from gfxpack._codegen.tile.mma import WaveMma
from gfxpack._codegen.tile.scaled import ScaledLoader, gemm_instructions, in_lane_order
from gfxpack._codegen.tile.shared_tile import SharedTile
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, unravel
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.discarded import needed_steps
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.gemm.half_sums import out_of_range
from gfxpack._kernels.gemm.partial_sums import PartialSums
from gfxpack._kernels.gemm.row_sums import ROW_SUMS, RowSums, row_sums_of, with_row_sums
from gfxpack._kernels.gemm.schedules import SCHEDULES
from gfxpack._kernels.gemm.taps import SharedTaps
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._targets import Target

_RETRY_K = 8  # Of a wave's step. A short one keeps the rarely used code small.


def emit_gemm(group: Group, target: Target, config: GemmConfig) -> Generated:
    assert group.anchor is not None
    code = Thread(config.waves * target.wave_size, target, group.symbols)
    body, grid = Body(code, group), config.grid(group.space)
    with code.each_block(grid.blocks) as number:
        block = GemmBlock(
            body, group.anchor, config, grid.origin(by_partition(code, number, grid.blocks))
        )
        block.store(block.run())
    name = kernel_name("contract", *group.space, group.anchor.inputs[0].shape[2])
    return Generated(name, body.finish(), grid.blocks, block.instruction.is_matrix)


class GemmBlock:
    """Each wave takes some of the block's rows and columns, and some of each step's K."""

    def __init__(self, body: Body, anchor: Tensor, config: GemmConfig, origin: Index) -> None:
        self.body, self.anchor, self.config = body, anchor, config
        self.code = code = body.code
        self.instruction = gemm_instructions(anchor, code.target)[config.instruction]
        self.g, self.top, self.left = origin

        columns, rows = config.n // config.waves_n, config.m // config.waves_m
        self.mma = WaveMma.for_stores(self.instruction, columns, rows, config.width)
        self.zeros = self.mma.zeros(code)
        waves = config.waves_k, config.waves_m, config.waves_n
        self.wave_k, wave_m, wave_n = unravel(code.wave, waves)
        self.wave_row, self.wave_column = wave_m * rows, wave_n * columns
        self.partial_sums = PartialSums(code, config.waves_k, config.m, config.n, config.width)

        has_sums = row_sums_of(body.group)
        self.row_sums = RowSums(code, body.group, config, origin) if has_sums else None
        self.first_byte = code.allocate(0)
        self.taps = SharedTaps(body, self.mma, config, origin) if config.taps > 1 else None
        self.tiles = {
            axis: SharedTile(code, self.mma, axis, (side, config.k), config.stages, config.swizzle)
            for axis, side in config.sides_in_lds.items()
            if not self.taps
        }

    def steps(self) -> tuple[Size, Size]:
        """The first step of this block's main loop, and the one before which it stops."""
        steps = ix.ceil_div(self.anchor.inputs[0].shape[2], self.config.k * self.config.taps)
        return 0, needed_steps(self.body, self.g, steps)

    def run(self) -> list[Value]:
        """This wave's accumulators after the main loop."""
        body, config = self.body, self.config
        schedule = SCHEDULES[config.schedule].over(*self.steps())
        a, b = self.anchor.inputs
        a_loader = b_loader = loader_for(schedule, self.code.target, config.stages)
        if self.instruction.is_scaled:
            a, b_loader = in_lane_order(a, self.instruction), ScaledLoader
        k, accumulators, loaders = config.k // config.waves_k, Registers(self.zeros), []

        def source(axis: str, x: Tensor, loader: type[TileLoader], top: Size, row: Size) -> Source:
            """The block's rows of `x` start at `top`, and this wave's are `row` further on."""

            def origin(step: Size, row: Size = 0, k: Size = 0) -> tuple[Size, Size, Size]:
                return self.g, top + row, step * config.k + k

            if axis not in self.tiles:
                own = partial(origin, row=row, k=self.wave_k * k)
                return FragmentLoader(body, x, self.mma, axis, own)
            loaders.append(loader(body, x, self.tiles[axis], origin))
            return partial(self.tiles[axis].reader, row=row, k=self.wave_k * k)

        if self.taps:
            loaders += self.taps.loaders(a_loader)
            outer: Source = partial(self.taps.read_pixels, row=self.wave_row, k=self.wave_k * k)
            inner: Source = partial(self.taps.read_weights, row=self.wave_column, k=self.wave_k * k)
        else:
            outer = source(OUTER, a, a_loader, self.top, self.wave_row)
            inner = source(INNER, b, b_loader, self.left, self.wave_column)
        product = TileProduct(self.mma, config.taps * k, inner, outer, accumulators)
        state = [accumulators]
        computations: dict[str, Callable[[Size], None]] = {}
        if self.row_sums:
            schedule, state = with_row_sums(schedule), [*state, self.row_sums.state]
            computations[ROW_SUMS.name] = partial(self.row_sums.add, self.tiles[OUTER])
        loop = MainLoop(body, schedule, config.stages, loaders, [product], state, computations)
        loop.fill(meanwhile=self._prefetch)
        loop.run()
        if self.instruction.record and self.instruction.record.sums_in_half:
            return self._within_range(accumulators.values)
        return accumulators.values

    def _within_range(self, sums: list[Value]) -> list[Value]:
        """`sums`, unless fp16 could not hold their terms. Then the block runs again in fp32."""
        code, origin = self.code, (self.g, self.top, self.left)
        k = _RETRY_K * self.config.waves_k
        config = replace(self.config, instruction="fma", k=k, stages=1)
        again = out_of_range(code, sums, ix.high(self.anchor.inputs[0].shape[2]), self.first_byte)
        used, code.lds_bytes = code.lds_bytes, self.first_byte  # New tiles replace the old.
        retry = GemmBlock(self.body, self.anchor, config, origin)
        code.lds_bytes = max(code.lds_bytes, used)
        return code.loop(code.convert(again, dtypes.u32), sums, lambda *_: retry.run())

    def store(self, sums: list[Value]) -> None:
        code, config = self.code, self.config
        self.mma.settle(code, sums)
        runs = self._runs(sums)
        if config.waves_k > 1:
            start = self.first_byte
            code.barrier()  # The sums overwrite the operands.
            runs = self.partial_sums.add(start, self.wave_k, runs)
            code.lds_bytes = max(code.lds_bytes, start + config.partial_sum_bytes(self.instruction))
        if self.row_sums:
            self.row_sums.publish()
            runs = [replace(run, statistics=self.row_sums.at(run.row)) for run in runs]
        store_runs(self.body, self._in_the_result(runs))

    def _prefetch(self) -> None:
        """Start to load what the epilogue needs, such as a bias."""
        if self.config.waves_k > 1:
            runs = self.partial_sums.shares(self.zeros[0])
        else:
            runs = self._runs(self.zeros)
        if self.row_sums:
            self.row_sums.prefetch()
            runs = [replace(run, statistics=self.row_sums.placeholders()) for run in runs]
        prefetch_operands(self.body, self._in_the_result(runs))

    def _runs(self, sums: Sequence[Value]) -> list[ResultRun]:
        """A lane's results, at positions within the block's tile."""
        lane_column, lane_row = self.mma.lane_results(self.code.lane)
        return [
            ResultRun(
                0, self.wave_row + lane_row + row, self.wave_column + lane_column + column, values
            )
            for column, row, values in self.mma.runs(self.code, sums)
        ]

    def _in_the_result(self, runs: list[ResultRun]) -> list[ResultRun]:
        return [
            replace(x, group=self.g, row=self.top + x.row, column=self.left + x.column)
            for x in runs
        ]
