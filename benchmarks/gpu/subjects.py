"""A case's weights and inputs, which are seeded, so that every process makes the same."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import samples
from benchmarks.gpu.cases import Case, Network, Operator


def inputs_of(case: Case) -> samples.Arrays:
    return case.inputs() if isinstance(case, Network) else _normal(case.inputs, seed=0)


def weights_of(case: Operator) -> samples.Arrays:
    return _normal(case.weights, seed=1)


def module_of(case: Network) -> Any:
    from benchmarks import pytorch

    source = case.source
    module = pytorch.seeded(source.class_name, {**source.config, **case.config})
    return pytorch.OneOutput(module, list(case.inputs()), source.output).eval()


def write_onnx(case: Case, path: Path) -> None:
    if isinstance(case, Network):
        from benchmarks import pytorch

        pytorch.export(module_of(case).model, case.inputs(), case.source.output, path)
        return
    inputs = ", ".join(f"float16{list(shape)} {name}" for name, shape in case.inputs.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 20]> operator ({inputs}) '
        f"=> (float16{list(case.output)} y) {{ {case.body} }}"
    )
    for name, values in weights_of(case).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)


def _normal(shapes: Any, seed: int) -> samples.Arrays:
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal(shape, np.float32).astype(np.float16)
        for name, shape in shapes.items()
    }
