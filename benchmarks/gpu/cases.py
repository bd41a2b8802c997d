"""What is timed on a GPU: whole networks, and single operators on large tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from benchmarks import samples
from benchmarks.models import RECIPES, Exported


@dataclass(frozen=True)
class Network:
    """A model with seeded weights. Its peer is Inductor."""

    model: str
    batch: int
    tolerance: float = 5e-3
    config: Mapping[str, Any] = field(default_factory=dict)

    @property
    def source(self) -> Exported:
        source = RECIPES[self.model].source
        assert isinstance(source, Exported)
        return source

    def inputs(self) -> samples.Arrays:
        if RECIPES[self.model].inputs is samples.image:
            return samples.image(self.batch)
        # Without a mask, PyTorch may use its fastest attention.
        return {"input_ids": samples.tokens(self.batch, 128)}


@dataclass(frozen=True)
class Operator:
    """ONNX text that computes `y` in fp16, and the same in PyTorch, given its module."""

    body: str
    function: Callable[..., Any]
    inputs: Mapping[str, tuple[int, ...]]
    output: tuple[int, ...]
    weights: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    peer: str = "copy"
    """"copy" moves as many bytes as the operator must; "eager" calls `function`."""
    tolerance: float = 5e-3


Case = Network | Operator

_WIDE, _SQUARE = (16384, 4096), (4096, 4096)
_NETWORKS: Mapping[str, Mapping[str, Any]] = {
    "resnet50": {},
    # TensorFlow's padding would cost PyTorch a kernel before each convolution.
    "mobilenetv2": {"tolerance": 1e-2, "config": {"tf_padding": False}},
    "minilm": {},
    "vit": {},
}
CASES: Mapping[str, Case] = {
    **{
        f"{model}-{batch}": Network(model, batch, **settings)
        for batch in (1, 32)
        for model, settings in _NETWORKS.items()
    },
    "norm": Operator(
        "y = LayerNormalization(x, scale, bias)",
        lambda torch, x, scale, bias: torch.layer_norm(x, scale.shape, scale, bias),
        {"x": _WIDE},
        _WIDE,
        {"scale": _WIDE[1:], "bias": _WIDE[1:]},
    ),
    "softmax": Operator("y = Softmax(x)", lambda _, x: x.softmax(-1), {"x": _WIDE}, _WIDE),
    "elementwise": Operator(
        "gate = Sigmoid(x) swish = Mul(x, gate) y = Add(swish, z)",
        lambda _, x, z: x * x.sigmoid() + z,
        {"x": _WIDE, "z": _WIDE},
        _WIDE,
    ),
    "matvec": Operator(
        "y = MatMul(x, w)",
        lambda _, x, w: x @ w,
        {"x": (1, 8192)},
        (1, 16384),
        {"w": (8192, 16384)},
    ),
    "matmul": Operator(
        "y = Gemm<transB = 1>(x, w)",
        lambda _, x, w: x @ w.T,
        {"x": _SQUARE},
        _SQUARE,
        {"w": _SQUARE},
        peer="eager",
    ),
}
GROUPS = {
    "batch-1": [name for name in CASES if name.endswith("-1")],
    "batch-32": [name for name in CASES if name.endswith("-32")],
    "operators": [name for name, case in CASES.items() if isinstance(case, Operator)],
}
