"""Loads and stores of global memory, as wide as their indices allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gfxpack._codegen.body.arithmetic import cast
from gfxpack._codegen.elements import at_element, element_count, element_index, without_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._fusion import Slot
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Mask, simplify_mask

_LOAD_IF_LIMIT = 1 << 31  # The bytes that the prelude's `load_if` can reach.


@dataclass(frozen=True)
class PendingStore:
    """A store that is worked out, and not yet written."""

    condition: Value | None
    address: Value
    value: Value


@dataclass(frozen=True)
class Access:
    position: Size
    width: int
    mask: Mask


class Memory:
    """A kernel's parameter, seen as an array."""

    def __init__(self, code: Thread, number: int, slot: Slot) -> None:
        self.code, self.slot = code, slot
        self.base = code.value("name", None, detail=f"p{number}")
        self.stored_as = dtypes.u8 if slot.dtype == dtypes.boolean else slot.dtype

    def load(self, position: Size, mask: Mask) -> list[Value]:
        """One value if all elements read the same, else one for each. Zero where `mask` fails."""
        mask = without_elements(mask)
        parts = self._accesses(position, mask, element_count((position, *mask)))
        # clang may join the plain loads of three elements into one of four, which passes the
        # array's end. So the pieces of a vector that a mask cuts short take AMD's buffer loads.
        is_exact = element_count(mask) > 1 and self.code.target.backend == "amdgcn"
        loaded = (x for part in parts for x in self.code.unpack(self._load(part, is_exact)))
        return [cast(self.code, x, self.slot.dtype) for x in loaded]

    def stores(
        self,
        position: Size,
        mask: Mask,
        values: Sequence[Value],
        watched: Callable[[list[Value]], list[Value]],
    ) -> Iterator[PendingStore]:
        """`watched` sees each run of values that is stored under one condition."""
        code, remaining = self.code, list(values)
        for part in self._accesses(position, mask, len(values)):
            chunk, remaining = remaining[: part.width], remaining[part.width :]
            if part.mask != (-1,):
                chunk = watched(chunk)
                stored = [cast(code, cast(code, x, self.slot.dtype), self.stored_as) for x in chunk]
                address = self._address(part.position)
                yield PendingStore(code.holds(part.mask), address, code.pack(stored))

    def _address(self, position: Size) -> Value:
        return self.code.address(self.base, position * self.stored_as.itemsize)

    def _accesses(self, position: Size, mask: Mask, width: int) -> Iterator[Access]:
        """Cover `width` elements with the fewest accesses, each of which is one vector."""
        target, mask = self.code.target, without_elements(mask)
        start = position - element_index(width)
        if width == 1 or (
            width * self.stored_as.itemsize <= target.vector_bytes
            and element_count((start, *mask)) == 1
            and (target.is_cpu or ix.split(start, width)[1] == 0)
        ):
            yield Access(start, width, mask)
            return
        half = width // 2
        for first in (0, half):
            part, *conditions = at_element((position, *mask), element_index(half) + first)
            yield from self._accesses(part, simplify_mask(conditions), half)

    def _load(self, access: Access, is_exact: bool) -> Value:
        code, dtype, width = self.code, self.stored_as, access.width
        if access.mask == (-1,):
            return code.pack([code.literal(0, dtype)] * width)
        valid, offset = code.holds(access.mask), access.position * dtype.itemsize
        if self.base in code.streamed and valid is None:
            address = code.address(self.base, offset)
            if (streams := code.streams_if) is None:
                return code.value("load", dtype, address, detail="load_once", width=width)
            return code.value("load", dtype, address, streams, detail="load_once_if", width=width)
        if self.slot.max_bytes < _LOAD_IF_LIMIT:
            advancing = code.advancing_part(offset)
            if valid is not None or advancing != 0 or is_exact:
                return code.load_if(valid, self.base, offset - advancing, advancing, dtype, width)
        if valid is None:
            return code.value("load", dtype, code.address(self.base, offset), width=width)
        # A masked lane reads the start of the array, unless the array is too short even for that.
        safe = code.select(valid, code.lower(offset, dtypes.u64), code.literal(0, dtypes.u64))
        address = code.value("address", None, self.base, safe)
        if exists := code.holds((ix.product(self.slot.shape) - width,)):
            loaded = code.value("load", dtype, address, exists, detail="guarded::load", width=width)
        else:
            loaded = code.value("load", dtype, address, width=width)
        return code.select(valid, loaded, code.literal(0, dtype, width))
