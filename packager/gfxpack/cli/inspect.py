"""`gfxpack inspect`."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.table import Table

from gfxpack.cli.output import format_bytes, format_tensor, print_json, printable, show, table

_MAX_FACT_LENGTH = 300
_MAX_NODES_SHOWN = 4
_MAX_NODE_LENGTH = 40


def inspect(bundle: Path, /, *, kernels: bool = False, json: bool = False) -> None:
    """Check a bundle and describe it. No device is needed.

    Example: `gfxpack inspect model.gfxpack --kernels`

    Parameters
    ----------
    bundle
        A file made by `gfxpack build`.
    kernels
        Also list each target's launches, with their registers and source nodes.
    json
        Print everything as JSON.
    """
    from gfxpack_runtime._summary import summarize

    summary = summarize(bundle)
    if json:
        print_json(summary)
        return
    show(f"{bundle}: {format_bytes(summary['file_bytes'])}, format {summary['format_version']}")
    show(_interface(summary), "", _targets(summary["targets"]))
    if kernels:
        for name, target in summary["targets"].items():
            show("", printable(name), _kernels(target["kernels"]))


def _interface(summary: Mapping[str, Any]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column()
    grid.add_column(overflow="fold")
    for role in ("input", "output"):
        for tensor in summary[f"{role}s"]:
            grid.add_row(role, format_tensor(tensor["name"], tensor["dtype"], tensor["shape"]))
    for each in summary["dimensions"]:
        grid.add_row("dimension", f"{printable(each['name'])}: {each['low']}..{each['high']}")
    for key, value in summary["provenance"].items():
        if isinstance(value, Mapping):
            value = ", ".join(f"{name} {setting}" for name, setting in value.items() if setting)
        if value:
            grid.add_row(printable(key), printable(textwrap.shorten(str(value), _MAX_FACT_LENGTH)))
    return grid


def _targets(targets: Mapping[str, Any]) -> Table:
    figures = ("launches", "on matrix cores", "spilling", "streams", "arena", "weights", "code")
    result = table("target", *figures, right=figures)
    for name, target in targets.items():
        counts = (
            target["launches"],
            sum(bool(kernel.get("matrix")) for kernel in target["kernels"]),
            sum(bool(kernel.get("spills")) for kernel in target["kernels"]),
            max(program["streams"] for program in target["programs"]),
        )
        sizes = (target["arena_bytes"], target["weight_bytes"], target["code_bytes"])
        result.add_row(printable(name), *map(str, counts), *map(format_bytes, sizes))
    return result


def _kernels(kernels: Sequence[Mapping[str, Any]]) -> Table:
    figures = {"stream": "stream", "VGPRs": "vgprs", "LDS": "lds_bytes", "spills": "spills"}
    result = table("kernel", "matrix", *figures, "chosen by", "nodes", right=figures)
    for kernel in kernels:
        result.add_row(
            printable(kernel["name"]),
            "yes" if kernel.get("matrix") else "no",
            *(printable(str(kernel.get(key, ""))) for key in figures.values()),
            printable(str(kernel.get("chosen_by", ""))),
            _nodes(kernel["nodes"]),
        )
    return result


def _nodes(nodes: Sequence[str]) -> str:
    # Exporters build names from paths, so the end says the most.
    names = [
        printable(name if len(name) <= _MAX_NODE_LENGTH else f"...{name[-_MAX_NODE_LENGTH:]}")
        for name in nodes[:_MAX_NODES_SHOWN]
    ]
    hidden = len(nodes) - len(names)
    return ", ".join(names) + (f" and {hidden} more" if hidden else "")
