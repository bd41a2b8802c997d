"""Who evaluates a node, where and how often: that decides between storing and recomputing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from gfxpack._fusion.regions import Region
from gfxpack._ir import index as ix
from gfxpack._ir.indexmap import IndexMap
from gfxpack._ir.primitives import Attention, Contract, Reduce, Scan, Scatter, Sort
from gfxpack._ir.tensor import Tensor

_TYPICAL_TILE = 64
_MAX_TRACKED_COMPLEXITY = 3000


@dataclass(frozen=True)
class Read:
    """A region evaluates a node `count` times, at the elements that `mapping` gives.

    A "pointwise" mapping starts from the region's space. The others only tell reads apart:
    "matrix" reads feed the tiles of a contraction, and "scattered" ones are all the rest.
    """

    region: Region
    mapping: IndexMap
    count: int
    manner: Literal["pointwise", "matrix", "scattered"] = "pointwise"
    path: object = None
    """Tells apart reads whose mappings are not known."""

    @staticmethod
    def at(region: Region, position: IndexMap, node: Tensor) -> Read:
        return Read(region, position, node.max_size)

    def through(self, mapping: IndexMap) -> Read:
        composed = self.mapping.then(mapping)
        if sum(map(ix.complexity, composed.index)) > _MAX_TRACKED_COMPLEXITY:
            return self.anywhere_in(mapping.source)
        return replace(self, mapping=composed)

    def anywhere_in(self, shape: tuple[ix.Size, ...]) -> Read:
        read = replace(self, mapping=IndexMap.identity(shape), path=object())
        return read if self.manner == "matrix" else replace(read, manner="scattered")


def operand_reads(node: Tensor, read: Read) -> Iterator[tuple[Tensor, Read]]:
    """The reads of its operands that one read of `node` causes."""
    if node.base is not node:
        yield node.base, read.through(node.mapping)
    elif isinstance(node.op, Reduce):
        (operand,) = node.inputs
        yield operand, Read.at(read.region, IndexMap.identity(operand.shape), operand)
    elif isinstance(node.op, Contract | Attention):
        _, m, n = (math.ceil(ix.high(size) / _TYPICAL_TILE) for size in node.shape)
        for operand, tiles in zip(node.inputs, (n, m, m), strict=False):
            whole = IndexMap.identity(operand.shape)
            yield operand, Read(read.region, whole, tiles * operand.max_size, "matrix")
        for extra in node.inputs[3:]:
            yield (
                extra,
                Read(read.region, IndexMap.identity(extra.shape), extra.max_size, "scattered"),
            )
    elif isinstance(node.op, Scan | Sort | Scatter):
        for operand in node.inputs:
            count = max(node.max_size, operand.max_size)
            yield operand, Read(read.region, IndexMap.identity(operand.shape), count, "scattered")
    else:
        for number, operand in enumerate(node.inputs):
            pointwise = number >= len(node.inputs) - len(node.pointwise_inputs)
            yield operand, read if pointwise else read.anywhere_in(operand.shape)
