"""The fp16 matmuls, convolutions and attentions whose kernels are simulated, each as a model."""

from dataclasses import dataclass

import numpy as np
import onnx

PROCESSORS = ("gfx1103", "gfx1151", "gfx1201", "gfx942", "gfx950")


@dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int

    @property
    def multiply_adds(self) -> int:
        return self.m * self.n * self.k

    def model(self) -> onnx.ModelProto:
        signature = f"(float16[{self.m}, {self.k}] x) => (float16[{self.m}, {self.n}] y)"
        return _model(f"{signature} {{ y = MatMul(x, w) }}", (self.k, self.n))


@dataclass(frozen=True)
class Linear(Matmul):
    """With a bias, and then either a residual or GELU."""

    has_residual: bool

    def model(self) -> onnx.ModelProto:
        result = f"float16[{self.m}, {self.n}]"
        residual, last = (f", {result} r", "Add(s, r)") if self.has_residual else ("", "Gelu(s)")
        inputs = f"float16[{self.m}, {self.k}] x, float16[{self.n}] b{residual}"
        body = f"p = MatMul(x, w) s = Add(p, b) y = {last}"
        return _model(f"({inputs}) => ({result} y) {{ {body} }}", (self.k, self.n))


@dataclass(frozen=True)
class Convolution:
    """Of one square image with its channels last, padded to keep its size at stride 1."""

    side: int
    channels: int
    filters: int
    window: int
    stride: int = 1

    @property
    def result_side(self) -> int:
        return self.side // self.stride

    @property
    def multiply_adds(self) -> int:
        return (self.result_side * self.window) ** 2 * self.channels * self.filters

    def model(self) -> onnx.ModelProto:
        image = [1, self.side, self.side, self.channels]
        result = [1, self.result_side, self.result_side, self.filters]
        text = f"""(float16{image} x) => (float16{result} y) {{
            planes = Transpose <perm = [0, 3, 1, 2]> (x)
            sums = Conv <pads = {4 * [self.window // 2]}, strides = {2 * [self.stride]}> (planes, w)
            y = Transpose <perm = [0, 2, 3, 1]> (sums)
        }}"""
        return _model(text, (self.filters, self.channels, self.window, self.window))


@dataclass(frozen=True)
class Attention:
    heads: int
    length: int
    width: int
    causal: bool = False

    @property
    def multiply_adds(self) -> int:
        return (2 - self.causal) * self.heads * self.length**2 * self.width

    def model(self) -> onnx.ModelProto:
        shape = [1, self.heads, self.length, self.width]
        return _attention(shape, shape, self.causal)


@dataclass(frozen=True)
class Decoding:
    """The attention of one token, in which several heads share their keys and values."""

    heads: int
    key_heads: int
    length: int
    width: int

    @property
    def multiply_adds(self) -> int:
        return 2 * self.heads * self.length * self.width

    def model(self) -> onnx.ModelProto:
        keys = [1, self.key_heads, self.length, self.width]
        return _attention([1, self.heads, 1, self.width], keys, causal=False)


Problem = Matmul | Convolution | Attention | Decoding

PROBLEMS: dict[str, Problem] = {
    "MiniLM QKV": Matmul(128, 1152, 384),
    "MiniLM MLP down": Matmul(128, 384, 1536),
    "ViT MLP up": Matmul(197, 3072, 768),
    "ViT MLP down": Matmul(197, 768, 3072),
    "Whisper MLP up": Matmul(1500, 1536, 384),
    "4096 cubed": Matmul(4096, 4096, 4096),
    "ResNet 3x3 at 56": Convolution(56, 64, 64, 3),
    "ResNet 3x3 at 14": Convolution(14, 256, 256, 3),
    "ResNet 3x3 stride 2": Convolution(56, 128, 128, 3, stride=2),
    "ResNet 1x1 at 28": Convolution(28, 512, 128, 1),
    "MiniLM attention": Attention(12, 128, 32),
    "ViT attention": Attention(12, 197, 64),
    "Whisper attention": Attention(6, 1500, 64),
    "Causal attention": Attention(12, 1024, 64, causal=True),
    "Decoding attention": Decoding(32, 8, 4096, 128),
}


def _attention(queries: list[int], keys: list[int], causal: bool) -> onnx.ModelProto:
    inputs = f"float16{queries} q, float16{keys} k, float16{keys} v"
    body = f"y = Attention <is_causal = {causal:d}> (q, k, v)"
    return _parsed(f"({inputs}) => (float16{queries} y) {{ {body} }}")


def _parsed(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> problem {text}')


def _model(text: str, weight_shape: tuple[int, ...]) -> onnx.ModelProto:
    model = _parsed(text)
    # Equal weights could be folded away. A short cycle is quick to make and to compress.
    weights = np.resize(np.arange(1, 252, dtype=np.float16) / 1024, weight_shape)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model
