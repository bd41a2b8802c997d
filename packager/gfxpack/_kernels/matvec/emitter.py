"""The emitter for matrix-vector products on GPUs.

A block asks for its first weights before anything else, since they take longest and depend on
nothing. Any norm of the vector is computed meanwhile, once for the block. The rows' sums then meet
in LDS, and one thread finishes each row.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce

from gfxpack._codegen.body import Body, PendingStore
from gfxpack._codegen.body.arithmetic import multiply_add
from gfxpack._codegen.body.packed import add_packed_dot
from gfxpack._codegen.elements import element_index, zip_elements
from gfxpack._codegen.epilogue import PREFETCH_REGISTERS, prefetch
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.units import WORD_BYTES, units_in
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, inside, unravel
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._kernels.matvec.config import SPARE_REGISTERS, MatVecConfig
from gfxpack._kernels.matvec.form import DotProduct, MatVec
from gfxpack._kernels.matvec.vectors import Vectors
from gfxpack._targets import Target


def emit_matvec(group: Group, target: Target, config: MatVecConfig) -> Generated:
    form = MatVec.of(group)
    assert form is not None
    code = Thread(config.threads, target, group.symbols)
    body, grid = Body(code, group), config.grid(form)
    stream_weights(body, form.matrix_slots)
    with code.each_block(ix.product(grid)) as number:
        block = _Block(body, form, config, *unravel(number, grid))
        block.run()
    function = replace(body.finish(), resident_blocks=block.resident_blocks())
    name = kernel_name("matvec", form.batches * form.rows, form.total_k)
    return Generated(name, function, ix.product(grid))


def stream_weights(body: Body, slots: Iterable[int]) -> None:
    """Mark the constants among these slots as read once, so that they leave the caches first."""
    # On AMD GPUs the hint would keep small models out of the last level of cache.
    if body.code.target.backend == "nvptx":
        constants = set(slots) & set(body.group.weight_slots)
        body.code.streamed = {body.memories[slot].base for slot in constants}


class _Block:
    def __init__(
        self, body: Body, form: MatVec, config: MatVecConfig, batch: Size, down: Size
    ) -> None:
        self.body, self.form, self.config, self.batch = body, form, config, batch
        self.code = code = body.code
        self.top = down * config.block_rows
        self.team, self.member = unravel(code.id, (config.teams, config.threads_per_row))
        self.lanes = min(config.threads_per_row, code.wave_size)
        """How many threads of a team are in one wave."""
        self.waves = config.threads_per_row // self.lanes

        count, unroll = form.total_k // config.width, config.unroll(form.total_k)
        own = [n * config.threads_per_row + self.member for n in range(unroll)]
        self.columns = {code.clamped(x, count) * config.width: inside(x, count) for x in own}
        """The first column of each of a thread's loads, and whether the load lies within K."""
        self.vectors = Vectors(body, form, batch, config.width, list(self.columns))
        cells = self.waves * config.block_rows
        self.sums = {x: code.allocate(cells * WORD_BYTES) for x in form.products}
        self.weight_words = 0
        """The registers that one step's weights fill, once their loads have started."""

    def run(self) -> None:
        code, form = self.code, self.form
        self.vectors.start_loads()
        self._start_weights(0)
        zero = code.literal(0, dtypes.f32)
        placeholders = dict.fromkeys(form.products, zero)
        prefetch(self.body, partial(self._stores, placeholders), PREFETCH_REGISTERS)
        self.vectors.compute()
        self._multiply(0)

        def later_step(number: Size) -> None:
            self._start_weights(number + 1)
            self._multiply(number + 1)

        code.for_each(self.config.steps - 1, later_step)
        code.barrier()
        with code.when(code.holds(inside(code.id, self.config.block_rows))):
            self.body.write(self._stores({x: self._total(x) for x in form.products}))

    def resident_blocks(self) -> int:
        """Left alone, NVIDIA's assembler fills all registers with weights that it has unpacked."""
        code, target = self.code, self.code.target
        per_word = 2 if "narrow::dot_nibbles" in code.calls else 1
        vectors = sum(map(len, self.vectors.values.values())) // per_word
        held = max(vectors, self.vectors.norm_registers) + self.weight_words
        waves = target.waves_per_simd(held + SPARE_REGISTERS) * target.simds_per_unit
        return waves * code.wave_size // code.threads

    def _first_row(self, step: Size) -> Size:
        """This team's first row in a step, counted from the block's first."""
        return (step * self.config.teams + self.team) * self.config.rows

    def _at(self, step: Size, row: int, column: Size) -> Index:
        """Spare threads repeat the last rows."""
        count = self.config.rows
        run = self.code.clamped(
            (self.top + self._first_row(step)) // count, self.form.rows // count
        )
        return self.form.at(
            self.batch, run * count + row, column + element_index(self.config.width)
        )

    def _start_weights(self, step: Size) -> None:
        code = self.code
        points = itertools.product(range(self.config.rows), self.form.products, self.columns)
        runs = [self.body.values(x.weights, self._at(step, row, n)) for row, x, n in points]
        loads = code.loads_behind(x for run in runs for x in run)
        self.weight_words = sum(units_in(x.width * x.type.itemsize, WORD_BYTES) for x in loads)
        for run in runs:  # Loads return in order, so a row's scales must not queue behind others.
            code.start_loads(run)
            code.keep_order()
        code.effect("send_loads")

    def _multiply(self, step: Size) -> None:
        code, rows = self.code, range(self.config.rows)
        dots = {x: [self._dot(x, step, row) for row in rows] for x in self.form.products}
        for row in rows:
            code.place(*(x[row] for x in dots.values()))
            if code.target.backend == "amdgcn":  # Or clang mixes the rows, and waits for them all.
                for each in dots.values():
                    code.effect("settle", each[row])
            code.keep_order()
        sums = {product: self._across_lanes(x) for product, x in dots.items()}
        holders = min(self.config.rows, self.lanes)
        with code.when(code.holds(inside(self.member % self.lanes, holders))):
            for product, values in sums.items():
                for number, x in enumerate(values):
                    own = self._first_row(step) + number * holders + self.member % holders
                    code.write(self._cell(product, self.member // self.lanes, own), x)

    def _dot(self, product: DotProduct, step: Size, row: int) -> Value:
        """The part of a row's dot product that lies in this thread's columns."""
        code, factors = self.code, (product.vector, product.weights)
        total = code.literal(0, dtypes.f32)
        for column, mask in self.columns.items():
            load = partial(self._values, self._at(step, row, column), column)
            if not (added := add_packed_dot(code, factors, load, total)):
                pairs = zip_elements(*map(load, factors), width=self.config.width)
                added = reduce(
                    lambda x, pair: multiply_add(code, pair[0], pair[1], x), pairs, total
                )
            is_real = code.holds(mask)
            total = code.select(is_real, added, total) if is_real else added
        return total

    def _values(self, at: Index, column: Size, node: Tensor) -> list[Value]:
        return self.vectors.values.get((node, column)) or self.body.values(node, at)

    def _across_lanes(self, values: list[Value]) -> list[Value]:
        """Each row's sum over a team's lanes. They end up in its first lanes, in turn.

        Two lanes swap halves of their rows, so that the later exchanges have fewer to carry.
        """
        code, distance = self.code, 1
        while distance < self.lanes:
            kept = sent = values
            if len(values) > 1:
                is_odd = code.infix(code.infix(code.lower(code.id), "&", distance), "!=", 0)
                pairs = list(zip(values[::2], values[1::2], strict=True))
                kept = [code.select(is_odd, odd, even) for even, odd in pairs]
                sent = [code.select(is_odd, even, odd) for even, odd in pairs]
            both = zip(kept, sent, strict=True)
            values = [code.infix(x, "+", code.shuffle(y, distance)) for x, y in both]
            distance *= 2
        code.place(*values)
        return values

    def _cell(self, product: DotProduct, wave: Size, row: Size) -> Value:
        number = wave * self.config.block_rows + row
        return self.code.address(self.code.lds, self.sums[product] + number * WORD_BYTES)

    def _total(self, product: DotProduct) -> Value:
        code = self.code
        parts = [code.read(self._cell(product, n, code.id), dtypes.f32) for n in range(self.waves)]
        return reduce(lambda a, b: code.infix(a, "+", b), parts)

    def _stores(self, totals: dict[DotProduct, Value]) -> list[PendingStore]:
        """Thread `n` stores the results of the block's row `n`."""
        code, form = self.code, self.form
        row = self.top + code.clamped(code.id, self.config.block_rows)
        for product, total in totals.items():
            self.body.provide(product.node, [total])
        at = form.at(self.batch, code.clamped(row, form.rows), 0)
        return self.body.stores(form.group.stores, at, 1, only=inside(row, form.rows))
