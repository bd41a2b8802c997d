"""Operations in which the order of elements matters: scatters, scans and sorts."""

from __future__ import annotations

from typing import Literal

from gfxpack._errors import Error
from gfxpack._ir import dtypes
from gfxpack._ir.index import Size
from gfxpack._ir.primitives import CombineKind, Scan, Scatter, Sort
from gfxpack._ir.tensor import Tensor


def scatter(
    data: Tensor,
    rows: Tensor,
    updates: Tensor,
    kind: Literal["set"] | CombineKind = "set",
    rising: bool = False,
) -> Tensor:
    """`data[g, rows[g, u]] = updates[g, u]`, or the two combined. Rows outside are skipped."""
    fits = data.rank == 3 and updates.shape == (*rows.shape, data.shape[2])
    if not fits or (rows.shape[0], updates.dtype) != (data.shape[0], data.dtype):
        raise Error(f"cannot scatter {updates} into rows {list(rows.shape)} of {data}")
    if updates.max_size == 0 or data.max_size == 0:
        return data
    operands = [data, rows.cast(dtypes.i32), updates]
    return Tensor(Scatter(kind, rising), operands, data.shape, data.dtype)


def scan(x: Tensor, kind: CombineKind = "sum") -> Tensor:
    """Running results along the last axis."""
    if x.max_size == 0 or x.shape[-1] == 1:
        return x
    return Tensor(Scan(kind), [x], x.shape, x.dtype)


def argsort(x: Tensor, descending: bool = False, count: Size | None = None) -> Tensor:
    """The first `count` positions along the last axis, by default all, in a stable order."""
    shape = x.shape if count is None else (*x.shape[:-1], count)
    return Tensor(Sort(descending), [x], shape, dtypes.i32)
