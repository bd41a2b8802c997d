"""Offsets for blocks with known lifetimes.

Blocks take the lowest free offset in order of priority. Those that end up above the peak of
live bytes gain priority, and the next attempt places them earlier ("squeaky wheel" search).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from gfxpack._plan.lifetimes import Block, peak_bytes
from gfxpack._plan.occupancy import Occupancy

# The search is bounded by counts of placements, not by the clock, so that builds repeat.
_PLACEMENTS_TO_REACH_PEAK = 3_000
_PLACEMENTS_TO_REACH_LIMIT = 60_000
_MIN_ATTEMPTS = 8


@dataclass(frozen=True)
class Packing:
    offsets: list[int]
    arena_bytes: int


def pack(blocks: Sequence[Block], duration: int, limit: int) -> Packing:
    """Look briefly for a packing without waste, and for longer for one within `limit` bytes."""
    peak = peak_bytes(blocks, duration)
    attempts = _attempts(blocks, duration, peak)
    best = next(attempts)
    count = 1
    while best.arena_bytes > peak:
        placements = count * len(blocks)
        if best.arena_bytes <= limit and placements > _PLACEMENTS_TO_REACH_PEAK:
            break
        if count >= _MIN_ATTEMPTS and placements > _PLACEMENTS_TO_REACH_LIMIT:
            break
        best = min(best, next(attempts), key=lambda packing: packing.arena_bytes)
        count += 1
    return best


def _attempts(blocks: Sequence[Block], duration: int, peak: int) -> Iterator[Packing]:
    random = Random(0)
    searches = [
        [float(block.size) for block in blocks],
        [float(block.last - block.first + 1) for block in blocks],
    ]
    while True:
        for priorities in searches:
            packing = _first_fit(blocks, duration, priorities)
            yield packing
            for index, block in enumerate(blocks):
                if packing.offsets[index] + block.size > peak:
                    priorities[index] *= 1 + 2 * random.random()


def _first_fit(blocks: Sequence[Block], duration: int, priorities: Sequence[float]) -> Packing:
    occupancy = Occupancy(duration)
    offsets = [0] * len(blocks)
    top = 0
    for index in sorted(range(len(blocks)), key=priorities.__getitem__, reverse=True):
        block = blocks[index]
        offsets[index] = occupancy.take(block.first, block.last, block.size)
        top = max(top, offsets[index] + block.size)
    return Packing(offsets, top)
