"""Deals a step's accesses to memory out among its matrix instructions.

A wave issues in order, and a matrix instruction takes several turns of issue. What lies between two
of them therefore costs no time, while a run of accesses leaves the matrix pipe idle.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread

Emit: TypeAlias = Callable[[], None]
"""Emits one access, with the arithmetic that it needs."""


class Interleaver:
    def __init__(self, code: Thread, slices: int) -> None:
        self.code, self.slices = code, slices
        self._reads: list[Emit] = []
        self._moves: list[Emit] = []
        self._moves_per_slice = 0

    def add_reads(self, reads: Sequence[Value]) -> None:
        """These are emitted among the next slice's products."""
        self._reads += [partial(self.code.place, x) for x in reads]

    def add_moves(self, moves: Sequence[Emit], share: float) -> None:
        """These are spread over the next slices: a `share` of those of the first product."""
        self._moves += moves
        self._moves_per_slice = math.ceil(len(self._moves) / math.ceil(share * self.slices))

    def multiply(self, products: Sequence[Value]) -> None:
        """Emit one slice's products. Reads that they need themselves come first."""
        self._emit([partial(self.code.place, x) for x in self.code.loads_behind(products)])
        accesses = self._reads + self._moves[: self._moves_per_slice]
        self._reads, self._moves = [], self._moves[self._moves_per_slice :]
        for number, product in enumerate(products):
            self.code.place(product)
            first, stop = (
                math.ceil(n * len(accesses) / len(products)) for n in (number, number + 1)
            )
            self._emit(accesses[first:stop])

    def finish(self) -> None:
        """Emit whatever still waits."""
        self._emit(self._reads + self._moves)
        self._reads, self._moves = [], []

    def _emit(self, accesses: Sequence[Emit]) -> None:
        if accesses:
            self.code.keep_order()
            for each in accesses:
                each()
            self.code.keep_order()
