"""Branches and loops that are decided at run time, on values whose shapes may differ or change.

The primitives need one shape. So such a value is padded to its bounds, and passed with its sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gfxpack._errors import Error
from gfxpack._frontends.onnx.registry import UnsupportedError
from gfxpack._frontends.onnx.sizes import known
from gfxpack._frontends.onnx.sizes.known import RunTimeValueError
from gfxpack._frontends.onnx.sizes.run_time import RunTime
from gfxpack._frontends.onnx.small_types import from_bytes, to_bytes
from gfxpack._ir import control, dtypes, ops, spans
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.indexmap import Shape
from gfxpack._ir.primitives import ReadSize
from gfxpack._ir.tensor import Tensor, apply, as_tensor, placeholder

MOST_UNROLLED = 16
"""A loop with at most this many steps, known at build time, is written out."""
_MOST_STEPS_EXTRAPOLATED = 2**16
_LARGEST_INFERRED_ROOM = 2**30

Step = Callable[[Size, Sequence[Tensor]], Sequence[Tensor]]
"""Takes a step's number and the carried values. Gives the next of those, then rows to stack."""


@dataclass(frozen=True)
class _Room:
    """The padded shape in which a value is passed. Along the `loose` axes it may be shorter."""

    dtype: DType
    shape: Shape
    loose: tuple[int, ...] = ()
    is_guess: bool = False
    """Whether a run might outgrow it."""

    def pack(self, x: Tensor) -> list[Tensor]:
        if x.dtype != self.dtype:
            raise Error(f"one of its values is both {self.dtype.name} and {x.dtype.name}")
        padded = to_bytes(x)
        if self.loose:
            padded = ops.reindex(padded, self.shape, lambda at: at, 0)
        return [padded, *(as_tensor(x.shape[axis], dtypes.i64) for axis in self.loose)]

    def unpack(self, run_time: RunTime, padded: Tensor, sizes: Sequence[Tensor]) -> Tensor:
        for axis, size in zip(self.loose, sizes, strict=True):
            axis -= len(self.shape)  # Counted from the end, as stacked rows have one more.
            length = run_time.within(size, self.shape[axis], self.is_guess)
            padded = ops.narrow(padded, axis, 0, length)
        return from_bytes(padded, self.dtype)


def branch(
    run_time: RunTime,
    condition: Tensor,
    then: control.Block,
    otherwise: control.Block,
    outer: Iterable[Tensor],
) -> list[Tensor]:
    """The outputs of one block or the other, which agree in their ranks."""
    local = defined([*then.sizes, *otherwise.sizes])
    pairs = list(zip(then.outputs, otherwise.outputs, strict=True))
    rooms = [_room_for(pair, local) for pair in pairs]
    then, otherwise = (replace(x, outputs=_packed(rooms, x.outputs)) for x in (then, otherwise))
    parts = iter(control.branch(condition, then, otherwise, list(outer)))
    truth = known.maybe_size(condition)

    def size(a: Size, b: Size, passed: Tensor) -> Tensor:
        """The host need not read a size that follows from others."""
        if truth is None or not local.isdisjoint(ix.variables(a) | ix.variables(b)):
            return passed
        return as_tensor(truth * a + (1 - truth) * b, dtypes.i64)

    return [
        room.unpack(
            run_time, next(parts), [size(a.shape[n], b.shape[n], next(parts)) for n in room.loose]
        )
        for room, (a, b) in zip(rooms, pairs, strict=True)
    ]


def repeat_steps(
    run_time: RunTime, step: Step, initial: Sequence[Tensor], count: Size, outer: Iterable[Tensor]
) -> list[Tensor]:
    """Like `iterate`, but unrolled if there are few steps."""
    if not isinstance(count, int) or not 0 < count <= MOST_UNROLLED:
        return iterate(run_time, step, initial, count, outer)
    state, rows = initial, []
    for number in range(count):
        results = step(number, state)
        state = results[: len(state)]
        rows.append([x.reshape((1, *x.shape)) for x in results[len(state) :]])
    return [*state, *(ops.concat(column, 0) for column in zip(*rows, strict=True))]


def iterate(
    run_time: RunTime,
    step: Step,
    initial: Sequence[Tensor],
    limit: Size,
    outer: Iterable[Tensor],
    conditional: bool = False,
) -> list[Tensor]:
    """The last carried values and the stacked rows, as the `Loop` primitive defines them."""
    table, count = run_time.table, len(initial)
    counter = Variable(table.new_name(f"{run_time.node}:step"), 0, max(ix.high(limit) - 1, 0))
    rooms, is_foreseen = [_Room(x.dtype, x.shape) for x in initial], False
    while True:  # Import the body again until no more axes turn out to change.
        first = _packed(rooms, initial)
        slots = [
            placeholder(table.new_name(f"{run_time.node}:carried"), x.shape, x.dtype) for x in first
        ]
        with table.nested(is_conditional=conditional or ix.low(limit) == 0) as nodes:
            state = _unpacked(run_time, rooms, slots)
            results = step(ix.symbol(counter.name, 0, counter.high), state)
            wider = [
                _widened(run_time, limit, *each)
                for each in zip(rooms, initial, results, strict=False)
            ]
        if wider == rooms and not is_foreseen and table.max_data_size is None:
            wider, is_foreseen = _foreseen(run_time, limit, rooms, initial, state, results), True
        if wider == rooms:
            break
        rooms = wider

    local = {counter, *defined(nodes)}
    row_rooms = [_room_for([row], local) for row in results[count:]]
    body = control.Block(_packed([*rooms, *row_rooms], results), nodes)
    carried = dict(zip(slots, first, strict=True))
    ends = control.loop(carried, body, counter, limit, [*outer, *initial], conditional)
    last, stacks = _unpacked(run_time, rooms, ends[: len(slots)]), ends[len(slots) :]
    for room in row_rooms:
        stack, *sizes = (stacks.pop(0) for _ in range(1 + len(room.loose)))
        if sizes and conditional:
            raise UnsupportedError("that may end early, with rows whose shape the data decides")
        firsts = [ops.reindex(size, (), lambda _: [0], 0) for size in sizes]
        for size, first_size in zip(sizes, firsts, strict=True):
            run_time.require(apply("eq", size, first_size), "its steps give rows of unequal shapes")
        last.append(room.unpack(run_time, stack, firsts))
    return last


