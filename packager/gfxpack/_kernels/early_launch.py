"""What a kernel does while the one before it still runs, on a target that launches it early.

It fetches its weights into L2, computes its first indices, and starts its first loads of constants.
Then it waits for the earlier kernel, and only after that does it touch any other memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import TypeGuard

from gfxpack._codegen.ir import (
    Declare,
    Define,
    Effect,
    IfStatement,
    KernelFunction,
    LoopStatement,
    Statement,
    Value,
)
from gfxpack._fusion import Group
from gfxpack._fusion.chain import Chain
from gfxpack._fusion.device_loops import LoopGroup
from gfxpack._fusion.group import LARGE_MATRIX
from gfxpack._ir import index as ix
from gfxpack._ir.primitives import Gather, Input, View
from gfxpack._kernels.cost_model import typical
from gfxpack._kernels.interface import Generated
from gfxpack._targets import Target

_ARITHMETIC = frozenset(["infix", "prefix", "convert", "select"])
_LOADS = frozenset(["load", "load_if"])
_POSITIONS = frozenset(["thread_id", "block_x", "uniform"])
_WAIT, _START_NEXT = Effect("wait_for_earlier_kernels", ()), Effect("start_next_kernel", ())
_PREFETCHED_SHARE = 4  # An array may fill a quarter of the cache.
_MOST_WAITING_BLOCKS = 32  # On each unit. With more, their waits cost more than the launch.


def launched_early(kernel: Generated, group: Group, target: Target) -> Generated:
    if typical(kernel.blocks) > _MOST_WAITING_BLOCKS * target.compute_units:
        return kernel
    function, blocks = kernel.function, min(ix.high(kernel.blocks), target.compute_units)
    streams = kernel.streams_weights or _is_large_matvec(group)
    prefetches = [
        Effect(f"prefetch_array<{size}, {blocks}, {function.threads}>", (function.parameters[n],))
        for n in dict.fromkeys(() if streams else _whole_weights(group))
        if isinstance(size := group.slots[n].bytes, int)
        if blocks and 0 < size <= target.cache_bytes // _PREFETCHED_SHARE
    ]
    known = {*(function.parameters[n] for n in group.weight_slots), *_sizes(function)}
    # A streaming product is short, and the next one should be loading its weights meanwhile.
    body = _with_wait(function.body, known, starts_next_at_once=streams)
    return replace(kernel, function=replace(function, body=[*prefetches, *body]))


def _is_large_matvec(group: Group) -> bool:
    """Whether it is a large matrix-vector product, which reads each weight just once."""
    sizes = (ix.high(ix.product(group.slots[n].shape)) for n in group.weight_slots)
    return (
        group.depth > 0 and not isinstance(group, Chain) and max(sizes, default=0) >= LARGE_MATRIX
    )


def _whole_weights(group: Group) -> Iterator[int]:
    """The slots of those constants that the kernel reads whole, unlike a table's few rows."""
    if isinstance(group, Chain):
        yield from (part.arguments[n] for part in group.parts for n in _whole_weights(part.group))
    elif not isinstance(group, LoopGroup) and not any(
        isinstance(x.op, Gather) for x in group.nodes
    ):
        views = (x for x in group.nodes if isinstance(x.op, View))
        sliced = {x.base for x in views if not ix.at_most(x.base.size, x.size)}
        whole = (x for x in group.nodes if isinstance(x.op, Input) and x not in sliced)
        yield from (n for n in map(group.slot_of, whole) if n in group.weight_slots)


def _sizes(function: KernelFunction) -> Iterator[Value]:
    """The loads of the words after the error word. Only the host writes those."""
    for statement in function.body:
        match statement:
            case Define(Value("load", _, (Value("address", _, (base,), offset),)) as size):
                if base is function.parameters[-1] and offset:
                    yield size


def _with_wait(
    statements: Sequence[Statement], known: Set[Value], starts_next_at_once: bool
) -> list[Statement]:
    """Spare blocks end without waiting. Block 0 is never spare, so kernels still end in order."""
    early, rest = _split_at_wait(statements, known)
    known = {*known, *(x.value for x in early if x.value.operator not in _LOADS)}
    for n, statement in enumerate(rest):
        if _skips_spare_blocks(statement):
            body = _with_wait(statement.body, known, starts_next_at_once)
            return [*early, *rest[:n], replace(statement, body=body), *rest[n + 1 :]]
        if not isinstance(statement, Declare):
            break
    after_loop = None if starts_next_at_once else _starting_next(rest)
    return [*early, _WAIT, *(after_loop or [_START_NEXT, *rest])]


def _skips_spare_blocks(statement: Statement) -> TypeGuard[IfStatement]:
    """Whether it is the branch of `Thread.each_block`, in a kernel whose grid varies."""
    match statement:
        case IfStatement(Value("infix", _, (Value("call", detail="block_x"), _), "<")):
            return True
    return False


def _split_at_wait(
    statements: Sequence[Statement], known: Set[Value]
) -> tuple[list[Define], list[Statement]]:
    """What can run before the wait, and all else. Nothing moves across a loop or a barrier.

    The first part has the arithmetic on a thread's position and the sizes, and the loads of `known`
    arrays at those indices. It uses no element of an array, since that would wait for the load.
    """
    found: dict[Value, Define] = {}

    def is_known(x: Value) -> bool:
        if x.operator == "address":
            return all(map(is_known, x.operands))
        is_computed = x in found and x.operator not in _LOADS
        return is_computed or x.operator == "literal" or x in known

    for statement in statements:
        if isinstance(statement, LoopStatement) or statement == Effect("barrier", ()):
            break
        if isinstance(statement, Define):
            x = statement.value
            is_pure = x.operator in _ARITHMETIC or (x.operator == "call" and x.detail in _POSITIONS)
            if x in known or ((is_pure or x.operator in _LOADS) and all(map(is_known, x.operands))):
                found[x] = statement
    rest = [x for x in statements if not (isinstance(x, Define) and x.value in found)]
    return list(found.values()), rest


def _starting_next(statements: Sequence[Statement]) -> list[Statement] | None:
    """Lets the next kernel start after the last loop, if there is one."""
    for n, statement in reversed(list(enumerate(statements))):
        if isinstance(statement, LoopStatement):
            return [*statements[: n + 1], _START_NEXT, *statements[n + 1 :]]
        if isinstance(statement, IfStatement) and (body := _starting_next(statement.body)):
            return [*statements[:n], replace(statement, body=body), *statements[n + 1 :]]
    return None
