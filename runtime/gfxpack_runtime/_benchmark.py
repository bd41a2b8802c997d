"""Running on device memory, and timing runs and their steps with the device's own events."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gfxpack_runtime._arguments import Array, DeviceArray
from gfxpack_runtime._context import Context
from gfxpack_runtime._library import call, core
from gfxpack_runtime._manifest import Record, evaluate_size, read_manifest
from gfxpack_runtime._model import Model
from gfxpack_runtime._summary import does_work

WHOLE_RUN = -1


class StepTime(NamedTuple):
    name: str
    """The kernel's symbol, or "copy"."""
    nodes: tuple[str, ...]
    milliseconds: float
    flops: int
    bytes_moved: int
    info: Record


class GraphCounts(NamedTuple):
    captured: int
    cached: int


def run_on_device(
    context: Context,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, DeviceArray],
    *,
    entry: str | None = None,
) -> dict[str, Array]:
    """Like `run`, but any input may be a `DeviceArray`, and `outputs` stay on the device."""
    return context._run(inputs, entry, outputs)


def time_runs(
    model: Model,
    inputs: Mapping[str, Any],
    *,
    repeats: int = 100,
    samples: int = 9,
    entry: str | None = None,
) -> list[float]:
    """Milliseconds per run, with the inputs already on the device.

    Each sample is the mean of `repeats` replays, enqueued back to back.
    """
    with model.context() as context:
        context.run(inputs, entry=entry)
        return [_time(context, WHOLE_RUN, repeats) for _ in range(samples)]


def time_steps(
    model: Model, inputs: Mapping[str, Any], *, repeats: int = 20, entry: str | None = None
) -> list[StepTime]:
    """The time of each launch and copy when it is repeated alone, and so with warm caches."""
    entries = read_manifest(model._path)["entries"]
    with model.context() as context:
        context.run(inputs, entry=entry)
        described = next(found for found in entries if entry in (None, found["name"]))
        state = _state(context)
        program = described["programs"][state.program]
        sizes = list(state.sizes[0 : len(described["dimensions"])])

        times = []
        for index, step in enumerate(program["steps"]):
            if not does_work(step):
                continue
            if step["step"] == "launch":
                kernel = program["kernels"][step["kernel"]]
                name, info = kernel["symbol"], kernel["info"]
                flops = evaluate_size(step["flops"], sizes)
                moved = evaluate_size(step["bytes_moved"], sizes)
            else:
                name, info, flops, moved = "copy", {}, 0, 2 * evaluate_size(step["bytes"], sizes)
            milliseconds = _time(context, index, repeats)
            times.append(StepTime(name, tuple(step["nodes"]), milliseconds, flops, moved, info))
        return times


def graph_counts(context: Context) -> GraphCounts:
    """No captures after a run means that it fell back to plain launches."""
    state = _state(context)
    return GraphCounts(state.captures, state.cached_graphs)


def _state(context: Context) -> Any:
    ffi, lib = core()
    state = ffi.new("gfxpack_tools_state *")
    with context._exclusive() as handle:
        lib.gfxpack_tools_context_state(handle, state)
    return state


def _time(context: Context, step: int, repeats: int) -> float:
    ffi, lib = core()
    milliseconds = ffi.new("double *")
    with context._exclusive() as handle:
        call(lib.gfxpack_tools_time, handle, step, repeats, milliseconds)
    return float(milliseconds[0])
