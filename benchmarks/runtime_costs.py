"""What the runtime costs the host: its import, a load, and a run on bound device memory."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import gfxpack
import gfxpack_runtime
from benchmarks.options import argument_parser
from benchmarks.tables import print_table

LAYERS, WIDTH, CALLS = 100, 512, 2000
IMPORT = (
    "import numpy, time; start = time.thread_time(); import gfxpack_runtime; "
    "print(time.thread_time() - start)"
)


def chain() -> onnx.ModelProto:
    chance = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(chance.standard_normal((WIDTH, WIDTH), np.float32), f"w{n}")
        for n in range(LAYERS)
    ]
    nodes = []
    for n in range(LAYERS):
        nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]))
        nodes.append(helper.make_node("Relu", [f"product{n}"], [f"x{n + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["rows", WIDTH])
        for n in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def seconds_each(action: Callable[[], object], calls: int, rounds: int) -> float:
    """The median round's CPU time, which other work on the machine disturbs least."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(calls):
            action()
        times.append((time.process_time() - start) / calls)
    return statistics.median(times)


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    rounds, device = arguments.rounds, f"emu:{arguments.target}"
    with tempfile.TemporaryDirectory() as folder:
        # The first import writes the bytecode, as an install would have.
        python = [sys.executable, "-E", "-X", f"pycache_prefix={folder}", "-c", IMPORT]
        _, *imports = (float(subprocess.check_output(python)) for _ in range(1 + rounds))
        path = Path(folder, "chain.gfxpack")
        gfxpack.build(chain(), targets=[arguments.target], dims={"rows": (0, 8)}, output=path)
        load = seconds_each(lambda: gfxpack_runtime.load(path, device).close(), 1, rounds)
        # With no rows every launch is empty, so the emulator adds next to nothing to the time.
        inputs = {"x0": np.zeros((0, WIDTH), np.float32)}
        with gfxpack_runtime.load(path, device) as model, model.context() as context:
            bound = context.bind({"x0": model.to_device(inputs["x0"])})
            bound_run = seconds_each(bound.run, CALLS, rounds)
            plain_run = seconds_each(lambda: context.run(inputs), CALLS, rounds)
        megabytes = path.stat().st_size / 1e6
    print_table(
        ["what", "CPU time"],
        [
            ["`import gfxpack_runtime`, after NumPy", f"{1e3 * statistics.median(imports):.1f} ms"],
            [f"`load`, {megabytes:.0f} MB", f"{1e3 * load:.0f} ms"],
            [f"`Binding.run`, {LAYERS} kernels", f"{1e6 * bound_run:.1f} µs"],
            [f"`Context.run`, {LAYERS} kernels", f"{1e6 * plain_run:.1f} µs"],
        ],
    )


if __name__ == "__main__":
    main()
