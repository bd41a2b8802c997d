"""A model of over 4 GiB, with external data, loads in a small, fixed amount of host memory."""

import json
import subprocess
import sys

import numpy as np
import onnx
from onnx import TensorProto, helper

TABLES, ROWS, WIDTH = 19, 1 << 16, 1024
TABLE_BYTES = 4 * ROWS * WIDTH
WANTED = [0, 40_000, ROWS - 1]

# The emulator's device memory is the host's too, and so is part of this peak.
RUN = """
import json, re, sys, numpy, gfxpack_runtime
with gfxpack_runtime.load(sys.argv[1], "emu") as model:
    y = model.run({"rows": json.loads(sys.argv[2])})["y"]
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([peak, y.tolist()]))
"""


def write_model(folder):
    """The sum of the same rows of many tables. Returns that sum for the wanted rows."""
    tables, expected = [], 0
    values = np.random.default_rng(0).random((ROWS, WIDTH), np.float32)
    with (folder / "weights").open("wb") as file:
        for number in range(TABLES):
            table = TensorProto(
                name=f"table{number}", data_type=TensorProto.FLOAT, dims=values.shape
            )
            table.data_location = TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": TABLE_BYTES}
            for key, value in place.items():
                table.external_data.add(key=key, value=str(value))
            values *= np.float32(-1.01)
            values.tofile(file)
            tables.append(table)
            expected = expected + values[WANTED]
    nodes = [helper.make_node("Gather", [x.name, "rows"], [f"from {x.name}"]) for x in tables]
    nodes.append(helper.make_node("Sum", [node.output[0] for node in nodes], ["y"]))
    rows = helper.make_tensor_value_info("rows", TensorProto.INT64, [len(WANTED)])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [len(WANTED), WIDTH])
    graph = helper.make_graph(nodes, "tables", [rows], [y], tables)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "m.onnx"
    )
    return expected


def test_loading_streams(tmp_path):
    bundle = tmp_path / "m.gfxpack"
    try:
        expected = write_model(tmp_path)
        build = ["build", tmp_path / "m.onnx", "--target", "gfx1151", "-o", bundle]
        subprocess.run([sys.executable, "-m", "gfxpack", *build], check=True)
        report = subprocess.check_output([sys.executable, "-c", RUN, bundle, json.dumps(WANTED)])
        assert bundle.stat().st_size > 1 << 32
    finally:
        for large in (bundle, tmp_path / "weights"):
            large.unlink(missing_ok=True)
    peak, y = json.loads(report)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    print(f"{(peak - TABLES * TABLE_BYTES) / 1e6:.0f} MB beyond the device's memory")
    assert peak - TABLES * TABLE_BYTES < 200e6
