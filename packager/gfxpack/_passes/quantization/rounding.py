"""Rounding `[G, N, K]` weights to each narrow format."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gfxpack._ir import dtypes
from gfxpack._ir.dtypes import Array, DType
from gfxpack._ir.interpreter.arithmetic import saturate
from gfxpack._passes.quantization.products import Weights

_SHRINKAGES = (1.0, 0.95, 0.9)
_MX_GROUP, _E8_BIAS = 32, 127
_HALF_SCALES = (2.0**-10, 2.0**15)  # If the largest lies between these, fp16 serves for all.
_CHUNK = 1 << 16  # Elements that are worked on together, in the cache.

_Attempt = tuple[Array, tuple[Array, ...]]
"""For groups that lie in columns: what they come to, then their codes and their parameters."""


def to_int8(values: Array) -> Weights:
    """Symmetric, with a scale for each channel."""
    scales = _channel_scales(values, 127)
    return Weights(saturate(values / scales, dtypes.i8), scales, None, values.shape[2])


def to_float8(values: Array, dtype: DType) -> Weights:
    """Both formats get the same bytes, so a bundle holds them once: FNUZ reads them as half."""
    scales = _channel_scales(values, dtypes.saturation(dtypes.f8)[1])
    codes = saturate(values / scales, dtypes.f8).view(np.uint8)
    codes[codes == 0x80] = 0
    return Weights(codes.view(dtype), scales * (1 + (dtype == dtypes.f8z)), None, values.shape[2])


def to_int4(values: Array, group: int) -> Weights:
    """Each group has a zero, and the best scale of a few that give up more or less of its range."""
    in_half = _HALF_SCALES[0] < np.abs(values).max() / 8 < _HALF_SCALES[1]
    scale_type = dtypes.f16 if in_half else dtypes.f32

    def attempts(x: Array) -> list[_Attempt]:
        low, high = x.min(0, initial=0), x.max(0, initial=0)
        results: list[_Attempt] = []
        for shrinkage in _SHRINKAGES:
            step = _positive((high - low) * (shrinkage / 15))
            zero = np.clip(np.rint(7.5 - (high + low) / (2 * step)), 0, 15)
            steps = np.clip(np.rint(x / step), -zero, 15 - zero)
            scale = ((x * steps).sum(0) / _positive((steps * steps).sum(0))).astype(scale_type)
            results.append((steps * scale.astype(np.float32), (steps + zero, scale, zero)))
        return results

    codes, scales, zeros = _best(values, group, attempts)
    return Weights(nibbles(codes), scales, nibbles(zeros), group)


def to_mxfp4(values: Array) -> Weights:
    """Scales are powers of two: the standard's, or the next, under which nothing saturates."""

    def attempts(x: Array) -> list[_Attempt]:
        _, exponent = np.frexp(np.abs(x).max(0))
        results: list[_Attempt] = []
        for headroom in (3, 2):
            power = np.maximum(exponent - headroom, 1 - _E8_BIAS)
            codes = saturate(np.ldexp(x, -power), dtypes.f4)
            parts = codes.view(np.uint8), (power + _E8_BIAS).astype(np.uint8)
            results.append((np.ldexp(codes.astype(np.float32), power), parts))
        return results

    codes, scales = _best(values, _MX_GROUP, attempts)
    return Weights(codes.view(dtypes.f4), scales.view(dtypes.e8), None, _MX_GROUP)


def nibbles(whole: Array) -> Array:
    return whole.astype(np.uint8).view(dtypes.u4)


def _best(values: Array, group: int, attempts: Callable[[Array], list[_Attempt]]) -> list[Array]:
    """The codes and parameters of each group's attempt with the least squared error."""
    *channels, depth = values.shape
    groups = np.pad(values, [(0, 0), (0, 0), (0, -depth % group)]).reshape(-1, group)
    chunks = []
    for first in range(0, len(groups), _CHUNK // group):
        x = np.ascontiguousarray(groups[first : first + _CHUNK // group].T)
        results, parts = zip(*attempts(x), strict=True)
        choice = np.argmin([np.square(result - x).sum(0) for result in results], 0)
        chunks.append([np.choose(choice, options).T for options in zip(*parts, strict=True)])
    codes, *parameters = (
        np.concatenate(each).reshape(*channels, -1) for each in zip(*chunks, strict=True)
    )
    return [codes[..., :depth], *parameters]


def _channel_scales(values: Array, largest: float) -> Array:
    return _positive(np.abs(values).max(2, keepdims=True) / largest)


def _positive(divisors: Array) -> Array:
    return np.maximum(divisors, np.finfo(np.float32).tiny)
