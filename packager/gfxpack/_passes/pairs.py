"""Putting the columns of a contraction that are later combined next to each other.

One thread then holds both, so a gate or a rotary embedding can be fused into the epilogue.
"""

from __future__ import annotations

from itertools import combinations

from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.folding import fold
from gfxpack._ir.graph import Graph
from gfxpack._ir.patterns import either, match
from gfxpack._ir.primitives import Concat, Contract, Map, View
from gfxpack._ir.tensor import Tensor
from gfxpack._passes.users import slices_of
from gfxpack._passes.weights import BIASED, WEIGHTED, column_values, plus

_MOST_SLICES = 16
_MOST_FOLLOWERS = 12


def pair_columns(graph: Graph) -> Graph:
    """Interleave the columns of weights whose results a gate or a rotary embedding combines."""

    def rule(node: Tensor, original: Tensor) -> Tensor | None:
        if not isinstance(node.op, Contract | Map) or not (distance := _distance(graph, original)):
            return None
        found = match(either(WEIGHTED, BIASED), node)
        products = (x for x in original.inputs if isinstance(x.op, Contract))
        if found is None or any(len(graph.users[x]) > 1 for x in products):
            return None
        weights = ops.interleave(fold(found["weights"]), 1, distance)
        result = product = ops.contract(found["x"], fold(weights))
        product.sources = found["product"].sources
        if "bias" in found:
            result = plus(product, ops.interleave(column_values(found["bias"]), 2, distance))
        spelt = result.reshape([*node.shape[:2], node.shape[2] // (2 * distance), distance, 2])
        return spelt.transpose([0, 1, 2, 4, 3]).reshape(node.shape)

    return graph.rewrite(rule)


def _distance(graph: Graph, node: Tensor) -> int | None:
    """The distance in columns between two slices of `node` that one function combines."""
    slices = slices_of(graph, node)
    if node.rank != 3 or len(slices) > _MOST_SLICES:
        return None
    for a, b in combinations(slices, 2):
        first, second = a.mapping.index, b.mapping.index
        if a.shape != b.shape or first[:2] != second[:2]:
            continue
        gap = second[2] - first[2]
        if not isinstance(gap, int) or abs(gap) < 2 or node.shape[2] % (2 * abs(gap)) != 0:
            continue
        is_aligned = ix.minimum(first[2], second[2]) // abs(gap) % 2 == 0
        met = _followers(graph, a) & _followers(graph, b)
        if is_aligned and any(isinstance(x.op, Map) for x in met):
            return abs(gap)
    return None


def _followers(graph: Graph, node: Tensor) -> set[Tensor]:
    found = [node]
    for each in found:
        if len(found) < _MOST_FOLLOWERS:
            found += [x for x in graph.users[each] if x and isinstance(x.op, Map | View | Concat)]
    return set(found)
