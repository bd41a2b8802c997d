"""One thread's share of the rows and columns, and the loop over it.

Short rows are unrolled. The builder then shares their loads between reductions, so they stay in
registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gfxpack._codegen.elements import element_index
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Mask, inside, unravel
from gfxpack._kernels.reduce.config import ReduceConfig, split_space

_RUN = 16  # The most steps that a CPU adds one after another, and the most runs in a longer one.


@dataclass(frozen=True)
class Point:
    """One vector of the space. Past the end of its row, it is not `real` and repeats the last."""

    at: Index
    column: Size
    real: Mask
    width: int


@dataclass(frozen=True)
class RowWindow:
    """The rows that one block of a chain computes, in the units of `ReduceConfig.extents`."""

    first: Size
    count: Size


class Share:
    def __init__(
        self,
        code: Thread,
        group: Group,
        config: ReduceConfig,
        block: Size,
        repeat: int,
        window: RowWindow | None = None,
    ) -> None:
        self.code, self.config = code, config
        self.column_shape = split_space(group)[1]
        rows, self.columns = config.extents(group)
        self.leftover_columns = config.leftovers(group)[1]
        self.rows_per_block = config.threads // config.threads_per_row
        self.results_per_thread = config.width if config.along_rows else config.rows_per_thread

        # Threads that are `spacing` apart share a row, within each `span` of threads.
        self.spacing = self.rows_per_block if config.along_rows else 1
        self.span = self.spacing * config.threads_per_row
        self.thread_in_row = code.id // self.spacing % config.threads_per_row
        self.local_row = code.id % self.spacing + code.id // self.span

        row = block * self.rows_per_block + self.local_row
        in_window = inside(row, window.count) if window else ()
        row = window.first + code.clamped(row, window.count) if window else row
        self.real_row = in_window + inside(row, rows)
        self.row_index = config.row_index(group, code.clamped(row, rows), repeat)
        self.steps = ix.ceil_div(self.columns, config.threads_per_row * config.unroll)
        if ix.high(self.steps) == 1 and ix.low(self.columns) > 0:
            self.steps = 1

    def points(self, step: Size) -> list[Point]:
        config, points = self.config, []
        width = 1 if config.along_rows else config.width
        for number in range(config.unroll):
            vector = (step * config.unroll + number) * config.threads_per_row + self.thread_in_row
            if (real := inside(vector, self.columns)) != (-1,):
                column = self.code.clamped(vector, self.columns) * width
                at = self.row_index + unravel(column + element_index(width), self.column_shape)
                points.append(Point(at, column, real, config.width))
        return points

    def sweep(
        self,
        state: list[Value],
        visit: Callable[[Sequence[Point], list[Value]], list[Value]],
        merge: Callable[[list[Value], list[Value]], list[Value]] | None = None,
    ) -> list[Value]:
        """Run `state = visit(points, state)` along the row, `unroll` points at a time.

        With `merge`, a CPU may start short runs from the first state, and merge their last ones.
        """

        def advance(step: Size, old: list[Value]) -> list[Value]:
            return visit(self.points(step), old)

        if self.code.target.is_cpu:
            state = repeat_in_runs(self.code, self.steps, state, advance, merge)
        else:
            state = self.code.repeat(self.steps, state, advance)

        def visit_leftover(number: Size, old: list[Value]) -> list[Value]:
            column = self.columns * self.config.width + number
            at = self.row_index + unravel(column, self.column_shape)
            return visit([Point(at, column, (), 1)], old)

        return self.code.repeat(self.leftover_columns, state, visit_leftover)


def repeat_in_runs(
    code: Thread,
    count: Size,
    initial: Sequence[Value],
    body: Callable[[Size, list[Value]], Sequence[Value]],
    merge: Callable[[list[Value], list[Value]], list[Value]] | None,
) -> list[Value]:
    """A loop of a CPU that is nested as a tree, so that a long sum loses few digits.

    On a GPU, the many threads that share a row have that effect.
    """
    if merge is None or ix.high(count) <= 2 * _RUN:
        return _repeat_in_vectors(code, count, initial, body)

    def add_run(number: Size, total: list[Value]) -> list[Value]:
        def advance(offset: Size, old: list[Value]) -> Sequence[Value]:
            return body(code.bind(code.lower(number * _RUN + offset), count, uniform=True), old)

        length = _RUN if count % _RUN == 0 else ix.minimum(count - number * _RUN, _RUN)
        return merge(total, _repeat_in_vectors(code, length, initial, advance))

    return repeat_in_runs(code, ix.ceil_div(count, _RUN), initial, add_run, merge)


def _repeat_in_vectors(
    code: Thread,
    count: Size,
    state: Sequence[Value],
    body: Callable[[Size, list[Value]], Sequence[Value]],
) -> list[Value]:
    """Like `Thread.repeat`, with the state carried in vectors, for CPUs.

    Kernels spell their arithmetic element by element. clang's vectoriser joins the elements again,
    working backwards from each vector that is stored or carried around a loop.
    """
    vectors: list[list[int]] = []
    for dtype in dict.fromkeys(x.type for x in state):
        numbers = [n for n, x in enumerate(state) if x.type == dtype]
        while numbers:
            fitting = code.target.vector_bytes // dtype.itemsize if dtype.itemsize >= 4 else 1
            width = min(fitting, 1 << len(numbers).bit_length() - 1)
            vectors.append(numbers[:width])
            numbers = numbers[width:]

    def packed(scalars: Sequence[Value]) -> list[Value]:
        return [code.pack([scalars[n] for n in numbers]) for numbers in vectors]

    def unpacked(values: Sequence[Value]) -> list[Value]:
        scalars = list(state)
        for numbers, vector in zip(vectors, values, strict=True):
            for n, x in zip(numbers, code.unpack(vector), strict=True):
                scalars[n] = x
        return scalars

    last = code.repeat(count, packed(state), lambda n, old: packed(body(n, unpacked(old))))
    return unpacked([code.value("call", x.type, x, detail="as_whole", width=x.width) for x in last])
