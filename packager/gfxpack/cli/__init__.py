"""The `gfxpack` command: one file per subcommand, each importing what it needs when it runs."""

from gfxpack.cli.app import main

__all__ = ["main"]
