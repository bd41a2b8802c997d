"""The flags that every command which compiles a model shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from gfxpack.cli.settings import assignments, parse_constants, parse_models
from gfxpack.options import Options
from gfxpack.sizes import DIM_FORM, SHAPE_FORM

if TYPE_CHECKING:
    from gfxpack.request import Subject


@Parameter(name="*", group="The model")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    precision: str | None = None
    """`fp16`; by default, the model's own. Inputs and outputs keep their types."""
    dim: list[str] | None = None
    """Pin, bound or tie a dimension: `NAME=8`, `NAME=1..512` or `NAME=a+b`.
    `NAME=1,128,1..512` adds programs specialised for 1 and 128. Repeatable."""
    shape: list[str] | None = None
    """The same by input: `INPUT=1x3x224x224`, where a size may be a range. Repeatable."""
    constant: list[str] | None = None
    """Fix the values of an input, such as a shape: `INPUT=2,3,4`. Repeatable."""
    max_data_size: int | None = None
    """The bound for sizes that only the data decides."""
    fast_math: bool = False
    """Allow rewrites that change rounding by more than reassociation does."""
    disable_pass: list[str] | None = None
    """Leave out one of `gfxpack passes`. Repeatable."""

    def subject(self, models: Sequence[str]) -> Subject:
        from gfxpack.request import make_subject

        return make_subject(
            parse_models(models),
            assignments(self.dim or [], "--dim", DIM_FORM),
            assignments(self.shape or [], "--shape", SHAPE_FORM),
            parse_constants(self.constant or []),
            self.max_data_size,
        )

    def options(self) -> Options:
        disabled = frozenset(self.disable_pass or [])
        return Options(self.precision, self.fast_math, disabled_passes=disabled)


@Parameter(name="*", group="The work")
@dataclass(frozen=True, kw_only=True)
class WorkFlags:
    jobs: Annotated[int | None, Parameter(alias="-j")] = None
    """How many kernels to compile at once; by default, one per core."""
    no_cache: bool = False
    """Neither read nor write the cache of compiled kernels."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers then compile the kernels."""

    def applied_to(self, options: Options) -> Options:
        return replace(options, jobs=self.jobs, cache=not self.no_cache, scheduler=self.scheduler)


NO_MODEL_FLAGS, NO_WORK_FLAGS = ModelFlags(), WorkFlags()
