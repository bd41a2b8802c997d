"""Adding an ONNX operator from Python, as a function over tensors. See docs/operators.md."""

from gfxpack.operators._functions import concat, constant, gather, iota, matmul, reindex, where
from gfxpack.operators._registering import operator
from gfxpack.operators._tensor import Tensor, apply

__all__ = [
    "Tensor",
    "apply",
    "concat",
    "constant",
    "gather",
    "iota",
    "matmul",
    "operator",
    "reindex",
    "where",
]
