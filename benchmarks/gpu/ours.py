"""gfxpack's side of one case."""

import json
import statistics
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gfxpack_runtime
from benchmarks.gpu.cases import CASES, Case, Variant
from benchmarks.gpu.subjects import model_path, options_of, runs_of
from benchmarks.models import FOLDER
from benchmarks.tables import markdown_table
from gfxpack._driver.arguments import make_request
from gfxpack._driver.builder import fuse_request, write_program, write_trials
from gfxpack._driver.fusing import Fused
from gfxpack._fusion import Group
from gfxpack._fusion.chain import Chain
from gfxpack._ir.formats import OverflowCheck
from gfxpack._lowering import KINDS
from gfxpack._lowering.winograd import winograd
from gfxpack_runtime import Model
from gfxpack_runtime._bundle.manifest import read_manifest
from gfxpack_runtime._candidate_timing.campaign import time_candidates
from gfxpack_runtime._candidate_timing.record import read_record
from gfxpack_runtime._tools.timing import time_last_run, time_steps

_HOST_RUNS = 21


class Build:
    """A case's model, lowered."""

    def __init__(self, name: str, case: Case, target: str, jobs: int) -> None:
        self.stem, self.runs = FOLDER / "gpu" / name, runs_of(case)
        model = model_path(case, self.stem)
        self.request = make_request(model, target, jobs=jobs, compress="none", **options_of(case))
        self.without = case.without if isinstance(case, Variant) else None
        unmerged = patch("gfxpack._driver.fusing.choose_merges", return_value=())
        with unmerged if self.without == "merging" else nullcontext():
            self.entries = fuse_request(self.request)
        if self.without == "overflow checks":
            self.entries = {name: list(map(_unchecked, x)) for name, x in self.entries.items()}
        self.trials = self.stem.with_suffix(".trials")

    def load(self, records: tuple[Path, ...], device: str) -> tuple[Model, Any]:
        """The model after its runs, and the last one's output."""
        path = self.stem.with_suffix(".tuned" if records else ".untuned")
        options = replace(self.request.options, tuning=records)
        kinds = [x for x in KINDS if not (x is winograd and self.without == "Winograd")]
        with patch("gfxpack._lowering.KINDS", kinds):
            write_program(replace(self.request, options=options), self.entries, path)
        model = gfxpack_runtime.load(path, device)
        *_, (output,) = (model.run(inputs).values() for inputs in self.runs)
        return model, output


def _unchecked(fused: Fused) -> Fused:
    """The same calls without their checks for overflow. The model has no branch and no loop."""

    def unchecked(group: Group) -> Group:
        if isinstance(group, Chain):
            parts = (part._replace(group=unchecked(part.group)) for part in group.parts)
            return replace(group, parts=tuple(parts))
        stores = tuple(replace(store, check=OverflowCheck.NONE) for store in group.stores)
        return replace(group, stores=stores, checked_operands=(), overflow_slot=None)

    calls = [replace(call, group=unchecked(call.group)) for call in fused.fusion.calls]
    return replace(fused, fusion=replace(fused.fusion, steps=calls))


class Ours:
    """The contenders are "ours", "untuned" if that is tuned, and a variant's "peer"."""

    def __init__(self, name: str, device: str, target: str, jobs: int) -> None:
        self.name, self.device, self.target, self.jobs = name, device, target, jobs
        self.builds: dict[str, Build] = {}
        self.models: dict[str, Model] = {}

    def lower(self) -> None:
        case = CASES[self.name]
        self.builds["ours"] = Build(self.name, case, self.target, self.jobs)
        if isinstance(case, Variant):
            self.builds["peer"] = Build(f"{self.name}-peer", case.base, self.target, self.jobs)

    def build_trials(self, count: int) -> None:
        for each in self.builds.values():
            write_trials(each.request, each.entries, each.trials, count)

    def tune(self, record: Path) -> None:
        for each in self.builds.values():
            outcome = time_candidates(each.trials, record, self.device)
            print(f"{self.name}: {outcome.as_text()}", file=sys.stderr)

    def load(self, records: tuple[Path, ...]) -> dict[str, Any]:
        """Returns each contender's output."""
        loaded = {role: each.load(records, self.device) for role, each in self.builds.items()}
        if records:
            loaded["untuned"] = self.builds["ours"].load((), self.device)
        self.models = {role: model for role, (model, _) in loaded.items()}
        return {role: output for role, (_, output) in loaded.items()}

    def time(self, repeats: int) -> dict[str, float]:
        return {
            role: statistics.median(time_last_run(model._default_context(), repeats, 3))
            for role, model in self.models.items()
        }

    def host_microseconds(self) -> float | None:
        """How long Python takes to submit a run on bound device memory."""
        model, runs = self.models["ours"], self.builds["ours"].runs
        if len(runs) > 1:
            return None
        with model.context() as context:
            binding = context.bind({name: model.to_device(x) for name, x in runs[0].items()})
            binding.run()
            times = []
            for _ in range(_HOST_RUNS):
                start = time.perf_counter()
                binding.submit()
                times.append(time.perf_counter() - start)
                context.wait()
        return statistics.median(times) * 1e6

    def save_kernels(self, folder: Path, repeats: int) -> int:
        """Returns the number of launches."""
        *before, last = self.builds["ours"].runs
        steps = time_steps(self.models["ours"], last, repeats=repeats, before=before)
        total = sum(step.milliseconds for step in steps)
        rows = [
            (
                step.name,
                f"{step.milliseconds * 1e3:.1f}",
                f"{step.milliseconds / total:.1%}",
                f"{step.flops / step.milliseconds / 1e9:.1f}",
                f"{step.bytes_moved / step.milliseconds / 1e6:.0f}",
                step.info.get("chosen_by", ""),
                " ".join(f"{key}={value}" for key, value in step.info.get("config", {}).items()),
                step.nodes[0][-40:] if step.nodes else "",
            )
            for step in steps
        ]
        headers = ("kernel", "µs", "share", "TFLOP/s", "GB/s", "chosen by", "configuration", "node")
        (folder / f"{self.name}.kernels.md").write_text(markdown_table(headers, rows), "utf-8")
        return len(steps)

    def save_trials(self, folder: Path, record: Path) -> None:
        """Each candidate's modelled time beside its measured one, to calibrate the cost model."""
        measured = {(row.problem, row.source): row for row in read_record(record)}
        manifest, problems = read_manifest(self.builds["ours"].trials), {}
        for entry in manifest["entries"]:
            described = manifest["provenance"]["tuning"][entry["name"]]
            trials = zip(described["trials"][self.target], entry["programs"], strict=True)
            problems[f"{described['label']} {entry['name'][:8]}"] = [
                {
                    "config": trial["config"],
                    "modelled_seconds": program["kernels"][0]["info"]["modelled_seconds"],
                    "seconds": row.seconds,
                    "failure": row.failure,
                }
                for trial, program in trials
                if (row := measured.get((entry["name"], trial["source"])))
            ]
        (folder / f"{self.name}.trials.json").write_text(json.dumps(problems))
