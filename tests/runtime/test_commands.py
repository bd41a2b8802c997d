"""The `gfxpack-runtime` command, its summary of a bundle, and its .npz files."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from gfxpack._bundle import Dimension, Tensor
from gfxpack._ir.index import minimum, symbol
from gfxpack_runtime import Error
from gfxpack_runtime._bundle.summary import summarize
from gfxpack_runtime._cli import main
from gfxpack_runtime._npz import load_npz, save_npz
from support.bundles import RAMP, TABLE, copier


def test_run_reads_and_writes_npz_files(diamond_path, tmp_path, capsys):
    x = np.int32([3, 1, 4])
    np.savez(tmp_path / "in.npz", x=x)
    files = ["--inputs", str(tmp_path / "in.npz"), "--outputs", str(tmp_path / "out")]
    assert main(["run", str(diamond_path), "--device", "emu:gfx942", *files]) == 0
    assert "emu:gfx942" in capsys.readouterr().out
    with np.load(tmp_path / "out") as outputs:
        np.testing.assert_array_equal(outputs["y"], TABLE[x] + x + RAMP[:3])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--device", "tpu"], 2, "unknown device 'tpu'"),
        (["--device", "emu"], 1, "no value was given for input 'x'"),
        (["--inputs", "absent.npz"], 1, "cannot read 'absent.npz'"),
        (["--inputs", "model.gfxpack"], 1, "'model.gfxpack' is not a .npz file"),
        (["--device", "emu", "--entry", "other"], 1, "no entry point named 'other'"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(
    diamond_path, tmp_path, monkeypatch, capsys, arguments, status, message
):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "model.gfxpack", "--outputs", "out.npz", *arguments]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert list(tmp_path.iterdir()) == [diamond_path]


def test_inspect_counts_copies_as_launches_and_the_block_as_arena(diamond_path, capsys):
    assert main(["inspect", str(diamond_path), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["format_version"] == 1
    assert summary["provenance"] == {"model": "diamond"}
    assert summary["inputs"] == [{"name": "x", "dtype": "int32", "shape": ["length"]}]
    assert summary["dimensions"] == [{"name": "length", "low": 0, "high": 1000}]
    assert list(summary["targets"]) == ["gfx1151", "gfx942", "sm_90"]
    target = summary["targets"]["gfx942"]
    assert (target["launches"], target["arena_bytes"], target["weight_bytes"]) == (4, 8200, 4040)
    assert target["kernels"][1] == {
        "name": "add",
        "nodes": ["shift"],
        "program": 0,
        "stream": 0,
        "grid": [16, 1, 1],
        "threads": 64,
        "flops": 1000,
        "bytes_moved": 0,
        "matrix": False,
        "spills": 0,
    }


def test_inspect_prints_a_table(diamond_path, capsys):
    assert main(["inspect", str(diamond_path)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["input", "'x':", "int32[length]"] in rows
    assert ["gfx942", "4", "8,200", "4,040"] in [row[:4] for row in rows]


def test_derived_sizes_are_spelt_out(write):
    side = symbol("side", 4, 64)
    shape = (side, 2 * side - 1, (side + 1) // 2, minimum(side, 8))
    bundle = copier("gfx1151", Tensor("x", "int8", shape), dimensions=(Dimension("side", 4, 64),))
    spelt = summarize(write(bundle))["outputs"][0]["shape"]
    assert spelt == ["side", "2 * side - 1", "(side + 1) // 2", "min(side, 8)"]


def test_npz_files_keep_any_names(tmp_path):
    names = ["file", "allow_pickle", "x", "x.npy", "/a/../b:0", "é\n", ""]
    save_npz(tmp_path / "a.npz", {name: np.array(index) for index, name in enumerate(names)})
    assert load_npz(tmp_path / "a.npz") == {name: index for index, name in enumerate(names)}


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_npz_files_hold_small_floats_as_raw_bytes(tmp_path, dtype):
    save_npz(tmp_path / "a.npz", {"x": np.array([1.5, -2], dtype)})
    assert load_npz(tmp_path / "a.npz")["x"].view(dtype).tolist() == [1.5, -2]


def test_pickled_objects_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}]))
    with pytest.raises(Error, match=r"not a \.npz file of arrays"):
        load_npz(tmp_path / "a.npz")


def test_importing_the_runtime_imports_nothing_slow():
    code = "import sys, gfxpack_runtime; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gfxpack_runtime" in imported
    assert not {"gfxpack", "onnx", "pycparser", "cffi", "msgpack", "zstandard"} & set(imported)
