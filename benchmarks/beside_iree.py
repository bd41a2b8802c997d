"""Launches, arena, spills and the CPU time of a cold fp16 build, beside IREE's."""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import models
from benchmarks.iree import Counts, Iree
from benchmarks.measure import alternate, fp16_build, gfxpack, medians
from benchmarks.options import argument_parser
from benchmarks.tables import print_table

HEADERS = (
    "model",
    "launches (IREE)",
    "arena, MB (IREE)",
    "kernels that spill (IREE)",
    "cold build, CPU s (IREE)",
    "ratio",
)


def count(bundle: Path) -> Counts:
    summary = json.loads(subprocess.check_output(gfxpack("inspect", bundle, "--json")))
    (program,) = summary["targets"].values()
    spilling = {kernel["name"] for kernel in program["kernels"] if kernel["spills"]}
    return Counts(program["launches"], program["arena_bytes"], len(spilling))


def compare(model: Path, target: str, rounds: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "model.gfxpack")
        iree = Iree(model, target, Path(folder))
        theirs = iree.count()
        pairs = alternate(fp16_build(model, target, bundle, "--no-cache"), iree.command, rounds)
        ours = count(bundle)
    our_seconds, their_seconds, ratio = medians(pairs, lambda usage: usage.cpu_seconds)
    return [
        f"{ours.launches} ({theirs.launches})",
        f"{ours.arena_bytes / 1e6:.2f} ({theirs.arena_bytes / 1e6:.2f})",
        f"{ours.spilling_kernels} ({theirs.spilling_kernels})",
        f"{our_seconds:.1f} ({their_seconds:.1f})",
        f"{ratio:.2f}",
    ]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=models.EXPORTED, default=models.EXPORTED)
    arguments = parser.parse_args()
    rows = []
    for name in arguments.models:
        model = models.obtain(name, seeded=arguments.seeded)
        rows.append([name, *compare(model.path, arguments.target, arguments.rounds)])
        print(*rows[-1], sep="  ", file=sys.stderr)
    print(f"{arguments.target}, fp16, batch 1, IREE {version('iree-base-compiler')}.")
    print(
        f"Medians of {arguments.rounds} alternating rounds; IREE's conversion and import not timed."
    )
    print_table(HEADERS, rows)


if __name__ == "__main__":
    main()
