"""Kernels that Triton compiled give NumPy's results, with every check on."""

import ml_dtypes
import numpy as np
import pytest

from benchmarks.peer_kernels import compile_triton
from gfxpack_runtime._core.emulator import checking
from support.emulator import Output, Pointer, run
from support.emulator_listing import assert_decodes_like_listing
from support.models import normal

pytestmark = pytest.mark.parametrize(
    "processor", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201", "gfx1250"]
)

TRITON_TYPES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "int8": "i8",
    "int32": "i32",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
}


def launch(name, processor, grid, options=None, **arguments):
    """Arrays, outputs and NumPy scalars are passed at run time; the rest are constants."""
    passed = {key: each for key, each in arguments.items() if hasattr(each, "dtype")}
    types = {
        key: "*" * (not isinstance(each, np.generic)) + TRITON_TYPES[np.dtype(each.dtype).name]
        for key, each in passed.items()
    }
    constants = {key: each for key, each in arguments.items() if key not in passed}
    kernel = compile_triton(name, processor, types, constants, **(options or {}))
    assert_decodes_like_listing(processor, kernel.code, kernel.assembly)
    geometry = {"grid": grid, "block": kernel.block, "lds_bytes": kernel.dynamic_lds_bytes}
    unused = (Pointer(0), Pointer(0))
    with checking():
        return run(processor, kernel.code, *passed.values(), *unused, symbol=name, **geometry)


def assert_rounds_to(actual, exact, roundings=1):
    """Allows for so many roundings to the result's type, and for sums in fp32."""
    relative = max(roundings * float(ml_dtypes.finfo(actual.dtype).eps), 1e-5)
    np.testing.assert_allclose(
        actual.astype(np.float64), exact, rtol=0, atol=relative * np.abs(exact).max()
    )


def small_integers(*shape, seed):
    return np.random.default_rng(seed).integers(-4, 5, shape)


def exact_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("tile", [(32, 32, 32), (128, 64, 64)], ids=["small", "large"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "float8_e4m3fn", "float8_e5m2"])
def test_matmul_is_exact(processor, dtype, tile):
    if dtype.startswith("float8") and processor == "gfx942":
        dtype = dtype.removesuffix("fn") + "fnuz"
    m, n, k = 150, 80, 192
    a, b = small_integers(m, k, seed=1), small_integers(n, k, seed=2)
    if dtype == "int8":
        a, b = 31 * a, 31 * b
    *_, c = launch(
        "matmul",
        processor,
        -(-m // tile[0]) * -(-n // tile[1]),
        a=a.astype(np.float32).astype(dtype),
        b=b.astype(np.float32).astype(dtype),
        c=Output((m, n), np.int32 if dtype == "int8" else np.float32),
        m=m,
        n=n,
        k=k,
        **dict(zip(("tile_m", "tile_n", "tile_k"), tile, strict=True)),
    )
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_matmul_of_odd_sizes(processor, dtype):
    m, n, k = map(np.int32, (37, 45, 71))
    a, b = normal(m, k, seed=1).astype(dtype), normal(k, n, seed=2).astype(dtype)
    *_, c = launch(
        "ragged_matmul",
        processor,
        (2, 2),
        a=a,
        b=b,
        c=Output((m, n), dtype),
        m=m,
        n=n,
        k=k,
        tile=32,
    )
    assert_rounds_to(c, a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_softmax(processor, dtype):
    x = normal(11, 777, scale=3).astype(dtype)
    rows, width = map(np.int32, x.shape)
    _, y = launch(
        "softmax", processor, 3, x=x, y=Output(x.shape, dtype), rows=rows, width=width, tile=1024
    )
    assert_rounds_to(y, exact_softmax(x.astype(np.float64)))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_layer_norm(processor, dtype):
    x, scale, bias = (normal(5, 384) + 2).astype(dtype), normal(384, seed=1), normal(384, seed=2)
    arrays = {"x": x, "scale": scale, "bias": bias, "y": Output(x.shape, dtype)}
    *_, y = launch(
        "layer_norm",
        processor,
        5,
        **arrays,
        width=np.int32(384),
        epsilon=np.float32(1e-5),
        tile=512,
    )
    exact = x.astype(np.float64)
    exact = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    assert_rounds_to(y, exact * scale + bias)


@pytest.mark.parametrize(
    ("dtype", "length", "causal"), [("float16", 128, False), ("bfloat16", 100, True)]
)
def test_attention(processor, dtype, length, causal):
    q, k, v = (normal(2, length, 64, seed=seed).astype(dtype) for seed in range(3))
    arrays = {"q": q, "k": k, "v": v, "out": Output(q.shape, dtype)}
    sizes = {"length": length, "width": 64, "tile_m": 64, "tile_n": 32, "causal": causal}
    *_, out = launch("attention", processor, (2, 2), **arrays, scale=np.float32(0.125), **sizes)
    q, k, v = (each.astype(np.float64) for each in (q, k, v))
    visible = np.tri(length, dtype=bool) | (not causal)
    scores = np.where(visible, q @ k.transpose(0, 2, 1) * 0.125, -np.inf)
    assert_rounds_to(out, exact_softmax(scores) @ v, roundings=2)


def test_scan_and_argmax(processor):
    x = np.random.default_rng(0).integers(-1000, 1000, (3, 1024), np.int32)
    outputs = {"sums": Output(x.shape, np.int32), "places": Output(3, np.int32)}
    _, sums, places = launch("running_sum_and_argmax", processor, 3, x=x, **outputs, tile=1024)
    np.testing.assert_array_equal(sums, x.cumsum(1))
    np.testing.assert_array_equal(places, x.argmax(1))


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_atomic_additions(processor, dtype):
    bins = np.random.default_rng(0).integers(0, 13, 5000, np.int32)
    weights = small_integers(5000, seed=1).astype(dtype)
    arrays = {"bins": bins, "weights": weights, "totals": np.zeros(13, dtype)}
    *_, totals = launch(
        "weighted_histogram", processor, 20, **arrays, count=np.int32(5000), tile=256
    )
    np.testing.assert_array_equal(totals, np.bincount(bins, weights))
