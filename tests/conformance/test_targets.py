"""Every AMD target, through the commands that its users would run."""

import json

import numpy as np
import onnx
import pytest

from benchmarks import samples
from benchmarks.models import obtain
from gfxpack._options import OWN_PRECISION, PRECISIONS
from gfxpack._targets import expand
from support import rocm
from support.checks import ONE_PER_ISA
from support.command import gfxpack, succeed
from support.models import normal, parse_model

AMD = {target.name: target for target in expand("all")}
KINDS = [name for name in ONE_PER_ISA if name in AMD]
TOO_NEW_FOR_HIP = ("gfx950", "gfx1152", "gfx1153", "gfx1250")

# A text reader in small: plain, depthwise and pointwise convolutions, then attention over columns.
READER = """(float[1, 3, 16, width] image) => (float[1, columns, 96] letters) {
    stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, stem_filters)
    active = HardSwish(stem)
    spread = Conv <pads = [1, 1, 1, 1], group = 64> (active, depthwise_filters)
    mixed = Conv(spread, pointwise_filters)
    line = ReduceMean <keepdims = 0> (mixed, height)
    tokens = Transpose <perm = [0, 2, 1]> (line)
    normed = LayerNormalization(tokens, scale)
    q = MatMul(normed, projection)
    k = Transpose <perm = [0, 2, 1]> (q)
    scores = MatMul(q, k)
    shares = Softmax(scores)
    attended = MatMul(shares, q)
    letters = MatMul(attended, alphabet)
}"""


def save_reader(folder):
    shapes = {
        "stem_filters": (64, 3, 3, 3),
        "depthwise_filters": (64, 1, 3, 3),
        "pointwise_filters": (128, 64, 1, 1),
        "projection": (128, 64),
        "alphabet": (64, 96),
    }
    weights = {name: normal(*shape, scale=0.03) for name, shape in shapes.items()}
    model = parse_model(READER, scale=np.ones(128, "f"), height=[2], **weights)
    onnx.save(model, folder / "reader.onnx")
    (folder / "samples").mkdir()
    for seed in range(4):
        np.savez(folder / "samples" / f"{seed}.npz", image=normal(1, 3, 16, 90, seed=seed))
    return folder / "reader.onnx", folder / "samples"


def build_and_verify(model, inputs, target, bundle, *flags):
    """Returns the bundle's kernels."""
    built = gfxpack("build", model, "--target", target, "-o", bundle, *flags)
    assert built.status == 0, built.err
    succeed("verify", bundle, "--model", model, "--inputs", inputs, "--device", "emu")
    kernels = json.loads(succeed("inspect", bundle, "--json"))["targets"][target]["kernels"]
    assert not any(kernel["spills"] for kernel in kernels)
    return kernels


@pytest.mark.parametrize("name", AMD)
def test_the_selftest_passes(name):
    assert " 0 failed" in succeed("selftest", "--target", name, "--device", "emu")


@rocm.needs_rocm
@pytest.mark.parametrize("name", [name for name in AMD if name not in TOO_NEW_FOR_HIP])
def test_amds_own_libraries_load_and_pass_the_selftest(name, tmp_path):
    bundle = tmp_path / "selftest.gfxpack"
    succeed("selftest", "--target", name, "-o", bundle)
    assert " 0 failed" in rocm.succeed(name, *rocm.RUNTIME, "selftest", bundle, "--device", "hip")


@pytest.mark.parametrize("name", AMD)
def test_minilm_verifies_on_the_best_instruction(name, tmp_path):
    np.savez(tmp_path / "inputs.npz", **samples.sentence(32))
    flags = "--precision", "fp16", "--dim", "batch_size=1", "--dim", "sequence_length=32"
    model, inputs = obtain("minilm.hub").path, tmp_path / "inputs.npz"
    kernels = build_and_verify(model, inputs, name, tmp_path / "minilm.gfxpack", *flags)
    configs = (each["config"] for each in kernels if each["name"].startswith(("contract", "chain")))
    products = [x for config in configs for x in config.get("parts", [config]) if "k" in x]
    records = [each for each in AMD[name].matrix if each.operand_type == "float16"]
    best = {each.name for each in records if each.rate == records[0].rate}
    assert len(products) >= 24
    assert {each["instruction"] for each in products} <= best


@pytest.mark.parametrize("precision", [OWN_PRECISION, *PRECISIONS])
@pytest.mark.parametrize("name", KINDS)
def test_a_reader_verifies_in_every_precision(name, precision, tmp_path):
    model, pictures = save_reader(tmp_path)
    flags = "--precision", precision, "--dim", "width=16..96", "--calibration", pictures
    build_and_verify(model, pictures / "0.npz", name, tmp_path / "reader.gfxpack", *flags)
