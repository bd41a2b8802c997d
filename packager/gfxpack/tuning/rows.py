"""The configurations of a reduction or an elementwise kernel, and what each would cost."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from gfxpack.fusion import Group
from gfxpack.ir import index as ix
from gfxpack.ir.index import Size
from gfxpack.ir.indexmap import IndexMap
from gfxpack.ir.primitives import Input, Reduce
from gfxpack.kernels.body import VECTOR_BYTES
from gfxpack.kernels.rows import RowsConfig, split_space
from gfxpack.targets import Target
from gfxpack.tuning.machine import (
    Candidate,
    Demand,
    best,
    latency,
    load_clocks,
    operations,
    overlapped,
)

_WIDEST = 8
_MOST_UNROLLED = 9
_MOST_UNROLLED_OPERATIONS = 4000
_SECTOR_BYTES = 32  # The least that the cache fetches.
_MOST_PARTS = 32  # Of a row, that meet in LDS.
_EXCHANGE_CLOCKS = 30


def rank_rows(group: Group, target: Target, count: int | None) -> list[Candidate]:
    along_rows, itemsize = _main_read(group)
    row_shape, column_shape = split_space(group)
    rows, columns = (ix.high(ix.product(shape)) for shape in (row_shape, column_shape))
    sizes = [size for size in (row_shape if along_rows else column_shape) if size != 1]
    widest = min(_power_of_two_in(ix.product(sizes[-1:] if group.depth else sizes)), _WIDEST)
    reductions = [node for node in group.nodes if isinstance(node.op, Reduce)]
    sweeps = max(len({node.stage for node in reductions}) + _writes_columns(group), 1)
    work = 1 + operations(group.nodes) + len(reductions)
    reads = max(sum(isinstance(x.op, Input) and x.max_size > 1 for x in group.nodes), 1)

    configs = []
    for threads, sharers, width in product(
        (64, 128, 256, 512, 1024), _powers(1024), _powers(widest)
    ):
        vectors = columns if along_rows else columns // width
        parts = sharers // max(
            target.wave_size * sharers // threads if along_rows else target.wave_size, 1
        )
        if sharers <= threads and sharers < 2 * max(vectors, 1) and parts <= _MOST_PARTS:
            limit = min(max(_MOST_UNROLLED_OPERATIONS // (work * width), 1), _MOST_UNROLLED)
            unroll = _unroll(max(-(-vectors // sharers), 1), limit)
            configs.append(RowsConfig(threads, sharers, width, along_rows, unroll))
    threads, sharers, width, _, unroll = np.array([[*vars(x).values()] for x in configs], float).T

    per_thread = width if along_rows else 1
    blocks = np.ceil(rows / per_thread / (threads / sharers))
    vectors = np.ceil(columns * per_thread / width / sharers)
    steps, waves = np.ceil(vectors / unroll), threads / target.wave_size
    passes = np.where(steps > 1, sweeps, 1)
    adjacent = (threads / sharers if along_rows else sharers) * width * itemsize
    fetched = threads * vectors * width * itemsize * np.maximum(_SECTOR_BYTES * 2 / adjacent, 1)
    loads = load_clocks(target, fetched * passes, blocks)
    accesses = reads * np.ceil(width * itemsize / VECTOR_BYTES) * passes
    exchanges = np.log2(sharers) * len(reductions) * per_thread
    through_lds = (sharers * (threads / sharers if along_rows else 1) > target.wave_size) & (
        sharers > 1
    )
    exchanges = exchanges + through_lds * len(reductions) * per_thread * np.minimum(sharers, waves)
    instructions = (
        30 + vectors * (width * (work + reads) + 6 * accesses) + 3 * exchanges
    ) * target.costs.vector
    simd_share = waves / target.simds_per_unit
    busy = overlapped(simd_share * instructions, loads)
    waiting = (steps * passes + 1) * latency(target) + (
        np.log2(sharers) + 3 * through_lds
    ) * _EXCHANGE_CLOCKS * sweeps
    demand = Demand(
        blocks,
        waves,
        registers=24 + np.minimum(unroll * width * min(reads, 3) * (1 if sweeps > 1 else 0.5), 160),
        lds_bytes=through_lds * waves * threads / sharers * per_thread * 8 * len(reductions),
        busy=busy + _EXCHANGE_CLOCKS,
        alone=np.maximum(busy, 2 * instructions) + waiting,
    )
    return best(group, target, demand, configs.__getitem__, count)


def _main_read(group: Group) -> tuple[bool, int]:
    """Whether the largest array read is laid out along the rows, and the size of its elements."""
    whole = IndexMap.identity(group.space)
    pending = [(node.inputs[0], whole) for node in group.nodes if isinstance(node.op, Reduce)]
    pending = pending or [(store.value, store.position) for store in group.stores]
    seen, largest, strides, itemsize = set(), 0, (0.0,) * len(group.space), 4
    for node, position in pending:
        if isinstance(node.op, Input) and node.max_size > largest:
            largest, strides = node.max_size, position.strides()
            itemsize = group.slots[group.slot_of(node)].dtype.itemsize
        elif node not in seen:
            seen.add(node)
            viewed = [] if node.base is node else [(node.base, position.then(node.mapping))]
            pending += viewed + [(operand, position) for operand in node.pointwise_inputs]
    kept = len(group.space) - group.depth
    by_row, by_column = (
        min(filter(None, part), default=math.inf) for part in (strides[:kept], strides[kept:])
    )
    return group.depth == 0 or by_row < by_column, itemsize


def _writes_columns(group: Group) -> bool:
    return any(
        store.value.max_size > ix.high(ix.product(split_space(group)[0])) for store in group.stores
    )


def _power_of_two_in(size: Size) -> int:
    content = math.gcd(*ix.terms(size).values())
    return max(content & -content, 1)


def _powers(limit: int) -> list[int]:
    return [1 << n for n in range(limit.bit_length())]


def _unroll(iterations: int, limit: int) -> int:
    """All iterations if they are few, or else a count that leaves few spare in the last step."""
    if iterations <= limit:
        return iterations
    return min(
        range(max(limit // 2, 1), limit + 1), key=lambda count: (-iterations % count, -count)
    )
