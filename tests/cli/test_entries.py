"""Entry points, variants and state, from the build's flags through to `verify`."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from gfxpack_runtime._bundle.manifest import read_manifest
from gfxpack_runtime._cli import main as on_device
from support.command import gfxpack, succeed
from support.models import normal, parse_model

WEIGHT = normal(64, 512)
BUILD = ("build", "--target", "gfx1151", "-o", "m.gfxpack")


def save(name, text, **weights):
    onnx.save(parse_model(text, **weights), name)


def target():
    return json.loads(succeed("inspect", "m.gfxpack", "--json"))["targets"]["gfx1151"]


@pytest.fixture
def two_models():
    save("a.onnx", "(float[n, 64] x) => (float[n, 512] y) { y = MatMul(x, w) }", w=WEIGHT)
    text = "(float[m, 64] z) => (float[m, 512] u) { t = MatMul(z, w) u = Relu(t) }"
    save("b.onnx", text, w=WEIGHT)
    return "first=a.onnx", "second=b.onnx", "--dim", "n=16..20", "--dim", "m=32"


def test_entry_points_take_their_own_dimensions_and_share_weights(two_models):
    succeed(*BUILD, *two_models)
    assert Path("m.gfxpack").stat().st_size < 1.5 * WEIGHT.nbytes
    out = succeed("verify", "m.gfxpack", "--model", "first=a.onnx", "--model", "second=b.onnx")
    assert re.findall(r"Entry point: (\w+)", out) == ["first", "second"]
    out = succeed("verify", "m.gfxpack", "--model", "b.onnx")
    assert "Entry point: second" in out
    assert "no model was given for first" in out
    np.savez("in.npz", z=normal(32, 64))
    out = succeed("run", "m.gfxpack", "--device", "emu", "--entry", "second", "--inputs", "in.npz")
    assert "u: float32[32, 512]" in out


def test_entry_points_that_are_verified_one_by_one_all_keep_their_samples(two_models):
    succeed(*BUILD, *two_models)
    for model in ("first=a.onnx", "second=b.onnx", "first=a.onnx"):
        succeed("verify", "m.gfxpack", "--model", model, "--embed")
    samples = read_manifest("m.gfxpack")["samples"]
    assert [sample["entry"] for sample in samples] == ["second", "first", "first", "first"]
    assert on_device(["check", "m.gfxpack", "--device", "emu"]) == 0


def test_a_dimension_that_no_entry_point_has_is_refused(two_models):
    status, _, err = gfxpack(*BUILD, *two_models, "--dim", "k=1")
    assert (status, "entry point 'first'" in err, "'k'" in err) == (2, True, True)


def test_verify_reaches_every_variant():
    save("m.onnx", "(float[b, n] x) => (float[b, n] y) { y = Softmax(x) }")
    succeed(*BUILD, "m.onnx", "--dim", "b=1,1..4", "--dim", "n=8,1..40")
    assert len(target()["programs"]) == 4
    points = re.findall(r"b=(\d+) n=(\d+)", succeed("verify", "m.gfxpack", "--model", "m.onnx"))
    assert {(b == "1", n == "8") for b, n in points} == {(x, y) for x in (0, 1) for y in (0, 1)}


@pytest.fixture
def appender():
    text = """(float[new, 8] x, float[past, 8] past_0) => (float[1, 8] y, float[?, 8] present_0) {
        present_0 = Concat<axis = 0>(past_0, x)
        y = ReduceSum(present_0, axes)
    }"""
    save("m.onnx", text, axes=np.array([0]))
    return *BUILD, "m.onnx", "--dim", "new=1..7", "--dim", "past=0..16", "--state"


def test_verify_carries_state_from_run_to_run(appender):
    succeed(*appender, "past_*=present_*")
    assert "state" in succeed("inspect", "m.gfxpack")
    out = succeed("verify", "m.gfxpack", "--model", "m.onnx")
    assert re.findall(r"run \d new=(\d) past=(\d)", out) == [("3", "0"), ("1", "3"), ("1", "4")]
    np.savez("in.npz", x=normal(5, 8))
    succeed("verify", "m.gfxpack", "--model", "m.onnx", "--inputs", "in.npz")


def test_a_state_pattern_that_matches_nothing_is_refused(appender):
    status, _, err = gfxpack(*appender, "old_*=present_*")
    assert (status, "matches no input" in err) == (2, True)


def test_embedded_samples_carry_state_too(appender):
    succeed(*appender, "past_*=present_*")
    succeed("verify", "m.gfxpack", "--model", "m.onnx", "--embed")
    assert on_device(["check", "m.gfxpack", "--device", "emu"]) == 0
