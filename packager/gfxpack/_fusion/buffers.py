"""Device memory as fusion sees it: buffers, and the places of tensors in them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType, bits
from gfxpack._ir.formats import Format, HalfStorage, OverflowCheck
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import IndexMap, Shape
from gfxpack._ir.primitives import Constant
from gfxpack._ir.tensor import Tensor


@dataclass(frozen=True)
class Slot:
    """A row-major array that a kernel takes as a parameter."""

    shape: Shape
    dtype: DType
    is_constant: bool = field(default=False, compare=False)
    """Only a `Buffer` sets it. Kernels read it through `Group.weight_slots`."""

    @property
    def bytes(self) -> Size:
        return ix.ceil_div(ix.product(self.shape) * bits(self.dtype), 8)

    @property
    def max_bytes(self) -> int:
        return math.prod(map(ix.high, self.shape)) * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory: a named input or output, a constant, or else a piece of the arena."""

    slot: Slot
    input: str | None = None
    output: str | None = None
    values: Constant | None = None
    extends: Buffer | None = None
    """An input that is the same memory. Only what that does not hold yet is written."""
    places: tuple[Buffer, ...] = ()
    """For a cache with slots, the inputs that give each sequence's position and slot."""
    start: Size = 0
    """The greatest of those positions."""
    exponent: int = 0
    """It holds its values divided by two to this power."""
    check: OverflowCheck = OverflowCheck.NONE
    """The check that a kernel makes as it narrows a value to store it here."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "slot", replace(self.slot, is_constant=self.values is not None))

    @staticmethod
    def between_kernels(x: Tensor, own: Format | None, feeds_matrix: bool) -> Buffer:
        """A piece of the arena, in the narrowest type that the tensor's format allows."""
        least = HalfStorage.FOR_PRODUCTS if feeds_matrix else HalfStorage.ALWAYS
        if own is None or own.dtype is None or own.storage < least:
            return Buffer(Slot(x.shape, x.dtype))
        slot = Slot(x.shape, own.dtype)
        return Buffer(slot, exponent=own.exponent, check=own.check)

    @property
    def in_arena(self) -> bool:
        return self.input is None and self.output is None and self.values is None


@dataclass(frozen=True)
class Place:
    """Where a tensor's elements go in a buffer."""

    buffer: Buffer
    mapping: IndexMap

    @staticmethod
    def new(x: Tensor, input: str | None = None, output: str | None = None) -> Place:
        """The whole of a new buffer."""
        return Place(Buffer(Slot(x.shape, x.dtype), input, output), IndexMap.identity(x.shape))
