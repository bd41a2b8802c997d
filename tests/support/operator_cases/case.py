"""A small model with its inputs, and its comparison with ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime

from support.models import normal, parse_model

BOUNDS = {"n": (4, 13), "m": (1, 6)}
SIZES = ({"n": 4, "m": 1}, {"n": 7, "m": 5}, {"n": 13, "m": 6})
INF, NAN = np.inf, np.nan


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


@dataclass
class Case:
    """Inputs are random unless in `given`. Results named `y` or `y1`, `y2`... are the outputs."""

    inputs: str
    body: str
    given: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    opset: int = 20
    tolerance: float = 2e-5
    max_data_size: int | None = None
    sizes: tuple = SIZES
    more_outputs: tuple = ()

    def model(self):
        weights = {name: _typed(values) for name, values in self.weights.items()}
        model = parse_model(f"({self.inputs}) => () {{ {self.body} }}", self.opset, **weights)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        results = (name for node in model.graph.node for name in node.output)
        outputs = [*(name for name in results if name.startswith("y")), *self.more_outputs]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model

    def dims(self):
        shapes = (info.type.tensor_type.shape for info in self.model().graph.input)
        return {d.dim_param: BOUNDS[d.dim_param] for s in shapes for d in s.dim if d.dim_param}

    def settings(self):
        return {"dims": self.dims(), "max_data_size": self.max_data_size}

    def check(self, run):
        model = self.model()
        for sizes in self.sizes if self.dims() else self.sizes[:1]:
            inputs = {
                info.name: self._input(info, sizes, n) for n, info in enumerate(model.graph.input)
            }
            actual = run(inputs)
            for name, expected in run_onnxruntime(model, inputs).items():
                note, tolerance = f"{name} at {sizes}", self.tolerance
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(
                        actual[name], expected, tolerance, tolerance, err_msg=note, strict=True
                    )
                else:
                    np.testing.assert_array_equal(actual[name], expected, note, strict=True)

    def _input(self, info, sizes, seed):
        tensor = info.type.tensor_type
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if info.name in self.given:
            return np.resize(np.array(self.given[info.name], dtype), shape)
        if dtype.kind in "iu":
            return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)
        return (
            normal(*shape, seed=seed) > 0 if dtype.kind == "b" else normal(*shape, seed=seed)
        ).astype(dtype)


def _typed(values):
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def each(template, *variants):
    """One node for each variant, with the outputs y0, y1 and so on."""
    return "\n".join(f"y{n} = {template.replace('#', one)}" for n, one in enumerate(variants))


def random_bytes(*shape, dtype=np.uint8):
    return np.random.default_rng(5).integers(0, 256, shape).astype(dtype)
