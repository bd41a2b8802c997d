"""The way from a graph to a bundle: passes, fusion, kernels, plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from gfxpack import bundle, plan
from gfxpack.fusion import Buffer, Fusion, Group, fuse
from gfxpack.ir.graph import Graph
from gfxpack.ir.index import Size
from gfxpack.ir.tensor import Tensor
from gfxpack.kernels import generate, source_of
from gfxpack.options import Options
from gfxpack.passes import optimise
from gfxpack.targets import Target
from gfxpack.toolchain import Cache, compile_kernel, default_cache
from gfxpack.tuning import Candidate, rank

Progress = Callable[[int, int], None]
"""Is told how many kernels are done, and of how many."""


@dataclass(frozen=True)
class BuiltKernel:
    kernel: bundle.Kernel
    blocks: Size
    candidate: Candidate
    spills: int


def compile_graph(
    graph: Graph, targets: Sequence[Target], options: Options, progress: Progress | None = None
) -> bundle.Bundle:
    graph = optimise(graph, options)
    fusion = fuse(graph, options)
    groups = {call.group.signature: call.group for call in fusion.calls}
    built = _build_all(groups, targets, options, progress or (lambda *_: None))
    programs = {
        target.name: (assemble(graph, fusion, built[target], target),) for target in targets
    }
    dimensions = tuple(bundle.Dimension(x.name, x.low, x.high) for x in graph.symbols)
    entry = bundle.EntryPoint(
        "main", dimensions, _ports(graph.inputs), _ports(graph.outputs), programs
    )
    return bundle.Bundle((entry,))


def build_candidate(
    group: Group, target: Target, candidate: Candidate, cache: Cache | None
) -> BuiltKernel:
    generated = generate(group, target, candidate.config)
    compiled = compile_kernel(source_of(generated, target), generated.name, target, cache)
    info = {
        "matrix": generated.uses_matrix_cores,
        "vgprs": compiled.vgprs,
        "lds_bytes": compiled.lds_bytes,
        "spills": compiled.spills,
        "chosen_by": "modelled",
        "config": vars(candidate.config),
    }
    dynamic_lds = compiled.lds_bytes if target.backend == "nvptx" else 0
    kernel = bundle.Kernel(
        generated.name, compiled.code, generated.function.threads, dynamic_lds, info
    )
    return BuiltKernel(kernel, generated.blocks, candidate, compiled.spills)


def _build_best(group: Group, target: Target, cache: Cache | None) -> BuiltKernel:
    """The best-ranked configuration that does not spill, or else the one that spills least."""
    attempts = []
    for candidate in rank(group, target):
        attempts.append(build_candidate(group, target, candidate, cache))
        if attempts[-1].spills == 0:
            break
    return min(attempts, key=lambda attempt: attempt.spills)


def _build_all(
    groups: Mapping[object, Group], targets: Sequence[Target], options: Options, progress: Progress
) -> dict[Target, dict[object, BuiltKernel]]:
    cache = default_cache() if options.cache else None
    pool = ThreadPoolExecutor(options.jobs or os.cpu_count())  # The work is in subprocesses.
    try:
        futures = {
            (target, key): pool.submit(_build_best, group, target, cache)
            for target in targets
            for key, group in groups.items()
        }
        progress(0, len(futures))
        for done, future in enumerate(as_completed(futures.values()), start=1):
            future.result()
            progress(done, len(futures))
    finally:
        pool.shutdown(cancel_futures=True)
    return {target: {key: futures[target, key].result() for key in groups} for target in targets}


def assemble(
    graph: Graph, fusion: Fusion, built: Mapping[object, BuiltKernel], target: Target
) -> bundle.Program:
    """Plan the calls' memory and order, and write them out as steps."""
    buffers = list(dict.fromkeys(buffer for call in fusion.calls for buffer in call.buffers))
    number = {buffer: n for n, buffer in enumerate(buffers)}
    kernels = [built[call.group.signature] for call in fusion.calls]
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

    kernel_numbers = {key: n for n, key in enumerate(built)}

    def step_of(step: plan.Run | plan.Record | plan.Wait) -> bundle.Step:
        if not isinstance(step, plan.Run):
            kind = bundle.Record if isinstance(step, plan.Record) else bundle.Wait
            return kind(step.event, step.stream)
        call = fusion.calls[step.task]
        blocks = kernels[step.task].blocks
        return bundle.Launch(
            kernel_numbers[call.group.signature],
            (blocks, 1, 1),
            (*map(pointer, call.buffers), bundle.Pointer(bundle.Space.BLOCK)),
            step.stream,
            call.sources,
            call.group.flops,
            call.group.bytes_moved,
        )

    return bundle.Program(
        tuple(buffer.values for buffer in constants if buffer.values is not None),
        tuple(each.kernel for each in built.values()),
        tuple(map(step_of, planned.steps)),
        planned.arena_bytes,
        fusion.errors,
    )


def _ports(tensors: Mapping[str, Tensor]) -> tuple[bundle.Tensor, ...]:
    return tuple(bundle.Tensor(name, x.dtype.name, x.shape) for name, x in tensors.items())
