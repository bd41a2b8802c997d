"""The ONNX front end."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from numpy.typing import ArrayLike

from gfxpack.frontends.onnx import operators as operators  # Importing them registers them.
from gfxpack.frontends.onnx.files import read_model
from gfxpack.frontends.onnx.importer import Importer
from gfxpack.frontends.onnx.interface import Extent, bind_constants, check_outputs, declare_inputs
from gfxpack.ir.graph import Graph

__all__ = ["load"]


def load(
    model: str | os.PathLike[str] | onnx.ModelProto,
    dims: Mapping[str, Extent | str] | None = None,
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Graph:
    """The graph of a model.

    `dims` pins a named dimension, bounds it, or ties it to others ("past+sequence"). `shapes` pins
    or bounds by input. The inputs in `constants` take those values and are inputs no longer.
    """
    proto, path = (model, None) if isinstance(model, onnx.ModelProto) else read_model(Path(model))
    importer = Importer(proto, path)
    bound = bind_constants(proto.graph, constants or {})
    inputs = declare_inputs(proto.graph, dims or {}, shapes or {}, bound)
    return Graph(inputs, check_outputs(importer.run({**inputs, **bound})))
