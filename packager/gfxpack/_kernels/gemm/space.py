"""The search space of a matrix product."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from itertools import compress, product

import numpy as np

from gfxpack._codegen.tile.instruction import MmaInstruction
from gfxpack._codegen.tile.schedule import Route, Schedule
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._kernels.cost_model import LINE_BYTES, Numbers, StepCounts, fields_of, typical
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.gemm.schedules import SCHEDULES
from gfxpack._kernels.gemm.taps import SHARED_TAPS
from gfxpack._targets import Target

_MOST_WAVES = 8
_MOST_UNROLLED_PRODUCTS = 512  # In one step. More would cost build time and instruction cache.
_MOST_RESULTS = 64 * 64  # Of a wave.
_LARGEST_SIDE = 256  # This square tile is offered too, with as many waves or results as it takes.
_MOST_OPERANDS = 96  # Registers, for one round of per-lane products. With more, clang spills.
_MOST_TAP_RESULTS = 64 * 64  # With a carried slice, a wave that has over half of these spills.
_MOST_TAP_STAGES = 3  # A step has three times the work, so few hide the loads.
_GROUP_M = 8
_GROUPS_M = np.array([*range(1, _GROUP_M + 1), 0])[:, None]  # 0 stands for all rows of tiles.
_RESULTS_OF_A_UNIT = 128 * 128  # The blocks that a unit runs at once have about this many.

_Sides = tuple[int, int, int]


class Family:
    """Similar configurations of one instruction, with their fields as arrays."""

    def __init__(self, configs: list[GemmConfig], instruction: MmaInstruction) -> None:
        self.configs, self.instruction = configs, instruction
        self.schedule, self.taps = SCHEDULES[configs[0].schedule], configs[0].taps
        self.tile = fields_of(configs, "m", "n", "k")
        self.waves = fields_of(configs, "waves_m", "waves_n", "waves_k")
        self.lds_bytes = np.array([config.lds_bytes(instruction) for config in configs], np.float64)
        self.step = StepCounts.of([config.step(instruction) for config in configs])

    def lds_bytes_with(self, statistics: int) -> Numbers:
        """Besides the tiles, LDS holds that many statistics of each row."""
        extra = LINE_BYTES + statistics * self.tile[0] * WORD_BYTES if statistics else 0
        return self.lds_bytes + extra


@cache
def search_space(target: Target, instruction: MmaInstruction) -> list[Family]:
    """It has thousands of configurations and depends on no shape, so all products share it."""
    usual: dict[str, list[GemmConfig]] = {name: [] for name in SCHEDULES}
    full: list[GemmConfig] = []
    # Per-lane products are bound by the issue of instructions, which no schedule hides.
    names = SCHEDULES if instruction.is_matrix else ["plain"]
    stage_counts = range(1 + target.async_copy, target.max_stages + 1)
    for (tile, waves), name in product(_tilings(instruction), names):
        slices = tile[2] // waves[2] // instruction.slice_k
        if not _suits_routes(SCHEDULES[name], target, instruction, waves, slices):
            continue
        for stages in stage_counts:
            config = GemmConfig(*tile, *waves, stages, instruction.name, name)
            fits = config.lds_bytes(instruction) <= target.lds_bytes
            is_distinct = stages == stage_counts[0] or config.sides_in_lds
            if fits and is_distinct and config.step(instruction).suits(target, config.waves):
                if not fills_registers(config):
                    usual[name].append(config)
                elif not SCHEDULES[name].interleaves:
                    full.append(config)
    return [Family(configs, instruction) for configs in (*usual.values(), full) if configs]


@cache
def shared_tap_space(target: Target, instruction: MmaInstruction) -> list[Family]:
    """The further configurations for a convolution whose taps can share a tile."""
    families = []
    for family in search_space(target, instruction):
        if family.schedule.interleaves or family.schedule.wave_offset:
            continue
        most_results = _MOST_TAP_RESULTS // (2 if family.step.carried_slices.any() else 1)
        (m, n, k), (down, across, split) = family.tile, family.waves
        suits = (m / down * n / across <= most_results) & (k / split <= 2 * instruction.slice_k)
        suits &= family.step.stages <= _MOST_TAP_STAGES
        configs = [replace(x, taps=SHARED_TAPS) for x in compress(family.configs, suits)]
        if configs := [x for x in configs if x.lds_bytes(instruction) <= target.lds_bytes]:
            families.append(Family(configs, instruction))
    return families


def _suits_routes(
    schedule: Schedule, target: Target, instruction: MmaInstruction, waves: _Sides, slices: int
) -> bool:
    if Route.DIRECT_TO_LDS in schedule.routes:
        is_wide_enough = target.direct_to_lds_bytes >= instruction.operand_type.itemsize
        return "direct_to_lds" in target.features and is_wide_enough
    # Each wave loads an operand that skips LDS for itself, so few must want the same.
    # It loads one slice while it multiplies another.
    sharers = zip(schedule.routes, (waves[1], waves[0]), strict=True)
    direct = [count for route, count in sharers if route == Route.DIRECT_TO_REGISTERS]
    return not direct or (math.prod(direct) <= len(direct) and slices > 1)


def fills_registers(config: GemmConfig) -> bool:
    """Whether a wave has 128 by 128 results. Such kernels are slow to compile, and often spill."""
    return config.m // config.waves_m * (config.n // config.waves_n) >= 128 * 128


def _tilings(instruction: MmaInstruction) -> Iterator[tuple[_Sides, _Sides]]:
    """A block's tile and its grid of waves, both along M, N and K."""
    inner, outer, k = instruction.shape
    if instruction.is_matrix:
        columns = [n for n in (8, 16, 24, 32, 48, 64) if n % inner == 0]
        rows = [n for n in (16, 32, 48, 64, 80, 112) if n % outer == 0]
        wave_ks = [instruction.slice_k * n for n in (1, 2, 4)]
    else:
        columns, rows = ([unit * n for n in (2, 4, 8)] for unit in (inner, outer))
        # Packed fp16 has slices twice as large as a dot product's, and four of them spill.
        is_packed = instruction.record is not None and instruction.record.sums_in_half
        wave_ks = [instruction.slice_k * n for n in ((1, 2) if is_packed else (2, 4))]
    grids = [x for x in product((1, 2, 4), (1, 2, 4), (1, 2, 4, 8)) if math.prod(x) <= _MOST_WAVES]
    # A wave's share of a step, and the grid.
    choices = [
        ((m, n, wave_k), grid)
        for m, n, wave_k in product(rows, columns, wave_ks)
        if m * n <= _MOST_RESULTS
        if instruction.is_matrix or instruction.operand_registers(n, m, k) <= _MOST_OPERANDS
        for grid in grids
    ]
    if instruction.is_matrix:
        choices += [
            ((_LARGEST_SIDE // down, _LARGEST_SIDE // across, wave_k), (down, across, 1))
            for wave_k, down, across in product(wave_ks, (2, 4), (2, 4))
        ]
    for (m, n, wave_k), (down, across, split) in choices:
        if m // outer * (n // inner) * (wave_k // k) <= _MOST_UNROLLED_PRODUCTS:
            yield (m * down, n * across, wave_k * split), (down, across, split)


def fitted(group: Group, target: Target, config: GemmConfig) -> GemmConfig:
    """Sets what the cost model does not weigh: the width of stores, and the order of the tiles."""
    if all(group.slots[store.slot].dtype.itemsize == 1 for store in group.stores):
        config = replace(config, width=VECTOR_BYTES)
    grid = config.grid(group.space)
    down = max(typical(grid.down), 1)
    if target.timing:
        group_m = _group_m(target, down, typical(grid.across), config.m, config.n)
    elif down <= _GROUP_M:  # Neighbouring blocks then share their weights.
        group_m = down
    else:
        group_m = math.gcd(down, _GROUP_M) if ix.high(grid.across) > 2 * _GROUP_M else 1
    return replace(config, group_m=group_m)


@lru_cache(maxsize=1024)
def _group_m(target: Target, *sizes: int) -> int:
    return int(tile_order(target, *np.array(sizes, np.float64)[:, None])[0])


def tile_order(target: Target, down: Numbers, across: Numbers, m: Numbers, n: Numbers) -> Numbers:
    """The `group_m` with which the blocks that share an L2 at one time load the fewest rows."""
    at_once = target.compute_units * np.clip(_RESULTS_OF_A_UNIT / (m * n), 1, 4)
    options = np.where(_GROUPS_M, _GROUPS_M, down)
    high, wide = tiles_sharing_l2(target, down, across, options, at_once)
    best = np.argmin(np.where(down % options, np.inf, high * m + wide * n), axis=0)
    return np.asarray(options[best, np.arange(len(best))])


def tiles_sharing_l2(
    target: Target, down: Numbers, across: Numbers, group_m: Numbers, at_once: Numbers
) -> tuple[Numbers, Numbers]:
    """How many tiles down and across the blocks of one L2 reach, if the GPU runs `at_once`."""
    assert target.timing is not None
    together = np.maximum(np.minimum(down * across, at_once) / target.timing.l2_partitions, 1)
    high = np.maximum(np.minimum(group_m, together), together / across)
    return high, together / high


def variants(group: Group, config: GemmConfig) -> Iterator[GemmConfig]:
    """The same tiles in the other order, without the swizzle, and with narrower stores."""
    down = config.grid(group.space).down
    if isinstance(down, int) and down > 1:
        yield replace(config, group_m=1 if config.group_m > 1 else down)
    yield replace(config, swizzle=False)
    yield replace(config, width=config.width // 2)
