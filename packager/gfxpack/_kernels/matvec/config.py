"""The configuration of a matrix-vector product on a GPU, and its search space."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from gfxpack._codegen.units import VECTOR_BYTES, common_factor, round_up, units_in
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._kernels.interface import Config
from gfxpack._kernels.matvec.form import MatVec
from gfxpack._kernels.reduce.config import last_axes
from gfxpack._targets import Target

SPARE_REGISTERS = 32
"""The registers that a thread needs besides its weights and its part of the vector."""
NORM_REGISTERS = 3
"""Each element that a thread normalises takes a register, as do its gain and its shift."""

_THREADS = (128, 256, 512)
_MOST_LOADS = 8  # Of weights, by one thread in one step.
_FEWEST_THREADS_PER_ROW = 8  # Fewer would leave part of each cache line unread.
_LEAST_USE = 0.7  # The share of a row's threads that lie within it.


@dataclass(frozen=True)
class MatVecConfig(Config):
    """A thread keeps the same columns, and takes `rows` rows in each of `steps` steps."""

    threads: int
    threads_per_row: int
    """A power of two, or else whole waves."""
    width: int
    """How many neighbouring weights a thread takes at once."""
    rows: int
    """A power of two."""
    steps: int

    @property
    def teams(self) -> int:
        """A team is the threads that share their rows."""
        return self.threads // self.threads_per_row

    @property
    def block_rows(self) -> int:
        return self.teams * self.rows * self.steps

    def unroll(self, total_k: int) -> int:
        """How many loads a thread makes of each row."""
        return units_in(total_k, self.width * self.threads_per_row)

    def grid(self, form: MatVec) -> tuple[Size, Size]:
        return form.batches, ix.ceil_div(form.rows, self.block_rows)


def search_space(form: MatVec, target: Target, weight_bits: int) -> Iterator[MatVecConfig]:
    width = math.gcd(form.total_k, 8 * VECTOR_BYTES // weight_bits)
    row_factor = common_factor(last_axes(form.group.space[form.batch_axes : -1])[-1])
    # A load of the vector must serve this many rows, unless it comes from LDS after a norm.
    reuse = 1 if form.statistics else 4 if weight_bits < 8 else 2
    for row_threads in _team_sizes(form.total_k // width, target.wave_size):
        sizes = sorted({max(x // row_threads, 1) * row_threads for x in _THREADS})
        for threads, rows, steps in product(sizes, (1, 2, 4, 8), (1, 2, 4, 8, 16)):
            config = MatVecConfig(threads, row_threads, width, rows, steps)
            runs = rows * len(form.products)
            fits = runs * config.unroll(form.total_k) <= _MOST_LOADS and runs * steps >= reuse
            if fits and row_factor % rows == 0 and config.block_rows <= threads:
                yield config


def _team_sizes(vectors: int, wave_size: int) -> list[int]:
    """The numbers of threads that can share a row of so many loads, with few of them idle."""
    found = set()
    for unroll in range(1, _MOST_LOADS + 1):
        least = units_in(vectors, unroll)
        size = round_up(least, wave_size) if least > wave_size else 1 << (least - 1).bit_length()
        if size >= _FEWEST_THREADS_PER_ROW and vectors >= _LEAST_USE * round_up(vectors, size):
            found.add(size)
    return sorted(found)
