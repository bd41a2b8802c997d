"""An exported model's ONNX files, imported on the inputs of a `Step`.

That also gives masks and positions, so the runtime generates with them as with any checkpoint.
"""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import onnx

from gfxpack._bundle import Generation
from gfxpack._errors import Error, UsageError
from gfxpack._frontends.checkpoints.cache import PAST, WHOLE, Step, ring_limits
from gfxpack._frontends.checkpoints.checkpoint import (
    FORWARD,
    Checkpoint,
    ExportedDecoder,
    GenerationOptions,
)
from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.texts import Texts
from gfxpack._frontends.checkpoints.transcription import LANGUAGE, Transcription
from gfxpack._frontends.onnx.importer import Importer
from gfxpack._frontends.onnx.interface import check_outputs, data_inputs
from gfxpack._frontends.onnx.model.files import element_type, read_attributes, read_outline
from gfxpack._frontends.onnx.model.identity import external_files
from gfxpack._frontends.onnx.model.ordering import reads
from gfxpack._frontends.onnx.registry import KeptCache, Value
from gfxpack._frontends.onnx.sizes.run_time import SizeTable
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.graph import Graph
from gfxpack._ir.index import Size
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import Concat, Constant, Contract, Map, View
from gfxpack._ir.stored import SourceFile
from gfxpack._ir.tensor import Tensor, as_tensor, constant, placeholder

_STATE = re.compile(r"past(?:_key_values)?(\..+)")
CROSS = ".encoder."
_ONLY_GROUPED = "needs an exported model in which GroupQueryAttention keeps every state"


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    model: onnx.ModelProto

    @staticmethod
    def open(folder: Folder, name: str) -> OnnxFile:
        folder.file(name)
        folder.files |= dict.fromkeys(map(SourceFile.at, external_files(folder.path / name)))
        return OnnxFile(folder.path / name, read_outline(folder.path / name))

    @cached_property
    def inputs(self) -> dict[str, onnx.ValueInfoProto]:
        return data_inputs(self.model.graph)

    @cached_property
    def states(self) -> dict[str, str]:
        return {x: f"present{found[1]}" for x in self.inputs if (found := _STATE.fullmatch(x))}

    def type_of(self, name: str) -> DType:
        return element_type(self.inputs[name].type.tensor_type.elem_type)

    def state_shape(
        self, name: str, head_size: int, past: Size, source: Size = 0, sliding: int = 0
    ) -> list[Size]:
        """Exporters leave free the batch, the length and sometimes the size of a head."""

        def size(axis: int, dim: onnx.TensorShapeProto.Dimension) -> Size:
            if dim.HasField("dim_value") or axis == 0:
                return dim.dim_value or 1
            if known := {"kv_cache_dim": head_size, "past_sliding_length": sliding}.get(
                dim.dim_param
            ):
                return known
            if "sequence_length" not in dim.dim_param:
                raise Error(f"'{self.path}' leaves the size '{dim.dim_param}' of '{name}' free.")
            return source if CROSS in name else past

        return [size(*each) for each in enumerate(self.inputs[name].type.tensor_type.shape.dim)]

    def run(
        self, table: SizeTable, offered: Mapping[str, Value], outputs: Iterable[str]
    ) -> dict[str, Tensor]:
        """Imports the outputs, on those of the offered values that are its inputs."""
        inputs, wanted = dict[str, Value](), list(outputs)
        for name in self.inputs:
            if name not in offered:
                raise Error(
                    f"'{self.path}' takes '{name}', which generating from token ids cannot give "
                    "it. Build that file alone, with --dim and --state."
                )
            value = offered[name]
            inputs[name] = value.cast(self.type_of(name)) if isinstance(value, Tensor) else value
        declared = {x.name: x for x in self.model.graph.output}
        if missing := set(wanted) - declared.keys():
            raise Error(f"'{self.path}' has no output '{min(missing)}'.")
        model = copy.deepcopy(self.model)
        del model.graph.output[:]
        model.graph.output.extend(declared[name] for name in wanted)
        return check_outputs(Importer(model, self.path, table).run(inputs))


