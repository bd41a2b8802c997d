"""Half-precision operands and weights. Arithmetic and accumulators stay in fp32."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gfxpack.ir import dtypes
from gfxpack.ir.graph import Graph
from gfxpack.ir.primitives import Attention, Constant, Contract, Gather
from gfxpack.ir.tensor import Tensor, constant

_LEAST_TABLE_SIZE = 1 << 14  # Smaller ones often hold coordinates, and are not worth halving.


def use_half_operands(graph: Graph) -> Graph:
    """Fusion does the rest: it stores the activations between kernels in fp16."""
    halves: dict[Tensor, Tensor | None] = {}

    def halved(x: Tensor) -> Tensor | None:
        if x.base not in halves:
            halves[x.base] = _halved(x.base)
        half = halves[x.base]
        return half if half is None or x.base is x else Tensor(x.op, [half], x.shape, half.dtype)

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if node.dtype != dtypes.f32:
            return None
        match node.op:
            case Contract(dtypes.f32) | Attention(dtypes.f32) as op:
                count = 2 if isinstance(op, Contract) else 3
                weights = {x: halved(x) for x in node.inputs[:count] if _is_weight(x)}
                if None in weights.values():
                    return None
                operands = [weights.get(x) or x for x in node.inputs]
                half_op = replace(op, operand_type=dtypes.f16)
                return Tensor(half_op, operands, node.shape, node.dtype)
            case Gather() if _is_weight(data := node.inputs[0]):
                if data.max_size >= _LEAST_TABLE_SIZE and (table := halved(data)):
                    rows = Tensor(node.op, [table, *node.inputs[1:]], node.shape, table.dtype)
                    return rows.cast(node.dtype)
        return None

    return graph.rewrite(rule)


def _is_weight(x: Tensor) -> bool:
    return isinstance(x.base.op, Constant) and x.dtype == dtypes.f32


def _halved(weights: Tensor) -> Tensor | None:
    """The constant in fp16, unless one of its values is too large for that."""
    assert isinstance(weights.op, Constant)
    try:
        with np.errstate(over="raise", under="ignore"):
            return constant(weights.op.array.astype(dtypes.f16))
    except FloatingPointError:
        return None
