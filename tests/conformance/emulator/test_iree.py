"""Kernels that IREE compiled give NumPy's results, with every check on."""

import numpy as np
import pytest

from benchmarks import iree_kernels
from benchmarks.peer_kernels import compile_iree
from gfxpack_runtime._core.emulator import checking
from support.emulator import Output, run
from support.models import normal

pytestmark = pytest.mark.parametrize(
    "processor", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201", "gfx1250"]
)


def result_of(function, processor, *arguments):
    """IREE makes its listing in a run of its own, so the decoding cannot be held against that."""
    kernel = compile_iree(function, processor)
    geometry = {"symbol": kernel.symbol, "grid": kernel.grid, "block": kernel.block}
    with checking():
        return run(processor, kernel.code, *arguments, **geometry)[-1]


def small_integers(*shape, seed):
    return np.random.default_rng(seed).integers(-4, 5, shape)


@pytest.mark.parametrize(
    ("operand", "result", "dtypes"),
    [
        ("f16", "f32", (np.float16, np.float32)),
        ("f32", "f32", (np.float32, np.float32)),
        ("i8", "i32", (np.int8, np.int32)),
    ],
)
def test_matmul(processor, operand, result, dtypes):
    a, b = small_integers(128, 192, seed=1), small_integers(192, 256, seed=2)
    function = iree_kernels.matmul(128, 256, 192, operand, result)
    arguments = a.astype(dtypes[0]), b.astype(dtypes[0]), Output((128, 256), dtypes[1])
    np.testing.assert_array_equal(result_of(function, processor, *arguments), a @ b)


@pytest.mark.parametrize("stride", [1, 2])
def test_convolution(processor, stride):
    image, filters = small_integers(1, 17, 17, 32, seed=1), small_integers(64, 3, 3, 32, seed=2)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("nyxcij,fijc->nyxf", windows, filters)
    function = iree_kernels.convolution(image.shape, filters.shape, stride, "f16", "f16")
    arrays = image.astype(np.float16), filters.astype(np.float16)
    actual = result_of(function, processor, *arrays, Output(expected.shape, np.float16))
    np.testing.assert_array_equal(actual, expected.astype(np.float16))


def test_softmax(processor):
    x = normal(12, 512, scale=3)
    y = result_of(iree_kernels.softmax(*x.shape), processor, x, Output(x.shape, np.float32))
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=1e-5)
