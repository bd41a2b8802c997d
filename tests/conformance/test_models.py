"""Real models, built as a user builds them and held to fp32 ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

from benchmarks import samples
from benchmarks.models import obtain
from gfxpack_runtime._core.devices import list_devices
from support.command import succeed

# The most launches and arena bytes in fp16 at batch 1, and the most relative L2 error.
BUDGETS = {
    "resnet50": (57, 4.0e6, 5e-3),
    "minilm": (46, 0.9e6, 5e-3),
    "minilm.hub": (46, 0.9e6, 5e-3),
    "vit": (90, 2.5e6, 5e-3),
    "whisper-encoder": (34, 10e6, 5e-3),
    "mobilenetv2": (56, 3.2e6, 1e-2),
}
AMD_TARGETS = (
    *("gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1103"),
    *("gfx1150", "gfx1151", "gfx1152", "gfx1200", "gfx1201"),
)


def large_products(path, dims):
    """The names of the ungrouped convolutions and the matmuls that have 16 or more rows."""
    model = onnx.load(path)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_value = dims.get(dim.dim_param, dim.dim_value)
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.value_info, *graph.output)
    }
    names = set()
    for node in graph.node:
        shape = shapes.get(node.output[0], [])
        groups = next((each.i for each in node.attribute if each.name == "group"), 1)
        if node.op_type in ("MatMul", "Gemm") or (node.op_type == "Conv" and groups == 1):
            rows = np.prod(shape[2:] if node.op_type == "Conv" else shape[:-1])
            if not shape or not 0 < rows < 16:  # An unknown size counts as large.
                names.add(node.name)
    return names


@pytest.mark.parametrize("name", ["resnet50", "minilm", "minilm.hub"])
def test_fp32_is_accurate(runner, name):
    model = obtain(name)
    runner.check(model.path, dict(np.load(model.inputs)), dims=model.dims, relative_l2=1e-4)


@pytest.mark.parametrize("name", BUDGETS)
def test_fp16_is_accurate_on_matrix_cores_and_within_budget(runner, name):
    model, (launches, arena_bytes, error) = obtain(name), BUDGETS[name]
    inputs = dict(np.load(model.inputs))
    built = runner.check(model.path, inputs, dims=model.dims, precision="fp16", relative_l2=error)
    kernels = built["kernels"]
    on_matrix_cores = {node for kernel in kernels if kernel["matrix"] for node in kernel["nodes"]}
    products = large_products(model.path, model.dims)
    assert products
    assert products <= on_matrix_cores
    assert [kernel["name"] for kernel in kernels if kernel["spills"]] == []
    assert built["launches"] <= launches
    assert built["arena_bytes"] <= arena_bytes


@pytest.mark.parametrize(("precision", "error"), [(None, 1e-4), ("fp16", 5e-3)])
def test_one_bundle_serves_every_length(runner, precision, error):
    runner.check(
        obtain("minilm.hub").path,
        *map(samples.sentence, (1, 37, 128)),
        dims={"batch_size": 1, "sequence_length": (1, 128)},
        precision=precision,
        relative_l2=error,
    )


def test_a_bundle_for_every_emulated_target_verifies_and_is_hardly_larger(tmp_path):
    assert set(AMD_TARGETS) <= {device.target for device in list_devices("emu")}
    model, one, every = obtain("minilm"), tmp_path / "one", tmp_path / "every"
    for bundle, targets in ((one, "gfx1151"), (every, ",".join(AMD_TARGETS))):
        succeed("build", model.path, "--target", targets, "--precision", "fp16", "-o", bundle)
    assert every.stat().st_size <= 1.1 * one.stat().st_size
    out = succeed("verify", every, "--model", model.path, "--inputs", model.inputs)
    assert out.endswith(f"Verified {len(AMD_TARGETS)} targets.\n")
    for target in json.loads(succeed("inspect", every, "--json"))["targets"].values():
        assert not any(kernel["spills"] for kernel in target["kernels"])
