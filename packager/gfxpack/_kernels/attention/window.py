"""The key range of some queries, as a kernel finds it: which steps it takes, and what it masks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from gfxpack._codegen.body import Body
from gfxpack._codegen.ir import Value
from gfxpack._codegen.search import first_failing
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.indexmap import Mask, axes, bind, simplify_mask
from gfxpack._ir.key_range import OFFSET_LIMIT, KeyRange, direction, greatest, scores_shape
from gfxpack._ir.tensor import Tensor

_RUN = 8  # Keys that one load may span.
_UNDERFLOW = 104  # A score that is this far below the row max has a weight of zero in fp32.
_LEAST_ROW_MAX = -1e30  # Above the first row max, in either base.


class Window:
    """The key range within the group `g`."""

    def __init__(self, body: Body, keys: KeyRange, g: Size) -> None:
        self.code, self.keys, self.g = body.code, keys, g
        self.shape = scores_shape(keys.inside)
        self._offsets: dict[Variable, Size] = {
            variable: self._clamped(body, x) for variable, x in keys.offsets.items()
        }

    @property
    def may_fall_short(self) -> bool:
        """Whether keys outside it can count. They do if a finite mask hides all of a row's keys."""
        return self.keys.outside > -math.inf

    def falls_short(self, row_max: Value) -> Value:
        """Whether keys outside it count for a query that has this row max within the window."""
        return self.code.infix(row_max, "<", max(self.keys.outside + _UNDERFLOW, _LEAST_ROW_MAX))

    def mask(self, row: Size, key: Size) -> Mask:
        return self._at(self.keys.bounds, row, key)

    def steps(self, top: Size, rows: int, size: int) -> tuple[Size, Size]:
        """The start and the stop of the tiles of `size` keys in which these rows see any key."""
        code, count = self.code, ix.ceil_div(self.shape[2], size)
        down = ix.counter("down", min(rows, ix.high(self.shape[1])))
        key = axes(self.shape)[2]

        def first_with(sign: int, is_seen: bool, place: int) -> Size | None:
            bounds = [x for x in self.keys.bounds if direction(x, key) == sign]

            def goes_on(step: Size, _: Mask) -> Value:
                mask = self._at(bounds, top + down, step * size + place)
                sees = self._holds(greatest(x, down) for x in mask)
                return code.prefix("!", sees) if is_seen else sees

            return self._searched(count, goes_on) if bounds and ix.high(count) > 1 else None

        start, stop = first_with(1, True, size - 1), first_with(-1, False, 0)
        return start or 0, stop or count

    def is_seen(self, key: Size) -> Mask:
        """Whether any query of the group may see a key of the same short run as this one."""
        down, across = ix.counter("down", self.shape[1]), ix.counter("on", _RUN)
        mask = self.mask(down, key // _RUN * _RUN + across)
        return tuple(greatest(greatest(x, across), down) for x in mask)

    def cuts(self, top: Size, rows: int, first_key: Size, size: int) -> Value:
        """Whether a tile of scores reaches outside the window, or past the last key."""
        down, across = ix.counter("down", min(rows, ix.high(self.shape[1]))), ix.counter("on", size)
        mask = *self.mask(top + down, first_key + across), self.shape[2] - 1 - first_key - across
        least = (-greatest(greatest(-x, across), down) for x in mask)
        return self.code.prefix("!", self._holds(least))

    def _at(self, bounds: Iterable[Size], row: Size, key: Size) -> Mask:
        values = bind(self.shape, (self.g, row, key)) | self._offsets
        return simplify_mask(ix.substitute(x, values) for x in bounds)

    def _holds(self, mask: Iterable[Size]) -> Value:
        return self.code.holds(tuple(mask)) or self.code.literal(True, dtypes.boolean)

    def _searched(self, count: Size, goes_on: Callable[[Size, Mask], Value]) -> Size:
        found = first_failing(self.code, 0, count, goes_on)
        return self._uniform(self.code.lower(found), count + 1)

    def _clamped(self, body: Body, offset: Tensor) -> Size:
        code, (x,) = self.code, body.values(offset, (self.g, 0, 0))
        for beyond, limit in (("<", -OFFSET_LIMIT), (">", OFFSET_LIMIT)):
            x = code.select(code.infix(x, beyond, limit), code.literal(limit, x.type), x)
        shifted = code.convert(code.infix(x, "+", OFFSET_LIMIT), dtypes.u32)
        return self._uniform(shifted, 2 * OFFSET_LIMIT + 1)

    def _uniform(self, x: Value, extent: Size) -> Size:
        return self.code.bind(self.code.pinned(self.code.call("uniform", x)), extent, uniform=True)
