"""Loop. A few steps that are known at build time are unrolled, and any other loop is nested."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import onnx

from gfxpack._errors import Error
from gfxpack._frontends.onnx.model.files import element_type
from gfxpack._frontends.onnx.operators.formulas import clamp, full, stack
from gfxpack._frontends.onnx.refusals import AlreadyRefusedError, fault_of
from gfxpack._frontends.onnx.registry import MALFORMED, NodeCall, Value, only_tensors, operator
from gfxpack._frontends.onnx.sizes import known, nesting
from gfxpack._frontends.onnx.sizes.nesting import MOST_UNROLLED, Step
from gfxpack._frontends.onnx.sizes.stacks import carrying
from gfxpack._ir import dtypes, ops
from gfxpack._ir.index import LARGEST_SYMBOL, Size
from gfxpack._ir.tensor import Tensor, as_tensor, constant

_LONGEST_KNOWN_COURSE = 1024
_TRUE = constant(True)


@operator("Loop", small_types=True)
def loop(
    trips: Tensor | None,
    condition: Tensor | None,
    *initial: Value,
    body: onnx.GraphProto,
    call: NodeCall,
) -> tuple[Value, ...]:
    """As with a branch, a fault in a body that may never run fails only the runs that enter it."""
    try:
        return _loop(trips, condition or _TRUE, initial, body, call)
    except (AlreadyRefusedError, Error, *MALFORMED) as error:
        wanted, going = _course(trips, condition or _TRUE)
        starts = going & (wanted > 0)
        rows = [info.type.tensor_type for info in body.output[1 + len(initial) :]]
        can_wait = all(row.elem_type for row in rows) and not call.run_time.holds(starts)
        fault = fault_of([error], can_wait)
    call.run_time.require(~starts, f"it took a step that fails: {fault}")
    return *initial, *map(_empty_stack, rows)


def _empty_stack(row: onnx.TypeProto.Tensor) -> Tensor:
    shape = (0, *(dim.dim_value for dim in row.shape.dim))
    return full(shape, 0, element_type(row.elem_type))


def _course(trips: Tensor | None, going: Tensor) -> tuple[Tensor, Tensor]:
    return as_tensor(trips or LARGEST_SYMBOL, dtypes.i64).reshape(()), going.reshape(())


def _loop(
    trips: Tensor | None,
    going: Tensor,
    initial: Sequence[Value],
    body: onnx.GraphProto,
    call: NodeCall,
) -> tuple[Value, ...]:
    are_tensors = all(isinstance(x, Tensor) for x in initial)
    most = MOST_UNROLLED if are_tensors else _LONGEST_KNOWN_COURSE
    if results := _attempt(call, partial(_unrolled, trips, going, initial, body, call, most)):
        return results
    stacks = len(body.output) > 1 + len(initial)

    def nested(tensors: Sequence[Tensor], step: Step) -> Sequence[Value]:
        arguments = (*_course(trips, going), tensors, step, stacks, call)
        return _attempt(call, partial(_counted, *arguments)) or _conditional(*arguments)

    return tuple(carrying(call.run_time, initial, partial(_run_body, call, body), nested, ahead=1))


class _OtherCourseError(Exception):
    """The loop is not of the kind that was tried."""


def _attempt(call: NodeCall, way: Callable[[], tuple[Value, ...]]) -> tuple[Value, ...] | None:
    """Try one way to import the loop. If it fails, its sizes and checks are discarded."""
    with call.run_time.table.nested() as reads:
        try:
            results = way()
        except _OtherCourseError:
            return None
    call.run_time.table.nodes += reads
    return results


def _unrolled(
    trips: Tensor | None,
    going: Value,
    state: Sequence[Value],
    body: onnx.GraphProto,
    call: NodeCall,
    most: int,
) -> tuple[Value, ...]:
    """For up to `most` steps, known at build time. Stacked outputs need at least one."""
    limit = known.maybe_int(trips) if trips else most + 1
    rows: list[Sequence[Value]] = []
    while limit is not None and len(rows) < limit and known.maybe_int(going) != 0:
        if known.maybe_int(going) is None or len(rows) == most:
            raise _OtherCourseError
        going, *results = _run_body(call, body, len(rows), state)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    if limit is None or (not rows and call.output_count > len(state)):
        raise _OtherCourseError
    return *state, *(stack(only_tensors(column), 0) for column in zip(*rows, strict=True))


def _counted(
    wanted: Tensor,
    condition: Tensor,
    initial: Sequence[Tensor],
    body: Step,
    stacks: bool,
    call: NodeCall,
) -> tuple[Tensor, ...]:
    """For a body that never ends the loop, so that the host need not wait for any step."""
    run_time = call.run_time
    count = wanted if known.maybe_int(condition) else ops.where(condition, wanted, 0)
    count = clamp(count, 0, LARGEST_SYMBOL)
    limit = run_time.read(count) if stacks else run_time.within(count, LARGEST_SYMBOL)

    def step(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        going, *results = body(number, state)
        if not known.maybe_int(going):
            raise _OtherCourseError
        return results

    return tuple(nesting.iterate(run_time, step, initial, limit, call.outer))


def _conditional(
    wanted: Tensor,
    condition: Tensor,
    initial: Sequence[Tensor],
    body: Step,
    stacks: bool,
    call: NodeCall,
) -> tuple[Tensor, ...]:
    run_time = call.run_time

    def step(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        going, *results = body(number, state[2:])
        taken = _number(number + 1)
        return [going.reshape(()) & (taken < wanted), taken, *results]

    most = min(run_time.interval(wanted)[1], LARGEST_SYMBOL)
    limit = run_time.bound(most, wanted) if stacks else int(max(most, 0))
    first = [condition & (wanted > 0), _number(0), *initial]
    outer = [*call.outer, wanted]
    going, taken, *results = nesting.iterate(run_time, step, first, limit, outer, conditional=True)
    if stacks:
        run_time.require(
            ~going, f"it needs over {limit} steps; build with a larger --max-data-size"
        )
    rows = (ops.narrow(x, 0, 0, run_time.within(taken, limit)) for x in results[len(initial) :])
    return *results[: len(initial)], *rows


def _run_body(
    call: NodeCall, body: onnx.GraphProto, number: Size, state: Sequence[Value]
) -> tuple[Value, ...]:
    """The step's number and the condition are scalars, unless the body declares vectors of one."""
    pairs = zip((_number(number), _TRUE), body.input[:2], strict=True)
    first = [x.reshape([1] * len(info.type.tensor_type.shape.dim)) for x, info in pairs]
    return call.run(body, [*map(known.settle, first), *state], number)


def _number(step: Size) -> Tensor:
    return known.from_sizes([step]).reshape(())
