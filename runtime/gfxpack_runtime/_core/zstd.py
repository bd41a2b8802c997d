"""Expanding zstd frames, never past the size that they should have."""

from typing import Any

import zstandard

MAX_WINDOW_BYTES = 16 << 20


def expand_into(room: Any, frame: Any) -> bool:
    """Whether the frame fills `room` exactly."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_WINDOW_BYTES)
    try:
        with decompressor.stream_reader(frame) as reader:
            return reader.readinto(room) == len(room) and reader.read(1) == b""
    except zstandard.ZstdError:
        return False
