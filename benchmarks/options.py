"""The command-line options that several benchmarks share."""

import argparse


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=positive, default=5, help="default: 5")
    parser.add_argument("--target", default="gfx1151", help="default: gfx1151")
    parser.add_argument("--seeded", action="store_true", help="seeded weights; no download")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)
