"""Reading and writing .npz files."""

import ml_dtypes
import numpy as np
import pytest

from gfxpack_runtime import Error
from gfxpack_runtime._npz import load_npz, save_npz


def test_npz_files_keep_any_names(tmp_path):
    names = ["file", "allow_pickle", "x", "x.npy", "/a/../b:0", "é\n", ""]
    save_npz(tmp_path / "a.npz", {name: np.array(index) for index, name in enumerate(names)})
    assert load_npz(tmp_path / "a.npz") == {name: index for index, name in enumerate(names)}


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_npz_files_hold_small_floats_as_raw_bytes(tmp_path, dtype):
    save_npz(tmp_path / "a.npz", {"x": np.array([1.5, -2], dtype)})
    assert load_npz(tmp_path / "a.npz")["x"].view(dtype).tolist() == [1.5, -2]


def test_pickled_objects_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}]))
    with pytest.raises(Error, match=r"not a \.npz file of arrays"):
        load_npz(tmp_path / "a.npz")
