"""What a reduction or an elementwise kernel reads, and which way that lies in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gfxpack._fusion import Group
from gfxpack._ir.indexmap import IndexMap, axes
from gfxpack._ir.primitives import Gather, Input, Iota, Reduce
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.cost_model import typical


@dataclass(frozen=True)
class ArrayRead:
    """An array that the kernel reads, and where for each point of the space."""

    position: IndexMap
    size: int
    itemsize: int


def largest_reads(group: Group) -> list[ArrayRead]:
    """What the reductions read, or else the stores; the largest array first."""
    whole = IndexMap.identity(group.space)
    pending = [(node.inputs[0], whole) for node in group.nodes if isinstance(node.op, Reduce)]
    pending = pending or [(store.value, store.position) for store in group.stores]
    seen, reads = set(), []
    for node, position in pending:
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node.op, Input) and node.max_size > 1:
            itemsize = group.slots[group.slot_of(node)].dtype.itemsize
            reads.append(ArrayRead(position, typical(node.size), itemsize))
        if node.op == Gather():  # Not a clamped one, which only chooses among matrices.
            reads += _gathered_rows(group, node, position)
        viewed = [] if node.base is node else [(node.base, position.then(node.mapping))]
        pending += viewed + [(operand, position) for operand in node.pointwise_inputs]
    return sorted(reads, key=lambda read: -read.size)


def _gathered_rows(group: Group, gather: Tensor, position: IndexMap) -> list[ArrayRead]:
    """A lookup of a table's whole rows reads as an array of just those rows would."""
    table, last = gather.inputs[0], gather.inputs[-1]
    if not (gather.rank and isinstance(table.op, Input) and last.op == Iota(axes(last.shape)[-1])):
        return []
    itemsize = group.slots[group.slot_of(table)].dtype.itemsize
    return [ArrayRead(position, typical(gather.size), itemsize)]


def repeats_in_runs(read: ArrayRead) -> bool:
    """Whether it is read like a group's mean: by several channels in a row, and by every pixel.

    A vector of channels that spans several groups then takes a load for each.
    """
    *_, before, last = 1, 1, *read.position.strides()
    return before == 0 and 0 < last < 1


def reads_along_rows(group: Group, reads: list[ArrayRead]) -> bool:
    """Whether neighbours in the largest array lie in different rows."""
    strides, kept = reads[0].position.strides() if reads else (), len(group.space) - group.depth
    by_row, by_column = (
        min(filter(None, part), default=math.inf) for part in (strides[:kept], strides[kept:])
    )
    return group.depth == 0 or by_row < by_column
