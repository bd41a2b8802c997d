"""Implementations that need their weights in another form, which the build computes if it can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gfxpack._fusion import Buffer, Call
from gfxpack._ir.folding import constant_of
from gfxpack._ir.primitives import Input
from gfxpack._ir.tensor import constant
from gfxpack._lowering.implementation import GroupLaunch, Implementation


class PreparesWeights(Implementation):
    """Its first launch only rewrites weights, into the whole of one array of the workspace."""

    def calls(self, call: Call) -> Iterator[Call]:
        """If the weights are constants, so is that array, and the first launch is left out."""
        calls, weights = list(super().calls(call)), precomputed(self.launches[0], call.buffers)
        if weights is None:
            return iter(calls)
        (written,) = calls[0].writes
        return (
            replace(x, buffers=tuple(weights if y is written else y for y in x.buffers))
            for x in calls[1:]
        )


def first_in_a_run(implementation: Implementation) -> int:
    """The first launch that is left for run time: 1 if the build prepares the weights, else 0."""
    return int(isinstance(implementation, PreparesWeights))


def precomputed(launch: GroupLaunch, buffers: Sequence[Buffer]) -> Buffer | None:
    """What the launch writes, as a lazy constant. None unless all that it reads is constant."""
    group, known = launch.group, {}
    for x in (x for x in group.nodes if isinstance(x.op, Input)):
        values = buffers[launch.arguments[group.slot_of(x)]].values
        if values is None:
            return None
        known[x] = constant_of(constant(values).reshape(x.shape).cast(x.dtype))
    (store,) = group.stores
    return Buffer(group.slots[store.slot], values=constant_of(store.value, known))
