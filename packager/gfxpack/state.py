"""Which outputs become inputs of the next run, from patterns such as `past.*=present.*`."""

import re
from collections.abc import Iterable, Mapping

from gfxpack.errors import UsageError
from gfxpack.ir.graph import Graph
from gfxpack.ir.index import high, low


def pair_states(graph: Graph, patterns: Mapping[str, str]) -> dict[str, str]:
    """The output for each input that a pattern names. A `*` stands for the same text in both."""
    pairs: dict[str, str] = {}
    for pattern, partner in patterns.items():
        if pattern.count("*") != partner.count("*"):
            raise UsageError(f"--state '{pattern}={partner}' needs as many * on each side.")
        for name in graph.inputs:
            if (parts := _wildcards(pattern, name)) is not None:
                pieces = zip(partner.split("*"), (*parts, ""), strict=True)
                output = "".join(literal + part for literal, part in pieces)
                _check_pair(graph, name, output, pairs)
                pairs[name] = output
    return pairs


def check_patterns(patterns: Iterable[str], inputs: Iterable[str]) -> None:
    """Each pattern must name an input of some entry point."""
    names = list(inputs)
    for pattern in patterns:
        if all(_wildcards(pattern, name) is None for name in names):
            listed = ", ".join(f"'{name}'" for name in names[:8]) + ", ..." * (len(names) > 8)
            raise UsageError(f"--state '{pattern}' matches no input. They are {listed or 'none'}.")


def _wildcards(pattern: str, name: str) -> tuple[str, ...] | None:
    """Each `*` but the last takes as little as it can, so matching never backtracks far."""
    first, *others = map(re.escape, pattern.split("*"))
    middle = "".join(f"(?>(.*?){literal})" for literal in others[:-1])
    found = re.fullmatch(first + middle + "".join(f"(.*){x}" for x in others[-1:]), name, re.DOTALL)
    return found.groups() if found else None


def _check_pair(graph: Graph, name: str, output: str, pairs: Mapping[str, str]) -> None:
    subject = f"--state pairs the input '{name}' with the output '{output}'"
    if output not in graph.outputs:
        raise UsageError(f"{subject}, which the model does not have.")
    if name in pairs or output in pairs.values():
        raise UsageError(f"{subject}, but one of them is in another pair.")
    before, after = graph.inputs[name], graph.outputs[output]
    if (before.dtype, before.rank) != (after.dtype, after.rank) or any(
        high(a) < low(b) or high(b) < low(a) for a, b in zip(before.shape, after.shape, strict=True)
    ):
        raise UsageError(f"{subject}, but {after} can never stand for {before}.")
