"""Patches are small, exact, and never harm the old bundle."""

import os
import resource
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gfxpack._bundle import Bundle
from gfxpack._bundle.signing import keygen, sign
from gfxpack_runtime import Error
from gfxpack_runtime._bundle.patch import apply_patch, write_patch
from gfxpack_runtime._cli import main
from support.bundles import diamond, entry, kernels, program

LAYERS = tuple(np.random.default_rng(seed).bytes(20_000) for seed in range(51))


def network(layers, *targets):
    return Bundle((entry({x: (program(x, constants=layers),) for x in targets}),))


@pytest.fixture
def files(write, tmp_path):
    old = write("old", network(LAYERS[:50], "gfx942"))
    new = write("new", network((*LAYERS[:49], LAYERS[50]), "gfx942"))
    write_patch(old, new, tmp_path / "patch")
    return old, new, tmp_path / "patch"


def test_a_new_layer_costs_its_own_bytes(files):
    old, new, patch = files
    assert patch.stat().st_size < 20_000 + 400
    old.chmod(0o640)
    assert main(["patch", str(old), str(patch), "-o", str(old)]) == 0
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (new.read_bytes(), 0o640)


@pytest.mark.parametrize("compress", ["zstd", "none"])
def test_an_added_target_costs_its_code_and_signatures_come_along(write, tmp_path, compress):
    old = write("old", network(LAYERS, "gfx942"), compress=compress)
    new = write("new", network(LAYERS, "gfx1151", "gfx942"), compress=compress)
    keygen(tmp_path / "key", tmp_path / "pub")
    sign(new, tmp_path / "key", new)
    write_patch(old, new, tmp_path / "patch")
    code = sum(len(kernel.code) for kernel in kernels("gfx1151"))
    assert (tmp_path / "patch").stat().st_size < code + 700
    apply_patch(old, tmp_path / "patch", tmp_path / "rebuilt")
    assert (tmp_path / "rebuilt").read_bytes() == new.read_bytes()


def test_the_wrong_base_or_no_patch_at_all_is_refused(files, tmp_path):
    old, new, patch = files
    for base, given, message in [
        (new, patch, "is for the bundle [0-9a-f]{16}, but .*new' is [0-9a-f]{16}"),
        (old, new, "is not a patch"),
        (old, tmp_path / "absent", "No such file"),
        (old, tmp_path, "not a regular file"),
    ]:
        with pytest.raises(Error, match=message):
            apply_patch(base, given, tmp_path / "result")
    assert sorted(tmp_path.iterdir()) == sorted(files)


def test_a_damaged_patch_is_refused_unless_it_still_gives_the_right_bytes(write, tmp_path):
    old, patch = write("old", diamond("gfx942")), tmp_path / "patch"
    (main_entry,) = diamond("gfx942").entries
    (first,) = main_entry.programs["gfx942"]
    programs = {"gfx942": (replace(first, constants=(bytes(range(40)), first.constants[1])),)}
    new = write("new", Bundle((replace(main_entry, programs=programs),)))
    write_patch(old, new, patch)
    whole = patch.read_bytes()
    for damaged in [whole + b"\0", *(whole[:length] for length in range(len(whole)))]:
        patch.write_bytes(damaged)
        with pytest.raises(Error, match=r"patch' is (damaged|not a patch)"):
            apply_patch(old, patch, tmp_path / "result")
    harmless = 0
    for offset in range(len(whole)):
        patch.write_bytes(whole[:offset] + bytes([whole[offset] ^ 0x55]) + whole[offset + 1 :])
        try:
            apply_patch(old, patch, tmp_path / "result")
        except Error:
            continue
        assert (tmp_path / "result").read_bytes() == new.read_bytes()
        harmless += 1
    assert harmless < 4  # A zstd frame has a few bits that say nothing.


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_kill_or_a_full_disk_midway_leaves_the_old_bundle_whole(files, is_killed):
    # Past the size limit a write fails, and the signal that comes with it is fatal unless ignored.
    old, _, patch = files
    before, action = old.read_bytes(), "SIG_DFL" if is_killed else "SIG_IGN"
    code = (
        f"import signal, sys; signal.signal(signal.SIGXFSZ, signal.{action}); "
        "from gfxpack_runtime._cli import main; sys.exit(main())"
    )

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = [sys.executable, "-c", code, "patch", old, patch, "-o", old]
    ended = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert ended.returncode == (-signal.SIGXFSZ if is_killed else 1)
    assert old.read_bytes() == before
    if not is_killed:
        assert ended.stderr == f"error: cannot write '{old}': {os.strerror(27)}.\n"
        assert len(list(old.parent.iterdir())) == 3
