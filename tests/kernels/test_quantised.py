"""Kernels on quantised values: conversions, packed weights, and the products on them."""

import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir.constant import InMemory
from gfxpack._ir.folding import constant_of
from gfxpack._ir.tensor import constant
from gfxpack._kernels import generate, rank, source_of
from gfxpack._passes.quantization import rounding
from gfxpack._passes.quantization.products import Activations, float_product, narrow_product
from gfxpack._targets import resolve
from gfxpack._toolchain import compile_kernel
from support.graphs import Executor, calls, f16, f32, graph, u8
from support.models import normal
from support.nibbles import grouped, times


def around_every_step(dtype):
    """Each value of the type, each tie between two, their neighbours, and what is out of range."""
    values = np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
    values = np.unique(values[np.isfinite(values)])
    ties = (values[1:] + values[:-1]) / 2
    beside = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    far = np.float32([1e-30, 256, 465, 1e4, 3e9, 1e30, np.inf])
    return np.resize(np.concatenate([values, ties, *beside, far, -far]), 1104)


@pytest.mark.parametrize("dtype", [dtypes.i8, dtypes.u8, dtypes.f8, dtypes.f8z], ids=str)
def test_saturation_rounds_ties_to_even_in_vectors_and_singly(executor, dtype):
    def there_and_back(x):
        quantised = ops.saturate(x, dtype)
        return ops.bitcast(quantised, dtypes.u8), ops.saturate(
            ops.narrow(x, 0, 1, 1101), dtype
        ).cast(dtypes.f32)

    x = around_every_step(dtype)
    if dtype in dtypes.STORAGE_ONLY:
        x[-3] = np.nan
    subject = graph(there_and_back, f32[x.shape])
    executor.build(subject)
    actual = executor.run({"x0": x})
    clamped = np.clip(x, *dtypes.saturation(dtype))
    expected = (clamped if dtype in dtypes.STORAGE_ONLY else np.rint(clamped)).astype(dtype)
    np.testing.assert_array_equal(actual["y0"].view(dtype).astype(float), expected.astype(float))
    np.testing.assert_array_equal(actual["y1"], expected.astype(np.float32)[1:-2])


def test_every_byte_has_its_value(executor):
    types = (dtypes.i8, dtypes.u8, *dtypes.FLOAT8S)
    subject = graph(lambda x: tuple(ops.bitcast(x, t).cast(dtypes.f32) for t in types), u8[256])
    executor.check(subject, {"x0": np.arange(256, dtype=np.uint8)}, relative_l2=1e-30)


@pytest.mark.parametrize("dtype", dtypes.PACKED, ids=str)
def test_packed_constants_are_read_at_any_alignment(executor, dtype):
    bits = dtypes.bits(dtype)

    def scaled(x, shape):
        quantised = np.random.default_rng(0).integers(0, 1 << bits, shape, np.uint8).view(dtype)
        return constant(quantised).cast(dtypes.f32) * x

    subject = graph(lambda x: (scaled(x, (8, 32)), scaled(x, (7, 13))), f32[()])
    program = executor.check(subject, relative_l2=1e-30)
    assert sorted(x.nbytes for x in program.constants) == [12 * bits, 32 * bits]


ROUNDINGS = {
    "int4": lambda w: rounding.to_int4(w, 32),
    "int4 in 128s": lambda w: rounding.to_int4(w, 128),
    "mxfp4": rounding.to_mxfp4,
    "fp8": lambda w: rounding.to_float8(w, dtypes.f8),
}


@pytest.mark.parametrize(
    ("name", "x", "columns"),
    [
        ("int4", f16[1, 1, 2048], 1024),
        ("int4", f32[1, 1, 576], 36),
        ("int4", f16[1, 1, 75], 9),
        ("int4", f16[1, 40, 160], 72),
        ("int4", f16[1, 19, 45], 10),
        ("int4 in 128s", f16[1, 1, 416], 64),
        ("mxfp4", f16[1, 1, 256], 24),
        ("mxfp4", f16[1, 33, 160], 40),
        ("fp8", f16[1, 17, 64], 24),
    ],
)
def test_weights_are_dequantised_inside_the_one_kernel(executor, name, x, columns):
    weights = ROUNDINGS[name](InMemory(normal(1, columns, x.shape[2], scale=0.1)))
    subject = graph(lambda x: float_product(x, weights, dtypes.f16), x)
    program = executor.check(subject, relative_l2=1.5e-3)
    (kernel,) = program.kernels
    assert weights.values.dtype.name in kernel.info["types"]
    assert kernel.info["matrix"] == (x.shape[1] > 1) or executor.target.is_cpu


