"""The emitter for matrix-vector products on CPUs.

A thread prepares the vector once for all the blocks that it runs in turn, with any norm before it.
A block then multiplies it by a few rows of weights, which it reads in the order of memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from gfxpack._codegen.body import Body
from gfxpack._codegen.body.arithmetic import cast, multiply_add
from gfxpack._codegen.body.packed import PER_WORD
from gfxpack._codegen.elements import element_index, for_all_elements, zip_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.units import common_factor, round_up
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, unravel
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.cpu.config import CpuMatVecConfig
from gfxpack._kernels.cpu.matrices import Matrix
from gfxpack._kernels.cpu.nibbles import Digits, Nibbles, nibble_dots
from gfxpack._kernels.cpu.prefetch import fetch_ahead
from gfxpack._kernels.cpu.spans import Span
from gfxpack._kernels.cpu.tile import RegisterTile
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._kernels.matvec.form import DotProduct, MatVec
from gfxpack._kernels.reduce.config import ReduceConfig
from gfxpack._kernels.reduce.reducer import Reducer
from gfxpack._kernels.reduce.share import Share, repeat_in_runs
from gfxpack._kernels.reduce.sweep import reduce_rows
from gfxpack._targets import Target

_DOTS_AT_ONCE = 2  # They share their loads of the vector.
_VECTORS_AT_ONCE = 4  # For each dot product, so that its additions do not wait for each other.


def emit_cpu_matvec(group: Group, target: Target, config: CpuMatVecConfig) -> Generated:
    form = MatVec.of(group)
    assert form is not None
    code = Thread(1, target, group.symbols)
    body, grid = Body(code, group), (form.batches, ix.ceil_div(form.rows, config.rows))
    together = math.gcd(max(_DOTS_AT_ONCE // len(form.products), 1), common_factor(form.rows))

    with code.each_block(ix.product(grid)) as block:
        batch, down = unravel(block, grid)
        emitter = _Emitter(body, form, batch, Span(code, form.rows, config.rows, down))
        is_first = code.call("starts_range", dtype=dtypes.boolean)
        with code.when(code.infix(is_first, "|", code.infix(code.lower(down), "==", 0))):
            emitter.prepare()
        emitter.rows.each(lambda row: emitter.multiply(row, together), together)
        emitter.store()

    name = kernel_name("matvec", form.batches * form.rows, form.total_k)
    return Generated(name, body.finish(), ix.product(grid))


class _Emitter:
    def __init__(self, body: Body, form: MatVec, batch: Size, rows: Span) -> None:
        self.body, self.code, self.form, self.batch, self.rows = body, body.code, form, batch, rows
        code, total_k = body.code, form.total_k
        self.tile = tile = RegisterTile.of(code.target, dtypes.f32)
        self.width = math.gcd(total_k, _VECTORS_AT_ONCE * tile.width)
        self.padded_k = round_up(total_k, PER_WORD * tile.width)
        self.floats = {x: self._line(self.padded_k) for x in form.vectors}
        self.sums = {x: self._line(rows.size) for x in form.products}
        self.nibbles = {
            x: found for x in form.products if (found := Nibbles.of(x.weights, code.target))
        }
        self.digits = {
            x: Digits(code, total_k) for x in dict.fromkeys(y.vector for y in self.nibbles)
        }
        self.statistics: dict[Tensor, tuple[Value, DType]] = {}
        """The address and the type of each."""

    def prepare(self) -> None:
        """Leaves the statistics and the vectors in scratch memory."""
        body, code, form, width = self.body, self.code, self.form, self.width
        config = ReduceConfig(1, 1, width, along_rows=False, unroll=1, partials=True)
        share = Share(code, form.group, config, self.batch * form.rows, 0)
        for _, nodes in groupby(form.statistics, key=lambda node: node.stage):
            reduce_rows(body, share, [Reducer(code, node) for node in nodes])
        for node in form.statistics:
            (value,) = body.values(node, ())
            address = code.address(code.lds, code.allocate(value.type.itemsize))
            self.statistics[node] = address, value.type
            code.write(address, value)

        def copy(number: Size) -> None:
            at = form.at(self.batch, 0, number * width + element_index(width))
            for vector, floats in self.floats.items():
                values = [cast(code, x, dtypes.f32) for x in body.values(vector, at)]
                floats.write(0, number * width, for_all_elements(values, width))

        code.for_each(form.total_k // width, copy)
        for vector, digits in self.digits.items():
            for k in range(form.total_k, self.padded_k, PER_WORD):
                self.floats[vector].write(0, k, [code.literal(0, dtypes.f32)] * PER_WORD)
            digits.convert(ix.high(self.floats[vector].offset))

    def multiply(self, first: Size, count: int) -> None:
        """Leaves the products of `count` rows in scratch memory."""
        dots = [(x, first + n) for n in range(count) for x in self.form.products]
        if of_floats := [(x, row) for x, row in dots if x not in self.nibbles]:
            self._multiply_floats(of_floats, self.width)
        if packed := [(x, row) for x, row in dots if x in self.nibbles]:
            operands = [
                (self.nibbles[x], self.digits[x.vector], partial(self._at, row))
                for x, row in packed
            ]
            for (x, row), total in zip(packed, nibble_dots(self.body, operands), strict=True):
                self.sums[x].write(0, row, [total])

    def store(self) -> None:
        body, code = self.body, self.code

        def redo_in_floats(product: DotProduct, row: Size) -> None:
            """`nibble_dots` gives NaN for a row whose integer sum may be too inexact."""
            (total,) = self.sums[product].read(0, row)
            with code.when(code.infix(total, "!=", total)):
                self._multiply_floats(
                    [(product, row)], min(self.nibbles[product].group, self.width)
                )

        def store_vector(row: Size, width: int) -> None:
            for node, (address, dtype) in self.statistics.items():
                body.provide(node, [code.read(address, dtype)])
            for product, sums in self.sums.items():
                body.provide(product.node, sums.read(0, row, width))
            body.write(
                body.stores(body.group.stores, self._at(row + element_index(width), 0), width)
            )

        for product in self.nibbles:
            self.rows.each(partial(redo_in_floats, product))
        self.rows.each_vector(self.tile.width, store_vector)

    def _multiply_floats(self, dots: Sequence[tuple[DotProduct, Size]], width: int) -> None:
        body, code = self.body, self.code

        def advance(step: Size, sums: list[Value]) -> list[Value]:
            vectors = {
                x: self._read(x, step * width, width)
                for x in dict.fromkeys(x.vector for x, _ in dots)
            }
            updated: list[Value] = []
            for product, row in dots:
                weights = body.values(
                    product.weights, self._at(row, step * width + element_index(width))
                )
                fetch_ahead(code, weights)
                terms = zip_elements(vectors[product.vector], weights, sums[len(updated) :][:width])
                updated += [multiply_add(code, *each) for each in terms]
            return updated

        def merge(earlier: list[Value], later: list[Value]) -> list[Value]:
            return [code.infix(x, "+", y) for x, y in zip(earlier, later, strict=True)]

        zeros = [code.literal(0, dtypes.f32)] * (width * len(dots))
        sums = repeat_in_runs(code, self.form.total_k // width, zeros, advance, merge)
        for number, (product, row) in enumerate(dots):
            total = code.call("sum_elements", code.pack(sums[number * width :][:width]))
            self.sums[product].write(0, row, [total])

    def _read(self, vector: Tensor, k: Size, count: int) -> list[Value]:
        width = min(count, self.tile.width)
        return [
            x for n in range(0, count, width) for x in self.floats[vector].read(0, k + n, width)
        ]

    def _at(self, row: Size, k: Size) -> Index:
        return self.form.at(self.batch, self.rows.start + row, k)

    def _line(self, length: int) -> Matrix:
        return Matrix(self.code, self.tile, self.code.allocate(length * dtypes.f32.itemsize), 0)
