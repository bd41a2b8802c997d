"""The configuration of attention, and its search space."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from gfxpack._codegen.tile.grid import TileGrid
from gfxpack._codegen.tile.instruction import MmaInstruction
from gfxpack._codegen.tile.schedule import Route, UnrolledStep
from gfxpack._codegen.units import WORD_BYTES, round_up, units_in
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Shape
from gfxpack._kernels.attention.schedules import SCHEDULES
from gfxpack._kernels.attention.softmax import key_run
from gfxpack._kernels.cost_model import follows_timeline
from gfxpack._kernels.interface import Config
from gfxpack._targets import Target

_LONGEST_SHORT_HEAD = 256
_NARROW_COLUMNS = 64  # This many columns fit in the registers even beside the largest head.


@dataclass(frozen=True)
class AttentionConfig(Config):
    """A block computes `queries` rows and `columns` of the result, and takes `keys` keys a step."""

    queries: int
    keys: int
    columns: int
    waves: int
    stages: int
    """How many tiles of keys and of values LDS holds."""
    hold_queries: bool
    """Keep the queries in registers, rather than read them from LDS at every step."""
    instruction: str
    """A name from the target file, or "fma"."""
    schedule: str = "plain"
    """A key of `SCHEDULES`."""
    waves_head: int = 1
    """How many waves have the same queries. Each takes a part of the head and of the columns."""

    @property
    def rows(self) -> int:
        """The queries of one wave."""
        return self.queries * self.waves_head // self.waves

    def grid(self, space: Shape) -> TileGrid:
        return TileGrid(space, self.queries, self.columns)

    def loads_queries_directly(self, head: int) -> bool:
        """Whether they go straight to registers. With a long head, LDS has no room to spare."""
        skips_lds = SCHEDULES[self.schedule].routes[0] == Route.DIRECT_TO_REGISTERS
        return self.hold_queries and (skips_lds or head > _LONGEST_SHORT_HEAD)

    def step(self, instruction: MmaInstruction, head: int) -> UnrolledStep:
        """`head` is the padded size of a head."""
        slices = head // self.waves_head // instruction.slice_k, self.keys // instruction.slice_k
        return SCHEDULES[self.schedule].unrolled(slices, self.stages)

    def lds_bytes(self, instruction: MmaInstruction, head: int) -> int:
        elements = self.stages * self.keys * (head + self.columns)
        elements += 0 if self.loads_queries_directly(head) else self.queries * head
        return elements * instruction.operand_type.itemsize + self.exchange_bytes

    @property
    def exchange_bytes(self) -> int:
        """The LDS in which waves that share a head add up their dot products."""
        return self.waves * self.rows * self.keys * WORD_BYTES * (self.waves_head > 1)


def padded_head(instruction: MmaInstruction, head_size: Size) -> int:
    """The size of a head in whole slices, for each wave that may share it."""
    size = ix.high(head_size)
    return round_up(size, instruction.slice_k * max(_head_sharers(size)))


def _head_sharers(head: int) -> tuple[int, ...]:
    return (1, 2, 4) if head > _LONGEST_SHORT_HEAD else (1,)


def search_space(
    target: Target, instruction: MmaInstruction, head: int, columns: int
) -> Iterator[list[AttentionConfig]]:
    """The configurations of each schedule."""
    inner, outer, _ = instruction.shape
    unit = 2 * inner if inner < 16 else inner
    shares = [units_in(columns, parts) for parts in (1, 2, 4, 8)]
    shares.append(min(*shares, _NARROW_COLUMNS))
    row_counts = (outer, 2 * outer)  # Of a wave.
    run_of_wave = key_run(instruction) << len(instruction.inner_lane_bits)
    key_counts = [math.lcm(run_of_wave, inner, instruction.slice_k) * n for n in (1, 2, 4)]

    def widths(sharers: int) -> list[int]:
        return sorted({round_up(share, unit * sharers) for share in shares})

    def stage_counts(sharers: int) -> range:
        # With three, the last steps have no barrier between one exchange and the next.
        return range(1, min(target.max_stages, 3 if sharers == 1 else 2) + 1)

    for name in SCHEDULES:
        if SCHEDULES[name].interleaves and not follows_timeline(target, instruction):
            continue
        configs = [
            AttentionConfig(rows * down, keys, width, down * sharers, *rest, name, sharers)
            for sharers in _head_sharers(head)
            for rows, keys, width, down in product(
                row_counts, key_counts, widths(sharers), (1, 2, 4, 8)
            )
            for rest in product(stage_counts(sharers), (True, False), [instruction.name])
        ]
        if configs := [x for x in configs if x.step(instruction, head).suits(target, x.waves)]:
            yield configs
