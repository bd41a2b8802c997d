"""What each configuration of a reduction or an elementwise kernel would cost."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gfxpack._codegen.units import VECTOR_BYTES
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.indexmap import ravel, unravel
from gfxpack._ir.primitives import Reduce
from gfxpack._kernels.cost_model import (
    EXCHANGE_CLOCKS,
    Demand,
    best,
    fields_of,
    latency,
    load_clocks,
    operations,
    overlapped,
    typical,
)
from gfxpack._kernels.interface import Candidate
from gfxpack._kernels.reduce.config import (
    ReduceConfig,
    last_axes,
    search_space,
    split_space,
    stage_count,
    writes_columns,
)
from gfxpack._kernels.reduce.packed_cost import is_packed_product, rank_packed
from gfxpack._kernels.reduce.reads import ArrayRead, largest_reads, reads_along_rows
from gfxpack._targets import Target

_SECTOR_BYTES = 32  # The least that the cache fetches.
# With early launches, a unit of an H200 took this long for each of 250 small blocks.
_EARLY_BLOCK_CLOCKS, _MANY_BLOCKS = 280, 128


def rank_reduce(group: Group, target: Target, count: int | None) -> list[Candidate]:
    if is_packed_product(group):
        return rank_packed(group, target, count)
    configs, demand = reduce_demand(group, target)
    if "early_launch" in target.features:
        is_long = demand.blocks > _MANY_BLOCKS * target.compute_units
        demand = replace(demand, busy=np.maximum(demand.busy, is_long * _EARLY_BLOCK_CLOCKS))
    return best(group, target, demand, configs, count)


def reduce_demand(group: Group, target: Target) -> tuple[list[ReduceConfig], Demand]:
    """The search space, and what each of its configurations asks for."""
    reads = largest_reads(group)
    along_rows = reads_along_rows(group, reads)
    rows, columns = (typical(ix.product(shape)) for shape in split_space(group))
    reductions = [node for node in group.nodes if isinstance(node.op, Reduce)]
    sweeps = max(stage_count(group) + writes_columns(group), 1)
    work = 1 + operations(group.nodes) + len(reductions)
    configs = list(search_space(group, target, along_rows, work))
    threads, row_threads, width = fields_of(configs, "threads", "threads_per_row", "width")
    unroll, repeats = fields_of(configs, "unroll", "rows_per_thread")
    fresh = {
        n: _fresh_share(group, reads, n) for n in {config.rows_per_thread for config in configs}
    }
    loaded = np.array([fresh[config.rows_per_thread] for config in configs])

    per_thread = width * repeats if along_rows else 1
    blocks = np.ceil(rows / per_thread / (threads / row_threads))
    vectors = np.ceil(columns / (1 if along_rows else width) / row_threads)
    steps, waves = np.ceil(vectors / unroll), threads / target.wave_size
    passes, vectors = np.where(steps > 1, sweeps, 1), vectors * repeats

    # The clocks for which a block's loads occupy the shared cache, and the unit's own.
    itemsize = reads[0].itemsize if reads else 4
    adjacent = (threads / row_threads if along_rows else row_threads) * width * itemsize
    asked = threads * vectors * width * itemsize * np.maximum(_SECTOR_BYTES * 2 / adjacent, 1)
    # Elements that several threads read, as in overlapping windows, mostly hit the unit's cache.
    distinct = min(2 * reads[0].size / max(rows * columns, 1), 1) if reads else 0
    loads = load_clocks(target, asked * passes * distinct, blocks)
    nearby = asked * passes * loaded / target.lds_bytes_per_clock

    # A thread's instructions.
    accesses = loaded * np.ceil(width * itemsize / VECTOR_BYTES) * passes
    span = row_threads * (threads / row_threads if along_rows else 1)
    through_lds = (span > target.wave_size) & (row_threads > 1)
    exchanges = np.log2(row_threads) + through_lds * np.minimum(row_threads, waves)
    # A node that is smaller than the space, such as a row's mean, is computed less often.
    pointwise = sum(
        operations([x]) * min(typical(x.size) / max(rows * columns, 1), 1) for x in group.nodes
    )
    instructions = 15 + vectors * (0.8 * width * (pointwise + loaded) + 2 * accesses)
    instructions = instructions + exchanges * len(reductions) * per_thread
    clocks = instructions * target.costs.vector
    busy = overlapped(waves / target.simds_per_unit * clocks, loads, nearby)

    meeting = (np.log2(row_threads) + 3 * through_lds) * EXCHANGE_CLOCKS * sweeps
    held = unroll * repeats * width * (2.8 if sweeps > 1 else 0.7 * np.minimum(loaded, 3))
    rows_at_once = np.minimum(target.compute_units * target.max_workgroup_size / row_threads, rows)
    evicted = np.minimum(2 * rows_at_once * columns * itemsize / target.cache_bytes, 1)
    demand = Demand(
        blocks,
        waves,
        registers=20 + np.minimum(held, 230),
        lds_bytes=through_lds * waves * threads / row_threads * per_thread * 8 * len(reductions),
        busy=busy,
        alone=busy + 1.5 * clocks + (1 + steps * passes / 3) * latency(target) + meeting,
        fetches=1 + (passes - 1) * evicted / 2,
    )
    return configs, demand


def _fresh_share(group: Group, reads: list[ArrayRead], repeats: int) -> float:
    """The loads for each point of the space, after a thread's rows have shared what they can."""
    if repeats == 1:
        return max(len(reads), 1)
    row_shape, column_shape = split_space(group)
    last = last_axes(row_shape)[-1]
    first = ix.counter("first", ix.product(row_shape) // (last * repeats)) * repeats
    points = [
        unravel((first + repeat) * last, row_shape) + unravel(column, column_shape)
        for repeat in range(repeats)
        for column in range(ix.high(ix.product(column_shape)))
    ]
    places = ({ravel(x.position(at), x.position.source) for at in points} for x in reads)
    return sum(map(len, places)) / len(points)
