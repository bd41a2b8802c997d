"""A model's interface, and graphs that tempt fusion and memory planning into mistakes."""

import numpy as np

from support.models import normal
from support.operator_cases.case import Case, random_bytes

STRUCTURE = {
    "outputs without a node, and an unused input": Case(
        "float[m] idle, float[n,2] x",
        "y = Add(x, row)",
        weights={"row": normal(2)},
        more_outputs=("x", "row"),
    ),
    "names that are no identifiers": Case(
        'float[n] "a.b", float[n] "a_b", float[n] "a/b */"',
        """"0" = Sub("a.b", "a_b") "y:0" = Div("0", "a/b */") "y é" = Abs("0")""",
    ),
    "every step of a chain is an output": Case(
        "float[n,9] x",
        """y1 = MatMul(x, w) y2 = Add(y1, b) y3 = Clip(y2, zero, one) y4 = Mul(y3, y1)
        y5 = Identity(y3)""",
        weights={"w": normal(9, 5), "b": normal(5), "zero": 0.0, "one": 1.0},
    ),
    "transposes around a gemm": Case(
        "float[5,5] a, float[5,5] b, float[5,1] c",
        """p = Transpose<perm=[0,1]>(a) q = Transpose(b)
        r = Gemm<transA=1, transB=1, alpha=-2.0, beta=0.25>(p, q, c) y = Transpose(r)""",
    ),
    "one value in many slots": Case(
        "float[m,n] x",
        """e = Exp(x) y1 = Concat<axis=0>(e, e, x) y2 = Concat<axis=1>(x, e) y3 = Mul(e, e)
        y4 = Concat<axis=0>(y1, e)""",
    ),
    "a value read in two orders": Case(
        "float[48,n] a, float[n,48] b",
        "s = MatMul(a, b) t = Transpose(s) u = Max(s, t) y = MatMul(b, u)",
        tolerance=2e-4,
    ),
    "a resize between layouts": Case(
        "float[1,m,n,3] x",
        """planar = Transpose<perm=[0,3,1,2]>(x) features = Conv(planar, w)
        large = Resize(features, "", scales) y = Transpose<perm=[0,2,3,1]>(large)""",
        weights={"w": normal(5, 3, 1, 1), "scales": [1.0, 1, 3, 2]},
    ),
    "broadcasts both ways": Case(
        "float[m,1,1] a, bool[n,1] flags, float[3] b",
        "y1 = Where(flags, a, b) y2 = Expand(flags, wide) y3 = Reshape(y1, kept)",
        weights={"wide": [2, 1, 5], "kept": [0, -1, 1]},
    ),
    "attention with a row that is masked in full": Case(
        "float[2,3,8] q, float[2,8,n] k, float[2,n,8] v, bool[3,1] rows",
        """s = MatMul(q, k) masked = Where(rows, s, lowest) p = Softmax(masked) y = MatMul(p, v)""",
        given={"rows": [True, False, True]},
        weights={"lowest": np.finfo(np.float32).min},
    ),
    "filters dequantised by channel": Case(
        "float[1,2,n,4] x",
        "w = DequantizeLinear<axis=0>(q, scale, zero) y = Conv(x, w)",
        weights={
            "q": random_bytes(2, 2, 2, 2, dtype=np.int8),
            "scale": [0.01, 0.004],
            "zero": np.int8([127, -128]),
        },
    ),
}
