"""Options and wording that several subcommands share."""

import argparse
from typing import Any

from gfxpack_runtime._bundle.manifest import Record
from gfxpack_runtime._core.model import Model, load

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


def add_command(commands: Any, handler: Any, purpose: str, example: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        handler.__name__,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        epilog=f"example:\n  gfxpack-runtime {handler.__name__} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # A later flag could make an abbreviation ambiguous.
    )
    parser.set_defaults(handler=handler)
    return parser


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        default="auto",
        help="auto (the default), hip[:N], cuda[:N], cpu[:THREADS] or emu[:gfx1151]",
    )


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--inputs", metavar="IN.npz", help="arrays under the model's input names")
    parser.add_argument("--entry", metavar="NAME", help="the entry point; by default the first")


def add_load_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle")
    add_device_option(parser)
    parser.add_argument(
        "--trusted-key",
        action="append",
        metavar="KEY.pub",
        help="refuse the bundle unless this key signed it (repeatable)",
    )


def load_as_asked(arguments: argparse.Namespace) -> Model:
    return load(arguments.bundle, arguments.device, trusted_keys=arguments.trusted_key)


def spell_tensor(tensor: Record) -> str:
    return f"{tensor['name']!r}: {tensor['dtype']}[{', '.join(map(str, tensor['shape']))}]"
