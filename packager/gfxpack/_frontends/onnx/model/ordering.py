"""The order in which to import a graph's nodes, whatever order the file lists them in."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

import onnx

from gfxpack._errors import Error


def node_name(node: onnx.NodeProto, position: int) -> str:
    return node.name or f"{node.op_type}#{position}"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            yield attribute.g


def reads(node: onnx.NodeProto) -> list[str]:
    """The names that `node` reads, with those that its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own |= {entry.name for entries in (graph.input, graph.initializer) for entry in entries}
        own |= {sparse.values.name for sparse in graph.sparse_initializer}
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(out.name for out in graph.output)) if name not in own]
    return names


def needed_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], given: Container[str]
) -> list[int]:
    """The positions of the nodes that `outputs` depend on, each after those that it reads."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, position) != position:
                first, second = (node_name(nodes[n], n) for n in (producers[name], position))
                raise Error(f"nodes '{first}' and '{second}' both produce '{name}'")

    def sources(names: Sequence[str], reader: str) -> list[int]:
        for name in names:
            if name not in producers and name not in given:
                raise Error(f"{reader} needs '{name}', which is no input, weight or node's output")
        return sorted({producers[name] for name in names if name in producers}, reverse=True)

    ordered: dict[int, None] = {}
    entered: set[int] = set()
    pending = [(position, False) for position in sources(outputs, "the list of outputs")]
    while pending:
        position, is_ready = pending.pop()
        if is_ready:
            ordered[position] = None
        elif position not in ordered:
            subject = f"node '{node_name(nodes[position], position)}'"
            if position in entered:
                raise Error(f"the graph has a cycle: {subject} depends on its own output")
            entered.add(position)
            pending.append((position, True))
            pending += [(source, False) for source in sources(reads(nodes[position]), subject)]
    return list(ordered)
