"""The compiler's Python interface. It imports the compiler only when called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx
    from numpy.typing import ArrayLike


def build(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    targets: Sequence[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    precision: str | None = None,
    dims: Mapping[str, int | tuple[int, int] | str] | None = None,
    shapes: Mapping[str, Sequence[int | tuple[int, int]]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    fast_math: bool = False,
    jobs: int | None = None,
    cache: bool = True,
    compress: str = "zstd",
) -> None:
    """Compile an ONNX model into a bundle, which appears at `output` whole or not at all.

    Args:
        model: The path of an ONNX file, or a loaded model.
        targets: GPU names, product names, or paths of target files.
        output: Where to write the bundle.
        precision: "fp16", or None for the model's own. Inputs and outputs keep their types.
        dims: For each symbolic dimension a size, inclusive (low, high) bounds, or a sum of
            products of other dimensions, such as "past+sequence".
        shapes: By input name, a size or bounds for each axis.
        constants: Values for inputs that must be known now, such as a Reshape's shape.
        fast_math: Allow rewrites that change rounding by more than reassociation does.
        jobs: How many kernels to compile at once; by default, one per core.
        cache: Whether to reuse and keep compiled kernels.
        compress: "zstd", or "none" to store weights and code raw and aligned.

    Raises:
        gfxpack.Error: If an argument is wrong or the model cannot be compiled.
    """
    from gfxpack.builder import build_bundle
    from gfxpack.options import Options
    from gfxpack.request import make_request

    options = Options(precision=precision, fast_math=fast_math, jobs=jobs, cache=cache)
    build_bundle(make_request(model, targets, output, options, dims, shapes, constants, compress))
