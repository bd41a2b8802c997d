"""One case from compiling to timing, with gfxpack and PyTorch each in a process."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.gpu.actor import Actor, ActorError
from benchmarks.gpu.cases import CASES, Variant
from benchmarks.gpu.ours import Ours
from benchmarks.gpu.peer import Peer
from benchmarks.measure import relative_l2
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
        return relative_l2(output, self.expected)

    def _ours(self, method: str, *arguments: object) -> Any:
        return self.ours.call(method, *arguments, timeout=self.settings.timeout)

    def _peer(self, method: str, *arguments: object) -> Any:
        return self.peer.call(method, *arguments, timeout=self.settings.timeout)


def _log(message: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {message}", file=sys.stderr, flush=True)
