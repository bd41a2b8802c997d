"""The work of each configuration of a matrix product, for the timeline's model.

The counts of instructions and registers are approximately those in clang's assembly.
"""

from __future__ import annotations

import math

import numpy as np

from gfxpack._codegen.tile.main_loop import READ_AHEAD_REGISTERS
from gfxpack._codegen.tile.mma import LONGEST_RUN
from gfxpack._codegen.tile.schedule import Route
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._kernels.cost_model import LINE_BYTES, UNFIT, Footprint, Numbers, memory_seconds
from gfxpack._kernels.gemm.operands import LoaderCost
from gfxpack._kernels.gemm.space import tile_order, tiles_sharing_l2
from gfxpack._kernels.gemm.tiling import Tiling
from gfxpack._kernels.timeline_model import MatrixKernel, Work, blocks_at_once, missing_l2

_VECTOR_WORDS = VECTOR_BYTES // WORD_BYTES
_LOOP_INSTRUCTIONS = 7  # Scalar ones in each step. An interleaved loop has twice as many.
_SETUP_INSTRUCTIONS = 50  # Vector ones, that find a thread's place.
_TAP_INSTRUCTIONS = 13  # That find the tap of a convolution to which a position along K belongs.
_HOISTED_INSTRUCTIONS = 3  # Of a `LoaderCost`. On AMD, a load's offset along K is a scalar.
_MASK_SHARE = 0.6  # Of a copy's tests of its bounds, that stay in the loop.
_UNPAIRED_SHARE = 0.75  # The epilogue's operations take this many instructions each.


