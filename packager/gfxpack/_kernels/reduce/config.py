"""The configuration of a reduction or an elementwise kernel, and its search space."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from gfxpack._codegen.elements import element_index
from gfxpack._codegen.units import common_factor, units_in
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Shape, unravel
from gfxpack._ir.primitives import Reduce
from gfxpack._kernels.interface import Config
from gfxpack._kernels.reduce.reads import largest_reads, repeats_in_runs
from gfxpack._targets import Target

_THREADS = (64, 128, 256, 512, 1024)
_WIDEST = 8
_MOST_UNROLLED = 9
_MOST_UNROLLED_OPERATIONS = 4000
_MOST_HELD_ELEMENTS, _MOST_HELD_VECTORS = 128, 32  # In registers, between two sweeps.
_SHARING_ROWS = (2, 4)
_REPEATS = (2, 4, 7)
_MOST_PARTS = 32  # The partial results of one row that are merged through LDS.


@dataclass(frozen=True)
class ReduceConfig(Config):
    threads: int
    threads_per_row: int
    """A power of two."""
    width: int
    """How many neighbouring elements a thread takes at once. On a GPU it divides their axis."""
    along_rows: bool
    """Whether neighbours in memory lie in different rows. Vectors and threads then go that way."""
    unroll: int
    """How many vectors a thread takes in each step along its row."""
    rows_per_thread: int = 1
    """Neighbouring rows can share loads, such as overlapping windows or a group's mean."""
    partials: bool = False
    """Whether each element of a vector keeps a partial result until the row has ended."""

    def extents(self, group: Group) -> tuple[Size, Size]:
        """Rows and columns, counted in what a thread takes at once."""
        rows, columns = map(ix.product, split_space(group))
        if self.along_rows:
            return rows // (self.width * self.rows_per_thread), columns
        return rows // self.rows_per_thread, columns // self.width

    def row_index(self, group: Group, number: Size, repeat: int) -> Index:
        """A thread's rows: a vector along the last axis, and repeats along the one before."""
        shape, repeats = split_space(group)[0], self.rows_per_thread
        if not self.along_rows:
            return unravel(number * repeats + element_index(repeats), shape)
        if repeats > 1:
            vectors = last_axes(shape)[-1] // self.width
            number = (number // vectors * repeats + repeat) * vectors + number % vectors
        return unravel(number * self.width + element_index(self.width), shape)

    def blocks(self, group: Group) -> Size:
        return ix.ceil_div(self.extents(group)[0], self.threads // self.threads_per_row)

    def leftovers(self, group: Group) -> tuple[Size, Size]:
        """The rows and the columns after the last whole vector. A CPU takes them one by one."""
        rows, columns = map(ix.product, split_space(group))
        return (rows % self.width, 0) if self.along_rows else (0, columns % self.width)


def split_space(group: Group) -> tuple[Shape, Shape]:
    """The axes of the rows, and those of the columns."""
    kept = len(group.space) - group.depth
    return group.space[:kept], group.space[kept:]


def last_axes(shape: Shape) -> Shape:
    """The last two sizes that are not 1."""
    return (1, 1, *(size for size in shape if size != 1))[-2:]


def search_space(
    group: Group, target: Target, along_rows: bool, work: int
) -> Iterator[ReduceConfig]:
    row_shape, column_shape = split_space(group)
    columns = ix.high(ix.product(column_shape))
    before, last = last_axes(row_shape if along_rows else column_shape)
    widest = math.gcd(common_factor(last if group.depth else ix.product(row_shape)), _WIDEST)
    shares_runs = not group.depth and any(map(repeats_in_runs, largest_reads(group)))
    # A thread that holds much of its row has little to exchange, and leaves the other threads to
    # the neighbouring rows, so the block reads longer runs of memory.
    holds_rows = along_rows and takes_statistics(group)
    for threads, row_threads, width in product(_THREADS, _powers(max(_THREADS)), _powers(widest)):
        vectors = max(columns if along_rows else columns // width, 1)
        in_a_wave = target.wave_size * row_threads // threads if along_rows else target.wave_size
        parts = row_threads // max(in_a_wave, 1)
        if row_threads > threads or row_threads >= 2 * vectors or parts > _MOST_PARTS:
            continue
        own = units_in(vectors, row_threads)
        affordable = max(_MOST_UNROLLED_OPERATIONS // (work * width), 1)
        unroll = _unroll(own, min(affordable, _MOST_UNROLLED))
        config = ReduceConfig(threads, row_threads, width, along_rows, unroll)
        yield config
        most_held = min(_MOST_HELD_VECTORS, _MOST_HELD_ELEMENTS // width, affordable)
        if holds_rows and unroll < own <= most_held:
            yield replace(config, unroll=own)
        if shares_runs and common_factor(last) % width == 0:
            fitting = (n for n in _SHARING_ROWS if common_factor(before) % n == 0)
            yield from (replace(config, rows_per_thread=n) for n in fitting)
        if along_rows and row_threads == 1 < config.unroll == vectors and not writes_columns(group):
            for repeats in _REPEATS:
                is_short = repeats * width * work * vectors < _MOST_UNROLLED_OPERATIONS
                if is_short and common_factor(before) % repeats == 0:
                    yield replace(config, rows_per_thread=repeats)


def stage_count(group: Group) -> int:
    """How many of its reductions must wait for each other, as a variance does for its mean."""
    return len({node.stage for node in group.nodes if isinstance(node.op, Reduce)})


def takes_statistics(group: Group) -> bool:
    """Whether it goes over each row several times, for a few numbers."""
    return stage_count(group) > 1 and not writes_columns(group)


def writes_columns(group: Group) -> bool:
    rows = ix.high(ix.product(split_space(group)[0]))
    return any(store.value.max_size > rows for store in group.stores)


def _powers(limit: int) -> list[int]:
    return [1 << n for n in range(limit.bit_length())]


def _unroll(iterations: int, limit: int) -> int:
    """All iterations if they are few, or else a count that leaves few spare in the last step."""
    if iterations <= limit:
        return iterations
    counts = range(max(limit // 2, 1), limit + 1)
    return min(counts, key=lambda count: (-iterations % count, -count))
