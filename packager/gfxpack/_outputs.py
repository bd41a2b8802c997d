"""The files that a command will write, checked before the work and not after it."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from gfxpack._errors import Error, UsageError


def check_outputs(*outputs: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    """Each can be written, and replaces neither an input nor another output. None is no file."""
    read, written = [path for path in inputs if path], [path for path in outputs if path]
    for position, path in enumerate(written):
        _check_writable(path)
        if any(_is_same_file(path, each) for each in read):
            raise UsageError(f"the output '{path}' would replace the model or another input.")
        if any(_is_same_file(path, each) for each in written[:position]):
            raise UsageError(f"two outputs would both be written to '{path}'.")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder '{path}': {error.strerror}.") from None


def _check_writable(path: Path) -> None:
    try:
        if path.is_dir():
            raise Error(f"cannot write '{path}': it is a folder.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except FileNotFoundError:
        raise Error(f"cannot write '{path}': there is no folder '{path.parent}'.") from None
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}.") from None


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # One of them is not there yet.
        return os.path.realpath(first) == os.path.realpath(second)