class TimelineCost:
    """Its arrays and pairs are like those of `Tiling`."""

    def __init__(self, tiling: Tiling) -> None:
        assert tiling.target.timing is not None
        self.tiling, self.target, self.timing = tiling, tiling.target, tiling.target.timing
        self.family, self.schedule = tiling.family, tiling.family.schedule

    def kernel(self) -> MatrixKernel:
        tiling, schedule, step = self.tiling, self.schedule, self._step()
        registers = self._registers() + UNFIT * tiling.has_idle_stages
        sizes = tiling.blocks, tiling.waves, registers, tiling.lds_bytes
        return MatrixKernel(
            *sizes,
            self.family.instruction,
            steps=tiling.steps,
            most_steps=tiling.steps,
            step=step,
            rest=self._rest(step),
            interleaves=schedule.interleaves,
            hides_issue=schedule.interleaves or schedule.wave_offset > 0,
            operand_bytes=sum(loader.bytes for loader in tiling.loaders),
            beyond_l2=self._beyond_l2(Footprint(*sizes)),
            memory_seconds=memory_seconds(tiling.group, self.target),
            exposed_share=self._exposed_share(),
        )

    def _beyond_l2(self, sizes: Footprint) -> Numbers:
        """Blocks that do not run together may each make L2 fetch an operand."""
        target, (down, across), (m, n, _) = self.target, self.tiling.tiles, self.family.tile
        operands = [loader.bytes for loader in self.tiling.loaders]
        whole = sum(operands)
        if not missing_l2(self.timing, whole):
            return 0 * m
        group_m, at_once = tile_order(target, down, across, m, n), blocks_at_once(target, sizes)
        high, wide = tiles_sharing_l2(target, down, across, group_m, at_once)
        passes = np.maximum(across / wide, 1), np.maximum(down / high, 1)
        streamed = operands[0] * passes[0] + operands[1] * passes[1]
        fetched = whole * missing_l2(self.timing, whole)
        for size, count in zip(operands, passes, strict=True):
            distance = np.minimum(streamed / count, whole)
            fetched = fetched + size * (count - 1) * missing_l2(self.timing, distance)
        return fetched

    def _exposed_share(self) -> Numbers | float:
        """A slice's registers are loaded again only once it has been multiplied."""
        if Route.DIRECT_TO_REGISTERS in self.schedule.routes:
            return (1 + self.family.step.carried_slices) / self.tiling.slices
        # Loads to LDS are dealt out over the first half of the step that awaits them.
        return 0.5 if Route.DIRECT_TO_LDS in self.schedule.routes else 0

    def _step(self) -> Work:
        tiling, counts, schedule = self.tiling, self.family.step, self.schedule
        # A wave waits for LDS after every few slices, unless products hide the reads.
        waits = np.where(counts.hides_reads, 0.5, np.sqrt(tiling.slices)) * (counts.barriers > 0)
        barriers = counts.barriers * self.target.costs.barrier * (tiling.waves > 1)
        # If the only slice is carried, its registers are copied in pairs to make room for the next.
        carried = (tiling.slices == 1) * counts.carried_slices * sum(tiling.fragments)
        own = Work(
            products=math.prod(tiling.wave) / math.prod(self.family.instruction.shape),
            vector=tiling.row_sum_instructions + carried * _VECTOR_WORDS / 2,
            scalar=_LOOP_INSTRUCTIONS * (1 + schedule.interleaves),
            lds_reads=tiling.reread,
            stalls=barriers + waits * self.timing.lds_latency,
            trips=1 if schedule.interleaves else 1 - 1 / np.maximum(tiling.steps, 1),
        )
        operands = (
            self._to_registers(n) if route == Route.DIRECT_TO_REGISTERS else self._to_lds(n)
            for n, route in enumerate(schedule.routes)
        )
        return sum(operands, own)

    def _to_lds(self, number: int) -> Work:
        """What an operand adds to a step, if it passes through LDS."""
        tiling, loader, k = self.tiling, self.tiling.loaders[number], self.family.tile[2]
        is_direct, is_global = Route.DIRECT_TO_LDS in self.schedule.routes, not loader.is_from_lds
        moved, loads = tiling.moved[number], self._loads_to_lds(number)
        # With several stages, the stage's offset is added to each swizzled address in LDS.
        layout = (self.family.instruction.outer, self.family.instruction.inner)[number]
        per_slice = math.ceil(layout.elements * tiling.itemsize / VECTOR_BYTES)
        addresses = (self.family.step.stages > 1) * (1 + tiling.slices * per_slice)
        # If a step spans several taps, each lane finds its own. Otherwise the wave finds one.
        spans_taps = loader.tap % k > 0
        rows = is_global * self._rows(number) / tiling.waves
        row_bytes = np.clip(tiling.total_k, 1, k) * tiling.itemsize
        lines = self.target.wave_size * VECTOR_BYTES / np.minimum(row_bytes, LINE_BYTES)
        return Work(
            vector=loads * self._per_load(loader) + addresses + _TAP_INSTRUCTIONS * spans_taps,
            scalar=loads * is_direct + _TAP_INSTRUCTIONS * (loader.tap > 0) * ~spans_taps,
            lds_reads=tiling.fragments[number] + moved * (is_direct or not is_global),
            lds_writes=moved * (not is_direct),
            loads=loads,
            l1_clocks=is_global * moved * self._l1_clocks(lines),
            # L1 has mostly lost the rest of a short row's line by the next step.
            l2_bytes=rows * np.maximum(row_bytes, LINE_BYTES),
            open_lines=rows,
        )

    def _to_registers(self, number: int) -> Work:
        """What an operand adds to a step, if each wave loads its own fragments."""
        tiling, loader, k = self.tiling, self.tiling.loaders[number], self.family.tile[2]
        loads, lines = tiling.fragments[number], self.family.instruction.shape[1 - number]
        # If a step spans several taps, the wave finds that of each slice, with some more tests.
        taps = np.where(loader.tap % k, 1.5 * tiling.slices, loader.tap > 0)
        rows = self._rows(number) / (self.family.waves[0] * self.family.waves[1])
        row_bytes = np.maximum(tiling.wave[2] * tiling.itemsize, LINE_BYTES)  # As for a tile.
        return Work(
            vector=loads * self._per_load(loader),
            scalar=_TAP_INSTRUCTIONS * taps,
            loads=loads,
            l1_clocks=loads * self._l1_clocks(lines),
            l2_bytes=rows * row_bytes,
            reloaded_bytes=rows * np.maximum(tiling.slices * LINE_BYTES - row_bytes, 0),
            open_lines=rows,
        )

    def _per_load(self, loader: LoaderCost) -> Numbers:
        """Vector instructions. A plain copy needs one if it may pass the end of K, or else none."""
        may_pass_k = (self.tiling.total_k % self.family.tile[2] > 0) | self.schedule.interleaves
        others = loader.instructions - _HOISTED_INSTRUCTIONS
        return np.asarray(may_pass_k + others * (_MASK_SHARE if loader.is_copy else 1))

    def _l1_clocks(self, lines: Numbers | int) -> Numbers:
        """Of a wave's load that touches so many lines. L1 looks up one in a clock."""
        size = self.target.wave_size * VECTOR_BYTES
        return np.asarray(np.maximum(lines, size / self.timing.l1_bytes_per_clock))

    def _rows(self, number: int) -> Numbers:
        """Those of an average block's tile that lie within the operand."""
        return np.asarray(self.tiling.sides[number] / np.maximum(self.tiling.tiles[number], 1))

    def _loads_to_lds(self, number: int) -> Numbers:
        """A thread's, in a step. A direct load may move less than a vector."""
        is_direct = self.schedule.routes[number] == Route.DIRECT_TO_LDS
        size = self.target.direct_to_lds_bytes if is_direct else VECTOR_BYTES
        return self.tiling.moved[number] * (VECTOR_BYTES // size)

    def _rest(self, step: Work) -> Work:
        """The first loads, the zeros that the first step may multiply, and the epilogue."""
        tiling, target, epilogue = self.tiling, self.target, self.tiling.epilogue
        stored, splits, interleaves = tiling.stored, tiling.splits_k, self.schedule.interleaves
        carried = self.family.step.carried_slices / tiling.slices
        zeros = tiling.results + carried * sum(tiling.fragments) * _VECTOR_WORDS
        setup = _SETUP_INSTRUCTIONS + 2 * step.loads + step.vector * (1 + interleaves) + zeros
        adding = splits * self.family.waves[2] / 2  # Two partial sums at a time.
        partial_sums = splits * tiling.results / _VECTOR_WORDS
        barriers = 2 * splits + 2 * bool(tiling.row_sums)
        return Work(
            products=carried * step.products,
            vector=setup + stored * (1 + adding + _UNPAIRED_SHARE * epilogue.operations),
            lds_reads=partial_sums,
            lds_writes=partial_sums + interleaves * step.lds_writes,
            loads=step.loads * (1 + interleaves) + stored / LONGEST_RUN,
            l1_clocks=step.l1_clocks * interleaves,
            stored_bytes=stored * target.wave_size * epilogue.bytes_per_result,
            stalls=barriers * (target.costs.barrier + self.timing.lds_latency),
            trips=1 + tiling.residual_trips,
        )

    def _registers(self) -> Numbers:
        tiling, counts = self.tiling, self.family.step
        registers = 6 + tiling.accumulators + tiling.row_sum_registers  # Six hold addresses.
        registers += tiling.prefetched * tiling.epilogue.has_residual
        read = 0 * registers
        for number, route in enumerate(self.schedule.routes):
            registers += self._loader_registers(number)
            if route != Route.DIRECT_TO_REGISTERS:
                read += tiling.fragments[number] * _VECTOR_WORDS
        live = counts.live_slices * read / tiling.slices
        if self.schedule.interleaves:
            return np.asarray(registers + live + 5)
        # Clang starts reads early, and keeps more than the schedule needs even if they are pinned.
        read_ahead = np.minimum(read, np.maximum(READ_AHEAD_REGISTERS, 1.4 * live))
        return np.asarray(registers + np.where(counts.hides_reads, 1.15 * live, read_ahead))

    def _loader_registers(self, number: int) -> Numbers:
        """For the values that an operand's loads have in flight, and for their addresses."""
        tiling, loader = self.tiling, self.tiling.loaders[number]
        route, is_window = self.schedule.routes[number], loader.tap > 0
        if route == Route.DIRECT_TO_REGISTERS:
            # With only two slices, clang needs new registers for each load.
            copies = 1 + self.family.step.carried_slices * (tiling.slices == 2)
            return np.asarray(tiling.fragments[number] * (_VECTOR_WORDS * copies + 0.7 + is_window))
        staged = (route == Route.THROUGH_LDS) * _VECTOR_WORDS
        if not loader.is_copy:
            staged = loader.registers + 3
        addresses = 1.1 * (1 + 2 * is_window)  # A window also keeps its row and column.
        return np.asarray(tiling.moved[number] * staged + addresses * self._loads_to_lds(number))