def test_an_int4_dot_product_in_halves_takes_the_largest_activations(executor):
    weights = rounding.to_int4(InMemory(normal(1, 16, 256)), 32)
    subject = graph(lambda x: float_product(x, weights, dtypes.f16), f16[1, 1, 256])
    x = normal(1, 1, 256, scale=2e4).clip(-65504, 65504).astype(np.float16)
    executor.check(subject, {"x0": x}, relative_l2=1.5e-3)


@pytest.mark.parametrize(("rows", "has_offset"), [(16, True), (256, False)])
def test_a_zero_point_need_not_be_a_whole_number(executor, rows, has_offset):
    values, shape = np.random.default_rng(0).integers(0, 16, (rows, 512)), (rows, 16)
    offset = {"offset": normal(*shape, scale=0.1)} if has_offset else {}
    weights = grouped(values, 32, zero=7.5 + normal(*shape), scale=normal(*shape), **offset)
    executor.check(graph(lambda x: times(x.cast(dtypes.f32), weights), f16[1, 512]))


def test_int4_tiles_are_dequantised_in_halves_to_the_same_bits(executor):
    rows = 10.0 ** np.linspace(-6, 2, 64).reshape(1, 64, 1)  # Some scales are subnormal.
    weights = rounding.to_int4(InMemory((normal(1, 64, 128) * rows).astype(np.float32)), 32)
    subject = graph(lambda x: float_product(x, weights, dtypes.f16), f32[1, 128, 128])
    (call,), target = calls(subject), resolve("gfx1201")
    kernel = generate(call.group, target, rank(call.group, target, 1)[0].config)
    assert "narrow::halves_of_nibbles" in kernel.function.calls
    executor.build(subject)
    found = executor.run({"x0": np.eye(128, dtype=np.float32)[None]})["y0"]
    expected = constant_of(weights.dequantised()).array.astype(np.float16)
    np.testing.assert_array_equal(found, expected.transpose(0, 2, 1))


def test_a_large_matrix_is_never_dequantised_into_memory():
    weights = rounding.to_int4(InMemory(normal(1, 512, 512)), 32)
    (call,) = calls(graph(lambda x: float_product(x, weights, dtypes.f16), f16[1, 8192, 512]))
    assert call.group.anchor


@pytest.mark.parametrize(
    ("x", "instruction"),
    [
        (f32[1, 37, 416], "v_mfma_scale_f32_16x16x128_f8f6f4"),
        (f32[1, 150, 64], "v_mfma_scale_f32_16x16x128_f8f6f4"),
        (f32[1, 37, 48], "v_cvt_scalef32_pk_f32_fp4"),
        (f32[1, 1, 256], "v_cvt_scalef32_pk_f32_fp4"),
    ],
)
def test_mxfp4_uses_the_scaled_instructions_of_gfx950(tmp_path, x, instruction):
    sizes = 2.0 ** np.random.default_rng(0).integers(-2, 3, (72, x.shape[2] // 16)).repeat(16, 1)
    weights = rounding.to_mxfp4(InMemory(normal(1, 72, x.shape[2]) * sizes.astype(np.float32)))

    def product(x):
        return narrow_product(Activations(ops.saturate(x, dtypes.f8), 0.5), weights)

    subject, executor = graph(product, x), Executor("gfx950", "emu:gfx950", tmp_path)
    executor.check(subject, relative_l2=1e-5)
    group = calls(subject)[-1].group
    kernel = generate(group, executor.target, rank(group, executor.target)[0].config)
    source = source_of(kernel, executor.target)
    assert instruction in compile_kernel(source, kernel.name, executor.target).assembly
