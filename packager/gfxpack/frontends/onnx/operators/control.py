"""Control flow whose course is known at build time: branches are chosen and loops unrolled."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from gfxpack.errors import Error
from gfxpack.frontends.onnx import known
from gfxpack.frontends.onnx.operators.formulas import pick, stack
from gfxpack.frontends.onnx.registry import Call, UnsupportedError, Value, operator
from gfxpack.ir import dtypes
from gfxpack.ir.index import Size
from gfxpack.ir.tensor import Tensor, constant

_MOST_STEPS = 256
UNROLLED = f"Unrolled: the number of steps must be known at build time, from 1 to {_MOST_STEPS}."


def step_count(length: Size) -> int:
    (steps,) = known.fixed(length)
    if not 0 < steps <= _MOST_STEPS:
        raise UnsupportedError(f"over {steps} steps, where 1 to {_MOST_STEPS} are possible")
    return steps


def _decided(x: Value, what: str) -> int:
    if not isinstance(x, Tensor) or (values := known.maybe_array(x)) is None:
        raise UnsupportedError(f"with a {what} that is only known at run time")
    return int(values.item())


@operator("If", limits="The condition must be known at build time.")
def if_(
    condition: Tensor, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto, call: Call
) -> tuple[Value, ...]:
    return call.run(then_branch if _decided(condition, "condition") else else_branch, [])


@operator("Loop", limits=UNROLLED)
def loop(
    trips: Tensor | None,
    condition: Tensor | None,
    *initial: Value,
    body: onnx.GraphProto,
    call: Call,
) -> tuple[Value, ...]:
    limit = _decided(trips, "trip count") if trips else None
    going: Value = condition or constant(True)
    state, rows = list(initial), list[Sequence[Value]]()
    while (limit is None or len(rows) < limit) and _decided(going, "condition"):
        if len(rows) == _MOST_STEPS:
            raise UnsupportedError(f"over more than {_MOST_STEPS} steps")
        going, *results = call.run(body, [constant(len(rows), dtypes.i64), going, *state])
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    if not rows and call.output_count > len(state):
        raise UnsupportedError("with no steps to give its outputs a shape")
    return *state, *(_stacked(column, 0) for column in zip(*rows, strict=True))


@operator("Scan", since=9, limits=UNROLLED)
def scan(
    *inputs: Tensor,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    call: Call,
) -> tuple[Value, ...]:
    def entry(values: Sequence[int], n: int) -> int:
        return values[n] if values else 0

    state: Sequence[Value] = inputs[:-num_scan_inputs]
    scanned = [(x, x.axis(entry(scan_input_axes, n))) for n, x in enumerate(inputs[len(state) :])]
    lengths = {x.shape[axis] for x, axis in scanned}
    if len(lengths) != 1:
        raise Error("its inputs differ in length")
    steps, rows = step_count(lengths.pop()), []
    for step in range(steps):
        slices = (
            pick(x, axis, steps - 1 - step if entry(scan_input_directions, n) else step)
            for n, (x, axis) in enumerate(scanned)
        )
        results = call.run(body, [*state, *slices])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return *state, *(
        _stacked(
            column[:: -1 if entry(scan_output_directions, n) else 1], entry(scan_output_axes, n)
        )
        for n, column in enumerate(zip(*rows, strict=True))
    )


def _stacked(column: Sequence[Value], axis: int) -> Tensor:
    tensors = [x for x in column if isinstance(x, Tensor)]
    if len(tensors) != len(column):
        raise Error("its body must give a tensor at every step")
    return stack(tensors, axis)
