"""Rounding at the edges of the number formats."""

import ml_dtypes
import numpy as np
import pytest

from support.emulator import Output, run
from support.emulator_code import compile_source
from support.instructions import execute


def apply(processor, kind, formula, result, x, y):
    source = f"""
        KERNEL(64) void kernel({kind} *out, {kind} *xs, {kind} *ys) {{
            u32 i = block_x() * 64 + thread_id();
            {kind} x = xs[i], y = ys[i];
            out[i] = {formula};
        }}"""
    code = compile_source(processor, source).code
    return run(processor, code, Output(x.size, result), x, y, grid=x.size // 64, block=64)[0]


@pytest.mark.parametrize(("kind", "dtype"), [("f16", "f2"), ("f32", "f4"), ("f64", "f8")])
@pytest.mark.parametrize("processor", ["gfx942", "gfx1201"])
def test_division_is_correctly_rounded_for_every_pair_of_exponents(processor, kind, dtype):
    count = 1 << 19
    x, y = np.frombuffer(np.random.default_rng(0).bytes(16 * count), dtype)[: 2 * count].reshape(
        2, -1
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply(processor, kind, "x / y", dtype, x, y), x / y)


@pytest.mark.parametrize(
    ("processor", "name", "dtype"),
    [
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx1201", "bf8", ml_dtypes.float8_e5m2),
    ],
)
def test_every_fp16_value_rounds_to_eight_bits_and_back(processor, name, dtype):
    formula = (
        f"__builtin_amdgcn_cvt_f32_{name}(__builtin_amdgcn_cvt_pk_{name}_f32(y, x, 0, true), 3)"
    )
    with np.errstate(all="ignore"):
        x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(apply(processor, "f32", formula, "f4", x, -x), expected)


def test_a_mode_bit_makes_eight_bit_floats_saturate():
    body = """
        v_cvt_pk_fp8_f32 v2, v1, -v1
        s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1
        v_cvt_pk_fp8_f32 v3, v1, -v1"""
    after = execute("gfx950", body, v1=1000.0)
    assert (after[2, 0], after[3, 0]) == (0xFF7F, 0xFE7E)


def test_an_fp16_fma_rounds_once():
    # 1.5 * (4 + 2^-8) is a tie, and the smallest negative number must break it downwards.
    after = execute("gfx1151", "v_fma_f16 v4, v1, v2, v3", v1=0x3E00, v2=0x4401, v3=0x8001)
    assert after[4, 0] == 0x4601
