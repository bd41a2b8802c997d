"""The kernel of each group: the fastest that was measured, or else the best of the model's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gfxpack._fusion import Group
from gfxpack._options import Options
from gfxpack._selection.jobs import Job, run_jobs
from gfxpack._selection.kernel import BuiltKernel, build_kernel
from gfxpack._selection.measured import read_measurements
from gfxpack._selection.problem import config_text
from gfxpack._targets import Target
from gfxpack._tuning import rank
from gfxpack._workers import Progress
from gfxpack_runtime._tuner.record import Measurement

log = logging.getLogger(__name__)


def build_kernels(
    problems: Mapping[tuple[Target, str], Group], options: Options, progress: Progress
) -> dict[tuple[Target, str], BuiltKernel]:
    """A kernel for each target and problem key."""
    measured = read_measurements(options.tuning)
    jobs, stale = [], 0
    for (target, key), group in problems.items():
        rows = measured.get((target.name, key), [])
        jobs.append(_job(group, target, options, rows))
        stale += len(rows) - len(jobs[-1].measured_sources)
    results = run_jobs(_build_best, jobs, options, progress)
    if options.tuning:
        _report([built for built, _ in results], stale + sum(passed for _, passed in results))
    return {problem: built for problem, (built, _) in zip(problems, results, strict=True)}


def _job(group: Group, target: Target, options: Options, rows: Sequence[Measurement]) -> Job:
    # A record only picks among the configurations that the compiler itself offers.
    offered = {config_text(x.config): x for x in rank(group, target, None)} if rows else {}
    known = [(row, found) for row in rows if (found := offered.get(config_text(row.config)))]
    timed = [replace(candidate, seconds=row.seconds or 0.0) for row, candidate in known]
    sources = [row.source for row, _ in known]
    return Job.of(group, target, options, [*timed, *rank(group, target)], sources)


def _build_best(job: Job) -> tuple[BuiltKernel, int]:
    """The kernel, and how many stale measurements were passed over on the way to it."""
    for stale, (candidate, timed) in enumerate(
        zip(job.candidates, job.measured_sources, strict=False)
    ):
        if (source := job.source(candidate)).sha256 == timed:
            return build_kernel(job, candidate, source, chosen_by="measured"), stale
    attempts = []
    for candidate in job.candidates[len(job.measured_sources) :]:
        source = job.source(candidate)
        attempts.append(build_kernel(job, candidate, source, chosen_by="modelled"))
        if attempts[-1].spills == 0:
            break
    return min(attempts, key=lambda attempt: attempt.spills), len(job.measured_sources)


def _report(kernels: Sequence[BuiltKernel], stale: int) -> None:
    if stale:
        log.warning("ignored %d stale measurements, of kernels that have since changed.", stale)
    modelled = sum(built.kernel.info["chosen_by"] != "measured" for built in kernels)
    if modelled:
        message = "%d of %d kernels have no measurement, so the cost model chose them."
        log.warning(message, modelled, len(kernels))
