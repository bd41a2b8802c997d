"""Whether a node is better stored, or computed again by each kernel that reads it."""

from __future__ import annotations

from collections import Counter

from gfxpack._fusion.reads import Read, feeds_matrix
from gfxpack._fusion.regions import Region, Regions
from gfxpack._ir.graph import Graph
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import (
    TRANSCENDENTALS,
    ClampedGather,
    Concat,
    Dequantize,
    Gather,
    Iota,
    Map,
)
from gfxpack._ir.stacks import stacks_behind
from gfxpack._ir.tensor import Tensor

_LAUNCH_WORK = 1 << 21  # Operations that take about as long as one more launch.
_MAX_DISTINCT_READS = 6  # By one region: each is another copy of the node's code.


def is_cheap_to_repeat(graph: Graph, node: Tensor, region: Region, outside: list[Read]) -> bool:
    """Whether a member is a cheap function of one other, which must be stored in any case."""
    if not isinstance(node.op, Map) or _cost(node) > 1:
        return False
    if any(read.manner != "pointwise" or read.count > node.max_size for read in outside):
        return False
    operand, *others = {x for x in node.inputs if x.base.max_size > 1} or {node}
    if others or operand is node or operand.base.max_size < node.max_size:
        return False
    whole = operand.base.max_size == node.max_size
    users = {*graph.users[operand], *(graph.users[operand.base] if whole else ())} - {node, operand}
    return any(user not in region.members for user in users)


def repeat_cost(regions: Regions, node: Tensor) -> int:
    """What a loose node costs for each element, beyond the load that would replace it."""
    parts = regions.loose.get(node, ())
    computed = [x for x in parts if x in regions.loose and x.inputs]
    loads = sum(x.max_size > 1 and not isinstance(x.op, Iota) for x in parts) - len(computed)
    return max(sum(map(_cost, computed)) + 2 * (loads - 1), 0)


def is_worth_a_launch(regions: Regions, node: Tensor, reads: list[Read]) -> bool:
    repeats = sum(read.count for read in reads) - node.max_size
    return repeats * repeat_cost(regions, node) > _LAUNCH_WORK + 2 * node.max_size


def is_read_in_many_ways(reads: list[Read]) -> bool:
    counts = Counter(read.region for read in reads)
    return max(counts.values(), default=0) > _MAX_DISTINCT_READS


def stays_quantised(node: Tensor) -> bool:
    """A Dequantize is not stored, even in a narrower float, as its values are cheaper to load.

    Tiny weights are first scaled into that float's range.
    """
    node = node.inputs[0].base if node.op == Map("cast") else node
    if node.op == Map("mul") and not node.stage and scalar_value(node.inputs[1]) is not None:
        node = node.inputs[0].base
    return isinstance(node.op, Dequantize)


def is_loaded_in_place(node: Tensor, reads: list[Read]) -> bool:
    """Whether it is rows or matrices that a product can load from where they already lie."""
    return bool(stacks_behind(node)) or (isinstance(node.op, ClampedGather) and feeds_matrix(reads))


def _cost(node: Tensor) -> int:
    match node.op:
        case Map("cast"):
            return 0
        case Map(function):
            return 8 if function in TRANSCENDENTALS else 1
        case Dequantize(parameters):
            return len(parameters)
        case Gather() | Concat():
            return len(node.inputs)
    return 0
