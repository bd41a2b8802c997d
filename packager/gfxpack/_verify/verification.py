"""One bundle, one model, and the result of running every target."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from gfxpack._building.loading import names_in
from gfxpack._building.provenance import model_sha256
from gfxpack._building.request import ONLY_ENTRY
from gfxpack._errors import Error, UsageError
from gfxpack._frontends.convert import to_onnx
from gfxpack._frontends.onnx.interface import bind_constants
from gfxpack._frontends.onnx.model.files import element_type, read_model
from gfxpack._ir.primitives import Constant
from gfxpack._options import Calibration
from gfxpack._verify.compare import Comparison, Tolerance, compare, default_relative_l2
from gfxpack._verify.devices import choose_devices, is_emulated
from gfxpack._verify.execution import Execution, execute
from gfxpack._verify.interface import Interface, Point
from gfxpack._verify.reference import Arrays, Reference, all_nodes, narrowest_float
from gfxpack._verify.samples import Sample, make_sample
from gfxpack._workers import cluster
from gfxpack_runtime._bundle.manifest import Record, read_manifest
from gfxpack_runtime._core.devices import Device

_RUNS_WITH_STATE = 3
_ROUNDING = ("QuantizeLinear", "DynamicQuantize", "QLinear")
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass
class TargetResult:
    target: str
    device: Device | None
    """None if nothing could run the target."""
    comparisons: dict[str, Mapping[str, Comparison]] = field(default_factory=dict)
    """By the sample's label, then by output."""
    error: str | None = None
    """What the runtime or the emulator reported, if a run did not finish."""
    seconds: float = 0.0

    def passed(self, label: str) -> bool:
        return label in self.comparisons and not any(
            x.fault for x in self.comparisons[label].values()
        )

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


@dataclass(frozen=True)
class Source:
    """A model's file, as ONNX."""

    path: Path
    proto: onnx.ModelProto
    data_path: Path | None
    """The ONNX file beside which external data lies."""
    sha256: str | None


class Verification:
    """Settles the tolerance and the inputs for one entry point. `run` does the slow part."""

    def __init__(
        self,
        bundle: Path,
        manifest: Record,
        entry: str,
        model: Source,
        inputs: Arrays | None,
        tolerance: Mapping[str, Any],
    ) -> None:
        self.interface = Interface(manifest, entry)
        self.bundle, self.entry, self.model_path = bundle, entry, model.path
        self.model, self.data_path = model.proto, model.data_path
        self.options = _options_for(self.model, manifest["provenance"], entry)
        self.constants = _constant_arrays(self.model.graph, self.options.get("constants", {}))
        states = (each["name"] for each in self.interface.states)
        self._next_state = {name: self.options["state"][name] for name in states}
        self._check_names()

        operators = {node.op_type for node in all_nodes(self.model)}
        # A model that rounds its activations turns the least difference into a whole step.
        rounding = "int8" if any(name.startswith(_ROUNDING) for name in operators) else None
        precisions = (self.options.get("precision"), narrowest_float(self.model), rounding)
        self.is_random = any(name.startswith(_RANDOM) for name in operators)
        self.tolerance = Tolerance(**{"relative_l2": default_relative_l2(*precisions), **tolerance})
        self.same_model = _hashes(manifest).get(entry) in (None, model.sha256)
        self.targets = self.interface.targets
        self.all_entries = [each["name"] for each in manifest["entries"]]
        self.reference = Reference(self.model, self.data_path, self.constants)
        self.samples = list(self._seeded_samples()) if inputs is None else [self._given(inputs)]

    def run(
        self, device: str = "auto", *, check: bool = True, scheduler: str | None = None
    ) -> Iterator[TargetResult]:
        """Yield each target's result as it is ready. `check` is the emulator's checking mode.

        With the address of a Dask scheduler, its workers do the emulating.
        """
        devices = choose_devices(self.bundle, self.targets, device)
        inputs = [sample.inputs for sample in self.samples]
        executions = {
            target: Execution(self.bundle, each.device, self.entry, inputs, check)
            for target, each in devices.items()
        }
        with ExitStack() as stack:
            remote = {}
            if scheduler:
                workers, contents = (
                    stack.enter_context(cluster(scheduler)),
                    self.bundle.read_bytes(),
                )
                remote = {
                    target: workers.submit(execute, replace(each, bundle=contents))
                    for target, each in executions.items()
                    if is_emulated(devices[target])
                }
            for target in self.targets:
                result, start = TargetResult(target, devices.get(target)), time.perf_counter()
                if result.device:
                    future = remote.get(target)
                    runs, result.error = future.result() if future else execute(executions[target])
                    for sample, outputs in zip(self.samples, runs, strict=False):
                        result.comparisons[sample.label] = {
                            name: compare(values, sample.expected[name], self.tolerance)
                            for name, values in outputs.items()
                        }
                    result.seconds = time.perf_counter() - start
                yield result

    def _check_names(self) -> None:
        graph = self.model.graph
        absent = {*self.constants, *self._next_state, *(x.name for x in graph.initializer)}
        absent |= {sparse.values.name for sparse in graph.sparse_initializer}
        inputs = {value.name for value in graph.input} - absent
        outputs = {value.name for value in graph.output} - set(self._next_state.values())
        for role, theirs, tensors in (
            ("inputs", inputs, self.interface.inputs),
            ("outputs", outputs, self.interface.outputs),
        ):
            if (ours := {tensor["name"] for tensor in tensors}) != theirs:
                raise Error(
                    f"'{self.bundle}' was not built from '{self.model_path}': "
                    f"its {role} are {sorted(ours)}, and the model's are {sorted(theirs)}."
                )

    def _seeded_samples(self) -> Iterator[Sample]:
        """With state, each run goes on from the one before."""
        interface = self.interface
        if not interface.states:
            yield from (self._seeded(point) for point in interface.points())
            return
        point: Point | None = interface.first_point()
        state = self._fresh_state(interface.first_point())
        for number in range(1, _RUNS_WITH_STATE + 1):
            if point is None:
                return
            yield (sample := self._seeded(point, state, f"run {number}"))
            state = {name: sample.expected[output] for name, output in self._next_state.items()}
            point = interface.next_point(state)

    def _seeded(self, point: Point, state: Arrays | None = None, *words: str) -> Sample:
        label = " ".join([*words, *(f"{name}={size}" for name, size in point.items())]) or "seeded"
        tensors = self.interface.shapes(self.interface.inputs, point)
        return make_sample(label, tensors, self.model, self.reference, state)

    def _given(self, inputs: Arrays) -> Sample:
        typed = dict(inputs)
        for tensor in self.interface.inputs:
            # A .npz file holds the types that NumPy lacks as raw bytes.
            name, dtype = tensor["name"], np.dtype(tensor["dtype"])
            if name in typed and typed[name].dtype == np.dtype((np.void, dtype.itemsize)):
                typed[name] = typed[name].view(dtype)
        state = self._fresh_state(self.interface.first_point(typed))
        return Sample("given", typed, self.reference, state)

    def _fresh_state(self, point: Point) -> Arrays:
        """Zeros, in the model's types: the bundle may keep them in narrower ones."""
        types = {x.name: x.type.tensor_type.elem_type for x in self.model.graph.input}
        shapes = self.interface.shapes(self.interface.states, point)
        return {
            name: np.zeros(shape, element_type(types[name])) for name, (_, shape) in shapes.items()
        }


