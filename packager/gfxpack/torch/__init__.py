"""Serving a PyTorch module's `forward` from bundles. See docs/frameworks.md."""

from gfxpack._frontends.convert import require as _require

_require("torch", "gfxpack.torch", "torch", "onnxscript")

from gfxpack.torch._counting import Counters, Latency  # noqa: E402
from gfxpack.torch._decorator import bundled, counters  # noqa: E402

__all__ = ["Counters", "Latency", "bundled", "counters"]
