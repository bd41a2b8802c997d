"""Loops that run in one kernel, and the parts into which their work falls.

A part, such as one sequence of a batch in one direction, reads nothing that another part writes.
So each part can go through all the steps on its own, and waits only for its own threads.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gfxpack._fusion.buffers import Buffer
from gfxpack._fusion.group import Group, Stage
from gfxpack._fusion.steps import Call
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.graph import Graph
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.indexmap import Index, Shape, bind, ravel, unravel
from gfxpack._ir.loop_sizes import MOST_WORK_OF_A_PART
from gfxpack._ir.primitives import Concat, Gather, Input, Iota, Loop, Reduce, View
from gfxpack._ir.tensor import Tensor

_MOST_BUFFERS = 160  # First and last values may triple the count, which must fit in a launch.
_ELEMENT_WORK = 16  # An elementwise result costs about as much as this many terms of a sum.


@dataclass(frozen=True, eq=False, kw_only=True)
class LoopGroup(Group):
    """Its space has a point for each part. Its anchor is the `Loop`, without a body.

    A carried value has two copies in one slot. A step reads the one and writes the other.
    """

    before: tuple[Stage, ...]
    body: tuple[Stage, ...]
    after: tuple[Stage, ...]
    turns: Variable
    """How many steps were taken, which tells those `after` where the carried values are."""
    condition: int | None
    """The slot of the flags. A part ends when all of its own are false."""
    private: frozenset[int]
    """The slots that only pass values between its stages."""

    @property
    def loop(self) -> Loop:
        assert self.anchor is not None
        assert isinstance(self.anchor.op, Loop)
        return self.anchor.op

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.before + self.body + self.after

    @cached_property
    def signature(self) -> tuple[object, ...]:
        lists = (self.before, self.body, self.after)
        stages = (tuple((x.group.signature, x.arguments) for x in each) for each in lists)
        return self.space, self.loop.step, self.loop.limit, self.condition, *stages

    @property
    def flops(self) -> Size:
        return self.loop.limit * ix.total(stage.group.flops for stage in self.body)


def turns_of(loop: Loop) -> Variable:
    return Variable(f"{loop.step.name}:turns", 0, ix.high(loop.limit))


def rows_of(group: Group) -> Shape:
    return group.space[: len(group.space) - group.depth]


def find_parts(body: Sequence[Call], carried: Sequence[Buffer]) -> Shape:
    """The finest division, along leading axes of the carried values, that the body keeps apart."""
    written = {x: x.slot.shape for call in body for x in call.writes}
    shared = {x: written[x] for call in body for x in _loaded(call) if x in written}
    shared |= {x: x.slot.shape[1:] for x in carried}
    first = tuple(size for buffer in carried[:1] for size in shared[buffer] if ix.high(size) > 1)
    sizes = [*shared.values(), *(rows_of(call.group) for call in body)]
    for parts in (first[:count] for count in range(len(first), 0, -1)):
        count = ix.product(parts)
        is_even = all(ix.split(ix.product(x), count)[1] == 0 for x in sizes)
        if is_even and all(_keeps_apart(call, parts, shared) for call in body):
            return parts
    return ()


def suits_a_block(body: Sequence[Call], parts: Shape) -> bool:
    """Whether a step of one part is small enough to beat launches that fill the whole GPU."""
    work = 0
    for group in (call.group for call in body):
        reduced = sum(isinstance(node.op, Reduce) for node in group.nodes)
        work += ix.high(ix.product(group.space) // ix.product(parts)) * (
            reduced if group.depth else _ELEMENT_WORK
        )
    buffers = {buffer for call in body for buffer in call.buffers}
    return work <= MOST_WORK_OF_A_PART and len(buffers) <= _MOST_BUFFERS


def loop_call(
    loop: Loop,
    parts: Shape,
    calls: tuple[Sequence[Call], Sequence[Call], Sequence[Call]],
    condition: Buffer | None,
    results: Iterable[Buffer],
) -> Call:
    """`calls` are those before the first step, those of each step, and those after the last."""
    every = [call for each in calls for call in each]
    buffers = tuple(dict.fromkeys(x for call in every for x in call.buffers))
    before, body, after = (
        tuple(Stage(call.group, tuple(map(buffers.index, call.buffers))) for call in each)
        for each in calls
    )
    stages = before + body + after
    stores = (x.renumbered(y.arguments.__getitem__) for y in stages for x in y.group.stores)
    private = {x for call in every for x in call.writes}.difference(results)
    group = LoopGroup(
        parts,
        0,
        Tensor(replace(loop, body=Graph({}, {})), (), parts, dtypes.boolean),
        tuple(stores),
        tuple(buffer.slot for buffer in buffers),
        every[0].group.symbols,
        {node: code for call in every for node, code in call.group.error_codes.items()},
        before=before,
        body=body,
        after=after,
        turns=turns_of(loop),
        condition=buffers.index(condition) if condition else None,
        private=frozenset(map(buffers.index, private)),
    )
    return Call(group, buffers, tuple(dict.fromkeys(x for y in every for x in y.sources)), ())


def _loaded(call: Call) -> Iterator[Buffer]:
    group = call.group
    return (call.buffers[group.slot_of(x)] for x in group.nodes if isinstance(x.op, Input))


def _keeps_apart(call: Call, parts: Shape, shared: Mapping[Buffer, Shape]) -> bool:
    """Whether each part's run of the rows touches only that part's run of each shared buffer."""
    group, count = call.group, ix.product(parts)
    part, rows = ravel(_any_index("part", parts), parts), rows_of(group)
    share = ix.product(rows) // count
    row = unravel(part * share + ix.counter("row", share), rows)
    at = row + _any_index("column", group.space[len(rows) :])
    accesses = [(store.slot, store.destination(at)) for store in group.stores]
    reads = _reads([(store.value, store.position(at)) for store in group.stores])
    accesses += [(group.slot_of(node), index) for node, index in reads]
    for slot, index in accesses:
        if (shape := shared.get(call.buffers[slot])) is not None:
            size = ix.product(shape) // count
            offset = ravel(index[len(index) - len(shape) :], shape) - part * size
            if not (ix.at_most(0, offset) and ix.at_most(offset + 1, size)):
                return False
    return True


def _reads(pending: list[tuple[Tensor, Index]]) -> Iterator[tuple[Tensor, Index]]:
    """The elements of slots that evaluating these elements may load."""
    seen = set()
    while pending:
        node, index = visit = pending.pop()
        if visit in seen:
            continue
        seen.add(visit)
        match node.op:
            case Input():
                yield visit
            case View(mapping):
                pending.append((node.base, mapping(index)))
            case Reduce():
                (x,) = node.inputs
                pending.append((x, index + _any_index("column", x.shape[node.rank :])))
            case Concat(axis):
                for x in node.inputs:
                    anywhere = _any_index("joined", x.shape)[axis]
                    pending.append((x, (*index[:axis], anywhere, *index[axis + 1 :])))
            case Gather():
                data, *operands = node.inputs
                at = [
                    ix.substitute(x.op.value, bind(node.shape, index))
                    if isinstance(x.op, Iota) and ix.at_most(0, x.op.value)
                    else anywhere
                    for x, anywhere in zip(operands, _any_index("found", data.shape), strict=True)
                ]
                pending += [(data, tuple(at)), *((x, index) for x in operands)]
            case _:
                pending += [(x, index) for x in node.inputs]


def _any_index(name: str, shape: Shape) -> Index:
    return tuple(ix.counter(f"{name}{axis}", size) for axis, size in enumerate(shape))
