"""Which fp32 tensors may hold values that fp16 cannot."""

from __future__ import annotations

import numpy as np

from gfxpack.ir import dtypes
from gfxpack.ir.graph import Graph
from gfxpack.ir.primitives import Concat, Constant, Gather, Map, Reduce, Scan, Scatter, Sort, View
from gfxpack.ir.tensor import Tensor

_LARGEST_HALF = 65504.0
_BOUNDING = frozenset(["min", "max", "exp", "tanh", "sigmoid", "erf", "sin", "cos"])
_SMALL_SIZE = 1024  # Statistics and scalars. Halving them would save next to nothing.


def needing_range(graph: Graph) -> set[Tensor]:
    """Masks and whatever they flow into, sums, powers, and arithmetic on the inputs themselves."""
    masked: set[Tensor] = set()
    for node in graph.nodes:
        if _is_huge(node) or (_passes_values_on(node) and not masked.isdisjoint(node.inputs)):
            masked.add(node)
    # Rounding would make ties among the keys of a sort.
    masked.update(node.inputs[0].base for node in graph.nodes if isinstance(node.op, Sort))
    return masked | {
        node
        for node in graph.nodes
        if node.stage == 0 or node.max_size <= _SMALL_SIZE or _grows(node)
    }


def _is_huge(node: Tensor) -> bool:
    if isinstance(node.op, View):
        return _LARGEST_HALF < abs(node.op.fill) < np.inf
    if not isinstance(node.op, Constant) or node.dtype != dtypes.f32:
        return False
    magnitudes = np.abs(node.op.array)
    return bool(np.any((magnitudes > _LARGEST_HALF) & (magnitudes < np.inf)))


def _passes_values_on(node: Tensor) -> bool:
    if isinstance(node.op, Map):
        return dtypes.is_float(node.dtype) and node.op.function not in _BOUNDING
    return isinstance(node.op, View | Concat | Scatter) or (
        isinstance(node.op, Gather) and dtypes.is_float(node.dtype)
    )


def _grows(node: Tensor) -> bool:
    if isinstance(node.op, Reduce | Scan | Scatter):
        return node.op.kind in ("sum", "prod")
    is_square = node.op == Map("mul") and node.inputs[0] is node.inputs[1]
    return is_square or node.op in (Map("exp"), Map("pow"))
