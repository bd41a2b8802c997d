"""Casts between element types."""

from __future__ import annotations

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.formulas import (
    supported_type,
)
from gfxpack._frontends.onnx.registry import operator
from gfxpack._frontends.onnx.small_types import SMALL, decode, encode
from gfxpack._ir import dtypes, ops
from gfxpack._ir.dtypes import DType
from gfxpack._ir.tensor import Tensor


def convert(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """A cast, from and to small types as well."""
    if x.dtype == dtype or dtype not in SMALL:
        return x if x.dtype == dtype else decode(x).cast(dtype)
    return encode(decode(x), dtype, bool(saturate), round_mode)


@operator("Cast", small_types=True)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, supported_type(to, SMALL), saturate, round_mode)


@operator("CastLike", small_types=True)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, like.dtype, saturate, round_mode)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = supported_type(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise Error(f"{x.dtype.name} and {dtype.name} differ in size")
    return x.cast(dtype) if dtypes.boolean in (x.dtype, dtype) else ops.bitcast(x, dtype)
