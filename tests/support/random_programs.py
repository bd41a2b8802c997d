"""Random kernels, each with the bits that NumPy says it must give.

Clang chooses the instructions, so these reach the forms and modifiers that it really emits.
"""

import inspect
import operator
import random
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from support.c_formulas import FOR_FLOATS, FOR_INTEGERS

THREADS, WORKGROUPS = 96, 8
COUNT = THREADS * WORKGROUPS
ROW_BYTES = 32 * COUNT  # Room for the widest value in each thread.
ROWS_PER_ELEMENT = 4
INDICES = {"i": np.arange(COUNT), "u": np.arange(COUNT) // THREADS}

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
ELEMENTS = FLOATS | {f"{sign}{8 * n}": f"{sign}{n}" for sign in "iu" for n in (1, 2, 4, 8)}
RELATIONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}


@dataclass(frozen=True)
class Type:
    element: str
    length: int = 1

    def __str__(self):
        return self.element if self.length == 1 else f"vec<{self.element}, {self.length}>"

    @property
    def dtype(self):
        return np.dtype(ELEMENTS[self.element])

    @property
    def bits(self):
        return 8 * self.dtype.itemsize

    @property
    def is_float(self):
        return self.element in FLOATS

    def at(self, start, index):
        """Counts in bytes: clang 22 confuses one address indexed as arrays of different types."""
        return f"*({self} *)({start} + sizeof({self}) * {index})"


@dataclass(frozen=True)
class Value:
    name: str
    data: np.ndarray  # One row per thread.

    def __str__(self):
        return self.name


