"""What each configuration of a Winograd convolution would cost."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from gfxpack._codegen.epilogue import VALUES_IN_FLIGHT
from gfxpack._codegen.tile.instruction import MmaInstruction, instructions_for
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir.graph import ancestors
from gfxpack._kernels.cost_model import (
    Demand,
    Numbers,
    StepCounts,
    fields_of,
    load_clocks,
    operations,
    overlapped,
    ranking,
    tile_latency,
    typical,
)
from gfxpack._kernels.gemm.operands import EpilogueCost, inputs_of
from gfxpack._kernels.interface import Candidate
from gfxpack._kernels.winograd.config import search_space
from gfxpack._kernels.winograd.transform import COMPONENTS, TAPS, WinogradConvolution
from gfxpack._targets import Target

# These were fitted to timings on an H200, and to simulated times on AMD GPUs.
# A step loads two pixels for each pair, and every other step finds them in L1.
_PIXEL_FETCHES = 1.5
# NVIDIA's blocks run in step, so none hides another's first loads and last stores.
_EXPOSED_LATENCIES, _EXPOSED_STORING = 7, 4


def rank_winograd(group: Group, target: Target, count: int | None) -> list[Candidate]:
    """Empty if no configuration fits the target."""
    assert group.anchor is not None
    assert isinstance(group.anchor.op, WinogradConvolution)
    instruction = next(iter(instructions_for(target, group.anchor.op.operand_type).values()))
    demand = _WinogradCost(group, target, instruction).demand()
    return ranking(group, target, demand, search_space(target, instruction), count)


@cache
def _as_arrays(target: Target, instruction: MmaInstruction) -> tuple[list[Numbers], StepCounts]:
    configs = search_space(target, instruction)
    fields = fields_of(configs, "rows", "n", "k", "waves_x", "waves_y", "waves_n")
    lds_bytes = np.array([x.lds_bytes(instruction, target.wave_size) for x in configs], np.float64)
    return [*fields, lds_bytes], StepCounts.of([x.step(instruction) for x in configs])


class _WinogradCost:
    """Its arrays have an entry for each configuration."""

    def __init__(self, group: Group, target: Target, instruction: MmaInstruction) -> None:
        assert group.anchor is not None
        self.group, self.anchor, self.target = group, group.anchor, target
        fields, self.step = _as_arrays(target, instruction)
        rows, n, k, waves_x, waves_y, waves_n, self.lds_bytes = fields
        groups, batch, height, width, channels = map(typical, self.anchor.inputs[0].shape)
        strip, size = instruction.shape[1], instruction.operand_type.itemsize
        across = np.ceil(batch * ((width - 1) // 2) / (waves_x * strip))
        down = np.ceil((height - 2) / rows)
        self.blocks = groups * across * down * np.ceil(typical(group.space[2]) / n)
        self.waves, self.steps = waves_x * waves_y * waves_n, COMPONENTS * np.ceil(channels / k)
        wave_rows, wave_n, threads = rows / waves_y, n / waves_n, self.waves * target.wave_size
        self.results = 2 * wave_rows * strip * wave_n / target.wave_size

        # One step of one thread: the vectors that it moves to LDS, and those that it reads.
        pixels, filters = (rows + 2) * waves_x * strip * k * size, TAPS * n * k * size
        moved = [np.ceil(x / VECTOR_BYTES / threads) for x in (pixels, filters)]
        row_words = instruction.operand_registers(0.0, strip, instruction.slice_k)
        tap_words = instruction.operand_registers(1.0, 0, instruction.slice_k) * wave_n
        words = ((wave_rows + 2) * row_words + TAPS * tap_words) * k / instruction.slice_k
        read = words * WORD_BYTES / VECTOR_BYTES
        transforming, sources, widening = self._pixel_costs(instruction)
        staging = moved[0] * (8 * widening * sources + 2)
        staging += moved[1] * (2 if target.async_copy else 4)
        self.registers = 24 + self.results + wave_rows * row_words + tap_words + staging

        # The clocks for which that step occupies each part of the machine.
        self.issuing = (12 + read + moved[0] * transforming + moved[1] * 3) * target.costs.vector
        rate = instruction.rate / target.simds_per_unit
        self.products = TAPS * wave_rows * strip * wave_n * k / rate
        self.lds = (read * threads * VECTOR_BYTES + pixels + filters) / target.lds_bytes_per_clock
        # On an AMD GPU, a pixel's few channels take as long to fetch as half a cache line.
        least = target.timing.line_bytes / 2 if target.timing else 0
        self.fetched = _PIXEL_FETCHES * pixels * np.maximum(widening, least / (k * size)) + filters
        self.loads = load_clocks(target, self.fetched, self.blocks)

    def demand(self) -> Demand:
        target, steps, (once, storing, waiting) = self.target, self.steps, self._outside_the_loop()
        share = self.waves / target.simds_per_unit
        busy = overlapped(
            share * steps * self.products,
            share * (steps * self.issuing + once),
            steps * self.lds,
            steps * self.loads + storing,
        )
        turns = np.ceil(share)
        step = turns * (self.products + self.issuing) + self.lds / 2
        step = overlapped(
            step + self.step.stall_clocks(target), tile_latency(target) / 2 + self.loads
        )
        alone = self.loads + steps * step + turns * once + storing + waiting
        traffic = self.blocks * steps * self.fetched
        if target.backend == "nvptx":  # There the fit found no queueing in the cache either.
            exposed = _EXPOSED_LATENCIES * tile_latency(target) + _EXPOSED_STORING * storing
            busy, alone, traffic = busy + exposed, alone + exposed, 0 * traffic
        busy, alone = (target.product_fit.winograd * x for x in (busy, alone))
        return Demand(
            self.blocks, self.waves, self.registers, self.lds_bytes, busy, alone, traffic=traffic
        )

    def _pixel_costs(self, instruction: MmaInstruction) -> tuple[float, int, float]:
        """Instructions for a vector of the tile, the arrays read, and how much wider those are."""
        group, size = self.group, instruction.operand_type.itemsize
        producer = ancestors(self.anchor.inputs[:1])
        sources = [group.slots[group.slot_of(x)] for x in inputs_of(self.anchor.inputs[:1])]
        widening = max((x.dtype.itemsize for x in sources), default=size) / size
        elements, work = VECTOR_BYTES / size, operations(producer)
        summing = 12 * elements if instruction.operand_type == dtypes.bf16 else 8
        producing = 2 * elements * (work + 2 * (work > 0 or widening != 1))
        producing *= self.target.product_fit.converting
        return summing + producing + 8 * len(sources), len(sources), widening

    def _outside_the_loop(self) -> tuple[Numbers, Numbers, Numbers]:
        """Clocks for instructions, for the epilogue's traffic, and waiting."""
        target, epilogue = self.target, EpilogueCost.of(self.group, frozenset())
        moved = epilogue.bytes_per_result * math.prod(map(typical, self.group.space))
        trips = 1 + np.ceil(self.results / VALUES_IN_FLIGHT) * epilogue.has_residual
        return (
            (100 + self.results * (4 + 1.5 * epilogue.operations)) * target.costs.vector,
            load_clocks(target, moved / self.blocks, self.blocks),
            trips * tile_latency(target),
        )
