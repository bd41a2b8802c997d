"""Merging neighbouring calls into a chain: a depthwise and a pointwise convolution, an MLP...

A block can compute its own operands if each row of its product needs only the same row of what
the earlier calls write. Otherwise every block computes all of that, which suits small vectors.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from gfxpack._fusion import Buffer, Call, Group, Store
from gfxpack._fusion.chain import Chain, Link
from gfxpack._fusion.group import Stage
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import IndexMap, axes, ravel
from gfxpack._ir.primitives import Contract, Input, Reduce, View
from gfxpack._ir.tensor import Tensor

_MOST_WHOLE_ELEMENTS = 1 << 14  # Of a link that every block holds whole.
_NARROW, _TALL = 128, 2048


def chain_calls(calls: Sequence[Call], outside: Container[Buffer]) -> Call | None:
    """One call for all of them, if they form a chain. Other steps use the buffers in `outside`."""
    linked = _linked_buffers(calls)
    if not linked or not all(_can_be_a_part(call.group) for call in calls):
        return None
    # A product that is kept wide stays a kernel of its own, whose types `inspect` can show.
    if len({call.group.anchor.op for call in calls if call.group.anchor}) > 1:
        return None
    last = calls[-1].group
    is_tiled = last.anchor is not None and all(_keeps_rows(x, linked, last.space) for x in calls)
    if not is_tiled and not _suits_every_block(calls, linked):
        return None
    used = dict.fromkeys(buffer for call in calls for buffer in call.buffers)
    buffers = tuple(x for x in used if x not in linked or x in outside)
    numbers = {x: n for n, x in (*enumerate(buffers), *enumerate(linked, len(buffers)))}
    rows = last.space[1] if is_tiled else 1
    links = tuple(
        Link(x.slot, ix.high(_size(x) // rows), buffers.index(x) if x in buffers else None)
        for x in linked
    )
    stores = tuple(store for call in calls for store in _stores_to(buffers, call))
    overwrites = _overwrites(calls, buffers)
    early = [pair for pair in overwrites if pair not in calls[-1].overwrites]
    owns_rows = bool(early) and is_tiled and _suits_one_tile(last.space)
    chain = Chain(
        last.space,
        last.depth,
        None,
        stores,
        tuple(x.slot for x in buffers),
        last.symbols,
        {node: code for call in calls for node, code in call.group.error_codes.items()},
        parts=tuple(Stage(x.group, tuple(numbers[each] for each in x.buffers)) for x in calls),
        links=links,
        is_tiled=is_tiled,
        owns_rows=owns_rows,
    )
    sources = tuple(dict.fromkeys(name for call in calls for name in call.sources))
    return Call(
        chain, buffers, sources, tuple(x for x in overwrites if owns_rows or x not in early)
    )


def _stores_to(buffers: Sequence[Buffer], call: Call) -> Iterator[Store]:
    """The call's stores to any of `buffers`, whose numbers their slots then have."""
    for store in call.group.stores:
        if call.buffers[store.slot] in buffers:
            yield store.renumbered(lambda slot: buffers.index(call.buffers[slot]))


def _overwrites(calls: Sequence[Call], buffers: Sequence[Buffer]) -> list[tuple[Buffer, Buffer]]:
    """The pairs that stay in memory, and of which no other call needs what is overwritten."""
    return [
        (written, read)
        for call in calls
        for written, read in call.overwrites
        if written in buffers and sum(read in each.buffers for each in calls) == 1
    ]


def _suits_one_tile(product: Sequence[Size]) -> bool:
    """Whether a product is so tall and narrow that a block would take all its columns anyway."""
    return ix.at_most(product[2], _NARROW) and ix.at_most(_TALL, product[1])


def _linked_buffers(calls: Sequence[Call]) -> list[Buffer]:
    """Those that pass between the calls. There are none unless each call feeds the next."""
    linked = []
    for number, call in enumerate(calls):
        earlier, later = calls[:number], calls[number + 1 :]
        fed = [x for x in call.writes if any(x in each.reads for each in later)]
        if any(x in each.buffers for x in call.writes for each in earlier):
            return []
        if later and set(fed).isdisjoint(later[0].reads):
            return []
        for buffer in fed:
            store, *others = (x for x in call.group.stores if call.buffers[x.slot] is buffer)
            if others or store.value.size != _size(buffer):
                return []
        linked += fed
    return linked


def _can_be_a_part(group: Group) -> bool:
    if group.anchor is None:
        return not any(slot.dtype in dtypes.PACKED for slot in group.slots)
    return isinstance(group.anchor.op, Contract) and group.space[0] == 1


def _suits_every_block(calls: Sequence[Call], linked: Sequence[Buffer]) -> bool:
    sizes = [*map(_size, linked), *(ix.product(call.group.space) for call in calls)]
    return (
        all(isinstance(size, int) and size > 0 for size in sizes)
        and all(call.group.anchor is None for call in calls[:-1])
        and all(ix.high(_size(x)) <= _MOST_WHOLE_ELEMENTS for x in linked)
    )


def _keeps_rows(call: Call, linked: Sequence[Buffer], product: Sequence[Size]) -> bool:
    """Whether each of the product's rows stands for a run of the call's points and of each link."""
    group, rows = call.group, product[1]
    outer = group.space[:2] if group.anchor else group.space[: len(group.space) - group.depth]
    points = _per_row(ix.product(outer), rows)
    if not points or (group.anchor and points > 1):
        return False
    row = ravel(axes(group.space)[: len(outer)], outer) // points
    accesses = [(store.slot, store.destination) for store in group.stores]
    for slot, mapping in (*accesses, *_loads(group)):
        if call.buffers[slot] in linked:
            length = _per_row(_size(call.buffers[slot]), rows)
            if not length or mapping is None or mapping.position // length != row:
                return False
    return True


def _loads(group: Group) -> Iterator[tuple[int, IndexMap | None]]:
    """Each slot that is read, with the element that a point reads if that is known.

    The first operand of a product is read from `[G, M, K]`, whose rows are those of the space.
    """
    pending: list[tuple[Tensor, IndexMap | None]] = [(x.value, x.position) for x in group.stores]
    seen = set(pending)
    for node, at in pending:
        following: list[tuple[Tensor, IndexMap | None]]
        match node.op:
            case Input():
                yield group.slot_of(node), at
                continue
            case Contract() | Reduce():
                first, *others = node.inputs
                following = [(first, IndexMap.identity(first.shape)), *((x, None) for x in others)]
            case View(mapping):
                composed = at and at.then(mapping)
                following = [(node.base, None if composed and composed.is_unwieldy else composed)]
            case _:
                following = [(x, at if x in node.pointwise_inputs else None) for x in node.inputs]
        pending += [each for each in following if each not in seen]
        seen.update(following)


def _per_row(size: Size, rows: Size) -> int | None:
    """`size / rows`, if that is a fixed whole number."""
    each = size // rows if rows != 0 else None
    return each if isinstance(each, int) and each * rows == size else None


def _size(buffer: Buffer) -> Size:
    return ix.product(buffer.slot.shape)
