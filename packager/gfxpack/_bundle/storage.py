"""Cutting constants and code into blobs, and storing each distinct one once."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import zstandard

from gfxpack._bundle.manifest import Data

BLOB_BYTES = 4 << 20
# Weights are nearly random, so a higher level gains only on what is small.
SMALL_BLOB_BYTES, SMALL_BLOB_LEVEL, LARGE_BLOB_LEVEL = 64 << 10, 9, 1


@dataclass(frozen=True)
class Blob:
    sha256: bytes
    codec: str
    stored_bytes: int
    bytes: int


class Storage:
    """Holds blobs in a spool until the manifest, which comes before them, has been written."""

    def __init__(self, spool: IO[bytes], *, compress: bool) -> None:
        self.blobs: list[Blob] = []
        self.buffers: dict[tuple[int, ...], int] = {}
        self._spool, self._compress = spool, compress
        self._blob_by_content: dict[bytes, int] = {}
        self._buffer_by_identity: dict[int, tuple[Data, int]] = {}

    def add(self, data: Data) -> int:
        """Returns the index of the buffer that has these bytes."""
        # Targets usually share the very same arrays, which then need not be hashed again.
        if id(data) not in self._buffer_by_identity:
            whole = _as_bytes(data)
            starts = range(0, len(whole), BLOB_BYTES)
            blobs = tuple(self._add_blob(whole[start : start + BLOB_BYTES]) for start in starts)
            index = self.buffers.setdefault(blobs, len(self.buffers))
            self._buffer_by_identity[id(data)] = data, index
        return self._buffer_by_identity[id(data)][1]

    def stored_blobs(self) -> Iterator[bytes]:
        self._spool.seek(0)
        return (self._spool.read(blob.stored_bytes) for blob in self.blobs)

    def _add_blob(self, content: memoryview) -> int:
        digest = hashlib.sha256(content).digest()
        if digest not in self._blob_by_content:
            self._blob_by_content[digest] = len(self.blobs)
            frame = _compress(content) if self._compress else content
            if len(frame) < len(content):
                blob = Blob(hashlib.sha256(frame).digest(), "zstd", len(frame), len(content))
            else:
                frame, blob = content, Blob(digest, "none", len(content), len(content))
            self._spool.write(frame)
            self.blobs.append(blob)
        return self._blob_by_content[digest]


def _compress(content: memoryview) -> bytes:
    level = SMALL_BLOB_LEVEL if len(content) <= SMALL_BLOB_BYTES else LARGE_BLOB_LEVEL
    return zstandard.compress(content, level)


def _as_bytes(data: Data) -> memoryview:
    array: np.ndarray[Any, Any] = np.asarray(memoryview(data) if isinstance(data, bytes) else data)
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
