"""Small models, each aimed at a kind of mistake, with ONNX Runtime as their oracle.

The sizes `n` and `m` are symbolic, and every case runs at several values of them.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnxruntime

from support.models import normal, parse_model

BOUNDS = {"n": (4, 13), "m": (1, 6)}
SIZES = ({"n": 4, "m": 1}, {"n": 7, "m": 5}, {"n": 13, "m": 6})
INF, NAN = np.inf, np.nan


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


@dataclass
class Case:
    """Inputs are random unless in `given`. Results named `y` or `y1`, `y2`... are the outputs."""

    inputs: str
    body: str
    given: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    opset: int = 20
    tolerance: float = 2e-5

    def model(self):
        weights = {name: _typed(values) for name, values in self.weights.items()}
        model = parse_model(f"({self.inputs}) => () {{ {self.body} }}", self.opset, **weights)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        results = (name for node in model.graph.node for name in node.output)
        model.graph.output.extend(onnx.ValueInfoProto(name=r) for r in results if r.startswith("y"))
        return model

    def dims(self):
        shapes = (info.type.tensor_type.shape for info in self.model().graph.input)
        return {d.dim_param: BOUNDS[d.dim_param] for s in shapes for d in s.dim if d.dim_param}

    def check(self, run):
        model = self.model()
        for sizes in SIZES if self.dims() else SIZES[:1]:
            inputs = {
                info.name: self._input(info, sizes, n) for n, info in enumerate(model.graph.input)
            }
            actual = run(inputs)
            for name, expected in run_onnxruntime(model, inputs).items():
                note, tolerance = f"{name} at {sizes}", self.tolerance
                if expected.dtype.kind == "f":
                    np.testing.assert_allclose(
                        actual[name], expected, tolerance, tolerance, err_msg=note, strict=True
                    )
                else:
                    np.testing.assert_array_equal(actual[name], expected, note, strict=True)

    def _input(self, info, sizes, seed):
        tensor = info.type.tensor_type
        shape = [
            sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if info.name in self.given:
            return np.resize(np.array(self.given[info.name], dtype), shape)
        if dtype.kind in "iu":
            return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)
        return (
            normal(*shape, seed=seed) > 0 if dtype.kind == "b" else normal(*shape, seed=seed)
        ).astype(dtype)


def _typed(values):
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _each(template, *variants):
    """One node for each variant, with the outputs y0, y1 and so on."""
    return "\n".join(f"y{n} = {template.replace('#', each)}" for n, each in enumerate(variants))


def _bytes(*shape, dtype=np.uint8):
    return np.random.default_rng(5).integers(0, 256, shape).astype(dtype)


_TRANSFORMS = [
    f'coordinate_transformation_mode="{mode}"'
    for mode in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
]
_ROUNDINGS = [
    f'nearest_mode="{mode}"'
    for mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
]

SHAPES = {
    "shape arithmetic": Case(
        "float[m,n,6] x",
        """s = Shape(x) a = Gather(s, zero) b = Gather(s, one) rows = Mul(a, b)
        listed = Unsqueeze(rows, first) wanted = Concat<axis=0>(listed, rest)
        y1 = Reshape(x, wanted) y2 = Div(s, three) y3 = Mod(s, three)
        y4 = ReduceProd(s) y5 = Less(a, three) y6 = Size(x)""",
        weights={"zero": 0, "one": 1, "three": 3, "first": [0], "rest": [-1, 2]},
    ),
    "expand with -1 replaced": Case(
        "float[m,n] x, float[1,1,3] v",
        """s = Shape(x) t = Concat<axis=0>(s, keep) kept = Equal(t, keep)
        wanted = Where(kept, one, t) y = Expand(v, wanted)""",
        weights={"keep": [-1], "one": [1]},
    ),
    "sizes through floats": Case(
        "float[1,n] x",
        """s = Shape(x) f = Cast<to=1>(s) scaled = Mul(f, factors) whole = Floor(scaled)
        wanted = Cast<to=7>(whole) y1 = Resize<mode="linear">(x, "", "", wanted) y2 = Sqrt(f)""",
        weights={"factors": [1.0, 1.5]},
    ),
    "range of a size": Case(
        "float[n] x",
        """n = Size(x) y1 = Range(zero, n, two) y2 = Range(n, zero, back) y3 = Gather(x, y1)
        y4 = Gather(x, back) y5 = Gather(x, odd)""",
        weights={"zero": 0, "two": 2, "back": -3, "odd": [[3, -1], [0, 0]]},
    ),
    "slices past both ends": Case(
        "float[n,3] x",
        _each(
            "Slice(x, #)",
            "a, top, z, two",
            "b, bottom, z, back",
            "bottom, b",
            "top, a, z, back",
            "a, top, z, top",
            "six, b",
            "b, six",
        ),
        weights={"a": [1], "b": [-2], "z": [0], "two": [2], "back": [-3], "six": [6]}
        | {"top": [2**63 - 1], "bottom": [-(2**63)]},
    ),
    "pads": Case(
        "float[4,n] x, float fill",
        _each(
            "Pad#",
            '<mode="reflect">(x, p)',
            '<mode="edge">(x, p)',
            '<mode="wrap">(x, p)',
            "(x, q, fill)",
            '<mode="edge">(x, q)',
        ),
        weights={"p": [2, 3, 1, 2], "q": [-1, 2, 2, -1]},
    ),
    "tile, split and concat": Case(
        "float[m,n] x",
        """y1 = Tile(x, times) y2, y3 = Split<axis=1, num_outputs=2>(x)
        y4 = Concat<axis=1>(y3, x, y2, x)""",
        weights={"times": [2, 3]},
    ),
    "empty tensors": Case(
        "float[3,0] e, float[3,2] x, float[0,4] w",
        """y1 = Concat<axis=1>(e, x) y2 = ReduceSum(e, one) y3 = MatMul(e, w) y4 = Exp(e)
        y5 = Reshape<allowzero=1>(e, shape) y6 = ReduceMax(e, one)""",
        weights={"one": [1], "shape": [0, 7]},
    ),
    "scalars": Case(
        "float s, int32 i, float[5] x",
        "a = Gather(x, i) y1 = Sub(a, s) y2 = ReduceMax<keepdims=0>(x) y3 = Identity(s)",
        given={"i": -2},
    ),
    "old opset": Case(
        "float[2,3,n] x",
        """y1 = Softmax(x) y2 = Clip<max=0.3>(x) y3 = Pad<pads=[0,1,0,0,0,2], value=7.0>(x)
        y4 = Slice<starts=[1], ends=[-1], axes=[2]>(x) y5 = Unsqueeze<axes=[0,3]>(x)
        y6 = LogSoftmax<axis=0>(x) y7, y8 = Split<axis=1, split=[1,2]>(x)
        y9 = Upsample<scales=[1.0,1.0,2.0]>(x)""",
        opset=7,
    ),
}

NUMBERS = {
    "signs of quotients": Case(
        "int32[8] a, int32[8] b",
        "y1 = Div(a, b) y2 = Mod(a, b) y3 = Mod<fmod=1>(a, b) y4 = Div(a, eight)",
        given={"a": [17, -17, 17, -17, 0, -6, 6, -1], "b": [3, 3, -3, -3]},
        weights={"eight": np.int32(8)},
    ),
    "all 64 bits": Case(
        "int64[3] x",
        "y1 = Mul(x, three) y2 = Min(x, big) y3 = Less(x, big) y4 = Div(x, three) y5 = ArgMax(x)",
        given={"x": [2**55 + 1, -(2**33), 2**55 + 2]},
        weights={"three": 3, "big": 2**55 + 2},
    ),
    "casts that lose": Case(
        "float[5] x",
        "i = Cast<to=3>(x) y1 = Cast<to=1>(i) y2 = Cast<to=9>(i) y3 = Cast<to=9>(x) y4 = Round(x)",
        given={"x": [0.5, -0.5, 1.5, -2.5, 99.9]},
    ),
    "powers of negatives": Case(
        "float[4] x, float[4] e, int32[4] i",
        "y1 = Pow(x, e) y2 = Pow(x, five) y3 = Pow(x, i) y4 = Pow(i, i)",
        given={"x": [-2, -0.25, 0, -1.5], "e": [3, -2, 0, 0.5], "i": [1, 2, 3, 4]},
        weights={"five": 5.0},
    ),
    "nan and infinities": Case(
        "float[4] a, float[4] b",
        """y1 = Max(a, b) y2 = Min(a, b) y3 = IsNaN(a) y4 = IsInf<detect_negative=0>(b)
        y5 = GreaterOrEqual(a, b) y6 = Equal(a, a)""",
        given={"a": [NAN, 1, -INF, 3], "b": [0, NAN, -INF, INF]},
    ),
    "activations far out": Case(
        "float[6] x",
        _each(
            "#(x)",
            "Softplus",
            "Sigmoid",
            "Tanh",
            "Mish",
            "Gelu",
            "Elu",
            "Softmax",
            "LogSoftmax",
            "ReduceLogSumExp",
        ),
        given={"x": [-200, -20, -1e-3, 0, 30, 200]},
    ),
    "half floats whose sums overflow": Case(
        "float16[2,1000] x, float16[1000] gain",
        """y1 = ReduceMean(x, last) y2 = LayerNormalization(x, gain) y3 = ReduceL2(x, last)""",
        given={"x": [700, 1300, 900]},
        weights={"last": [1]},
        tolerance=2e-3,
    ),
    "ties of arg reductions": Case(
        "float[2,n,5,3] x",
        """flat = Reshape(x, shape) y1 = ArgMax<axis=1>(flat) y2 = ArgMin<axis=1>(flat)
        y3 = ArgMax<axis=1, select_last_index=1>(flat) y4 = Hardmax<axis=2>(x)""",
        given={"x": [1, 4, 4, 0, 2, 0, 4]},
        weights={"shape": [2, -1, 3]},
    ),
    "running sums": Case(
        "float[m,n] x",
        _each("CumSum<#>(x, axis)", "exclusive=0", "exclusive=1", "reverse=1, exclusive=1"),
        weights={"axis": 1},
    ),
    "quantised ties": Case(
        "float[2,4] x",
        """y1 = QuantizeLinear<axis=0>(x, scale, zero)
        y2 = DequantizeLinear<axis=0>(y1, scale, zero)
        y3, y4, y5 = DynamicQuantizeLinear(x)""",
        given={"x": [0.25, 0.75, -1.25, 400]},
        weights={"scale": [0.5, -0.5], "zero": np.int8([-121, 3])},
    ),
    "integer products": Case(
        "uint8[m,40] a, uint8[1,2,5,n] x",
        "y1 = MatMulInteger(a, b, za, zb) y2 = ConvInteger<pads=[1,1,1,1]>(x, w, za)",
        weights={"b": _bytes(40, 3), "za": np.uint8(250), "zb": _bytes(3), "w": _bytes(3, 2, 3, 3)},
    ),
    "einsum": Case(
        "float[m,n,3] a, float[3,3] b, float[m,3,n] c",
        _each(
            "Einsum#",
            '<equation="bij,jk,bkl->lib">(a, b, c)',
            '<equation="...j,jj">(a, b)',
            '<equation="bij,kl->bl">(a, b)',
            '<equation="bij,bji->bi">(a, c)',
        ),
    ),
    "determinants": Case("float[m,5,5] x", "y = Det(x)", tolerance=1e-4),
    "indices from the data": Case(
        "float[5,4] x, int64[m,2] i",
        """y1 = Gather(x, i) y2 = GatherND(x, i) y3 = GatherElements<axis=0>(x, i)
        y4 = OneHot(i, depth, values)""",
        given={"i": [-5, 3, 4, -4, 0, -1]},
        weights={"depth": 5, "values": [2.0, 7.0]},
    ),
    "scatters to known places": Case(
        "float[4,3] x, float[4,3] u",
        """y1 = ScatterElements<reduction="add">(x, i, u) y2 = ScatterND(x, rows, u)
        y3 = ScatterElements<axis=1, reduction="max">(x, i, u)""",
        weights={"i": [[0, 1, -1]] * 3 + [[2, 2, 2]], "rows": [[2], [-1], [0], [1]]},
    ),
}

IMAGES = {
    "nearest resize": Case(
        "float[1,1,m,n] x",
        _each('Resize<#>(x, "", s)', *_ROUNDINGS, _TRANSFORMS[2]),
        weights={"s": [1, 1, 4, 0.5]},
    ),
    "linear resize": Case(
        "float[1,2,m,n] x",
        _each('Resize<mode="linear", #>(x, "", "", s)', *_TRANSFORMS),
        weights={"s": [1, 2, 9, 5]},
    ),
    "cubic resize": Case(
        "float[1,2,4,n] x",
        _each('Resize<mode="cubic", #>(x, "", s)', *_TRANSFORMS[:3], "exclude_outside=1"),
        weights={"s": [1, 1, 1.5, 2]},
    ),
    "resize in opset 10": Case(
        "float[1,1,5,8] x",
        _each("Resize#", "(x, s)", '<mode="linear">(x, s)'),
        weights={"s": [1, 1, 1.6, 0.7]},
        opset=10,
    ),
    "pools that overhang": Case(
        "float[1,2,n,8] x",
        _each(
            "#, kernel_shape=[3,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1>(x)",
            "AveragePool<count_include_pad=1",
            "AveragePool<count_include_pad=0",
            "MaxPool<storage_order=0",
            "LpPool<p=3",
        ),
    ),
    "same padding": Case(
        "float[1,2,n,7] x, float[3,2,2,4] w",
        """y1 = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)
        y2 = Conv<auto_pad="SAME_UPPER", strides=[3,1]>(x, w)
        y3 = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[3,2], strides=[2,2]>(x)""",
    ),
    "peaks that tie with padding": Case(
        "int8[1,2,3,4] x",
        """y1 = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(x) f = Cast<to=1>(x)
        y2, y3 = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1], storage_order=1>(f)""",
        given={"x": [-128, -128, -128, -5, -128]},
    ),
    "convolutions": Case(
        "float[m,4,n] a, float[1,2,3,n,4] b",
        """y1 = Conv<group=4, dilations=[3], pads=[6,1]>(a, v, bias)
        y2 = Conv<pads=[0,1,2,1,0,3], strides=[1,2,2]>(b, w)""",
        weights={"v": normal(8, 1, 3), "bias": normal(8), "w": normal(3, 2, 2, 3, 3)},
    ),
    "transposed convolutions": Case(
        "float[2,4,m,n] x",
        _each(
            "ConvTranspose<#>(x, w)",
            "strides=[2,2]",
            "strides=[3,5], group=2, pads=[1,0,0,2], output_padding=[2,1]",
            "strides=[2,4], dilations=[3,2], pads=[2,1,1,0]",
            'strides=[2,3], auto_pad="SAME_UPPER"',
            'strides=[2,3], auto_pad="SAME_LOWER"',
        ),
        weights={"w": normal(4, 3, 3, 4)},
    ),
    "samples outside the image": Case(
        "float[2,2,3,n] x, float[2,m,4,2] grid",
        _each(
            "GridSample<#>(x, grid)",
            'mode="nearest"',
            'padding_mode="border", align_corners=1',
            'padding_mode="reflection"',
            'mode="cubic"',
            'mode="cubic", padding_mode="reflection", align_corners=1',
        ),
    ),
    "regions larger than the image": Case(
        "float[2,2,9,n] x, float[4,4] rois, int64[4] images",
        _each(
            "RoiAlign<output_height=2, output_width=3, #>(x, rois, images)",
            "sampling_ratio=0",
            "sampling_ratio=2",
            'coordinate_transformation_mode="output_half_pixel", spatial_scale=0.5',
        ),
        given={
            "rois": [
                [0.3, 1.1, 7.7, 8.2],
                [-30.2, -9.1, 41, 25.3],
                [2.2, 2.1, 2.6, 2.3],
                [0, 0, 3.3, 2.2],
            ],
            "images": [1, 0],
        },
    ),
    "region pooling": Case(
        "float[2,2,9,8] x, float[3,5] rois",
        "y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, rois)",
        given={"rois": [[0, 1, 2, 13, 15], [1, -9, 3, 4, 40], [1, 5, 5, 5, 5]]},
    ),
}

_GATES = {"w": normal(2, 12, 2), "r": normal(2, 12, 3, seed=1), "b": normal(2, 24, seed=2)}
CONTROL = {
    "lstm over sequences that end early": Case(
        "float[4,m,2] x, int32[m] lengths, float[2,m,3] h, float[2,9] peep",
        """y1, y2, y3 = LSTM<hidden_size=3, direction="bidirectional", clip=2.0>
            (x, w, r, b, lengths, h, h, peep)""",
        given={"lengths": [2, 4, 1]},
        weights=_GATES,
    ),
    "gru with its own activations": Case(
        "float[3,m,2] x, float[1,12,2] w, float[1,12,4] r, float[1,24] b",
        """y1, y2 = GRU<hidden_size=4, direction="reverse", linear_before_reset=1,
            activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1],
            activation_beta=[0.4]>(x, w, r, b)""",
    ),
    "branch on a shape": Case(
        "float[n,3] x",
        """s = Shape<start=1>(x) same = Equal(s, three) t = Tanh(x)
        y = If(same) <then_branch = a () => (float[n,3] p) { p = Add(t, bias) },
                      else_branch = b () => (float[n,3] q) { q = Neg(x) }>""",
        weights={"three": [3], "bias": normal(3)},
    ),
    "loop of known length": Case(
        "float[n] x",
        """y1, y2 = Loop(trips, "", x) <body = step (int64 i, bool go, float[n] a)
            => (bool on, float[n] b, float[n] seen) {
                f = Cast<to=1>(i) scaled = Mul(a, f) b = Add(scaled, x)
                on = Identity(go) seen = Neg(a) }>""",
        weights={"trips": 3},
    ),
    "sequences": Case(
        "float[4,n] x",
        """s = SplitToSequence<keepdims=0>(x) y1 = SequenceAt(s, last) t = SequenceErase(s, last)
        u = SequenceInsert(t, y1, last) y2 = ConcatFromSequence<axis=1, new_axis=1>(u)""",
        weights={"last": -1},
    ),
    "folded sort": Case(
        "float[3] x",
        "top, y1 = TopK(table, k) y2 = Add(top, x) y3 = NonZero(table)",
        weights={"table": [3.0, 0, 9, 3, 1], "k": [3]},
    ),
}

_ANGLES = {"cos": np.cos(normal(32, 8)), "sin": np.sin(normal(32, 8))}
MICROSOFT = {
    "fused activations": Case(
        "float[m,n,4] x, float[4] b",
        _each("com.microsoft.#", "FastGelu(x, b)", "BiasGelu(x, b)", "QuickGelu(x)", "Gelu(x)"),
    ),
    "fused products": Case(
        "float[n,2,3] a, float[2,5,3] b, float[1,2,n,4] x, float[2,2,1,1] w",
        """y1 = com.microsoft.FusedMatMul<alpha=0.5, transBatchA=1, transB=1>(a, b)
        y2 = com.microsoft.FusedConv<activation="Clip", activation_params=[-0.5, 1.0]>
            (x, w, "", x)""",
    ),
    "skip norms": Case(
        "float[m,n,8] x, float[m,n,8] skip, float[8] g, float[8] b",
        """y1, "", "", y2 = com.microsoft.SkipLayerNormalization(x, skip, g, b, g)
        y3, "", "", y4 = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, g)
        y5 = SimplifiedLayerNormalization(x, g)""",
    ),
    "embedding norm": Case(
        "int32[m,n] ids, int32[m,n] kinds, float[8] g, float[8] b",
        """y1, y2 = com.microsoft.EmbedLayerNormalization
            (ids, kinds, words, places, two, g, b, kinds)""",
        given={"kinds": [1, 1, 0]},
        weights={"words": normal(256, 8), "places": normal(16, 8, seed=1), "two": normal(2, 8)},
    ),
    "packed attention": Case(
        "float[2,n,8] x, int32[2] ends, int32[2,n] mask, float[2,2,2,m,4] past",
        """y1 = com.microsoft.Attention<num_heads=2>(x, w, b, ends)
        y2 = com.microsoft.Attention<num_heads=2, scale=0.3>(x, w, b, mask)
        y3, y4 = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, "", past)""",
        given={"ends": [2, 4], "mask": [1, 0, 1]},
        weights={"w": normal(8, 24, scale=0.4), "b": normal(24)},
    ),
    "multi-head attention": Case(
        "float[2,m,8] q, float[2,n,8] k, float[2,n,8] v, int32[2,n] mask, float[1,2,m,n] extra",
        """y1 = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, b, mask, extra)
        y2 = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(k, k, v)""",
        given={"mask": [1, 0, 1]},
        weights={"b": normal(24)},
    ),
    "grouped-query attention after a past": Case(
        """float[1,3,64] q, float[1,3,32] k, float[1,3,32] v, float[1,2,5,16] keys,
        float[1,2,5,16] values, int32[1] last, int32 total""",
        """y1, y2, y3 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1,
            local_window_size=4>(q, k, v, keys, values, last, total, cos, sin)""",
        given={"last": 7, "total": 8},
        weights=_ANGLES,
    ),
    "rotary embedding": Case(
        "float[2,n,32] x, int64[2,n] places, int64[1] start",
        """y1 = com.microsoft.RotaryEmbedding(x, places, cos, sin)
        y2 = com.microsoft.RotaryEmbedding<interleaved=1>(x, start, cos, sin)""",
        given={"places": [3, 0, 9], "start": 2},
        weights=_ANGLES,
    ),
    "quantised weights": Case(
        "float[m,40] a",
        """y1 = com.microsoft.MatMulNBits<K=40, N=3, bits=4, block_size=16>
            (a, packed, scales, zeros)
        y2 = com.microsoft.MatMulNBits<K=40, N=3, bits=4, block_size=16>(a, packed, scales)
        y3 = com.microsoft.DynamicQuantizeMatMul(a, b, scale)""",
        weights={
            "packed": _bytes(3, 3, 8),
            "scales": normal(3, 3, scale=0.1),
            "zeros": _bytes(3, 2),
        }
        | {"b": _bytes(40, 3), "scale": [0.01, 0.02, 0.001]},
        tolerance=1e-4,
    ),
}

CASES = SHAPES | NUMBERS | IMAGES | CONTROL | MICROSOFT
