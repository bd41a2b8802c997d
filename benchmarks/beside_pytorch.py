"""Latency in fp16 on a real GPU, beside PyTorch's in the same run."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import gfxpack
import gfxpack_runtime
from benchmarks.gpu.actor import Actor, ActorError
from benchmarks.gpu.cases import CASES, GROUPS, Variant
from benchmarks.gpu.ours import Ours
from benchmarks.gpu.peer import Peer
from benchmarks.measure import markdown_table, positive
from gfxpack._verify.devices import find_gpu
from gfxpack._workers import usable_cores
from gfxpack_runtime._core.devices import Device

START = time.monotonic()


@dataclass
class Result:
    milliseconds: float | None = None
    peer_milliseconds: float | None = None
    speed: float | None = None
    """The median of each round's peer time over ours."""
    untuned_speed: float | None = None
    """That of the cost model's choices, as a share of the tuned build's."""
    host_microseconds: float | None = None
    error: float | None = None
    peer_error: float | None = None
    launches: int | None = None
    peer_launches: int | None = None
    failure: str = ""


class Contest:
    """One case, in two processes. Each method is a stage; after a failure the rest are skipped."""

    def __init__(self, name: str, device: Device, lock: Path, settings: argparse.Namespace) -> None:
        self.name, self.settings, self.result = name, settings, Result()
        self.ours = Actor(Ours, name, device.device, device.target, settings.jobs)
        self.peer = Actor(Peer, name, lock)
        self.record, self.has_peer = settings.output / "record.sqlite", False

    def prepare_ours(self) -> None:
        self._ours("lower")
        if self.settings.tune:
            self._ours("build_trials", self.settings.tune)

    def prepare_peer(self) -> None:
        self.expected = self._peer("expected")
        if not self.settings.no_peer and not isinstance(CASES[self.name], Variant):
            self.has_peer = self._optional(self._compile_peer)

    def tune(self) -> None:
        self._ours("tune", self.record)
        self._ours("save_trials", self.settings.output, self.record)

    def check(self) -> None:
        records = (*self.settings.tuning, *([self.record] if self.settings.tune else []))
        errors = {role: self._error(x) for role, x in self._ours("load", records).items()}
        self.result.error = errors["ours"]
        self.result.peer_error = errors.get("peer", self.result.peer_error)
        for role, error in errors.items():
            if not error <= CASES[self.name].tolerance:
                self.result.failure = f"{role} is wrong: relative L2 error {error:.1e}"

    def time(self) -> None:
        result, repeats = self.result, self.settings.repeats
        rounds = [
            self._ours("time", repeats)
            | ({"peer": self._peer("time", repeats)} if self.has_peer else {})
            for _ in range(self.settings.rounds)
        ]
        result.milliseconds = statistics.median(each["ours"] for each in rounds)
        if "peer" in rounds[0]:
            result.peer_milliseconds = statistics.median(each["peer"] for each in rounds)
            result.speed = statistics.median(each["peer"] / each["ours"] for each in rounds)
        if "untuned" in rounds[0]:
            result.untuned_speed = statistics.median(x["ours"] / x["untuned"] for x in rounds)
        result.launches = self._ours("save_kernels", self.settings.output, repeats)
        result.host_microseconds = self._ours("host_microseconds")

    def profile_peer(self) -> None:
        def count() -> None:
            self.result.peer_launches = self._peer("save_kernels", self.settings.output)

        if self.has_peer:
            self._optional(count)

    def attempt(self, stage: Callable[["Contest"], None]) -> None:
        if self.result.failure:
            return
        try:
            stage(self)
        except ActorError as error:
            self.result.failure = str(error)
        _log(f"{self.name}: {stage.__name__} {self.result.failure or 'done'}")

    def _compile_peer(self) -> None:
        if (output := self._peer("prepare")) is not None:
            self.result.peer_error = self._error(output)

    def _optional(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except ActorError as error:
            _log(f"{self.name}: PyTorch failed in {error}")
            return False
        return True

    def _error(self, output: Any) -> float:
        difference = output.astype(np.float64) - self.expected
        return float(np.linalg.norm(difference) / np.linalg.norm(self.expected.astype(np.float64)))

    def _ours(self, method: str, *arguments: object) -> Any:
        return self.ours.call(method, *arguments, timeout=self.settings.timeout)

    def _peer(self, method: str, *arguments: object) -> Any:
        return self.peer.call(method, *arguments, timeout=self.settings.timeout)


def hold(contests: Sequence[Contest], settings: argparse.Namespace, title: str) -> None:
    """Stages that only compile run side by side; those that time have the machine alone."""

    def together(*stages: Callable[[Contest], None]) -> None:
        with ThreadPoolExecutor(len(contests) * len(stages)) as pool:
            started = [pool.submit(x.attempt, stage) for x in contests for stage in stages]
        for future in started:
            future.result()

    together(Contest.prepare_ours, Contest.prepare_peer)
    for contest in contests if settings.tune else []:
        contest.attempt(Contest.tune)
    together(Contest.check)
    for stage in (Contest.time, Contest.profile_peer):
        for contest in contests:
            contest.attempt(stage)
            results = {each.name: asdict(each.result) for each in contests}
            (settings.output / "results.json").write_text(json.dumps(results, indent=2))
            (settings.output / "results.md").write_text(report(contests, title), "utf-8")


def report(contests: Sequence[Contest], title: str) -> str:
    def pair(ours: object, theirs: object, form: str) -> str:
        first, second = ("-" if x is None else format(x, form) for x in (ours, theirs))
        return f"{first} ({second})"

    results = {contest.name: contest.result for contest in contests}
    rows = [
        (
            name,
            CASES[name].peer,
            pair(x.milliseconds, x.peer_milliseconds, ".3f"),
            f"{x.speed:.2f}x" if x.speed else x.failure or "-",
            f"{x.untuned_speed:.0%}" if x.untuned_speed else "-",
            f"{x.host_microseconds:.0f}" if x.host_microseconds else "-",
            pair(x.launches, x.peer_launches, "d"),
            pair(x.error, x.peer_error, ".1e"),
        )
        for name, x in results.items()
    ]
    headers = (
        "case",
        "peer",
        "ms (peer)",
        "speed",
        "untuned",
        "host µs",
        "launches (peer)",
        "relative L2 (peer)",
    )
    lines = [title, "", markdown_table(headers, rows)]
    for group in ("batch-1", "batch-32"):
        speeds = [x.speed for name, x in results.items() if name in GROUPS[group] and x.speed]
        if speeds:
            count = f"{len(speeds)} of {len(GROUPS[group])} models"
            lines.append(
                f"Geometric mean, {group}: {statistics.geometric_mean(speeds):.2f}x, {count}."
            )
    return "\n".join(lines) + "\n"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=[*GROUPS, *CASES], default=list(GROUPS), help="default: all")
    add("--device", default="auto", help="hip[:N] or cuda[:N]; by default the first GPU")
    add("--tune", type=positive, metavar="N", help="first time N candidates for each kernel")
    add("--tuning", type=Path, action="append", default=[], metavar="RECORD", help="use a record")
    add("--no-peer", action="store_true", help="use PyTorch only to check the outputs")
    add("--rounds", type=positive, default=5, help="default: 5")
    add("--repeats", type=positive, default=30, help="replays in a row; default: 30")
    add("--jobs", type=positive, help="kernels that each case compiles at once")
    add("--timeout", type=positive, default=900, help="seconds for one stage of one case")
    add("--output", type=Path, default=Path("build/beside_pytorch"), help="a folder for tables")
    return parser.parse_args()


def main() -> int:
    settings = parse_arguments()
    try:
        device = find_gpu(settings.device)
    except (gfxpack.Error, gfxpack_runtime.Error) as error:
        sys.exit(f"error: {error}")
    names = list(dict.fromkeys(x for word in settings.cases for x in GROUPS.get(word, [word])))
    settings.jobs = settings.jobs or max(usable_cores() // min(len(names), 4), 1)
    # Dozens of processes start at once, and each would start a thread or a compiler per core.
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(max(settings.jobs // 2, 1)))
    settings.output.mkdir(parents=True, exist_ok=True)
    chosen_by = "tuned" if settings.tune or settings.tuning else "untuned"
    title = f"{device.name}, fp16, {chosen_by}. Medians of {settings.rounds} alternating rounds."
    with tempfile.TemporaryDirectory() as folder:
        contests = [Contest(name, device, Path(folder, "lock"), settings) for name in names]
        try:
            hold(contests, settings, title)
        finally:
            with ThreadPoolExecutor(2 * len(contests)) as pool:
                pool.map(Actor.close, (actor for x in contests for actor in (x.ours, x.peer)))
    print(report(contests, title))
    return int(any(contest.result.failure for contest in contests))


def _log(message: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {message}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main())
