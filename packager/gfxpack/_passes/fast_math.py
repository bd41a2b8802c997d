"""Cheaper forms of arithmetic that round differently, for `--fast-math`."""

from __future__ import annotations

from gfxpack._ir import dtypes
from gfxpack._ir.graph import Graph
from gfxpack._ir.patterns import call, match, number
from gfxpack._ir.primitives import Map, View
from gfxpack._ir.tensor import Tensor, apply


def relax_rounding(graph: Graph) -> Graph:
    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if not isinstance(node.op, Map) or not dtypes.is_float(node.dtype):
            return None
        if found := match(call("pow", "x", number(0.5)), node):
            return apply("sqrt", found["x"])
        if found := match(call("pow", "x", number(-0.5)), node):
            return apply("rsqrt", found["x"])
        if found := match(call("div", "x", "by"), node):
            inverse = _reciprocal(found["by"])
            return None if inverse is None else found["x"] * inverse
        return None

    return graph.rewrite(rule)


def _reciprocal(x: Tensor) -> Tensor | None:
    """`1 / x`, if it is cheaper than a division for each element."""
    if x.mapping.mask or x.dtype != dtypes.widened(x.dtype):
        return None
    if found := match(call("sqrt", "x"), x.base):
        return apply("rsqrt", found["x"]).view(x.mapping)
    if isinstance(x.op, View) and x.base.max_size < x.max_size:
        return (1 / x.base).view(x.mapping)
    return None
