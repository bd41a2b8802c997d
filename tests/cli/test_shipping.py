"""A bundle's way from CI to a device, through both programs."""

import json
import re
from pathlib import Path

import onnx
import pytest

import gfxpack_runtime
from gfxpack_runtime._cli import main as on_device
from support.command import gfxpack, succeed
from support.models import parse_model


def targets(bundle):
    return list(json.loads(succeed("inspect", bundle, "--json"))["targets"])


def test_strip_and_merge_undo_each_other(built):
    succeed("strip", "model.gfxpack", "--target", "Strix Halo", "-o", "a")
    succeed("strip", "model.gfxpack", "--target", "gfx942", "-o", "b")
    assert (targets("a"), targets("b")) == (["gfx1151"], ["gfx942"])
    succeed("merge", "a", "b", "-o", "both")
    assert Path("both").read_bytes() == Path("model.gfxpack").read_bytes()
    assert "no program for gfx1201" in gfxpack("strip", "a", "-t", "gfx1201", "-o", "c").err


def test_embed_sign_patch_and_check(built):
    Path("old").write_bytes(Path("model.gfxpack").read_bytes())
    assert "Stored 3 samples" in succeed(
        "verify", "model.gfxpack", "--model", "model.onnx", "--embed"
    )
    succeed("keygen", "private.pem", "public.pem")
    succeed("sign", "model.gfxpack", "--key", "private.pem")
    succeed("diff", "old", "model.gfxpack", "-o", "update")
    assert on_device(["patch", "old", "update", "-o", "new"]) == 0
    assert on_device(["check", "new", "--device", "emu", "--trusted-key", "public.pem"]) == 0
    with pytest.raises(gfxpack_runtime.Error, match="sign"):
        gfxpack_runtime.load("old", "emu", trusted_keys=["public.pem"])


def test_a_failed_verification_embeds_nothing(built):
    before = Path("model.gfxpack").read_bytes()
    command = ("verify", "model.gfxpack", "--model", "model.onnx", "--embed", "--rtol", "1e-9")
    assert gfxpack(*command).status == 1
    assert Path("model.gfxpack").read_bytes() == before


def test_merged_targets_are_each_held_to_their_own_precision(built):
    verify = ("--model", "model.onnx", "--embed")
    succeed("build", "model.onnx", "--dim", "rows=1..40", "--target", "gfx1201", "-o", "exact")
    succeed("verify", "exact", *verify)
    merged = gfxpack("merge", "exact", "model.gfxpack", "-o", "both")
    assert (merged.status, "no samples are kept" in merged.err) == (0, True)
    out = succeed("verify", "both", *verify)
    assert re.findall(r"at most (.*)", out) == ["0.0001, on gfx1201", "0.01, on gfx1151, gfx942"]
    assert on_device(["check", "both", "--device", "emu:gfx942"]) == 0
    assert re.search(r"gfx942 options .*precision fp16", succeed("inspect", "both"))


def test_stripping_a_merged_bundle_gives_back_its_part(built):
    succeed("build", "model.onnx", "--dim", "rows=1..40", "--target", "gfx1201", "-o", "exact")
    succeed("merge", "exact", "model.gfxpack", "-o", "both")
    for names, part in (("gfx1201", "exact"), ("gfx1151,gfx942", "model.gfxpack")):
        succeed("strip", "both", "--target", names, "-o", "part")
        assert Path("part").read_bytes() == Path(part).read_bytes()


def test_bundles_with_different_constants_are_not_merged():
    model = parse_model("(float[4] x, float k) => (float[4] y) { y = Mul(x, k) }")
    onnx.save(model, "m.onnx")
    for target, constant in (("gfx942", "k=2"), ("gfx1151", "k=3")):
        succeed("build", "m.onnx", "--target", target, "--constant", constant, "-o", target)
    assert "different constants" in gfxpack("merge", "gfx942", "gfx1151", "-o", "both").err
