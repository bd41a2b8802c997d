"""Weights of up to 6 bits times a vector, in integer dot instructions. See `cpu_nibbles.hpp`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gfxpack._codegen.body import Body
from gfxpack._codegen.body.arithmetic import cast
from gfxpack._codegen.body.packed import PER_WORD, is_small_integer, words_of
from gfxpack._codegen.elements import element_index, for_all_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.operands import varies
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.units import WORD_BYTES, units_in
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dequantize import is_packed, split_high_bits
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, axes
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.cpu.prefetch import fetch_ahead
from gfxpack._targets import Target

_GROUPS = (256, 128, 64, 32, 16, 8)
_SHORTEST = 256  # The error allowed grows with K, so shorter rows would mostly be redone in floats.

Locator = Callable[[Size], Index]
"""From a position along K to the index in one row."""


@dataclass(frozen=True)
class Nibbles:
    """Weights as `(values - zero) * scale + offset`, with parameters for each `group` along K."""

    planes: tuple[Tensor, ...]
    """The values, and then any higher bits of them."""
    parameters: Mapping[str, Tensor]
    group: int

    @staticmethod
    def of(weights: Tensor, target: Target) -> Nibbles | None:
        node, (*rows, _), total_k = weights.base, axes(weights.shape), ix.high(weights.shape[-1])
        if target.backend != "x86_64" or target.vector_bytes < 32 or total_k < _SHORTEST:
            return None
        if not is_packed(node) or not dtypes.is_integer(node.inputs[0].dtype):
            return None
        high, own = split_high_bits(node)
        parameters = {name: x.view(weights.mapping) for name, x in own.items()}
        if weights.mapping.mask or "scale" not in parameters:
            return None
        if "zero" in parameters and not is_small_integer(parameters["zero"]):
            return None

        def is_shared(group: int) -> bool:
            offset = ix.counter("offset", group)
            at = *rows, ix.counter("group", total_k // group) * group + offset
            return not any(varies(x, at, offset) for x in parameters.values())

        group = next((x for x in _GROUPS if total_k % x == 0 and is_shared(x)), None)
        planes = tuple(x.view(weights.mapping) for x in (node.inputs[0], high) if x)
        return Nibbles(planes, parameters, group) if group else None

    @property
    def bits(self) -> int:
        return sum(dtypes.bits(x.dtype) for x in self.planes)


class Digits:
    """A vector in scratch memory, as integers. It takes as many bytes as its floats do."""

    def __init__(self, code: Thread, total_k: int) -> None:
        self.code, self.total_k = code, total_k
        self.elements = code.target.vector_bytes // WORD_BYTES
        self.per_step = self.elements * PER_WORD
        self.steps = units_in(total_k, self.per_step)
        self.offset = code.allocate(self.steps * self.per_step * WORD_BYTES)

    def address(self, step: Size, start: int | None = None) -> Value:
        start = self.offset if start is None else start
        return self.code.address(self.code.lds, start + step * self.per_step * WORD_BYTES)

    def convert(self, floats: int) -> None:
        """From the floats at that offset, which zeros pad to a whole step."""
        function = f"nibbles::to_digits<{self.elements}>"
        self.code.for_each(
            self.steps,
            lambda n: self.code.effect(function, self.address(n), self.address(n, floats)),
        )


def nibble_dots(body: Body, rows: Sequence[tuple[Nibbles, Digits, Locator]]) -> list[Value]:
    """Each row's dot product, or NaN where it needs floats. The rows share loads of the vector."""
    code, (_, first, _) = body.code, rows[0]
    elements, per_step, total_k = first.elements, first.per_step, first.total_k
    staged = [_stage(body, weights, digits, at) for weights, digits, at in rows]

    def advance(step: Size, states: list[Value], count: int = elements) -> list[Value]:
        updated = []
        for (weights, digits, at), offsets, state in zip(rows, staged, states, strict=True):
            spare = [code.literal(0, dtypes.u32)] * (elements - count)
            words = [
                code.pack(_words(body, x, at, step * per_step, count) + spare)
                for x in weights.planes
            ]
            number = step * per_step // weights.group
            parameters = (
                code.address(code.lds, offsets[name] + number * WORD_BYTES)
                if name in offsets
                else code.lower(0)
                for name in ("scale", "zero", "offset")
            )
            function = f"nibbles::add<{elements}, {weights.group // PER_WORD}>"
            high = (words[1], code.lower(dtypes.bits(weights.planes[0].dtype))) if words[1:] else ()
            operands = state, words[0], digits.address(step), *parameters, *high
            added = code.value("call", dtypes.f32, *operands, detail=function, width=2 * elements)
            updated.append(code.pinned(added))
        return updated

    whole, rest = divmod(total_k, per_step)
    states = code.repeat(whole, [code.literal(0, dtypes.f32, 2 * elements)] * len(rows), advance)
    states = advance(whole, states, rest // PER_WORD) if rest else states
    return [
        code.call(f"nibbles::finish<{elements}, {total_k}, {max(weights.bits, 4)}>", state)
        for (weights, _, _), state in zip(rows, states, strict=True)
    ]


def _words(body: Body, values: Tensor, at: Locator, k: Size, count: int) -> list[Value]:
    """`count` words of a row. Values that memory does not hold in whole words are packed here."""
    code, width = body.code, 1 << count.bit_length() - 1
    nibbles = body.values(values, at(k + element_index(width * PER_WORD)))
    fetch_ahead(code, nibbles)
    if not (words := words_of(code, nibbles)):
        each = for_all_elements(nibbles, width * PER_WORD)
        runs = (each[n : n + PER_WORD] for n in range(0, len(each), PER_WORD))
        words = [code.call("nibbles::word", *run, dtype=dtypes.u32) for run in runs]
    return words + (
        _words(body, values, at, k + width * PER_WORD, count - width) if count > width else []
    )


def _stage(body: Body, weights: Nibbles, digits: Digits, at: Locator) -> dict[str, int]:
    """Copies a row's parameters to scratch memory, and gives the offset of each kind."""
    code, count = body.code, digits.total_k // weights.group
    padded = units_in(digits.steps * digits.per_step, weights.group)
    width = (
        digits.elements
        if count % digits.elements == 0
        else min(1 << count.bit_length() - 1, PER_WORD)
    )
    offsets = {name: code.allocate(padded * WORD_BYTES) for name in weights.parameters}

    def copy(first: Size) -> None:
        for name, x in weights.parameters.items():
            values = body.values(x, at((first + element_index(width)) * weights.group))
            fetch_ahead(code, values)
            dtype = dtypes.i32 if name == "zero" else dtypes.f32
            converted = [cast(code, each, dtype) for each in for_all_elements(values, width)]
            code.write(
                code.address(code.lds, offsets[name] + first * WORD_BYTES), code.pack(converted)
            )

    code.for_each(count // width, lambda n: copy(n * width))
    if count % width:
        copy(count - width)
    for offset in offsets.values():
        for spare in range(count, padded):
            code.write(code.address(code.lds, offset + spare * WORD_BYTES), code.lower(0))
    return offsets
