"""What the passes that edit weights share: a contraction with known weights, and its bias."""

from __future__ import annotations

from gfxpack._ir import dtypes
from gfxpack._ir.dtypes import Array
from gfxpack._ir.indexmap import IndexMap
from gfxpack._ir.interpreter import value_of
from gfxpack._ir.patterns import Matcher, both, call, is_known, known, primitive, such_that
from gfxpack._ir.primitives import Contract
from gfxpack._ir.tensor import Tensor, constant


def _has_own_weights(node: Tensor) -> bool:
    weights = node.inputs[1]
    return dtypes.is_float(weights.dtype) and weights.max_size <= weights.base.max_size


WEIGHTED = both(primitive(Contract, "x", known("weights")), such_that(_has_own_weights), "product")


def per_column(name: str) -> Matcher:
    """A constant operand in a contraction's shape that is the same for every row."""
    return both(such_that(lambda x: x.rank == 3 and is_known(x) and not x.mapping.reads(1)), name)


BIASED = call("add", WEIGHTED, per_column("bias"))


def column_values(x: Tensor) -> Array:
    """The `[G, 1, N]` values of what `per_column` matched, ready for arithmetic."""
    first_row = IndexMap.of((x.shape[0], 1, x.shape[2]), x.shape, lambda at: at)
    return value_of(x.view(first_row)).astype(dtypes.widened(x.dtype))


def plus(product: Tensor, bias: Array) -> Tensor:
    return product + constant(bias.astype(product.dtype))
