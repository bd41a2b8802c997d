"""Groups: the self-contained pieces of a graph from which kernels are generated."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from gfxpack._fusion.buffers import Slot
from gfxpack._ir import index as ix
from gfxpack._ir.formats import OverflowCheck
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.indexmap import IndexMap, Shape
from gfxpack._ir.primitives import Attention, Contract, Input, Reduce, Scatter
from gfxpack._ir.stacks import stack_of
from gfxpack._ir.tensor import Tensor

LARGE_MATRIX = 1 << 17
"""From so many elements on, a matrix-vector product has a kernel of its own."""


@dataclass(frozen=True, eq=False)
class Store:
    """At each point of the group's space where the masks hold, write one element of `value`."""

    value: Tensor
    position: IndexMap
    """From the space to the element of `value`."""
    slot: int
    destination: IndexMap
    """From the space to the element of the slot."""
    check: OverflowCheck = OverflowCheck.NONE
    places: tuple[int, ...] = ()
    """For an `Append` to slots, the kernel's slots that hold its positions and its slots.

    The destination then starts with a token and a sequence, and those say where that lies.
    """
    start: Size = 0
    """The greatest of those positions. A sequence with a greater one is not written."""

    def renumbered(self, number: Callable[[int], int]) -> Store:
        """The same store in another kernel, given the new `number` of each slot."""
        return replace(self, slot=number(self.slot), places=tuple(map(number, self.places)))


@dataclass(frozen=True, eq=False)
class Group:
    """The work of one kernel. It names no buffer, so equal layers give equal groups.

    `space` is the anchor's shape if there is one. Otherwise its last `depth` axes are those that
    the group's reductions combine. An `Input` reads the slot whose number is its name.
    """

    space: Shape
    depth: int
    anchor: Tensor | None
    stores: tuple[Store, ...]
    slots: tuple[Slot, ...]
    symbols: tuple[Variable, ...]
    """All of the program's, in the order in which the device holds their values."""
    error_codes: Mapping[Tensor, int]
    """What each gather or size writes to the error word when a value is out of range."""
    paired: bool = False
    """Whether a store may need the anchor at both of the columns 2n and 2n + 1."""
    checked_operands: tuple[int, ...] = ()
    """The anchor's operands, by number, of which a value that fp16 cannot hold fails the run."""
    overflow_slot: int | None = None
    """A constant with the error code of these checks. As data, it lets layers share a kernel."""

    @cached_property
    def nodes(self) -> list[Tensor]:
        return ancestors(store.value for store in self.stores)

    @cached_property
    def signature(self) -> tuple[object, ...]:
        """Equal for groups that one kernel can serve."""
        number = {node: n for n, node in enumerate(self.nodes)}
        checks = self.overflow_slot, self.checked_operands, *(x.check for x in self.stores)
        return (
            self.space,
            self.depth,
            self.paired,
            self.slots,
            *((x.op, x.shape, x.dtype, *map(number.get, x.inputs)) for x in self.nodes),
            *((number[s.value], s.position, s.slot, s.destination) for s in self.stores),
            *((s.places, s.start) for s in self.stores if s.places),
            *self.error_codes.values(),
            *(checks if self.overflow_slot is not None else ()),
            *([self.weight_slots] if self.weight_slots else ()),
        )

    @property
    def weight_slots(self) -> tuple[int, ...]:
        """The slots that hold constants in every call, which the kernel may read at any time."""
        return tuple(n for n, slot in enumerate(self.slots) if slot.is_constant)

    @property
    def flops(self) -> Size:
        """Twice the multiply-adds of a matrix anchor, or else one for each point of the space."""
        if self.anchor and isinstance(self.anchor.op, Scatter) and self.anchor.op.in_place:
            return self.anchor.inputs[2].size
        if self.anchor is None or not isinstance(self.anchor.op, Attention | Contract):
            return ix.product(self.space)
        groups, m, k = self.anchor.inputs[0].shape
        n = self.anchor.inputs[1].shape[1]
        terms = k + self.space[2] if isinstance(self.anchor.op, Attention) else k
        return 2 * groups * m * n * terms

    @cached_property
    def bytes_moved(self) -> Size:
        """Each slot counts once, but with no more elements than the kernel has operations.

        Of a stack of experts' weights, only as many matrices count as are picked.
        """
        reductions = sum(isinstance(node.op, Reduce) for node in self.nodes) if self.depth else 0
        points, whole = self.flops * max(reductions, 1), [slot.bytes for slot in self.slots]
        for node in self.nodes:
            if node.base is node and (stack := stack_of(node)) and isinstance(stack.root.op, Input):
                number, picked = self.slot_of(stack.root), ix.product(node.shape[:-2])
                each = self.slots[number].bytes // ix.maximum(stack.shape[0], 1)
                whole[number] = min(self.slots[number].bytes, picked * each, key=ix.high)
        pairs = zip(whole, self.slots, strict=True)
        return ix.total(min(n, points * slot.dtype.itemsize, key=ix.high) for n, slot in pairs)

    def slot_of(self, node: Tensor) -> int:
        assert isinstance(node.op, Input)
        return int(node.op.name)


class Stage(NamedTuple):
    """One of the groups that run in turn within a loop's or a chain's kernel."""

    group: Group
    arguments: tuple[int, ...]
    """The kernel's slot that fills each of its own. A chain's links follow its slots."""

    @property
    def writes(self) -> set[int]:
        return {self.arguments[store.slot] for store in self.group.stores}
