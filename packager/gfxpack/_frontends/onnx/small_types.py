"""Floats of 8 bits or fewer and integers of 4 or fewer, which kernels know only as bytes.

A tensor of such a type is a constant, a bitcast of uint8, or a view or concatenation of those.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np

from gfxpack._frontends.onnx.registry import check_choice
from gfxpack._ir import dtypes, ops
from gfxpack._ir.dtypes import DType
from gfxpack._ir.folding import fold
from gfxpack._ir.ops import where
from gfxpack._ir.primitives import Concat, Constant, View
from gfxpack._ir.tensor import Tensor, apply, constant

INTEGERS = tuple(np.dtype(getattr(ml_dtypes, name)) for name in ("int4", "uint4", "int2", "uint2"))
FLOATS = tuple(
    np.dtype(getattr(ml_dtypes, f"float{name}"))
    for name in (
        *("8_e4m3fn", "8_e4m3fnuz", "8_e5m2", "8_e5m2fnuz", "8_e8m0fnu"),
        *("6_e2m3fn", "6_e3m2fn", "4_e2m1fn"),
    )
)
SMALL = (*INTEGERS, *FLOATS)

_ENCODED_BY_KERNELS = (dtypes.f8, dtypes.f8z)
_MANTISSA_BITS, _BIAS = 23, 127


def integer_range(dtype: DType) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return int(info.min), int(info.max)


def bit_width(dtype: DType) -> int:
    if dtype not in SMALL:
        return 8 * dtype.itemsize
    return int((ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits)


def to_bytes(x: Tensor) -> Tensor:
    """The bits, as uint8. A tensor of another type stays as it is."""
    if x.dtype not in SMALL:
        return x
    match x.op:
        case Constant():
            return fold(ops.bitcast(x, dtypes.u8))
        case View(mapping):
            return to_bytes(x.base).view(mapping)
        case Concat(axis):
            return ops.concat([to_bytes(part) for part in x.inputs], axis)
    return x.inputs[0]


def from_bytes(x: Tensor, dtype: DType) -> Tensor:
    """Undoes `to_bytes` of a tensor of `dtype`."""
    return ops.bitcast(x, dtype) if dtype in SMALL else x


def decode(x: Tensor) -> Tensor:
    """Exactly, as int8 or fp32. A tensor of another type stays as it is."""
    if x.dtype not in SMALL:
        return x
    raw = to_bytes(x)
    if x.dtype in dtypes.FLOAT8S or (x.dtype == dtypes.f4 and isinstance(x.base.op, Constant)):
        return x.cast(dtypes.f32)
    if x.dtype in INTEGERS:
        least, greatest = integer_range(x.dtype)
        return ((raw + -least) & (greatest - least)).cast(dtypes.i8) + least
    with np.errstate(invalid="ignore"):
        table = np.arange(256, dtype=np.uint8).view(x.dtype).astype(np.float32)
    return ops.gather(constant(table), [raw.cast(dtypes.i32)])


def encode(x: Tensor, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """ONNX's Cast: integers keep their low bits, and floats round to the nearest even."""
    if dtype in INTEGERS:
        least, greatest = integer_range(dtype)
        whole = x.cast(dtypes.i32) & (greatest - least)
        return from_bytes(whole.cast(dtypes.u8), dtype)
    x = x if x.dtype == dtypes.f64 else x.cast(dtypes.f32)
    if dtype in _ENCODED_BY_KERNELS and saturate and x.dtype == dtypes.f32:
        return from_bytes(ops.bitcast(ops.saturate(x, dtype), dtypes.u8), dtype)
    magnitude = _to_fp32_without_double_rounding(apply("abs", x))
    if dtype == dtypes.e8:
        return from_bytes(_exponent(magnitude, saturate, round_mode).cast(dtypes.u8), dtype)
    is_negative = ops.bitcast(x.cast(dtypes.f32), dtypes.i32) < 0
    return from_bytes(_float_code(magnitude, is_negative, dtype, saturate).cast(dtypes.u8), dtype)


def _to_fp32_without_double_rounding(magnitude: Tensor) -> Tensor:
    """Round to odd: an inexact result gets an odd last bit, so it is never a tie later."""
    if magnitude.dtype == dtypes.f32:
        return magnitude
    near = magnitude.cast(dtypes.f32)
    bits, back = ops.bitcast(near, dtypes.i32), near.cast(dtypes.f64)
    odd = where(back > magnitude, (bits - 1) | 1, where(back < magnitude, bits | 1, bits))
    return ops.bitcast(odd, dtypes.f32)


def _float_code(magnitude: Tensor, is_negative: Tensor, dtype: DType, saturate: bool) -> Tensor:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]

    def code_of(value: float) -> int:
        return int(np.array(value, np.float32).astype(dtype).view(np.uint8))

    dropped, least_exponent = _MANTISSA_BITS - info.nmant, info.minexp
    bits = ops.bitcast(apply("min", magnitude, 2 * float(info.max)), dtypes.i32)
    nearest = apply(
        "shr", bits + (apply("shr", bits, dropped) & 1) + 2 ** (dropped - 1) - 1, dropped
    )
    normal = nearest - ((_BIAS + least_exponent - 1) << info.nmant)
    steps = apply("min", magnitude, 2.0**least_exponent) * 2.0 ** (info.nmant - least_exponent)
    code = where(magnitude < 2.0**least_exponent, apply("round", steps).cast(dtypes.i32), normal)

    largest, has_nan = code_of(float(info.max)), info.bits == 8
    beyond = largest if saturate or not has_nan else code_of(np.inf)
    code = where(code > largest, beyond, code)
    signed = code | 2 ** (info.bits - 1)
    if code_of(-0.0) == 0:  # The sign bit alone stands for NaN.
        signed = where(code > 0, signed, code)
    is_nan = apply("ne", magnitude, magnitude)
    return where(is_nan, code_of(np.nan), where(is_negative, signed, code))


def _exponent(magnitude: Tensor, saturate: bool, round_mode: str) -> Tensor:
    nudges = {"down": 0, "nearest": 2 ** (_MANTISSA_BITS - 1), "up": 2**_MANTISSA_BITS - 1}
    check_choice("round_mode", round_mode, nudges)
    bits = ops.bitcast(magnitude, dtypes.u32)
    code = apply("shr", bits + nudges[round_mode], _MANTISSA_BITS)
    # The least power, 2^-127, is subnormal in fp32.
    least_kept = {"down": 2**23 - 1, "nearest": 3 * 2**21 - 1, "up": 2**22}[round_mode]
    code = where(bits <= least_kept, 0, apply("max", code, 1))
    code = apply("min", code, 254) if saturate else code
    return where(magnitude < np.inf, code, 255)
