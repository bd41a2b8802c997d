"""Grouping the nodes that can be compiled into as few partitions as the graph allows.

A node joins the first partition in which all of its inputs are ready. A new partition therefore
starts only where a path leaves for ONNX Runtime and comes back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from gfxpack._driver.ep_context.survey import Survey, can_pass
from gfxpack._frontends.onnx.model.opsets import domain_of
from gfxpack._frontends.onnx.model.ordering import reads
from gfxpack._frontends.onnx.registry import tensors_in
from gfxpack._frontends.onnx.sizes import known
from gfxpack._ir.graph import ancestors
from gfxpack._ir.primitives import Input
from gfxpack._ir.tensor import Tensor


@dataclass(frozen=True)
class Partition:
    level: int
    nodes: list[onnx.NodeProto]
    inputs: list[str]
    outputs: list[str]


class Partitioning:
    """Nodes that compute only constants or sizes are repeated in each partition that needs them,
    since the compiler must see through them. All others are in exactly one place."""

    def __init__(self, found: Survey, given: Iterable[str], outputs: Sequence[str]) -> None:
        """`given` names the model's inputs."""
        self._found, self._given = found, set(given)
        self._nodes = [self._simplified(n, node) for n, node in enumerate(found.nodes)]
        self._producers = {x: n for n, node in enumerate(self._nodes) for x in node.output if x}
        self._repeated: set[int] = set()
        self._constant: set[int] = set()
        self.levels: list[int] = []
        """Each node's level. A node that ONNX Runtime keeps runs before that level's partition."""
        for position, node in enumerate(self._nodes):
            self._place(position, node)

        self.needed = [*outputs, *(x for n in found.left for x in reads(self._nodes[n]))]
        """What ONNX Runtime reads."""
        self.folded = {x: None for x in self.needed if self._producers.get(x) in self._constant}
        """Those of them that compiled nodes compute from constants alone."""
        self._exports: dict[int, dict[str, None]] = defaultdict(dict)
        self._export(name for name in self.needed if name not in self.folded)
        self.partitions: list[Partition] = []
        for level in reversed(range(max(self.levels, default=0) + 1)):
            if self._exports[level]:
                self.partitions.insert(0, self._gather(level))
                self._export(self.partitions[0].inputs)

    def obstacles(self) -> dict[int, str]:
        """The compiled nodes whose results cannot get to where they are read, with the reasons."""
        values = self._found.values
        stuck = [x for each in self.partitions for x in each.outputs if not can_pass(values[x])]
        stuck += [x for x in self.folded if not can_pass(values[x])]
        return {
            self._producers[name]: f"its result '{name}' cannot pass to ONNX Runtime"
            for name in stuck
        }

    def _simplified(self, position: int, node: onnx.NodeProto) -> onnx.NodeProto:
        """A fixed shape becomes a constant, so that no tensor is passed only for its shape."""
        if position not in self._found.left and _reads_only_shape(node):
            result = self._found.values[node.output[0]]
            if isinstance(result, Tensor) and (array := known.maybe_array(result)) is not None:
                value = numpy_helper.from_array(array)
                return helper.make_node("Constant", [], node.output, node.name, value=value)
        return node

    def _place(self, position: int, node: onnx.NodeProto) -> None:
        names, left = reads(node), self._found.left
        sources = {self._producers[name] for name in names if name in self._producers}
        is_left = position in left
        after = (self.levels[n] + (is_left and n not in left) for n in sources - self._constant)
        self.levels.append(max(after, default=0))
        if is_left:
            return
        if _reads_only_shape(node):
            self._repeated.add(position)
        elif sources <= self._repeated and self._given.isdisjoint(names):
            results = tensors_in(self._found.values[name] for name in node.output if name)
            if not any(isinstance(x.op, Input) for x in ancestors(results)):  # Random numbers.
                self._repeated.add(position)
                self._constant |= {position} if sources <= self._constant else set()

    def _export(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._producers and self._producers[name] not in self._found.left:
                self._exports[self.levels[self._producers[name]]][name] = None

    def _gather(self, level: int) -> Partition:
        outputs = list(self._exports[level])
        pending, inputs = outputs.copy(), set()
        members: set[int] = set()
        while pending:
            position = self._producers.get(name := pending.pop())
            if position is None:
                inputs |= {name} & self._given
            elif position in self._found.left or (
                position not in self._repeated and self.levels[position] < level
            ):
                inputs.add(name)
            elif position not in members:
                members.add(position)
                pending += reads(self._nodes[position])
        return Partition(level, [self._nodes[n] for n in sorted(members)], sorted(inputs), outputs)


def _reads_only_shape(node: onnx.NodeProto) -> bool:
    return not domain_of(node) and node.op_type in ("Shape", "Size")
