"""The time to rebuild ResNet-50 in fp16 from a warm cache, and to emulate one inference."""

import os
import statistics
import tempfile
from pathlib import Path

from benchmarks import models
from benchmarks.measure import fp16_build, gfxpack, measure
from benchmarks.options import argument_parser
from benchmarks.tables import print_table


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    model = models.obtain("resnet50", seeded=arguments.seeded)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        bundle, own_cache = Path(folder, "model.gfxpack"), {"XDG_CACHE_HOME": folder}
        build = fp16_build(model.path, arguments.target, bundle)
        files = ("--inputs", model.inputs, "--outputs", Path(folder, "outputs.npz"))
        run = gfxpack("run", bundle, "--device", f"emu:{arguments.target}", *files)
        measure(build, own_cache)
        for name, command in (("cached rebuild", build), ("emulated inference", run)):
            usages = [measure(command, own_cache) for _ in range(arguments.rounds)]
            wall = statistics.median(usage.wall_seconds for usage in usages)
            cpu = statistics.median(usage.cpu_seconds for usage in usages)
            rows.append([name, f"{wall:.2f}", f"{cpu:.2f}"])
    print(f"{arguments.target}, {len(os.sched_getaffinity(0))} cores.")
    print(f"Medians of {arguments.rounds} runs of the whole command, start-up included.")
    print_table(("ResNet-50, fp16", "wall, s", "CPU, s"), rows)


if __name__ == "__main__":
    main()
