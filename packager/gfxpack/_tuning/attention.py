"""The configurations of attention, and what each would cost."""

from __future__ import annotations

from itertools import product

import numpy as np

from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.primitives import Attention
from gfxpack._kernels.attention import AttentionConfig, key_unit, padded_depth
from gfxpack._kernels.tiles.instruction import instruction_for
from gfxpack._kernels.tiles.product import depth_unit, operand_words
from gfxpack._kernels.units import VECTOR_BYTES, round_up, units_in
from gfxpack._targets import Target
from gfxpack._tuning.machine import (
    UNFIT,
    Candidate,
    Demand,
    best,
    latency,
    load_clocks,
    overlapped,
    step_clocks,
    typical,
)

_MOST_UNROLLED_PRODUCTS = 1024
_SOFTMAX_INSTRUCTIONS = 6  # For each score.


def rank_attention(group: Group, target: Target, count: int | None) -> list[Candidate]:
    assert group.anchor is not None
    assert isinstance(group.anchor.op, Attention)
    q, k, _, *extras = group.anchor.inputs
    instruction = instruction_for(target, group.anchor.op.operand_type)
    inner, outer, step_k = instruction.shape
    groups, all_queries, all_keys = map(typical, (*group.space[:2], k.shape[1]))
    all_columns, depth = ix.high(group.space[2]), padded_depth(instruction, q.shape[2])
    unit = 2 * inner if inner < 16 else inner
    widths = {round_up(units_in(all_columns, parts), unit) for parts in (1, 2, 4, 8)}
    configs = [
        AttentionConfig(
            rows * outer * waves, keys * key_unit(instruction), columns, waves, stages, hold
        )
        for rows, keys, columns, waves in product((1, 2), (1, 2, 4), sorted(widths), (1, 2, 4, 8))
        for stages, hold in product(range(1, min(target.max_stages, 3) + 1), (True, False))
    ]
    table = [(*vars(config).values(), config.lds_bytes(instruction, depth)) for config in configs]
    queries, keys, columns, waves, stages, hold, lds_bytes = np.array(table, np.float64).T
    size, issue = instruction.operand_type.itemsize, target.costs.vector
    rows, threads, nothing = queries / waves, waves * target.wave_size, np.zeros_like(keys)
    blocks = groups * np.ceil(all_queries / queries) * np.ceil(all_columns / columns)
    steps = np.ceil(all_keys / keys)

    scores, results = keys * rows / target.wave_size, columns * rows / target.wave_size
    moved = np.ceil(keys * (depth + columns) * size / VECTOR_BYTES / threads)
    words = operand_words(instruction, keys, rows * (1 - hold), nothing + depth)
    read = (words + operand_words(instruction, columns, nothing, keys)) * 4 / VECTOR_BYTES
    instructions = (
        40 + read + 8 * moved + scores * (_SOFTMAX_INSTRUCTIONS + 2 * len(extras)) + results
    )
    work = rows * keys * (depth + columns)
    products = work / (instruction.rate / target.simds_per_unit)
    lds = (read + 2 * moved) * threads * VECTOR_BYTES / target.lds_bytes_per_clock
    loads = load_clocks(target, keys * (depth + columns) * size, blocks)
    simd_share = waves / target.simds_per_unit
    step_busy = overlapped(simd_share * products, simd_share * instructions * issue, lds, loads)
    in_turn = np.ceil(simd_share) * (products + instructions * issue) + lds / 2
    in_turn += 2 * step_clocks(target, stages)

    held = hold * operand_words(instruction, nothing, rows, nothing + depth)
    unit_depth = nothing + depth_unit(instruction)
    fragments = operand_words(instruction, np.maximum(keys, columns), rows, unit_depth)
    unrolled = work / (inner * outer * step_k)
    too_long = unrolled > max(_MOST_UNROLLED_PRODUCTS, 2 * unrolled.min())
    registers = 36 + held + results + scores * (2 + len(extras)) + fragments + 6 * moved
    demand = Demand(
        blocks,
        waves,
        registers=registers + UNFIT * (too_long | (stages > steps + 1)),
        lds_bytes=lds_bytes,
        busy=steps * step_busy + simd_share * 200 * issue,
        alone=steps * overlapped(in_turn, latency(target) / 2 + loads) + 2 * latency(target),
        traffic=blocks * (queries * depth + steps * keys * (depth + columns)) * size,
    )
    return best(group, target, demand, configs.__getitem__, count)
