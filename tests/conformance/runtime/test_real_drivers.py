"""Our declarations against the vendors' headers, which Triton's wheel has, and the real library."""

import contextlib
import ctypes
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.bundles import diamond
from support.native import CSRC

DRIVERS = CSRC / "runtime" / "drivers"


def compile_against(vendor, declarations):
    if not (triton := find_spec("triton")) or not shutil.which("c++"):
        pytest.skip("this needs triton and a C++ compiler")
    include = Path(triton.origin).parent / "backends" / vendor / "include"
    flags = [f"-I{declarations}", "-isystem", include]
    if vendor == "amd":
        # These three are pointers, which no static_assert can read.
        header = (include / "hip" / "hip_runtime_api.h").read_text()
        numbers = re.findall(r"#define (HIP_LAUNCH_PARAM_\w+) +\(\(void ?\*\) ?(\w+)\)", header)
        flags += ["-DWITH_HIP", "-D__HIP_PLATFORM_AMD__"]
        flags += [f"-DNUMBER_OF_{name}={number}" for name, number in numbers]
    source = Path(__file__).with_name("real_headers.cpp")
    command = ["c++", "-std=c++17", "-fsyntax-only", *flags, source]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_our_declarations_agree_with_the_header(vendor):
    ended = compile_against(vendor, DRIVERS)
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("int word, size_t count", "int word, int count"),
        ("float *milli", "double *milli"),
        ("1160", "396"),
    ],
)
def test_a_wrong_declaration_would_be_noticed(tmp_path, right, wrong):
    text = (DRIVERS / "calls.h").read_text()
    (tmp_path / "calls.h").write_text(text.replace(right, wrong))
    assert "static assertion failed" in compile_against("amd", tmp_path).stderr


def real_hip():
    for name in ("libamdhip64.so.7", "libamdhip64.so.6"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    return pytest.skip("libamdhip64 is not on the library path")


def test_the_real_library_has_every_call_and_explains_having_no_gpu(write):
    library = real_hip()
    calls = re.findall(r"CALL\(\w+, (hip\w+)", (DRIVERS / "calls.h").read_text())
    assert len(calls) > 25
    assert [call for call in calls if not hasattr(library, call)] == []

    if Path("/dev/kfd").exists():
        return
    command = [sys.executable, "-m", "gfxpack_runtime", "run", write(diamond("gfx1151"))]
    ended = subprocess.run([*command, "--device", "hip"], capture_output=True, text=True)
    assert ended.returncode == 1
    assert re.match(r"error: HIP finds no GPU \(error 100: .*--device emu", ended.stderr)
