"""Sizes that the data decides, and sizes that agree only at run time."""

from support.models import normal
from support.operator_cases.case import INF, Case

DATA_SIZES = {
    "non-zero elements": Case(
        "float[m,n] x, float[3] none",
        """y1 = NonZero(x) t = Transpose(y1) picked = GatherND(x, t) y2 = ReduceSum(picked)
        doubled = Add(picked, picked) y3 = ScatterND(x, t, doubled) y4 = NonZero(none)""",
        given={"x": [0, 2, -0.0, 0, 5, 1, 0], "none": 0},
    ),
    "compress": Case(
        "float[m,n] x, bool[4] keep",
        "y1 = Compress<axis=1>(x, keep) y2 = Compress(x, keep)",
        given={"keep": [True, False, True, True]},
    ),
    "top k with ties": Case(
        "float[m,n] x, int64[1] k, int32[2,1500] long",
        """y1, y2 = TopK(x, k) y3, y4 = TopK<largest=0>(x, three)
        y5, y6 = TopK(long, three) y7, y8 = TopK<axis=0>(x, one)""",
        given={"x": [1, 4, -INF, 4, 0, 1, -3], "k": 4},
        weights={"three": [3], "one": [1]},
    ),
    "unique": Case(
        "float[n,2] x",
        """y1, y2, y3, y4 = Unique(x) y5, y6, y7, y8 = Unique<sorted=0>(x)
        y9, y10, y11, y12 = Unique<axis=0>(x) y13, y14, y15, y16 = Unique<axis=0, sorted=0>(x)""",
        given={"x": [3, 1, 3, -2, 3, 1, 0, 7, 3, -2]},
    ),
    "suppression by class": Case(
        "float[2,n,4] boxes, float[2,3,n] scores, int64[1] most",
        """y1 = NonMaxSuppression(boxes, scores, most, overlap, floor)
        y2 = NonMaxSuppression<center_point_box=1>(boxes, scores, all, overlap)
        y3 = NonMaxSuppression(boxes, scores, all, overlap, high)
        y4 = NonMaxSuppression(boxes, scores)""",
        given={"most": 2},
        weights={"overlap": [0.1], "floor": [-0.5], "high": [99.0], "all": [2**63 - 1]},
    ),
    "ranges": Case(
        "int64 end, int32[3] i, float[3] f",
        """y1 = Range(zero, end, one) a = Gather(i, zero) b = Gather(i, one) c = Gather(i, two)
        y2 = Range(a, b, c) y3 = Range(b, a, c)
        p = Gather(f, zero) q = Gather(f, one) r = Gather(f, two) y4 = Range(p, q, r)""",
        given={"end": 9, "i": [10, -3, -4], "f": [0.5, 3.1, 0.25]},
        weights={"zero": 0, "one": 1, "two": 2},
        max_data_size=16,
    ),
    "shapes as inputs": Case(
        "float[2,n,3] x, int64[3] shape, int64[2] small, int64[1] lone",
        """y1 = Reshape(x, shape) y2 = ConstantOfShape(small) wide = Concat<axis=0>(small, ones)
        flat = ReduceSum(x, first) y3 = Expand(flat, wide)
        mixed = Concat<axis=0>(lone, six) y4 = Reshape(x, mixed)""",
        given={"shape": [0, 3, -1], "small": [2, 3], "lone": -1},
        weights={"ones": [1, 1], "first": [0], "six": [6]},
        max_data_size=14,
    ),
    "slices and pads by the data": Case(
        "float[n,5] x, int64[2] a, int64[2] b, int64[4] pads, int64[2] parts",
        """y1 = Slice(x, a, b) y2 = Slice(x, b, a, axes, back) y3 = Pad(x, pads)
        y4, y5 = Split<axis=1>(x, parts) y6 = Tile(x, parts)""",
        given={"a": [1, -4], "b": [2**62, -1], "pads": [2, -1, -1, 3], "parts": [2, 3]},
        weights={"axes": [0, 1], "back": [-2, -1]},
        max_data_size=16,
    ),
    "a predicted duration": Case(
        "float[n] x",
        """e = Abs(x) c = Ceil(e) total = ReduceSum<keepdims=0>(c) frames = Cast<to=7>(total)
        time = Range(zero, frames, one) t = Cast<to=1>(time) ends = CumSum(c, zero)
        column = Unsqueeze(ends, last) before = Less(t, column) path = Cast<to=1>(before)
        line = MatMul(x, path) signal = Unsqueeze(line, front) y = Conv(signal, w)""",
        weights={"zero": 0, "one": 1, "last": [1], "front": [0, 1], "w": normal(2, 1, 3)},
        max_data_size=40,
    ),
    "a length whose bound is inferred": Case(
        "bool[n] mask",
        """ones = Cast<to=7>(mask) count = ReduceSum<keepdims=0>(ones)
        y = Range(zero, count, one)""",
        weights={"zero": 0, "one": 1},
    ),
    "a skip connection": Case(
        "float[1,2,n,4] image",
        """x = Concat<axis=2>(image, image) wide = Pad(x, rim)
        low = MaxPool<kernel_shape=[4,2], strides=[4,2]>(wide) up = Resize(low, "", scales)
        joined = Concat<axis=1>(up, wide) y1 = Relu(joined) y2 = Add(up, wide)""",
        weights={"scales": [1.0, 1, 4, 2], "rim": [0, 0, 1, 0, 0, 0, 1, 0]},
        sizes=({"n": 5}, {"n": 13}),
    ),
    "blocks of a varying image": Case(
        "float[1,2,n,4] x, float[1,4,n] columns, int64[2] image",
        "y1 = SpaceToDepth<blocksize=2>(x) y2 = Col2Im<strides=[1,2]>(columns, image, block)",
        given={"image": [3, 6]},
        weights={"block": [2, 2]},
        sizes=({"n": 6},),
        max_data_size=8,
    ),
    "scatters by the data": Case(
        "float[4,n] x, int64[3,40] i, float[3,40] u, int64[2,1] rows, float[2,n] new",
        """y1 = ScatterElements<axis=1, reduction="add">(x, i, u)
        y2 = ScatterElements<axis=1, reduction="min">(x, i, u)
        y3 = ScatterND(x, rows, new) y4 = ScatterND<reduction="mul">(x, rows, new)""",
        given={"i": [0, -1, 3, 0, -4, 2, 2], "rows": [-1, 1]},
    ),
    "a gemm whose sizes agree only in the run": Case(
        "float[m,3] a, float[n,3] b",
        """rows = Shape<end=1>(a) c = Slice(b, zero, rows) y1 = Gemm(a, w, c)
        y2 = Gemm<transA=1>(a, c)""",
        weights={"w": normal(3, 3), "zero": [0]},
    ),
    "lengths whose batch agrees only in the run": Case(
        "float[3,n,2] all, int64[m] lengths",
        """batch = Shape(lengths) x = Slice(all, zero, batch, one) y1 = ReverseSequence(x, lengths)
        narrow = Cast<to=6>(lengths) y2 = RNN<hidden_size=3>(x, w, r, "", narrow)""",
        given={"lengths": [2, 3, 1]},
        weights={"zero": [0], "one": [1], "w": normal(1, 3, 2), "r": normal(1, 3, 3)},
    ),
}