class Forward:
    """The decoder's graphs, for one token and for more."""

    def __init__(
        self,
        file: OnnxFile,
        options: GenerationOptions,
        head_size: int = 0,
        encoded: Tensor | None = None,
        rules: Transcription | None = None,
    ) -> None:
        assert options.context
        assert options.chunk
        self.file, self.options, self.head_size, self.encoded = file, options, head_size, encoded
        self.rules = rules
        if not file.states:
            raise Error(
                f"'{file.path}' has no cache. Export it with a task that ends in -with-past."
            )
        self.caches = _grouped_caches(file)
        self.others = {x: y for x, y in file.states.items() if x not in self.caches}
        """The states that stay as the file has them."""
        self.switch = 0 if self.others else _rope_switch(file, options.context)
        has_branches = any(node.op_type == "If" for node in file.model.graph.node)
        if options.sequences > 1 and (self.others or has_branches):
            raise UsageError(f"--sequences {_ONLY_GROUPED}, and no node branches by the length.")
        if options.kv_cache and not self.caches:
            raise UsageError(f"--kv-cache {_ONLY_GROUPED}.")
        self.windows: set[int] = set()
        batch, tokens = (
            ix.symbol("batch", 1, options.sequences),
            ix.symbol("tokens", 1, options.chunk),
        )
        sizes = dict.fromkeys([(1, 1), (batch, 1), (batch, tokens)])
        self.steps = [Step(options, *each, knows_whole=bool(self.switch)) for each in sizes]
        self.graphs = [self._graph(step) for step in self.steps]
        self.vocabulary = ix.high(self.graphs[-1].outputs["logits"].shape[-1])

    def checkpoint(self, folder: Folder, texts: Texts) -> Checkpoint:
        options, step = self.options, self.steps[-1]
        assert options.context
        assert options.chunk
        can_rewind = all(self._is_appended_to(x) for x in self.others if CROSS not in x)
        rewind, wraps_after = ring_limits(self.windows, options) if can_rewind else (0, 0)
        generation = Generation(
            options.context,
            options.chunk,
            self.vocabulary,
            forward=FORWARD,
            length=PAST,
            whole=WHOLE if self.switch else None,
            recompute_above=self.switch,
            sequences=options.sequences,
            rewind=rewind,
            wraps_after=wraps_after,
            **vars(texts),
        )
        state, files = step.state | self.others, tuple(folder.files)
        return Checkpoint({FORWARD: self.graphs}, state, generation, None, options, files)

    def _is_appended_to(self, state: str) -> bool:
        """Only a state that is appended to keeps its earlier rows, and so can be rewound."""
        graph = self.graphs[-1]
        past, present = graph.inputs[state], graph.outputs[self.others[state]]
        has_length = self.steps[-1].past in past.shape
        return has_length and isinstance(present.op, Concat) and present.inputs[0] is past

    def as_exported(self) -> ExportedDecoder:
        file, room = self.file, max(self.windows, default=0)
        shapes = {x: file.state_shape(x, self.head_size, 0, sliding=room) for x in file.states}
        fresh = {name: tuple(map(ix.high, shape)) for name, shape in shapes.items()}
        return ExportedDecoder(file.path, file.states, fresh)

    def _graph(self, step: Step) -> Graph:
        file, source = self.file, self.encoded.shape[1] if self.encoded else 0
        shapes = {x: file.state_shape(x, self.head_size, step.past, source) for x in self.others}
        states = {x: placeholder(x, shape, file.type_of(x)) for x, shape in shapes.items()}
        ids, positions = step.ids, step.positions.reshape((step.batch, step.tokens))
        if self.rules and self.rules.detects:
            states[LANGUAGE] = placeholder(LANGUAGE, [1], dtypes.i64)
            ids = self.rules.with_language(step, states[LANGUAGE])
        streams = file.inputs.get("position_ids")
        if streams and len(streams.type.tensor_type.shape.dim) == 3:
            positions = positions.broadcast((3, *positions.shape))  # Text has three equal ones.
        offered: dict[str, Value] = {
            "input_ids": ids,
            "attention_mask": filled((step.batch, ix.maximum(step.past + step.tokens, step.whole))),
            "position_ids": positions,
            "cache_position": step.positions.reshape([-1]),
            "use_cache_branch": filled([1]),
            **{name: _StepCache(step, name, self.windows) for name in self.caches},
            **states,
        }
        if self.encoded:
            offered["encoder_attention_mask"] = filled((1, source))
            offered["encoder_hidden_states"] = filled(self.encoded.shape, 0)
        table = SizeTable.of([*step.inputs.values(), *states.values()], None, {})
        changed = (output for name, output in self.others.items() if CROSS not in name)
        outputs = file.run(table, offered, ["logits", *changed])
        logits = outputs["logits"]
        if self.rules:
            logits = self.rules.suppress(logits.reshape((1, -1)), step).reshape(logits.shape)
            outputs["logits"] = logits
        if not self.options.all_logits and logits.rank == 3:
            outputs["logits"] = _last_rows(logits, logits.shape)
        graph = step.graph(outputs)
        return replace(graph, inputs={**graph.inputs, **states}, sizes=tuple(table.nodes))


