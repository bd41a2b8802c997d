import contextlib
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from gfxpack._building import builder
from gfxpack._bundle.storage import Storage
from gfxpack._cli.app import COMMANDS
from support.command import gfxpack, succeed
from support.models import normal, parse_model


def test_run_writes_the_models_outputs(built):
    files = ("--inputs", "in.npz", "--outputs", "out.npz")
    out = succeed("run", "model.gfxpack", "--device", "emu:gfx942", *files)
    assert out == "Ran on emu:gfx942.\n  y: float32[5, 48]\n"
    expected = np.maximum(normal(5, 32, seed=1) @ normal(32, 48), 0)
    np.testing.assert_allclose(np.load("out.npz")["y"], expected, atol=0.02)


def test_inspect_prints_the_promised_json(built):
    summary = json.loads(succeed("inspect", "model.gfxpack", "--json"))
    assert summary["format_version"] == 1
    assert summary["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["rows", 32]}]
    assert list(summary["targets"]) == ["gfx1151", "gfx942"]
    for target in summary["targets"].values():
        (kernel,) = target["kernels"]
        assert (target["launches"], kernel["nodes"]) == (1, ["project", "activate"])
        assert (kernel["matrix"], kernel["spills"], kernel["chosen_by"]) == (True, 0, "modelled")
        assert kernel["vgprs"] > 0
    provenance = summary["provenance"]
    assert provenance["model_sha256"] == hashlib.sha256(Path("model.onnx").read_bytes()).hexdigest()
    assert provenance["options"]["dims"] == {"rows": "1..40"}


def test_inspect_shows_names_as_plain_text():
    model = parse_model("(float[4] x) => (float[4] y) { y = Relu(x) }")
    model.graph.node[0].name = "[/bold] :smile: \x1b[2J"
    onnx.save(model, "m.onnx")
    succeed("build", "m.onnx", "--target", "Radeon 780M", "-o", "m.gfxpack")
    out = succeed("inspect", "m.gfxpack", "--kernels")
    assert "x: float32[4]" in out
    assert "gfx1103" in out
    assert r"[/bold] :smile: \x1b[2J" in out
    assert "\x1b" not in out


def test_a_build_repeats_whatever_the_paths_jobs_and_cache(built):
    Path("model.onnx").rename("renamed.onnx")
    again = ["build", "renamed.onnx", *built[2:-1], "again.gfxpack", "--jobs", "1", "--no-cache"]
    succeed(*again)
    assert Path("again.gfxpack").read_bytes() == Path("model.gfxpack").read_bytes()


def test_an_uncompressed_bundle_is_larger_and_right(built):
    compressed = Path("model.gfxpack").stat().st_size
    succeed(*built, "--compress", "none")
    assert Path("model.gfxpack").stat().st_size > compressed
    succeed("verify", "model.gfxpack", "--model", "model.onnx")


def test_targets_lists_features_and_resolves_products():
    rows = {line.split()[0]: line for line in succeed("targets").splitlines()}
    assert all(word in rows["gfx942"] for word in ("mfma", "fp8", "emulated", "MI300X"))
    assert all(word in rows["gfx1151"] for word in ("wmma", "fp16", "emulated"))
    assert "fp8" not in rows["gfx1151"]
    assert "builds only" in rows["sm_90"]
    chosen = json.loads(succeed("targets", "mi300x", "--json"))
    assert [(each["name"], each["wave_size"]) for each in chosen] == [("gfx942", 64)]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_the_cache_fills_and_clears(built, folder, monkeypatch):
    def kernels():
        return json.loads(succeed("cache", "--json"))["kernels"]

    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    succeed(*built, "--no-cache")
    assert kernels() == 0
    succeed(*built)
    assert kernels() >= 2
    assert succeed("cache", "clear").startswith(f"{folder / 'gfxpack'}: removed ")
    assert kernels() == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(built):
    reader, terminal = os.openpty()
    command = [sys.executable, "-m", "gfxpack", *built]
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        with os.fdopen(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert b"Compiling kernels" in shown


def test_an_interrupted_build_says_so(built, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(builder, "compile_entries", interrupt)
    assert gfxpack(*built) == (130, "", "error: interrupted.\n")


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_build_that_is_stopped_as_it_writes_leaves_nothing(built, folder, monkeypatch, stop):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(Storage, "stored_blobs", lambda _: signal.raise_signal(stop))
    assert gfxpack(*built, "--meta", "new=yes").status == 130
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_bug_gets_a_sentence_too(built, monkeypatch):
    monkeypatch.setattr(builder, "compile_entries", lambda *_: {}["key"])
    status, _, err = gfxpack(*built)
    assert status == 1
    assert re.match(r"error: gfxpack has a bug, at test_commands.py:\d+ \(KeyError", err)


@pytest.mark.parametrize("name", [command.__name__ for command in COMMANDS])
def test_each_command_has_help_with_an_example(name):
    assert f"gfxpack {name}" in succeed(name, "--help").partition("Example:")[2]


def test_help_loads_neither_numpy_nor_onnx():
    script = (
        "import sys, gfxpack._cli; gfxpack._cli.main(['--help']);"
        "sys.exit(sorted({'numpy', 'onnx'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
