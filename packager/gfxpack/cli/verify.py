"""`gfxpack verify`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gfxpack.cli.output import format_count, printable, show, table
from gfxpack.errors import Error

if TYPE_CHECKING:
    from gfxpack.verify import TargetResult


def verify(
    bundle: Path,
    /,
    *,
    model: Path,
    inputs: Path | None = None,
    device: str = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    no_check: bool = False,
) -> None:
    """Run every target of a bundle and compare its outputs with ONNX Runtime's.

    Example: `gfxpack verify model.gfxpack --model model.onnx`

    Parameters
    ----------
    bundle
        A file made by `gfxpack build`.
    model
        The ONNX file that it was built from.
    inputs
        A .npz file. By default, seeded inputs at both ends of each range of sizes and between.
    device
        `auto` takes a matching GPU, else the emulator. `emu` always emulates. `hip[:N]`,
        `cuda[:N]` and `emu:gfx1151` verify only the targets that they can run.
    rtol
        Require |actual - expected| <= atol + rtol |expected| of each element, in place of the
        default bound on the relative L2 error.
    atol
        See `--rtol`. By default, rtol times the root mean square of the expected output.
    no_check
        Emulate faster, without looking for races and reads of unwritten memory.
    """
    from gfxpack.verify import Verification
    from gfxpack_runtime._files import load_npz

    arrays = load_npz(inputs) if inputs else None
    verification = Verification(bundle, model, arrays, rtol=rtol, atol=atol)
    show(f"Reference: {verification.reference.name}\nTolerance: {verification.tolerance}")
    if not verification.same_model:
        show(f"Note: {model} is not the very file that the bundle was built from.")
    results = []
    for result in verification.run(device, check=not no_check):
        results.append(result)
        show(f"\n{printable(result.target)}: {_where(result, device, no_check)}")
        if result.comparisons:
            show(Padding.indent(_errors(result), 2))
        if result.error:
            show(Text.assemble("  ", ("FAIL", "bold red"), " ", result.error))
    show(f"\n{_conclusion(results)}")


def _where(result: TargetResult, request: str, no_check: bool) -> str:
    from gfxpack.verify.devices import is_emulated

    if result.device is None and request in ("auto", "emu"):
        return "builds only; the emulator cannot run it"
    if result.device is None:
        return f"skipped; {request} cannot run it"
    if is_emulated(result.device):
        return "ran in the emulator" + ("" if no_check else ", in checking mode")
    return f"ran on the GPU {result.device.device} ({result.device.name})"


def _errors(result: TargetResult) -> Table:
    figures = ("relative L2", "largest error")
    errors = table("inputs", "output", *figures, "result", right=figures)
    for label, outputs in result.comparisons.items():
        for name, each in outputs.items():
            verdict = (("FAIL", "bold red"), f" {each.fault}") if each.fault else (("ok", "green"),)
            errors.add_row(
                printable(label),
                printable(name),
                f"{each.relative_l2:.2e}",
                f"{each.max_absolute:.2e}",
                Text.assemble(*verdict),
            )
    return errors


def _conclusion(results: list[TargetResult]) -> str:
    if failed := [result for result in results if result.fault]:
        names = ", ".join(result.target for result in failed)
        raise Error(f"verification failed on {names}: {failed[0].fault}")
    not_run = ", ".join(result.target for result in results if not result.device)
    count = sum(bool(result.device) for result in results)
    if not count:
        raise Error(f"nothing was verified, since nothing here can run {not_run}.")
    return f"Verified {format_count(count, 'target')}." + (
        f" Not run: {not_run}." if not_run else ""
    )
