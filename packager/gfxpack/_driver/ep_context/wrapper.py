"""The ONNX file that has a model's interface, and an EPContext node for each partition."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath

import onnx
from google.protobuf.message import EncodeError
from onnx import helper

from gfxpack._bundle.writer import as_compiler_errors
from gfxpack._errors import Error
from gfxpack._frontends.onnx import specification
from gfxpack._frontends.onnx.editing import frames
from gfxpack._frontends.onnx.model.files import read_outline
from gfxpack._frontends.onnx.model.functions import all_nodes, called_functions
from gfxpack._frontends.onnx.model.opsets import domain_of, kept_opsets, opsets_of
from gfxpack_runtime._shared import PROVIDER, replacing

_DOMAIN = "com.microsoft"
# Every release of ONNX Runtime that takes plugins reads these.
_USUAL_IR_VERSION, _USUAL_OPSET = 10, 21
_MOST_BYTES = (2 << 30) - (1 << 20)  # Protobuf's limit, less room for the bundle's path.


def context_node(entry: str, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
    attributes = {"source": PROVIDER, "embed_mode": 0, "partition_name": entry}
    node = helper.make_node("EPContext", inputs, outputs, f"gfxpack:{entry}", domain=_DOMAIN)
    node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    return node


def context_attributes(node: onnx.NodeProto) -> dict[str, str]:
    """The texts of one of our EPContext nodes. Any other node has none."""
    texts = {each.name: each.s.decode(errors="replace") for each in node.attribute}
    return texts if node.op_type == "EPContext" and texts.get("source") == PROVIDER else {}


def bundle_of(path: Path) -> Path:
    """The bundle that an ONNX file names."""
    for node in read_outline(path).graph.node:
        if relative := context_attributes(node).get("ep_cache_context"):
            return path.parent / relative
    raise Error(f"'{path}' names no bundle; `gfxpack build --ep-context` writes a file that does.")


def wrap(
    source: onnx.ModelProto, graph: onnx.GraphProto, metadata: Mapping[str, str]
) -> onnx.ModelProto:
    """`graph` in a model that says of itself what `source` does."""
    model = onnx.ModelProto(graph=graph, ir_version=_USUAL_IR_VERSION)
    for field in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        setattr(model, field, getattr(source, field))
    helper.set_model_props(model, dict(metadata))
    if all(map(context_attributes, graph.node)):
        model.opset_import.add(version=_USUAL_OPSET)
    else:
        model.ir_version = max(source.ir_version, 4)
        for domain in (x for x in opsets_of(source) if x not in (_DOMAIN, frames.DOMAIN)):
            model.opset_import.add(domain=domain, version=_common_opset(source, graph, domain))
        model.functions.extend(called_functions(source, graph.node))
    model.opset_import.add(domain=_DOMAIN, version=1)
    return model


def _common_opset(source: onnx.ModelProto, graph: onnx.GraphProto, domain: str) -> int:
    """A version in which every node means what it did in its own file."""
    usual = opsets_of(source)[domain]
    uses = [
        (node, kept_opsets(node).get(domain, usual), inner.op_type)
        for node in graph.node
        for inner in all_nodes(
            [node, *(x for f in called_functions(source, [node]) for x in f.node)]
        )
        if domain_of(inner) == domain and inner.op_type not in ("Identity", "Constant")
    ]

    def meaning(operator: str, version: int) -> int | None:
        definition = specification.schema(domain, operator, version)
        return definition.since_version if definition else None

    versions = {version: node.name for node, version, _ in uses} or {usual: ""}
    for version in sorted(versions, reverse=True):
        if all(meaning(name, version) == meaning(name, own) for _, own, name in uses):
            return version
    listed = " and ".join(f"'{name}' of opset {version}" for version, name in versions.items())
    raise Error(
        f"the nodes {listed} stay for ONNX Runtime, whose file has one opset. "
        "Export the graphs that you join with the model's."
    )


def check_size(model: onnx.ModelProto) -> None:
    """Call it before the build, which replaces the bundle that an older ONNX file names."""
    with suppress(EncodeError):  # Some builds of protobuf cannot even measure such a model.
        if model.ByteSize() <= _MOST_BYTES:
            return
    raise Error("the nodes that stay for ONNX Runtime have over 2 GiB of weights.")


def write_wrapper(path: Path, unbound: onnx.ModelProto, bundle: PurePath, build_id: str) -> None:
    """`bundle` is relative to the folder of `path`."""
    model = onnx.ModelProto()
    model.CopyFrom(unbound)
    for node in filter(context_attributes, model.graph.node):
        node.attribute.append(helper.make_attribute("ep_cache_context", bundle.as_posix()))
        node.attribute.append(helper.make_attribute("notes", build_id))
    with as_compiler_errors(), replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString(deterministic=True))
