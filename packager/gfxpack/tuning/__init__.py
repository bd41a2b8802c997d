"""Choosing each kernel's configuration, by a cost model that reads only the target file."""

from __future__ import annotations

from gfxpack.fusion import Group
from gfxpack.ir.primitives import Attention
from gfxpack.targets import Target
from gfxpack.tuning.attention import rank_attention
from gfxpack.tuning.contraction import rank_contraction
from gfxpack.tuning.machine import Candidate
from gfxpack.tuning.rows import rank_rows

__all__ = ["Candidate", "rank"]

_USUAL_COUNT = 20


def rank(group: Group, target: Target, count: int | None = _USUAL_COUNT) -> list[Candidate]:
    """The `count` most promising configurations, or all that fit the target; the best first."""
    if group.anchor is None:
        return rank_rows(group, target, count)
    if isinstance(group.anchor.op, Attention):
        return rank_attention(group, target, count)
    return rank_contraction(group, target, count)
