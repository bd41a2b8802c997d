"""The matrix instructions that no target file lists, and which the self-test therefore misses."""

import ml_dtypes
import numpy as np
import pytest

from support.emulator import HipError
from support.instructions import execute

RANDOM = np.random.default_rng(0)


def registers(first, per_lane):
    """Keywords for `execute`, from an array with each lane's elements in a row."""
    columns = np.ascontiguousarray(per_lane).view(np.uint32).T
    return {f"v{first + number}": column for number, column in enumerate(columns)}


def elements(after, first, count, dtype):
    return after[first : first + count].T.copy().view(dtype)


def spread(matrix, groups):
    """Lane `row + rows * group` gets that group's run of the row."""
    return np.concatenate(np.split(matrix, groups, axis=1))


def nibbles(codes):
    codes = codes.view(np.uint8) & 15
    return codes[:, ::2] | codes[:, 1::2] << 4


@pytest.mark.parametrize("half", [0, 1])
def test_gfx11_keeps_a_16_bit_sum_in_the_half_that_op_sel_picks(half):
    a, b = RANDOM.integers(-3, 4, (2, 16, 16)).astype(np.float16)
    c = RANDOM.integers(-9, 9, (32, 8, 2)).astype(np.float16)
    body = f"v_wmma_f16_16x16x16_f16 v[16:23], v[0:7], v[8:15], v[16:23] op_sel:[0,0,{half}]"
    before = registers(0, np.tile(a, (2, 1))) | registers(8, np.tile(b, (2, 1)))
    after = execute("gfx1151", body, **before, **registers(16, c.reshape(32, 16)))
    product = b @ a.T
    c[..., half] += np.concatenate([product[:, 0::2], product[:, 1::2]])
    np.testing.assert_array_equal(elements(after, 16, 8, np.float16), c.reshape(32, 16))


def test_gfx12_packs_16_bit_sums():
    a, b, c = RANDOM.integers(-3, 4, (3, 16, 16)).astype(np.float16)
    before = registers(0, spread(a, 2)) | registers(4, spread(b, 2)) | registers(8, spread(c, 2))
    after = execute(
        "gfx1201", "v_wmma_f16_16x16x16_f16 v[12:15], v[0:3], v[4:7], v[8:11]", **before
    )
    np.testing.assert_array_equal(elements(after, 12, 4, np.float16), spread(b @ a.T + c, 2))


def test_four_bit_integers_have_a_sign_each_and_may_saturate():
    a, b = RANDOM.integers(-8, 8, (16, 32), np.int8), RANDOM.integers(0, 16, (16, 32), np.int8)
    c = np.full((32, 8), 2**31 - 50, np.int32)
    body = "v_wmma_i32_16x16x32_iu4 v[8:15], v[0:1], v[2:3], v[8:15] neg_lo:[1,0,0] clamp"
    before = registers(0, nibbles(spread(a, 2))) | registers(2, nibbles(spread(b, 2)))
    after = execute("gfx1201", body, **before, **registers(8, c))
    expected = np.minimum(spread(b.astype(np.int64) @ a.T, 2) + c, 2**31 - 1)
    np.testing.assert_array_equal(elements(after, 8, 8, np.int32), expected)


def test_sixteen_blocks_multiply_apart():
    a, b = RANDOM.integers(-3, 4, (2, 16, 4, 4)).astype(np.float16)
    before = registers(0, a.reshape(64, 4)) | registers(2, b.reshape(64, 4))
    after = execute("gfx942", "v_mfma_f32_4x4x4_16b_f16 v[4:7], v[0:1], v[2:3], 1.0", **before)
    expected = np.einsum("bmk,bnk->bnm", a, b).reshape(64, 4) + 1
    np.testing.assert_array_equal(elements(after, 4, 4, np.float32), expected)


def test_scales_apply_to_32_steps_of_factors_of_different_formats():
    a = RANDOM.integers(-4, 5, (16, 128)).astype(ml_dtypes.float8_e4m3fn)
    b = RANDOM.integers(-4, 5, (16, 128)).astype(ml_dtypes.float4_e2m1fn)
    a_scales, b_scales = RANDOM.integers(-2, 3, (2, 16, 4))
    body = """v_mfma_scale_f32_16x16x128_f8f6f4 v[12:15], v[0:7], v[8:11], 0, v16, v17 \
        op_sel:[1,0,0] op_sel_hi:[0,1,0] blgp:4"""
    before = registers(0, np.hstack([spread(half, 4) for half in np.split(a, 2, axis=1)]))
    before |= registers(8, nibbles(spread(b, 4)))
    before |= {"v16": (a_scales.T.ravel() + 127) << 8, "v17": (b_scales.T.ravel() + 127) << 16}
    a, b = (
        factor.astype(np.float32) * np.exp2(scales).repeat(32, axis=1)
        for factor, scales in ((a, a_scales), (b, b_scales))
    )
    after = execute("gfx950", body, **before)
    np.testing.assert_array_equal(elements(after, 12, 4, np.float32), spread(b @ a.T, 4))


def test_gfx11_factors_must_be_repeated():
    body = "v_wmma_f32_16x16x16_f16 v[16:23], v[0:7], v[8:15], v[16:23]"
    with pytest.raises(HipError, match="differs between the two halves"):
        execute("gfx1151", body, v9=np.arange(32) // 31)
