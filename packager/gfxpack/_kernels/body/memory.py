"""Loads and stores of global memory, as wide as their indices allow.

A thread handles several neighbouring elements at once by putting `lanes(width)` into an index.
Index arithmetic then shows whether they are contiguous, aligned and masked alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gfxpack._fusion import Slot
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.indexmap import Mask, simplify_mask
from gfxpack._kernels.body.arithmetic import cast
from gfxpack._kernels.code.ir import Value
from gfxpack._kernels.code.thread import Thread
from gfxpack._targets import Target

VECTOR_BYTES = 16
_LANE = "lane"
_LOAD_IF_LIMIT = 1 << 31


def lanes(width: int) -> Size:
    """Counts through the `width` elements that a thread handles together; a power of two."""
    return ix.counter(_LANE, width)


def find_lanes(expressions: Iterable[Size]) -> Variable | None:
    found = (variable for x in expressions for variable in ix.variables(x))
    return next((v for v in found if v.name == _LANE and v.extent is not None), None)


def at_lane(expressions: Sequence[Size], lane: Variable, value: Size) -> tuple[Size, ...]:
    return tuple(ix.substitute(x, {lane: value}) for x in expressions)


def without_lanes(mask: Mask) -> Mask:
    """An equivalent mask, rid of the lane counter wherever all lanes agree."""
    lane = find_lanes(mask)
    if lane is None:
        return mask
    coarse = ((c, c // (lane.high + 1)) for c in mask)
    return simplify_mask(
        whole if lane in ix.variables(c) and lane not in ix.variables(whole) else c
        for c, whole in coarse
    )


@dataclass(frozen=True)
class Access:
    position: Size
    width: int
    mask: Mask


def accesses(
    position: Size, mask: Mask, width: int, dtype: DType, target: Target
) -> Iterator[Access]:
    """Cover `width` lanes with the fewest accesses, by halving until each one is a vector."""
    mask = without_lanes(mask)
    start = position - lanes(width)
    if width == 1 or (
        width * dtype.itemsize <= target.vector_bytes
        and find_lanes((start, *mask)) is None
        and (target.is_host or ix.split(start, width)[1] == 0)
    ):
        yield Access(start, width, mask)
        return
    (lane,), half = ix.variables(lanes(width)), width // 2
    for first in (0, half):
        part, *conditions = at_lane((position, *mask), lane, lanes(half) + first)
        yield from accesses(part, simplify_mask(conditions), half, dtype, target)


class Memory:
    """A kernel's parameter, seen as an array."""

    def __init__(self, code: Thread, number: int, slot: Slot) -> None:
        self.code, self.slot = code, slot
        self.base = code.value("name", None, detail=f"p{number}")
        self.stored_as = dtypes.u8 if slot.dtype == dtypes.boolean else slot.dtype

    def load(self, position: Size, mask: Mask) -> list[Value]:
        """One value if all lanes read the same, else one for each. Zero where `mask` fails."""
        mask = without_lanes(mask)
        lane = find_lanes((position, *mask))
        parts = accesses(
            position, mask, lane.high + 1 if lane else 1, self.stored_as, self.code.target
        )
        loaded = (x for part in parts for x in self.code.unpack(self._load(part)))
        return [cast(self.code, x, self.slot.dtype) for x in loaded]

    def writes(
        self, position: Size, mask: Mask, values: Sequence[Value]
    ) -> Iterator[tuple[Value | None, Value, Value]]:
        """The condition, address and vector of each access that stores `values`."""
        code, remaining = self.code, list(values)
        for part in accesses(position, mask, len(values), self.stored_as, code.target):
            chunk, remaining = remaining[: part.width], remaining[part.width :]
            if part.mask != (-1,):
                stored = [cast(code, cast(code, x, self.slot.dtype), self.stored_as) for x in chunk]
                address = code.address(self.base, part.position * self.stored_as.itemsize)
                yield code.holds(part.mask), address, code.pack(stored)

    def _load(self, access: Access) -> Value:
        code, dtype, width = self.code, self.stored_as, access.width
        zeros, offset = code.literal(0, dtype, width), access.position * dtype.itemsize
        if access.mask == (-1,):
            return code.pack([code.literal(0, dtype)] * width)
        valid = code.holds(access.mask)
        if self.slot.max_bytes < _LOAD_IF_LIMIT:
            advancing = code.advancing_part(offset)
            if valid is not None or advancing != 0:
                return code.load_if(valid, self.base, offset - advancing, advancing, dtype, width)
        if valid is None:
            return code.value("load", dtype, code.address(self.base, offset), lanes=width)
        safe = code.select(valid, code.lower(offset, dtypes.u64), code.literal(0, dtypes.u64))
        address = code.value("address", None, self.base, safe)
        return code.select(valid, code.value("load", dtype, address, lanes=width), zeros)
