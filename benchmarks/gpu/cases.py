"""What is timed on a GPU: whole networks, and single operators on large tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from benchmarks import samples
from benchmarks.gpu import recurrent
from benchmarks.models import RECIPES, Exported


@dataclass(frozen=True)
class Network:
    """A model with seeded weights. Its peer is Inductor."""

    model: str
    batch: int
    tolerance: float = 5e-3
    config: Mapping[str, Any] = field(default_factory=dict)
    peer = "Inductor"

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
class Architecture(Network):
    """One from `architectures.py`. `shape` is that of one sample: tokens if it has one axis."""

    shape: tuple[int, ...] = (3, 224, 224)

    def inputs(self) -> samples.Arrays:
        if len(self.shape) == 1:
            return {"x": samples.tokens(self.batch, *self.shape)}
        return samples.smooth("x", (self.batch, *self.shape))


@dataclass(frozen=True)
class Operator:
    """ONNX text that computes `y` in fp16, and the same in PyTorch, given its module."""

    body: str
    function: Callable[..., Any]
    inputs: Mapping[str, tuple[int, ...]]
    output: tuple[int, ...]
    weights: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    peer: str = "copy"
    """"copy" moves as many bytes as the operator must; any other names what `function` calls."""
    tolerance: float = 5e-3


@dataclass(frozen=True)
class Decoder:
    """One token of a Llama with seeded weights, after `past` others. The cache has `room`."""

    config: Mapping[str, Any]
    past: int = 128
    room: int = 256
    tolerance: float = 1e-2
    peer = "Inductor"


@dataclass(frozen=True)
class Variant:
    """Another build of a case. Its peer is our own plain build of that."""

    base: Network | Operator
    precision: str = "fp16"
    lengths: tuple[int, int] | None = None
    """The range of the first input's second axis."""
    without: Literal["overflow checks", "merging", "Winograd"] | None = None
    """Users cannot turn these off. A build without one shows what it costs or gains."""
    tolerance: float = 5e-3
    peer = "our static fp16"


Case = Network | Operator | Decoder | Variant


def _group_norm(shape: tuple[int, ...], channels_last: bool = False) -> Operator:
    """`shape` has its channels second, wherever they lie in memory."""
    there, back = ([0, 3, 1, 2], [0, 2, 3, 1]) if channels_last else ([0, 1, 2, 3],) * 2
    stored = tuple(shape[axis] for axis in back)
    return Operator(
        f"image = Transpose<perm = {there}>(x) "
        "unit = GroupNormalization<num_groups = 32>(image, scale, bias) "
        f"y = Transpose<perm = {back}>(unit)",
        lambda torch, x, scale, bias: torch.group_norm(x.permute(there), 32, scale, bias).permute(
            back
        ),
        {"x": stored},
        stored,
        {"scale": shape[1:2], "bias": shape[1:2]},
    )


def _attention(heads: int, queries: int, keys: int, is_causal: bool = False) -> Operator:
    def function(torch: Any, *qkv: Any) -> Any:
        backends = torch.nn.attention.SDPBackend
        is_timed = qkv[0].dtype == torch.float16
        with torch.nn.attention.sdpa_kernel(
            backends.FLASH_ATTENTION if is_timed else backends.MATH
        ):
            return torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=is_causal)

    rows, cache = (1, heads, queries, 128), (1, heads, keys, 128)
    body = f"y = Attention<is_causal = {int(is_causal)}>(q, k, v)"
    inputs = {"q": rows, "k": cache, "v": cache}
    return Operator(body, function, inputs, rows, peer="FlashAttention-2")


