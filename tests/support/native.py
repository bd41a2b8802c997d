"""Compiling C for tests, and the mock driver."""

import atexit
import ctypes
import functools
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gfxpack_runtime

ROOT = Path(__file__).resolve().parents[2]
CSRC = ROOT / "csrc"
INCLUDES = (f"-I{CSRC}", f"-I{CSRC / 'include'}")
TEST_SOURCES = ROOT / "tests" / "runtime" / "native"
NATIVE = Path(gfxpack_runtime.emulator_path()).parent
BUILDER = runpy.run_path(str(ROOT / "runtime" / "build_native.py"))
CORE_SOURCES = BUILDER["LIBRARIES"]["core"].sources()


def zig(*arguments):
    result = subprocess.run(
        [sys.executable, "-m", "ziglang", *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def compile_c(*arguments, platform=None):
    """The core's own target and optimisation level share its cached start-up code."""
    target = (platform or BUILDER["host_platform"]()).zig_target
    zig("cc", "-target", target, "-mcpu=baseline", "-std=c11", "-O2", "-s", *arguments)


def check_declarations(source, ours, theirs, folder, right="", wrong=""):
    """Compile C++ that compares our headers, with `wrong` in place of `right`, with a library's."""
    for header in ours:
        (folder / header.name).write_text(header.read_text().replace(right, wrong))
    command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{folder}", "-isystem", theirs]
    return subprocess.run([*command, source], capture_output=True, text=True)


@functools.cache
def mock_library():
    folder = tempfile.mkdtemp(prefix="gfxpack-mock-")
    atexit.register(shutil.rmtree, folder)
    library = Path(folder, "libmock_driver.so")
    source = TEST_SOURCES / "mock_driver.c"
    compile_c("-shared", "-fPIC", *INCLUDES, source, "-o", library)
    return library


class MockDriver(ctypes.Structure):
    """The `mock` structure of mock_driver.c."""

    _NUMBERS = (
        *("calls", "alive", "launches", "replays", "allocations", "modules_loaded", "last_grid"),
        *("transfers", "waits", "last_stream", "last_written", "filled_words"),
        "last_early_lds_bytes",
        *("fills", "streams_created", "capturing", "overlapping_captures", "early_launches"),
        *("failing_call", "failure", "device_count", "refuses_capture", "integrated_devices"),
        *("skips_kernels", "max_bytes", "version", "refuses_streams", "keeps_failing"),
    )
    _fields_ = (
        *((name, ctypes.c_long) for name in _NUMBERS),
        ("processors", ctypes.c_char * 64 * 4),
    )

    @classmethod
    def with_gpus(cls, *processors):
        mock = cls.in_dll(ctypes.CDLL(str(mock_library())), "mock")
        ctypes.memset(ctypes.addressof(mock), 0, ctypes.sizeof(mock))
        mock.device_count = len(processors)
        for slot, processor in zip(mock.processors, processors, strict=False):
            slot.value = processor.encode()
        return mock

    def load(self, path, device=None, **options):
        device = device or ("cuda" if self.processors[0].value.startswith(b"sm") else "hip")
        return gfxpack_runtime.load(path, device, driver_library=mock_library(), **options)
