import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import succeed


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
