"""A quick estimate of the timeline's verdict on a matrix kernel, for targets that have a timeline.

Each kind of kernel counts its `Work`, and `Estimate` applies the timeline's rules to those counts.
Arrays have an entry for each configuration.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gfxpack._codegen.tile.instruction import MmaInstruction
from gfxpack._codegen.units import VECTOR_BYTES
from gfxpack._kernels.cost_model import (
    LINE_BYTES,
    Demand,
    Footprint,
    Numbers,
    fastest,
    resident_blocks,
    tile_latency,
)
from gfxpack._kernels.interface import Candidate, Config
from gfxpack._targets import Target, Timing

_SIMDS = 4  # Of a unit of the timeline: a compute unit, or on RDNA a pair of them.
_WRITTEN_REGISTERS = 5  # A write to LDS sends its address and a vector, one register at a time.
# With more registers, clang often spills, or on CDNA copies to the other half of its file.
_SAFE_REGISTERS, _CROWDED_SLOWDOWN = 244, 1.2
# The count is rough, so up to this share of the limit a configuration stays on offer for records.
_DOUBTFUL_REGISTERS, _SPILLING_SLOWDOWN = 1.25, 3
_SATURATING_SHARE = 0.5  # Of the units, that can use all of memory's bandwidth. An estimate.
# The share of waves whose lines compete for L1 at one time. It matches the timeline's use of L2.
_L1_CROWDING = 0.5
_LEAST_FAR_SHARE = 0.3  # Of loads that miss L2. Even a small layer's weights were used long ago.


@dataclass(frozen=True)
class Factors:
    """What counts cannot tell. `python -m benchmarks.amd_refit` fits these to simulated times."""

    # Before the main loop and after it.
    start_clocks: float = 410  # For the kernel's arguments, its first code and its last stores.
    fetched_bytes: float = 3.7  # Of each instruction, that a wave waits for on CDNA.
    prefetched_bytes: float = 0.42  # The same on RDNA, which fetches code ahead.
    outer_latency: float = 0.24  # The weight of a load's latency.
    outer_stalls: float = 1.7  # The weight of barriers and of waits for LDS.
    outer_l2_queueing: float = 0.62  # The share of L2's time that a wave waits.
    stores: float = 4.3  # The weight of a stored byte against a loaded one.

    # A step of a block that has its unit to itself.
    latency: float = 1.1
    stalls: float = 0.99
    write_turns: float = 12  # Of a wave's issue, that a write to LDS takes up.
    lds_queueing: float = 0.53  # The share of LDS's time that a wave waits.
    interleaved_lds_queueing: float = 0.072
    interleaved_l2_queueing: float = 0.085
    exposed_step: float = 0.49  # The weight of `MatrixKernel.exposed_share`.
    exposed_waits: float = 0.61  # The share of a plain step's waits with no load in flight.
    longest_steps: float = 0.85  # The weight of the steps that only the longest blocks take.

    # Blocks that share a unit.
    lds_use: float = 0.85  # The weights of these parts beside the SIMDs, in `_side_by_side`.
    l2_use: float = 0.64
    beyond_l2_use: float = 0.72


_FITTED = Factors()


@dataclass(frozen=True)
class Work:
    """What one wave does in a step of the main loop, or before and after that loop."""

    products: Numbers | float = 0
    """This and the next five count instructions."""
    vector: Numbers | float = 0
    scalar: Numbers | float = 0
    lds_reads: Numbers | float = 0
    lds_writes: Numbers | float = 0
    loads: Numbers | float = 0
    l1_clocks: Numbers | float = 0
    l2_bytes: Numbers | float = 0
    """What it loads from L2 if L1 keeps the lines that the step comes back to."""
    reloaded_bytes: Numbers | float = 0
    """What it loads in addition if L1 keeps none."""
    open_lines: Numbers | float = 0
    """How many lines it is working through at one time: one for each row."""
    stored_bytes: Numbers | float = 0
    stalls: Numbers | float = 0
    """Clocks of waiting for barriers and LDS, which only other blocks can use."""
    trips: Numbers | float = 0
    """How many latencies of a load it takes at the least."""

    def __add__(self, other: Work) -> Work:
        return Work(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def instructions(self) -> Numbers | float:
        accesses = self.lds_reads + self.lds_writes + self.loads
        return self.products + self.vector + self.scalar + accesses


@dataclass(frozen=True)
class MatrixKernel(Footprint):
    instruction: MmaInstruction
    steps: Numbers
    """Of the average block."""
    most_steps: Numbers
    step: Work
    rest: Work
    interleaves: bool
    """Whether the last step is like the others. If not, the code has the step twice."""
    hides_issue: bool
    """Whether a step's other instructions issue while products run."""
    operand_bytes: float
    """Of all that the kernel loads, counted once."""
    beyond_l2: Numbers
    """The bytes that L2 fetches."""
    memory_seconds: Numbers | float
    """What memory needs, if no cache has kept the kernel's arrays."""
    exposed_share: Numbers | float = 0
    """Of a step that hides its issue: from the use of a load to the start of the next one."""


