"""The subcommands that examine a bundle, a GPU or the machine."""

import argparse
from typing import Any

from gfxpack_runtime._cli.common import (
    FAILED,
    add_command,
    add_load_options,
    load_as_asked,
    load_options,
)
from gfxpack_runtime._shared import commands
from gfxpack_runtime._tools.check import check_samples
from gfxpack_runtime._tools.doctor import diagnose


def add_inspect(parsers: Any) -> None:
    purpose = "check a bundle's bytes and describe it, without a device"
    parser = add_command(parsers, inspect, purpose, "model.gfxpack --json")
    parser.add_argument("bundle")
    parser.add_argument("--kernels", action="store_true", help="also list each launch")
    parser.add_argument("--json", action="store_true", help="print JSON, with every kernel")


def inspect(arguments: argparse.Namespace) -> int:
    commands.inspect(arguments.bundle, kernels=arguments.kernels, json=arguments.json)
    return 0


def add_check(parsers: Any) -> None:
    purpose = "prove a bundle on this device, with the samples of `gfxpack verify --embed`"
    add_load_options(add_command(parsers, check, purpose, "model.gfxpack --trusted-key fleet.pub"))


def check(arguments: argparse.Namespace) -> int:
    with load_as_asked(arguments) as model:
        verdicts = check_samples(model)
    for subject, passed, detail in verdicts:
        print(f"{'PASS' if passed else 'FAIL'}  {subject}: {detail}")
    failed = sum(not verdict.passed for verdict in verdicts)
    print(f"{len(verdicts) - failed} passed and {failed} failed on {model.device}.")
    return FAILED if failed else 0


def add_selftest(parsers: Any) -> None:
    purpose = "test a GPU's features with a bundle from `gfxpack selftest -o`"
    parser = add_command(parsers, selftest, purpose, "selftest.gfxpack --device hip")
    add_load_options(parser)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the target file that a --measure bundle makes"
    )


def selftest(arguments: argparse.Namespace) -> int:
    options = load_options(arguments)
    return commands.selftest(
        arguments.bundle,
        arguments.device,
        json=arguments.json,
        target_file=arguments.output,
        **options,
    )


def add_doctor(parsers: Any) -> None:
    purpose = "say which HIP library and GPUs there are, and what to do if there are none"
    parser = add_command(parsers, doctor, purpose, "--driver-library /opt/rocm/lib/libamdhip64.so")
    parser.add_argument("--driver-library", metavar="FILE", help="try this HIP library")


def doctor(arguments: argparse.Namespace) -> int:
    diagnosis = diagnose(arguments.driver_library)
    print(*diagnosis.lines, sep="\n")
    return 0 if diagnosis.gpus else FAILED
