"""The fused part of a kernel: any tensor of a group, as a function from index to value."""

from gfxpack._kernels.body.evaluator import Body, PendingStore
from gfxpack._kernels.body.memory import VECTOR_BYTES, lanes

__all__ = ["VECTOR_BYTES", "Body", "PendingStore", "lanes"]
