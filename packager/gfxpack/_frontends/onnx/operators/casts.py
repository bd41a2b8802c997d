"""Casts between element types."""

from __future__ import annotations

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.formulas import (
    supported_type,
)
from gfxpack._frontends.onnx.registry import operator
from gfxpack._frontends.onnx.small_types import (
    SMALL,
    bit_width,
    decode,
    encode,
    from_bytes,
    to_bytes,
)
from gfxpack._ir import dtypes, ops
from gfxpack._ir.dtypes import DType
from gfxpack._ir.tensor import Tensor


def _convert(x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if dtype in SMALL:
        return encode(decode(x), dtype, bool(saturate), round_mode)
    return decode(x).cast(dtype)


@operator("Cast", small_types=True)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _convert(x, supported_type(to, SMALL), saturate, round_mode)


@operator("CastLike", small_types=True)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _convert(x, like.dtype, saturate, round_mode)


@operator("BitCast", small_types=True)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = supported_type(to, SMALL)
    if bit_width(dtype) != bit_width(x.dtype):
        raise Error(f"{x.dtype.name} and {dtype.name} differ in size")
    bits, kept_as = to_bytes(x), dtypes.u8 if dtype in SMALL else dtype
    is_truth = dtypes.boolean in (bits.dtype, kept_as)
    return from_bytes(bits.cast(kept_as) if is_truth else ops.bitcast(bits, kept_as), dtype)
