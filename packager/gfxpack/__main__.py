"""`python -m gfxpack` is the `gfxpack` command."""

import sys

from gfxpack.cli import main

sys.exit(main())
