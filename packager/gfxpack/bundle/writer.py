"""Writing a bundle's file: the header, the manifest and the blobs."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

import gfxpack_runtime
from gfxpack.bundle.encoding import encode_manifest
from gfxpack.bundle.manifest import ALIGNMENT, Bundle
from gfxpack.bundle.storage import Storage
from gfxpack.errors import Error, UsageError
from gfxpack_runtime._files import replacing
from gfxpack_runtime._manifest import read_manifest

MAGIC = "gfxpack"
FORMAT_VERSION = 1
CODECS = ("zstd", "none")

MAX_SPOOL_BYTES_IN_MEMORY = 256 << 20
MSGPACK_NIL, MSGPACK_BIN32 = b"\xc0", b"\xc6"


def write_bundle(path: str | os.PathLike[str], bundle: Bundle, compress: str = "zstd") -> None:
    """The file appears whole or not at all, and equal bundles give equal bytes."""
    if compress not in CODECS:
        raise UsageError(f"unknown compression {compress!r}; use {' or '.join(CODECS)}.")
    try:
        with replacing(path) as temporary:
            _write_file(temporary, bundle, compress=compress == "zstd")
            _check_as_the_runtime_will(temporary, path)
    except gfxpack_runtime.Error as error:
        raise Error(str(error)) from None


def _write_file(path: Path, bundle: Bundle, *, compress: bool) -> None:
    alignment = 1 if compress else ALIGNMENT
    with (
        tempfile.SpooledTemporaryFile(MAX_SPOOL_BYTES_IN_MEMORY, dir=str(path.parent)) as spool,
        path.open("wb") as file,
    ):
        storage = Storage(spool, compress=compress)
        manifest = _pack(encode_manifest(bundle, storage, alignment))
        seal = {
            "manifest_bytes": len(manifest),
            "manifest_sha256": hashlib.sha256(manifest).digest(),
        }
        file.writelines([_pack(MAGIC), _pack(FORMAT_VERSION), _pack(seal), manifest])
        for stored in storage.stored_blobs():
            head = MSGPACK_BIN32 + len(stored).to_bytes(4, "big")
            padding = MSGPACK_NIL * (-(file.tell() + len(head)) % alignment)
            file.writelines([padding, head, stored])


def _pack(value: Any) -> bytes:
    try:
        packed: bytes = msgpack.packb(value, default=_plain, unicode_errors="backslashreplace")
    except OverflowError:
        raise Error("the model has a size that does not fit in 64 bits.") from None
    return packed


def _plain(value: Any) -> Any:
    """Called for what msgpack has no type for."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int):
        raise OverflowError
    raise TypeError(f"a manifest cannot hold a {type(value).__name__}")


def _check_as_the_runtime_will(temporary: Path, path: str | os.PathLike[str]) -> None:
    """The format's rules and limits have one home, the runtime's parser."""
    try:
        read_manifest(temporary)
    except gfxpack_runtime.Error as error:
        reason = str(error).replace(str(temporary), os.fspath(path))
        raise Error(f"the runtime would refuse this bundle: {reason}") from None
