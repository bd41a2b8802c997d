"""DequantizePacked, for the formats of GGUF that have 32 elements to a block."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gfxpack._frontends.onnx.operators.formulas import supported_type
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.registry import check_choice, operator
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import Tensor, apply, constant

_BLOCK = 32
_NON_LINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_HALVED_POWERS = tuple(2.0 ** (exponent - 128) for exponent in range(256))


def _half(blocks: Tensor, start: int) -> Tensor:
    low, high = (ops.narrow(blocks, 1, start + n, 1).cast(dtypes.u16) for n in range(2))
    return ops.bitcast(low | apply("shl", high, 8), dtypes.f16).cast(dtypes.f32)


def _nibbles(blocks: Tensor) -> Tensor:
    """From the last 16 bytes: all the low halves, and then the high ones."""
    pairs = ops.narrow(blocks, 1, blocks.shape[1] - 16, 16)
    return ops.concat([pairs & 15, apply("shr", pairs, 4)], 1)


def _five_bits(blocks: Tensor) -> Tensor:
    """The four bytes before the nibbles hold a fifth bit for each."""
    start, shape = blocks.shape[1] - 20, (blocks.shape[0], _BLOCK)
    holders = ops.reindex(blocks, shape, lambda at: (at[0], start + at[1] // 8))
    fifths = apply("shr", holders, constant([n % 8 for n in range(_BLOCK)], dtypes.u8)) & 1
    return (_nibbles(blocks) | apply("shl", fifths, 4)).cast(dtypes.f32)


def _bytes(blocks: Tensor) -> Tensor:
    last = ops.narrow(blocks, 1, blocks.shape[1] - _BLOCK, _BLOCK)
    return ops.bitcast(last, dtypes.i8).cast(dtypes.f32)


def _looked_up(table: Sequence[float], codes: Tensor) -> Tensor:
    return gather(constant(table, dtypes.f32), codes.cast(dtypes.i32))


_FORMATS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (18, lambda x: _half(x, 0) * (_nibbles(x).cast(dtypes.f32) - 8)),
    "gguf:q4_1": (20, lambda x: _half(x, 0) * _nibbles(x).cast(dtypes.f32) + _half(x, 2)),
    "gguf:q5_0": (22, lambda x: _half(x, 0) * (_five_bits(x) - 16)),
    "gguf:q5_1": (24, lambda x: _half(x, 0) * _five_bits(x) + _half(x, 2)),
    "gguf:q8_0": (34, lambda x: _half(x, 0) * _bytes(x)),
    "gguf:q8_1": (36, lambda x: _half(x, 0) * _bytes(x)),
    "gguf:iq4_nl": (18, lambda x: _half(x, 0) * _looked_up(_NON_LINEAR_LEVELS, _nibbles(x))),
    "gguf:mxfp4": (
        17,
        lambda x: (
            _looked_up(_HALVED_POWERS, ops.narrow(x, 1, 0, 1))
            * _looked_up(_DOUBLED_FP4, _nibbles(x))
        ),
    ),
}
"""The bytes of a block, and its elements from those."""


@operator("DequantizePacked", limits="Formats with blocks of 32 elements.")
def dequantize_packed(
    x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    check_choice("format", format, _FORMATS)
    size, decode = _FORMATS[format]
    values = decode(x.reshape((ix.product(shape) // _BLOCK, size)))
    return values.reshape(shape).cast(supported_type(output_dtype))
