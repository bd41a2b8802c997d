"""The configurations of a contraction, and what each would cost."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from gfxpack.fusion import Group
from gfxpack.ir import index as ix
from gfxpack.ir.primitives import Contract
from gfxpack.kernels.body import VECTOR_BYTES
from gfxpack.kernels.contraction import ContractionConfig
from gfxpack.kernels.epilogue import PREFETCH_REGISTERS
from gfxpack.kernels.tiles.instruction import Instruction, instruction_for
from gfxpack.kernels.tiles.product import OPERAND_REGISTERS, depth_unit, operand_words
from gfxpack.kernels.tiles.supply import moves_in_vectors
from gfxpack.targets import Target
from gfxpack.tuning.machine import (
    Candidate,
    Demand,
    Numbers,
    best,
    latency,
    load_clocks,
    operations,
    overlapped,
)

_MOST_WAVES = 8
_MOST_UNROLLED_PRODUCTS = 512  # In one step. More would cost build time and instruction cache.
_MOST_RESULTS = 64 * 64  # Of a wave.
_BAND = 8


def rank_contraction(group: Group, target: Target, count: int | None) -> list[Candidate]:
    assert group.anchor is not None
    assert isinstance(group.anchor.op, Contract)
    instruction = instruction_for(target, group.anchor.op.operand_type)
    configs, table = _all_configs(target, instruction)
    m, n, k, waves_m, waves_n, waves_k, stages, *_, lds_bytes = table.T
    groups, rows, columns = map(ix.high, group.space)
    size, issue = instruction.operand_type.itemsize, target.costs.vector
    waves = waves_m * waves_n * waves_k
    threads, wave_m, wave_n, depth = waves * target.wave_size, m / waves_m, n / waves_n, k / waves_k
    blocks = groups * np.ceil(rows / m) * np.ceil(columns / n)
    steps = np.ceil(ix.high(group.anchor.inputs[0].shape[2]) / k)

    # One step, for one thread: the vectors that it moves to LDS, and those that it reads back.
    moved = [np.ceil(side * k * size / VECTOR_BYTES / threads) for side in (m, n)]
    read = operand_words(instruction, wave_n, wave_m, depth) * 4 / VECTOR_BYTES
    instructions, staged = 10 + read, np.zeros_like(read)
    for vectors, operand in zip(moved, group.anchor.inputs, strict=True):
        whole = moves_in_vectors(operand, size)
        addressing = 3 + 3 * len(operand.mapping.mask) / 2
        instructions = instructions + vectors * (
            addressing if whole else 2 * addressing * VECTOR_BYTES / size
        )
        staged = staged + vectors * (2 if whole and target.async_copy else 6 if whole else 16)
    products = wave_m * wave_n * depth / (instruction.rate / target.simds_per_unit)
    lds = (read + sum(moved)) * threads * VECTOR_BYTES / target.lds_bytes_per_clock
    loads = load_clocks(target, (m + n) * k * size, blocks)
    simd_share = waves / target.simds_per_unit
    step_busy = overlapped(simd_share * products, simd_share * instructions * issue, lds, loads)
    in_turn = np.ceil(simd_share) * (products + instructions * issue) + lds / 2
    in_turn = in_turn + target.costs.barrier * (4 - np.minimum(stages, 2))
    step_alone = np.maximum(
        np.maximum(in_turn, step_busy), (latency(target) + loads) / np.maximum(stages - 1, 1)
    )

    results = wave_m * wave_n / target.wave_size
    after = [node for node in group.nodes if node.stage >= group.anchor.stage]
    finishing = (60 + 10 * sum(moved) + results * (1 + (1 + operations(after)) / waves_k)) * issue
    meeting = (waves_k > 1) * (2 * waves_k * m * n * 4 / target.lds_bytes_per_clock + 100)
    words = instruction.accumulator_type.itemsize / 4
    fragments = np.maximum(
        read * 4 * depth_unit(instruction) / depth, np.minimum(read * 4, OPERAND_REGISTERS)
    )
    prefetched = np.minimum(results / waves_k, PREFETCH_REGISTERS)
    registers = 24 + results * words + fragments + staged + prefetched
    demand = Demand(
        blocks,
        waves,
        registers=registers + 1000 * (stages > steps + 1),
        lds_bytes=lds_bytes,
        busy=steps * step_busy + simd_share * finishing + meeting,
        alone=steps * step_alone + 2 * latency(target) + 2 * finishing + meeting,
    )
    return best(group, target, demand, lambda number: _banded(group, configs[number]), count)


def _banded(group: Group, config: ContractionConfig) -> ContractionConfig:
    _, down, across = config.tiles(group.space)
    large = isinstance(down, int) and down % _BAND == 0 and ix.high(across) > 2 * _BAND
    return replace(config, band=_BAND) if large else config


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
    table = [(*vars(config).values(), config.lds_bytes(instruction)) for config in configs]
    return configs, np.array(table, np.float64)
