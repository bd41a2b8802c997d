"""The contents of a tuning bundle: rival choices for each problem, for a device to time."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gfxpack import _bundle as bundle
from gfxpack._autotune.building import BuiltKernel, build_choice
from gfxpack._autotune.choice import Ranking, promising_choices, rank_implementations
from gfxpack._autotune.jobs import Job, run_jobs
from gfxpack._autotune.records import describe, fingerprint
from gfxpack._bundle.tuning import Operand, Problem, Trial
from gfxpack._errors import Error
from gfxpack._fusion import Call, Group
from gfxpack._ir import index as ix
from gfxpack._ir.primitives import Gather
from gfxpack._kernels import typical
from gfxpack._lowering import Implementation
from gfxpack._options import Options
from gfxpack._targets import Target, timing_constants
from gfxpack._toolchain import CrashError
from gfxpack._workers import Progress

log = logging.getLogger(__name__)

_MOST_PROBLEMS, _MOST_TRIALS = 256, 1024  # The format's limits on entry points and their programs.


def build_problems(
    needed: Mapping[Target, Mapping[str, Call]],
    options: Options,
    count: int | None,
    progress: Progress,
) -> list[Problem]:
    """The `count` most promising choices for each call, or as many as a bundle holds.

    A target gets trials only of the calls that it makes, which `needed` has by problem key.
    """
    targets = list(needed)
    calls: Mapping[str, Call] = {key: x for own in needed.values() for key, x in own.items()}
    if not calls:
        raise Error("the model needs no kernel, so there is nothing to tune.")
    count = min(count or _MOST_TRIALS, _MOST_TRIALS // len(targets))
    calls = _slowest(calls, needed)
    choices = [
        (key, target, choice)
        for key, call in calls.items()
        for target in targets
        if key in needed[target]
        for choice in promising_choices(call.group, target, count)
    ]
    jobs = [
        Job.of(target, options, Ranking(x.implementation, tuple([y] for y in x.candidates)))
        for _, target, x in choices
    ]
    trials: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    results = run_jobs(_build, jobs, options, progress)
    for (key, target, choice), kernels in zip(choices, results, strict=True):
        if kernels is None:
            continue
        source = fingerprint(built.code_hash for built in kernels)
        program = _program(calls[key].group, choice.implementation, kernels)
        timing = {} if trials[key, target.name] else timing_constants(target)
        program = replace(program, processor=target.processor, timing=timing)
        trials[key, target.name].append(Trial(describe(choice), source, program))
    if crashes := results.count(None):
        log.warning("the kernel compiler crashed on %d of %d candidates.", crashes, len(results))
    return [
        _problem(key, call, {each.name: tuple(trials[key, each.name]) for each in targets})
        for key, call in calls.items()
    ]


def _slowest(
    calls: Mapping[str, Call], needed: Mapping[Target, Mapping[str, Call]]
) -> Mapping[str, Call]:
    if len(calls) <= _MOST_PROBLEMS:
        return calls
    log.warning("a tuning bundle holds the %d slowest of %d kernels.", _MOST_PROBLEMS, len(calls))
    users = {key: target for target, own in reversed(list(needed.items())) for key in own}
    best = {key: rank_implementations(x.group, users[key], 1)[0].best for key, x in calls.items()}
    order = sorted(calls, key=lambda key: -best[key].seconds)
    return {key: calls[key] for key in order[:_MOST_PROBLEMS]}


def _build(job: Job) -> list[BuiltKernel] | None:
    choice = job.ranking.best
    try:
        return build_choice(job, choice, modelled_seconds=choice.seconds)
    except CrashError:
        return None


def _split_slots(group: Group) -> tuple[list[int], list[int]]:
    """The numbers of the slots that are read, and of those that are written."""
    written = sorted({store.slot for store in group.stores})
    return [slot for slot in range(len(group.slots)) if slot not in written], written


def _program(
    group: Group, implementation: Implementation, kernels: Sequence[BuiltKernel]
) -> bundle.Program:
    """The group's slots are the inputs and outputs, and the workspace is the arena."""
    read, written = _split_slots(group)
    pointers = {slot: bundle.Pointer(bundle.Space.INPUT, n) for n, slot in enumerate(read)}
    pointers |= {slot: bundle.Pointer(bundle.Space.OUTPUT, n) for n, slot in enumerate(written)}
    arena_bytes = 0
    for number, slot in enumerate(implementation.workspace, len(group.slots)):
        pointers[number] = bundle.Pointer(bundle.Space.ARENA, 0, arena_bytes)
        arena_bytes += math.ceil(slot.max_bytes / bundle.ALIGNMENT) * bundle.ALIGNMENT
    steps = tuple(
        bundle.LaunchStep(
            number,
            (built.blocks, 1, 1),
            (*(pointers[x] for x in launch.arguments), bundle.Pointer(bundle.Space.BLOCK)),
            flops=launch.group.flops,
            bytes_moved=launch.group.bytes_moved,
        )
        for number, (launch, built) in enumerate(zip(implementation.launches, kernels, strict=True))
    )
    # With no error messages the runtime ignores the error word, which made-up inputs may well set.
    return bundle.Program((), tuple(x.kernel for x in kernels), steps, arena_bytes)


def _problem(key: str, call: Call, trials: Mapping[str, tuple[Trial, ...]]) -> Problem:
    group = call.group
    read, written = _split_slots(group)
    tensors = [bundle.TensorSpec(str(n), x.dtype.name, x.shape) for n, x in enumerate(group.slots)]
    gathers = (node for node in group.nodes if isinstance(node.op, Gather))
    indexed_axes = (size for node in gathers for size in node.inputs[0].shape)
    below = max(1, min(map(typical, indexed_axes), default=2))
    return Problem(
        key,
        f"{call.sources[0] if call.sources else 'copy'} {list(group.space)}",
        tuple(bundle.Dimension(x.name, x.low, x.high) for x in group.symbols),
        tuple(Operand(tensors[n], call.buffers[n].values is not None, below) for n in read),
        tuple(tensors[n] for n in written),
        trials,
        {x.name: typical(ix.of(x)) for x in group.symbols},
    )
