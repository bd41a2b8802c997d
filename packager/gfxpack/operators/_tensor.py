"""The tensors that a user's operator sees: the compiler's nodes, with only what is promised."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, Union, get_args

import numpy as np
from numpy.typing import DTypeLike

from gfxpack._errors import UsageError
from gfxpack._ir import dtypes
from gfxpack._ir import tensor as ir
from gfxpack._ir.dtypes import DType, Number
from gfxpack._ir.index import Expr, Size
from gfxpack._ir.infix import InfixOperators
from gfxpack.operators._elementwise import check_operands

Operand: TypeAlias = Union["Tensor", Number, Expr]
_Reduction: TypeAlias = Literal["sum", "prod", "max", "min", "argmax", "argmin"]


class Tensor(InfixOperators):
    """A value that will be computed on the device. Operators receive these; nobody creates one.

    Python's arithmetic, comparisons and `& | ^ ~` work element by element, as `apply` does.
    """

    __slots__ = ("_node",)

    def __init__(self, node: ir.Tensor, /) -> None:
        self._node = node

    def __repr__(self) -> str:
        return repr(self._node)

    def __bool__(self) -> bool:
        raise UsageError("a tensor has no value until the model runs; choose with where().")

    @property
    def shape(self) -> tuple[Size, ...]:
        """A size that varies is no int. It takes `+ - * // %`, and serves as an operand."""
        return self._node.shape

    @property
    def rank(self) -> int:
        return self._node.rank

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        """One size may be -1, for whatever is left."""
        return Tensor(self._node.reshape(sizes_of(shape)))

    def transpose(self, order: Sequence[int]) -> Tensor:
        return Tensor(self._node.transpose(order))

    def broadcast(self, shape: Sequence[Size]) -> Tensor:
        """Repeat along new leading axes and along axes of size 1."""
        return Tensor(self._node.broadcast(sizes_of(shape)))

    def cast(self, dtype: DTypeLike) -> Tensor:
        return Tensor(self._node.cast(supported(dtype)))

    def reduce(self, kind: _Reduction, axes: ir.Axes = None, keepdims: bool = False) -> Tensor:
        """Combine the given axes, by default all. `argmax` and `argmin` give the first position."""
        if kind not in get_args(_Reduction):
            raise UsageError(f"{kind!r} is not one of {', '.join(get_args(_Reduction))}.")
        if self.dtype == dtypes.boolean and kind not in ("max", "min"):
            raise UsageError(f"'{kind}' does not work on bool; cast it first.")
        return Tensor(self._node.reduce(kind, axes, keepdims))

    def sum(self, axes: ir.Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("sum", axes, keepdims)

    def max(self, axes: ir.Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("max", axes, keepdims)

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return apply("ne", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return apply("xor", self, other)

    def _apply(self, function: str, *operands: Operand) -> Tensor:
        return apply(function, *operands)


def apply(function: str, *operands: Operand) -> Tensor:
    """An elementwise function such as "exp", "erf" or "max".

    The operands broadcast. The tensors among them must have one type, which the numbers take.
    Division of integers rounds towards zero.
    """
    values = [operand_of(each) for each in operands]
    check_operands(function, values)
    return Tensor(ir.apply(function, *values))


def node_of(x: object) -> ir.Tensor:
    if not isinstance(x, Tensor):
        raise UsageError(f"a tensor is needed, not {type(x).__name__}; make one with constant().")
    return x._node


def operand_of(x: Any) -> ir.Operand:
    x = x.item() if isinstance(x, np.generic) else x
    return x if isinstance(x, int | float | Expr) else node_of(x)


def sizes_of(shape: Sequence[Any]) -> list[Size]:
    if not all(isinstance(size, int | np.integer | Expr) for size in shape):
        raise UsageError(f"{list(shape)} must hold whole numbers, or sizes of tensors.")
    return [size if isinstance(size, Expr) else int(size) for size in shape]


def supported(dtype: DTypeLike) -> DType:
    if (found := np.dtype(dtype)) not in dtypes.SUPPORTED:
        raise UsageError(f"a tensor cannot hold {found.name}.")
    return found
