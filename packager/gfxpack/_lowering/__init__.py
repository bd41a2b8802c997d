"""Lowering: the ways in which a target can compute a group, each as one or more launches.

Each launch is an ordinary group, so the emitters and the cost model need to know nothing more.
`_autotune` chooses among the implementations.
"""

from collections.abc import Callable, Iterator

from gfxpack._fusion import Group
from gfxpack._lowering.channels_last import channels_last
from gfxpack._lowering.fold_heads import fold_heads
from gfxpack._lowering.implementation import PLAIN, GroupLaunch, Implementation, plain
from gfxpack._lowering.split_k import split_k
from gfxpack._lowering.split_keys import split_keys
from gfxpack._lowering.transpose_values import transpose_values
from gfxpack._lowering.winograd import winograd
from gfxpack._targets import Target

__all__ = ["PLAIN", "GroupLaunch", "Implementation", "implementations"]

KINDS: list[Callable[[Group, Target], Iterator[Implementation]]] = [
    plain,
    channels_last,
    split_k,
    fold_heads,
    split_keys,
    transpose_values,
    winograd,
]


def implementations(group: Group, target: Target) -> list[Implementation]:
    """All that are worth modelling. The plain one comes first."""
    return [implementation for kind in KINDS for implementation in kind(group, target)]
