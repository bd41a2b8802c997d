"""Hands a kernel's results to the group's store functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gfxpack._codegen.body import Body, PendingStore
from gfxpack._codegen.body.arithmetic import cast
from gfxpack._codegen.elements import element_index
from gfxpack._codegen.ir import Value
from gfxpack._codegen.units import WORD_BYTES
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Mask, inside, simplify_mask
from gfxpack._ir.tensor import Tensor

PREFETCH_REGISTERS = 32
"""The most registers that the epilogue's operands may occupy during the main loop."""

VALUES_IN_FLIGHT = 32
"""The epilogue loads operands for this many results at once, which bounds its registers."""


@dataclass(frozen=True)
class ResultRun:
    """Neighbouring results that start at `[group, row, column]`, perhaps past the edges."""

    group: Size
    row: Size
    column: Size
    values: Sequence[Value]
    mine: Mask = ()
    """Where this thread is the one that stores them."""
    statistics: tuple[tuple[Tensor, Value], ...] = ()
    """The nodes that the kernel has computed once for this row, each with its value."""
    goes_down: bool = False
    """Whether the neighbours are in different rows instead, all of which exist."""


def store_runs(body: Body, runs: Sequence[ResultRun]) -> None:
    batch = max(VALUES_IN_FLIGHT // len(runs[0].values), 1)
    for first in range(0, len(runs), batch):
        body.code.keep_order()
        body.write([store for run in runs[first : first + batch] for store in _stores(body, run)])


def prefetch_operands(body: Body, runs: Sequence[ResultRun]) -> None:
    """Start the loads that `store_runs` will need for runs in these places, if they are few."""
    if len(runs) * len(runs[0].values) <= VALUES_IN_FLIGHT:
        prefetch(body, lambda: [x for run in runs for x in _stores(body, run)], PREFETCH_REGISTERS)


def prefetch(body: Body, rehearse: Callable[[], list[PendingStore]], registers: int) -> None:
    """Start the loads that some later stores will need, as far as `registers` allow.

    `rehearse` builds those stores with placeholders for the results, and they are never written.
    """
    if body.group.error_codes:  # A gather would check an index that is computed from placeholders.
        return
    for load in body.code.loads_behind(store.value for store in rehearse()):
        registers -= max(load.width * load.type.itemsize // WORD_BYTES, 1)
        if registers >= 0:
            body.code.place(load)
    body.code.effect("send_loads")


def _stores(body: Body, run: ResultRun) -> list[PendingStore]:
    code, anchor, width = body.code, body.group.anchor, len(run.values)
    assert anchor is not None
    _, rows, columns = anchor.shape
    if run.goes_down:
        body.provide(anchor, run.values)
        at = (run.group, run.row + element_index(width), code.clamped(run.column, columns))
        only = simplify_mask(inside(run.column, columns) + run.mine)
        return body.stores(body.group.stores, at, width, only=only)
    only, guard = (
        inside(run.row, rows) + run.mine,
        inside(run.column + element_index(width), columns),
    )
    column = run.column
    if ix.split(columns, width)[1] == 0:  # A run is then either all inside or all outside.
        column = code.clamped(run.column // width, columns // width) * width
        only, guard = only + guard, ()
    wide = anchor.dtype if anchor.dtype.kind in "iub" else run.values[0].type
    body.provide(anchor, [cast(code, x, wide) for x in run.values])
    for node, value in run.statistics:
        body.provide(node, [value] * (1 + body.group.paired))
    at = (run.group, code.clamped(run.row, rows), column + element_index(width))
    return body.stores(body.group.stores, at, width, guard, simplify_mask(only))
