"""A CPU's other implementations of convolutions: from a padded copy, and Winograd's."""

import numpy as np
import onnx
import pytest

import gfxpack_runtime
from gfxpack._autotune import choice, rank_implementations
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.interpreter import interpret
from gfxpack._kernels import Candidate
from gfxpack._kernels.cpu.config import CpuGemmConfig
from gfxpack._lowering.channels_last import channels_last
from gfxpack._lowering.winograd import winograd
from gfxpack._targets import resolve
from gfxpack_runtime._shared import read_manifest
from support.command import succeed
from support.graphs import calls, f32, graph, relu, sample, weights
from support.models import normal, parse_model
from support.networks import conv

HEIGHT, WIDTH = ix.symbol("height", 3, 12), ix.symbol("width", 3, 14)


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [((2, 3, 13, 18), 7, 2), ((1, 3, HEIGHT, 9), 3, 1), ((1, 24, 6, WIDTH), 3, 1)],
)
def test_a_copy_with_the_channels_last(cpu, monkeypatch, shape, size, stride):
    monkeypatch.setattr(choice, "implementations", lambda *x: list(channels_last(*x)))
    subject = graph(lambda x: relu(conv(x, 20, size, stride)), f32[shape])
    samples = (sample(subject, height=n, width=n) for n in (3, 12))
    assert len(cpu.check(subject, *samples).steps) == 2


@pytest.mark.parametrize("fill", [0.0, 2.0])
def test_the_copy_drops_padding_at_the_end_of_k_only_if_it_is_zero(cpu, monkeypatch, fill):
    monkeypatch.setattr(choice, "implementations", lambda *x: list(channels_last(*x)))

    def layer(x):
        windows = ops.reindex(x, (50 * 32, 10), lambda at: (at[0] // 32 + at[1], at[0] % 32))
        return ops.matmul(ops.pad(windows, [(0, 0), (0, 6)], fill), weights(16, 8))

    assert len(cpu.check(graph(layer, f32[60, 32])).steps) == 2


def test_the_copy_checks_what_fp16_cannot_hold(cpu):
    subject = graph(lambda x: conv(x, 32, 3), f32[1, 3, 40, 40])
    assert len(cpu.check(subject, precision="fp16").steps) == 2
    with pytest.raises(gfxpack_runtime.Error, match="passed 65504"):
        cpu.run({"x0": np.full((1, 3, 40, 40), 1e5, np.float32)})


def test_winograd_at_any_size(x86, monkeypatch):
    monkeypatch.setattr(choice, "implementations", lambda *x: list(winograd(*x)))
    monkeypatch.setattr(choice, "rank", lambda *_: [Candidate(CpuGemmConfig(6, 16, 48), 1e-6, 1)])

    def layer(x):
        filters, pads = weights(40, 32, 3, 3), [(0, 2), (1, 1)]
        return ops.conv(x.transpose((0, 3, 1, 2)), filters, (1, 1), (1, 1), pads)

    subject = graph(layer, f32[2, HEIGHT, WIDTH, 32])
    samples = [sample(subject, height=y, width=x) for y, x in ((3, 3), (12, 14), (5, 9))]
    x86.check(subject, *samples, relative_l2=1e-6)
    samples[2]["x0"][0, [0, 4], [3, 8], 1] = np.nan
    actual, expected = x86.run(samples[2])["y0"], interpret(subject, samples[2])["y0"]
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 64, 56, 56), "winograd"), ((1, 3, 224, 224), "channels_last"), ((1, 512, 3, 3), "plain")],
)
def test_the_cost_model_chooses(shape, expected):
    def layer(x):
        return conv(x if shape[1] == 3 else x.transpose((0, 3, 1, 2)), 64, 3)

    (call,) = calls(graph(layer, f32[shape if shape[1] == 3 else (1, *shape[2:], shape[1])]))
    assert rank_implementations(call.group, resolve("cpu"))[0].implementation.name == expected


def test_winograd_passes_verify_with_the_filters_that_other_targets_have(cpu, tmp_path):
    text = """(float[2, 64, 32, 32] x) => (float[2, 64, 32, 32] y) {
        y = Conv<pads = [1, 1, 1, 1]>(x, w)
    }"""
    model, bundle = tmp_path / "m.onnx", tmp_path / "m.gfxpack"
    onnx.save(parse_model(text, w=normal(64, 64, 3, 3)), model)
    succeed("build", model, "-t", cpu.target.name, "-o", bundle)
    manifest = read_manifest(bundle)
    program = manifest["entries"][0]["programs"][0]
    (filters,) = program["constants"]
    stored = sum(manifest["blobs"][n]["bytes"] for n in manifest["buffers"][filters])
    assert (program["recipe"]["winograd"], stored) == ([0], 64 * 64 * 9 * 4)
    assert "Kernels against the interpreter: ok" in succeed("verify", bundle, "--model", model)
