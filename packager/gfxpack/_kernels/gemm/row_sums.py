"""Sums along the rows of a product's first operand, taken from its tiles as they pass through LDS.

A norm that is folded into the product needs them. Their terms are functions of that operand.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import cycle

from gfxpack._codegen.body import Body, PendingStore
from gfxpack._codegen.body.arithmetic import cast, multiply_add
from gfxpack._codegen.elements import (
    each_element,
    element_index,
    for_all_elements,
    without_elements,
)
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.main_loop import Registers
from gfxpack._codegen.tile.schedule import (
    Compute,
    ForSlices,
    LoadTiles,
    MoveTiles,
    ReadSlice,
    Schedule,
)
from gfxpack._codegen.tile.shared_tile import SharedTile
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, inside
from gfxpack._ir.primitives import Contract, Map, Reduce
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.gemm.config import GemmConfig

ROW_SUMS = Compute("row_sums")


def row_sums_of(group: Group) -> list[Tensor]:
    return [node for node in group.nodes if isinstance(node.op, Reduce)]


def row_statistics_of(group: Group) -> list[Tensor]:
    """What the epilogue takes from the sums: numbers such as a mean, one for each row."""
    sums = row_sums_of(group)
    if not sums:
        return []
    shape, results = (*group.space[:2], 1), [store.value for store in group.stores]
    # What the terms compute for a whole row counts too, since the epilogue would load it again.
    known = {*sums, *(x for x in ancestors(sums) if isinstance(x.op, Map) and x.shape == shape)}
    after_anchor = {group.anchor}
    for node in group.nodes:
        if not after_anchor.isdisjoint(node.inputs):
            after_anchor.add(node)
        elif node.shape == shape and not known.isdisjoint(node.inputs):
            known.add(node)
    used = {*results, *(x for node in ancestors(results, known) for x in node.inputs)}
    return [node for node in group.nodes if node in known and node in used]


def with_row_sums(schedule: Schedule) -> Schedule:
    """They follow the step's first read of LDS and its loads, so the same barriers guard them."""
    phases = schedule.phases
    read = next(n for n, x in enumerate(phases) if isinstance(x, ReadSlice | ForSlices))
    load = next(n for n, x in enumerate(phases) if isinstance(x, LoadTiles | MoveTiles))
    place = max(read, load) + 1
    return replace(schedule, phases=(*phases[:place], ROW_SUMS, *phases[place:]))


class RowSums:
    """Neighbouring threads take neighbouring vectors of a row, and merge their sums at the end."""

    def __init__(self, code: Thread, group: Group, config: GemmConfig, origin: Index) -> None:
        assert group.anchor is not None
        assert isinstance(group.anchor.op, Contract)
        self.code, self.config, self.origin = code, config, origin
        self.nodes, self.operand = row_sums_of(group), group.anchor.inputs[0]
        self.statistics = row_statistics_of(group)
        self.body = Body(code, replace(group, paired=False))
        self.start = code.allocate(len(self.statistics) * config.m * WORD_BYTES)
        self.width = VECTOR_BYTES // group.anchor.op.operand_type.itemsize
        # As few threads share a row as keep all busy, so that each has few rows to finish.
        sharing = code.threads // math.gcd(code.threads, config.m)
        self.across = min(config.k // self.width, code.wave_size, sharing)
        step = code.threads // self.across
        self.rows = [code.id // self.across + first for first in range(0, config.m, step)]
        self.state = Registers([code.literal(0, dtypes.f32)] * len(self.rows) * len(self.nodes))

    def prefetch(self) -> None:
        """Start the loads that the terms need besides the operand, once for all steps."""
        zeros = [self.code.literal(0, self.operand.dtype)] * self.width
        for row in self.rows:
            totals = self.state.values[: len(self.nodes)]
            self.code.start_loads(self._added(totals, zeros, row, 0))

    def add(self, tile: SharedTile, step: Size) -> None:
        code, config, count, updated = self.code, self.config, len(self.nodes), []
        for number, row in enumerate(self.rows):
            totals = self.state.values[number * count :][:count]
            for first in range(0, config.k, self.across * self.width):
                k = first + code.id % self.across * self.width
                address = tile.address(step % config.stages, code.clamped(row, config.m), k)
                values = code.unpack(code.read(address, tile.dtype, self.width))
                totals = self._added(totals, values, row, step * config.k + k)
            updated += totals
        self.state.values = updated

    def publish(self) -> None:
        """After the main loop, leave each row's statistics in LDS for the epilogue."""
        code, body, totals = self.code, self.body, self.state.values
        for bit in range(self.across.bit_length() - 1):
            totals = [code.infix(x, "+", code.shuffle(x, 1 << bit)) for x in totals]
        remaining, stores = iter(totals), []
        for row in self.rows:
            for node in self.nodes:
                body.provide(node, [next(remaining)])
            mine = code.holds((*inside(row, self.config.m), -(code.id % self.across)))
            for number, node in enumerate(self.statistics):
                (value,) = body.values(node, (*self._row(row), 0)[: node.rank])
                word = code.convert(value, dtypes.f32)
                stores.append(PendingStore(mine, self._address(row, number), word))
        body.write(stores)
        code.barrier()

    def at(self, row: Size) -> tuple[tuple[Tensor, Value], ...]:
        """The statistics of a row of the tile. They are read from LDS when first needed."""
        code = self.code
        return tuple(
            (node, code.convert(code.value("load", dtypes.f32, self._address(row, n)), node.dtype))
            for n, node in enumerate(self.statistics)
        )

    def placeholders(self) -> tuple[tuple[Tensor, Value], ...]:
        """Zeros in place of `at`, for a rehearsal of the epilogue."""
        return tuple((node, self.code.literal(0, node.dtype)) for node in self.statistics)

    def _address(self, row: Size, number: int) -> Value:
        offset = (row * len(self.statistics) + number) * WORD_BYTES
        return self.code.address(self.code.lds, self.start + offset)

    def _row(self, row: Size) -> tuple[Size, Size]:
        """The batch and the row of the operand for a row of the tile."""
        group, top, _ = self.origin
        return group, self.code.clamped(top + row, self.operand.shape[1])

    def _added(self, totals: list[Value], values: list[Value], row: Size, k: Size) -> list[Value]:
        code, body, total_k = self.code, self.body, self.operand.shape[2]
        body.provide(self.operand, [cast(code, x, dtypes.f32) for x in values])
        at = *self._row(row), k + element_index(self.width)
        real = [code.holds(x) for x in each_element(without_elements(inside(at[2], total_k)))]

        def elements(node: Tensor) -> list[Value]:
            values = for_all_elements(body.values(node, at), self.width)
            pairs = zip(cycle(real), values)
            return [code.select(ok, x, code.literal(0, x.type)) if ok else x for ok, x in pairs]

        updated = []
        for node, total in zip(self.nodes, totals, strict=True):
            if factors := body.factors(node.inputs[0]):
                for a, b in zip(*map(elements, factors), strict=True):
                    total = multiply_add(code, a, b, total)
            else:
                for term in elements(node.inputs[0]):
                    total = code.infix(total, "+", term)
            updated.append(total)
        return updated
