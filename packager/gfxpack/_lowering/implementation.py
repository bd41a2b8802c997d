"""What an implementation is, how one is made from a group, and how it replaces a call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gfxpack._fusion import Buffer, Call, Group, Slot, Store
from gfxpack._ir.indexmap import IndexMap
from gfxpack._ir.primitives import Input
from gfxpack._ir.tensor import Tensor, placeholder
from gfxpack._targets import Target

PLAIN = "plain"


@dataclass(frozen=True)
class GroupLaunch:
    """One launch of an implementation."""

    group: Group
    arguments: tuple[int, ...]
    """What fills each slot. The original group's slots are numbered first, then the workspace."""

    @staticmethod
    def of(group: Group) -> GroupLaunch:
        """A launch that takes only those of the group's slots that it reads or writes."""
        read = {x: group.slot_of(x) for x in group.nodes if isinstance(x.op, Input)}
        is_checked = group.checked_operands or any(store.check for store in group.stores)
        overflow = [group.overflow_slot] if is_checked and group.overflow_slot is not None else []
        stored = (slot for store in group.stores for slot in (store.slot, *store.places))
        used = sorted({*read.values(), *stored, *overflow})
        renumbered = {x: placeholder(str(used.index(n)), x.shape, x.dtype) for x, n in read.items()}
        group = substitute(group, renumbered)
        stores = tuple(store.renumbered(used.index) for store in group.stores)
        slots = tuple(group.slots[number] for number in used)
        overflow_slot = next(map(used.index, overflow), None)
        group = replace(group, stores=stores, slots=slots, overflow_slot=overflow_slot)
        return GroupLaunch(group, tuple(used))


@dataclass(frozen=True)
class Implementation:
    """Launches that together store what a group stores. They run in order."""

    name: str
    """Such as "split_k(8)". It tells a group's implementations apart, and records hold it."""
    launches: tuple[GroupLaunch, ...]
    workspace: tuple[Slot, ...] = ()
    """Arrays that pass from one launch to a later one."""
    least_gain: float = 1.0
    """The modelled speed-up over the plain one that it needs, to allow for the model's error."""

    def calls(self, call: Call) -> Iterator[Call]:
        """The calls that replace `call`. Their workspace is new buffers, which the plan places."""
        arrays = (*call.buffers, *map(Buffer, self.workspace))
        for launch in self.launches:
            buffers = tuple(arrays[number] for number in launch.arguments)
            overwrites = tuple(pair for pair in call.overwrites if set(pair) <= set(buffers))
            yield replace(call, group=launch.group, buffers=buffers, overwrites=overwrites)


def plain(group: Group, _: Target) -> Iterator[Implementation]:
    """The group itself, as one launch."""
    yield Implementation(PLAIN, (GroupLaunch(group, tuple(range(len(group.slots)))),))


def substitute(group: Group, replacements: Mapping[Tensor, Tensor]) -> Group:
    """The group with some of its tensors replaced. Only the checks that it still makes are kept."""
    new = dict(replacements)
    for node in group.nodes:
        if node not in new:
            new[node] = node.with_inputs([new[operand] for operand in node.inputs])
    return replace(
        group,
        anchor=group.anchor and new[group.anchor],
        stores=tuple(replace(store, value=new[store.value]) for store in group.stores),
        error_codes={new[node]: code for node, code in group.error_codes.items() if node in new},
    )


def moved(store: Store, point: IndexMap) -> Store:
    """The store from another space, of which `point` gives the place in the old one."""
    position, destination = point.then(store.position), point.then(store.destination)
    return replace(store, position=position, destination=destination)
