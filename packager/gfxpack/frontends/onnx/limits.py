"""The shapes that a node may give."""

from __future__ import annotations

from gfxpack.errors import Error
from gfxpack.frontends.onnx.run_time import SizeTable
from gfxpack.ir import index as ix
from gfxpack.ir.index import Size
from gfxpack.ir.tensor import Tensor

MOST_AXES = 32
MOST_DATA_SIZED_ELEMENTS = 2**33
_LARGEST_FLOOR = 4096


class FloorsTooLowError(Exception):
    """Sizes read from data need these lower bounds; the import starts again with them."""

    def __init__(self, floors: dict[str, int]) -> None:
        self.floors = floors


def check_shape(x: Tensor, table: SizeTable) -> None:
    if x.rank > MOST_AXES:
        raise Error(f"it would give a tensor of more than {MOST_AXES} axes")
    for size in x.shape:
        least = {symbol: symbol.low for symbol in ix.variables(size)}
        if ix.high(ix.substitute(size, least)) < 0:
            _raise_floors(size, table)
            where = f" at {least}; raise those lower bounds with --dim" if least else ""
            raise Error(
                f"it would give a tensor of shape {list(x.shape)}, which is negative{where}"
            )
    is_data_sized = any(ix.variables(size) & table.symbols for size in x.shape)
    if is_data_sized and x.max_size > MOST_DATA_SIZED_ELEMENTS:
        raise Error(
            f"the data decides its shape, which could reach {list(map(ix.high, x.shape))}. "
            "Bound the sizes with a smaller --max-data-size N."
        )


def _raise_floors(size: Size, table: SizeTable) -> None:
    """A convolution over a length read from data, say, needs that to be as long as its kernel."""
    least = {symbol: symbol.low for symbol in ix.variables(size)}
    read = least.keys() & table.symbols
    for extra in range(1, _LARGEST_FLOOR if read else 0):
        raised = {symbol: min(symbol.low + extra, symbol.high) for symbol in read}
        if ix.high(ix.substitute(size, least | raised)) >= 0:
            raise FloorsTooLowError({symbol.name: low for symbol, low in raised.items()})
