"""The grid of a matrix kernel: which tile of the `[G, rows, columns]` result each block takes."""

from __future__ import annotations

from dataclasses import dataclass

from gfxpack._codegen.thread import Thread
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Shape, unravel


@dataclass(frozen=True)
class TileGrid:
    space: Shape
    rows: int
    columns: int
    group_m: int = 1
    """Blocks go down this many tiles before they move right. It must divide a fixed `down`."""

    @property
    def down(self) -> Size:
        return ix.ceil_div(self.space[1], self.rows)

    @property
    def across(self) -> Size:
        return ix.ceil_div(self.space[2], self.columns)

    @property
    def blocks(self) -> Size:
        return self.space[0] * self.down * self.across

    def origin(self, block: Size) -> Index:
        """The batch, the row and the column at which a block's tile starts."""
        if self.down % self.group_m != 0:
            return self._origin_with_short_group(block)
        order = self.space[0], self.down // self.group_m, self.across, self.group_m
        g, group, tile_n, in_group = unravel(block, order)
        return g, (group * self.group_m + in_group) * self.rows, tile_n * self.columns

    def _origin_with_short_group(self, block: Size) -> Index:
        """Where the rows vary, the last group has whatever tiles are left."""
        g, tile = unravel(block, (self.space[0], self.down * self.across))
        group, in_group = unravel(tile, (self.down, self.group_m * self.across))
        first = group * self.group_m
        height = ix.maximum(ix.minimum(self.down - first, self.group_m), 1)
        # The bound changes no value, but spares the kernel its tests of the columns.
        tile_n = ix.minimum(in_group // height, self.across - 1)
        return g, (first + in_group % height) * self.rows, tile_n * self.columns


def by_partition(code: Thread, block: Size, count: Size) -> Size:
    """Renumbers `count` blocks so that those of each part of L2, such as an XCD, are consecutive.

    The GPU deals blocks out to the parts in turn, which would separate tiles that share operands.
    """
    parts = code.target.timing.l2_partitions if code.target.timing else 1
    if parts == 1 or ix.high(count) <= parts:
        return block
    part = block % parts
    number = part * (count // parts) + ix.minimum(part, count % parts) + block // parts
    return code.bind(code.lower(number, dtypes.u32), count, uniform=True)
