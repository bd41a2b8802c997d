"""The ONNX front end.

`importer` walks the nodes of a `model`, and finds each in the `registry` of `operators`. Those
give tensors, and ask `sizes` for the values that shapes depend on.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from numpy.typing import ArrayLike

from gfxpack._errors import Error
from gfxpack._frontends.onnx import operators as operators  # Importing them registers them.
from gfxpack._frontends.onnx.attempts import import_model
from gfxpack._frontends.onnx.dimensions import Steps
from gfxpack._frontends.onnx.model.files import read_outline
from gfxpack._frontends.onnx.model.placeholders import without_placeholders
from gfxpack._frontends.onnx.waits import without_waits
from gfxpack._ir.graph import Graph
from gfxpack._sizes import Extent

__all__ = ["load"]


def load(
    model: str | os.PathLike[str] | onnx.ModelProto,
    dims: Mapping[str, Extent | str] | None = None,
    shapes: Mapping[str, Sequence[Extent]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    max_data_size: int | None = None,
    steps: Steps | None = None,
    states: Mapping[str, str] | None = None,
) -> Graph:
    """The graph of a model.

    `dims` pins a named dimension, bounds it, or ties it to others ("past+sequence"). `shapes` pins
    or bounds by input. The inputs in `constants` take those values and are inputs no longer.
    `max_data_size` bounds the sizes that are read from data. `steps` replaces the search for them.
    `states` has the output that is each kept input's next value.
    """
    if isinstance(model, onnx.ModelProto):
        proto, path = model, None
    else:
        proto = read_outline(path := Path(model))
    proto = without_placeholders(proto, states or {})
    imported = import_model(
        proto, path, dims or {}, shapes or {}, constants or {}, max_data_size, steps
    )
    if imported.raised:
        needs = " and ".join(f"'{name}' from {low}" for name, low in imported.raised.items())
        raise Error(f"{imported.complaint}. With --dim or --shape, start {needs}.")
    return without_waits(imported.graph, imported.table.symbols)
