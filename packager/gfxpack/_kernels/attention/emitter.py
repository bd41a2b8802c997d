"""The emitter for attention: an online softmax between two products, with no scores in memory.

Both products have the queries as their outer axis. The keys are the first one's inner axis and the
second one's K, so the weights go from one to the other without leaving their registers.
"""

from __future__ import annotations

import math
from functools import cache, partial, reduce
from itertools import chain

from gfxpack._codegen.body import Body, arithmetic
from gfxpack._codegen.elements import zip_elements
from gfxpack._codegen.epilogue import ResultRun, store_runs
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.block_reduce import block_reduce
from gfxpack._codegen.tile.grid import TileGrid, by_partition
from gfxpack._codegen.tile.instruction import INNER, OUTER, instructions_for
from gfxpack._codegen.tile.loaders import FragmentLoader, TileLoader, loader_for
from gfxpack._codegen.tile.main_loop import MainLoop, Registers, TileProduct
from gfxpack._codegen.tile.mma import LONGEST_RUN, WaveMma
from gfxpack._codegen.tile.shared_tile import SharedTile, TransposedTile
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, Mask, axes, inside, unravel
from gfxpack._ir.key_range import KeyRange, direction, key_range
from gfxpack._ir.primitives import Attention, Formula
from gfxpack._kernels.attention import softmax
from gfxpack._kernels.attention.config import AttentionConfig, padded_head
from gfxpack._kernels.attention.exchange import SharedHead
from gfxpack._kernels.attention.partial import STATISTICS, PartialAttention
from gfxpack._kernels.attention.schedules import SCHEDULES
from gfxpack._kernels.attention.window import Window
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._targets import Target

_GROUPS_TOGETHER = 16  # Blocks of so many groups run side by side, and share the cache.


def emit_attention(group: Group, target: Target, config: AttentionConfig) -> Generated:
    assert group.anchor is not None
    q, k, v, *_ = group.anchor.inputs
    code = Thread(config.waves * target.wave_size, target, group.symbols)
    keys = key_range(group.anchor)
    body, grid = Body(code, group), config.grid((*group.space[:2], v.shape[1]))
    with code.each_block(grid.blocks) as number:
        origin = (
            _longest_first(grid, number)
            if _is_causal(keys)
            else grid.origin(by_partition(code, number, grid.blocks))
        )
        block = AttentionBlock(body, keys, config, origin)
        block.run()
        block.store()
    name = kernel_name("attention", *q.shape[:2], *k.shape[1:])
    return Generated(name, body.finish(), grid.blocks, block.qk.instruction.is_matrix)


def _is_causal(keys: KeyRange) -> bool:
    """Whether later queries see more keys."""
    row = axes(keys.inside.shape)[1]
    return {direction(x, row) for x in keys.bounds} - {0} == {1}


def _longest_first(grid: TileGrid, block: Size) -> Index:
    """The last queries of a few groups at a time go first, so that short blocks fill the gaps."""
    together = math.gcd(*ix.terms(grid.space[0]).values(), _GROUPS_TOGETHER)
    order = grid.space[0] // together, grid.down, together, grid.across
    batch, from_last, g, across = unravel(block, order)
    return batch * together + g, (grid.down - 1 - from_last) * grid.rows, across * grid.columns


