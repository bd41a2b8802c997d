"""A whole build: from a checked request, through the compiler, to a bundle's file."""

from dataclasses import replace
from pathlib import Path

from gfxpack.bundle import write_bundle
from gfxpack.bundle.tuning import tuning_bundle
from gfxpack.compile import Entries, compile_entries, distinct_calls, lower_entries
from gfxpack.loading import load_entries
from gfxpack.passes import Watch
from gfxpack.provenance import provenance
from gfxpack.request import Request
from gfxpack.selection import build_problems
from gfxpack.workers import Progress, no_progress

USUAL_TRIALS = 20


def lower_request(request: Request, watch: Watch | None = None) -> Entries:
    """`watch` sees the general variant of each model."""
    graphs = dict(load_entries(request.subject))
    return lower_entries(graphs, request.options, watch, request.subject.state)


def write_program(
    request: Request, entries: Entries, output: Path, progress: Progress = no_progress
) -> None:
    bundle = compile_entries(entries, request.targets, request.options, progress)
    state = {x.input: x.output for variants in entries.values() for x in variants[-1].states}
    bundle = replace(bundle, provenance={**bundle.provenance, **provenance(request, state)})
    write_bundle(output, bundle, request.compress)


def write_trials(
    request: Request,
    entries: Entries,
    output: Path,
    count: int | None = USUAL_TRIALS,
    progress: Progress = no_progress,
) -> None:
    """Write a tuning bundle with `count` candidates for each kernel, or with all."""
    calls = distinct_calls(entries)
    problems = build_problems(calls, request.targets, request.options, count, progress)
    write_bundle(output, tuning_bundle(problems), request.compress)
