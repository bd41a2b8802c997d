"""Running an edited model in an evaluator that takes one opset, and knows nothing of frames.

Each graph that was joined runs as a model of its own. Frames are prepared here in NumPy, step by
step as an application would, with none of the compiler's operators.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, starmap
from typing import Any

import numpy as np
import onnx
from onnx import helper

from gfxpack._frontends.onnx.editing.frames import DOMAIN, GREY_WEIGHTS, MATRICES, WEIGHT_BITS
from gfxpack._frontends.onnx.model.files import (
    element_type,
    read_attributes,
    read_tensor,
    remembered_file,
)
from gfxpack._frontends.onnx.model.functions import called_functions
from gfxpack._frontends.onnx.model.identity import load_tensors, stored_tensors
from gfxpack._frontends.onnx.model.opsets import kept_opsets, opsets_of
from gfxpack._frontends.onnx.model.ordering import reads
from gfxpack._ir.dtypes import Array

Arrays = Mapping[str, Array]
Evaluate = Callable[[Arrays], Arrays]

_MOST_EMBEDDED = 1 << 27  # Elements. More might not fit in one protobuf, and become inputs.


def is_edited(model: onnx.ModelProto) -> bool:
    return any(map(kept_opsets, model.graph.node)) or any(
        map(remembered_file, stored_tensors(model))
    )


def in_stages(
    model: onnx.ModelProto, names: Sequence[str], prepare: Callable[[onnx.ModelProto], Evaluate]
) -> Evaluate:
    """A function from inputs to the named tensors. `prepare` makes one for a plain model."""
    graph = model.graph
    groups = [list(nodes) for _, nodes in groupby(graph.node, key=kept_opsets)]
    stages: list[_Stage] = []
    wanted = set(names)
    for nodes in reversed(groups):
        if outputs := [x for node in nodes for x in node.output if x in wanted]:
            stages.insert(0, _Stage(model, nodes, outputs, prepare))
            wanted.update(stages[0].reads)
    weights = {x.name: read_tensor(x, None).array for x in graph.initializer if x.name in names}

    def evaluate(inputs: Arrays) -> Arrays:
        values = {**weights, **inputs}
        for stage in stages:
            values |= stage.run(values)
        return {name: values[name] for name in names if name in values}

    return evaluate


class _Stage:
    def __init__(
        self,
        whole: onnx.ModelProto,
        nodes: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        prepare: Callable[[onnx.ModelProto], Evaluate],
    ) -> None:
        self._whole, self._nodes, self._outputs, self._prepare = whole, nodes, outputs, prepare
        made = {name for node in nodes for name in node.output}
        self.reads = {name for node in nodes for name in reads(node)} - made
        self._evaluate: Evaluate | None = None
        self._weights: dict[str, Array] = {}

    def run(self, values: Arrays) -> Arrays:
        if self._nodes[0].domain == DOMAIN:
            return {
                name: result
                for x in self._nodes
                for name, result in zip(
                    x.output, _frame(values[x.input[0]], **read_attributes(x, None)), strict=True
                )
            }
        inputs = {name: x for name, x in values.items() if name in self.reads}
        self._evaluate = self._evaluate or self._prepare(self._model(inputs))
        return self._evaluate({**inputs, **self._weights})

    def _model(self, inputs: Arrays) -> onnx.ModelProto:
        """The types of its inputs are known only once the stages before it have run."""
        whole, room = self._whole, _MOST_EMBEDDED
        graph = onnx.GraphProto(name="stage", node=self._nodes)
        for node in graph.node:
            node.ClearField("metadata_props")  # It has the opsets, which become the stage's own.
        needed = self.reads - inputs.keys()
        for tensor in sorted(whole.graph.initializer, key=lambda x: math.prod(x.dims)):
            if tensor.name in needed and (room := room - math.prod(tensor.dims)) >= 0:
                graph.initializer.append(tensor)
            elif tensor.name in needed:
                self._weights[tensor.name] = read_tensor(tensor, None).array
        sparse = whole.graph.sparse_initializer
        graph.sparse_initializer.extend(x for x in sparse if x.values.name in needed)
        for name, x in {**inputs, **self._weights}.items():
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            graph.input.append(helper.make_tensor_value_info(name, code, None))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._outputs)

        opsets = opsets_of(whole) | kept_opsets(self._nodes[0])
        model = onnx.ModelProto(graph=graph, ir_version=max(whole.ir_version, 4))
        model.opset_import.extend(starmap(helper.make_opsetid, opsets.items()))
        model.functions.extend(called_functions(whole, self._nodes))
        return load_tensors(model, None)


def _frame(x: Array, **settings: Any) -> tuple[Array, ...]:
    is_nv12, layout, fit = settings["format"] == "nv12", settings["layout"], settings["fit"]
    x = x if x.ndim == (3 if is_nv12 else 4) else x[np.newaxis]
    size = np.array(
        settings.get("window") or (x.shape[1] * 2 // 3 if is_nv12 else x.shape[1], x.shape[2])
    )
    low, high, step = np.transpose([settings["heights"], settings["widths"]])
    ratio = min(*(high / size), 1 if all(low < high) else math.inf)
    scaled = np.rint(size * ratio).astype(int).clip(1, high)
    room = np.maximum(scaled + (low - scaled) % step, low)
    if fit == "stretch":
        scaled = room
    elif fit == "crop":
        scaled = np.maximum(np.rint(size * max(room / size)).astype(int), room)
    offset = {"letterbox": (room - scaled) // 2, "crop": -((scaled - room) // 2)}.get(fit, 0 * room)

    # Only the pixels that reach the picture are converted and resized.
    places = [
        np.arange(max(-a, 0), min(n, b - a)) for a, n, b in zip(offset, scaled, room, strict=True)
    ]
    (rows, downs), (columns, rights) = map(_neighbours, places, size, scaled)
    levels = 2
    for row, down in zip(rows, downs, strict=True):
        pixels = (_colours(x, row[:, np.newaxis], column, settings) for column in columns)
        across = sum(
            pixel * right[:, np.newaxis] for pixel, right in zip(pixels, rights, strict=True)
        )
        levels += (across >> 4) * down[:, np.newaxis, np.newaxis] >> 16
    resized = np.asarray(levels >> 2)

    picture = np.full((len(x), *room, resized.shape[-1]), settings["pad"], np.float64)
    picture[:, places[0][:, np.newaxis] + offset[0], places[1] + offset[1]] = resized
    if (dtype := element_type(settings["to"])) != np.uint8:
        picture = (picture - settings["mean"]) / settings["std"]
    picture = np.einsum(f"NHWC->N{layout[-3:]}", picture).astype(dtype, order="C")
    placement = (np.array(each[::-1], np.float32) for each in (scaled / size, offset, size))
    return picture if "N" in layout else picture[0], *placement


def _neighbours(places: Array, size: int, scaled: int) -> tuple[list[Array], list[Array]]:
    """The two pixels that each place lies between, and their weights."""
    before, rest = np.divmod((2 * places + 1) * size - scaled, 2 * scaled)
    weight = np.floor(rest * (1 << WEIGHT_BITS) / (2 * scaled) + 0.5).astype(int)
    return [(before + n).clip(0, size - 1) for n in (0, 1)], [(1 << WEIGHT_BITS) - weight, weight]


def _colours(x: Array, rows: Array, columns: Array, settings: Mapping[str, Any]) -> Array:
    order, channels = settings["format"], settings["channels"]
    pixels = x[:, rows, columns].astype(int)
    if order != "nv12" and channels == "gray":
        return np.asarray(pixels @ [[GREY_WEIGHTS[name]] for name in order] + (1 << 14) >> 15)
    if order != "nv12":
        return pixels[..., [order.index(name) for name in channels]]
    if channels == "gray":
        return pixels[..., np.newaxis]
    black, gain, chroma = MATRICES[settings["matrix"]]
    pairs = x[:, x.shape[1] * 2 // 3 :].reshape(len(x), -1, x.shape[2] // 2, 2)
    tint = (pairs[:, rows // 2, columns // 2].astype(int) - 128) @ np.transpose(
        [chroma[name] for name in channels]
    )
    luma = (pixels - black).clip(0)[..., np.newaxis] * gain
    return np.asarray((luma + tint + (1 << 19) >> 20).clip(0, 255))
