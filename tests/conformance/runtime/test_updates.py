"""What an update of ResNet-50 costs to ship."""

import onnx
import pytest
from onnx import numpy_helper

from benchmarks.models import obtain
from gfxpack_runtime._bundle.patch import apply_patch
from gfxpack_runtime._bundle.summary import summarize
from support.command import succeed


def build(model, targets, output):
    succeed("build", model, "--target", targets, "--precision", "fp16", "-o", output)
    return output


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return build(obtain("resnet50").path, "gfx1151", tmp_path_factory.mktemp("old") / "old")


def patch_bytes(old, new):
    patch, rebuilt = new.with_name("patch"), new.with_name("rebuilt")
    succeed("diff", old, new, "-o", patch)
    apply_patch(old, patch, rebuilt)
    assert rebuilt.read_bytes() == new.read_bytes()
    print(f"{patch.stat().st_size:,} bytes of patch for a bundle of {new.stat().st_size:,}")
    return patch.stat().st_size


def test_a_new_last_layer_costs_its_own_bytes(old, tmp_path):
    model, halves = onnx.load(obtain("resnet50").path), 0
    last = [node for node in model.graph.node if node.op_type in ("Gemm", "MatMul")][-1]
    for weight in (each for each in model.graph.initializer if each.name in last.input):
        values = numpy_helper.to_array(weight)
        weight.CopyFrom(numpy_helper.from_array(0.9 * values[::-1], weight.name))
        halves += values.size
    onnx.save(model, tmp_path / "new.onnx")
    new = build(tmp_path / "new.onnx", "gfx1151", tmp_path / "new")
    assert halves < patch_bytes(old, new) <= 2 * halves + 100_000


def test_an_added_target_costs_its_code(old, tmp_path):
    new = build(obtain("resnet50").path, "gfx1151,gfx942", tmp_path / "new")
    assert patch_bytes(old, new) <= summarize(new)["targets"]["gfx942"]["code_bytes"] + 20_000