def _rope_switch(file: OnnxFile, context: int) -> int:
    """The length past which an `If` takes Phi's long rotary tables, or 0 if none is reached."""
    graph = file.model.graph
    makers = {name: node for node in graph.node for name in node.output}
    tests = (makers.get(node.input[0]) for node in graph.node if node.op_type == "If")
    bounds = (makers.get(test.input[1]) for test in tests if test and test.op_type == "Greater")
    for bound in (x for x in bounds if x and x.op_type == "Constant"):
        value = read_attributes(bound, file.path).get("value")
        length = scalar_value(constant(value)) if isinstance(value, Constant) else None
        if isinstance(length, int) and 0 < length < context:
            return length
    return 0


def _grouped_caches(file: OnnxFile) -> set[str]:
    """The float keys and values that GroupQueryAttention alone reads, which a `Step` can keep."""
    readers = defaultdict(list)
    for node in file.model.graph.node:
        for name in reads(node):
            readers[name].append(node)
    found: set[str] = set()
    for node in file.model.graph.node:
        if node.op_type == "GroupQueryAttention" and len(pair := node.input[3:5]) == 2:
            is_private = all(x in file.states and len(readers[x]) == 1 for x in pair)
            is_private &= not any(readers[x] for x in node.output[1:])
            if is_private and dtypes.is_float(file.type_of(pair[0])):
                found.update(pair)
    return found


@dataclass(frozen=True)
class _StepCache(KeptCache):
    step: Step
    name: str
    windows: set[int] = field(repr=False)

    @property
    def positions(self) -> Tensor:
        return self.step.positions.reshape((self.step.batch, self.step.tokens))

    def extend(self, keys: Tensor, values: Tensor, window: int | None) -> tuple[Tensor, ...]:
        batch, heads, tokens, _ = keys.shape
        dtype = dtypes.f32 if self.step.options.kv_cache else keys.dtype
        k, v = (
            x.cast(dtype).transpose((0, 2, 1, 3)).reshape((batch * tokens, heads, x.shape[3]))
            for x in (keys, values)
        )
        self.windows.update([window] if window else [])
        cached = self.step.extend(self.name.rpartition(".")[0], k, v, window)
        return cached.keys.cast(keys.dtype), cached.values.cast(values.dtype), cached.before


def _last_rows(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The logits of the last positions, from a head that multiplies only those."""
    batch, tokens, width = shape

    def last(rows: Tensor) -> Tensor:
        return ops.narrow(rows.reshape((batch, tokens, -1)), 1, tokens - 1, 1)

    if isinstance(x.op, View) and x.mapping.is_reshape:
        return _last_rows(x.base, shape)
    if isinstance(x.op, Map):
        result = Tensor(x.op, (_last_rows(y, shape) for y in x.inputs), (batch, 1, width), x.dtype)
    elif isinstance(x.op, Contract) and x.shape == (1, batch * tokens, width):
        rows = last(x.inputs[0]).reshape((1, batch, -1))
        result = Tensor(x.op, [rows, x.inputs[1]], (1, batch, width), x.dtype)
    else:
        return last(x)
    result.sources = x.sources
    return result.reshape((batch, 1, width))


def filled(shape: Sequence[Size], value: int = 1) -> Tensor:
    return as_tensor(value, dtypes.i64).broadcast(shape)