class _Use(NamedTuple):
    """The clocks for which some work occupies each part of a unit."""

    simd: Numbers
    """This and the next two are for one wave, and the others for a block."""
    issue: Numbers
    l1: Numbers | float
    lds: Numbers
    l2: Numbers


class Estimate:
    def __init__(self, kernel: MatrixKernel, target: Target, factors: Factors = _FITTED) -> None:
        timing = target.timing
        assert timing is not None
        self.kernel, self.target, self.timing, self.factors = kernel, target, timing, factors
        self.pair = _pair(target)
        self.units, blocks = _units(target), np.maximum(kernel.blocks, 1)
        self.per_unit = np.ceil(blocks / self.units)
        self.busy_share = blocks / self.per_unit / self.units
        self.resident = _resident(target, kernel)
        self.together = np.clip(self.resident, 1, self.per_unit)
        self.waves_per_simd = np.ceil(kernel.waves / _SIMDS)  # Of one block.
        rate = kernel.instruction.rate / target.simds_per_unit
        self.product_clocks = math.prod(kernel.instruction.shape) / rate
        far = max(float(missing_l2(timing, kernel.operand_bytes)), _LEAST_FAR_SHARE)
        self.latency = timing.l2_latency + far * (tile_latency(target) - timing.l2_latency)
        self.step, self.rest = self._use(kernel.step), self._use(kernel.rest)

    def ranking(self, configs: Sequence[Config], count: int | None) -> list[Candidate]:
        """Up to `count` configurations that fit, the fastest first."""
        memory = self.kernel.memory_seconds / np.minimum(self.busy_share / _SATURATING_SHARE, 1)
        seconds = np.where(self.resident >= 1, self.seconds(memory), math.inf)
        return fastest(self.target, self.kernel, configs, seconds, count)

    def seconds(self, memory_seconds: Numbers | float) -> Numbers:
        """Of a launch that keeps memory busy for so long."""
        kernel, target, timing = self.kernel, self.target, self.timing
        gbps = target.cache_bandwidth_gbps
        if target.cache_bytes <= timing.l2_bytes:
            gbps = target.bandwidth_gbps * timing.bandwidth_share
        fetching = self.factors.beyond_l2_use * kernel.beyond_l2 / (gbps * 1e9)
        running = self._clocks() / (target.clock_mhz * 1e6)
        seconds = _side_by_side(running, np.maximum(fetching, memory_seconds))
        may_spill = kernel.registers > _most_registers(target, kernel)
        seconds *= np.where(kernel.registers > _SAFE_REGISTERS, _CROWDED_SLOWDOWN, 1)
        return seconds * np.where(may_spill, _SPILLING_SLOWDOWN, 1) + target.launch_ns / 1e9

    def demand(self) -> Demand:
        """In the terms of the other kernels' model, which knows no pairs of units."""
        kernel, many = self.kernel, _SIMDS * self.pair
        busy = (kernel.steps * self._busy(self.step, many) + self._busy(self.rest, many)) / _SIMDS
        # A block has a compute unit to itself if the pair has two.
        alone = np.maximum(self._running(self.pair, self.pair), busy)
        traffic = kernel.blocks * kernel.waves * kernel.steps * self._l2_bytes(kernel.step)
        sizes = kernel.blocks, kernel.waves, kernel.registers, kernel.lds_bytes
        return Demand(*sizes, busy, alone, traffic=traffic)

    def _clocks(self) -> Numbers:
        """Of the busiest unit, at full speed. The clock falls as the matrix pipes' use rises."""
        kernel, clocks = self.kernel, self._running(self.per_unit, self.together)
        products = kernel.blocks * kernel.waves * kernel.steps * kernel.step.products
        use = products * self.product_clocks / (self.units * _SIMDS) / clocks
        return np.asarray(clocks / (1 - use * (1 - self.timing.matrix_clock_share)))

    def _running(self, blocks: Numbers | int, together: Numbers | int) -> Numbers:
        """The clocks in which a unit runs so many blocks, with so many of them at a time.

        A block starts as soon as another ends, so a last round that is not full costs only its
        own work. Each round adds the stalls that its blocks do not hide for each other.
        """
        kernel, rounds = self.kernel, np.ceil(blocks / together)
        busy_alone, busy = self._busy(self.step, 1), self._busy(self.step, together)
        alone = self._step_alone(busy_alone)
        step = _with_stalls(busy, busy_alone, alone)
        loops = kernel.steps * (self._busy(self.step, together, blocks) + rounds * (step - busy))
        further = (kernel.most_steps - kernel.steps) * self.factors.longest_steps * alone
        loops = np.maximum(loops, kernel.steps * step + further)

        # The blocks of the first round all wait for their first tiles at once.
        busy_alone, busy = self._busy(self.rest, 1), self._busy(self.rest, together)
        alone = np.maximum(self._rest_alone(), busy_alone)
        waits = alone - busy_alone + (rounds - 1) * (_with_stalls(busy, busy_alone, alone) - busy)
        return np.asarray(loops + self._busy(self.rest, together, blocks) + waits + self._start())

    def _step_alone(self, busy: Numbers) -> Numbers:
        """The clocks of a step of one block that has the unit to itself, and keeps it `busy`."""
        kernel, work, use, factors = self.kernel, self.kernel.step, self.step, self.factors
        arithmetic, stalls = self.waves_per_simd * use.simd, factors.stalls * work.stalls
        if kernel.hides_issue:
            issue = use.issue + (work.vector + work.products) * self.timing.issue_clocks
            own = (
                _sharing_issue(arithmetic, issue)
                + factors.interleaved_lds_queueing * use.lds
                + stalls
            )
            exposed = factors.exposed_step * kernel.exposed_share * own
            loading = factors.interleaved_l2_queueing * use.l2 + exposed
        else:
            # While one wave issues its accesses, the block's other waves on that SIMD compute.
            waits = use.issue / self.waves_per_simd + factors.lds_queueing * use.lds + stalls
            own, loading = arithmetic + waits, use.l2 + factors.exposed_waits * waits
        loading = work.trips * (factors.latency * self.latency + loading)
        return _side_by_side(_with_stalls(busy, arithmetic, own), loading)

    def _rest_alone(self) -> Numbers:
        work, use, factors = self.kernel.rest, self.rest, self.factors
        queueing = factors.lds_queueing * use.lds + factors.outer_l2_queueing * use.l2
        waits = (
            factors.outer_stalls * work.stalls + factors.outer_latency * work.trips * self.latency
        )
        return np.asarray(self.waves_per_simd * use.simd + use.issue + queueing + waits)

    def _start(self) -> Numbers:
        """The clocks to start a unit's waves, and to fetch code that no wave has run yet."""
        kernel, timing, factors = self.kernel, self.timing, self.factors
        copies = np.minimum(kernel.steps, 1 if kernel.interleaves else 2)
        code = kernel.rest.instructions + copies * kernel.step.instructions
        code *= factors.fetched_bytes if self.pair == 1 else factors.prefetched_bytes
        waves = self.together * kernel.waves / self.pair
        dispatching = waves * timing.dispatch_clocks * self.busy_share
        return factors.start_clocks + code / timing.fetch_bytes * timing.l2_latency + dispatching

    def _busy(
        self, use: _Use, together: Numbers | int, blocks: Numbers | int | None = None
    ) -> Numbers:
        """The clocks for which one round of blocks, or so many, occupy a unit's busiest part."""
        blocks = together if blocks is None else blocks
        waves = blocks * self.kernel.waves
        # The blocks of a pair fill one half of its LDS before the other.
        in_half = np.ceil(self.target.lds_bytes_per_unit / np.maximum(self.kernel.lds_bytes, 1))
        return _side_by_side(
            use.simd * np.ceil(waves / _SIMDS),
            use.l1 * np.ceil(waves / self.pair),
            self.factors.lds_use * use.lds * blocks * np.minimum(in_half / together, 1),
            self.factors.l2_use * use.l2 * blocks,
        )

    def _use(self, work: Work) -> _Use:
        target, timing, factors, waves = self.target, self.timing, self.factors, self.kernel.waves
        matrix, vector = work.products * self.product_clocks, work.vector * target.costs.vector
        if timing.matrix_overlaps:
            simd = _sharing_issue(matrix, vector + work.products * target.costs.vector)
        else:
            simd = np.asarray(matrix + vector)
        turns = work.scalar + work.lds_reads + factors.write_turns * work.lds_writes + work.loads
        read = target.wave_size * VECTOR_BYTES / target.lds_bytes_per_clock
        # LDS takes the registers of two SIMDs at once.
        sending = _WRITTEN_REGISTERS * timing.issue_clocks * min(2 / target.simds_per_unit, 1)
        lds = work.lds_reads * read + work.lds_writes * max(read, sending)
        own_rate = timing.l2_bytes_per_clock / self.busy_share
        l2_rate = self.pair * np.minimum(own_rate, timing.l1_fill_bytes_per_clock)
        l2 = (self._l2_bytes(work) + factors.stores * work.stored_bytes) / l2_rate
        issue = np.asarray(turns * timing.issue_clocks)
        return _Use(simd, issue, work.l1_clocks, lds * waves, l2 * waves)

    def _l2_bytes(self, work: Work) -> Numbers:
        """L1 loses a line that a wave comes back to, if the lines of all its waves crowd it."""
        lines = self.together * self.kernel.waves / self.pair * work.open_lines
        crowding = np.square(_L1_CROWDING * lines * LINE_BYTES / self.timing.l1_bytes)
        return np.asarray(work.l2_bytes + work.reloaded_bytes * crowding / (1 + crowding))


