"""Building each group's kernels: those that were measured fastest, or else the model's choice."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from gfxpack import _bundle as bundle
from gfxpack._autotune.choice import Choice, rank_implementations
from gfxpack._autotune.jobs import Job, run_jobs
from gfxpack._autotune.keys import config_fields, digest
from gfxpack._autotune.records import (
    MeasuredChoice,
    fingerprint,
    measured_choices,
    read_records,
    rows_for,
)
from gfxpack._codegen.units import units_in
from gfxpack._fusion import Group
from gfxpack._fusion.chain import groups_in
from gfxpack._ir.index import Size
from gfxpack._kernels import Candidate, peak_flops
from gfxpack._lowering import Implementation
from gfxpack._options import Options
from gfxpack._targets import Target
from gfxpack._toolchain import CrashError, compile_kernel
from gfxpack._workers import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuiltKernel:
    kernel: bundle.Kernel
    blocks: Size
    candidate: Candidate
    spills: int
    code_hash: str
    """Of the assembly without the kernel's name, and of the launch's shape."""


@dataclass(frozen=True)
class BuiltImplementation:
    implementation: Implementation
    kernels: Sequence[BuiltKernel]
    """One for each launch."""


class _Result(NamedTuple):
    """What a worker sends back. It holds no group, as the caller has those already."""

    kernels: list[BuiltKernel]
    stale: int
    """How many of the job's measurements were stale. The one after them, if any, was used."""


def build_implementations(
    problems: Mapping[tuple[Target, str], Group], options: Options, progress: Progress
) -> dict[tuple[Target, str], BuiltImplementation]:
    """One for each target and problem key."""
    records = read_records(options.tuning)
    jobs, stale = [], 0
    for (target, key), group in problems.items():
        rows = rows_for(records, key, group, target)
        measured = measured_choices(rows, group, target) if rows else []
        jobs.append(Job.of(target, options, rank_implementations(group, target)[0], measured))
        stale += len(rows) - len(measured)
    built, followed = {}, []
    results = run_jobs(_build_best, jobs, options, progress)
    for problem, job, result in zip(problems, jobs, results, strict=True):
        measured = list(job.measured[result.stale :][:1])
        choice = measured[0].choice if measured else job.ranking.best
        built[problem] = BuiltImplementation(choice.implementation, result.kernels)
        followed += measured
        stale += result.stale
    if options.tuning:
        _report(followed, stale, len(problems))
    return built


def _build_best(job: Job) -> _Result:
    for stale, measured in enumerate(job.measured):
        with suppress(CrashError):  # It compiled when it was timed, so it has changed.
            chosen_by = "simulated" if measured.is_simulated else "measured"
            kernels = build_choice(job, measured.choice, chosen_by=chosen_by)
            if measured.fingerprint in (None, fingerprint(x.code_hash for x in kernels)):
                return _Result(kernels, stale)
    launches = zip(job.ranking.implementation.launches, job.ranking.candidates, strict=True)
    kernels = [_first_that_fits(job, launch.group, candidates) for launch, candidates in launches]
    return _Result(kernels, len(job.measured))


def _first_that_fits(job: Job, group: Group, candidates: Sequence[Candidate]) -> BuiltKernel:
    """The first that does not spill, or else the one that spills least.

    After a spill, those that are modelled to need fewer registers go first, since the others
    mostly spill too. A candidate that crashes the compiler is passed over.
    """
    notes = {"implementation": job.ranking.implementation.name, "chosen_by": "modelled"}
    attempts, crashes, untried = [], [], list(candidates)
    while untried:
        candidate = untried.pop(0)
        try:
            built = _build_kernel(job, group, candidate, notes)
        except CrashError as crash:
            crashes.append(crash)
            continue
        if built.spills == 0:
            return built
        attempts.append(built)
        untried.sort(key=lambda other: other.registers >= candidate.registers)
    if not attempts:
        raise crashes[0]
    return min(attempts, key=lambda attempt: attempt.spills)


def _report(followed: Sequence[MeasuredChoice], stale: int, total: int) -> None:
    if stale:
        log.warning("ignored %d stale measurements, of kernels that have since changed.", stale)
    if older := sum(measured.fingerprint is None for measured in followed):
        message = (
            "%d of %d kernels follow measurements of an older gfxpack; tune again to renew them."
        )
        log.warning(message, older, total)
    if modelled := total - len(followed):
        message = "%d of %d kernels have no measurement, so the cost model chose them."
        log.warning(message, modelled, total)


def build_choice(job: Job, choice: Choice, **notes: object) -> list[BuiltKernel]:
    """`notes` join what `inspect` shows of each kernel."""
    notes = {"implementation": choice.implementation.name, **notes}
    return [_build_kernel(job, group, candidate, notes) for group, candidate in choice.launches]


def _build_kernel(
    job: Job, group: Group, candidate: Candidate, notes: Mapping[str, object]
) -> BuiltKernel:
    target, source = job.target, job.source(group, candidate)
    compiled = compile_kernel(source.text, source.name, target, job.cache)
    parts = groups_in(group)
    data = (x for part in parts for n, x in enumerate(part.slots) if n != part.overflow_slot)
    info = {
        "matrix": source.uses_matrix_cores,
        "types": list(dict.fromkeys(slot.dtype.name for slot in data)),
        "vgprs": compiled.vgprs,
        "lds_bytes": compiled.lds_bytes,
        "spills": compiled.spills,
        "occupancy": _occupancy(target, source.threads, compiled.vgprs, compiled.lds_bytes),
        "config": config_fields(candidate.config),
        "peak_flops": max(peak_flops(part, target) for part in parts),
        "peak_bytes": target.bandwidth_gbps * 1e9,
        **notes,
    }
    dynamic_lds = 0 if target.backend == "amdgcn" else compiled.lds_bytes
    kernel = bundle.Kernel(source.name, compiled.code, source.threads, dynamic_lds, info)
    code_hash = digest(
        source.blocks, source.threads, compiled.assembly.replace(source.name, "").split()
    )
    return BuiltKernel(kernel, source.blocks, candidate, compiled.spills, code_hash)


def _occupancy(target: Target, threads: int, registers: int, lds_bytes: int) -> float:
    """The share of a compute unit's places for waves that registers and LDS let a kernel fill."""
    waves = units_in(threads, target.wave_size)
    by_registers = target.waves_per_simd(registers) * target.simds_per_unit // waves
    blocks = min(by_registers, target.lds_bytes_per_unit // max(lds_bytes, 1))
    return round(blocks * waves / (target.max_waves_per_simd * target.simds_per_unit), 3)
