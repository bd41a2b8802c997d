"""Time whole commands, and compare two sides fairly."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

Command = Sequence[str | Path]
Run = TypeVar("Run")


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    """Of the command and all its children."""
    peak_bytes: int
    """The resident memory of its largest process."""


def measure(command: Command, environment: Mapping[str, str] | None = None) -> Usage:
    """Run a command to its end. If it fails, exit with its output."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env={**os.environ, **(environment or {})}
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read(4000)}")
    return Usage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def alternate(first: Command, second: Command, rounds: int) -> list[tuple[Usage, Usage]]:
    """Run two commands in turn, so that a busy spell of the machine falls on both."""
    return [(measure(first), measure(second)) for _ in range(rounds)]


def medians(
    pairs: Sequence[tuple[Run, Run]], figure: Callable[[Run], float]
) -> tuple[float, float, float]:
    """The median figure of the first side, of the second, and of each round's first / second."""
    rows = [
        (figure(first), figure(second), figure(first) / figure(second)) for first, second in pairs
    ]
    first, second, ratio = map(statistics.median, zip(*rows, strict=True))
    return first, second, ratio


def relative_l2(actual: ArrayLike, expected: ArrayLike) -> float:
    got, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def gfxpack(*arguments: str | Path) -> Command:
    return [sys.executable, "-m", "gfxpack", *arguments]


def fp16_build(model: Path, target: str, output: Path, *flags: str) -> Command:
    return gfxpack("build", model, "--target", target, "--precision", "fp16", "-o", output, *flags)
