"""What makes, joins, indexes and multiplies the tensors of a user's operator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gfxpack._errors import UsageError
from gfxpack._ir import dtypes, ops
from gfxpack._ir import tensor as ir
from gfxpack._ir.dtypes import Number
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index
from gfxpack.operators._elementwise import check_numbers
from gfxpack.operators._tensor import Operand, Tensor, node_of, operand_of, sizes_of, supported


def constant(values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A copy of the values, by default in the type that NumPy gives them."""
    array = np.array(values, dtype)
    return Tensor(ir.constant(array, supported(array.dtype)))


def iota(shape: Sequence[Size], value: Callable[[Index], Size]) -> Tensor:
    """An int64 tensor of `value(index)`. The index's entries are like sizes that vary."""
    return Tensor(ops.iota(sizes_of(shape), lambda at: sizes_of([value(at)])[0]))


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    """As in NumPy. At least one of the choices is a tensor, whose type a number takes."""
    if node_of(condition).dtype != dtypes.boolean:
        raise UsageError(f"a condition must be bool, not {condition.dtype.name}.")
    choices = operand_of(then), operand_of(otherwise)
    check_numbers(choices)
    return Tensor(ops.where(node_of(condition), *choices))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return Tensor(ops.concat([node_of(part) for part in parts], axis))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `a @ b`, on tensors of one type."""
    if node_of(a).dtype == dtypes.boolean:
        raise UsageError("matmul does not work on bool; cast it first.")
    return Tensor(ops.matmul(node_of(a), node_of(b)))


def reindex(
    x: Tensor, shape: Sequence[Size], index: Callable[[Index], Sequence[Size]], fill: Number = 0
) -> Tensor:
    """The view `result[at] = x[index(at)]`, with `fill` wherever that lies outside `x`."""

    def checked(at: Index) -> list[Size]:
        if len(source := sizes_of(index(at))) != x.rank:
            raise UsageError(f"a tensor of rank {x.rank} has no index {source}.")
        return source

    check_numbers([node_of(x), fill])
    return Tensor(ops.reindex(node_of(x), sizes_of(shape), checked, fill))


def gather(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """NumPy's `x[i, j, ...]`, with one integer tensor per axis. One out of range fails the run."""
    nodes = [node_of(index) for index in indices]
    if any(index.dtype.kind not in "iu" for index in nodes):
        raise UsageError(f"indices must be integers, not {nodes}.")
    return Tensor(ops.gather(node_of(x), nodes))
