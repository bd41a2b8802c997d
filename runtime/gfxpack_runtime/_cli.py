"""The `gfxpack-runtime` command. Each subcommand is an `add_*` function and a handler."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from gfxpack_runtime._errors import Error, UsageError
from gfxpack_runtime._files import load_npz, save_npz
from gfxpack_runtime._manifest import Record
from gfxpack_runtime._model import load
from gfxpack_runtime._selftest import run_selftest
from gfxpack_runtime._summary import summarize
from gfxpack_runtime._version import __version__

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="auto (the default), hip[:N], cuda[:N] or emu[:gfx1151]"
    )


def add_run(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a bundle on the arrays of a .npz file",
        epilog="example: gfxpack-runtime run model.gfxpack --inputs in.npz --outputs out.npz",
    )
    parser.add_argument("bundle")
    add_device_option(parser)
    parser.add_argument("--inputs", metavar="IN.npz", help="arrays under the model's input names")
    parser.add_argument("--outputs", metavar="OUT.npz", help="where to write the outputs")
    parser.add_argument("--entry", metavar="NAME", help="the entry point; by default the first")
    parser.set_defaults(handler=run)


def run(arguments: argparse.Namespace) -> int:
    inputs = load_npz(arguments.inputs) if arguments.inputs else {}
    with load(arguments.bundle, arguments.device) as model:
        outputs = model.run(inputs, entry=arguments.entry)
    if arguments.outputs:
        save_npz(arguments.outputs, outputs)
    print(f"Ran on {model.device}.")
    for name, array in outputs.items():
        print(f"  {_spell_tensor({'name': name, 'dtype': array.dtype, 'shape': array.shape})}")
    return 0


def add_inspect(commands: Any) -> None:
    parser = commands.add_parser(
        "inspect",
        help="check a bundle and describe it, without a device",
        epilog="example: gfxpack-runtime inspect model.gfxpack --json",
    )
    parser.add_argument("bundle")
    parser.add_argument("--json", action="store_true", help="print JSON, with every kernel")
    parser.set_defaults(handler=inspect)


def inspect(arguments: argparse.Namespace) -> int:
    summary = summarize(arguments.bundle)
    if arguments.json:
        print(json.dumps(summary, indent=2))
        return 0
    print(f"format {summary['format_version']}, {summary['file_bytes']:,} bytes")
    for entry in summary["entries"]:
        print(f"\nentry point {entry['name']!r}")
        for role in ("input", "output"):
            for tensor in entry[f"{role}s"]:
                print(f"  {role:<10} {_spell_tensor(tensor)}")
        for dimension in entry["dimensions"]:
            print(f"  dimension  {dimension['name']!r}: {dimension['low']}..{dimension['high']}")

    columns = ("launches", "arena_bytes", "weight_bytes", "code_bytes")
    print(f"\n{'target':<10}", *(f"{column.replace('_', ' '):>14}" for column in columns))
    for name, target in summary["targets"].items():
        print(f"{name:<10}", *(f"{target[column]:>14,}" for column in columns))
    return 0


def add_selftest(commands: Any) -> None:
    parser = commands.add_parser(
        "selftest",
        help="test a GPU's features with a bundle from `gfxpack selftest -o`",
        epilog="example: gfxpack-runtime selftest selftest.gfxpack --device hip",
    )
    parser.add_argument("bundle")
    add_device_option(parser)
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.set_defaults(handler=selftest)


def selftest(arguments: argparse.Namespace) -> int:
    report = run_selftest(arguments.bundle, arguments.device)
    print(report.as_json() if arguments.json else report.as_text())
    return 0 if report.passed else FAILED


def _spell_tensor(tensor: Record) -> str:
    return f"{tensor['name']!r}: {tensor['dtype']}[{', '.join(map(str, tensor['shape']))}]"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gfxpack-runtime", description="Run and inspect gfxpack bundles."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for add_command in (add_run, add_inspect, add_selftest):
        add_command(commands)
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.handler(arguments)
        sys.stdout.flush()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python would complain again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    return status
