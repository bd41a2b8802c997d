"""The configurations of a contraction, and what each would cost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from gfxpack.fusion import Group
from gfxpack.ir import index as ix
from gfxpack.ir.tensor import Tensor
from gfxpack.kernels import Config
from gfxpack.kernels.body import VECTOR_BYTES
from gfxpack.kernels.contraction import ContractionConfig
from gfxpack.kernels.epilogue import PREFETCH_REGISTERS, VALUES_IN_FLIGHT
from gfxpack.kernels.tiles.instruction import Instruction
from gfxpack.kernels.tiles.product import OPERAND_REGISTERS, WORD_BYTES, depth_unit, operand_words
from gfxpack.kernels.tiles.scaled import instruction_of
from gfxpack.targets import Target
from gfxpack.tuning.machine import (
    UNFIT,
    Candidate,
    Demand,
    Numbers,
    best,
    latency,
    load_clocks,
    operations,
    overlapped,
    step_clocks,
    typical,
)
from gfxpack.tuning.operands import inputs_of, move_cost

_MOST_WAVES = 8
_MOST_UNROLLED_PRODUCTS = 512  # In one step. More would cost build time and instruction cache.
_MOST_RESULTS = 64 * 64  # Of a wave.
_LINE_BYTES = 128  # Shorter rows of a tile take as long to fetch.
_LEAST_LAGGING_UNITS = 16  # A lag wastes one unit of depth on zeros.
_BAND = 8
_FIRST_VARIANT = 10


def rank_contraction(group: Group, target: Target, count: int | None) -> list[Candidate]:
    assert group.anchor is not None
    instruction = instruction_of(group.anchor, target)
    configs, table = _all_configs(target, instruction)
    demand = _demand(group, group.anchor, target, instruction, table)
    ranked = best(group, target, demand, lambda number: _banded(group, configs[number]), count)
    # The model cannot tell these from the best, so only a measurement may choose one.
    variants = [replace(ranked[0], config=x) for x in _variants(group, ranked[0].config)]
    return [*ranked[:_FIRST_VARIANT], *variants, *ranked[_FIRST_VARIANT:]][:count]


def _demand(
    group: Group, anchor: Tensor, target: Target, instruction: Instruction, table: Numbers
) -> Demand:
    m, n, k, waves_m, waves_n, waves_k, stages, *_, lag, lds_bytes = table.T
    groups, rows, columns, all_k = map(typical, (*group.space, anchor.inputs[0].shape[2]))
    size, issue = instruction.operand_type.itemsize, target.costs.vector
    waves = waves_m * waves_n * waves_k
    threads, wave_m, wave_n, depth = waves * target.wave_size, m / waves_m, n / waves_n, k / waves_k
    down, across, steps = np.ceil(rows / m), np.ceil(columns / n), np.ceil(all_k / k)
    blocks, simd_share = groups * down * across, waves / target.simds_per_unit

    # One step, for one thread: the vectors that it moves to LDS, and those that it reads back.
    moved = [np.ceil(side * k * size / VECTOR_BYTES / threads) for side in (m, n)]
    moves = [move_cost(group, operand, target, size, k) for operand in anchor.inputs]
    read = operand_words(instruction, wave_n, wave_m, depth) * WORD_BYTES / VECTOR_BYTES
    instructions = 6 + read + moved[0] * moves[0].instructions + moved[1] * moves[1].instructions
    instructions += 2 * (moved[0] * (rows % m > 0) + moved[1] * (columns % n > 0))  # For the edges.
    products = wave_m * wave_n * depth / (instruction.rate / target.simds_per_unit)
    lds = (read + sum(moved)) * threads * VECTOR_BYTES / target.lds_bytes_per_clock
    row_bytes = np.maximum(np.minimum(k, all_k) * size, _LINE_BYTES)
    loads = load_clocks(target, (rows / down + columns / across) * row_bytes, blocks)
    # Products that lag run while the reads, and the instructions between them, take their time.
    stalled = np.ceil(simd_share) * instructions * issue + lds / 2 + step_clocks(target, stages)
    in_turn = np.ceil(simd_share) * products
    in_turn = np.where(lag, np.hypot(in_turn, stalled), in_turn + stalled)
    units = depth / depth_unit(instruction)
    asynchronous = all(move.asynchronous for move in moves)
    ahead = np.maximum(stages - 1, 1) if asynchronous else 1
    step_alone = overlapped(in_turn, (latency(target) / 2 + loads) / ahead)

    # What a block does once: work out addresses, add up partial sums, and run the epilogue.
    results = wave_m * wave_n / target.wave_size
    finished = results / waves_k
    after = [node for node in group.nodes if node.stage >= anchor.stage]
    once = (90 + 4 * sum(moved) + finished * (3 + 1.5 * operations(after))) * issue
    operands = {group.slot_of(x) for x in inputs_of(anchor.inputs)}
    others = (slot for number, slot in enumerate(group.slots) if number not in operands)
    beside = sum(typical(slot.bytes) for slot in others) / (groups * rows * columns)
    storing = load_clocks(target, m * n * beside, blocks)
    meeting = (waves_k > 1) * (2 * waves_k * m * n * WORD_BYTES / target.lds_bytes_per_clock)
    reads_results = any(x.max_size >= anchor.max_size for x in inputs_of(after, anchor))
    trips = np.ceil(finished / VALUES_IN_FLIGHT) * (finished > VALUES_IN_FLIGHT) * reads_results
    waiting = (1 + trips) * latency(target) + (waves_k > 1) * step_clocks(target, stages)

    fragments = np.maximum(4 * read / units, np.minimum(4 * read, OPERAND_REGISTERS))
    # Where copies leave registers free, new operands mostly take the places of spent ones.
    lagging = 1.2 * fragments if asynchronous else np.maximum(fragments, 8 * read / units)
    fragments = np.where(lag, lagging, fragments)
    registers = 24 + results * instruction.accumulator_type.itemsize / WORD_BYTES + fragments
    registers += moved[0] * moves[0].registers + moved[1] * moves[1].registers
    registers += np.where(finished <= VALUES_IN_FLIGHT, np.minimum(finished, PREFETCH_REGISTERS), 0)
    return Demand(
        blocks,
        waves,
        registers=registers
        + UNFIT * ((stages > steps + 1) | (steps * units < lag * _LEAST_LAGGING_UNITS)),
        lds_bytes=lds_bytes,
        busy=overlapped(
            simd_share * steps * products,
            simd_share * (steps * instructions * issue + once),
            steps * lds + meeting,
            steps * loads + storing,
        ),
        alone=(steps - 1) * step_alone
        + in_turn
        + loads
        + np.ceil(simd_share) * once
        + meeting
        + storing
        + waiting,
        traffic=blocks * (m + n) * steps * k * size,
    )


def _banded(group: Group, config: ContractionConfig) -> ContractionConfig:
    if all(group.slots[store.slot].dtype.itemsize == 1 for store in group.stores):
        config = replace(config, width=VECTOR_BYTES)
    _, down, across = config.tiles(group.space)
    band = math.gcd(down, _BAND) if isinstance(down, int) else 1
    return replace(config, band=band) if ix.high(across) > 2 * _BAND else config


def _variants(group: Group, config: Config) -> Iterator[ContractionConfig]:
    """The same tiles in the other order, without the swizzle, and with narrower stores."""
    assert isinstance(config, ContractionConfig)
    down = config.tiles(group.space)[1]
    if isinstance(down, int) and down > 1:
        yield replace(config, band=1 if config.band > 1 else down)
    yield replace(config, swizzle=False)
    yield replace(config, width=config.width // 2)


@cache
def _all_configs(
    target: Target, instruction: Instruction
) -> tuple[list[ContractionConfig], Numbers]:
    inner, outer, k = instruction.shape
    if instruction.is_matrix:
        columns = [n for n in (8, 16, 24, 32, 48, 64) if n % inner == 0]
        rows = [n for n in (16, 32, 48, 64, 80, 112) if n % outer == 0]
        depths = [depth_unit(instruction) * n for n in (1, 2, 4)]
    else:
        columns, rows = ([unit * n for n in (2, 4, 8)] for unit in (inner, outer))
        depths = [depth_unit(instruction) * n for n in (2, 4)]
    configs = [
        ContractionConfig(
            wave_m * waves_m, wave_n * waves_n, depth * waves_k, waves_m, waves_n, waves_k, stages
        )
        for wave_m, wave_n, depth in product(rows, columns, depths)
        if wave_m * wave_n <= _MOST_RESULTS
        if wave_m // outer * (wave_n // inner) * (depth // k) <= _MOST_UNROLLED_PRODUCTS
        for waves_m, waves_n, waves_k in product((1, 2, 4), (1, 2, 4), (1, 2, 4, 8))
        if waves_m * waves_n * waves_k <= _MOST_WAVES
        for stages in range(1 + target.async_copy, target.max_stages + 1)
    ]
    configs += [replace(config, lag=True) for config in configs if instruction.is_matrix]
    table = [(*vars(config).values(), config.lds_bytes(instruction)) for config in configs]
    return configs, np.array(table, np.float64)
