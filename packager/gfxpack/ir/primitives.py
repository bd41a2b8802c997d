"""The primitive operations. Every operator of every front end is written in terms of these."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from gfxpack.ir.dtypes import Array, DType, Number
from gfxpack.ir.index import Size
from gfxpack.ir.indexmap import IndexMap

TRANSCENDENTALS = frozenset(
    ["exp", "log", "pow", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "sigmoid"]
)
COMPARISONS = frozenset(["eq", "ne", "lt", "le"])
FUNCTIONS = (
    TRANSCENDENTALS
    | COMPARISONS
    | frozenset(["add", "sub", "mul", "div", "rem", "min", "max", "neg", "abs", "sqrt", "rsqrt", "floor", "ceil", "round", "trunc"])
    | frozenset(["and", "or", "xor", "not", "shl", "shr", "select", "cast", "bitcast"])
)

ReduceKind: TypeAlias = Literal[
    "sum", "prod", "max", "min", "argmax", "argmin", "argmax_last", "argmin_last"
]


@dataclass(frozen=True)
class Input:
    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    """Known values. Two constants are equal if they hold the same bytes."""

    array: Array

    @cached_property
    def fingerprint(self) -> bytes:
        """Cheap, as it samples large arrays: equal constants agree on it, and few others do."""
        return hashlib.sha256(self.array.flat[:: self.array.size // 64 | 1].tobytes()).digest()

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return False
        mine, theirs = self.array, other.array
        alike = (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        return mine is theirs or (alike and mine.tobytes() == theirs.tobytes())


@dataclass(frozen=True)
class Iota:
    """Each element is `value`, an expression over the tensor's axes and the symbolic sizes."""

    value: Size


@dataclass(frozen=True)
class Map:
    """One of `FUNCTIONS`, element by element, on operands of the result's shape.

    `div` and `rem` truncate as in C; `min` and `max` pass NaN on; `round` takes ties to even.
    """

    function: str


@dataclass(frozen=True)
class View:
    """The operand seen through an index map, with `fill` where its mask does not hold."""

    mapping: IndexMap
    fill: Number = 0


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Gather:
    """`data[i, j, ...]` for operands `data, i, j, ...`: one index tensor per axis of the data.

    The index tensors have the result's shape. Negative indices count from the end, and one that
    is out of range fails the run.
    """


@dataclass(frozen=True)
class Reduce:
    """Combines the last `depth` axes. The `arg` kinds give a row-major position among them."""

    kind: ReduceKind
    depth: int


@dataclass(frozen=True)
class Contract:
    """`out[g, m, n] = sum(a[g, m, k] * b[g, n, k] for k)`, on operands cast to `operand_type`."""

    operand_type: DType


@dataclass(frozen=True)
class Formula:
    """A tree of `FUNCTIONS`; an int among the operands stands for the argument of that number."""

    function: str
    operands: tuple[Formula | int, ...]
    dtype: DType


@dataclass(frozen=True)
class Attention:
    """`contract(softmax(score(contract(q, k), *extras)), v)` for operands `q, k, v, *extras`.

    With `zero_nan_rows`, a row whose softmax is NaN (all of it is masked) has weights of zero.
    """

    operand_type: DType
    score: Formula | int
    zero_nan_rows: bool


Primitive: TypeAlias = (
    Input | Constant | Iota | Map | View | Concat | Gather | Reduce | Contract | Attention
)
