"""One bundle, one model, and the result of running every target."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike

import gfxpack_runtime
from gfxpack.errors import Error
from gfxpack.frontends.onnx.files import read_model
from gfxpack.frontends.onnx.interface import bind_constants
from gfxpack.ir.primitives import Constant
from gfxpack.provenance import model_sha256
from gfxpack.verify.compare import Comparison, Tolerance, compare, default_relative_l2
from gfxpack.verify.devices import choose_devices, is_emulated
from gfxpack.verify.reference import Arrays, Reference, narrowest_float
from gfxpack.verify.samples import Sample, make_sample, size_points
from gfxpack_runtime._devices import Device
from gfxpack_runtime._emulator import checking
from gfxpack_runtime._manifest import evaluate_size, read_manifest


@dataclass
class TargetResult:
    target: str
    device: Device | None
    """None if nothing could run the target."""
    comparisons: dict[str, Mapping[str, Comparison]] = field(default_factory=dict)
    """By the sample's label, then by output."""
    error: str | None = None
    """What the runtime or the emulator reported, if a run did not finish."""

    @property
    def fault(self) -> str | None:
        """The first reason why the target fails, if it does."""
        faults = (
            f"output {name!r} {comparison.fault}."
            for outputs in self.comparisons.values()
            for name, comparison in outputs.items()
            if comparison.fault
        )
        return self.error or next(faults, None)


class Verification:
    """Reads both files and settles the tolerance and the inputs. `run` does the slow part."""

    def __init__(
        self,
        bundle: Path,
        model: Path,
        inputs: Arrays | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> None:
        manifest = read_manifest(bundle)
        provenance, self._entry = manifest["provenance"], manifest["entries"][0]
        self._bundle, (self._model, _) = bundle, read_model(model)
        options = provenance.get("options", {})
        constants = _constant_arrays(self._model.graph, options.get("constants", {}))
        self._check_names(model, constants)

        precisions = (options.get("precision"), narrowest_float(self._model))
        self.tolerance = Tolerance(default_relative_l2(*precisions), rtol, atol)
        self.same_model = provenance.get("model_sha256") in (None, model_sha256(model))
        self.targets = list(dict.fromkeys(each["target"] for each in self._entry["programs"]))
        self.reference = Reference(self._model, model, constants)
        self.samples = list(self._seeded_samples()) if inputs is None else [self._given(inputs)]

    def run(self, device: str = "auto", *, check: bool = True) -> Iterator[TargetResult]:
        """Yield each target's result as it is ready. `check` is the emulator's checking mode."""
        devices = choose_devices(self._bundle, self.targets, device)
        for target in self.targets:
            result = TargetResult(target, devices.get(target))
            if result.device:
                try:
                    with checking() if check and is_emulated(result.device) else nullcontext():
                        self._run_samples(result.device, result)
                except gfxpack_runtime.Error as error:
                    result.error = str(error)
            yield result

    def _run_samples(self, device: Device, result: TargetResult) -> None:
        with gfxpack_runtime.load(self._bundle, device.device) as model:
            for sample in self.samples:
                outputs = model.run(sample.inputs)
                result.comparisons[sample.label] = {
                    name: compare(outputs[name], expected, self.tolerance)
                    for name, expected in sample.expected.items()
                }

    def _check_names(self, model: Path, constants: Arrays) -> None:
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        weights |= {sparse.values.name for sparse in graph.sparse_initializer}
        declared = {
            "inputs": {value.name for value in graph.input} - weights - set(constants),
            "outputs": {value.name for value in graph.output},
        }
        for role, theirs in declared.items():
            ours = {tensor["name"] for tensor in self._entry[role]}
            if ours != theirs:
                raise Error(
                    f"'{self._bundle}' was not built from '{model}': "
                    f"its {role} are {sorted(ours)}, and the model's are {sorted(theirs)}."
                )

    def _seeded_samples(self) -> Iterator[Sample]:
        bounds = {each["name"]: (each["low"], each["high"]) for each in self._entry["dimensions"]}
        for point in size_points(bounds):
            sizes = list(point.values())
            tensors = {
                tensor["name"]: (
                    np.dtype(tensor["dtype"]),
                    tuple(evaluate_size(size, sizes) for size in tensor["shape"]),
                )
                for tensor in self._entry["inputs"]
            }
            label = " ".join(f"{name}={size}" for name, size in point.items()) or "seeded"
            yield make_sample(label, tensors, self._model, self.reference)

    def _given(self, inputs: Arrays) -> Sample:
        typed = dict(inputs)
        for tensor in self._entry["inputs"]:
            # A .npz file holds the types that NumPy lacks as raw bytes.
            name, dtype = tensor["name"], np.dtype(tensor["dtype"])
            if name in typed and typed[name].dtype == np.dtype((np.void, dtype.itemsize)):
                typed[name] = typed[name].view(dtype)
        return Sample("given", typed, self.reference)


def _constant_arrays(graph: onnx.GraphProto, values: Mapping[str, ArrayLike]) -> Arrays:
    """The inputs that the build fixed, in the types and shapes that the model declares."""
    bound = bind_constants(graph, values)
    return {name: x.op.array for name, x in bound.items() if isinstance(x.op, Constant)}
