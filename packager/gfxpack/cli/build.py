"""`gfxpack build`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gfxpack.cli.output import format_bytes, progress_bar
from gfxpack.cli.settings import parse_constants, parse_dims, parse_shapes


def build(
    model: Path,
    /,
    *,
    target: Annotated[list[str], Parameter(alias="-t")],
    output: Annotated[Path, Parameter(alias="-o")],
    precision: str | None = None,
    dim: list[str] | None = None,
    shape: list[str] | None = None,
    constant: list[str] | None = None,
    fast_math: bool = False,
    jobs: Annotated[int | None, Parameter(alias="-j")] = None,
    no_cache: bool = False,
    compress: str = "zstd",
) -> None:
    """Compile an ONNX model into a bundle for one or more GPUs.

    Example: `gfxpack build model.onnx --target gfx1151,gfx942 --precision fp16 -o model.gfxpack`

    Parameters
    ----------
    model
        An ONNX file.
    target
        GPU names, product names or target files, separated by commas. See `gfxpack targets`.
    output
        The bundle to write.
    precision
        `fp16`; by default, the model's own. Inputs and outputs keep their types.
    dim
        Pin, bound or tie a symbolic dimension: `NAME=8`, `NAME=1..512` or `NAME=a+b`. Repeatable.
    shape
        The same by input: `INPUT=1x3x224x224`, where a size may be a range. Repeatable.
    constant
        Fix the values of an input, such as a shape: `INPUT=2,3,4`. Repeatable.
    fast_math
        Allow rewrites that change rounding by more than reassociation does.
    jobs
        How many kernels to compile at once; by default, one per core.
    no_cache
        Neither read nor write the cache of compiled kernels.
    compress
        `zstd`, or `none` to store weights and code raw and aligned.
    """
    from gfxpack.builder import build_bundle
    from gfxpack.options import Options
    from gfxpack.request import make_request

    targets = [name.strip() for names in target for name in names.split(",") if name.strip()]
    options = Options(precision=precision, fast_math=fast_math, jobs=jobs, cache=not no_cache)
    dims, shapes = parse_dims(dim or []), parse_shapes(shape or [])
    constants = parse_constants(constant or [])
    request = make_request(model, targets, output, options, dims, shapes, constants, compress)
    with progress_bar("Optimising the graph", "Compiling kernels") as progress:
        build_bundle(request, progress)
    names = ", ".join(each.name for each in request.targets)
    print(f"Wrote {output} ({format_bytes(output.stat().st_size)}) for {names}.")
