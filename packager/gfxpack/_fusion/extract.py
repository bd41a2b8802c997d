"""Cutting a region out of the graph, as a group whose leaves are parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gfxpack._fusion.buffers import Buffer, Slot
from gfxpack._fusion.group import Group, Store
from gfxpack._fusion.regions import Region
from gfxpack._fusion.steps import Call
from gfxpack._fusion.storage import RegionWrite, Storage
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.folding import constant_of
from gfxpack._ir.formats import Format, OverflowCheck
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Variable
from gfxpack._ir.primitives import (
    Attention,
    ClampedGather,
    Constant,
    Contract,
    Gather,
    Input,
    Iota,
    ReadSize,
)
from gfxpack._ir.stacks import stacks_behind
from gfxpack._ir.tensor import Tensor, constant, placeholder, times_power_of_two

_MOST_CULPRITS = 4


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
    region: Region,
    storage: Storage,
    formats: Mapping[Tensor, Format],
    symbols: Sequence[Variable],
    errors: dict[str, int],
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
            copies[node] = times_power_of_two(whole.view(home.mapping), home.buffer.exponent)
            loaded.append(node)
        return copies[node]

    for node in computed:
        copies[node] = node.with_inputs([copy_of(operand) for operand in node.inputs])
    # A slice of a tensor that is also written whole takes the same values, at fewer points.
    complete = {x.node: x for x in writes if not x.position.mask}
    origins = [complete.get(x.node.base, x) if x.position.mask else x for x in writes]
    values = [
        times_power_of_two(copy_of(origin.node), -write.place.buffer.exponent)
        for origin, write in zip(origins, writes, strict=True)
    ]
    stores = tuple(
        Store(
            value,
            origin.position,
            slots.setdefault(write.place.buffer, len(slots)),
            write.position.then(write.place.mapping),
            _check(write),
            tuple(slots.setdefault(x, len(slots)) for x in write.place.buffer.places),
            write.place.buffer.start,
        )
        for value, origin, write in zip(values, origins, writes, strict=True)
    )
    codes = {
        copies[node]: errors.setdefault(_error(node), len(errors) + 1)
        for node in computed
        if isinstance(node.op, Gather | ReadSize) and not isinstance(node.op, ClampedGather)
    }
    anchor = copies.get(region.anchor) if region.anchor else None
    work = (node for node in computed if not isinstance(node.base.op, Input | Constant | Iota))
    named = [*work, *(write.node for write in writes)]
    sources = tuple(dict.fromkeys(name for node in named for name in node.sources))

    narrowed = _checked_operands(region, storage, formats) if anchor else ()
    culprits = [_name("an operand", region.anchor, sources)] if region.anchor and narrowed else []
    culprits += [_name("the result", x.node, sources) for x in writes if _check(x)]
    overflow_slot = None
    if culprits:
        code = constant(errors.setdefault(_overflow_error(culprits), len(errors) + 1), dtypes.u32)
        buffer = Buffer(Slot(code.shape, code.dtype), values=constant_of(code))
        overflow_slot = slots[buffer] = len(slots)

    group = Group(
        region.space,
        region.depth,
        anchor,
        stores,
        tuple(buffer.slot for buffer in slots),
        tuple(symbols),
        codes,
        region.paired,
        narrowed,
        overflow_slot,
    )
    # Spare threads repeat a neighbour's reads, and must not find an index there overwritten.
    overwrites = () if codes else tuple(_overwrites(region, storage, loaded))
    return Call(group, tuple(slots), sources, overwrites)


def _error(node: Tensor) -> str:
    if isinstance(node.op, ReadSize):
        return node.op.message
    where = f"node '{node.sources[0]}'" if node.sources else "a gather"
    return f"{where} got an index that is out of range"


def _check(write: RegionWrite) -> OverflowCheck:
    buffer = write.place.buffer
    narrows = (write.node.dtype, buffer.slot.dtype) == (dtypes.f32, dtypes.f16)
    return buffer.check if narrows else OverflowCheck.NONE


def _checked_operands(
    region: Region, storage: Storage, formats: Mapping[Tensor, Format]
) -> tuple[int, ...]:
    """The anchor's operands that its kernel narrows to fp16 without a proof that they fit."""
    product = region.anchor
    if product is None or not isinstance(product.op, Contract | Attention):
        return ()

    def is_checked(x: Tensor) -> bool:
        home, own = storage.homes.get(x), formats.get(x)
        if home and home.buffer.slot.dtype == dtypes.f16 and not home.buffer.exponent:
            return False
        if stacks := stacks_behind(x):
            return any(isinstance(each.op, Input) for each in ancestors(stacks))
        if own:
            return bool(own.check) or own.exponent > 0 or own.dtype is None
        return x.stage > 0 or any(isinstance(each.op, Input) for each in ancestors([x]))

    operands = product.inputs[:3] if product.op.operand_type == dtypes.f16 else ()
    return tuple(n for n, x in enumerate(operands) if x.dtype == dtypes.f32 and is_checked(x.root))


def _name(part: str, node: Tensor, others: Sequence[str]) -> str:
    names = node.sources or node.root.sources or others
    return f"{part} of node '{names[-1]}'" if names else f"{part} of a kernel"


def _overflow_error(culprits: Sequence[str]) -> str:
    subject = " or ".join(list(dict.fromkeys(culprits))[:_MOST_CULPRITS])
    return (
        f"{subject} passed 65504, the largest number in fp16: rebuild with --calibration on "
        "inputs like these, which keeps such nodes in fp32, or with --precision bf16"
    )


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
