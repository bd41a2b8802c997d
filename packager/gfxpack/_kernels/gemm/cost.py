"""What each configuration of a matrix product would cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import fields, replace

import numpy as np
from numpy.typing import NDArray

from gfxpack._codegen.tile.instruction import MmaInstruction
from gfxpack._codegen.tile.main_loop import READ_AHEAD_REGISTERS
from gfxpack._codegen.tile.mma import LONGEST_RUN
from gfxpack._codegen.tile.scaled import gemm_instructions
from gfxpack._codegen.tile.schedule import Route, Schedule
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._fusion import Group
from gfxpack._kernels.cost_model import (
    EXCHANGE_CLOCKS,
    LINE_BYTES,
    TRUSTED_RANKS,
    UNFIT,
    Demand,
    FamilyRanking,
    Numbers,
    best_of_families,
    contenders,
    follows_timeline,
    load_clocks,
    margin_of,
    overlapped,
    ranking,
    tile_latency,
    typical,
)
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.gemm.operands import LoaderCost, loader_costs
from gfxpack._kernels.gemm.row_sums import row_sums_of
from gfxpack._kernels.gemm.space import (
    Family,
    fills_registers,
    fitted,
    search_space,
    shared_tap_space,
    variants,
)
from gfxpack._kernels.gemm.taps import overlap_of
from gfxpack._kernels.gemm.tiling import Tiling
from gfxpack._kernels.gemm.timeline_cost import TimelineCost
from gfxpack._kernels.interface import Candidate
from gfxpack._kernels.timeline_model import Estimate
from gfxpack._targets import ProductFit, Target

_FULL_REGISTERS_MARGIN = 2  # So in practice it takes a measurement to choose such a kernel.
_LEAST_SLICES_PER_CARRIED = 16  # The first step multiplies zeros in place of each carried slice.
_LARGE_TILE = 64 * 64
# What a thread needs in any configuration: in each step, outside the main loop, and throughout.
_LOOP_INSTRUCTIONS, _SETUP_INSTRUCTIONS, _ADDRESS_REGISTERS = 6, 90, 24


def rank_gemm(group: Group, target: Target, count: int | None) -> list[Candidate]:
    assert group.anchor is not None
    instructions = list(gemm_instructions(group.anchor, target).values())
    loaders = loader_costs(group, instructions[0])
    families = []
    for instruction in instructions if count is None else contenders(target, instructions):
        for family in _families(group, target, instruction, loaders):
            if not _suits(family.schedule, group, loaders):
                continue
            if count is not None and not _contends(group, target, family, instructions[0]):
                continue
            tiling = Tiling(group, target, family, loaders)
            if follows_timeline(target, instruction):
                estimate = Estimate(TimelineCost(tiling).kernel(), target)
                found = estimate.ranking(family.configs, count)
            else:
                demand = _MeasuredCost(tiling).demand()
                found = ranking(group, target, demand, family.configs, count)
            families.append(FamilyRanking(found, _margin(target, family, instructions[0])))
    found = best_of_families(group, target, families, count)
    ranked = [replace(each, config=fitted(group, target, _config_of(each))) for each in found]
    # The model cannot tell these from the best, so only a measurement may choose one.
    others = [replace(ranked[0], config=x) for x in variants(group, _config_of(ranked[0]))]
    return [*ranked[:TRUSTED_RANKS], *others, *ranked[TRUSTED_RANKS:]][:count]


def usual_demand(
    group: Group, target: Target, in_lds: Set[int]
) -> tuple[list[GemmConfig], list[Numbers], Demand]:
    """The configurations that need no margin, their `m` and `n`, and their demand."""
    assert group.anchor is not None
    first = next(iter(gemm_instructions(group.anchor, target).values()))
    usual = (x for x in search_space(target, first) if _margin(target, x, first) == 1)
    families = [x for x in usual if not x.schedule.interleaves]
    loaders = loader_costs(group, first, in_lds)
    tilings = (Tiling(group, target, x, loaders, in_lds) for x in families)
    if follows_timeline(target, first):
        demands = [Estimate(TimelineCost(x).kernel(), target).demand() for x in tilings]
    else:
        demands = [_MeasuredCost(x).demand() for x in tilings]
    columns = (
        np.concatenate([getattr(x, field.name) + np.zeros_like(x.blocks) for x in demands])
        for field in fields(Demand)
    )
    sides = [np.concatenate([family.tile[axis] for family in families]) for axis in (0, 1)]
    return [config for family in families for config in family.configs], sides, Demand(*columns)


def modelled_seconds(
    group: Group, target: Target, configs: Iterable[GemmConfig]
) -> dict[GemmConfig, float]:
    """For those of any configurations that fit, by the model that is fitted to measurements."""
    assert group.anchor is not None
    instructions, alike = gemm_instructions(group.anchor, target), defaultdict(list)
    for config in configs:
        alike[config.instruction, config.schedule, config.taps].append(config)
    found = []
    for (name, *_), some in alike.items():
        family, loaders = Family(some, instructions[name]), loader_costs(group, instructions[name])
        demand = _MeasuredCost(Tiling(group, target, family, loaders)).demand()
        found += ranking(group, target, demand, some, None)
    return {_config_of(each): each.seconds for each in found}


def _families(
    group: Group, target: Target, instruction: MmaInstruction, loaders: list[LoaderCost]
) -> list[Family]:
    """`TimelineCost` does not model taps that share a tile."""
    assert group.anchor is not None
    families = search_space(target, instruction)
    can_share = instruction.is_matrix and not follows_timeline(target, instruction)
    is_plain = not instruction.is_scaled and not row_sums_of(group)
    if can_share and is_plain and loaders[0].tap and overlap_of(group.anchor.inputs[0]):
        return [*families, *shared_tap_space(target, instruction)]
    return families


def _suits(schedule: Schedule, group: Group, loaders: list[LoaderCost]) -> bool:
    """Arithmetic on an interleaved load would wait for it at once. Row sums read a tile in LDS."""
    if schedule.routes[0] == Route.DIRECT_TO_REGISTERS and row_sums_of(group):
        return False
    return not schedule.interleaves or all(loader.is_copy for loader in loaders)


def _contends(group: Group, target: Target, family: Family, first: MmaInstruction) -> bool:
    """AMD's larger instructions and ping-pong need large tiles. Modelling them slows a build."""
    is_usual = family.instruction == first and not family.schedule.wave_offset
    if is_usual or not follows_timeline(target, family.instruction):
        return True
    return math.prod(map(typical, group.space)) >= _LARGE_TILE * target.compute_units


