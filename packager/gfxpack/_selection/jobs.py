"""A piece of kernel building that can travel to another process or machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gfxpack._errors import Error
from gfxpack._fusion import Group
from gfxpack._ir.tensor import Tensor
from gfxpack._options import Options
from gfxpack._selection.sources import GENERATORS, Source, is_cached, source_for
from gfxpack._targets import Target
from gfxpack._toolchain import Cache, default_cache, toolchain_version
from gfxpack._tuning import Candidate
from gfxpack._workers import Progress, cluster, local_pool, run_all

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    nodes: Sequence[Tensor] = field(repr=False)
    """The group's, operands first, so that pickling a long chain does not recurse along it."""
    group: Group
    target: Target
    candidates: Sequence[Candidate]
    measured_sources: Sequence[str]
    """The hash of the source that was timed, for each of the candidates that come first."""
    uses_cache: bool
    compiler: tuple[str, str]

    @staticmethod
    def of(
        group: Group,
        target: Target,
        options: Options,
        candidates: Sequence[Candidate],
        measured_sources: Sequence[str] = (),
    ) -> Job:
        return Job(
            group.nodes, group, target, candidates, measured_sources, options.cache, _compiler()
        )

    @property
    def cache(self) -> Cache | None:
        """That of the machine which does the job."""
        return default_cache() if self.uses_cache else None

    def source(self, candidate: Candidate) -> Source:
        if self.compiler != _compiler():
            raise Error("a worker has another version of gfxpack; install the same on all.")
        return source_for(self.group, self.target, candidate.config, self.cache)


def run_jobs(
    function: Callable[[Job], Result], jobs: Sequence[Job], options: Options, progress: Progress
) -> list[Result]:
    if options.scheduler:
        pool = cluster(options.scheduler)
    else:
        cached = (is_cached(x.group, x.target, x.candidates[0].config, x.cache) for x in jobs)
        pool = local_pool(options.jobs, python_bound=len(jobs) - sum(cached))
    with pool as executor:
        return run_all(executor, function, jobs, progress)


def _compiler() -> tuple[str, str]:
    return GENERATORS, toolchain_version()
