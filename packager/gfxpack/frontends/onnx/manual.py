"""Writes docs/operators.md from the registry: `python -m gfxpack.frontends.onnx.manual`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from onnx import defs

from gfxpack.frontends.onnx import importer, limits, specification
from gfxpack.frontends.onnx.functions import MOST_NODES
from gfxpack.frontends.onnx.registry import MICROSOFT, NEWEST_OPSET, OPERATORS

_PAGE = """\
# ONNX operators

<!-- Generated: python -m gfxpack.frontends.onnx.manual > docs/operators.md -->

Opsets {oldest} to {newest} are read directly, and older ones through onnx's converter. Tensors hold
bool, integers of 8 to 64 bits, fp16, bf16, fp32 or fp64. A model that needs anything else is
refused, with every node at fault named at once. Nodes that no output depends on are ignored.

An input that is *needed at build time* may be a weight, or anything computed from weights and
shapes. If it is an input of the model, fix it with `--constant NAME=VALUE`.

## Supported

{plain}

## Supported, with conditions

{conditional}

## Supported through their definitions

These are expanded from the function bodies in the specification, as a model's own functions are.
The conditions of the operators in the body apply.

{expanded}

## Not supported

{missing}

## `com.microsoft`

{microsoft}

## Limits of a model

| What | At most |
| --- | --- |
| Nodes, with those in functions | {nodes:,} |
| Branches taken and steps unrolled | {subgraphs:,} |
| Nesting of subgraphs and functions | {nesting} |
| Axes of an intermediate tensor | {axes} |

External data must lie in or below the model's folder. If the model is a link, as in a download
cache, the folder that it links into counts too.

## Adding an operator

An operator is one function in `packager/gfxpack/frontends/onnx/operators/`. Inputs fill its
positional parameters and attributes go by name. An input annotated `Sizes`, `Ints`, `Int` or
`Floats` arrives as its build-time value.

```python
@operator("Expand")
def expand(x: Tensor, shape: Sizes) -> Tensor:
    return x.broadcast(broadcast_shape(x.shape, shape))
```

`tests/frontends/test_node_suite.py` runs onnx's node tests through the interpreter, and
`tests/conformance/test_node_suite.py` through bundles in the emulator.
"""


def page() -> str:
    own = {name: _conditions(domain, name) for domain, name in OPERATORS if not domain}
    fused = {name: _conditions(domain, name) for domain, name in OPERATORS if domain == MICROSOFT}
    named = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    schemas = {name: specification.schema("", name, NEWEST_OPSET) for name in named - own.keys()}
    others = {name for name, schema in schemas.items() if schema}
    expanded = {name for name in others if specification.has_body(schemas[name])}
    return _PAGE.format(
        oldest=importer.OLDEST_OPSET,
        newest=NEWEST_OPSET,
        plain=_paragraph(name for name, conditions in own.items() if not conditions),
        conditional=_table({name: conditions for name, conditions in own.items() if conditions}),
        expanded=_paragraph(expanded),
        missing=_paragraph(others - expanded),
        microsoft=_table(fused),
        nodes=MOST_NODES,
        subgraphs=importer.MOST_SUBGRAPHS,
        nesting=importer.MOST_NESTING,
        axes=limits.MOST_AXES,
    )


def _conditions(domain: str, name: str) -> str:
    newest, oldest = OPERATORS[domain, name][0], OPERATORS[domain, name][-1]
    needed = ", ".join(f"`{parameter}`" for parameter in newest.build_time)
    sentences = [
        f"From opset {oldest.since}." if oldest.since > importer.OLDEST_OPSET else "",
        f"Needed at build time: {needed}." if needed else "",
        newest.limits,
    ]
    return " ".join(filter(None, sentences))


def _paragraph(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(sorted(names)) + ".", 100)


def _table(conditions: dict[str, str]) -> str:
    """Operators with the same conditions share a row."""
    rows: dict[str, list[str]] = {}
    for name, text in sorted(conditions.items()):
        rows.setdefault(text or "None.", []).append(name)
    lines = (f"| {', '.join(names)} | {text} |" for text, names in rows.items())
    return "\n".join(["| Operators | Conditions |", "| --- | --- |", *lines])


if __name__ == "__main__":
    print(page(), end="")
