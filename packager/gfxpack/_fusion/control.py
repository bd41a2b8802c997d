"""Cutting a graph where the host takes part. Each phase between is fused on its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import cast

from gfxpack._fusion.buffers import Buffer, Place, Slot
from gfxpack._fusion.device_loops import find_parts, loop_call, suits_a_block, turns_of
from gfxpack._fusion.phase import Fuser
from gfxpack._fusion.steps import Call, HostIf, HostLoop, HostRead, HostStep, StepList
from gfxpack._ir import index as ix
from gfxpack._ir.graph import Graph
from gfxpack._ir.indexmap import IndexMap
from gfxpack._ir.loop_sizes import ends_in_parts, is_small
from gfxpack._ir.primitives import (
    DRAW,
    Anchor,
    Constant,
    If,
    Iota,
    Loop,
    ReadSize,
    Reduce,
    Result,
    View,
)
from gfxpack._ir.tensor import Tensor, placeholder


def schedule(
    graph: Graph, inputs: Iterable[Place], outputs: Iterable[Place | None], fuser: Fuser
) -> StepList:
    """The steps that take the graph's inputs from their places, and put its outputs in theirs."""
    return _Cutter(graph, inputs, outputs, fuser).steps()


class _Cutter:
    def __init__(
        self, graph: Graph, inputs: Iterable[Place], outputs: Iterable[Place | None], fuser: Fuser
    ) -> None:
        self.graph, self.fuser = graph, fuser
        self.homes = dict(zip(graph.inputs.values(), inputs, strict=True))
        self.homes |= {x: Place.new(x, input=DRAW.name) for x in graph.nodes if x.op == DRAW}
        self.wanted: dict[Tensor, list[Place]] = defaultdict(list)
        for output, place in zip(graph.outputs.values(), outputs, strict=True):
            self.wanted[output] += [place] if place else []
        self.hosts = [node for node in graph.nodes if _needs_host(node)]
        self.phases: list[list[tuple[Tensor, Place]]] = [[]]
        """For each phase, the tensors that it must write, and their places."""
        self.numbers: dict[Tensor, int] = {}
        """The phase in which each node is computed. A host's step comes at the end of its own."""
        for node in graph.nodes:
            self.numbers[node] = len(self.phases) - 1
            if _needs_host(node):
                self.phases.append([])
        self.ready = dict.fromkeys(self.homes, 0)
        """The first phase that can load each tensor from its home."""

    def steps(self) -> StepList:
        hosts = [self._host_step(node) for node in self.hosts]
        for node in self.graph.nodes:
            if isinstance(node.op, ReadSize):
                self._home(node)
            if not isinstance(node.op, Result | If | Loop):
                for source in (operand.root for operand in node.inputs):
                    if self.numbers[source] < self.numbers[node] and not _is_free(source):
                        self._home(source)
        for node, places in self.wanted.items():
            self.phases[self.numbers[node]] += [(node, place) for place in places]
        steps: list[Call | HostStep] = []
        arrivals = defaultdict(list)
        for node, number in self.ready.items():
            arrivals[number].append(node)
        homes: dict[Tensor, Place] = {}
        for number, wanted in enumerate(self.phases):
            homes.update((node, self.homes[node]) for node in arrivals[number])
            steps += self.fuser.calls(homes, wanted, self.graph.formats)
            steps += hosts[number : number + 1]
        return steps

    def _home(self, node: Tensor) -> Place:
        """A buffer that holds just `node`, from the end of its phase on."""
        if node not in self.homes:
            self.homes[node], self.ready[node] = self._claim(node), self.numbers[node] + 1
            self.wanted[node].append(self.homes[node])
        return self.homes[node]

    def _claim(self, node: Tensor) -> Place:
        """An output's buffer that is to hold just `node`, or else a new one."""
        for place in self.wanted[node]:
            if place.mapping.is_identity and place.buffer.slot.dtype == node.dtype:
                self.wanted[node].remove(place)
                return place
        return Place.new(node)

    def _copy(self, x: Tensor, host: Tensor, place: Place) -> Place:
        """Have `x` put in a place just before the host's step."""
        self.phases[self.numbers[host]].append((x, place))
        if not _is_free(source := x.root) and self.numbers[source] < self.numbers[host]:
            self._home(source)
        return place

    def _operand(self, x: Tensor, host: Tensor) -> Place:
        if isinstance(x.base.op, Constant) and not x.mapping.mask:
            return Place(Buffer(Slot(x.base.shape, x.dtype), values=x.base.op), x.mapping)
        if x.mapping.mask or _is_free(x.base):
            return self._copy(x, host, Place.new(x))
        home = self._home(x.base)
        return Place(home.buffer, x.mapping.then(home.mapping))

    def _host_step(self, node: Tensor) -> Call | HostStep:
        if isinstance(node.op, ReadSize):
            return HostRead((self._home(node).buffer,), (), (), node.op.symbol)
        results: dict[int, Place] = {}
        for user in self.graph.users[node]:
            assert user is not None
            assert isinstance(user.op, Result)
            if user.op.number not in results:
                results[user.op.number] = self._claim(user)
            self.homes[user], self.ready[user] = results[user.op.number], self.numbers[node] + 1
        if isinstance(node.op, If):
            return self._branch(node, node.op, results)
        assert isinstance(node.op, Loop)
        captured = [self._operand(x, node) for x in node.inputs[node.op.carried :]]
        kernel = self._repeat_in_a_kernel(node, node.op, captured, results)
        return kernel or self._repeat(node, node.op, captured, results)

    def _branch(self, node: Tensor, op: If, results: dict[int, Place]) -> HostIf:
        condition, *inputs = (self._operand(x, node) for x in node.inputs)
        if condition.mapping.position != 0:
            condition = self._copy(node.inputs[0], node, Place.new(node.inputs[0]))
        outputs = [results.get(number) for number in range(len(op.then.outputs))]
        blocks = tuple(schedule(x, inputs, outputs, self.fuser) for x in (op.then, op.otherwise))
        reads = _buffers([condition, *inputs])
        return HostIf(reads, _buffers(results.values()), blocks, condition.buffer)

    def _repeat_in_a_kernel(
        self, node: Tensor, op: Loop, captured: list[Place], results: dict[int, Place]
    ) -> Call | None:
        """One call for the whole loop, if that is faster."""
        firsts = node.inputs[: op.carried]
        if not is_small(op) or any(map(_needs_a_launch, op.body.nodes)):
            return None
        pairs = [Buffer(Slot((2, *x.shape), x.dtype)) for x in firsts]
        step, turns = (ix.symbol(x.name, x.low, x.high) for x in (op.step, turns_of(op)))

        def copies(turn: ix.Size) -> list[Place]:
            whole = (Place(x, IndexMap.identity(x.slot.shape)) for x in pairs)
            return [_row(x, turn % 2) for x in whole]

        stacks = [results.get(number) for number in range(op.carried, len(op.body.outputs))]
        rows = [stack and _row(stack, step) for stack in stacks]
        body = self._calls(op.body, copies(step) + captured, [*copies(step + 1), *rows])
        parts = find_parts(body, pairs)
        if not body or not (ends_in_parts(op) or suits_a_block(body, parts)):
            return None
        values = {str(n): placeholder(str(n), x.shape, x.dtype) for n, x in enumerate(firsts)}
        copying = Graph(values, values)
        before = self._calls(copying, [self._operand(x, node) for x in firsts], copies(0))
        after = self._calls(copying, copies(turns), map(results.get, range(op.carried)))
        condition = pairs[0] if op.conditional else None
        return loop_call(op, parts, (before, body, after), condition, _buffers(results.values()))

    def _calls(
        self, graph: Graph, inputs: Iterable[Place], outputs: Iterable[Place | None]
    ) -> list[Call]:
        """The calls of a graph that needs no host."""
        return cast(list[Call], schedule(graph, inputs, outputs, self.fuser))

    def _repeat(
        self, node: Tensor, op: Loop, captured: list[Place], results: dict[int, Place]
    ) -> HostLoop:
        carried = [
            self._copy(first, node, results.get(number) or Place.new(first))
            for number, first in enumerate(node.inputs[: op.carried])
        ]
        before, after = list(op.body.inputs.values()), list(op.body.outputs.values())
        following = [
            None if new is old else Place.new(new)
            for old, new in zip(before, after[: op.carried], strict=False)
        ]
        stacks = [results.get(number) for number in range(op.carried, len(after))]
        step = ix.symbol(op.step.name, op.step.low, op.step.high)
        rows = [stack and _row(stack, step) for stack in stacks]
        body = schedule(op.body, carried + captured, following + rows, self.fuser)
        pairs = zip(carried, following, strict=True)
        return HostLoop(
            _buffers(carried + captured),
            _buffers(following + stacks),
            (body,),
            op.step,
            op.limit,
            carried[0].buffer if op.conditional else None,
            tuple((old.buffer, new.buffer) for old, new in pairs if new),
        )


def _needs_host(node: Tensor) -> bool:
    if isinstance(node.op, ReadSize):
        return node.op.symbol.low < node.op.symbol.high
    return isinstance(node.op, If | Loop)


def _needs_a_launch(node: Tensor) -> bool:
    """Whether it cannot be a part of a loop's kernel."""
    return _needs_host(node) or (isinstance(node.op, Anchor) and not isinstance(node.op, Reduce))


def _is_free(node: Tensor) -> bool:
    """Whether any phase can compute or load it again, so that it needs no buffer between them."""
    return isinstance(node.op, Constant | Iota | View)


def _row(stack: Place, step: ix.Size) -> Place:
    shape = stack.mapping.shape
    return Place(stack.buffer, IndexMap.of(shape[1:], shape, lambda at: (step, *at)))


def _buffers(places: Iterable[Place | None]) -> tuple[Buffer, ...]:
    return tuple(dict.fromkeys(place.buffer for place in places if place))
