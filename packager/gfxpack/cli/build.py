"""`gfxpack build`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from gfxpack.cli.flags import NO_MODEL_FLAGS, NO_WORK_FLAGS, ModelFlags, WorkFlags
from gfxpack.cli.output import progress_bar, report_written
from gfxpack.cli.settings import assignments, split_commas
from gfxpack.errors import UsageError


def build(
    *model: str,
    target: Annotated[list[str] | None, Parameter(alias="-t")] = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    meta: list[str] | None = None,
    compress: str = "zstd",
    tuning: list[Path] | None = None,
    tuning_bundle: Path | None = None,
    exhaustive: bool = False,
    flags: ModelFlags = NO_MODEL_FLAGS,
    work: WorkFlags = NO_WORK_FLAGS,
) -> None:
    """Compile a model into a bundle for one or more GPUs.

    Example: `gfxpack build model.onnx --target gfx1151,gfx942 --precision fp16 -o model.gfxpack`

    Parameters
    ----------
    model
        An ONNX file, or several entry points: `encoder=a.onnx decoder=b.onnx`.
    target
        GPU names, product names or target files, separated by commas. See `gfxpack targets`.
    output
        The bundle to write.
    meta
        `KEY=VALUE`, kept in the bundle and shown by `inspect`. Repeatable.
    compress
        `zstd`, or `none` to store weights and code raw and aligned.
    tuning
        A record from `gfxpack-runtime tune`, whose fastest kernels are used. Repeatable.
    tuning_bundle
        Write rival kernels to this file, for `gfxpack-runtime tune` to time.
    exhaustive
        Put every configuration in the tuning bundle, not only the most promising.
    """
    from gfxpack.builder import USUAL_TRIALS, lower_request, write_program, write_trials
    from gfxpack.request import check_output, make_request

    for flag, value in (("--target", target), ("--output", output or tuning_bundle)):
        if not value:
            raise UsageError(f"{flag} is missing.\n  See `gfxpack build --help`.")
    if exhaustive and not tuning_bundle:
        raise UsageError("--exhaustive needs --tuning-bundle FILE.")
    if output and tuning_bundle and output.resolve() == tuning_bundle.resolve():
        raise UsageError("--output and --tuning-bundle name the same file.")
    request = make_request(
        flags.subject(model),
        split_commas(target or []),
        work.applied_to(flags.options()),
        assignments(meta or [], "--meta", "KEY=VALUE", in_value=True),
        compress,
        tuning or [],
    )
    files = [check_output(path, request.inputs) for path in (output, tuning_bundle) if path]
    with progress_bar("Optimising the graph") as stage:
        entries = lower_request(request)
        if output:
            write_program(request, entries, output, stage("Compiling kernels"))
        if tuning_bundle:
            count = None if exhaustive else USUAL_TRIALS
            write_trials(request, entries, tuning_bundle, count, stage("Compiling candidates"))
    for path in files:
        report_written(path, (each.name for each in request.targets))
