"""Cutting a region out of the graph, as a group whose leaves are parameters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gfxpack._fusion.buffers import Buffer
from gfxpack._fusion.group import Group, Store
from gfxpack._fusion.regions import Region
from gfxpack._fusion.steps import Call
from gfxpack._fusion.storage import Storage
from gfxpack._ir import index as ix
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Variable
from gfxpack._ir.primitives import Constant, Gather, Input, Iota, ReadSize
from gfxpack._ir.tensor import Tensor, placeholder


class _Loaded:
    """The tensors that a region loads rather than computes."""

    def __init__(self, region: Region, storage: Storage) -> None:
        self.region, self.storage = region, storage

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Tensor)
        if isinstance(node.op, Constant) and node.max_size == 1:
            return False
        return node in self.storage.homes and self.storage.writers.get(node) is not self.region


def extract(
    region: Region, storage: Storage, symbols: Sequence[Variable], errors: dict[str, int]
) -> Call:
    """`errors` collects the program's messages, with their codes."""
    writes = storage.writes[region][::-1]
    computed = ancestors((write.node for write in writes), _Loaded(region, storage))
    slots: dict[Buffer, int] = {}
    copies: dict[Tensor, Tensor] = {}
    loaded: list[Tensor] = []

    def copy_of(node: Tensor) -> Tensor:
        if node not in copies:
            home = storage.homes[node]
            number = slots.setdefault(home.buffer, len(slots))
            whole = placeholder(str(number), home.buffer.slot.shape, node.dtype)
            copies[node] = whole.view(home.mapping)
            loaded.append(node)
        return copies[node]

    for node in computed:
        copies[node] = node.with_inputs([copy_of(operand) for operand in node.inputs])
    values = [copy_of(write.node) for write in writes]
    stores = tuple(
        Store(
            value,
            write.position,
            slots.setdefault(write.place.buffer, len(slots)),
            write.position.then(write.place.mapping),
        )
        for value, write in zip(values, writes, strict=True)
    )
    codes = {
        copies[node]: errors.setdefault(_error(node), len(errors) + 1)
        for node in computed
        if isinstance(node.op, Gather | ReadSize)
    }
    anchor = copies.get(region.anchor) if region.anchor else None
    parameters = tuple(buffer.slot for buffer in slots)
    group = Group(
        region.space, region.depth, anchor, stores, parameters, tuple(symbols), codes, region.paired
    )
    work = (node for node in computed if not isinstance(node.base.op, Input | Constant | Iota))
    named = [*work, *(write.node for write in writes)]
    sources = tuple(dict.fromkeys(name for node in named for name in node.sources))
    # Spare threads repeat a neighbour's reads, and must not find an index there overwritten.
    overwrites = () if codes else tuple(_overwrites(region, storage, loaded))
    return Call(group, tuple(slots), sources, overwrites)


def _error(node: Tensor) -> str:
    if isinstance(node.op, ReadSize):
        return node.op.message
    where = f"node '{node.sources[0]}'" if node.sources else "a gather"
    return f"{where} got an index that is out of range"


def _overwrites(
    region: Region, storage: Storage, loaded: list[Tensor]
) -> Iterator[tuple[Buffer, Buffer]]:
    """A thread may overwrite the elements that it alone has read."""
    for node in loaded:
        home = storage.homes[node]
        reads = [read for read in storage.reads[node] if read.region is region]
        if not home.buffer.in_arena or any(read.manner != "pointwise" for read in reads):
            continue
        positions = {read.mapping.then(home.mapping).position for read in reads}
        for write in storage.writes[region]:
            target = write.place.buffer
            if (
                target.in_arena
                and target.slot.dtype.itemsize == home.buffer.slot.dtype.itemsize
                and write.node.size == node.size == ix.product(region.space)
                and positions == {write.position.then(write.place.mapping).position}
            ):
                yield target, home.buffer
