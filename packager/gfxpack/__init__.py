"""gfxpack: an ahead-of-time compiler for neural networks on AMD GPUs.

Only the names exported here are public. Bundles are run by `gfxpack_runtime`.
"""

from gfxpack.api import build
from gfxpack.errors import Error

__all__ = ["Error", "build"]
