"""Computing equal nodes once."""

from __future__ import annotations

from gfxpack._ir.graph import Graph
from gfxpack._ir.tensor import Tensor


def share_common_nodes(graph: Graph) -> Graph:
    """Common subexpressions become one node. Dead ones need no pass: nothing leads to them."""
    seen: dict[object, Tensor] = {}
    return graph.rewrite(
        lambda node, _: seen.setdefault((node.op, node.shape, node.dtype, node.inputs), node)
    )