def _widened(
    run_time: RunTime, limit: Size, room: _Room, first: Tensor, following: Tensor
) -> _Room:
    """Room for a carried value, now that a step is known to give it the shape of `following`."""
    if first.rank != following.rank:
        raise UnsupportedError(f"with a value that turns from {first} into {following}")
    loose = [
        a for a in range(first.rank) if a in room.loose or following.shape[a] != first.shape[a]
    ]
    shape = list(first.shape)
    for axis in loose:
        start, given = ix.high(first.shape[axis]), run_time.table.max_data_size
        if axis in room.loose:
            shape[axis] = room.shape[axis]
        elif given is not None:
            shape[axis] = max(given, start)
        elif ix.high(limit) <= _MOST_STEPS_EXTRAPOLATED:  # Assume the same growth at each step.
            growth = max(ix.high(following.shape[axis] - first.shape[axis]), 0)
            shape[axis] = start + growth * ix.high(limit)
        else:
            advice = "Bound its size with --max-data-size N."
            raise RunTimeValueError(f"a step turns {first} into {following}. {advice}", [], True)
    return _Room(first.dtype, tuple(shape), tuple(loose), is_guess=bool(loose))


def _foreseen(
    run_time: RunTime,
    limit: Size,
    rooms: Sequence[_Room],
    *values: Sequence[Tensor],
) -> list[_Room]:
    """Rooms that hold for growth of any kind, by following the largest sizes through every step.

    `values` are the carried tensors at first, before a step, and after it.
    """
    places = [(n, axis) for n, room in enumerate(rooms) for axis in room.loose]
    first, before, after = ([each[n].shape[axis] for n, axis in places] for each in values)
    carried, caps = [ix.as_atom(size) for size in before], run_time.table.caps
    highs, steps = list(map(ix.high, first)), ix.high(limit)
    growths = [new - old for old, new in zip(before, after, strict=True)]
    if not any(x in carried or x in caps for x in ix.free_symbols(*growths)):
        return list(rooms)  # Each step adds as much as the first one did.

    def largest(size: Size, bounds: dict[Any, spans.Span]) -> float:
        for x in (x for x in ix.free_symbols(size) if x not in bounds):
            follows = x in caps and not isinstance(caps[x], int)
            bounds[x] = float(x.low), largest(caps[x], bounds) if follows else float(x.high)
        return float(ix.span(size, bounds)[1])

    for _ in range(steps):
        bounds = {x: (0.0, float(high)) for x, high in zip(carried, highs, strict=True)}
        reached = [largest(size, bounds) for size in after]
        if not all(size <= _LARGEST_INFERRED_ROOM for size in reached):
            advice = "Bound its size with --max-data-size N."
            raise RunTimeValueError(
                f"a value may grow without bound in its steps. {advice}", [], True
            )
        if highs == (highs := [max(a, int(b)) for a, b in zip(highs, reached, strict=True)]):
            break
    widths = dict(zip(places, highs, strict=True))
    return [
        replace(room, shape=tuple(widths.get((n, a), size) for a, size in enumerate(room.shape)))
        for n, room in enumerate(rooms)
    ]


def _room_for(alternatives: Sequence[Tensor], local: Collection[Variable]) -> _Room:
    shape, loose = [], []
    for axis, sizes in enumerate(zip(*(x.shape for x in alternatives), strict=True)):
        visible = [
            size if ix.variables(size).isdisjoint(local) else ix.high(size) for size in sizes
        ]
        shape.append(ix.maximum(visible[0], visible[-1]))
        loose += [axis] if any(size != shape[-1] for size in sizes) else []
    return _Room(alternatives[0].dtype, tuple(shape), tuple(loose))


def defined(nodes: Iterable[Tensor]) -> set[Variable]:
    return {node.op.symbol for node in nodes if isinstance(node.op, ReadSize)}


def _packed(rooms: Sequence[_Room], values: Sequence[Tensor]) -> list[Tensor]:
    return [part for room, x in zip(rooms, values, strict=True) for part in room.pack(x)]


def _unpacked(run_time: RunTime, rooms: Sequence[_Room], parts: Sequence[Tensor]) -> list[Tensor]:
    left = iter(parts)
    return [room.unpack(run_time, next(left), [next(left) for _ in room.loose]) for room in rooms]
