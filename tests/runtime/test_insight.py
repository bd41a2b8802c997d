"""`perf`, traces, profiler ranges and `doctor`."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gfxpack._bundle import Bundle, Result, write_bundle
from gfxpack_runtime import Error
from gfxpack_runtime._cli import main
from gfxpack_runtime._tools import perf
from gfxpack_runtime._tools.doctor import diagnose
from gfxpack_runtime._tools.trace import trace_run
from support.bundles import (
    LENGTH,
    add,
    appender,
    arena,
    diamond_inputs,
    entry,
    given,
    program,
    result,
)
from support.native import TEST_SOURCES, MockDriver, compile_c, mock_library

NAN = np.float32(np.nan).view(np.int32)


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr(perf, "MAX_RUNS", 4)


def measure(path, **options):
    return perf.measure(path, "hip", driver_library=mock_library(), **options)


def doubler(blocks):
    launch = add(given(0), given(0), result(0), flops=8000, bytes_moved=2000, nodes=("twice",))
    made = program("gfx1151", replace(launch, grid=(blocks, 1, 1)))
    peaks = {"peak_flops": 4e6, "peak_bytes": 2e5}
    made = replace(made, kernels=(replace(made.kernels[0], info=peaks),))
    return Bundle((entry({"gfx1151": (made,)}),))


def test_perf_gives_percentiles_and_each_kernels_share(mock, diamond_path):
    report = measure(diamond_path, inputs=diamond_inputs(128))
    figures = json.loads(report.as_json())
    assert figures["device_ms"] == {"p50": 7, "p90": 7, "p99": 7}
    assert 0 < figures["call_ms"]["p50"] <= figures["call_ms"]["p99"]
    rows = [(x["name"], x["launches"], x["ms"], x["share"]) for x in figures["kernels"]]
    assert rows == [("add", 2, 4, 4 / 7), ("look_up", 1, 2, 2 / 7), ("copy", 1, 1, 1 / 7)]
    assert ["add", "2", "2000.0", "57.1%"] in [x.split()[:4] for x in report.as_text().splitlines()]


def test_one_kernel_is_timed_on_rotating_buffers_against_the_roofline(mock, write):
    (row,) = measure(write(doubler(20)), kernel="twice").figures["kernels"]
    assert (row["flops_per_second"], row["bytes_per_second"]) == (4e5, 1e5)
    assert (row["roofline"], row["bound"]) == (0.5, "memory")
    assert mock.filled_words > 5 * (64 << 20)
    with pytest.raises(Error, match=r"no kernel or node named 'twine' \(is it 'twice'\?\)"):
        measure(write(doubler(20)), kernel="twine")


def test_two_bundles_are_timed_in_turn(mock, write, tmp_path):
    write_bundle(tmp_path / "old", doubler(80))
    report = measure(write(doubler(20)), against=tmp_path / "old")
    assert "20 ms against 80 ms" in report.as_text()
    assert report.figures["against"]["ratio"] == 0.25


def test_perf_makes_up_inputs_that_fit_a_fresh_state_and_owns_up_to_emulating(write, capsys):
    assert main(["perf", str(write(appender("gfx942"))), "--device", "emu"]) == 0
    assert "say nothing of a GPU's speed" in capsys.readouterr().out


def test_a_trace_names_the_first_step_that_gave_a_nan(write, tmp_path, capsys):
    # Half of a NaN's bits is a number, and the kernel's integer sum makes the NaN.
    floats = (Result(3, "float32", (LENGTH,)),)
    steps = [
        replace(add(*pointers, nodes=(node,), stream=0), results=floats)
        for node, pointers in {
            "fine": (given(1), given(1), arena(0)),
            '"</script>': (given(0), given(0), arena(4096)),
            "later": (arena(0), arena(4096), result(0)),
        }.items()
    ]
    programs = {"gfx1151": (program("gfx1151", *steps, arena_bytes=8192),)}
    path = write(Bundle((entry(programs, inputs=("x", "zero")),)))
    np.savez(tmp_path / "in.npz", x=np.int32([NAN // 2, 0]), zero=np.int32([0, 0]))
    files = ["--inputs", str(tmp_path / "in.npz"), "--trace", str(tmp_path / "trace.json")]
    assert main(["run", str(path), "--device", "emu", *files]) == 0
    assert """first NaN comes from kernel 'add' (from '"</script>')""" in capsys.readouterr().out
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    assert [event["args"]["results"][0]["nans"] for event in slices] == [0, 1, 1]
    assert slices[1]["ts"] == slices[0]["dur"]


def test_a_run_that_fails_leaves_the_trace_so_far(mock, write, tmp_path):
    inputs = {"x": [10], "mask": [True]}
    with mock.load(write(appender("gfx1151"))) as model, pytest.raises(Error, match="index 10"):
        trace_run(model, inputs, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["append"]


def test_runs_and_traced_steps_are_marked_when_roctx_is_there(diamond_path, tmp_path):
    compile_c("-shared", "-fPIC", TEST_SOURCES / "mock_roctx.c", "-o", tmp_path / "libroctx64.so.4")
    np.savez(tmp_path / "in.npz", **diamond_inputs(3))
    command = [sys.executable, "-m", "gfxpack_runtime", "run", diamond_path, "--device", "emu"]
    command += ["--inputs", tmp_path / "in.npz", "--trace", tmp_path / "trace.json"]
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    marks = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert marks == "(main(look_up)(add)(add)(copy))"


def advice(dev, library, **environment):
    return "\n".join(diagnose(library, dev=dev, environment=environment).lines)


def test_the_doctor_lists_gpus(mock, tmp_path, capsys):
    assert main(["doctor", "--library", str(mock_library())]) == 0
    assert "GPU hip:0: gfx1151, Mock GPU" in capsys.readouterr().out
    assert "unset it" in advice(tmp_path, mock_library(), HSA_OVERRIDE_GFX_VERSION="11.0.0")


def test_the_doctor_says_what_to_do_about_having_none(tmp_path, monkeypatch):
    text = advice(tmp_path, tmp_path / "absent.so")
    assert "HIP library: none" in text
    assert "Install the HIP runtime" in text
    assert "load the amdgpu kernel driver" in text

    MockDriver.with_gpus()
    (tmp_path / "kfd").touch()
    monkeypatch.setattr(os, "access", lambda *_: False)
    text = advice(tmp_path, mock_library(), HIP_VISIBLE_DEVICES="")
    assert "Install the HIP runtime" not in text
    for part in ("HIP finds no GPU", "usermod -aG", "HIP_VISIBLE_DEVICES is ''", "or set HSA_OVER"):
        assert part in text
