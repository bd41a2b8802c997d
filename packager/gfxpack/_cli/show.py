"""`gfxpack show` and `gfxpack passes`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.table import Table

from gfxpack._cli import output
from gfxpack._cli.flags import NO_MODEL_FLAGS, ModelFlags
from gfxpack._errors import UsageError

if TYPE_CHECKING:
    from gfxpack._ir.graph import Graph
    from gfxpack._report.stages import Row


def show(
    model: str,
    /,
    *,
    after: str | None = None,
    apply_pass: list[str] | None = None,
    dot: bool = False,
    flags: ModelFlags = NO_MODEL_FLAGS,
) -> None:
    """Print a model as the compiler sees it at some stage.

    Example: `gfxpack show model.onnx --after fusion --dot | dot -Tsvg > model.svg`

    Parameters
    ----------
    model
        An ONNX file.
    after
        `import` (the default), a pass where it first runs, `passes` for all of them, or `fusion`.
    apply_pass
        Run only this pass on the imported graph. Repeatable, in order.
    dot
        Print Graphviz rather than text.
    """
    from dataclasses import replace

    from gfxpack._building.arguments import make_request
    from gfxpack._building.loading import load_entries
    from gfxpack._building.lowering import lower
    from gfxpack._building.pass_names import every_pass, pass_name
    from gfxpack._calibration import calibrate
    from gfxpack._report import listing
    from gfxpack._targets import all_targets

    if after and apply_pass:
        raise UsageError("give either --after or --apply-pass, not both.")
    if after not in (None, "import", "passes", "fusion"):
        pass_name(after)
    chosen = [every_pass()[pass_name(name)] for name in apply_pass or []]
    # No stage that is shown depends on the target.
    request = make_request(model, all_targets()[0].name, **flags.keywords())
    ((entry, (*_, graph)),) = load_entries(request.subject)
    for rewrite in chosen:
        graph = rewrite(graph)
    if after not in (None, "import"):
        seen: list[Graph] = []

        def watch(name: str, rewritten: Graph) -> None:
            if name == after:
                seen.append(rewritten)

        calibration = calibrate({entry: graph}, request.batches, request.options)[entry]
        options = replace(request.options, calibration=calibration)
        lowered = lower(graph, options, watch, request.subject.state)
        if after == "fusion":
            print((listing.groups_dot if dot else listing.groups_text)(lowered.fusion), end="")
            return
        if after != "passes" and not seen:
            raise UsageError(f"the pass {after!r} does not run with these options.")
        graph = seen[0] if seen else lowered.graph
    print((listing.graph_dot if dot else listing.graph_text)(graph), end="")


def passes(*, precision: str | None = None, fast_math: bool = False) -> None:
    """List the passes that rewrite a graph, in the order in which they run.

    Example: `gfxpack passes --precision fp16`

    Parameters
    ----------
    precision
        List those of a build in this precision.
    fast_math
        List those of a build with `--fast-math`.
    """
    import inspect
    import sys

    from gfxpack._building.arguments import make_request
    from gfxpack._building.pass_names import every_pass
    from gfxpack._passes import pipeline
    from gfxpack._targets import all_targets

    request = make_request("-", all_targets()[0].name, precision=precision, fast_math=fast_math)
    running = pipeline(request.options)
    names = {each.__name__ for each in running}
    idle = [each for name, each in every_pass().items() if name not in names]
    listing = output.table("order", "pass", "what it does", right=["order"])
    for order, rewrite in [*enumerate(running, start=1), *(("off", each) for each in idle)]:
        text = rewrite.__doc__ or inspect.getdoc(sys.modules[rewrite.__module__]) or ""
        listing.add_row(str(order), rewrite.__name__, " ".join(text.partition("\n\n")[0].split()))
    output.show(listing)


def trace_table(rows: Sequence[Row]) -> Table:
    result = output.table("stage", "ms", "nodes", "effect", right=("ms", "nodes"))
    for row in rows:
        result.add_row(row.stage, f"{row.seconds * 1e3:.0f}", str(row.nodes or ""), row.effect)
    return result
