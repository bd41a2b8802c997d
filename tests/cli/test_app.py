"""What all commands share: their help, and how they end when stopped or broken."""

import re
import signal
import subprocess
import sys

import pytest

from gfxpack._bundle.storage import BlobStorage
from gfxpack._cli.app import COMMANDS
from gfxpack._driver import builder
from support.command import gfxpack, succeed


def test_an_interrupted_build_says_so(built, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(builder, "compile_entries", interrupt)
    assert gfxpack(*built) == (130, "", "error: interrupted.\n")


@pytest.fixture
def foreground():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.usefixtures("foreground")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_build_that_is_stopped_as_it_writes_leaves_nothing(built, folder, monkeypatch, stop):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(BlobStorage, "stored_blobs", lambda _: signal.raise_signal(stop))
    assert gfxpack(*built, "--meta", "new=yes").status == 130
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_bug_gets_a_sentence_too(built, monkeypatch):
    monkeypatch.setattr(builder, "compile_entries", lambda *_: {}["key"])
    status, _, err = gfxpack(*built)
    assert status == 1
    assert re.match(r"error: gfxpack has a bug, at test_app.py:\d+ \(KeyError", err)


@pytest.mark.parametrize("name", [command.__name__ for command in COMMANDS])
def test_each_command_has_help_with_an_example(name):
    assert f"gfxpack {name}" in succeed(name, "--help").partition("Example:")[2]


def test_help_loads_neither_numpy_nor_onnx():
    script = (
        "import sys, gfxpack._cli; gfxpack._cli.main(['--help']);"
        "sys.exit(sorted({'numpy', 'onnx'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
