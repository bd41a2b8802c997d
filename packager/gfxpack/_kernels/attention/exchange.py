"""How waves that share a long head pass their dot products and weights through LDS."""

from __future__ import annotations

import math
from itertools import cycle, product

from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.mma import WaveMma
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._ir import dtypes
from gfxpack._ir.index import Size
from gfxpack._kernels.attention.softmax import Rows, softmax_sharers, total


class SharedHead:
    """Each `count` consecutive waves have the same queries, and multiply a part of the head each.

    Where they can, they divide the softmax of those queries among them, so that none is computed
    twice. They use the LDS from `start` on.
    """

    def __init__(self, code: Thread, qk: WaveMma, count: int, start: int) -> None:
        self.code, self.count, self.start = code, count, start
        dots = qk.results(code, qk.zeros(code))
        self.queries = queries = list(dots)
        self.parts = softmax_sharers(qk.instruction, qk.outer, count)
        self.own = queries[:: self.parts]
        self.shift = code.wave % self.parts * (queries[1] - queries[0]) if self.parts > 1 else 0
        """This wave computes the softmax of the query `x + shift` for each `x` in `own`."""
        self._waves = [code.wave // count * count + n for n in range(count)]
        self._length = len(dots[queries[0]])
        self._width = math.gcd(self._length, max(qk.run, 2), VECTOR_BYTES // WORD_BYTES)

    def sums(self, dots: Rows) -> Rows:
        """The whole dot products of this wave's own queries. All waves add in the same order."""
        if self.count == 1:
            return dots
        code, width, starts = self.code, self._width, range(0, self._length, self._width)
        for number, query in enumerate(self.queries):
            for first in starts:
                vector = code.pack(dots[query][first : first + width])
                code.write(self._place(code.wave, number, first, width), vector)
        code.barrier()
        sums: Rows = {query: [] for query in self.own}
        for (query, mine), first in product(self._own_numbers(), starts):
            places = (self._place(wave, mine, first, width) for wave in self._waves)
            shares = [code.unpack(code.read(place, dtypes.f32, width)) for place in places]
            sums[query] += [total(code, each) for each in zip(*shares, strict=True)]
        return sums

    def gathered(self, own: Rows) -> Rows:
        """The words of all queries, given those of this wave's own.

        A wave writes them over dot products that no other wave reads, so it needs no barrier first.
        """
        if self.parts == 1:
            return own
        code, like = self.code, own[self.own[0]]
        assert len(like) <= self._length
        # Word by word, since vectors need aligned registers, and a head of 512 then spills.
        code.effect("wave_barrier")
        for query, number in self._own_numbers():
            for n, word in enumerate(own[query]):
                code.write(self._place(code.wave, number, n), word)
        code.barrier()
        return {
            query: [code.read(self._place(wave, number, n), x.type) for n, x in enumerate(like)]
            for (number, query), wave in zip(enumerate(self.queries), cycle(self._waves))
        }

    def _own_numbers(self) -> list[tuple[int, Size]]:
        part = self.code.wave % self.parts
        return [(query, n * self.parts + part) for n, query in enumerate(self.own)]

    def _place(self, wave: Size, number: Size, first: int, width: int = 1) -> Value:
        code = self.code
        row = (wave * len(self.queries) + number) * self._length + first
        word = row * code.wave_size + code.lane * width
        return code.address(code.lds, self.start + word * WORD_BYTES)
