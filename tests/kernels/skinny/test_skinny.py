"""Products of a few rows with large weights."""

import numpy as np
import pytest

import gfxpack_runtime
from benchmarks.checkpoints import SMALL
from gfxpack._driver import fusing
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import apply, constant
from gfxpack._kernels import rank
from gfxpack._kernels.skinny import cost
from gfxpack._kernels.skinny.config import SkinnyConfig
from gfxpack._targets import resolve
from gfxpack_runtime._shared import BundleFile
from support import decoders, nibbles
from support.gguf_models import planes
from support.graphs import calls, f16, f32, graph, sample, weights

BATCH = ix.symbol("batch", 1, 16)


@pytest.fixture
def gpu(executor):
    if not any(x.cooperative for x in executor.target.matrix_for("float16")):
        pytest.skip("this target has no matrix cores")
    return executor


def times(x, columns, seed=0):
    return ops.matmul(x, weights(x.shape[-1], columns, seed=seed) * x.shape[-1] ** -0.5)


def kinds(program):
    return [kernel.symbol.partition("_")[0] for kernel in program.kernels]


@pytest.mark.parametrize(
    ("columns", "total_k", "fields"),
    [
        (256, 1024, {"n": 16, "waves": 2, "unroll": 4}),
        (70, 1888, {"n": 32, "waves": 4, "unroll": 4}),  # Spare columns, and loads past K.
        (48, 3936, {"n": 16, "waves": 2, "unroll": 4}),  # A loop, whose last step is not full.
    ],
)
def test_whole_numbers_come_out_exact(gpu, choose, columns, total_k, fields):
    choose(**fields)
    random, groups = np.random.default_rng(0), (columns, total_k // 32)
    values, zeros = random.integers(0, 16, (columns, total_k)), random.integers(0, 16, groups)
    scales = random.integers(1, 4, groups)
    rows = nibbles.grouped(values, 32, zero=nibbles.nibbles(zeros), scale=np.float16(scales))
    subject = graph(lambda x: nibbles.times(x.cast(dtypes.f32), rows), f16[BATCH, total_k])
    assert kinds(gpu.build(subject, precision="fp16")) == ["skinny"]
    exact = (values - zeros.repeat(32, 1)) * scales.repeat(32, 1)
    for batch in (1, 9, 16):
        x = random.integers(-3, 4, (batch, total_k))
        (result,) = gpu.run({"x0": np.float16(x)}).values()
        np.testing.assert_array_equal(result, x @ exact.T)


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("fp16", 2e-3), ("bf16", 1e-2), ("int8", 2e-2), ("int4", 0.2), ("mxfp4", 0.2)],
)
def test_a_gate_and_a_residual_share_the_kernel(gpu, choose, precision, tolerance):
    def gated(x, y):
        return apply("sigmoid", times(x, 72)) * times(x, 72, seed=1) + y

    choose(n=16, waves=2, unroll=4)
    subject = graph(gated, f32[5, 1024], f32[5, 72])
    assert kinds(gpu.check(subject, precision=precision, relative_l2=tolerance)) == ["skinny"]


@pytest.mark.parametrize("kind", ["Q3_K", "Q4_K", "Q6_K"])
def test_the_planes_of_gguf_blocks_are_streamed_too(gpu, choose, kind):
    choose(n=16, waves=2, unroll=8)
    rows = planes(kind, 64, 2048)
    subject = graph(lambda x: nibbles.times(x.cast(dtypes.f32), rows), f16[3, 2048])
    assert kinds(gpu.check(subject, precision="fp16")) == ["skinny"]


def test_each_group_has_weights_of_its_own(gpu, choose):
    choose(n=32, waves=4, unroll=4)
    subject = graph(
        lambda x, y: ops.matmul(x, y.transpose((0, 2, 1))), f16[3, BATCH, 512], f16[3, 96, 512]
    )
    assert kinds(gpu.check(subject, sample(subject, batch=7))) == ["skinny"]


def test_an_infinite_weight_at_the_end_of_k_is_multiplied_once(gpu, choose):
    choose(n=16, waves=2, unroll=4)
    matrix = np.float16(np.random.default_rng(0).normal(size=(976, 144)))
    matrix[-1, 0] = np.inf
    gpu.build(graph(lambda x: ops.matmul(x, constant(matrix)), f16[2, 976]))
    (result,) = gpu.run({"x0": np.ones((2, 976), np.float16)}).values()
    np.testing.assert_allclose(result[1], np.float32(matrix).sum(0), 2e-3, 1e-3)


def test_its_epilogue_rotates_keys_and_appends_them_to_each_sequence(gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(cost, "_MARGIN", 0)  # The kernel then wins wherever it is offered.
    monkeypatch.setattr(fusing, "choose_merges", lambda *_: ())
    sizes = {"hidden_size": 512, "num_attention_heads": 8, "num_hidden_layers": 1}
    config = SMALL["qwen2"] | sizes
    options = {"context": 8, "chunk": 1, "sequences": 3, "jobs": 1, "cache": False}
    bundle = decoders.build(tmp_path, config, gpu.target.name, precision="fp16", **options)
    ids = np.stack([decoders.token_ids(2, seed=n) for n in range(2)])
    with gfxpack_runtime.load(bundle, gpu.device) as model:
        for n in range(2):
            places = {"slots": np.int32([2, 0]), "positions": np.int32([n, n])}
            logits = model.run({"input_ids": ids[:, n : n + 1], **places})["logits"]
    expected = np.stack([decoders.reference_logits(config, x)[-1:] for x in ids])
    assert decoders.relative_error(logits, expected) < 5e-3
    assert b"skinny_1x3x768x512" in BundleFile(bundle).packed_manifest


@pytest.mark.parametrize("target", ["gfx1201", "gfx942", "sm_90"])
@pytest.mark.parametrize(("rows", "is_skinny"), [(2, True), (BATCH, True), (17, False)])
def test_the_cost_model_streams_4_bit_weights_past_a_few_rows(target, rows, is_skinny):
    matrix = nibbles.seeded(2048, 1024, 32, ["scale"])
    subject = graph(lambda x: nibbles.times(x.cast(dtypes.f32), matrix), f16[rows, 1024])
    (call,) = calls(subject, precision="fp16")
    assert isinstance(rank(call.group, resolve(target), 1)[0].config, SkinnyConfig) == is_skinny
