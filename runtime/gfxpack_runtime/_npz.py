"""Reading and writing .npz archives, whatever their arrays are named."""

import zipfile
import zlib
from collections.abc import Mapping

import numpy as np

from gfxpack_runtime._errors import Error
from gfxpack_runtime._files import replacing
from gfxpack_runtime._types import Array, StrPath


def load_npz(path: StrPath) -> dict[str, Array]:
    # np.load would confuse the keys "x" and "x.npy".
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                with archive.open(member) as stream:
                    array = np.lib.format.read_array(stream, allow_pickle=False)
                arrays[member.filename.removesuffix(".npy")] = array
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise Error(
            f"'{path}' is not a .npz file of arrays, as numpy.savez writes ({error})."
        ) from None
    return arrays


def save_npz(path: StrPath, arrays: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, so it cannot store "file" or "allow_pickle".
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            # NumPy can read the types of ml_dtypes back only as raw bytes.
            stored = array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, stored, allow_pickle=False)
