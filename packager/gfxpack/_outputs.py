"""The files that a command will write, checked before the work and not after it."""

from collections.abc import Iterable
from pathlib import Path

from gfxpack._errors import Error, UsageError


def check_outputs(*outputs: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    """The runtime's check, with the compiler's errors."""
    from gfxpack_runtime import _errors, _files  # Late, since `--help` has no need of NumPy.

    try:
        _files.check_outputs(*outputs, inputs=inputs)
    except _errors.Error as error:
        kind = UsageError if isinstance(error, _errors.UsageError) else Error
        raise kind(str(error)) from None


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder '{path}': {error.strerror}.") from None
