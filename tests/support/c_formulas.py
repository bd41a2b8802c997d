"""C expressions without undefined behaviour, each with what NumPy says that it means.

a, b and c are values of the type T, which has N bits; k is a constant, s a shift, t a condition.
`$` stands for clang's prefix of elementwise builtins.
"""

from fractions import Fraction

import numpy as np


def _exact_fma(a, b, c):
    if not np.isfinite([a, b, c]).all():
        return c if np.isfinite([a, b]).all() else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if abs(exact) >= 2**1024 - 2**970:
        return np.inf if exact > 0 else -np.inf
    return float(exact) if exact else (a * b + c if a == 0 or b == 0 else 0.0)


def fma(a, b, c):
    if a.dtype == np.float64:
        return np.vectorize(_exact_fma, [np.float64])(a, b, c)
    # The sum is rounded to odd, which makes a second rounding harmless.
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    moves = np.isfinite(error) & (error != 0) & (total.view(np.uint64) % 2 == 0)
    total = np.where(moves, np.nextafter(total, error * np.inf), total)
    return total.astype(a.dtype)


def maximum(a, b):
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


def minimum(a, b):
    return -maximum(-a, -b)


def _on_integers(function):
    """Applies a function of Python's integers and the width, and wraps its result."""

    def apply(*arrays):
        bits = 8 * arrays[0].itemsize
        exact = np.frompyfunc(lambda *values: function(bits, *values) % 2**bits, len(arrays), 1)
        return exact(*(each.astype(object) for each in arrays)).astype(np.uint64)

    return apply


def _saturating(a, b, sign):
    info = np.iinfo(a.dtype)
    return np.clip(a.astype(object) + sign * b.astype(object), info.min, info.max)


def _divisor(b):
    """Never 0 or -1."""
    return (b >> 1 | 1) & ~b.dtype.type(2)


def _quotient(a, b):
    return (a - np.fmod(a, b)) // b


def _quarter_off(a):
    return a >> 2 * a.itemsize


_ones = _on_integers(lambda n, a: (a % 2**n).bit_count())
_reversed = _on_integers(lambda n, a: int(f"{a % 2**n:0{n}b}"[::-1], 2))
_leading_zeros = _on_integers(lambda n, a, k: n - (a % 2**n).bit_length() if a else k)
_trailing_zeros = _on_integers(lambda n, a, k: (a & -a).bit_length() - 1 if a else k)
_funnel_left = _on_integers(lambda n, a, b, c: (a << n | b % 2**n) << c % n >> n)
_funnel_right = _on_integers(lambda n, a, b, c: (a << n | b % 2**n) >> c % n)

_FOR_ALL = {
    "a + b": lambda a, b: a + b,
    "a - b": lambda a, b: a - b,
    "a * b": lambda a, b: a * b,
    "-a": lambda a: -a,
    "a * k": lambda a, k: a * k,
    "a + k": lambda a, k: a + k,
    "t ? a : b": lambda t, a, b: np.where(t, a, b),
    "t ? a : k": lambda t, a, k: np.where(t, a, k),
    "a < b ? a : c": lambda a, b, c: np.where(a < b, a, c),
    "a == b ? b : c": lambda a, b, c: np.where(a == b, b, c),
    "a >= k ? b : c": lambda a, k, b, c: np.where(a >= k, b, c),
}

