"""What a kernel does while the one before it still runs, on a target that launches it early.

It computes its first indices, starts its first loads of constants, and fetches the others into L2.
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
    # Both kinds are short, and the next kernel's launch would take longer than their epilogue.
    is_small = kernel.uses_matrix_cores and typical(kernel.blocks) <= target.compute_units
    body = _with_wait(function.body, known, prefetches, starts_next_at_once=streams or is_small)
    return replace(kernel, function=replace(function, body=body))


def _is_large_matvec(group: Group) -> bool:
    """Whether it is a large matrix-vector product, which reads each weight just once."""
    sizes = (ix.high(ix.product(group.slots[n].shape)) for n in group.weight_slots)
    is_reduction = group.depth > 0 and not isinstance(group, Chain)
    return is_reduction and max(sizes, default=0) >= LARGE_MATRIX


def _whole_weights(group: Group) -> Iterator[int]:
    """The slots of those constants that the kernel reads whole, unlike a table's few rows."""
    if isinstance(group, Chain):
        yield from (part.arguments[n] for part in group.parts for n in _whole_weights(part.group))
    elif not isinstance(group, LoopGroup) and Gather not in {type(x.op) for x in group.nodes}:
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
    statements: Sequence[Statement],
    known: Set[Value],
    prefetches: Sequence[Effect],
    starts_next_at_once: bool,
) -> list[Statement]:
    """Spare blocks end without waiting. Block 0 is never spare, so kernels still end in order."""
    early, rest = _split_at_wait(statements, known)
    values = (x.value for x in early if isinstance(x, Define))
    known = {*known, *(x for x in values if x.operator not in _LOADS)}
    early += prefetches  # They go last, so as not to delay the loads that the kernel needs first.
    for n, statement in enumerate(rest):
        if _skips_spare_blocks(statement):
            body = _with_wait(statement.body, known, (), starts_next_at_once)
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
) -> tuple[list[Statement], list[Statement]]:
    """What can run before the wait, and all else. Nothing moves across a loop or a barrier.

    The first part has the arithmetic on a thread's position and the sizes, and the loads of `known`
    arrays at those indices. It uses no element of an array, since that would wait for the load.
    It also starts the copies of such an array's first tile to LDS.
    """
    found: set[Value] = set()

    def is_known(x: Value) -> bool:
        if x.operator == "address":
            return all(map(is_known, x.operands))
        is_computed = x in found and x.operator not in _LOADS
        return is_computed or x.operator == "literal" or x in known

    early: list[Statement] = []
    rest: list[Statement] = []
    is_first_tile = True
    for n, statement in enumerate(statements):
        is_early = False
        match statement:
            case LoopStatement() | Effect("barrier"):
                return early, [*rest, *statements[n:]]
            case Define(x):
                is_position = x.operator == "call" and x.detail in _POSITIONS
                can_move = is_position or x.operator in _ARITHMETIC | _LOADS
                if is_early := x in known or (can_move and all(map(is_known, x.operands))):
                    found.add(x)
            case Effect("copy_async16", (Value(operands=(_, *offsets)), *source)):
                is_early = is_first_tile and all(map(is_known, (*offsets, *source)))
            case Effect("commit_copies"):
                is_first_tile = False
        (early if is_early else rest).append(statement)
    return early, rest


def _starting_next(statements: Sequence[Statement]) -> list[Statement] | None:
    """Lets the next kernel start after the last loop, if there is one."""
    for n, statement in reversed(list(enumerate(statements))):
        if isinstance(statement, LoopStatement):
            return [*statements[: n + 1], _START_NEXT, *statements[n + 1 :]]
        if isinstance(statement, IfStatement) and (body := _starting_next(statement.body)):
            return [*statements[:n], replace(statement, body=body), *statements[n + 1 :]]
    return None
