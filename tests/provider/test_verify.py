"""`gfxpack verify` of a bundle that ONNX Runtime runs."""

import shutil

import numpy as np
import onnx
import pytest

from gfxpack_runtime._core.devices import list_devices
from support.command import gfxpack, succeed
from support.models import normal
from support.provider import build, mixed_model

TEXT = """(float[n, 4] x) => (float[m, 4] y) {{
    a = Concat<axis = 0>(x, x)
    {}
    c = MatMul(b, w)
    first, second = Split<num_outputs = 2>(c)
    y = Sum(first, second, x)
}}"""
LEFT = "com.microsoft.MurmurHash3"


def model(middle, seed=0):
    return mixed_model(TEXT.format(middle), w=normal(4, 4, seed=seed))


def hashing(seed=0):
    """Its middle node is one that only ONNX Runtime has."""
    return model(f"h = {LEFT}<seed = 1, positive = 0>(a)\n g = Cast<to = 1>(h)\n b = Sign(g)", seed)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(folder, hashing(), "--dim", "n=1..8", target="cpu,gfx1151")
    return folder


def verify(folder, *flags, file="m.gfxpack"):
    return gfxpack("verify", folder / file, "--model", folder / "m.onnx", *flags)


@pytest.mark.parametrize("file", ["m.gfxpack", "m.ctx.onnx"])
def test_each_partition_is_tested_and_then_the_whole(built, file):
    status, out, err = verify(built, file=file)
    assert (status, err) == (0, "")
    targets = 1 + len(list_devices("cpu"))  # A processor with AVX-512 runs two.
    assert out.count("Kernels against the interpreter: ok") == 2 * targets
    assert out.partition("through ONNX Runtime")[2].count(" ok") == 3 * targets


def test_a_model_of_one_partition_is_run_through_the_provider(tmp_path):
    build(tmp_path, model("b = Neg(a)"), "--dim", "n=1..8")
    assert "through ONNX Runtime" in verify(tmp_path, "--embed").out
    assert verify(tmp_path).status == 0
    shutil.copy(tmp_path / "m.ctx.onnx", old := tmp_path / "old.onnx")
    build(tmp_path, model("b = Neg(a)", seed=1), "--dim", "n=1..8")
    assert "is not the bundle" in verify(tmp_path, "--ep-context", old).err


def test_a_change_to_a_node_that_stayed_fails(built, tmp_path):
    folder = shutil.copytree(built, tmp_path / "copy")
    wrapper = onnx.load(folder / "m.ctx.onnx")
    wrapper.graph.node[1].attribute[0].i += 1
    onnx.save(wrapper, folder / "m.ctx.onnx")
    np.savez(folder / "in.npz", x=normal(3, 4))
    outcome = verify(folder, "--inputs", folder / "in.npz", "--junit", folder / "r.xml")
    assert outcome.status
    assert "verification failed" in outcome.err
    assert "<failure" in (folder / "r.xml").read_text()


def test_another_model_is_refused_and_a_missing_file_is_noted(built, tmp_path):
    folder = shutil.copytree(built, tmp_path / "copy")
    (folder / "m.ctx.onnx").unlink()
    assert "--ep-context FILE" in verify(folder, "--skip", "gfx1151").out
    onnx.save(hashing(seed=1), folder / "m.onnx")
    assert "was not built from" in verify(folder).err


def test_a_projects_error_budget_covers_the_whole(tmp_path):
    onnx.save(hashing(), tmp_path / "m.onnx")
    (project := tmp_path / "gfxpack.toml").write_text(
        'targets = "cpu"\nep_context = "dist/{model}.onnx"\nbudget = { error = 1e-4 }\n'
        '[models.m]\nfile = "m.onnx"\ndims = { n = 2 }\n'
    )
    assert "error: " in succeed("build", "--project", project)
    assert sorted(x.name for x in (tmp_path / "dist").iterdir()) == ["m-fp32.gfxpack", "m.onnx"]
