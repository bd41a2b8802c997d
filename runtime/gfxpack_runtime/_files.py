"""Files that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gfxpack_runtime._errors import Error
from gfxpack_runtime._types import StrPath


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Gives a temporary path, which replaces `path` if the block succeeds."""
    try:
        destination = Path(os.path.realpath(path))
        if destination.exists() and not destination.is_file():
            raise Error(f"cannot write '{path}': it is not a regular file.")
        temporary = destination.with_name(f".gfxpack-{os.urandom(8).hex()}.partial")
        temporary.touch(exist_ok=False)
        try:
            yield temporary
            # Else a power cut could keep the new name and lose the data.
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if destination.exists():
                shutil.copymode(destination, temporary)
            temporary.replace(destination)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}.") from None
