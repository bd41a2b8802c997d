"""gfxpack's side of one case."""

import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import gfxpack_runtime
from benchmarks.gpu.cases import CASES
from benchmarks.gpu.subjects import inputs_of, write_onnx
from benchmarks.measure import markdown_table
from benchmarks.models import FOLDER
from gfxpack.builder import lower_request, write_program, write_trials
from gfxpack.request import make_request
from gfxpack_runtime._benchmark import time_runs, time_steps
from gfxpack_runtime._files import replacing
from gfxpack_runtime._manifest import read_manifest
from gfxpack_runtime._record import read_record
from gfxpack_runtime._tuner import tune


class Ours:
    def __init__(self, name: str, device: str, target: str, jobs: int) -> None:
        self.name, self.device, self.target = name, device, target
        self.jobs = jobs
        self.onnx, self.bundle, self.trials = (
            FOLDER / "gpu" / f"{name}.{suffix}" for suffix in ("onnx", "gfxpack", "trials.gfxpack")
        )

    def lower(self) -> None:
        if not self.onnx.exists():
            self.onnx.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.onnx) as unfinished:
                write_onnx(CASES[self.name], unfinished)
        self.request = make_request(
            self.onnx, self.target, precision="fp16", jobs=self.jobs, compress="none"
        )
        self.entries = lower_request(self.request)
        self.inputs = inputs_of(CASES[self.name])

    def build_trials(self, count: int) -> None:
        write_trials(self.request, self.entries, self.trials, count)

    def tune(self, record: Path) -> None:
        outcome = tune(self.trials, record, self.device)
        print(f"{self.name}: {outcome.as_text()}", file=sys.stderr)

    def build(self, records: tuple[Path, ...]) -> Any:
        """Returns the model's output."""
        options = replace(self.request.options, tuning=records)
        write_program(replace(self.request, options=options), self.entries, self.bundle)
        self.model = gfxpack_runtime.load(self.bundle, self.device)
        (output,) = self.model.run(self.inputs).values()
        return output

    def time(self, repeats: int) -> float:
        return statistics.median(time_runs(self.model, self.inputs, repeats=repeats, samples=3))

    def save_kernels(self, folder: Path, repeats: int) -> int:
        """Returns the number of launches."""
        steps = time_steps(self.model, self.inputs, repeats=repeats)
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
        manifest, problems = read_manifest(self.trials), {}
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
