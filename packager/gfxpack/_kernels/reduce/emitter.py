"""The emitter for reductions and elementwise kernels: each stage's reductions, then the stores."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from gfxpack._codegen.body import Body, PendingStore
from gfxpack._codegen.epilogue import prefetch
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._fusion import Group, Store
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.primitives import Reduce
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._kernels.reduce.config import ReduceConfig, split_space, takes_statistics
from gfxpack._kernels.reduce.reducer import Reducer
from gfxpack._kernels.reduce.share import Point, RowWindow, Share
from gfxpack._kernels.reduce.sweep import reduce_rows
from gfxpack._targets import Target

_PREFETCH_REGISTERS = 64


def emit_reduce(group: Group, target: Target, config: ReduceConfig) -> Generated:
    code = Thread(config.threads, target, group.symbols)
    body = Body(code, group)
    rows, columns = map(ix.product, split_space(group))
    whole = config.blocks(group)
    blocks = whole + config.leftovers(group)[0]

    with code.each_block(blocks) as block:
        if _goes_backwards(group, target):
            block = code.bind(code.lower(blocks - 1 - block), blocks, uniform=True)
            _keep_the_beginning(body, config, block)
        if blocks == whole:
            run_block(body, config, block)
        else:
            with code.when(code.holds((whole - 1 - block,))):
                run_block(body, config, code.bind(code.lower(block), whole))
            with code.when(code.holds((block - whole,))):  # A block for each leftover row.
                row = code.lower(whole * config.width + block - whole)
                run_block(body, replace(config, width=1), code.bind(row, rows))

    name = kernel_name("reduce", rows, columns) if group.depth else kernel_name("map", rows)
    return Generated(name, body.finish(), blocks)


def _goes_backwards(group: Group, target: Target) -> bool:
    """Whether it takes statistics of an array that outgrows the cache.

    Other kernels go forwards. So the cache still holds the end of what the last one wrote, and will
    hold the beginning for the next one to read.
    """
    is_large = ix.high(group.bytes_moved) > target.cache_bytes // 2
    return is_large and takes_statistics(group) and not target.is_cpu


def _keep_the_beginning(body: Body, config: ReduceConfig, block: Size) -> None:
    """Marks all but the array's beginning to leave the cache first, so that more of that stays."""
    code, group = body.code, body.group
    largest = max(body.memories, key=lambda memory: memory.slot.max_bytes)
    reads_once = ix.at_most(config.extents(group)[1], config.threads_per_row * config.unroll)
    if code.target.backend == "nvptx" and reads_once:
        room = code.target.cache_bytes // 2
        kept = ix.high(config.blocks(group)) * room // ix.high(group.bytes_moved)
        code.streamed, code.streams_if = {largest.base}, code.holds((block - kept,))


def run_block(
    body: Body, config: ReduceConfig, block: Size, window: RowWindow | None = None
) -> None:
    pending = []
    for repeat in range(config.rows_per_thread if config.along_rows else 1):
        share = Share(body.code, body.group, config, block, repeat, window)
        pending += _run_share(body, share)
    body.write(pending)


def _run_share(body: Body, share: Share) -> list[PendingStore]:
    """Emits a thread's work, except the stores of one value per row, which it returns."""
    group = body.group
    per_row = [store for store in group.stores if _is_per_row(group, store)]
    per_column = [store for store in group.stores if store not in per_row]
    nodes = sorted((x for x in group.nodes if isinstance(x.op, Reduce)), key=lambda x: x.stage)
    reducers = [Reducer(body.code, node) for node in nodes]

    def row_stores() -> list[PendingStore]:
        at, only = share.row_index + (0,) * group.depth, (*share.real_row, -share.thread_in_row)
        return body.stores(per_row, at, share.results_per_thread, only=only)

    def column_stores(points: Sequence[Point]) -> list[PendingStore]:
        pending = []
        for point in points:
            only = share.real_row + point.real
            pending += body.stores(per_column, point.at, point.width, only=only)
        return pending

    def rehearse() -> list[PendingStore]:
        for reducer in reducers:
            body.provide(reducer.node, [reducer.result(reducer.initial())])
        points = share.points(0) if share.steps == 1 else ()
        return row_stores() + column_stores(points)

    def write(points: Sequence[Point], state: list[Value]) -> list[Value]:
        body.write(column_stores(points))
        return state

    if reducers:
        prefetch(body, rehearse, _PREFETCH_REGISTERS)
    for _, independent in groupby(reducers, key=lambda reducer: reducer.node.stage):
        reduce_rows(body, share, list(independent))
    pending = row_stores()
    body.code.start_loads(store.value for store in pending)
    if per_column:
        share.sweep([], write)
    return pending


def _is_per_row(group: Group, store: Store) -> bool:
    rank = len(group.space)
    return not any(map(store.position.reads, range(rank - group.depth, rank)))