def verifications(
    bundle: Path,
    models: Mapping[str, Path],
    inputs: Arrays | None = None,
    **tolerance: float | None,
) -> list[Verification]:
    """One for each model, by entry point. A lone model without a name is found by its hash."""
    manifest = read_manifest(bundle)
    entries = [entry["name"] for entry in manifest["entries"]]
    sources = {name: _read_source(path) for name, path in models.items()}
    if list(sources) == [ONLY_ENTRY] and ONLY_ENTRY not in entries:
        by_hash = {digest: name for name, digest in _hashes(manifest).items()}
        sources = {by_hash.get(sources[ONLY_ENTRY].sha256, entries[0]): sources[ONLY_ENTRY]}
    if unknown := [name for name in sources if name not in entries]:
        raise Error(f"'{bundle}' has no entry point {unknown[0]!r}; it has {entries}.")
    if inputs is not None and len(models) > 1:
        raise UsageError("given inputs fit one model; verify each entry point with its own.")
    return [
        Verification(bundle, manifest, entry, model, inputs, tolerance)
        for entry, model in sources.items()
    ]


def _read_source(path: Path) -> Source:
    converted, _ = to_onnx(path)
    model, data_path = read_model(converted) if isinstance(converted, Path) else (converted, None)
    return Source(path, model, data_path, model_sha256(converted))


def _hashes(manifest: Record) -> Mapping[str, str | None]:
    hashes = manifest["provenance"].get("model_sha256")
    return hashes if isinstance(hashes, dict) else {ONLY_ENTRY: hashes}


def _options_for(model: onnx.ModelProto, provenance: Record, entry: str) -> Record:
    """The options of the build, less those that name parts of another entry point's model."""
    options, names = dict(provenance.get("options", {})), names_in(model)
    for key in ("dims", "shapes", "constants", "state"):
        options[key] = {name: x for name, x in options.get(key, {}).items() if name in names}
    settled = provenance.get("calibration", {}).get(entry, {})
    calibration = Calibration(frozenset(settled.get("wide", ())), settled.get("ranges", {}))
    return options | {"calibration": calibration, "keep_fp32": ()}


def _constant_arrays(graph: onnx.GraphProto, values: Mapping[str, ArrayLike]) -> Arrays:
    """The inputs that the build fixed, in the types and shapes that the model declares."""
    bound = bind_constants(graph, values)
    return {name: x.op.array for name, x in bound.items() if isinstance(x.op, Constant)}