def blocks_at_once(target: Target, sizes: Footprint) -> Numbers:
    """How many blocks the whole GPU holds."""
    return np.asarray(np.maximum(_resident(target, sizes), 1) * _units(target))


def missing_l2(timing: Timing, size: Numbers | float) -> Numbers:
    """The share of what was used `size` bytes ago that L2 has lost.

    If L2 is in parts, they keep nothing from one launch to the next, and little for each other.
    """
    kept = timing.l2_bytes / np.maximum(size, timing.l2_bytes)
    return np.asarray(1 - kept * (timing.l2_partitions == 1))


def _pair(target: Target) -> int:
    """The compute units in a unit of the timeline."""
    return max(_SIMDS // target.simds_per_unit, 1)


def _units(target: Target) -> int:
    return max(target.compute_units // _pair(target), 1)


def _most_registers(target: Target, sizes: Footprint) -> Numbers:
    """What a lane can have, if a whole block is to fit on a unit."""
    by_waves = target.register_file * target.simds_per_unit * _pair(target) // sizes.waves
    granule = target.register_granule
    return np.asarray(np.minimum(by_waves // granule * granule, target.registers_per_lane))


def _resident(target: Target, sizes: Footprint) -> Numbers:
    """The blocks on a unit. One that needs only a few registers too many may still fit."""
    most = _most_registers(target, sizes)
    is_unfit = sizes.registers > _DOUBTFUL_REGISTERS * most
    registers = np.where(is_unfit, sizes.registers, np.minimum(sizes.registers, most))
    return resident_blocks(target, replace(sizes, registers=registers), _pair(target))


def _side_by_side(*times: Numbers | float) -> Numbers:
    """The time that different parts take together: a little more than the longest."""
    return np.asarray(np.sqrt(np.sqrt(sum(np.square(np.square(x)) for x in times))))


def _sharing_issue(a: Numbers | float, b: Numbers | float) -> Numbers:
    """The same for two streams of instructions, which get in each other's way more."""
    return np.asarray(np.cbrt(a * a * a + b * b * b))


def _with_stalls(busy: Numbers, own_busy: Numbers, own: Numbers) -> Numbers:
    """The time of blocks that keep a part `busy`. One alone does so for `own_busy` of `own`."""
    stalls = np.maximum(own * own * own - own_busy * own_busy * own_busy, 0)
    return np.asarray(np.cbrt(busy * busy * busy + stalls))