def random_rows(dtype, generator):
    shape = ROWS_PER_ELEMENT, ROW_BYTES // dtype.itemsize
    anything = np.frombuffer(generator.bytes(ROWS_PER_ELEMENT * ROW_BYTES), dtype).reshape(shape)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        edges = np.array([0, 1, info.max, info.max - 1, info.min, info.max // 2 + 1], dtype)
        usual = generator.integers(-70, 70, shape).astype(dtype)
    else:
        info = ml_dtypes.finfo(dtype)
        edges = [0, 1, 0.5, 2.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
        edges = np.array([float(edge) * sign for edge in edges for sign in (1, -1)], dtype)
        usual = generator.normal(scale=8, size=shape).astype(dtype)
        anything = np.where(np.isnan(anything), usual, anything)  # None may be signalling.
    choices = np.stack([usual, usual, anything, anything, generator.choice(edges, shape)])
    return np.take_along_axis(choices, generator.integers(len(choices), size=(1, *shape)), 0)[0]


class RandomKernel:
    """`source` reads `inputs`, and each of its statements writes one row of the output."""

    def __init__(self, seed, statements):
        self.random, generator = random.Random(seed), np.random.default_rng(seed)
        self.texts, self.expected = [], []
        with np.errstate(all="ignore"):
            self.rows = {name: random_rows(Type(name).dtype, generator) for name in ELEMENTS}
            for row in range(statements):
                self.add_statement(row)
        self.inputs = np.concatenate([rows.view(np.uint8) for rows in self.rows.values()])
        self.output = np.zeros((statements, ROW_BYTES), np.uint8)
        self.source = "\n".join(
            [
                f"KERNEL({THREADS}) void kernel(char *__restrict out, char *__restrict in) {{",
                "#pragma clang fp contract(off)",
                f"u32 u = block_x(), i = u * {THREADS} + thread_id();",
                *(f"{{\n{text}\n}}" for text in self.texts),
                "}",
            ]
        )

    def differences(self, output):
        """Describes each statement whose bits are wrong. One NaN is as good as another."""
        found = []
        for text, row, expected in zip(self.texts, output, self.expected, strict=True):
            actual = row.view(expected.dtype)[: expected.size]
            bits = f"u{expected.itemsize}"
            with np.errstate(invalid="ignore"):
                both_nan = (actual != actual) & (expected != expected)
            for at in np.flatnonzero((actual.view(bits) != expected.view(bits)) & ~both_nan)[:1]:
                found.append(f"{text}\nelement {at} is {actual[at]}, not {expected[at]}")
        return found

    def add_statement(self, row):
        kind = Type(self.random.choice([*FLOATS, *ELEMENTS]), self.random.choice([1, 1, 1, 2, 4]))
        # What depends on the workgroup alone goes to the scalar unit.
        self.lines, self.index = [], self.random.choice("iiu")
        result = self.value(kind, 3)
        if self.random.random() < 0.15:
            result = self.random.choice([self.branch, self.loop, self.table])(kind, result)
        self.lines.append(f"{kind.at(f'out + {row * ROW_BYTES}', 'i')} = {result};")
        self.texts.append("\n".join(self.lines))
        self.expected.append(result.data.ravel())

    def define(self, kind, text, data):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{kind} {name} = ({kind})({text});")
        data = np.broadcast_to(np.asarray(data).astype(kind.dtype), (COUNT, kind.length))
        return Value(name, data.copy())

    def value(self, kind, depth):
        if depth == 0 or self.random.random() < 0.2:
            return self.load(kind)
        makers = [self.formula] * 8 + [self.conversion] * 4 + [self.shuffle, self.reinterpretation]
        return self.random.choice(makers)(kind, depth - 1)

    def load(self, kind):
        row, index = (
            self.random.randrange(ROWS_PER_ELEMENT),
            self.random.choice(self.index * 4 + "u"),
        )
        start = (list(ELEMENTS).index(kind.element) * ROWS_PER_ELEMENT + row) * ROW_BYTES
        data = self.rows[kind.element][row].reshape(-1, kind.length)[INDICES[index]]
        return self.define(kind, kind.at(f"in + {start}", index), data)

    def constant(self, kind):
        if kind.is_float:
            number = self.random.choice([0.5, 1, -1, 2, -2, 4, 0, 3.25, -100.5, 0.15625])
            return self.define(kind, f"({kind.element}){number}", number)
        mask, anything = 2 ** self.random.randrange(kind.bits) - 1, self.random.getrandbits(64)
        number = self.random.choice([1, 3, 64, -1, -16, -77, mask, anything]) % 2**64
        return self.define(kind, f"({kind.element}){number}u", np.uint64(number))

    def shift(self, kind):
        if self.random.random() < 0.5:
            number = self.random.randrange(kind.bits)
            return self.define(kind, number, number)
        loaded, mask = self.load(kind), kind.bits - 1
        return self.define(kind, f"{loaded} & ({kind}){mask}", loaded.data & mask)

    def condition(self, depth):
        kind = Type(self.random.choice(list(ELEMENTS)))
        a, b = self.value(kind, depth), self.random.choice([self.constant, self.load])(kind)
        relation, negation = self.random.choice(list(RELATIONS)), self.random.choice(["", "!"])
        truths = getattr(operator, RELATIONS[relation])(a.data, b.data) != bool(negation)
        return self.define(Type("i32"), f"{negation}({a} {relation} {b})", truths)

    def formula(self, kind, depth):
        formulas = FOR_FLOATS if kind.is_float else FOR_INTEGERS
        # Whether a bf16 fma rounds once or twice depends on the processor.
        usable = [text for text in formulas if kind.element != "bf16" or "fma" not in text]
        text = self.random.choice(usable)
        meaning = formulas[text]
        makers = {"k": self.constant, "s": self.shift, "t": lambda _: self.condition(depth)}
        operands = {
            letter: makers[letter](kind) if letter in makers else self.value(kind, depth)
            for letter in inspect.signature(meaning).parameters
        }
        words = operands | {"T": kind, "N": kind.bits}
        text = re.sub(r"\b[a-zTN]\b", lambda letter: str(words[letter[0]]), text)
        data = meaning(*(operand.data for operand in operands.values()))
        return self.define(kind, text.replace("$", "__builtin_elementwise_"), data)

    def conversion(self, kind, depth):
        # From other types, NumPy and clang each round twice on the way to bf16.
        # Between f16 and bf16, clang has no conversion.
        others = [name for name in ELEMENTS if (kind.element, name) != ("f16", "bf16")]
        elements = ["f32", "i8", "u16"] if kind.element == "bf16" else others
        source = Type(self.random.choice(elements), kind.length)
        value = self.value(source, depth)
        text, data = value.name, value.data
        if source.is_float:
            data = data.astype(np.float64)
        if source.is_float and not kind.is_float:
            high = 2 ** min(kind.bits - 2, 15 if source.element == "f16" else 62)
            low = -high if kind.element.startswith("i") else 0
            text = f"__builtin_elementwise_maxnum({text}, ({source})({source.element}){low}.0)"
            text = f"__builtin_elementwise_minnum({text}, ({source})({source.element}){high}.0)"
            data = np.fmin(np.fmax(data, low), high)
        if kind.length > 1:
            text = f"__builtin_convertvector({text}, {kind})"
        return self.define(kind, text, data)

    def reinterpretation(self, kind, depth):
        if kind.is_float:
            return self.shuffle(kind, depth)
        sources = [Type(name, length) for name in ELEMENTS for length in (1, 2, 4)]
        size = kind.bits * kind.length
        sources = [
            each for each in sources if not each.is_float and each.bits * each.length == size
        ]
        value = self.value(self.random.choice(sources), depth)
        return self.define(kind, f"bit_cast<{kind}>({value})", value.data.view(kind.dtype))

    def shuffle(self, kind, depth):
        source = Type(kind.element, self.random.choice([2, 4]))
        first = self.value(source, depth)
        if kind.length == 1 and self.random.random() < 0.5:
            data = np.take_along_axis(first.data, INDICES[self.index][:, None] % source.length, 1)
            return self.define(kind, f"{first}[{self.index} % {source.length}]", data)
        second = self.value(source, depth)
        picks = [self.random.randrange(2 * source.length) for _ in range(kind.length)]
        text = f"__builtin_shufflevector({first}, {second}, {', '.join(map(str, picks))})"
        data = np.hstack([first.data, second.data])[:, picks]
        return self.define(kind, text + "[0]" * (kind.length == 1), data)

    def branch(self, kind, value):
        condition, other = self.condition(1), self.value(kind, 1)
        self.lines.append(f'if ({condition}) {{ asm volatile(""); {value} -= {other}; }}')
        return Value(value.name, np.where(condition.data, value.data - other.data, value.data))

    def loop(self, kind, value):
        other, data = self.value(kind, 1), value.data
        self.lines.append(f"for (u32 n = 0; n < {self.index} % 5; n++) {value} += {other};")
        for step in range(4):
            data = np.where(step < INDICES[self.index][:, None] % 5, data + other.data, data)
        return Value(value.name, data)

    def table(self, kind, value):
        """An array that is indexed at run time, in registers or in scratch."""
        other, size = self.value(kind, 1), self.random.choice([8, 16, 40])
        self.lines.append(f"{kind} all[{size}];")
        self.lines.append(f"for (u32 n = 0; n < {size}; n++) all[n] = {value} += {other};")
        self.lines.append(f"all[{self.index} / 2 % {size}] = {other};")
        entries = [value.data]
        for _ in range(size):
            entries.append(entries[-1] + other.data)
        entries, index = np.stack(entries[1:]), INDICES[self.index]
        entries[index // 2 % size, INDICES["i"]] = other.data
        return self.define(kind, f"all[{self.index} % {size}]", entries[index % size, INDICES["i"]])
