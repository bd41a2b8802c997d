"""Works out and writes a group's results at a point of its space: an emitter's store functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from gfxpack._codegen.body.evaluator import Evaluator
from gfxpack._codegen.body.memory import PendingStore
from gfxpack._codegen.elements import (
    at_element,
    element_count,
    element_index,
    for_all_elements,
    zip_elements,
)
from gfxpack._codegen.ir import KernelFunction, Value
from gfxpack._fusion import Store
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Mask, inside, ravel, simplify_mask


@dataclass(frozen=True)
class _Points:
    """Neighbouring points of one store: the elements of its value, and where they go."""

    index: Index
    guard: Mask
    position: Size
    mask: Mask
    width: int
    leading: Index
    """The destination's first two coordinates."""

    def every_other(self, first: int) -> _Points:
        half = self.width // 2
        index, guard, (position,), mask, leading = (
            at_element(expressions, 2 * element_index(half) + first)
            for expressions in (self.index, self.guard, (self.position,), self.mask, self.leading)
        )
        return _Points(index, simplify_mask(guard), position, simplify_mask(mask), half, leading)


class Body(Evaluator):
    def stores(
        self, stores: Iterable[Store], at: Index, width: int, guard: Mask = (), only: Mask = ()
    ) -> list[PendingStore]:
        """What to write at a point of the space. `only` further limits who does the writing."""
        pending: list[PendingStore] = []
        for store in stores:
            memory = self.memories[store.slot]
            needed = simplify_mask(guard + store.destination.mask_at(at))
            destination = store.destination(at)
            position = ravel(destination, memory.slot.shape)
            mask = simplify_mask(needed + only)
            # A value that exists at every point needs no guard, and so shares its loads.
            valid = needed if store.position.mask or needed == (-1,) else guard
            points = _Points(store.position(at), valid, position, mask, width, destination[:2])
            watched = partial(self.watch.watched, store.check)
            for part, values in self._results(store, points):
                for each in self._placed(store, part, values):
                    pending += memory.stores(*each, watched)
        return pending

    def write(self, pending: Sequence[PendingStore]) -> None:
        """All loads go first, so that they overlap and no store overwrites what they read."""
        self.code.start_loads(store.value for store in pending)
        for condition in dict.fromkeys(store.condition for store in pending):
            with self.code.when(condition):
                for store in pending:
                    if store.condition is condition:
                        self.code.write(store.address, store.value)

    def report_overflow(self) -> None:
        if (slot := self.group.overflow_slot) is not None:
            with self.code.when(self.watch.has_overflowed()):
                self.fail(*self.memories[slot].load(0, ()))

    def finish(self) -> KernelFunction:
        self.report_overflow()
        return self.code.finish([memory.base for memory in self.memories])

    def _placed(
        self, store: Store, points: _Points, values: list[Value]
    ) -> Iterator[tuple[Size, Mask, list[Value]]]:
        """Runs of values, each with its position and mask. A cache's rows lie where inputs say."""
        if not store.places:
            yield points.position, points.mask, values
            return
        rows, slots, *rest = self.memories[store.slot].slot.shape
        runs = [[x] for x in values] if element_count(points.leading) > 1 else [values]
        for number, run in enumerate(runs):
            own = (*points.leading, points.position, *points.mask)
            token, sequence, position, *mask = at_element(own, number) if runs[1:] else own
            start, has_start = self._read_below(store.places[0], sequence, store.start + 1)
            slot, has_slot = self._read_below(store.places[1], sequence, slots)
            moved = ((start + token) % rows - token) * slots + slot - sequence
            yield (
                position + moved * ix.product(rest),
                simplify_mask([*mask, has_start, has_slot]),
                run,
            )

    def _read_below(self, slot: int, index: Size, limit: Size) -> tuple[Size, Size]:
        """An int32 from memory as an index, and a mask's condition that it is below `limit`."""
        code, memory = self.code, self.memories[slot]
        (raw,) = memory.load(index, inside(index, memory.slot.shape[0]))
        value = code.convert(raw, dtypes.u32)
        fits = code.infix(value, "<", code.lower(limit, dtypes.u32))
        safe = code.select(fits, value, code.literal(0, dtypes.u32))
        return code.bind(safe, limit), code.bind(code.convert(fits, dtypes.u32), 2) - 1

    def _results(self, store: Store, points: _Points) -> list[tuple[_Points, list[Value]]]:
        """With paired columns, even and odd ones are evaluated apart, then interleaved again."""
        parts = [points.every_other(0), points.every_other(1)] if self.group.paired else [points]
        results = [
            (part, for_all_elements(self.values(store.value, part.index, part.guard), part.width))
            for part in parts
            if part.guard != (-1,)
        ]
        match results:
            case [(even, evens), (odd, odds)] if odd.position - even.position == 1:
                return [(points, [x for pair in zip_elements(evens, odds) for x in pair])]
        return results
