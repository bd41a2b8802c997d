"""The options of a build, passed down to every stage."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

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
    tuning: tuple[Path, ...] = ()
    """Records of measurements, which override the cost model."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then build the kernels."""
    disabled_passes: frozenset[str] = frozenset()
