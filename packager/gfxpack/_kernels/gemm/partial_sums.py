"""Adding up a tile of results, of which each wave has summed a part of K."""

from __future__ import annotations

import math
from dataclasses import dataclass

from gfxpack._codegen.epilogue import ResultRun
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.units import VECTOR_BYTES
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import simplify_mask


@dataclass(frozen=True)
class PartialSums:
    """`parts` tiles of `m` by `n` sums meet in LDS, and are added in a fixed order."""

    code: Thread
    parts: int
    m: int
    n: int
    width: int
    """The most neighbouring results that a thread stores at once."""

    def shares(self, like: Value) -> list[ResultRun]:
        """The runs of the tile that this thread finishes, filled with zeros."""
        code = self.code
        per_thread = max(self.m * self.n // code.threads, 2)  # Stores may need a pair.
        width = min(math.gcd(self.n, self.width), 1 << per_thread.bit_length() - 1)
        across, runs = self.n // width, []
        for first in range(0, self.m * across, code.threads):
            number = code.clamped(code.id + first, self.m * across)
            mine = simplify_mask([self.m * across - 1 - code.id - first])
            zeros = [code.literal(0, like.type)] * width
            runs.append(ResultRun(0, number // across, number % across * width, zeros, mine))
        return runs

    def add(self, first_byte: int, own_part: Size, own: list[ResultRun]) -> list[ResultRun]:
        """Write this lane's runs to LDS, and give the totals of this thread's shares."""
        code, dtype = self.code, own[0].values[0].type
        per_vector = VECTOR_BYTES // dtype.itemsize

        def address(part: Size, run: ResultRun, start: int) -> Value:
            row = (part * self.m + run.row) * (self.n + per_vector)
            return code.address(code.lds, first_byte + (row + run.column + start) * dtype.itemsize)

        for run in own:
            for start in range(0, len(run.values), per_vector):
                vector = code.pack(run.values[start:][:per_vector])
                code.write(address(own_part, run, start), vector)
        code.barrier()
        finished = []
        for run in self.shares(own[0].values[0]):
            width, values = min(len(run.values), per_vector), []
            for start in range(0, len(run.values), width):
                addresses = (address(part, run, start) for part in range(self.parts))
                total, *others = (code.unpack(code.read(each, dtype, width)) for each in addresses)
                for other in others:
                    total = [code.infix(x, "+", y) for x, y in zip(total, other, strict=True)]
                values += total
            finished.append(ResultRun(0, run.row, run.column, values, run.mine))
        return finished
