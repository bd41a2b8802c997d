"""`python -m gfxpack` is the `gfxpack` command."""

import sys

from gfxpack._cli import main

sys.exit(main())
