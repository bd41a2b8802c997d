"""Control flow. What is known at build time is chosen or written out, and the rest is nested."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import onnx

from gfxpack._errors import Error
from gfxpack._frontends.onnx import known, nesting
from gfxpack._frontends.onnx.fitting import fit_axis, simplest
from gfxpack._frontends.onnx.nesting import MOST_UNROLLED, DissimilarError
from gfxpack._frontends.onnx.operators.formulas import clamp, flip, move_axis, pick, stack
from gfxpack._frontends.onnx.registry import Call, UnsupportedError, Value, operator
from gfxpack._frontends.onnx.run_time import LARGEST_SIZE
from gfxpack._ir import dtypes, ops
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, as_tensor, constant

_LONGEST_KNOWN_COURSE = 1024
_TRUE = constant(True)


@operator("If", limits="If the condition varies, the branches must agree in ranks.")
def if_(
    condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto, call: Call
) -> tuple[Value, ...]:
    if (decided := _decided(condition)) is not None:
        return call.run(then_branch if decided else else_branch, [])
    layouts: list[Sequence[Value]] = []

    def run(branch: onnx.GraphProto) -> list[Tensor]:
        layouts.append(call.run(branch, []))
        if list(map(_kind, layouts[0])) != list(map(_kind, layouts[-1])):
            raise DissimilarError
        return [
            x for each in layouts[-1] for x in ([each] if isinstance(each, Tensor) else each or [])
        ]

    try:
        branches = (lambda: run(then_branch), lambda: run(else_branch))
        results = iter(nesting.choose(call.run_time, condition, branches, call.outer))
    except DissimilarError:
        raise known.needs_data(condition, "the rank or the length of an output") from None
    return tuple(
        [next(results) for _ in value] if isinstance(value, list) else value and next(results)
        for value in layouts[0]
    )


def _kind(value: Value) -> object:
    return len(value) if isinstance(value, list) else type(value)


def _decided(x: Value) -> int | None:
    values = known.maybe_array(x) if isinstance(x, Tensor) else None
    return None if values is None else int(values.item())


@operator(
    "Loop",
    limits=f"One that carries a sequence needs a known course of {_LONGEST_KNOWN_COURSE} "
    "steps at most.",
)
def loop(
    trips: Tensor | None,
    condition: Tensor | None,
    *initial: Value,
    body: onnx.GraphProto,
    call: Call,
) -> tuple[Value, ...]:
    tensors, going = [x for x in initial if isinstance(x, Tensor)], condition or _TRUE
    unrolled = partial(_unrolled, trips, going, initial, body, call)
    if len(tensors) < len(initial):
        if results := _attempt(call, partial(unrolled, _LONGEST_KNOWN_COURSE)):
            return results
        if open_ones := [x for x in (trips, condition) if x and _decided(x) is None]:
            raise known.needs_data(open_ones[0], "the length of a sequence")
        raise UnsupportedError("with a sequence, and a course that is long or decided by the data")
    course = (as_tensor(trips or LARGEST_SIZE, dtypes.i64).reshape(()), going.reshape(()))
    return (
        _attempt(call, partial(unrolled, MOST_UNROLLED))
        or _attempt(call, partial(_counted, *course, tensors, body, call))
        or _conditional(*course, tensors, body, call)
    )


class _OtherCourseError(Exception):
    """The loop is not of the kind that was tried."""


def _attempt(call: Call, way: Callable[[], tuple[Value, ...]]) -> tuple[Value, ...] | None:
    """One that is given up leaves none of its sizes and checks behind."""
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
    call: Call,
    most: int,
) -> tuple[Value, ...]:
    """For a known course of at most `most` steps, with one to shape the stacked outputs."""
    limit, rows = _decided(trips) if trips else most + 1, list[Sequence[Value]]()
    while limit is not None and len(rows) < limit and _decided(going) != 0:
        if _decided(going) is None or len(rows) == most:
            raise _OtherCourseError
        going, *results = call.run(body, [constant(len(rows), dtypes.i64), _TRUE, *state])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    if limit is None or (not rows and call.output_count > len(state)):
        raise _OtherCourseError
    return *state, *(stack(_tensors(column), 0) for column in zip(*rows, strict=True))


def _counted(
    wanted: Tensor, condition: Tensor, initial: Sequence[Tensor], body: onnx.GraphProto, call: Call
) -> tuple[Tensor, ...]:
    """For a body that never ends the loop, so that the host need not wait for any step."""
    run_time, stacks = call.run_time, len(body.output) > 1 + len(initial)
    count = wanted if _decided(condition) else ops.where(condition, wanted, 0)
    count = clamp(count, 0, LARGEST_SIZE)
    limit = run_time.read(count) if stacks else run_time.within(count, LARGEST_SIZE)

    def step(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        going, *results = call.run(body, [_number(number), _TRUE, *state])
        if not _decided(going):
            raise _OtherCourseError
        return _tensors(results)

    return tuple(nesting.iterate(run_time, step, initial, limit, call.outer))


def _conditional(
    wanted: Tensor, condition: Tensor, initial: Sequence[Tensor], body: onnx.GraphProto, call: Call
) -> tuple[Tensor, ...]:
    run_time, stacks = call.run_time, len(body.output) > 1 + len(initial)

    def step(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        going, *results = _tensors(call.run(body, [_number(number), _TRUE, *state[2:]]))
        taken = _number(number + 1)
        return [going.reshape(()) & (taken < wanted), taken, *results]

    most = min(run_time.interval(wanted)[1], LARGEST_SIZE)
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


def _number(step: Size) -> Tensor:
    return known.from_sizes([step]).reshape(())


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    call: Call,
) -> tuple[Tensor, ...]:
    def entry(values: Sequence[int], n: int) -> int:
        return values[n] if values else 0

    def directed(x: Tensor, directions: Sequence[int], n: int) -> Tensor:
        return flip(x, 0) if entry(directions, n) else x

    initial = inputs[:-num_scan_inputs]
    scanned = [
        directed(move_axis(x, entry(scan_input_axes, n), 0), scan_input_directions, n)
        for n, x in enumerate(inputs[len(initial) :])
    ]
    length = simplest(x.shape[0] for x in scanned)
    scanned = [fit_axis(call.run_time, x, 0, length) for x in scanned]

    def step(number: Size, state: Sequence[Tensor]) -> list[Tensor]:
        return _tensors(call.run(body, [*state, *(pick(x, 0, number) for x in scanned)]))

    results = nesting.repeat_steps(call.run_time, step, initial, length, call.outer)
    return *results[: len(initial)], *(
        move_axis(directed(x, scan_output_directions, n), 0, entry(scan_output_axes, n))
        for n, x in enumerate(results[len(initial) :])
    )


@operator("Scan", limits="In opset 8, without `sequence_lens`.")
def scan_each_of_a_batch(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    call: Call,
) -> tuple[Tensor, ...]:
    if lengths is not None:
        raise UnsupportedError("with sequence_lens")

    def step(number: Size, _: Sequence[Tensor]) -> Sequence[Tensor]:
        return scan(
            *(pick(x, 0, number) for x in inputs),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
            call=call,
        )

    return tuple(nesting.repeat_steps(call.run_time, step, [], inputs[0].shape[0], call.outer))


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [x for x in values if isinstance(x, Tensor)]
    if len(tensors) != len(values):
        raise Error("its body must give tensors")
    return tensors
