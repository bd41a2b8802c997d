"""A request for one model, split into what the bundle holds and what ONNX Runtime keeps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gfxpack._driver.ep_context.dimensions import name_sizes
from gfxpack._driver.ep_context.partitions import Partition, Partitioning
from gfxpack._driver.ep_context.survey import Survey, can_pass, survey
from gfxpack._driver.ep_context.wrapper import check_size, context_node, wrap, write_wrapper
from gfxpack._driver.loading import own_settings
from gfxpack._driver.provenance import metadata, source_record
from gfxpack._driver.request import Model, Request, Subject
from gfxpack._errors import Error, UsageError
from gfxpack._frontends.convert import require
from gfxpack._frontends.onnx.editing.stages import in_stages, is_edited
from gfxpack._frontends.onnx.interface import data_inputs
from gfxpack._frontends.onnx.model.files import read_model, read_outline
from gfxpack._frontends.onnx.model.identity import load_tensors
from gfxpack._frontends.onnx.model.opsets import in_supported_opset
from gfxpack._frontends.onnx.model.ordering import node_name, reads
from gfxpack._frontends.onnx.sizes import known
from gfxpack._ir.dtypes import Array
from gfxpack._ir.graph import Graph
from gfxpack._ir.index import Expr
from gfxpack._ir.stored import unchanged
from gfxpack._ir.tensor import Tensor
from gfxpack._passes.calibration.samples import Batch, runs
from gfxpack._sizes import Dimension
from gfxpack_runtime._shared import format_count, printable, read_manifest

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Split:
    request: Request
    """For the bundle, with an entry point for each partition."""
    wrapper: onnx.ModelProto
    left: Sequence[str]
    """A line about each node that stays for ONNX Runtime."""
    inputs: Mapping[str, Tensor]
    """Those of the model's inputs that a bundle could take."""

    def write(self, path: Path, bundle: Path) -> None:
        build_id = read_manifest(bundle)["provenance"]["ep_context"]["id"]
        write_wrapper(path, self.wrapper, check_places(path, bundle), build_id)

    def summary(self) -> str:
        partitions = format_count(len(self.request.subject.models), "partition")
        if not self.left:
            return f"{partitions}; no node stays for ONNX Runtime."
        lines = "".join(f"\n  {printable(line)}" for line in self.left)
        return f"{partitions}, and {format_count(len(self.left), 'node')} for ONNX Runtime:{lines}"


def check_places(path: Path, bundle: Path) -> Path:
    """Returns the bundle's path from the folder of the ONNX file."""
    folder, real = path.parent.resolve(), bundle.resolve()
    if not real.is_relative_to(folder):
        raise UsageError(
            f"the bundle '{bundle}' must lie within the folder of '{path}', "
            "since the provider opens nothing outside it."
        )
    return real.relative_to(folder)


def split_request(request: Request) -> Split:
    if len(request.subject.models) > 1:
        raise UsageError("--ep-context takes one model; build each one into a bundle of its own.")
    if request.subject.state:
        raise UsageError(
            "--ep-context cannot be used with --state: ONNX Runtime keeps nothing between runs."
        )
    with unchanged(request.model_files):
        return _Splitter(request).split()


