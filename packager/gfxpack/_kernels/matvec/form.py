"""Recognising matrix-vector products among the reductions of a group."""

from __future__ import annotations

from dataclasses import dataclass

from gfxpack._codegen.operands import varies
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, axes, unravel
from gfxpack._ir.primitives import Input, Map, Reduce
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.reduce.config import writes_columns
from gfxpack._kernels.reduce.reads import largest_reads, reads_along_rows

_FEWEST_ROWS = 8  # So many rows must share a vector to pay for keeping it in registers.


@dataclass(frozen=True)
class DotProduct:
    """A reduction of `vector * weights`, which both have the shape of the group's space."""

    node: Tensor
    vector: Tensor
    weights: Tensor


@dataclass(frozen=True)
class MatVec:
    """The group's space is some batch axes, then those of the rows that share vectors, then K."""

    group: Group
    batch_axes: int
    products: tuple[DotProduct, ...]
    statistics: tuple[Tensor, ...]
    """The other reductions, such as a norm's. They are the same for all those rows."""

    @staticmethod
    def of(group: Group) -> MatVec | None:
        if group.anchor or group.depth != 1 or not isinstance(group.space[-1], int):
            return None
        if writes_columns(group) or reads_along_rows(group, largest_reads(group)):
            return None
        forms = (_with_batch(group, count) for count in range(len(group.space) - 1))
        return next((x for x in forms if x and ix.high(x.rows) >= _FEWEST_ROWS), None)

    @property
    def batches(self) -> Size:
        return ix.product(self.group.space[: self.batch_axes])

    @property
    def rows(self) -> Size:
        return ix.product(self.group.space[self.batch_axes : -1])

    @property
    def total_k(self) -> int:
        return ix.high(self.group.space[-1])

    @property
    def vectors(self) -> list[Tensor]:
        return list(dict.fromkeys(x.vector for x in self.products))

    @property
    def matrix_slots(self) -> list[int]:
        """The slots that the weights are computed from, the largest first."""
        nodes = ancestors(x.weights for x in self.products)
        inputs = [x for x in nodes if isinstance(x.op, Input)]
        inputs.sort(key=lambda x: (-x.max_size, -dtypes.bits(x.dtype)))
        return list(map(self.group.slot_of, inputs))

    def at(self, batch: Size, row: Size, k: Size) -> Index:
        space, count = self.group.space, self.batch_axes
        return *unravel(batch, space[:count]), *unravel(row, space[count:-1]), k


def _with_batch(group: Group, count: int) -> MatVec | None:
    at = axes(group.space)

    def is_shared(x: Tensor) -> bool:
        return not any(varies(x, at[: x.rank], axis) for axis in at[count:-1])

    reductions = sorted((x for x in group.nodes if isinstance(x.op, Reduce)), key=lambda x: x.stage)
    statistics, products = tuple(filter(is_shared, reductions)), []
    for node in (x for x in reductions if x not in statistics):
        (terms,) = node.inputs
        is_dot = node.op == Reduce("sum", 1) and terms.base.op == Map("mul")
        if not is_dot or terms.dtype != dtypes.f32 or terms.mapping.mask:
            return None
        factors = [x.view(terms.mapping) for x in terms.base.inputs]
        vector, weights = factors if is_shared(factors[0]) else factors[::-1]
        if not is_shared(vector) or set(ancestors([weights])) & set(reductions):
            return None
        products.append(DotProduct(node, vector, weights))
    return MatVec(group, count, tuple(products), statistics) if products else None
