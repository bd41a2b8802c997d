"""The `gfxpack` command: one file per subcommand, each importing what it needs when it runs."""

from gfxpack._cli.app import main

__all__ = ["main"]
