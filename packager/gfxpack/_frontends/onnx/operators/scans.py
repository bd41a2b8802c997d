"""Scan: a loop over the slices of tensors."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from gfxpack._frontends.onnx.operators.formulas import flip, move_axis, pick
from gfxpack._frontends.onnx.registry import (
    Call,
    UnsupportedError,
    only_tensors,
    operator,
)
from gfxpack._frontends.onnx.sizes import nesting
from gfxpack._frontends.onnx.sizes.fitting import fit_axis, simplest
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor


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
        return only_tensors(call.run(body, [*state, *(pick(x, 0, number) for x in scanned)]))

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
