"""Tensors: the nodes of a graph, with the elementwise operators and views as methods."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import TypeAlias, Union

import numpy as np
from numpy.typing import ArrayLike

from gfxpack._errors import Error
from gfxpack._ir import dtypes, indexmap
from gfxpack._ir import index as ix
from gfxpack._ir.constant import InMemory
from gfxpack._ir.dtypes import DType, Number
from gfxpack._ir.index import Expr, Size
from gfxpack._ir.indexmap import IndexMap, Shape
from gfxpack._ir.infix import InfixOperators
from gfxpack._ir.primitives import (
    COMPARISONS,
    FUNCTIONS,
    Anchor,
    Constant,
    Elementwise,
    Gather,
    Input,
    Iota,
    Map,
    Primitive,
    ReadSize,
    Reduce,
    ReduceKind,
    View,
)

Operand: TypeAlias = Union["Tensor", Number, Expr]
Axes: TypeAlias = int | Sequence[int] | None


class MismatchError(Error):
    """Shapes that must agree, and do not provably. They may yet turn out to in a run."""

    def __init__(
        self, message: str, pairs: Iterable[tuple[Size, Size]] = (), may_repeat: bool = False
    ) -> None:
        super().__init__(message)
        self.pairs = [(a, b) for a, b in pairs if a != b and not (may_repeat and 1 in (a, b))]
        self.may_repeat = may_repeat
        """Whether a size of 1 would do as well."""


class Tensor(InfixOperators):
    """The result of one primitive. It is compared by identity, and only `sources` may change.

    `sources` names the nodes of the user's model that it came from. `stage` counts the
    anchors on the longest path that leads to it.
    """

    __slots__ = ("dtype", "inputs", "op", "shape", "sources", "stage")

    def __init__(
        self, op: Primitive, inputs: Iterable[Tensor], shape: Iterable[Size], dtype: DType
    ) -> None:
        self.op, self.inputs, self.dtype = op, tuple(inputs), dtype
        self.shape: Shape = tuple(shape)
        self.sources: tuple[str, ...] = ()
        before: int = max((operand.stage for operand in self.inputs), default=0)
        self.stage: int = before + isinstance(op, Anchor)

    def __repr__(self) -> str:
        return f"{dtypes.short_name(self.dtype)}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return ix.product(self.shape)

    @property
    def max_size(self) -> int:
        """The number of elements at the largest sizes."""
        return math.prod(map(ix.high, self.shape))

    @property
    def base(self) -> Tensor:
        """The tensor that this one is a view of, or else itself."""
        return self.inputs[0] if isinstance(self.op, View) else self

    @property
    def root(self) -> Tensor:
        """Like `base`, but through a whole stack of views that could not be merged."""
        node = self
        while node.base is not node:
            node = node.base
        return node

    @property
    def mapping(self) -> IndexMap:
        """Where the elements lie in `base`."""
        return self.op.mapping if isinstance(self.op, View) else IndexMap.identity(self.shape)

    @property
    def fill(self) -> Number:
        """The value where the mask of `mapping` does not hold."""
        return self.op.fill if isinstance(self.op, View) else 0

    @property
    def pointwise_inputs(self) -> tuple[Tensor, ...]:
        """The operands of which each element of the result reads just its own counterpart."""
        if isinstance(self.op, Gather):
            return self.inputs[1:]
        return self.inputs if isinstance(self.op, Elementwise | ReadSize) else ()

    def axis(self, number: int) -> int:
        """An axis number counted from the front."""
        if not -self.rank <= number < self.rank:
            raise Error(f"axis {number} does not exist in a tensor of rank {self.rank}")
        return number % self.rank

    def with_inputs(self, inputs: Sequence[Tensor]) -> Tensor:
        """The same operation, from the same source nodes, on other operands of the same shapes."""
        if tuple(inputs) == self.inputs:
            return self
        if isinstance(self.op, View):
            result = inputs[0].view(self.op.mapping, self.op.fill)
        else:
            result = Tensor(self.op, inputs, self.shape, self.dtype)
        result.sources = result.sources or self.sources
        return result

    def view(self, mapping: IndexMap, fill: Number = 0) -> Tensor:
        """This tensor through an index map. A view of a view becomes one view, if it can."""
        if mapping.is_identity:
            return self
        if mapping.mask and dtypes.is_float(self.dtype) and _is_negative_zero(fill):
            return -(-self).view(mapping)  # Fills are compared with `==`, which takes it for 0.
        if isinstance(self.op, Iota) and not mapping.mask:
            value = ix.substitute(self.op.value, indexmap.bind(self.shape, mapping.index))
            return Tensor(Iota(value), (), mapping.shape, self.dtype)
        if isinstance(self.op, View):
            inner = self.op.mapping
            composed = mapping.then(inner)
            fills_agree = not (mapping.mask and inner.mask) or fill == self.op.fill
            if fills_agree and not composed.is_unwieldy:
                return self.inputs[0].view(composed, fill if mapping.mask else self.op.fill)
        return Tensor(View(mapping, fill if mapping.mask else 0), [self], mapping.shape, self.dtype)

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        """One size may be -1, for whatever is left."""
        known = ix.product(size for size in shape if size != -1)
        sizes = tuple(
            (self.size // known if known != 0 else 0) if size == -1 else size for size in shape
        )
        if ix.product(sizes) != self.size or any(ix.high(size) < 0 for size in sizes):
            old, new = ([size for size in each if size != 1] for each in (self.shape, sizes))
            pairs = [
                (self.size, ix.product(sizes)),
                *(zip(old, new, strict=True) if len(old) == len(new) else ()),
            ]
            raise MismatchError(f"cannot reshape {list(self.shape)} to {list(shape)}", pairs)
        return self.view(IndexMap.reshape(self.shape, sizes))

    def transpose(self, order: Sequence[int]) -> Tensor:
        order = [self.axis(axis) for axis in order]
        if sorted(order) != list(range(self.rank)):
            raise Error(f"{order} is not an order of {self.rank} axes")
        return self.view(IndexMap.transpose(self.shape, order))

    def broadcast(self, shape: Sequence[Size]) -> Tensor:
        """Repeat along new leading axes and along axes of size 1."""
        added = len(shape) - self.rank
        if added < 0 or any(
            a not in (1, b) for a, b in zip(self.shape, shape[added:], strict=True)
        ):
            pairs = zip(self.shape[::-1], shape[::-1], strict=False)
            raise MismatchError(
                f"cannot broadcast {list(self.shape)} to {list(shape)}", pairs, True
            )
        at = indexmap.axes(shape)[added:]
        index = tuple(0 if size == 1 else i for i, size in zip(at, self.shape, strict=True))
        return self.view(IndexMap(tuple(shape), self.shape, index))

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else Tensor(Map("cast"), [self], self.shape, dtype)

    def cast_below_view(self, dtype: DType) -> Tensor:
        """Like `cast`, but a view stays on top, so that it merges with the next one."""
        return self.base.cast(dtype).view(self.mapping, self.fill)

    def reduce(self, kind: ReduceKind, axes: Axes = None, keepdims: bool = False) -> Tensor:
        """Combine the given axes, by default all."""
        listed = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        reduced = sorted({self.axis(axis) for axis in listed})
        kept = [axis for axis in range(self.rank) if axis not in reduced]
        result = Tensor(
            Reduce(kind, len(reduced)),
            [self.transpose(kept + reduced)],
            (self.shape[axis] for axis in kept),
            dtypes.i64 if kind.startswith("arg") else self.dtype,
        )
        if keepdims:
            return result.reshape([n if a in kept else 1 for a, n in enumerate(self.shape)])
        return result

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("sum", axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("max", axes, keepdims)

    def _apply(self, function: str, *operands: Operand) -> Tensor:
        return apply(function, *operands)


def placeholder(name: str, shape: Sequence[Size], dtype: DType) -> Tensor:
    """An input of the graph."""
    return Tensor(Input(name), (), shape, dtype)


def constant(values: ArrayLike | Constant, dtype: DType | None = None) -> Tensor:
    if not isinstance(values, Constant):
        values = InMemory(np.asarray(values, dtype))
    assert dtype is None or dtype == values.dtype
    return Tensor(values, (), values.shape, values.dtype)


def as_tensor(value: Operand, dtype: DType) -> Tensor:
    """A number or a symbolic size as a scalar of `dtype`; a tensor as it is."""
    if isinstance(value, Expr):
        return Tensor(Iota(value), (), (), dtypes.i64).cast(dtype)
    return value if isinstance(value, Tensor) else constant(value, dtype)


def broadcast_shape(*shapes: Sequence[Size]) -> Shape:
    """The shape that all of `shapes` broadcast to, aligned at their last axes."""
    rank = max(map(len, shapes))
    result: list[Size] = []
    for sizes in zip(*((1,) * (rank - len(shape)) + (*shape,) for shape in shapes), strict=True):
        distinct = {size for size in sizes if size != 1}
        if len(distinct) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            pairs = combinations(sizes, 2)
            raise MismatchError(f"shapes {listed} do not broadcast together", pairs, True)
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


def apply(function: str, *operands: Operand) -> Tensor:
    """An elementwise function. Operands broadcast, and numbers take the tensors' type."""
    assert function in FUNCTIONS, function
    values = operands[1:] if function == "select" else operands
    types = list(dict.fromkeys(value.dtype for value in values if isinstance(value, Tensor)))
    if len(types) != 1:
        raise Error(f"'{function}' needs operands of one type, not {[t.name for t in types]}")
    tensors = [as_tensor(operand, types[0]) for operand in operands]
    shape = broadcast_shape(*(tensor.shape for tensor in tensors))
    dtype = dtypes.boolean if function in COMPARISONS else types[0]
    return Tensor(Map(function), (tensor.broadcast(shape) for tensor in tensors), shape, dtype)


def times_power_of_two(x: Tensor, exponent: int) -> Tensor:
    return x * 2.0**exponent if exponent else x


def _is_negative_zero(number: Number) -> bool:
    return number == 0 and bool(np.signbit(number))
