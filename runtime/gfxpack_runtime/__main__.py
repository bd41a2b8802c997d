import sys

from gfxpack_runtime._cli import main

sys.exit(main())
