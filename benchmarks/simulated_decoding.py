"""The simulated time of a token on AMD GPUs, and of its matrix-vector products.

Two layers and a sixteenth of the vocabulary are built. The first layer also looks up the token's
embedding, so the second stands for all the others. Every launch finds the caches empty.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.checkpoints import write_folder
from benchmarks.decoding import CASES, Case, needed_bytes
from benchmarks.tables import print_table
from gfxpack._autotune.building import BuiltKernel, build_implementations
from gfxpack._driver.arguments import make_request
from gfxpack._driver.builder import fuse_request
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._kernels.matvec.form import MatVec
from gfxpack._options import Options
from gfxpack._targets import Target, timing_constants
from gfxpack._workers import no_progress
from gfxpack_runtime._shared import launch_kernel, simulating

_LENGTH, _VOCABULARY_PARTS = 512, 16
_TARGETS = ["gfx1103", "gfx1151", "gfx1201", "gfx942", "gfx950"]


def launches(group: Group, target: Target) -> Iterator[tuple[str, float]]:
    """The name and the seconds of each launch that a build without a record makes."""
    (built,) = build_implementations({(target, ""): group}, Options(jobs=1), no_progress).values()
    for launch, kernel in zip(built.implementation.launches, built.kernels, strict=True):
        yield kernel.kernel.symbol, _seconds(launch.group, kernel, target)


def _seconds(group: Group, built: BuiltKernel, target: Target) -> float:
    sizes = {x: _LENGTH if x.name == "past" else x.low for x in group.symbols}
    arrays = [np.zeros(ix.high(slot.bytes) + 4, np.uint8) for slot in group.slots]
    arrays.append(np.array([0, *sizes.values()], np.uint32).view(np.uint8))
    kernel, blocks = built.kernel, ix.high(ix.substitute(built.blocks, sizes))
    with simulating(timing_constants(target), working_set_bytes=math.inf) as latest:
        geometry = [blocks], [kernel.threads], 0
        launch_kernel(target.processor, kernel.code, kernel.symbol, *geometry, arrays)
        return latest().seconds


def report(case: Case, targets: list[str], folder: Path) -> None:
    config = case.config
    part = {"num_hidden_layers": 2, "vocab_size": config["vocab_size"] // _VOCABULARY_PARTS}
    write_folder(folder, config | part, repeating=True)
    request = make_request(folder, targets, precision=case.precision, chunk=1)
    *layers, head = (call.group for call in fuse_request(request)["forward"][0].fusion.calls)
    first, second = layers[: len(layers) // 2], layers[len(layers) // 2 :]
    counts = dict.fromkeys(first, 1) | dict.fromkeys(second, config["num_hidden_layers"] - 1)
    counts[head] = _VOCABULARY_PARTS
    rows = []
    for target in request.targets:
        total, bandwidth = 0.0, target.bandwidth_gbps * 1e9
        for group, count in counts.items():
            slots = form.matrix_slots if (form := MatVec.of(group)) else []
            least = sum(ix.high(group.slots[n].bytes) for n in slots) / bandwidth
            for name, seconds in launches(group, target):
                total += count * seconds
                share = f"{least / seconds:.0%}" if least else ""
                if group not in first:
                    rows.append((target.name, name, f"{seconds * 1e6:.1f}", share))
        share = f"{needed_bytes(case, _LENGTH) / bandwidth / total:.1%}"
        rows.append((target.name, f"a token after {_LENGTH}", f"{total * 1e6:.0f}", share))
    print_table(("GPU", f"{case.model} in {case.precision}", "simulated µs", "of bandwidth"), rows)


def main() -> None:
    single = [name for name, case in CASES.items() if case.sequences == 1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=single, default=["8b-int4", "8b-fp16"])
    parser.add_argument("--targets", nargs="+", default=_TARGETS)
    settings = parser.parse_args()
    for name in settings.cases:
        with tempfile.TemporaryDirectory() as folder:
            report(CASES[name], settings.targets, Path(folder))


if __name__ == "__main__":
    main()
