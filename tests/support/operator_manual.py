"""Writes docs/operators.md from the registry and the node tests' recorded outcomes.

PYTHONPATH=tests python -m support.operator_manual
"""

import json
import textwrap
from itertools import takewhile
from pathlib import Path

from onnx import defs

from gfxpack._frontends.onnx import importer, specification
from gfxpack._frontends.onnx.model.functions import MOST_NODES
from gfxpack._frontends.onnx.model.opsets import NEWEST_OPSET, OLDEST_OPSET
from gfxpack._frontends.onnx.registry import MICROSOFT, OPERATORS
from gfxpack._frontends.onnx.sizes import limits, nesting
from support.node_tests import RESULTS

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
_TEMPLATE = Path(__file__).with_name("operator_manual.md.in")


def write():
    PAGE.write_text(page(), encoding="utf-8")


def page():
    own = {name: _conditions(domain, name) for domain, name in OPERATORS if not domain}
    fused = {name: _conditions(domain, name) for domain, name in OPERATORS if domain == MICROSOFT}
    named = {schema.name for schema in defs.get_all_schemas() if not schema.domain}
    schemas = {name: specification.schema("", name, NEWEST_OPSET) for name in named - own.keys()}
    others = {name for name, schema in schemas.items() if schema}
    expanded = {name for name in others if specification.has_body(schemas[name])}
    return _TEMPLATE.read_text(encoding="utf-8").format(
        **_node_results(),
        unrolled=nesting.MOST_UNROLLED,
        oldest=OLDEST_OPSET,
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


def _node_results():
    record = json.loads(RESULTS.read_text(encoding="utf-8"))
    others = dict(record["outcomes"])
    total = sum(map(len, others.values()))
    plain, bound = (len(others.pop(outcome)) for outcome in ("passed", "bound"))
    rows = (
        f"| {_families(names)} | {len(names)} | {outcome[0].upper()}{outcome[1:].rstrip('.')}. |"
        for outcome, names in others.items()
    )
    return {
        "onnx": record["onnx"],
        "target": record["target"],
        "total": f"{total:,}",
        "plain_passes": f"{plain:,} ({plain / total:.1%})",
        "all_passes": f"{plain + bound:,} ({(plain + bound) / total:.1%})",
        "others": "\n".join(rows),
    }


def _families(names):
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    stem = "".join(letters[0] for letters in shared).removeprefix("test_")
    if len(names) > 1 and stem:
        return f"`{stem}*`"
    return ", ".join(f"`{name.removeprefix('test_')}`" for name in names)


def _conditions(domain, name):
    newest, oldest = OPERATORS[domain, name][0], OPERATORS[domain, name][-1]
    needed = ", ".join(f"`{parameter}`" for parameter in newest.build_time)
    sentences = [
        f"From opset {oldest.since}." if oldest.since > OLDEST_OPSET else "",
        f"Needed at build time: {needed}." if needed else "",
        newest.limits,
    ]
    return " ".join(filter(None, sentences))


def _paragraph(names):
    return textwrap.fill(", ".join(sorted(names)) + ".", 100)


def _table(conditions):
    """Operators with the same conditions share a row."""
    rows = {}
    for name, text in sorted(conditions.items()):
        rows.setdefault(text or "None.", []).append(name)
    lines = (f"| {', '.join(names)} | {text} |" for text, names in rows.items())
    return "\n".join(["| Operators | Conditions |", "| --- | --- |", *lines])


if __name__ == "__main__":
    write()
