"""Views and the arithmetic of shapes."""

from support.operator_cases.case import Case, each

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
        each(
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
        each(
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
