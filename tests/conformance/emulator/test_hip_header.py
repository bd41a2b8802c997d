"""The emulator against AMD's own HIP header, which Triton's wheel carries."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

import gfxpack_runtime
from support.emulator import processors
from support.emulator_code import compile_source
from support.native import NATIVE, ROOT, zig

DOUBLING = "KERNEL(8) void kernel(u32 *words) { words[8 * block_x() + thread_id()] *= 2; }"


@pytest.fixture(scope="module")
def header_flags():
    include = Path(find_spec("triton").origin).parent / "backends" / "amd" / "include"
    return "-D__HIP_PLATFORM_AMD__", "-isystem", include


@pytest.mark.parametrize(
    ("processor", "name", "facts"),
    [
        ("gfx1151", "gfx1151", "32 65536 20 1024 1 1"),
        ("gfx950", "gfx950:sramecc+:xnack-", "64 163840 256 1024 0 1"),
    ],
)
def test_a_hip_program_runs(header_flags, tmp_path, processor, name, facts):
    client, code = tmp_path / "client", tmp_path / "kernel.hsaco"
    sources = Path(__file__).with_name("hip_client.c"), gfxpack_runtime.emulator_path()
    zig("cc", *header_flags, *sources, f"-Wl,-rpath,{NATIVE}", "-o", client)
    code.write_bytes(compile_source(processor, DOUBLING).code)
    printed = subprocess.check_output([client, str(processors().index(processor)), code], text=True)
    assert printed.splitlines() == [f"{name} {facts}", f"attributes {facts}", "sum 4032"]


def test_the_error_codes_are_hip_s(header_flags, tmp_path):
    ours = (ROOT / "csrc" / "emulator" / "support" / "status.h").read_text()
    codes = re.findall(r"^    (\w+) = (\d+),", ours, re.MULTILINE)
    assert len(codes) > 20
    lines = ["#include <hip/hip_runtime_api.h>"]
    for name, code in codes:
        theirs = name.title().replace("_", "")
        theirs = re.sub(r"^Capture(?!d)", "StreamCapture", theirs)
        theirs = "hipSuccess" if name == "SUCCESS" else f"hipError{theirs}"
        lines.append(f'_Static_assert({theirs} == {code}, "{name}");')
    (tmp_path / "codes.c").write_text("\n".join(lines))
    zig("cc", *header_flags, "-c", tmp_path / "codes.c", "-o", tmp_path / "codes.o")
