"""From a sound file to the samples that a model takes."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from gfxpack_runtime._errors import Error
from gfxpack_runtime._text.extra import library
from gfxpack_runtime._types import Array, StrPath

LEAST_RATE, MOST_RATE = 1_000, 768_000
_BLOCK_SAMPLES, _MOST_HEADER_BYTES = 1 << 20, 4096
_PAUSE_SECONDS = 0.1


def read_audio(path: StrPath, sample_rate: int) -> Array:
    """A WAV, FLAC, Ogg or MP3 file as one channel of float32 at this rate. It may be a pipe."""
    soundfile, soxr = library("soundfile"), library("soxr")
    try:
        with (
            Path(path).open("rb") as file,
            _Source(file) as source,
            soundfile.SoundFile(source) as sound,
        ):
            for rate in (sound.samplerate, sample_rate):
                if not LEAST_RATE <= rate <= MOST_RATE:
                    raise Error(f"cannot resample '{path}' from or to {rate:,} Hz.")
            resampler = soxr.ResampleStream(sound.samplerate, sample_rate, 1)
            frames, parts = _BLOCK_SAMPLES // sound.channels, []
            while len(block := sound.read(frames, "float32", always_2d=True)):
                with np.errstate(all="ignore"):
                    parts.append(resampler.resample_chunk(block.mean(axis=1)))
            parts.append(resampler.resample_chunk(np.zeros(0, np.float32), last=True))
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise Error(f"'{path}' is not a WAV, FLAC, Ogg or MP3 file: {error.error_string}") from None
    if not len(samples := np.concatenate(parts)):
        raise Error(f"'{path}' has no samples.")
    if not np.isfinite(samples).all():
        raise Error(f"'{path}' has a sample that is NaN, infinite or too large.")
    return samples


class _Source(AbstractContextManager["_Source"]):
    """A file for libsndfile. Its callbacks cannot raise, so an error waits for the block's end."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = _mended(file)
        self._error: BaseException | None = None
        self.tell = self._file.tell

    def seek(self, offset: int, whence: int) -> None:
        with suppress(OSError, ValueError, OverflowError):  # A damaged header asks for any place.
            self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto(buffer)
        except (OSError, KeyboardInterrupt) as error:
            self._error = error
            return 0

    def __exit__(self, *exception: object) -> None:
        if self._error:
            raise self._error


def _mended(file: io.BufferedIOBase) -> io.BufferedIOBase:
    """A WAV file that was written as a stream may say that it ends with its header."""
    file = file if file.seekable() else io.BytesIO(file.read())
    head = file.read(_MOST_HEADER_BYTES)
    end = head.find(b"data\0\0\0\0") + 8
    if head.startswith(b"RIFF") and end > 8 and int.from_bytes(head[4:8], "little") <= end:
        return io.BytesIO(head[: end - 4] + b"\xff" * 4 + head[end:] + file.read())
    file.seek(0)
    return file


def windows(samples: Array, most: int, sample_rate: int) -> Iterator[Array]:
    """Pieces of at most so many samples. Each ends at the quietest moment of its last fifth."""
    pause = max(int(_PAUSE_SECONDS * sample_rate), 1)
    count = most // 5 // pause
    while len(samples) > most:
        end = most
        if count:
            moments = samples[most - count * pause : most].reshape(count, pause)[::-1]
            end -= int(np.square(moments).sum(axis=1).argmin()) * pause + pause // 2
        yield samples[:end]
        samples = samples[end:]
    yield samples
