"""When each piece of the arena is in use, for one order of the tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from gfxpack._plan.dataflow import Dataflow


@dataclass(slots=True)
class Block:
    """A buffer and those that replace it in place, live from `first` to `last` inclusive."""

    buffers: list[int]
    size: int
    first: int
    last: int


def find_blocks(flow: Dataflow, order: Sequence[int]) -> list[Block]:
    """Return the blocks in order of birth, with times as positions in `order`."""
    last_use = {
        buffer: time
        for time, task in enumerate(order)
        for buffer in flow.reads[task] + flow.writes[task]
    }
    blocks: list[Block] = []
    block_of: dict[int, Block] = {}
    for time, task in enumerate(order):
        for written, read in flow.overwrites[task]:
            block = block_of[read]
            if last_use[read] == time and block.buffers[-1] == read and written not in block_of:
                block.buffers.append(written)
                block.last = last_use[written]
                block_of[written] = block
        for buffer in flow.writes[task]:
            if buffer in flow.sizes and buffer not in block_of:
                block_of[buffer] = Block([buffer], flow.sizes[buffer], time, last_use[buffer])
                blocks.append(block_of[buffer])
    return blocks


def live_bytes(blocks: Sequence[Block], duration: int) -> list[int]:
    """Return the bytes that are live at each time."""
    changes = [0] * (duration + 1)
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return list(accumulate(changes[:-1]))


def peak_bytes(blocks: Sequence[Block], duration: int) -> int:
    return max(live_bytes(blocks, duration), default=0)