def _margin(target: Target, family: Family, first: MmaInstruction) -> float:
    margin = margin_of(target, family.instruction, first, family.schedule)
    return margin * (_FULL_REGISTERS_MARGIN if fills_registers(family.configs[0]) else 1)


def _config_of(candidate: Candidate) -> GemmConfig:
    assert isinstance(candidate.config, GemmConfig)
    return candidate.config


class _MeasuredCost:
    """The model that is fitted to measurements. Its arrays are like those of `Tiling`."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling, self.target = tiling, tiling.target
        target, family, loaders = tiling.target, tiling.family, tiling.loaders
        instruction, (m, n, k), self.step = family.instruction, family.tile, family.step
        self.fit = fit = target.product_fit if instruction.is_matrix else ProductFit()
        (rows, columns), (down, across), moved = tiling.sides, tiling.tiles, tiling.moved
        self.simd_share = tiling.waves / target.simds_per_unit

        # One step of one thread: the registers of its loads, and its instructions.
        copying = family.schedule.copies_asynchronously(target, family.configs[0].stages)
        self.asynchronous = copying and all(loader.is_copy for loader in loaders)
        each = [2 if copying and loader.is_copy else loader.registers for loader in loaders]
        self.staging_registers = each[0] * moved[0] + each[1] * moved[1] + tiling.row_sum_registers
        read = sum(tiling.fragments) + tiling.reread
        summing = fit.row_sums * tiling.row_sum_instructions
        sides = zip(moved, loaders, (rows % m > 0, columns % n > 0), strict=True)
        moving = sum(
            count
            * (x.instructions_at(k) + 2 * ragged)
            * (fit.copying if x.is_copy else fit.converting)
            for count, x, ragged in sides
        )

        # The clocks for which that step occupies each part of the machine.
        self.issuing = (_LOOP_INSTRUCTIONS + read + moving + summing) * target.costs.vector
        self.products = math.prod(tiling.wave) / (instruction.rate / target.simds_per_unit)
        self.lds = (read + sum(moved)) * tiling.threads * VECTOR_BYTES / target.lds_bytes_per_clock
        # A row of a tile takes as long to fetch as a whole cache line, even if it is shorter.
        row_bytes = np.maximum(np.minimum(k, tiling.total_k) * tiling.itemsize, LINE_BYTES)
        a, b = int(not loaders[0].is_from_lds), family.taps * (not loaders[1].is_from_lds)
        fetched = (a * rows / down + b * columns / across) * row_bytes
        self.loads = load_clocks(target, fetched, tiling.blocks)
        self.traffic = tiling.blocks * tiling.steps * (a * m + b * n) * k * tiling.itemsize
        self.stalls = fit.stalls * self.step.stall_clocks(target)

    def demand(self) -> Demand:
        tiling, steps = self.tiling, self.tiling.steps
        once, storing, adding, waiting = self._outside_the_loop()
        busy = overlapped(
            self.simd_share * steps * self.products,
            self.simd_share * (steps * self.issuing + once),
            steps * self.lds + adding,
            steps * self.loads + storing,
        )
        alone = self._loop_alone() + np.ceil(self.simd_share) * once + adding + storing + waiting
        return Demand(
            tiling.blocks,
            tiling.waves,
            self._registers() + UNFIT * self._is_ruled_out(),
            tiling.lds_bytes,
            busy,
            alone,
            traffic=self.traffic,
            queueing=self.fit.queueing,
        )

    def _is_ruled_out(self) -> NDArray[np.bool_]:
        """Whether the loop is too short for its schedule, or a step would split a shared tap."""
        tiling, anchor = self.tiling, self.tiling.group.anchor
        assert anchor is not None
        least_slices = self.step.carried_slices * _LEAST_SLICES_PER_CARRIED
        too_short = tiling.has_idle_stages | (tiling.steps * tiling.slices < least_slices)
        overlap = overlap_of(anchor.inputs[0]) if tiling.family.taps > 1 else None
        return too_short | (overlap.channels % tiling.family.tile[2] > 0 if overlap else False)

    def _loop_alone(self) -> Numbers:
        """The clocks of one block's main loop, if it has the compute unit to itself."""
        turns = np.ceil(self.simd_share)
        stalled = turns * self.issuing + self.lds / 2 + self.stalls
        working = turns * self.products
        step = np.where(self.step.hides_reads, np.hypot(working, stalled), working + stalled)
        ahead = self.step.tiles_ahead if self.asynchronous else 1
        with_loads = overlapped(step, (tile_latency(self.target) / 2 + self.loads) / ahead)
        first_loads = self.fit.first_loads * self.loads
        return np.asarray(first_loads + (self.tiling.steps - 1) * with_loads + step)

    def _outside_the_loop(self) -> tuple[Numbers, Numbers, Numbers, Numbers]:
        """Clocks for instructions, for the epilogue's traffic, for partial sums, and waiting."""
        tiling, target, epilogue, fit = self.tiling, self.target, self.tiling.epilogue, self.fit
        per_result = 3 * fit.results + 1.5 * fit.operations * epilogue.operations
        instructions = _SETUP_INSTRUCTIONS + 4 * sum(tiling.moved) + tiling.stored * per_result
        partial_sums = tiling.splits_k * tiling.results * tiling.threads * WORD_BYTES
        trips = fit.latency + fit.residual * tiling.residual_trips
        merging = bool(tiling.row_sums) * (self.stalls + 4 * EXCHANGE_CLOCKS)
        stored = self._narrowing() * tiling.stored * tiling.threads * epilogue.bytes_per_result
        return (
            instructions * target.costs.vector,
            load_clocks(target, stored, tiling.blocks),
            2 * fit.partial_sums * partial_sums / target.lds_bytes_per_clock,
            trips * tile_latency(target) + tiling.splits_k * self.stalls + merging,
        )

    def _narrowing(self) -> Numbers:
        """A factor on the stores of a thread whose results come in short runs."""
        tiling = self.tiling
        per_lane = tiling.wave[1] / (1 << len(tiling.family.instruction.inner_lane_bits))
        run = np.where(tiling.splits_k, LONGEST_RUN, np.gcd(per_lane.astype(int), LONGEST_RUN))
        return np.asarray(self.fit.narrow_stores ** np.log2(LONGEST_RUN / run))

    def _registers(self) -> Numbers:
        tiling, live, carried = self.tiling, self.step.live_slices, self.step.carried_slices
        words = sum(tiling.fragments) * VECTOR_BYTES / WORD_BYTES
        per_slice = words / tiling.slices
        read_ahead = np.maximum(per_slice, np.minimum(words, READ_AHEAD_REGISTERS))
        if self.asynchronous:  # With registers to spare, a carried slice mostly reuses spent ones.
            operands = np.maximum(read_ahead * (1 + 0.2 * carried), (live - carried) * per_slice)
        else:
            operands = np.maximum(read_ahead, live * per_slice)
        kept = _ADDRESS_REGISTERS + tiling.accumulators + tiling.prefetched
        return np.asarray(kept + operands + self.staging_registers)
