"""Settings that let a model be built for given inputs, found from the importer's refusals."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx

from gfxpack._frontends.onnx import load
from gfxpack._frontends.onnx.sizes.known import SHAPE_LIKE, RunTimeValueError
from gfxpack._ir.dtypes import Array
from gfxpack._ir.graph import Graph


@dataclass
class Binding:
    """The arguments of `load`."""

    shapes: dict[str, tuple[int, ...]]
    constants: dict[str, Array] = field(default_factory=dict)
    max_data_size: int | None = None


def bind(
    model: onnx.ModelProto,
    inputs: Mapping[str, Array],
    max_data_size: int,
    binds_constants: bool = True,
) -> tuple[Binding, Graph]:
    """An input becomes a constant only if its value is needed, or it is an unbounded shape."""
    binding = Binding({name: x.shape for name, x in inputs.items()})
    while True:
        try:
            return binding, load(model, **vars(binding))
        except RunTimeValueError as error:
            causes = {name: inputs[name] for name in error.inputs if name in inputs}
            are_few = (
                binds_constants
                and bool(causes)
                and all(x.size <= SHAPE_LIKE for x in causes.values())
            )
            are_shapes = are_few and all(
                x.ndim == 1 and x.dtype.kind == "i" for x in causes.values()
            )
            if error.needs_bound and not are_shapes and binding.max_data_size is None:
                binding.max_data_size = max_data_size
            elif are_few:
                binding.constants |= causes
                binding.shapes = {
                    name: x for name, x in binding.shapes.items() if name not in causes
                }
            else:
                raise
