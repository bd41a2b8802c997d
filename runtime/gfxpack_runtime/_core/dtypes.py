"""NumPy's types for a bundle's, which are known by name."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from gfxpack_runtime._core.library import core, from_c
from gfxpack_runtime._errors import UsageError

_MAX_DTYPE_CODE = 64


@cache
def _item_bytes() -> dict[str, int]:
    _, lib = core()
    names = {code: lib.gfxpack_dtype_name(code) for code in range(_MAX_DTYPE_CODE)}
    return {from_c(name): lib.gfxpack_dtype_bytes(code) for code, name in names.items() if name}


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy lacks bfloat16 and the smallest types; without ml_dtypes they are raw bytes."""
    if name not in _item_bytes():
        raise UsageError(f"a bundle has no type {name!r}.")
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    raw = np.dtype((np.void, _item_bytes()[name]))
    if find_spec("ml_dtypes") is None:
        return raw
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, raw))


def dtype_name(dtype: Any) -> str:
    """Takes a bundle's name for a type, which NumPy may not know, or whatever `np.dtype` takes."""
    if isinstance(dtype, str) and dtype in _item_bytes():
        return dtype
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        raise UsageError(f"a bundle has no type {dtype!r}.") from None
