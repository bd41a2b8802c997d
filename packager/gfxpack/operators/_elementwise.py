"""The elementwise functions that users may name, and the operands that each takes."""

from __future__ import annotations

from collections.abc import Sequence

from gfxpack._errors import UsageError
from gfxpack._ir import dtypes
from gfxpack._ir.tensor import Operand, Tensor

_FLOATS, _INTEGERS, _TRUTHS = "f", "iu", "b"
_GROUPS = (
    (1, _FLOATS, "exp log sqrt rsqrt erf sigmoid floor ceil round trunc"),
    (1, _FLOATS, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"),
    (1, _FLOATS + _INTEGERS, "neg abs"),
    (2, _FLOATS + _INTEGERS, "add sub mul div rem pow min max lt le"),
    (2, _FLOATS + _INTEGERS + _TRUTHS, "eq ne"),
    (1, _INTEGERS + _TRUTHS, "not"),
    (2, _INTEGERS + _TRUTHS, "and or xor"),
    (2, _INTEGERS, "shl shr"),
)
SIGNATURES = {name: (count, kinds) for count, kinds, names in _GROUPS for name in names.split()}
"""The number of operands, and the kinds of their type as NumPy spells those."""


def check_operands(function: str, operands: Sequence[Operand]) -> None:
    if function not in SIGNATURES:
        raise UsageError(f"{function!r} is not one of {', '.join(sorted(SIGNATURES))}.")
    count, kinds = SIGNATURES[function]
    if len(operands) != count:
        raise UsageError(f"'{function}' takes {count} operand(s), not {len(operands)}.")
    for x in operands:
        if (
            isinstance(x, Tensor)
            and ("f" if dtypes.is_float(x.dtype) else x.dtype.kind) not in kinds
        ):
            raise UsageError(f"'{function}' does not work on {x.dtype.name}; cast it first.")
    check_numbers(operands)


def check_numbers(operands: Sequence[object]) -> None:
    """Numbers take the tensors' type, in which `ids * 0.5` would quietly be `ids * 0`."""
    fractions = [x for x in operands if isinstance(x, float) and not x.is_integer()]
    for x in operands:
        if fractions and isinstance(x, Tensor) and not dtypes.is_float(x.dtype):
            raise UsageError(f"{x.dtype.name} cannot hold {fractions[0]}; cast the tensor first.")
