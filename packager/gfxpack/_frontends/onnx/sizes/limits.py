"""Limits on the shapes of a node's results."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container

from gfxpack._errors import Error
from gfxpack._frontends.onnx.registry import LimitError
from gfxpack._frontends.onnx.sizes.grid import can_be_negative
from gfxpack._frontends.onnx.sizes.run_time import RunTime
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.tensor import Tensor

MOST_AXES = 32
MOST_DATA_SIZED_ELEMENTS = 2**33


class FloorsTooLowError(Exception):
    """A shape is negative unless symbols have these lower bounds. The import starts again."""

    def __init__(self, floors: dict[Variable, int], message: str) -> None:
        self.floors, self.message = floors, message


def check_shape(x: Tensor, run_time: RunTime, kind: str) -> None:
    table = run_time.table
    if x.rank > MOST_AXES:
        raise LimitError(f"it would give a tensor of more than {MOST_AXES} axes")
    for size in x.shape:
        if not can_be_negative(size, table.given):
            continue
        fault = f"it could give a tensor of the negative shape {list(x.shape)}"
        if ix.high(size) < 0:
            raise Error(fault)
        floors = _floors(size, table.symbols) or _floors(size, table.dimensions)
        if floors and not table.is_conditional:
            raise FloorsTooLowError(floors, f"node '{run_time.node}' ({kind}): {fault}")
        fault = f"an input is too small or too large for it: {list(x.shape)} is a negative shape"
        run_time.require_zero(ix.minimum(size, 0), fault, waits=True)
    is_data_sized = any(ix.variables(size) & table.symbols for size in x.shape)
    if is_data_sized and x.max_size > MOST_DATA_SIZED_ELEMENTS:
        raise LimitError(
            f"the data decides its shape, which could reach {list(map(ix.high, x.shape))}. "
            "Bound the sizes with a smaller --max-data-size N."
        )


def _at(size: Size, raised: dict[Variable, int]) -> int:
    """Its value when the other symbols are at their lowest."""
    return ix.high(ix.substitute(size, {x: x.low for x in ix.free_symbols(size)} | raised))


def _floors(size: Size, movable: Container[Variable]) -> dict[Variable, int]:
    """Lower bounds that keep `size` from being negative, as a convolution needs of its input."""
    symbols = [x for x in ix.free_symbols(size) if x in movable]

    def raised(extra: int) -> dict[Variable, int]:
        return {symbol: min(symbol.low + extra, symbol.high) for symbol in symbols}

    # Raising the bounds helps only a size that starts out negative, and falls with no symbol.
    first = _at(size, {})
    if not symbols or first >= 0 or any(_at(size, {x: x.high}) < first for x in symbols):
        return {}
    extras = range(max(symbol.high - symbol.low for symbol in symbols) + 1)
    extra = bisect_left(extras, True, key=lambda extra: _at(size, raised(extra)) >= 0)
    return raised(extra) if extra in extras else {}
