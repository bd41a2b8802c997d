"""Time whole commands, and compare them fairly."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

Command = Sequence[str | Path]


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
    pairs: Sequence[tuple[Usage, Usage]], figure: Callable[[Usage], float]
) -> tuple[float, float, float]:
    """The median figure of the first command, of the second, and of each round's first / second."""
    rows = [
        (figure(first), figure(second), figure(first) / figure(second)) for first, second in pairs
    ]
    first, second, ratio = map(statistics.median, zip(*rows, strict=True))
    return first, second, ratio


def gfxpack(*arguments: str | Path) -> Command:
    return [sys.executable, "-m", "gfxpack", *arguments]


def fp16_build(model: Path, target: str, output: Path, *flags: str) -> Command:
    return gfxpack("build", model, "--target", target, "--precision", "fp16", "-o", output, *flags)


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that all benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=positive, default=5, help="default: 5")
    parser.add_argument("--target", default="gfx1151", help="default: gfx1151")
    parser.add_argument("--seeded", action="store_true", help="seeded weights; no download")
    return parser


def markdown_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    table = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(width=400, markup=False, emoji=False, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return f"{captured.get().strip()}\n"


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table as Markdown, ready for the docs."""
    print(f"\n{markdown_table(headers, rows)}", end="")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
