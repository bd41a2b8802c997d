"""From calls and their kernels to a program: the plan, written out as the bundle's steps."""

from collections.abc import Sequence

from gfxpack import bundle, plan
from gfxpack.fusion import Buffer, Fusion
from gfxpack.ir.graph import Graph
from gfxpack.selection import BuiltKernel
from gfxpack.targets import Target


def assemble(
    graph: Graph, fusion: Fusion, kernels: Sequence[BuiltKernel], target: Target
) -> bundle.Program:
    """Plan the calls' memory and order, and write them out as steps. Each has a kernel."""
    buffers = list(dict.fromkeys(buffer for call in fusion.calls for buffer in call.buffers))
    number = {buffer: n for n, buffer in enumerate(buffers)}
    tasks = [
        plan.Task(
            tuple(number[buffer] for buffer in call.reads),
            tuple(number[buffer] for buffer in call.writes),
            tuple((number[written], number[read]) for written, read in call.overwrites),
            kernel.candidate.seconds,
            kernel.candidate.utilisation,
        )
        for call, kernel in zip(fusion.calls, kernels, strict=True)
    ]
    sizes = {number[buffer]: buffer.slot.max_bytes for buffer in buffers if buffer.in_arena}
    planned = plan.plan(tasks, sizes, event_seconds=target.launch_ns / 1e9)

    constants = [buffer for buffer in buffers if buffer.values is not None]
    pointers = {x: bundle.Pointer(bundle.Space.CONSTANT, n) for n, x in enumerate(constants)}
    inputs, outputs = ({name: n for n, name in enumerate(x)} for x in (graph.inputs, graph.outputs))

    def pointer(buffer: Buffer) -> bundle.Pointer:
        if buffer.input is not None:
            return bundle.Pointer(bundle.Space.INPUT, inputs[buffer.input])
        if buffer.output is not None:
            return bundle.Pointer(bundle.Space.OUTPUT, outputs[buffer.output])
        offset = planned.offsets.get(number[buffer], 0)
        return pointers.get(buffer) or bundle.Pointer(bundle.Space.ARENA, 0, offset)

    distinct = {id(built): built.kernel for built in kernels}
    kernel_numbers = {key: n for n, key in enumerate(distinct)}

    runs = (step.task for step in planned.steps if isinstance(step, plan.Run))
    last_writer = {buffer: task for task in runs for buffer in fusion.calls[task].writes}

    def step_of(step: plan.Run | plan.Record | plan.Wait) -> bundle.Step:
        if not isinstance(step, plan.Run):
            kind = bundle.Record if isinstance(step, plan.Record) else bundle.Wait
            return kind(step.event, step.stream)
        call = fusion.calls[step.task]
        blocks = kernels[step.task].blocks
        return bundle.Launch(
            kernel_numbers[id(kernels[step.task])],
            (blocks, 1, 1),
            (*map(pointer, call.buffers), bundle.Pointer(bundle.Space.BLOCK)),
            step.stream,
            call.sources,
            call.group.flops,
            call.group.bytes_moved,
            tuple(
                bundle.Result(call.buffers.index(x), x.slot.dtype.name, x.slot.shape)
                for x in call.writes
                if last_writer[x] == step.task
            ),
        )

    return bundle.Program(
        tuple(buffer.values for buffer in constants if buffer.values is not None),
        tuple(distinct.values()),
        tuple(map(step_of, planned.steps)),
        planned.arena_bytes,
        fusion.errors,
    )
