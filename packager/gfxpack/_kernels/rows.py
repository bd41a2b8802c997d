"""The generator for reductions, with all that comes before, between and after them.

The space is seen as rows by columns, and each reduction combines the columns. With no reduction
there is one column, and this is the elementwise generator too. Short rows are unrolled, so that
the builder's sharing of values keeps them in registers from one reduction to the next.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

from gfxpack._fusion import Group, Store
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Mask, Shape, inside, unravel
from gfxpack._ir.primitives import Reduce
from gfxpack._kernels.body import Body, PendingStore, arithmetic
from gfxpack._kernels.body.packed import add_packed_dot
from gfxpack._kernels.code.ir import Value
from gfxpack._kernels.code.thread import Thread
from gfxpack._kernels.epilogue import prefetch
from gfxpack._kernels.generated import Generated
from gfxpack._kernels.host.vectors import repeat_in_vectors
from gfxpack._kernels.lanes import at_lane, in_step, lanes
from gfxpack._kernels.reductions import Reducer, State, chosen
from gfxpack._targets import Target

_PREFETCH_REGISTERS = 64


@dataclass(frozen=True)
class RowsConfig:
    threads: int
    sharers: int
    """How many threads share a row. A power of two."""
    width: int
    """How many neighbouring elements a thread takes at once. On a GPU it divides their axis."""
    along_rows: bool
    """Whether neighbours in memory, and so those elements and adjacent threads, differ in row."""
    unroll: int
    repeats: int = 1
    """How many neighbouring rows a thread takes, to share the loads of windows or of a vector."""
    partials: bool = False
    """Whether those elements, if they are of one row, are merged only once the row has ended."""

    def extents(self, group: Group) -> tuple[Size, Size]:
        """Rows and columns, counted in what a thread takes at once."""
        rows, columns = map(ix.product, split_space(group))
        if self.along_rows:
            return rows // (self.width * self.repeats), columns
        return rows // self.repeats, columns // self.width

    def row_index(self, group: Group, number: Size, repeat: int) -> Index:
        """Where a thread's rows lie: lanes go along the last axis, repeats along the one before."""
        shape = split_space(group)[0]
        if not self.along_rows:
            return unravel(number * self.repeats + lanes(self.repeats), shape)
        if self.repeats > 1:
            vectors = last_axes(shape)[-1] // self.width
            number = (number // vectors * self.repeats + repeat) * vectors + number % vectors
        return unravel(number * self.width + lanes(self.width), shape)

    def blocks(self, group: Group) -> Size:
        return ix.ceil_div(self.extents(group)[0], self.threads // self.sharers)

    def leftovers(self, group: Group) -> tuple[Size, Size]:
        """The rows and the columns after the last whole vector. A CPU takes them one by one."""
        rows, columns = map(ix.product, split_space(group))
        return (rows % self.width, 0) if self.along_rows else (0, columns % self.width)


def split_space(group: Group) -> tuple[Shape, Shape]:
    kept = len(group.space) - group.depth
    return group.space[:kept], group.space[kept:]


def last_axes(shape: Shape) -> Shape:
    """The last two sizes that are not 1."""
    return (1, 1, *(size for size in shape if size != 1))[-2:]


@dataclass(frozen=True)
class _Point:
    """One vector of the space. Past the end of its row, it is not `real` and repeats the last."""

    at: Index
    column: Size
    real: Mask
    width: int


def generate_rows(group: Group, target: Target, config: RowsConfig) -> Generated:
    code = Thread(config.threads, target, group.symbols)
    body = Body(code, group)
    whole = config.blocks(group)
    blocks = whole + config.leftovers(group)[0]

    def run(config: RowsConfig, block: Size) -> None:
        turns = range(config.repeats if config.along_rows else 1)
        rounds = [_Rows(body, config, block, n).generate() for n in turns]
        body.write([store for stores in rounds for store in stores])

    with code.each_block(blocks) as block:
        if blocks == whole:
            run(config, block)
        else:
            with code.when(code.holds((whole - 1 - block,))):
                run(config, code.bind(code.lower(block), whole))
            with code.when(code.holds((block - whole,))):
                row = code.lower(whole * config.width + block - whole)
                run(replace(config, width=1), code.bind(row, ix.product(split_space(group)[0])))
    rows, columns = (ix.high(ix.product(shape)) for shape in split_space(group))
    name = f"reduce_{rows}x{columns}" if group.depth else f"map_{rows}"
    return Generated(name, body.finish(), blocks)


class _Rows:
    def __init__(self, body: Body, config: RowsConfig, block: Size, repeat: int) -> None:
        self.body, self.code, self.config = body, body.code, config
        self.row_shape, self.column_shape = split_space(body.group)
        rows, self.columns = config.extents(body.group)
        self.rows_per_block = config.threads // config.sharers
        # Threads that are `spacing` apart share a row.
        self.spacing = self.rows_per_block if config.along_rows else 1
        self.sharer = self.code.id // self.spacing % config.sharers
        span = self.spacing * config.sharers
        self.local_row = self.code.id % self.spacing + self.code.id // span
        row = block * self.rows_per_block + self.local_row
        self.real_row = inside(row, rows)
        self.results_per_thread = config.width if config.along_rows else config.repeats
        self.row_index = config.row_index(body.group, self.code.clamped(row, rows), repeat)
        self.steps = ix.ceil_div(self.columns, config.sharers * config.unroll)
        if ix.high(self.steps) == 1 and ix.low(self.columns) > 0:
            self.steps = 1

    def generate(self) -> list[PendingStore]:
        """All but the stores of one value for each row, which are returned."""
        body, group = self.body, self.body.group
        per_row = [store for store in group.stores if self._is_per_row(store)]
        per_column = [store for store in group.stores if store not in per_row]
        nodes = sorted((x for x in group.nodes if isinstance(x.op, Reduce)), key=lambda x: x.stage)
        reducers = [Reducer(self.code, node) for node in nodes]

        def rehearse() -> list[PendingStore]:
            for reducer in reducers:
                body.provide(reducer.node, [reducer.result(reducer.initial())])
            points = self._points(0) if self.steps == 1 else ()
            return self._row_stores(per_row) + self._stores(per_column, points)

        def write(points: Sequence[_Point], state: list[Value]) -> list[Value]:
            body.write(self._stores(per_column, points))
            return state

        if reducers:
            prefetch(body, rehearse, _PREFETCH_REGISTERS)
        for _, independent in groupby(reducers, key=lambda reducer: reducer.node.stage):
            self._reduce(list(independent))
        once = self._row_stores(per_row)
        self.code.start_loads(store.value for store in once)
        if per_column:
            self._sweep([], write)
        return once

    def _is_per_row(self, store: Store) -> bool:
        columns = range(len(self.row_shape), len(self.body.group.space))
        return not any(map(store.position.reads, columns))

    def _row_stores(self, stores: list[Store]) -> list[PendingStore]:
        at, only = self.row_index + (0,) * len(self.column_shape), (*self.real_row, -self.sharer)
        return self.body.stores(stores, at, self.results_per_thread, only=only)

    def _stores(self, stores: list[Store], points: Sequence[_Point]) -> list[PendingStore]:
        each = (
            self.body.stores(stores, x.at, x.width, only=self.real_row + x.real) for x in points
        )
        return list(chain.from_iterable(each))

    def _points(self, step: Size) -> list[_Point]:
        config, points = self.config, []
        width = 1 if config.along_rows else config.width
        for number in range(config.unroll):
            vector = (step * config.unroll + number) * config.sharers + self.sharer
            if (real := inside(vector, self.columns)) != (-1,):
                column = self.code.clamped(vector, self.columns) * width
                at = self.row_index + unravel(column + lanes(width), self.column_shape)
                points.append(_Point(at, column, real, config.width))
        return points

    def _sweep(
        self, state: list[Value], visit: Callable[[Sequence[_Point], list[Value]], list[Value]]
    ) -> list[Value]:
        """Visit this thread's share of the row, `unroll` points at a time."""
        repeat = repeat_in_vectors if self.code.target.is_host else Thread.repeat
        state = repeat(self.code, self.steps, state, lambda n, old: visit(self._points(n), old))

        def visit_leftover(number: Size, old: list[Value]) -> list[Value]:
            column = self.columns * self.config.width + number
            at = self.row_index + unravel(column, self.column_shape)
            return visit([_Point(at, column, (), 1)], old)

        return self.code.repeat(self.config.leftovers(self.body.group)[1], state, visit_leftover)

    def _reduce(self, reducers: list[Reducer]) -> None:
        """Run reductions that do not depend on each other in one sweep."""
        count = self.config.width if self.config.partials else self.results_per_thread
        slots = [reducer for reducer in reducers for _ in range(count)]

        def grouped(flat: Sequence[Value]) -> list[State]:
            values = iter(flat)
            return [tuple(next(values) for _ in reducer.initial()) for reducer in slots]

        def accumulate(points: Sequence[_Point], flat: list[Value]) -> list[Value]:
            states = grouped(flat)
            for point in points:
                for number, reducer in enumerate(reducers):
                    own = slice(number * count, (number + 1) * count)
                    states[own] = self._take(reducer, point, states[own])
            updated = [x for state in states for x in state]
            self.code.start_loads(updated)
            return updated

        states = grouped(
            self._sweep([x for reducer in slots for x in reducer.initial()], accumulate)
        )
        if self.config.partials:
            slots = reducers
            states = [x.merged_all(states[n * count :][:count]) for n, x in enumerate(reducers)]
        results = iter(self._shared(slots, states))
        for reducer in reducers:
            values = [reducer.result(next(results)) for _ in range(self.results_per_thread)]
            self.body.provide(reducer.node, values)

    def _take(self, reducer: Reducer, point: _Point, states: list[State]) -> list[State]:
        if self.config.along_rows or self.config.repeats == 1:
            return self._take_vector(reducer, point, states)
        updated = []
        for number, state in enumerate(states):
            at = at_lane(self.row_index, number) + point.at[len(self.row_index) :]
            updated += self._take_vector(reducer, replace(point, at=at), [state])
        return updated

    def _take_vector(self, reducer: Reducer, point: _Point, states: list[State]) -> list[State]:
        code, body, updated = self.code, self.body, list(states)
        product = body.factors(reducer.operand) if reducer.kind == "sum" else None
        if product:
            operands = [body.values(x, reducer.operand.mapping(point.at)) for x in product]
        else:
            operands = [body.values(reducer.operand, point.at)]
        real = code.holds(point.real)
        if product and len(states) == 1 and (total := add_packed_dot(code, operands, states[0][0])):
            return [chosen(code, real, (total,), states[0])]
        for lane, values in enumerate(in_step(*operands, width=point.width)):
            slot = lane % len(states)
            if product:
                updated[slot] = (
                    arithmetic.multiply_add(code, values[0], values[1], *updated[slot]),
                )
            else:
                column = point.column + (0 if self.config.along_rows else lane)
                element = reducer.element(values[0], column)
                updated[slot] = reducer.merged(updated[slot], element)
        return [chosen(code, real, new, old) for new, old in zip(updated, states, strict=True)]

    def _shared(self, slots: list[Reducer], states: list[State]) -> list[State]:
        """Merge the states of a row's threads, by shuffles and then LDS. All get the result."""
        code, span = self.code, self.spacing * self.config.sharers
        distance = self.spacing
        while distance < min(span, code.wave_size):
            others = [tuple(code.shuffle(x, distance) for x in state) for state in states]
            states = [x.merged(a, b) for x, a, b in zip(slots, states, others, strict=True)]
            distance *= 2
        if distance == span:
            return states
        merged, parts = distance // self.spacing, span // distance
        cells = parts * self.rows_per_block
        areas = [[code.allocate(cells * x.type.itemsize) for x in state] for state in states]

        def cell(area: int, part: Size, like: Value) -> Value:
            number = part * self.rows_per_block + self.local_row
            return code.address(code.lds, area + number * like.type.itemsize)

        code.place(*(x for state in states for x in state))
        with code.when(code.holds((-(self.sharer % merged),))):
            for starts, state in zip(areas, states, strict=True):
                for area, x in zip(starts, state, strict=True):
                    code.write(cell(area, self.sharer // merged, x), x)
        code.barrier()

        def read(starts: list[int], like: State, part: int) -> State:
            pairs = zip(starts, like, strict=True)
            return tuple(code.read(cell(a, part, x), x.type) for a, x in pairs)

        return [
            reducer.merged_all([read(starts, state, part) for part in range(parts)])
            for reducer, starts, state in zip(slots, areas, states, strict=True)
        ]
