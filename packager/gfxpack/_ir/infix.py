"""Python's operators as elementwise functions, for the compiler's tensors and for users'."""

from __future__ import annotations

from typing import Any, Self

from gfxpack._ir.dtypes import Number
from gfxpack._ir.index import Expr


class InfixOperators:
    """Without `==` and `!=`, since the compiler compares its tensors by identity."""

    __slots__ = ()
    __array_ufunc__ = None  # So that `np.float32(2) * tensor` comes to `__rmul__`.

    def _apply(self, function: str, *operands: Any) -> Self:
        raise NotImplementedError

    def __add__(self, other: Self | Number | Expr) -> Self:
        return self._apply("add", self, other)

    def __radd__(self, other: Self | Number | Expr) -> Self:
        return self._apply("add", other, self)

    def __sub__(self, other: Self | Number | Expr) -> Self:
        return self._apply("sub", self, other)

    def __rsub__(self, other: Self | Number | Expr) -> Self:
        return self._apply("sub", other, self)

    def __mul__(self, other: Self | Number | Expr) -> Self:
        return self._apply("mul", self, other)

    def __rmul__(self, other: Self | Number | Expr) -> Self:
        return self._apply("mul", other, self)

    def __truediv__(self, other: Self | Number | Expr) -> Self:
        return self._apply("div", self, other)

    def __rtruediv__(self, other: Self | Number | Expr) -> Self:
        return self._apply("div", other, self)

    def __neg__(self) -> Self:
        return self._apply("neg", self)

    def __lt__(self, other: Self | Number | Expr) -> Self:
        return self._apply("lt", self, other)

    def __le__(self, other: Self | Number | Expr) -> Self:
        return self._apply("le", self, other)

    def __gt__(self, other: Self | Number | Expr) -> Self:
        return self._apply("lt", other, self)

    def __ge__(self, other: Self | Number | Expr) -> Self:
        return self._apply("le", other, self)

    def __and__(self, other: Self | Number | Expr) -> Self:
        return self._apply("and", self, other)

    def __or__(self, other: Self | Number | Expr) -> Self:
        return self._apply("or", self, other)

    def __invert__(self) -> Self:
        return self._apply("not", self)