_WIDE, _SQUARE, _LONG_HEAD = (16384, 4096), (4096, 4096), (1, 1, 4096, 512)
_NETWORKS: Mapping[str, Mapping[str, Any]] = {
    "resnet50": {},
    # TensorFlow's padding would cost PyTorch a kernel before each convolution.
    "mobilenetv2": {"tolerance": 1e-2, "config": {"tf_padding": False}},
    "minilm": {},
    "vit": {},
}
_SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
_MATVEC = Operator(
    "y = MatMul(x, w)", lambda _, x, w: x @ w, {"x": (1, 8192)}, (1, 16384), {"w": (8192, 16384)}
)
_SMALL_BATCH = {
    **{name: Architecture(name, 1) for name in ("timm-resnet50", "timm-vit", "convnext", "swin")},
    "efficientnet": Architecture("efficientnet", 1, 1e-2),
    "cspdarknet": Architecture("cspdarknet", 1, 1e-2, shape=(3, 640, 640)),
    "whisper-small": Architecture("whisper-small", 1, shape=(80, 3000)),
    "convolutions-16": Architecture("convolutions-16", 1, shape=(3, 360, 640)),
}
_LARGER = {
    "bert": Architecture("bert", 8, shape=(512,)),
    "unet": Architecture("unet", 2, shape=(4, 64, 64)),
}
_CONVOLUTIONS = Architecture("convolutions-4", 8, shape=(256, 64, 64))
CASES: Mapping[str, Case] = {
    **_SMALL_BATCH,
    **_LARGER,
    "convolutions-4": _CONVOLUTIONS,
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
    "matvec": _MATVEC,
    "matmul": Operator(
        "y = Gemm<transB = 1>(x, w)",
        lambda _, x, w: x @ w.T,
        {"x": _SQUARE},
        _SQUARE,
        {"w": _SQUARE},
        peer="eager",
    ),
    "matmul-long": Operator(
        "y = Gemm<transB = 1>(x, w)",
        lambda _, x, w: x @ w.T,
        {"x": (64, 32768)},
        (64, 256),
        {"w": (256, 32768)},
        peer="eager",
    ),
    "attention": _attention(32, 4096, 4096),
    "attention-causal": _attention(32, 4096, 4096, is_causal=True),
    # FlashAttention-2 takes no head of 512, so PyTorch chooses another kernel.
    "attention-long-head": Operator(
        "y = Attention(q, k, v)",
        lambda torch, *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv),
        dict.fromkeys("qkv", _LONG_HEAD),
        _LONG_HEAD,
        peer="eager",
    ),
    "attention-few-queries": _attention(8, 4, 16384),
    "lstm": Operator(
        recurrent.TEXT,
        recurrent.run,
        {"x": (recurrent.STEPS, 1, recurrent.SIZE)},
        (recurrent.STEPS, 1, 2 * recurrent.SIZE),
        recurrent.WEIGHTS,
        peer="eager",
    ),
    "group-norm": _group_norm((1, 128, 512, 512)),
    "group-norm-channels-last": _group_norm((1, 128, 512, 512), channels_last=True),
    "group-norm-small": _group_norm((2, 320, 64, 64), channels_last=True),
    "pool": Operator(
        "y = GlobalAveragePool(x)",
        lambda _, x: x.mean((2, 3), keepdim=True),
        {"x": (1, 64, 1024, 1024)},
        (1, 64, 1, 1),
    ),
    "pool-channels-last": Operator(
        "axes = Constant<value_ints = [1, 2]>() y = ReduceMean(x, axes)",
        lambda _, x: x.mean((1, 2), keepdim=True),
        {"x": (1, 1024, 1024, 64)},
        (1, 1, 1, 64),
    ),
    "decode": Decoder(_SMOLLM2),
    "minilm-range": Variant(Network("minilm", 1), lengths=(1, 512)),
    # Rounding random weights to 4 bits alone costs a tenth; these bounds only catch a wrong kernel.
    "resnet50-int8": Variant(Network("resnet50", 32), "int8", tolerance=0.2),
    "matvec-int4": Variant(_MATVEC, "int4", tolerance=0.2),
    **{
        f"{model}-{batch}-unchecked": Variant(
            Network(model, batch, **_NETWORKS[model]), without="overflow checks", tolerance=1e-2
        )
        for batch in (1, 32)
        for model in ("resnet50", "mobilenetv2", "vit")
    },
    **{
        f"{model}-unmerged": Variant(Network(model, 1, **x), without="merging", tolerance=1e-2)
        for model, x in _NETWORKS.items()
    },
    "convolutions-direct": Variant(_CONVOLUTIONS, without="Winograd"),
}
GROUPS = {
    "batch-1": [name for name in CASES if name.endswith("-1")],
    "batch-32": [name for name in CASES if name.endswith("-32")],
    "varied": [*_SMALL_BATCH, "minilm-1"],
    "larger": ["resnet50-32", "vit-32", *_LARGER],
    "convolutions": ["convolutions-4"],
    "operators": [name for name, case in CASES.items() if isinstance(case, Operator)],
    "others": ["decode", "minilm-range", "resnet50-int8", "matvec-int4"],
    "overflow-checks": [name for name in CASES if name.endswith("-unchecked")],
    "optimisations": [name for name in CASES if name.endswith(("-unmerged", "-direct"))],
}