FOR_FLOATS = _FOR_ALL | {
    "a / b": lambda a, b: a / b,
    "$abs(a) * b": lambda a, b: abs(a) * b,
    "-$abs(a) + b": lambda a, b: -abs(a) + b,
    "$fma(a, b, c)": fma,
    "$fma(-a, k, c)": lambda a, k, c: fma(-a, k, c),
    "$fma(a, b, k)": lambda a, b, k: fma(a, b, k),
    "$floor(a)": lambda a: np.floor(a),
    "$ceil(a)": lambda a: np.ceil(a),
    "$trunc(a)": lambda a: np.trunc(a),
    "$roundeven(a)": lambda a: np.rint(a),
    "$minimum(a, b)": minimum,
    "$maximum($maximum(a, b), c)": lambda a, b, c: maximum(maximum(a, b), c),
    "$minimum($maximum(a, b), c)": lambda a, b, c: minimum(maximum(a, b), c),
    # Adding zero hides which of two zeros these choose.
    "$maxnum(a, b) + (T)0": lambda a, b: np.fmax(a, b) + 0,
    "$minnum($minnum(a, b), c) + (T)0": lambda a, b, c: np.fmin(np.fmin(a, b), c) + 0,
    "$maxnum($minnum(a, b), c) + (T)0": lambda a, b, c: np.fmax(np.fmin(a, b), c) + 0,
    "$minnum($maxnum(a, (T)0), (T)1) + (T)0": lambda a: np.fmin(np.fmax(a, 0), 1) + 0,
    "a != a ? b : c": lambda a, b, c: np.where(a != a, b, c),
    "a > b ? -a : $abs(c)": lambda a, b, c: np.where(a > b, -a, abs(c)),
    "$copysign(a, b == b ? b : k)": lambda a, b, k: np.copysign(a, np.where(b == b, b, k)),
}

FOR_INTEGERS = _FOR_ALL | {
    "a & b": lambda a, b: a & b,
    "a | b": lambda a, b: a | b,
    "a ^ b": lambda a, b: a ^ b,
    "~a": lambda a: ~a,
    "a & k": lambda a, k: a & k,
    "a & ~b": lambda a, b: a & ~b,
    "~(a ^ b)": lambda a, b: ~(a ^ b),
    "a ^ b ^ c": lambda a, b, c: a ^ b ^ c,
    "a | b | c": lambda a, b, c: a | b | c,
    "(a & b) | (~a & c)": lambda a, b, c: (a & b) | (~a & c),
    "(a & k) | b": lambda a, k, b: (a & k) | b,
    "(a ^ b) + c": lambda a, b, c: (a ^ b) + c,
    "a + b + c": lambda a, b, c: a + b + c,
    "a * b + c": lambda a, b, c: a * b + c,
    "a << s": lambda a, s: a << s,
    "a >> s": lambda a, s: a >> s,
    "(T)(a << s) + b": lambda a, s, b: (a << s) + b,
    "(T)(a << s) | b": lambda a, s, b: (a << s) | b,
    "(a >> s) & k": lambda a, s, k: (a >> s) & k,
    "(T)(a << s) >> s": lambda a, s: (a << s) >> s,
    "(T)(a >> (T)(N / 4)) * (T)(b >> (T)(N / 4))": lambda a, b: _quarter_off(a) * _quarter_off(b),
    "$min(a, b)": lambda a, b: np.minimum(a, b),
    "$max(a, b)": lambda a, b: np.maximum(a, b),
    "$min($min(a, b), c)": lambda a, b, c: np.min([a, b, c], axis=0),
    "$max($min(a, b), c)": lambda a, b, c: np.maximum(np.minimum(a, b), c),
    "$max($min(a, b), $min($max(a, b), c))": lambda a, b, c: np.sort([a, b, c], axis=0)[1],
    "$max(a, b) - $min(a, b)": lambda a, b: np.maximum(a, b) - np.minimum(a, b),
    "$add_sat(a, b)": lambda a, b: _saturating(a, b, 1),
    "$sub_sat(a, b)": lambda a, b: _saturating(a, b, -1),
    "$popcount(a)": lambda a: _ones(a),
    "$bitreverse(a)": lambda a: _reversed(a),
    "$clzg(a, k)": lambda a, k: _leading_zeros(a, k),
    "$ctzg(a, k)": lambda a, k: _trailing_zeros(a, k),
    "$fshl(a, b, c)": lambda a, b, c: _funnel_left(a, b, c),
    "$fshr(a, a, s)": lambda a, s: _funnel_right(a, a, s),
    "a / (T)7": lambda a: _quotient(a, 7),
    "a % (T)10": lambda a: np.fmod(a, 10),
    "a / (T)((b >> 1 | (T)1) & ~(T)2)": lambda a, b: _quotient(a, _divisor(b)),
    "a % (T)((b >> 1 | (T)1) & ~(T)2)": lambda a, b: np.fmod(a, _divisor(b)),
}
