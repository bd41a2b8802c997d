"""The C core's SHA-256, with and without the processor's own instructions for it."""

import ctypes
import hashlib
import random

import pytest

from support.native import CSRC, compile_c


@pytest.mark.parametrize("flags", [[], ["-DGFXPACK_PORTABLE_SHA256"]], ids=["fastest", "portable"])
def test_every_length_around_a_block_has_the_right_digest(tmp_path, flags):
    source, library = CSRC / "runtime" / "support" / "sha256.c", tmp_path / "libsha256.so"
    compile_c("-shared", "-fPIC", *flags, source, "-o", library)
    digest, found = ctypes.CDLL(str(library)).sha256_digest, ctypes.create_string_buffer(32)
    for length in range(260):
        data = random.Random(length).randbytes(length)
        digest(data, ctypes.c_size_t(length), found)
        assert found.raw == hashlib.sha256(data).digest()
