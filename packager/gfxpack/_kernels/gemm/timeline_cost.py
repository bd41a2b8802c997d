"""The work of each configuration of a matrix product, for the timeline's model."""

from __future__ import annotations

import math

import numpy as np

from gfxpack._codegen.tile.main_loop import READ_AHEAD_REGISTERS
from gfxpack._codegen.tile.schedule import Route
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._kernels.cost_model import LINE_BYTES, UNFIT, Demand, Numbers, memory_seconds
from gfxpack._kernels.gemm.space import tile_order
from gfxpack._kernels.gemm.tiling import Tiling
from gfxpack._kernels.interface import Candidate
from gfxpack._kernels.timeline_model import Estimate, MatrixKernel, Work, missing_l2

_STORE_WEIGHT = 5  # Of a stored byte against a loaded one. Stores fill few lines, and come last.
_L1_CROWDING = 0.32  # How much of L1 each line that a wave will come back to seems to take.
_MOST_WAVES_OF_A_UNIT = 8


class TimelineCost:
    """Its arrays and pairs are like those of `Tiling`."""

    def __init__(self, tiling: Tiling) -> None:
        assert tiling.target.timing is not None
        self.tiling, self.target, self.timing = tiling, tiling.target, tiling.target.timing
        self.family, self.schedule = tiling.family, tiling.family.schedule
        self.operand_bytes = [loader.bytes for loader in tiling.loaders]

    def ranking(self, count: int | None) -> list[Candidate]:
        memory = memory_seconds(self.tiling.group, self.target)
        return self._estimate().ranking(self.family.configs, count, self._beyond_l2(), memory)

    def demand(self) -> Demand:
        return self._estimate().demand()

    def _estimate(self) -> Estimate:
        tiling, step = self.tiling, self._step()
        kernel = MatrixKernel(
            tiling.blocks,
            tiling.waves,
            self._registers() + UNFIT * tiling.has_idle_stages,
            tiling.lds_bytes,
            self.family.instruction,
            steps=tiling.steps,
            most_steps=tiling.steps,
            step=step,
            rest=self._rest(step),
            interleaves=self.schedule.interleaves,
            hides_issue=self.schedule.interleaves,
            operand_bytes=sum(self.operand_bytes),
        )
        return Estimate(kernel, self.target)

    def _beyond_l2(self) -> Numbers:
        """The bytes that L2 fetches. Blocks that do not run together may each fetch an operand."""
        tiling = self.tiling
        (m, n, _), whole = self.family.tile, sum(self.operand_bytes)
        if not missing_l2(self.timing, whole):
            return 0 * m
        _, high, wide = tile_order(self.target, *tiling.tiles, m, n)
        passes = [np.maximum(x, 1) for x in (tiling.tiles[1] / wide, tiling.tiles[0] / high)]
        streamed = self.operand_bytes[0] * passes[0] + self.operand_bytes[1] * passes[1]
        fetched = whole * missing_l2(self.timing, whole)
        for size, count in zip(self.operand_bytes, passes, strict=True):
            distance = np.minimum(streamed / count, whole)
            fetched = fetched + size * (count - 1) * missing_l2(self.timing, distance)
        return fetched

    def _step(self) -> Work:
        tiling = self.tiling
        counts = self.family.step
        # How many latencies of LDS it waits for, and of a load.
        trips: Numbers | float
        if self.schedule.interleaves:
            waits = 0.25 * (counts.barriers > 0)
            trips = 1 if Route.DIRECT_TO_LDS in self.schedule.routes else 0.47
        else:
            waits = np.where(counts.hides_reads, 0.5, np.sqrt(tiling.slices))
            trips = 1 - 1 / np.maximum(tiling.steps, 1)
        if Route.DIRECT_TO_REGISTERS in self.schedule.routes:
            trips *= 1 + counts.carried_slices / tiling.slices
        barriers = counts.barriers * self.target.costs.barrier * (tiling.waves > 1)
        own = Work(
            products=math.prod(tiling.wave) / math.prod(self.family.instruction.shape),
            vector=tiling.row_sum_instructions,
            scalar=10,
            lds_reads=tiling.reread,
            stalls=barriers + waits * self.timing.lds_latency,
            trips=trips,
        )
        return own + self._operand(0) + self._operand(1)

    def _operand(self, number: int) -> Work:
        """What one operand adds to a step."""
        tiling = self.tiling
        loader, (*sides, k) = tiling.loaders[number], self.family.tile
        real_share = tiling.sides[number] / np.maximum(tiling.tiles[number] * sides[number], 1)
        per_load = loader.instructions_at(k) - 3 + self.schedule.interleaves + (real_share < 1)
        wave_bytes = self.target.wave_size * VECTOR_BYTES
        least_l1_clocks = wave_bytes / self.timing.l1_bytes_per_clock
        if self.schedule.routes[number] == Route.DIRECT_TO_REGISTERS:
            loads, lines = tiling.fragments[number], self.family.instruction.shape[1 - number]
            rows = real_share * tiling.wave[number] / self.family.waves[1 - number]
            return Work(
                vector=loads * per_load,
                loads=loads,
                l1_clocks=loads * max(lines, least_l1_clocks),
                l2_bytes=rows * self._fragment_row_bytes(),
            )
        # A row takes as long to fetch as a whole line, even if it is shorter.
        row_bytes, moved = np.clip(tiling.total_k, 1, k) * tiling.itemsize, tiling.moved[number]
        lines = wave_bytes / np.minimum(row_bytes, LINE_BYTES)
        rows = real_share * sides[number] / tiling.waves
        is_direct, is_global = Route.DIRECT_TO_LDS in self.schedule.routes, not loader.is_from_lds
        loads = self._loads(number)
        return Work(
            vector=loads * per_load + tiling.slices / 2,
            scalar=loads * is_direct + 10 * (loader.tap > 0),
            lds_reads=tiling.fragments[number] + moved * (is_direct or not is_global),
            lds_writes=moved * (not is_direct),
            loads=loads,
            l1_clocks=is_global * moved * np.maximum(lines, least_l1_clocks),
            l2_bytes=is_global * rows * np.maximum(row_bytes, LINE_BYTES),
        )

    def _loads(self, number: int) -> Numbers:
        """Of an operand that goes to LDS. A direct load may move less than a vector."""
        is_direct = self.schedule.routes[number] == Route.DIRECT_TO_LDS
        return self.tiling.moved[number] * (
            VECTOR_BYTES // self.target.direct_to_lds_bytes if is_direct else 1
        )

    def _fragment_row_bytes(self) -> Numbers:
        """A slice takes part of a line. L1 keeps the rest, unless other waves push it out."""
        tiling = self.tiling
        least = np.maximum(tiling.wave[2] * tiling.itemsize, LINE_BYTES)
        waves = np.ceil(tiling.blocks / self.target.compute_units) * tiling.waves
        rows = tiling.wave[1] + tiling.wave[0] * (
            self.schedule.routes[0] == Route.DIRECT_TO_REGISTERS
        )
        kept = np.minimum(waves, _MOST_WAVES_OF_A_UNIT) * rows * least
        crowding = np.minimum(_L1_CROWDING * kept / self.timing.l1_bytes, 1)
        return np.asarray(least + np.maximum(tiling.slices * LINE_BYTES - least, 0) * crowding**2)

    def _rest(self, step: Work) -> Work:
        """The first loads, the zeros that the first step may multiply, and the epilogue."""
        tiling = self.tiling
        target, epilogue, waves_k = self.target, tiling.epilogue, self.family.waves[2]
        stored, splits, interleaves = tiling.stored, tiling.splits_k, self.schedule.interleaves
        carried = self.family.step.carried_slices / tiling.slices
        zeros = tiling.results + carried * sum(tiling.fragments) * VECTOR_BYTES / WORD_BYTES
        setup = 23 + 1.5 * step.loads + step.vector * (1 + interleaves) + zeros
        partial_sums = splits * tiling.results * WORD_BYTES / VECTOR_BYTES
        exchanges = 6 * splits + 4 * bool(tiling.row_sums)
        return Work(
            products=carried * step.products,
            vector=setup + stored * (1 + splits * waves_k / 2 + 1.5 * epilogue.operations),
            lds_reads=partial_sums,
            lds_writes=partial_sums + interleaves * step.lds_writes,
            loads=step.loads * (1 + interleaves) + stored / 8,
            l1_clocks=step.l1_clocks * interleaves,
            l2_bytes=_STORE_WEIGHT * stored * target.wave_size * epilogue.bytes_per_result,
            stalls=exchanges * (target.costs.barrier + self.timing.lds_latency),
            trips=1 + tiling.residual_trips,
        )

    def _registers(self) -> Numbers:
        tiling = self.tiling
        counts, per_vector = self.family.step, VECTOR_BYTES / WORD_BYTES
        registers = 6 + tiling.accumulators
        read = 0 * registers
        for number, loader in enumerate(tiling.loaders):
            route, is_window = self.schedule.routes[number], loader.tap > 0
            if route == Route.DIRECT_TO_REGISTERS:
                # With only two slices, clang needs new registers for each load.
                copies = 1 + counts.carried_slices * (tiling.slices == 2)
                registers += tiling.fragments[number] * (per_vector * copies + 0.7 + is_window)
                continue
            read += tiling.fragments[number] * per_vector
            staged = (
                (route == Route.THROUGH_LDS) * per_vector
                if loader.is_copy
                else loader.registers + 3
            )
            registers += tiling.moved[number] * staged + 1.1 * self._loads(number) * (
                1 + 2 * is_window
            )
        live = counts.live_slices * read / tiling.slices
        if self.schedule.interleaves:
            registers += live + 5
        else:
            read_ahead = np.minimum(read, np.maximum(READ_AHEAD_REGISTERS, 1.4 * live))
            registers += np.where(counts.hides_reads, 1.15 * live, read_ahead)
        registers += tiling.prefetched * tiling.epilogue.has_residual
        return np.asarray(registers + tiling.row_sum_registers)
