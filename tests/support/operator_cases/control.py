"""Recurrence, branches, loops and sequences."""

from support.models import normal
from support.operator_cases.case import Case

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
    "recurrence over a varying length": Case(
        "float[n,2,2] x, int32[2] lengths",
        """y1, y2, y3 = LSTM<hidden_size=3, direction="bidirectional">(x, w, r, b, lengths)""",
        given={"lengths": [3, 4]},
        weights=_GATES,
    ),
    "branches on the data": Case(
        "float[n,3] x, bool yes, bool no",
        """t = Tanh(x)
        y1, y2 = If(yes) <then_branch = a () => (p, q) { p = MatMul(t, w) q = NonZero(x) },
                          else_branch = b () => (p, q) { p = Neg(x) q = Identity(grid) }>
        y3 = If(no) <then_branch = c () => (p) { p = Gather(x, far) },
                     else_branch = d () => (p) { p = If(yes) <
                         then_branch = e () => (q) { q = Add(y1, t) },
                         else_branch = f () => (q) { q = Identity(x) }> }>""",
        given={"yes": True, "no": False},
        weights={"w": normal(3, 3), "grid": [[1], [2]], "far": [4]},
    ),
    "loop as long as an input says": Case(
        "float[n] x, int64 trips, int64 never",
        """y1, y2 = Loop(trips, "", x) <body = step (int64 i, bool go, float[n] a)
            => (on, b, seen) {
                f = Gather(x, i) scaled = Mul(a, f) b = Add(scaled, x)
                on = Identity(go) seen = Neg(a) }>
        y3 = Loop(never, "", x) <body = idle (int64 i, bool go, float[n] a) => (on, b) {
                b = Neg(a) on = Identity(go) }>""",
        given={"trips": 3, "never": 0},
        max_data_size=8,
    ),
    "loop until a value is large": Case(
        "float[n] x",
        """y1, y2, y3 = Loop("", start, x, x)
            <body = step (int64 i, bool go, float[n] a, float[n] other) => (on, b, c, seen) {
                b = Add(other, other) c = Identity(a) size = ReduceL1<keepdims=0>(b)
                on = Less(size, limit) seen = Identity(size) }>""",
        weights={"start": True, "limit": 100.0},
        max_data_size=20,
    ),
    "loop that grows a value": Case(
        "float[2] x, int64 trips",
        """y = Loop(trips, "", x) <body = step (int64 i, bool go, float[k] a) => (on, b) {
                total = ReduceSum(a) b = Concat<axis=0>(a, total) on = Identity(go) }>""",
        given={"trips": 4},
        max_data_size=8,
    ),
    "long loop that grows a value": Case(
        "float[2] x",
        """y1, y2 = Loop(trips, "", x) <body = step (int64 i, bool go, float[k] a) => (on, b, top) {
                top = ReduceMax(a) b = Concat<axis=0>(x, a) on = Identity(yes) }>""",
        weights={"trips": 20, "yes": True},
    ),
    "scan over a varying length": Case(
        "float[2] first, float[2,n] x",
        """y1, y2 = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            scan_input_directions=[1], body = step (float[2] a, float[2] item) => (b, seen) {
                sum = Add(a, item) b = Tanh(sum) seen = Mul(b, first) }>""",
    ),
    "loop whose body counts in vectors": Case(
        "float[2] x",
        """y1, y2 = Loop(trips, "", x) <body = step (int64[1] i, bool[1] go, float[2] a)
            => (on, b, seen) { on = Identity(go) b = Neg(a) seen = Identity(i) }>""",
        weights={"trips": [3]},
    ),
    "scan of sequences that end early": Case(
        "float[m,3] first, float[m,n,3] x, int64[m] lengths",
        """y1, y2 = Scan(lengths, first, x) <num_scan_inputs=1, directions=[1],
            body = step (float[3] a, float[3] item) => (float[3] b, float[3] seen) {
                b = Add(a, item) seen = Neg(b) }>""",
        given={"lengths": [2, 4, 1]},
        opset=8,
    ),
    "sequences cut and read by the data": Case(
        "float[4,n] x, int64 position, int64[2] lengths",
        """rows = SplitToSequence(x) y1 = SequenceAt(rows, position)
        parts = SplitToSequence(x, lengths) y2 = SequenceAt(parts, last)""",
        given={"position": -2, "lengths": [1, 3]},
        weights={"last": -1},
    ),
}
