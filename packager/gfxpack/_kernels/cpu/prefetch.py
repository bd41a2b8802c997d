"""Software prefetches in a CPU's kernels: of weights, and of the results' cache lines."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from gfxpack._codegen.body import Body
from gfxpack._codegen.elements import element_index
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.units import common_factor, units_in
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, axes, ravel
from gfxpack._ir.primitives import Dequantize, Input, Map
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.cost_model import typical
from gfxpack._kernels.cpu.matrices import Ahead, Product
from gfxpack._kernels.cpu.spans import Span
from gfxpack._kernels.cpu.tile import LINE_BYTES, RegisterTile

_AHEAD_BYTES = 4096
_MOST_FETCHED_ROWS = 8  # While one tile is multiplied.
_LEAST_FETCHED_BYTES = 1 << 17  # Smaller arrays are soon in the cache.


def weights_ahead(body: Body, product: Product, top: Size, at: Index) -> Ahead | None:
    """The rows of weights that this strip prefetches, from the panel that starts at index `at`."""
    group, tile = body.group, product.b.tile
    assert group.anchor is not None
    b = group.anchor.inputs[1]
    source, total_k = _dense_source(b), b.shape[2]
    if source is None or not isinstance(total_k, int):
        return None
    memory = body.memories[group.slot_of(source)]
    if memory.slot.max_bytes < _LEAST_FETCHED_BYTES:
        return None
    bits = dtypes.bits(memory.slot.dtype)
    strips = units_in(min(typical(product.rows.extent), product.rows.most), product.height)
    count = min(units_in(tile.columns, max(strips, 1)), _MOST_FETCHED_ROWS)
    share = ix.minimum(top // product.height * count, tile.columns - count)
    position = ravel(at, b.shape) + share * total_k
    address = body.code.address(memory.base, position * bits // 8)
    return Ahead(address, count, total_k * bits // 8, bits)


def fetch_results(
    body: Body, tile: RegisterTile, g: Size, top: Size, strip: Span, left: Size
) -> None:
    """Asks for the lines that a tile's epilogue will read and write, if the cache may lack them."""
    code, group = body.code, body.group
    assert group.anchor is not None
    is_large = typical(group.anchor.size) * tile.dtype.itemsize >= _LEAST_FETCHED_BYTES
    if not is_large or group.error_codes:  # A gather would check an index made of placeholders.
        return
    width = math.gcd(tile.width, common_factor(group.space[2]))
    body.provide(group.anchor, [code.literal(0, group.anchor.dtype)] * width)

    def places(row: Size, column: Size) -> list[Value]:
        pending = body.stores(group.stores, (g, row, column + element_index(width)), width)
        loads = code.loads_behind(store.value for store in pending)
        found = (*(_address_of(code, x) for x in loads), *(x.address for x in pending))
        return list({_array_of(x): x for x in reversed(found)}.values())

    def fetch_row(row: Size) -> None:
        for offset in range(0, tile.columns, LINE_BYTES // tile.dtype.itemsize):
            # An address may come from a load, which must stay inside its array.
            column = code.clamped((left + offset) // width, group.space[2] // width) * width
            shared = places(0, column)  # As a bias is, which stays in the cache.
            for address in places(top + row, column):
                if address not in shared:
                    code.effect("__builtin_prefetch", address)

    strip.each(fetch_row)


def _dense_source(b: Tensor) -> Tensor | None:
    """The array that an operand is converted from, if that has the operand's own order."""
    while b.op == Map("cast") or isinstance(b.op, Dequantize):
        b = b.inputs[0]
    is_dense = not b.mapping.mask and b.mapping.position == ravel(axes(b.shape), b.shape)
    return b.base if is_dense and isinstance(b.base.op, Input) else None


def fetch_ahead(code: Thread, values: Sequence[Value]) -> None:
    """Asks for what lies some way past the loads behind `values`, in arrays that are read in order.

    The hardware prefetcher would stop at the end of each page.
    """
    loaded = Counter[Value]()
    for load in (x for x in code.loads_behind(values) if x.width > 1):
        array = _array_of(_address_of(code, load))
        if loaded[array] % LINE_BYTES == 0:
            code.effect("__builtin_prefetch", code.address(_address_of(code, load), _AHEAD_BYTES))
        loaded[array] += load.width * load.type.itemsize


def _address_of(code: Thread, load: Value) -> Value:
    if load.operator == "load_if":
        return code.value("address", None, *load.operands[1:])
    return load.operands[0]


def _array_of(address: Value) -> Value:
    return _array_of(address.operands[0]) if address.operator == "address" else address
