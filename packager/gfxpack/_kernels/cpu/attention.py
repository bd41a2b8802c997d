"""The emitter for attention on CPUs: an online softmax between two products in scratch memory.

The scores have a line for each key, so a vector holds queries and is never reduced.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from gfxpack._codegen.body import Body
from gfxpack._codegen.body.arithmetic import multiply_add
from gfxpack._codegen.elements import element_index, zip_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.operands import runs_along_rows
from gfxpack._codegen.thread import Thread
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import unravel
from gfxpack._ir.key_range import key_range
from gfxpack._ir.primitives import Attention
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.attention.softmax import FIRST_ROW_MAX, LOG2_E, evaluate, normaliser
from gfxpack._kernels.attention.window import Window
from gfxpack._kernels.cpu.config import CpuAttentionConfig
from gfxpack._kernels.cpu.matrices import Matrix, Product, load, store_row
from gfxpack._kernels.cpu.spans import Span, pieces
from gfxpack._kernels.cpu.tile import RegisterTile
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._targets import Target

# The lines of the statistics, which have a column for each query.
_ROW_MAX, _ROW_SUM, _RESCALE = range(3)


def emit_cpu_attention(group: Group, target: Target, config: CpuAttentionConfig) -> Generated:
    anchor = group.anchor
    assert anchor is not None
    op, (q, k, v, *_) = anchor.op, anchor.inputs
    assert isinstance(op, Attention)
    code, tile = Thread(1, target, group.symbols), RegisterTile.of(target, op.operand_type)
    body = Body(code, group)
    head, columns = (Span(code, n, max(ix.high(n), 1), 0) for n in (q.shape[2], v.shape[1]))
    of_queries = tile.fitted(config.keys, config.queries)
    of_values = tile.fitted(min(config.queries, ix.high(q.shape[1])), columns.size)
    q_piece = Matrix.in_panels(code, of_queries, config.queries, head.size)
    k_piece = Matrix.allocate(code, tile, config.keys, head.size, runs_along_rows(k, tile.width))
    v_piece = Matrix.in_panels(code, of_values, columns.size, config.keys)
    scores = Matrix.allocate(code, of_queries, config.keys, config.queries)
    sums = Matrix.allocate(code, of_values, config.queries, columns.size)
    statistics = Matrix.allocate(code, tile, _RESCALE + 1, config.queries)
    tiles = group.space[0], ix.ceil_div(group.space[1], config.queries)

    with code.each_block(ix.product(tiles)) as block:
        g, down = unravel(block, tiles)
        queries = Span(code, group.space[1], config.queries, down)
        softmax = _Softmax(body, g, queries, scores, statistics)
        window, all_steps = Window(body, key_range(anchor), g), pieces(k.shape[1], config.keys)
        inside = window.keys.inside

        def attend(step: Size) -> None:
            keys = Span(code, k.shape[1], config.keys, step)
            load(body, k, op.operand_type, g, keys, head, k_piece)
            Product(k_piece, q_piece, keys, queries, head).add_to(scores)
            if window.keys.bounds:
                is_cut = window.cuts(queries.start, queries.size, keys.start, keys.size)
                for needed, scored in ((is_cut, anchor), (code.prefix("!", is_cut), inside)):
                    with code.when(needed):
                        softmax.weigh(scored, keys)
            else:
                softmax.weigh(inside, keys)
            if step != 0:
                softmax.rescale(sums, columns)
            load(body, v, op.operand_type, g, columns, keys, v_piece)
            Product(replace(scores, transposed=True), v_piece, queries, columns, keys).add_to(sums)

        def attend_between(start: Size, stop: Size) -> None:
            softmax.start()
            count = ix.maximum(stop - start, 0)
            code.for_each(count, lambda turn: attend(code.clamped(start + turn, all_steps)))

        load(body, q, op.operand_type, g, queries, head, q_piece)
        if window.keys.bounds:
            softmax.clear(sums, columns)  # Only the first piece of keys overwrites them.
            attend_between(*window.steps(queries.start, queries.size, config.keys))
        else:
            attend_between(0, all_steps)
        if window.may_fall_short:
            with code.when(softmax.falls_short(window)):
                attend_between(0, all_steps)
        queries.each(lambda query: softmax.store(sums, query, columns))

    name = kernel_name("attention", *q.shape[:2], *k.shape[1:])
    return Generated(name, body.finish(), ix.product(tiles))


@dataclass(frozen=True)
class _Softmax:
    body: Body
    g: Size
    queries: Span
    scores: Matrix
    statistics: Matrix

    def start(self) -> None:
        width = self.scores.tile.width

        def clear(query: Size) -> None:
            for line, value in ((_ROW_MAX, FIRST_ROW_MAX), (_ROW_SUM, 0)):
                literal = self.body.code.literal(value, dtypes.f32)
                self.statistics.write(line, query, [literal] * width)

        self.queries.each(clear, width)

    def weigh(self, attention: Tensor, keys: Span) -> None:
        """Turn the dot products of these keys into weights, relative to each query's row max."""
        count, width = self.queries.extent, self.scores.tile.width
        if isinstance(count, int) and 0 < count < width:
            # A decoder's few heads take one vector, whose spare elements repeat the last.
            width = 1 << (count - 1).bit_length()
            self._weigh(attention, keys, 0, width, ix.minimum(element_index(width), count - 1))
            return

        def weigh_vector(query: Size, width: int) -> None:
            rows = self.queries.start + query + element_index(width)
            self._weigh(attention, keys, query, width, rows)

        self.queries.each_vector(width, weigh_vector)

    def falls_short(self, window: Window) -> Value:
        """Whether keys outside the window could still count for any of the queries."""
        code = self.body.code

        def note(query: Size, state: list[Value]) -> list[Value]:
            (row_max,) = self.statistics.read(_ROW_MAX, query)
            return [code.infix(state[0], "|", window.falls_short(row_max))]

        return self.queries.fold([code.literal(False, dtypes.boolean)], note)[0]

    def clear(self, sums: Matrix, columns: Span) -> None:
        zeros = [self.body.code.literal(0, dtypes.f32)] * sums.tile.width
        self.queries.each(
            lambda row: columns.each(lambda at: sums.write(row, at, zeros), len(zeros))
        )

    def rescale(self, sums: Matrix, columns: Span) -> None:
        """Adjust the sums of earlier keys to the new row max."""
        code, width = self.body.code, sums.tile.width

        def rescale_row(query: Size) -> None:
            (factor,) = self.statistics.read(_RESCALE, query)

            def rescale_vector(column: Size) -> None:
                rescaled = [code.infix(x, "*", factor) for x in sums.read(query, column, width)]
                sums.write(query, column, rescaled)

            columns.each(rescale_vector, width)

        self.queries.each(rescale_row)

    def store(self, sums: Matrix, query: Size, columns: Span) -> None:
        body, (total,) = self.body, self.statistics.read(_ROW_SUM, query)
        assert body.group.anchor is not None
        normalised = normaliser(body.code, body.group.anchor, total)

        def results(column: Size, width: int) -> list[Value]:
            return list(map(normalised, sums.read(query, column, width)))

        store_row(body, self.g, self.queries.start + query, columns, sums.tile.width, results)

    def _weigh(self, attention: Tensor, keys: Span, query: Size, width: int, rows: Size) -> None:
        body, code, statistics = self.body, self.body.code, self.statistics
        op, extras = attention.op, attention.inputs[3:]
        assert isinstance(op, Attention)

        def score(key: Size, state: list[Value]) -> list[Value]:
            at = self.g, rows, keys.start + key
            arguments = self.scores.read(key, query, width), *(body.values(x, at) for x in extras)
            results = (evaluate(code, op.score, x) for x in zip_elements(*arguments))
            scores = [code.convert(x, dtypes.f32) for x in results]
            self.scores.write(key, query, scores)
            pairs = zip(scores, code.unpack(state[0]), strict=True)
            return [code.pack([code.select(code.infix(x, ">", y), x, y) for x, y in pairs])]

        earlier = statistics.read(_ROW_MAX, query, width)
        row_max = code.unpack(keys.fold([code.pack(earlier)], score)[0])

        def exponentials(values: list[Value]) -> list[Value]:
            # Subtracting first keeps huge mask values from overflowing.
            gaps = (code.infix(x, "-", highest) for x, highest in zip(values, row_max, strict=True))
            return [code.call("math::exp2_approx", code.infix(x, "*", LOG2_E)) for x in gaps]

        def weigh(key: Size, state: list[Value]) -> list[Value]:
            weights = exponentials(self.scores.read(key, query, width))
            self.scores.write(key, query, weights)
            pairs = zip(weights, code.unpack(state[0]), strict=True)
            return [code.pack([code.infix(x, "+", y) for x, y in pairs])]

        factors = exponentials(earlier)
        # Each step sums its own weights, which a long row's total would round away one by one.
        (added,) = keys.fold([code.pack([code.literal(0, dtypes.f32)] * width)], weigh)
        terms = statistics.read(_ROW_SUM, query, width), factors, code.unpack(added)
        totals = [multiply_add(code, *x) for x in zip_elements(*terms)]
        statistics.write(_ROW_MAX, query, row_max)
        statistics.write(_ROW_SUM, query, totals)
        statistics.write(_RESCALE, query, factors)