class _Splitter:
    def __init__(self, request: Request) -> None:
        self._request = request
        ((self._entry, self._source),) = request.subject.models.items()
        self._subject = own_settings(request.subject)[self._entry]
        self._path = self._source if isinstance(self._source, Path) else None
        self._model = _with_named_nodes(self._source)
        infos = data_inputs(self._model.graph).values()
        self._inputs = [each for each in infos if each.name not in self._subject.constants]
        self._found, self._plan = self._partition()

    def split(self) -> Split:
        values, graph = self._found.values, self._model.graph
        ports = [each.name for each in (*self._inputs, *graph.output)]
        inputs = {x.name: self._tensor(x.name) for x in self._inputs if x.name in values}
        left = list(self._found.left.values())
        record = source_record(self._request)
        if not left and all(can_pass(values.get(name)) for name in ports):
            request, rest = self._request, self._whole_graph()
        elif self._plan.partitions:
            request, rest = self._partitioned_request(inputs), self._remaining_graph()
        else:
            lines = "".join(f"\n  {printable(line)}" for line in left)
            raise Error(f"no part of the model can be compiled:{lines}")
        rest.name, rest.doc_string = graph.name or "model", graph.doc_string
        rest.input.extend(self._inputs)
        rest.output.extend(x if x.HasField("type") else self._info(x.name) for x in graph.output)
        wrapper = load_tensors(wrap(self._model, rest, metadata(self._request)), self._path)
        check_size(wrapper)
        return Split(replace(request, ep_context=record), wrapper, left, inputs)

    def _partition(self) -> tuple[Survey, Partitioning]:
        forced: dict[int, str] = {}
        given, outputs = [x.name for x in self._inputs], [x.name for x in self._model.graph.output]
        while True:
            found = survey(self._model, self._path, self._subject, forced)
            plan = Partitioning(found, given, outputs)
            if not (obstacles := plan.obstacles()):
                return found, plan
            forced |= obstacles

    def _whole_graph(self) -> onnx.GraphProto:
        inputs = [each.name for each in self._inputs]
        # An output that is also an input has its value already.
        outputs = {
            name: f"{name}:unused" if name in inputs else name
            for name in (each.name for each in self._model.graph.output)
        }
        unused = [self._info(name) for name in outputs if name in inputs]
        for info in unused:
            info.name = outputs[info.name]
        node = context_node(self._entry, inputs, list(outputs.values()))
        return onnx.GraphProto(node=[node], value_info=unused)

    def _remaining_graph(self) -> onnx.GraphProto:
        plan, found, source = self._plan, self._found, self._model.graph
        # A node that is left runs before the partition of its level.
        placed = [(plan.levels[n], found.nodes[n]) for n in found.left]
        placed += [
            (each.level, context_node(name, each.inputs, each.outputs))
            for name, each in self._named_partitions().items()
        ]
        graph = onnx.GraphProto(node=[node for _, node in sorted(placed, key=lambda x: x[0])])
        self._add_weights(graph, plan.needed)
        graph.initializer.extend(map(self._constant, plan.folded))
        typed = {each.name for each in source.output}
        passed = [x for each in plan.partitions for x in each.outputs if x not in typed]
        made = {name for n in found.left for name in found.nodes[n].output} - typed
        graph.value_info.extend(map(self._info, passed))
        graph.value_info.extend(each for each in source.value_info if each.name in made)
        return graph

    def _named_partitions(self) -> dict[str, Partition]:
        return {f"part{n}": each for n, each in enumerate(self._plan.partitions, start=1)}

    def _partitioned_request(self, inputs: Mapping[str, Tensor]) -> Request:
        models: dict[str, Model] = {}
        dims: dict[str, Dimension] = {}
        for entry, partition in self._named_partitions().items():
            sizes = (size for name in partition.inputs for size in self._tensor(name).shape)
            names, settings = name_sizes(sizes, self._subject.dims)
            models[entry] = self._model_of(partition, names)
            dims |= {f"{entry}:{name}": setting for name, setting in settings.items()}
        subject = Subject(models, dims, {}, {}, self._subject.max_data_size, {})
        batches: tuple[Batch, ...] = ()
        if self._request.batches:
            evaluate = partition_inputs(self._source, subject, self._constants())
            batches = tuple(
                Batch(label, {name: x[np.newaxis] for name, x in evaluate(sample).items()})
                for label, sample in runs(self._request.batches, Graph(dict(inputs), dict(inputs)))
            )
        return replace(self._request, subject=subject, batches=batches)

    def _model_of(self, partition: Partition, names: Mapping[Expr, str]) -> onnx.ModelProto:
        source = self._model
        graph = onnx.GraphProto(name="partition", node=partition.nodes)
        graph.input.extend(self._info(name, names) for name in partition.inputs)
        graph.output.extend(map(self._info, partition.outputs))
        self._add_weights(graph, (name for node in partition.nodes for name in reads(node)))
        model = onnx.ModelProto(graph=graph, ir_version=max(source.ir_version, 4))
        model.opset_import.extend(source.opset_import)
        model.functions.extend(source.functions)
        model.metadata_props.extend(source.metadata_props)
        return load_tensors(model, self._path)

    def _add_weights(self, graph: onnx.GraphProto, names: Iterable[str]) -> None:
        source, wanted, fixed = self._model.graph, set(names), self._subject.constants
        graph.initializer.extend(self._constant(name) for name in fixed if name in wanted)
        wanted -= fixed.keys()
        graph.initializer.extend(x for x in source.initializer if x.name in wanted)
        graph.sparse_initializer.extend(
            x for x in source.sparse_initializer if x.values.name in wanted
        )

    def _tensor(self, name: str) -> Tensor:
        value = self._found.values[name]
        assert isinstance(value, Tensor)
        return value

    def _constant(self, name: str) -> onnx.TensorProto:
        return numpy_helper.from_array(known.array(self._tensor(name)), name)

    def _constants(self) -> Arrays:
        return {name: known.array(self._tensor(name)) for name in self._subject.constants}

    def _info(self, name: str, names: Mapping[Expr, str] | None = None) -> onnx.ValueInfoProto:
        x = self._tensor(name)
        shape = [size if isinstance(size, int) else (names or {}).get(size) for size in x.shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def _with_named_nodes(source: Model) -> onnx.ModelProto:
    """A node without a name is known by its position, which a partition would change."""
    model = in_supported_opset(read_outline(source) if isinstance(source, Path) else source)
    if model is source and not all(node.name for node in model.graph.node):
        model = onnx.ModelProto()
        model.CopyFrom(source)
    for position, node in enumerate(model.graph.node):
        node.name = node_name(node, position)
    return model


def partition_inputs(
    source: Model, partitions: Subject, constants: Arrays
) -> Callable[[Arrays], Arrays]:
    """A function from the model's inputs to its partitions', which ONNX Runtime computes."""
    require("verify", "finding what passes between partitions", "onnxruntime")
    import onnxruntime

    options, model = onnxruntime.SessionOptions(), onnx.ModelProto()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model.CopyFrom(read_model(source)[0] if isinstance(source, Path) else source)
    if isinstance(source, Path):
        setting = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(setting, str(source.parent))
    protos = (each for each in partitions.models.values() if isinstance(each, onnx.ModelProto))
    names = list(dict.fromkeys(info.name for each in protos for info in each.graph.input))
    present = {info.name for info in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in names if x not in present)

    def prepare(plain: onnx.ModelProto) -> Callable[[Arrays], Arrays]:
        providers, outputs = ["CPUExecutionProvider"], [x.name for x in plain.graph.output]
        session = onnxruntime.InferenceSession(plain.SerializeToString(), options, providers)
        return lambda inputs: dict(zip(outputs, session.run(outputs, dict(inputs)), strict=True))

    @cache
    def prepared() -> Callable[[Arrays], Arrays]:
        return in_stages(model, names, prepare) if is_edited(model) else prepare(model)

    def evaluate(inputs: Arrays) -> Arrays:
        try:
            values = prepared()({**inputs, **constants})
        except Exception as error:  # It has no base class for its errors.
            raise Error(f"ONNX Runtime cannot run the model: {error}") from error
        return {name: values[name] for name in names}

    return evaluate
