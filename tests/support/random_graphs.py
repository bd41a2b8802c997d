"""Seeded random ONNX models that mix views, broadcasts, reductions and contractions.

Operands are drawn from all earlier values, so many are shared. A third of the models have a
symbolic size `n`, and run at three values of it.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gfxpack._ir import index as ix
from support.models import normal
from support.operator_cases.case import run_onnxruntime

BOUNDS = (3, 19)
N = ix.symbol("n", *BOUNDS)
SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12, 16, 17, 32, 33, 64, 70)
MOST_ELEMENTS = 20_000


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    is_exact: bool = False
    """Free of rounding, so that both sides agree on its ties and comparisons."""

    @property
    def rank(self):
        return len(self.shape)


class RandomGraph:
    def __init__(self, seed, has_jumps=True):
        """Without `has_jumps` there are no comparisons, which rounded inputs could tip."""
        self.has_jumps = has_jumps
        self.seed, self.random = seed, random.Random(seed)
        self.nodes, self.weights, self.inputs, self.values = [], [], [], []
        shape = self._sizes(self.random.randint(1, 4))
        if seed % 3 == 0:
            shape[self.random.randrange(len(shape))] = N
        self.values.append(self._input(shape))
        steps = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("_add_")]
        wanted = self.random.randint(4, 14)
        while len(self.values) < wanted:
            self._try(self.random.choice(steps))
        read = {name for node in self.nodes for name in node.input}
        outputs = [x for x in self.values[1:] if x.name not in read or self.random.random() < 0.1]
        declared = [onnx.ValueInfoProto(name=x.name) for x in outputs]
        inputs = [
            helper.make_tensor_value_info(x.name, 1, ["n" if n == N else n for n in x.shape])
            for x in self.inputs
        ]
        graph = helper.make_graph(self.nodes, f"random{seed}", inputs, declared, self.weights)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
        self.model.ir_version = 10
        self.dims = {"n": BOUNDS} if seed % 3 == 0 else {}

    def check(self, run, tolerance=1e-4):
        """Each element must be within `tolerance` of the largest, or of 1."""
        for size in (*BOUNDS, 8) if self.dims else (0,):
            inputs = {
                x.name: normal(*(size if n == N else n for n in x.shape), seed=number)
                for number, x in enumerate(self.inputs)
            }
            actual = run(inputs)
            for name, expected in run_onnxruntime(self.model, inputs).items():
                margin = tolerance * max(np.abs(expected).max(), 1)
                note = f"{name} of seed {self.seed} at n = {size}"
                np.testing.assert_allclose(
                    actual[name], expected, 0, margin, err_msg=note, strict=True
                )

    def _try(self, step):
        """A step gives None if it does not apply, and is undone if its result is too large."""
        marks = [(items, len(items)) for items in (self.nodes, self.weights, self.inputs)]
        x = self.values[-1] if self.random.random() < 0.6 else self.random.choice(self.values)
        result = step(x)
        if result and result.rank <= 5 and math.prod(map(ix.high, result.shape)) <= MOST_ELEMENTS:
            self.values.append(result)
            return
        for items, length in marks:
            del items[length:]

    def _sizes(self, rank):
        sizes = [self.random.choice(SIZES) for _ in range(rank)]
        return sizes if math.prod(sizes) * BOUNDS[1] < 4 * MOST_ELEMENTS else self._sizes(rank)

    def _input(self, shape):
        self.inputs.append(Value(f"x{len(self.inputs)}", tuple(shape), self.has_jumps))
        return self.inputs[-1]

    def _constant(self, values, dtype=np.int64):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return Value(name, np.shape(values), self.has_jumps)

    def _operand(self, shape, scale=1.0):
        """An earlier value of this shape, a weight or an input; None if there can be none."""
        earlier = [x for x in self.values if x.shape == tuple(shape)]
        if earlier and self.random.random() < 0.7:
            return self.random.choice(earlier)
        if all(isinstance(n, int) for n in shape) and self.random.random() < 0.6:
            return self._constant(normal(*shape, seed=len(self.weights), scale=scale), np.float32)
        return self._input(shape) if all(isinstance(n, int) or n == N for n in shape) else None

    def _node(self, kind, operands, shape, is_exact=False, **attributes):
        if None in operands:
            return None
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [x.name for x in operands], [name], **attributes))
        return Value(name, tuple(shape), is_exact and all(x.is_exact for x in operands))

    def _axis(self, x):
        return self.random.randrange(x.rank)

    def _partner(self, x):
        shape = [1 if self.random.random() < 0.3 else n for n in x.shape]
        return self._operand(shape[self.random.choice([0, 0, self.random.randint(0, x.rank)]) :])

    def _add_unary(self, x):
        kind = self.random.choice(["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Gelu", "Softplus"])
        return self._node(kind, [x], x.shape, kind in ("Relu", "Neg", "Abs"))

    def _add_binary(self, x):
        kind = self.random.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"])
        operands = self.random.sample([x, self._partner(x)], 2)
        return self._node(kind, operands, x.shape, kind in ("Max", "Min"))

    _add_another_binary = _add_binary

    def _add_selection(self, x):
        if (mask := self._partner(x)) and mask.is_exact:
            flags = self._node("Less", [mask, self._constant(0.3, np.float32)], mask.shape, True)
            return self._node("Where", [flags, x, self._partner(x)], x.shape, True)
        return None

    def _add_transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        shape = [x.shape[axis] for axis in order]
        return self._node("Transpose", [x], shape, True, perm=order) if x.rank > 1 else None

    def _add_reshape(self, x):
        factors = [part for size in x.shape for part in self._factors(size)] or [1]
        if self.random.random() < 0.3:
            self.random.shuffle(factors)
        cuts = sorted(self.random.choices(range(len(factors) + 1), k=self.random.randint(0, 3)))
        shape = [ix.product(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        target = [n if isinstance(n, int) else -1 for n in shape]
        if target.count(-1) > 1:
            return None
        return self._node("Reshape", [x, self._constant(target)], shape, True)

    def _factors(self, size):
        divisors = [d for d in range(2, size) if size % d == 0] if isinstance(size, int) else []
        return [d := self.random.choice(divisors), size // d] if divisors else [size]

    def _add_slice(self, x):
        if not x.rank:
            return None
        axis, step = self._axis(x), self.random.choice([1, 1, 2, 3, -1, -2])
        skipped = self.random.randrange(ix.low(x.shape[axis]))
        start, end = (skipped, 2**62) if step > 0 else (-1 - skipped, -(2**62))
        shape = _replaced(x.shape, axis, ix.ceil_div(x.shape[axis] - skipped, abs(step)))
        bounds = [self._constant([each]) for each in (start, end, axis, step)]
        return self._node("Slice", [x, *bounds], shape, True)

    def _add_pad(self, x):
        pads = [self.random.choice([0, 0, 1, 2]) for _ in range(2 * x.rank)]
        shape = [size + sum(pads[axis :: x.rank]) for axis, size in enumerate(x.shape)]
        operands = [x, self._constant(pads), self._constant(self.random.choice([0, 2]), np.float32)]
        mode = self.random.choice(["constant", "constant", "edge"])
        return self._node("Pad", operands, shape, True, mode=mode) if x.rank else None

    def _add_expand(self, x):
        target = [self.random.randint(1, 4) if n == 1 else 1 for n in (1, *x.shape)]
        shape = [a * b for a, b in zip((1, *x.shape), target, strict=True)]
        return self._node("Expand", [x, self._constant(target)], shape, True)

    def _add_concat(self, x):
        if not x.rank:
            return None
        axis = self._axis(x)
        lengths = self.random.choices([x.shape[axis], 1, 3, 8], k=self.random.randint(1, 2))
        parts = [x, *(self._operand(_replaced(x.shape, axis, n)) for n in lengths)]
        shape = _replaced(x.shape, axis, x.shape[axis] + ix.total(lengths))
        return self._node("Concat", self.random.sample(parts, len(parts)), shape, True, axis=axis)

    def _add_gather(self, x):
        if not x.rank:
            return None
        axis = self._axis(x)
        least = ix.low(x.shape[axis])
        indices = [self.random.randrange(-least, least) for _ in range(self.random.randint(1, 5))]
        shape = _replaced(x.shape, axis, len(indices))
        return self._node("Gather", [x, self._constant(indices)], shape, True, axis=axis)

    def _add_reduction(self, x):
        if not x.rank:
            return None
        kind = self.random.choice(["Sum", "Mean", "Mean", "Max", "Min", "L2"])
        axes = sorted({self._axis(x) for _ in range(self.random.randint(1, 2))})
        keep = self.random.random() < 0.6
        shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keep or a not in axes]
        operands, is_exact = [x, self._constant(axes)], kind in ("Max", "Min")
        result = self._node(f"Reduce{kind}", operands, shape, is_exact, keepdims=int(keep))
        if keep and self.random.random() < 0.5:
            return self._node(self.random.choice(["Sub", "Mul"]), [x, result], x.shape)
        return result

    def _add_arg_reduction(self, x):
        if not x.rank or not x.is_exact:
            return None
        axis, kind = self._axis(x), self.random.choice(["ArgMax", "ArgMin"])
        shape, last = _replaced(x.shape, axis, 1), self.random.randint(0, 1)
        found = self._node(kind, [x], shape, True, axis=axis, select_last_index=last)
        return self._node("Cast", [found], shape, True, to=onnx.TensorProto.FLOAT)

    def _add_softmax(self, x):
        return self._node("Softmax", [x], x.shape, axis=self._axis(x)) if x.rank else None

    def _add_layer_norm(self, x):
        if not x.rank:
            return None
        # A large epsilon keeps rows that are almost constant well conditioned.
        operands = [x, self._operand(x.shape[-1:])]
        return self._node("LayerNormalization", operands, x.shape, epsilon=0.5)

    def _add_matmul(self, x):
        if x.rank < 2:
            return None
        *batch, rows, depth = x.shape
        own = [1 if self.random.random() < 0.2 else n for n in batch] * self.random.randint(0, 1)
        other = self.random.choice([*SIZES, rows, depth])
        if self.random.random() < 0.7:
            weights = self._operand([*own, depth, other], ix.high(depth) ** -0.5)
            return self._node("MatMul", [x, weights], [*batch, rows, other])
        weights = self._operand([*own, other, rows], ix.high(rows) ** -0.5)
        return self._node("MatMul", [weights, x], [*batch, other, depth])

    _add_another_matmul = _add_matmul

    def _add_attention(self, x):
        if x.rank < 2:
            return None
        *batch, rows, depth = x.shape
        length, width = self.random.choice([rows, *SIZES]), self.random.choice([depth, 8, 32])
        keys = self._operand([*batch, depth, length], ix.high(depth) ** -0.5)
        queries = self._node("Tanh", [x], x.shape)
        if not (scores := self._node("MatMul", [queries, keys], [*batch, rows, length])):
            return None
        scores = self._node("Add", [scores, self._partner(scores)], scores.shape) or scores
        shares = self._node("Softmax", [scores], scores.shape)
        values = self._operand([*batch, length, width])
        return self._node("MatMul", [shares, values], [*batch, rows, width])

    def _add_window(self, x):
        if x.rank < 3 or not isinstance(channels := x.shape[1], int):
            return None
        kernel = [self.random.randint(1, min(3, ix.low(n))) for n in x.shape[2:]]
        strides = [self.random.choice([1, 1, 2]) for _ in kernel]
        pads = [self.random.randrange(k) for k in kernel * 2]
        spatial = [
            (n + sum(pads[a :: len(kernel)]) - kernel[a]) // strides[a] + 1
            for a, n in enumerate(x.shape[2:])
        ]
        window = {"kernel_shape": kernel, "strides": strides, "pads": pads}
        kind = self.random.choice(["Conv", "Conv", "Conv", "MaxPool", "AveragePool"])
        if kind != "Conv":
            return self._node(kind, [x], [*x.shape[:2], *spatial], kind == "MaxPool", **window)
        groups = self.random.choice([1, 1, channels, self._factors(channels)[0]])
        shape = [groups * self.random.choice([1, 2, 5, 16]), channels // groups, *kernel]
        filters = self._operand(shape, math.prod(shape[1:]) ** -0.5)
        return self._node(
            kind, [x, filters], [x.shape[0], shape[0], *spatial], group=groups, **window
        )

    _add_another_window = _add_window


def _replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])
