"""The way from graphs to a bundle: passes, fusion, kernels, plan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gfxpack import bundle
from gfxpack.assembly import assemble
from gfxpack.fusion import Call, Fusion, fuse
from gfxpack.ir import index as ix
from gfxpack.ir.graph import Graph
from gfxpack.ir.index import Variable
from gfxpack.ir.tensor import Tensor
from gfxpack.options import Options
from gfxpack.passes import optimise
from gfxpack.selection import build_kernels, problem_key
from gfxpack.targets import Target
from gfxpack.workers import Progress, no_progress


@dataclass(frozen=True)
class Lowered:
    """A graph after the passes and fusion, which are the same for every target."""

    graph: Graph
    fusion: Fusion
    guards: tuple[bundle.Dimension, ...] = ()
    """The narrower ranges of sizes that it was specialised for."""

    @cached_property
    def keys(self) -> list[str]:
        """The problem that each call solves."""
        groups = {call.group.signature: call.group for call in self.fusion.calls}
        keys = {signature: problem_key(group) for signature, group in groups.items()}
        return [keys[call.group.signature] for call in self.fusion.calls]


Watch = Callable[[str, Graph], None]
Entries = Mapping[str, Sequence[Lowered]]
"""For each entry point its specialised variants, and last the general one."""


def compile_graph(graph: Graph, targets: Sequence[Target], options: Options) -> bundle.Bundle:
    return compile_entries({"main": [lower(graph, options)]}, targets, options, no_progress)


def lower(graph: Graph, options: Options, watch: Watch | None = None) -> Lowered:
    graph = optimise(graph, options)
    return Lowered(graph, fuse(graph, options))


def lower_variant(graph: Graph, general: Graph, options: Options) -> Lowered:
    """`graph` is `general` with narrower ranges of sizes, some of them pinned."""
    narrowed: dict[Variable, ix.Size] = {}
    for name, tensor in general.inputs.items():
        for size, narrower in zip(tensor.shape, graph.inputs[name].shape, strict=True):
            if isinstance(symbol := ix.as_atom(size), Variable) and size != narrower:
                narrowed[symbol] = narrower
    guards = tuple(bundle.Dimension(x.name, ix.low(n), ix.high(n)) for x, n in narrowed.items())

    # Every program of an entry point finds a size at the same place on the device.
    lowered = lower(graph, options)
    own = {symbol.name: symbol for symbol in lowered.graph.symbols}
    symbols = tuple(own.get(symbol.name, symbol) for symbol in general.symbols)
    calls = (replace(x, group=replace(x.group, symbols=symbols)) for x in lowered.fusion.calls)
    return Lowered(lowered.graph, replace(lowered.fusion, calls=tuple(calls)), guards)


def distinct_calls(entries: Entries) -> dict[str, Call]:
    """One call for each problem key."""
    return {
        key: call
        for variants in entries.values()
        for lowered in variants
        for key, call in zip(lowered.keys, lowered.fusion.calls, strict=True)
    }


def compile_entries(
    entries: Entries, targets: Sequence[Target], options: Options, progress: Progress
) -> bundle.Bundle:
    calls = distinct_calls(entries)
    problems = {(target, key): call.group for target in targets for key, call in calls.items()}
    built = build_kernels(problems, options, progress)

    def program(lowered: Lowered, target: Target) -> bundle.Program:
        kernels = [built[target, key] for key in lowered.keys]
        assembled = assemble(lowered.graph, lowered.fusion, kernels, target)
        return replace(assembled, guards=lowered.guards)

    def entry_point(name: str, variants: Sequence[Lowered]) -> bundle.EntryPoint:
        graph = variants[-1].graph
        return bundle.EntryPoint(
            name,
            tuple(bundle.Dimension(x.name, x.low, x.high) for x in graph.symbols),
            _ports(graph, graph.inputs),
            _ports(graph, graph.outputs),
            {target.name: tuple(program(each, target) for each in variants) for target in targets},
        )

    return bundle.Bundle(tuple(entry_point(name, variants) for name, variants in entries.items()))


def _ports(graph: Graph, tensors: Mapping[str, Tensor]) -> tuple[bundle.Tensor, ...]:
    return tuple(
        bundle.Tensor(name, graph.encodings.get(name, x.dtype).name, x.shape)
        for name, x in tensors.items()
    )
