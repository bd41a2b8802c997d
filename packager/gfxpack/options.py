"""The options of a build, passed down to every stage."""

from __future__ import annotations

from dataclasses import dataclass

PRECISIONS = ("fp16",)


@dataclass(frozen=True)
class Options:
    precision: str | None = None
    """One of `PRECISIONS`, or None for the model's own. Inputs and outputs keep their types."""
    fast_math: bool = False
    """Allow rewrites that change rounding by more than reassociation does."""
    jobs: int | None = None
    """How many kernels to compile at once; by default, one per core."""
    cache: bool = True
