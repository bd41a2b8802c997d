"""Arrays of elements of 4 bits or fewer, and products with them.

Kernels see eight nibbles in a word. In memory, words of narrower elements share their nibbles.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from gfxpack._codegen.body.arithmetic import cast, multiply_add
from gfxpack._codegen.body.memory import Memory
from gfxpack._codegen.elements import each_element, element_count, element_index, without_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.units import WORD_BYTES
from gfxpack._fusion import Slot
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.constant import Box, Constant, ReadCache
from gfxpack._ir.dequantize import is_packed, scale_exponents, split_high_bits
from gfxpack._ir.dtypes import Array, DType
from gfxpack._ir.folding import constant_of
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Mask, simplify_mask
from gfxpack._ir.primitives import Dequantize, Gather, Map, View
from gfxpack._ir.tensor import Tensor, constant

PER_WORD = 8
_MOST_ZERO = 32  # That of 6-bit values. Sums of integers then fit in 32 bits.
_NIBBLE, _FROM_U4 = "narrow::nibble", "narrow::from_u4"


def as_stored(values: Constant) -> Constant:
    """A constant as kernels read it."""
    return values.cached(_Words) if values.dtype in dtypes.PACKED else values


class _Words(Constant):
    """The bytes of packed values, in whole words."""

    def __init__(self, values: Constant) -> None:
        self.order = sorted(range(PER_WORD), key=lambda n: ix.low(_place(values.dtype, n)))
        self.bits = dtypes.bits(values.dtype)
        per_word = PER_WORD * 4 // self.bits
        if not values.shape or values.shape[-1] % per_word:
            flat = ops.bitcast(constant(values), dtypes.u8).reshape([-1])
            values = constant_of(ops.pad(flat, [(0, -values.size % per_word)]))
        super().__init__((*values.shape[:-1], values.shape[-1] * self.bits // 8), dtypes.u8)
        self.values = values

    def read(self, box: Box, cache: ReadCache | None = None) -> Array:
        start, stop, per_byte = box[-1].start, box[-1].stop, 8 // self.bits
        skipped = start % WORD_BYTES
        own = slice(per_byte * (start - skipped), per_byte * (stop + -stop % WORD_BYTES))
        nibbles = self.values.read((*box[:-1], own), cache).view(np.uint8)
        if (sharing := 4 // self.bits) > 1:
            runs = np.ascontiguousarray(nibbles).view(np.uint64)
            shifted = (runs[..., n::sharing] << np.uint64(n * self.bits) for n in range(sharing))
            nibbles = np.ascontiguousarray(reduce(np.bitwise_or, shifted)).view(np.uint8)
        packed = np.empty((*nibbles.shape[:-1], nibbles.shape[-1] // 2), np.uint8)
        for byte in range(WORD_BYTES):
            low, high = (nibbles[..., n::PER_WORD] for n in self.order[2 * byte : 2 * byte + 2])
            packed[..., byte::WORD_BYTES] = low | high << 4
        return packed[..., skipped : skipped + stop - start]


def _place(dtype: DType, number: Size) -> Size:
    """An element's place in its word. Even integers come first, so one mask picks neighbours."""
    return number % 2 * (PER_WORD // 2) + number // 2 if dtype != dtypes.f4 else number


class PackedMemory(Memory):
    """A constant, which is loaded in whole words."""

    @property
    def words(self) -> Memory:
        count = ix.ceil_div(ix.product(self.slot.shape) * dtypes.bits(self.slot.dtype), 32)
        words = Memory(self.code, 0, Slot((count,), dtypes.u32))
        words.base = self.base
        return words

    def load(self, position: Size, mask: Mask) -> list[Value]:
        mask = without_elements(mask)
        width = element_count((position, *mask))
        if width == 1:
            (word,) = self._nibble_words(position // PER_WORD, 1, mask)
            return [self._nibble(word, position % PER_WORD)]
        first, rest = ix.split(position - element_index(width), PER_WORD)
        if width >= PER_WORD and rest == 0 and element_count((first, *mask)) == 1:
            words = self._nibble_words(first, width // PER_WORD, mask)
            return [self._nibble(word, number) for word in words for number in range(PER_WORD)]
        start = position - element_index(width)
        is_run = width == PER_WORD and element_count((start, *mask)) == 1
        if is_run and self.code.target.is_cpu and self.slot.dtype == dtypes.u4:
            ends = (self.words.load((start + n) // PER_WORD, mask)[0] for n in (0, PER_WORD - 1))
            skipped = self.code.lower(start % PER_WORD, dtypes.u32)
            word = self.code.call("narrow::unaligned_nibbles", *ends, skipped)
            return [self._nibble(word, number) for number in range(PER_WORD)]
        each = each_element((position, *mask))
        return [x for at, *holds in each for x in self.load(at, simplify_mask(holds))]

    def _nibble_words(self, first: Size, count: int, mask: Mask) -> list[Value]:
        """Words that have a nibble for each element."""
        code, bits = self.code, dtypes.bits(self.slot.dtype)
        if (sharing := 4 // bits) == 1:
            return self.words.load(first + element_index(count), mask)
        if ix.split(first, min(count, sharing))[1] != 0:
            return [x for n in range(count) for x in self._nibble_words(first + n, 1, mask)]
        stored = self.words.load(first // sharing + element_index(max(count // sharing, 1)), mask)
        operands = code.pack(stored), code.lower(first % sharing, dtypes.u32)
        function = f"narrow::as_nibbles<{bits}, {count}>"
        return code.unpack(code.value("call", dtypes.u32, *operands, detail=function, width=count))

    def _nibble(self, word: Value, number: Size) -> Value:
        place = self.code.lower(_place(self.slot.dtype, number))
        return self.code.call(_NIBBLE, word, place, dtype=self.slot.dtype)


def add_packed_dot(
    code: Thread, factors: Sequence[Tensor], load: Callable[[Tensor], list[Value]], total: Value
) -> Value | None:
    """`total` plus a dot product, if one factor is packed weights, whose words each have one scale.

    `load` gives the elements of a tensor that has the shape of the factors.
    """
    for other, weights in (factors, factors[::-1]):
        node, x = weights.base, load(other)
        if not is_packed(node) or node.dtype != dtypes.f32 or weights.mapping.mask:
            continue
        high, own = split_high_bits(node)
        # A scale that is a power of two is applied by the conversion itself.
        if "scale" not in own or scale_exponents(node):
            continue
        parameters = {name: load(p.view(weights.mapping)) for name, p in own.items()}
        planes = [load(p.view(weights.mapping)) for p in (node.inputs[0], high) if p]
        length = _uniform_length(len(x), parameters.values())
        if length >= PER_WORD and all(len(p) == len(x) and words_of(code, p) for p in planes):
            for n in range(0, len(x), length):
                shared = {name: run[n % len(run)] for name, run in parameters.items()}
                if "zero" in own and not is_small_integer(own["zero"]):
                    shared = _zero_as_offset(code, **shared)
                runs = [p[n : n + length] for p in planes]
                total = _add_group(code, x[n : n + length], runs, total, **shared)
            return total
    return None


def is_small_integer(x: Tensor) -> bool:
    """Whether a zero point is provably a whole number that dot products can subtract exactly."""
    while isinstance(x.op, View | Gather) or x.op in (Map("cast"), Dequantize()):
        if isinstance(x.op, View) and x.op.fill:
            return False
        x = x.inputs[0]
    if isinstance(x.op, Constant):
        return x.op.array.item() in range(_MOST_ZERO + 1)
    return x.dtype in dtypes.PACKED and dtypes.is_integer(x.dtype)


def _zero_as_offset(
    code: Thread, scale: Value, zero: Value, offset: Value | None = None
) -> dict[str, Value]:
    """Parameters for the same weights with no zero point, which pairs of fp16 would round."""
    offset = offset or code.literal(0, dtypes.f32)
    return {"scale": scale, "offset": multiply_add(code, code.prefix("-", zero), scale, offset)}


def _uniform_length(count: int, runs: Iterable[Sequence[Value]]) -> int:
    """The length of the equal pieces within which none of the runs changes."""
    changes = (n for run in runs for n in range(1, len(run)) if run[n] is not run[n - 1])
    return math.gcd(count, *changes)


def _add_group(
    code: Thread,
    x: Sequence[Value],
    planes: Sequence[Sequence[Value]],
    total: Value,
    scale: Value,
    zero: Value | None = None,
    offset: Value | None = None,
) -> Value:
    """An offset multiplies the sum of `x`, which all rows share."""
    if offset:
        if not zero:  # Centring the values keeps the two sums from cancelling each other.
            bits = sum(dtypes.bits(plane[0].type) for plane in planes)
            zero = code.literal(1 << bits - 1, dtypes.f32)
            offset = multiply_add(code, zero, scale, offset)
        wide = (code.convert(each, dtypes.f32) for each in x)
        total = multiply_add(code, reduce(lambda a, b: code.infix(a, "+", b), wide), offset, total)
    return multiply_add(code, _dot(code, x, planes, zero), scale, total)


def _dot(
    code: Thread, x: Sequence[Value], planes: Sequence[Sequence[Value]], zero: Value | None
) -> Value:
    """The sum of `x * (values - zero)`, on pairs of fp16 where the target and the types allow."""
    types = {(each.operands[0] if each.operator == "convert" else each).type for each in x}
    in_pairs = "packed_fp16" in code.target.features and types == {dtypes.f16}
    dot, dtype = code.literal(0, dtypes.f32), planes[0][0].type
    if in_pairs and dtypes.is_integer(dtype):
        halves = code.pack([code.convert(each, dtypes.f16) for each in x])
        words = [code.pack(words_of(code, plane)) for plane in planes]
        high = (words[1], code.lower(dtypes.bits(dtype))) if words[1:] else ()
        return code.call(
            "narrow::dot_nibbles", words[0], halves, zero or dot, *high, dtype=dot.type
        )
    reals = _joined(code, *planes) if planes[1:] else (cast(code, q, dtypes.f32) for q in planes[0])
    for element, real in zip(x, reals, strict=True):
        dot = multiply_add(code, element, code.infix(real, "-", zero) if zero else real, dot)
    return dot


def _joined(code: Thread, low: Sequence[Value], high: Sequence[Value]) -> Iterator[Value]:
    """The floats of values with high bits. Four are joined at once, as the bytes of a word."""
    dtype = low[0].type
    for words in zip(words_of(code, low), words_of(code, high), strict=True):
        for number in range(PER_WORD):
            byte, half = divmod(ix.low(_place(dtype, number)), 2)
            four = code.call(f"narrow::joined_bytes<{half}, {dtypes.bits(dtype)}>", *words)
            yield code.call(f"narrow::from_byte<u8, {byte}>", four, dtype=dtypes.f32)


def pack_as(code: Thread, elements: Sequence[Value], dtype: DType) -> Value:
    """A vector of that type. A word of 4-bit weights is dequantised in pairs of fp16."""
    is_suited = dtype == dtypes.f16 and "packed_fp16" in code.target.features
    if is_suited and len(elements) == PER_WORD and (halves := _as_halves(code, elements)):
        return halves
    return code.pack([cast(code, x, dtype) for x in elements])


def _as_halves(code: Thread, elements: Sequence[Value]) -> Value | None:
    """The same bits as fp32 would round to, if the zero is a 4-bit number and the scale fp16."""
    scaled = _sharing_operand(elements, "*")
    shifted = scaled and _sharing_operand(scaled[0], "-")
    if not scaled or not shifted or any(x.detail != _FROM_U4 for x in shifted[0]):
        return None
    scale, zero = scaled[1], shifted[1]
    is_whole = zero.detail == _FROM_U4 or (zero.operator == "literal" and zero.detail in range(16))
    is_half = scale.operator == "convert" and scale.operands[0].type == dtypes.f16
    words = words_of(code, [x.operands[0] for x in shifted[0]])
    if not (is_whole and is_half and words):
        return None
    operands, name = (*words, zero, *scale.operands), "narrow::halves_of_nibbles"
    return code.value("call", dtypes.f16, *operands, detail=name, width=PER_WORD)


def _sharing_operand(values: Sequence[Value], operator: str) -> tuple[list[Value], Value] | None:
    """The left operands and the one right operand, if all the values apply `operator` to that."""
    if any(x.operator != "infix" or x.detail != operator for x in values):
        return None
    rights = {x.operands[1] for x in values}
    return ([x.operands[0] for x in values], rights.pop()) if len(rights) == 1 else None


def words_of(code: Thread, nibbles: Sequence[Value]) -> list[Value]:
    """The words of which `nibbles` are all the elements in order, or else none."""
    if any(x.detail != _NIBBLE for x in nibbles):
        return []
    words = [x.operands[0] for x in nibbles[::PER_WORD]]
    places = [code.lower(_place(nibbles[0].type, number)) for number in range(PER_WORD)]
    in_order = [(word, place) for word in words for place in places]
    return words if [x.operands for x in nibbles] == in_order else []
