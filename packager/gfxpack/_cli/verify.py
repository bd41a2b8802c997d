"""`gfxpack verify`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from gfxpack._cli.diagnosis import show_bisection, show_losses
from gfxpack._cli.output import show, table
from gfxpack._cli.settings import parse_models
from gfxpack._errors import Error
from gfxpack._formatting import format_count, printable
from gfxpack._outputs import check_outputs

if TYPE_CHECKING:
    from gfxpack._verify import TargetResult, Verification


def verify(
    bundle: Path,
    /,
    *,
    model: list[str],
    inputs: Path | None = None,
    device: str = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    no_check: bool = False,
    junit: Path | None = None,
    embed: bool = False,
    bisect: bool = False,
    reproducer: Path = Path("reproducer.onnx"),
    per_layer: bool = False,
    scheduler: str | None = None,
) -> None:
    """Run every target of a bundle and compare its outputs with ONNX Runtime's.

    Example: `gfxpack verify model.gfxpack --model model.onnx`

    Parameters
    ----------
    bundle
        A file made by `gfxpack build`.
    model
        The file that it was built from, or `ENTRY=FILE` for each entry point.
    inputs
        A .npz file. By default, seeded inputs at both ends of each range of sizes and between.
    device
        `auto` takes matching hardware, else the emulator. `emu` always emulates. `hip[:N]`,
        `cuda[:N]`, `cpu` and `emu:gfx1151` verify only the targets that they can run.
    rtol
        Require |actual - expected| <= atol + rtol |expected| of each element, in place of the
        default bound on the relative L2 error.
    atol
        See `--rtol`. By default, rtol times the root mean square of the expected output.
    no_check
        Emulate faster, without looking for races and reads of unwritten memory.
    junit
        Also write the results to this file, as JUnit XML.
    embed
        If all pass, store the inputs and the reference's outputs for `gfxpack-runtime check`.
    bisect
        If a target fails, find the first pass or kernel that is wrong.
    reproducer
        Where `--bisect` writes a small model that shows the fault, with its inputs beside it.
    per_layer
        List the nodes that add the most error.
    scheduler
        The address of a Dask scheduler, whose workers then do the emulating.
    """
    from gfxpack._verify import verifications
    from gfxpack._verify.junit import write_junit
    from gfxpack_runtime._npz import load_npz

    models = parse_models(model)
    check_outputs(junit, reproducer if bisect else None, inputs=[bundle, inputs, *models.values()])
    check_outputs(bundle if embed else None)
    arrays = load_npz(inputs) if inputs else None
    checks = verifications(bundle, models, arrays, rtol=rtol, atol=atol)
    results: dict[str, list[TargetResult]] = {}
    for check in checks:
        if check.entry != "main":
            show(f"Entry point: {printable(check.entry)}")
        show(f"Reference: {check.reference.name}\nTolerance: {check.tolerance}")
        if not check.same_model:
            show(f"Note: {check.model_path} is not the very file that the bundle was built from.")
        if check.is_random:
            show("Note: the model draws random numbers, and the reference draws others.")
        results[check.entry] = []
        for result in check.run(device, check=not no_check, scheduler=scheduler):
            results[check.entry].append(result)
            _show_result(result, _where(result, device, no_check))
        show("")
    if unchecked := [name for name in checks[0].all_entries if name not in results]:
        show(f"Note: no model was given for {', '.join(map(printable, unchecked))}.")
    if junit:
        write_junit(junit, results)
    for check in checks:
        ran = [result for result in results[check.entry] if result.device]
        failed = [result for result in ran if result.fault]
        if per_layer and ran:
            show_losses(check, (failed or ran)[0])
        if bisect and failed:
            show_bisection(check, failed[0], reproducer)
            break
    show(_conclusion([result for each in results.values() for result in each]))
    if embed:
        _embed(bundle, checks)


def _show_result(result: TargetResult, where: str) -> None:
    show(f"\n{printable(result.target)}: {where}")
    if result.comparisons:
        show(Padding.indent(_errors(result), 2))
    if result.error:
        show(Text.assemble("  ", ("FAIL", "bold red"), " ", result.error))


def _embed(bundle: Path, checks: list[Verification]) -> None:
    from gfxpack._bundle.editing import Sample, embed_samples

    samples = [
        Sample(
            check.entry,
            sample.inputs,
            {each["name"]: sample.expected[each["name"]] for each in check.interface.outputs},
            **vars(check.tolerance),
            continues=bool(number and sample.state),
        )
        for check in checks
        for number, sample in enumerate(check.samples)
    ]
    embed_samples(bundle, samples, bundle)
    show(f"Stored {format_count(len(samples), 'sample')} in {bundle}. Sign it after this.")


def _where(result: TargetResult, request: str, no_check: bool) -> str:
    from gfxpack._verify.devices import is_emulated

    if result.device is None and request in ("auto", "emu"):
        return "builds only; the emulator cannot run it"
    if result.device is None:
        return f"skipped; {request} cannot run it"
    if is_emulated(result.device):
        return "ran in the emulator" + ("" if no_check else ", in checking mode")
    if result.device.device.startswith("cpu"):
        return f"ran on this machine's {result.device.name}"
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
        names = ", ".join(dict.fromkeys(result.target for result in failed))
        raise Error(f"verification failed on {names}: {failed[0].fault}")
    not_run = ", ".join(dict.fromkeys(result.target for result in results if not result.device))
    count = len({result.target for result in results if result.device})
    if not count:
        raise Error(f"nothing was verified, since nothing here can run {not_run}.")
    return f"Verified {format_count(count, 'target')}." + (
        f" Not run: {not_run}." if not_run else ""
    )