class AttentionBlock:
    """Each wave has some of the block's queries, and goes through all keys that the block sees."""

    def __init__(self, body: Body, keys: KeyRange, config: AttentionConfig, origin: Index) -> None:
        anchor = body.group.anchor
        assert anchor is not None
        assert isinstance(anchor.op, Attention)
        self.body, self.anchor, self.config = body, anchor, config
        self.code = code = body.code
        instruction = instructions_for(code.target, anchor.op.operand_type)[config.instruction]
        self.g, self.top, self.left = origin
        self.window = Window(body, keys, self.g)
        self.interleaves = SCHEDULES[config.schedule].interleaves
        q, k, v, *_ = anchor.inputs
        self.all_steps = ix.ceil_div(k.shape[1], config.keys)

        head = padded_head(instruction, q.shape[2])
        rows, columns = config.rows, config.columns // config.waves_head
        self.wave_head, share = head // config.waves_head, code.wave % config.waves_head
        self.wave_row = code.wave // config.waves_head * rows
        self.wave_k, self.wave_column = share * self.wave_head, share * columns
        transposes = TransposedTile.suits(instruction, v)
        self.qk = WaveMma(instruction, config.keys, rows, softmax.key_run(instruction))
        run = TransposedTile.RUN if transposes else LONGEST_RUN
        self.pv = WaveMma.for_stores(instruction, columns, rows, run)
        self.lane_key, lane_row = self.qk.lane_results(code.lane)
        self.first_row = self.top + self.wave_row + lane_row

        stages, tile = config.stages, TransposedTile if transposes else SharedTile
        self.k_tile = SharedTile(code, self.qk, INNER, (config.keys, head), stages)
        self.v_tile = tile(code, self.pv, INNER, (config.columns, config.keys), stages)
        loader = loader_for(SCHEDULES[config.schedule], code.target, stages)
        self.loaders = [
            loader(body, k, self.k_tile, lambda step: (self.g, self._loaded_key(step), 0)),
            loader(body, v, self.v_tile, lambda step: (self.g, self.left, self._loaded_key(step))),
        ]
        exchange = code.allocate(config.exchange_bytes) if config.exchange_bytes else 0
        self.head = SharedHead(code, self.qk, config.waves_head, exchange)
        self.first_scored = self.first_row + self.head.shift
        self.q_loader: TileLoader | None = None
        if config.loads_queries_directly(head):
            own = self.g, self.top + self.wave_row, self.wave_k
            read_q = FragmentLoader(body, q, self.qk, OUTER, lambda _: own).reader_of_step(0)
        else:
            q_tile = SharedTile(code, self.qk, OUTER, (config.queries, head))
            self.q_loader = loader(body, q, q_tile, lambda _: (self.g, self.top, 0))
            read_q = q_tile.reader(0, self.wave_row, self.wave_k)
        self.read_q = cache(read_q) if config.hold_queries else read_q
        # The row max and the row sum have a value for each query that the lane scores.
        self.row_max, self.row_sum, self.dots, self.output = (Registers([]) for _ in range(4))

    def run(self) -> None:
        """Attend to the keys in the window. If others count for a query, start again with all."""
        state = self._attend(is_first=True)
        if self.window.may_fall_short:
            falls_short = self._falls_short()
            self.window = Window(self.body, KeyRange.whole(self.anchor), self.g)
            state = self.code.update_when(falls_short, state, partial(self._attend, is_first=False))
            values = iter(state)
            for each in (self.row_max, self.row_sum, self.output):
                each.values = [next(values) for _ in each.values]

    def store(self) -> None:
        code, pv = self.code, self.pv
        pv.settle(code, self.output.values)
        totals = [softmax.across_keys(code, self.qk, "+", [x]) for x in self.row_sum.values]
        own = zip(self.head.own, self.row_max.values, totals, strict=True)
        if self.head.parts > 1:  # The others may still be reading the last weights.
            code.barrier()
        statistics = self.head.gathered({query: pair for query, *pair in own})
        results, runs = pv.results(code, self.output.values), []
        first_column = self.left + self.wave_column + pv.lane_results(code.lane)[0]
        for query, (row_max, total) in statistics.items():
            if isinstance(self.anchor.op, PartialAttention):
                row = self.first_row + query
                runs.append(ResultRun(self.g, row, 0, [row_max, total], (-first_column,)))
            else:
                normalised = softmax.normaliser(code, self.anchor, total)
                results[query] = list(map(normalised, results[query]))
        first_column += STATISTICS if runs else 0
        runs += [
            ResultRun(self.g, self.first_row + row, first_column + column, values)
            for column, row, values in pv.runs(code, pv.from_results(code, results))
        ]
        store_runs(self.body, runs)

    def _attend(self, is_first: bool) -> list[Value]:
        """Run the main loop over the window. Gives the state that it leaves."""
        body, code, config = self.body, self.code, self.config
        steps = self.window.steps(self.top, config.queries, config.keys)
        self.loaders[0].needed = lambda key, _: self._is_needed(key, steps[1])
        self.loaders[1].needed = lambda _, key: self._is_needed(key, steps[1])
        self.row_max.values = [code.literal(softmax.FIRST_ROW_MAX, dtypes.f32)] * len(self.head.own)
        self.row_sum.values = [code.literal(0, dtypes.f32)] * len(self.head.own)
        self.dots.values, self.output.values = self.qk.zeros(code), self.pv.zeros(code)
        read_k = partial(self.k_tile.reader, k=self.wave_k)
        read_v = partial(self.v_tile.reader, row=self.wave_column)
        products = [
            TileProduct(self.qk, self.wave_head, read_k, lambda _: self.read_q, self.dots),
            TileProduct(self.pv, config.keys, read_v, lambda _: self.read_p, self.output),
        ]
        schedule = SCHEDULES[config.schedule].over(*steps)
        state = [self.row_max, self.row_sum, self.output]
        computations = {"load_masks": self._load_masks, "softmax": self._softmax}
        loop = MainLoop(body, schedule, config.stages, self.loaders, products, state, computations)
        q_stores = self.q_loader.start(0, 0) if self.q_loader and is_first else []
        read_queries = partial(self.qk.read_outer, self.read_q, self.wave_head)

        def meanwhile() -> None:
            if steps == (0, 1):  # The only step's masks then arrive together with its tiles.
                self._load_masks(0)
            if self.q_loader:
                body.write(q_stores)
            else:
                read_queries()

        loop.fill(meanwhile)
        if self.q_loader and config.hold_queries and is_first:
            loop.wait_for_first_tiles()
            read_queries()
        loop.run()
        if softmax.plain_scale(self.window.keys.inside):
            self.row_max.values = [code.infix(x, "*", math.log(2)) for x in self.row_max.values]
        return [x for each in state for x in each.values]

    def _falls_short(self) -> Value:
        """Whether keys outside the window count for any query of the block."""
        code, never, flags = self.code, self.code.literal(False, dtypes.boolean), []
        for query, row_max in zip(self.head.own, self.row_max.values, strict=True):
            is_real = code.holds(inside(self.first_scored + query, self.anchor.shape[1]))
            flags.append(code.all_of([self.window.falls_short(row_max), is_real]) or never)
        word = code.convert(reduce(self._either, flags), dtypes.u32)
        return code.infix(block_reduce(code, self._either, word, self.k_tile.start), "!=", 0)

    def _either(self, x: Value, y: Value) -> Value:
        return self.code.infix(x, "|", y)

    def _first_key(self, step: Size) -> Size:
        """The clamp changes no step of a window. It only gives index arithmetic a bound."""
        if self.window.keys.bounds:
            step = self.code.clamped(step, ix.maximum(self.all_steps, 1))
        return step * self.config.keys

    def _loaded_key(self, step: Size) -> Size:
        """An interleaved loop also loads for steps past its last, which must not be clamped."""
        return step * self.config.keys if self.interleaves else self._first_key(step)

    def _is_needed(self, key: Size, stop: Size) -> Mask:
        """Nothing is loaded from step `stop` on, and in decoding nothing outside the window."""
        is_decoding = ix.high(self.anchor.shape[1]) <= self.config.queries
        overruns = self.interleaves and self.window.keys.bounds
        seen = self.window.is_seen(key) if is_decoding else ()
        return (*seen, stop - 1 - key // self.config.keys) if overruns else seen

    def _load_masks(self, step: Size) -> None:
        first = self.g, self.first_scored, self._first_key(step) + self.lane_key
        attention = self.window.keys.inside
        self.masks = softmax.load_masks(self.body, attention, self.qk, self.head.own, first)

    def _scores(self, step: Size, formula: Formula | int) -> softmax.Rows:
        """Keys outside the window, or past the end, get minus infinity."""
        code, qk, first_key = self.code, self.qk, self._first_key(step)
        dots = self.head.sums(qk.results(code, self.dots.values))
        places, scores, nothing = [], [], code.literal(-math.inf, dtypes.f32)
        for query in dots:
            for register, arguments in enumerate(zip_elements(dots[query], *self.masks[query])):
                key = first_key + self.lane_key + qk.inner_position(register)
                places.append((self.first_scored + query, key))
                scores.append(code.convert(softmax.evaluate(code, formula, arguments), dtypes.f32))

        def masked() -> list[Value]:
            results = []
            for (row, key), score in zip(places, scores, strict=True):
                mask = inside(key, self.anchor.inputs[1].shape[1])
                seen = code.holds(mask + self.window.mask(row, key))
                results.append(score if seen is None else code.select(seen, score, nothing))
            return results

        # Unless the loop is interleaved, a ragged last step is emitted apart and needs no branch.
        is_ragged = ix.split(self.anchor.inputs[1].shape[1], self.config.keys)[1] != 0
        if self.window.keys.bounds or (is_ragged and self.interleaves):
            top, config = self.top + self.wave_row, self.config
            is_cut = self.window.cuts(top, config.rows, first_key, config.keys)
            values = iter(code.update_when(is_cut, scores, masked))
        else:
            values = iter(masked())
        return {query: [next(values) for _ in row] for query, row in dots.items()}

    def _softmax(self, step: Size) -> None:
        """Turn this step's dot products into weights, and rescale what earlier steps gave."""
        code, qk, attention = self.code, self.qk, self.window.keys.inside
        assert isinstance(attention.op, Attention)
        scale = softmax.plain_scale(attention)
        # A plain scale joins the exponential instead.
        scores = self._scores(step, 0 if scale else attention.op.score)
        lazy = ix.high(self.all_steps) >= softmax.least_lazy_steps(code.target)
        row_max, row_sum, own, risen = self.row_max.values, self.row_sum.values, {}, []
        for n, query in enumerate(scores):
            old_max = row_max[n]
            row_max[n], rescale, weights = softmax.exponentials(
                code, qk, scores[query], scale, old_max, lazy
            )
            added = softmax.total(code, weights)
            row_sum[n] = arithmetic.multiply_add(code, row_sum[n], rescale, added)
            own[query] = [*softmax.as_words(code, qk, weights), rescale]
            risen.append(code.infix(row_max[n], "!=", old_max))
        words, output = self.head.gathered(own), self.pv.results(code, self.output.values)
        rescales = {query: row.pop() for query, row in words.items()}
        if self.head.parts > 1:
            risen = [code.infix(x, "!=", 1) for x in rescales.values()]
        self.read_p = softmax.as_operand(code, qk.instruction, words)
        output = {q: [code.infix(x, "*", rescales[q]) for x in row] for q, row in output.items()}
        rescaled = self.pv.from_results(code, output)
        if lazy:
            # Compilers would put this work off until after the branch, which takes more registers.
            for x in chain(row_sum, *words.values()):
                code.effect("settle", x)
            code.effect("send_loads")
            has_risen = reduce(self._either, risen)
            rescaled = code.update_when(has_risen, self.output.values, rescaled.copy)
        self.dots.values, self.output.values = qk.zeros(code), rescaled
