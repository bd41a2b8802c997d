"""The emitter for Winograd convolutions, on every GPU.

A lane has two sets of sums, and the steps add to them in turn. They first take `m0` and `m1` of all
the channels, then become their sum and their difference, and then take `m2` and `m3`. So Winograd
needs no more sums than results. A step's input tile serves all three rows of taps, and so do the
fragments that a wave reads from it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from gfxpack._codegen.body import Body
from gfxpack._codegen.body.arithmetic import cast
from gfxpack._codegen.elements import element_index, for_all_elements
from gfxpack._codegen.epilogue import ResultRun, prefetch_operands, store_runs
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.grid import by_partition
from gfxpack._codegen.tile.instruction import INNER, OUTER, instructions_for
from gfxpack._codegen.tile.loaders import Piece, TileLoader, loader_for
from gfxpack._codegen.tile.main_loop import MainLoop, Registers, TileProduct
from gfxpack._codegen.tile.mma import Reader, WaveMma
from gfxpack._codegen.tile.shared_tile import SharedTile
from gfxpack._fusion import Group
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, inside, ravel, unravel, within
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.interface import Generated, kernel_name
from gfxpack._kernels.winograd.config import HOLD_TRANSFORM, SCHEDULE, WinogradConfig
from gfxpack._kernels.winograd.transform import (
    COMPONENTS,
    INPUT_SCALE,
    RESULT_SCALE,
    TAPS,
    WinogradConvolution,
    input_columns,
)
from gfxpack._targets import Target


def emit_winograd(group: Group, target: Target, config: WinogradConfig) -> Generated:
    assert group.anchor is not None
    code = Thread(config.waves * target.wave_size, target, group.symbols)
    body = Body(code, group)
    kernel = _Convolution(body, group.anchor, config)
    blocks = ix.product(kernel.grid)
    with code.each_block(blocks) as number:
        kernel.emit(unravel(by_partition(code, number, blocks), kernel.grid))
    name = kernel_name("winograd", *group.space, TAPS * TAPS * kernel.channels)
    return Generated(name, body.finish(), blocks, kernel.instruction.is_matrix)


class _Convolution:
    """A column is a pair of pixels wide. The columns of all the batch's images lie side by side."""

    def __init__(self, body: Body, anchor: Tensor, config: WinogradConfig) -> None:
        assert isinstance(anchor.op, WinogradConvolution)
        self.body, self.config = body, config
        self.code = code = body.code
        self.instruction = instructions_for(code.target, anchor.op.operand_type)[config.instruction]
        self.image, self.filters = anchor.inputs
        groups, self.batch, height, width, self.channels = self.image.shape
        self.height, self.width = height - (TAPS - 1), width - (TAPS - 1)
        self.pairs = ix.ceil_div(self.width, 2)
        self.steps = ix.ceil_div(ix.high(self.channels), config.k)
        """The steps that each component takes."""
        self.strip = self.instruction.shape[1]
        self.columns = config.waves_x * self.strip
        self.grid = (
            groups,
            ix.ceil_div(self.batch * self.pairs, self.columns),
            ix.ceil_div(self.height, config.rows),
            ix.ceil_div(anchor.shape[2], config.n),
        )

        self.wave_rows, n = config.rows // config.waves_y, config.n // config.waves_n
        self.mma = WaveMma.for_stores(self.instruction, n, self.wave_rows * self.strip)
        across, down, deep = unravel(code.wave, (config.waves_x, config.waves_y, config.waves_n))
        self.wave_x, self.wave_y, self.wave_n = across * self.strip, down * self.wave_rows, deep * n
        tile_rows = config.tile_rows(self.instruction, code.wave_size)
        self.input_tile, self.filter_tile = (
            SharedTile(code, self.mma, axis, (side, config.k), config.stages)
            for axis, side in zip((OUTER, INNER), tile_rows, strict=True)
        )
        self.stores_pairs = _stores_pairs(body.group)
        self._input_fragments: dict[tuple[int, ...], Sequence[Sequence[Value]]] = {}

    def emit(self, tile: Index) -> None:
        body, code, config = self.body, self.code, self.config
        origin = tile[0], tile[1] * self.columns, tile[2] * config.rows, tile[3] * config.n
        schedule = SCHEDULE.over(0, COMPONENTS * self.steps)

        def filter_origin(step: Size) -> tuple[Size, Size, Size]:
            component, k = self.component_and_k(step)
            return ravel((tile[0], component, tile[3]), self._filter_grid), 0, k

        loader = loader_for(schedule, code.target, config.stages)
        loaders = [
            loader(body, self._filter_tiles(), self.filter_tile, filter_origin),
            _InputLoader(self, origin),
        ]
        zeros = self.mma.zeros(code)
        sums = Registers(zeros)
        product = TileProduct(
            self.mma, TAPS * config.k, self._filter_reader, self._input_reader, sums
        )
        # Without this, NVIDIA's assembler waits for the pixels before the step's products.
        hold = {HOLD_TRANSFORM.name: lambda _: code.effect("send_loads")}
        loop = _OpenLoop(body, schedule, config.stages, loaders, [product], [sums], hold)

        def two_steps(half: Size, number: Size, both: list[Value]) -> list[Value]:
            updated = []
            for side, own in enumerate(_halves(both)):
                sums.values = own
                loop.step(2 * (half * self.steps + number) + side)
                updated += sums.values
            return updated

        def two_components(half: Size, both: list[Value]) -> list[Value]:
            both = code.repeat(self.steps, both, partial(two_steps, half))
            is_first = code.infix(code.lower(half), "==", 0)
            return code.update_when(is_first, both, partial(_sum_and_difference, code, both))

        loop.fill(meanwhile=lambda: prefetch_operands(body, self._results(origin, zeros * 2)))
        both = code.repeat(2, zeros * 2, two_components)
        loop.finish()
        self.mma.settle(code, both)
        store_runs(body, self._results(origin, both))

    def component_and_k(self, step: Size) -> tuple[Size, Size]:
        """Steps past the end start again. Their tiles are loaded, and never multiplied."""
        half, number = unravel(step // 2 % (2 * self.steps), (2, self.steps))
        return 2 * half + step % 2, number * self.config.k

    @property
    def _filter_grid(self) -> tuple[Size, ...]:
        return self.grid[0], COMPONENTS, self.grid[3]

    def _filter_tiles(self) -> Tensor:
        """For each group, component and block of filters: the rows of taps one after another."""
        n, run = self.config.n, self.filters.shape[-1]

        def index(at: Index) -> Index:
            g, component, tile = unravel(at[0], self._filter_grid)
            return g, component, at[2] // run, at[1] // n, tile * n + at[1] % n, at[2] % run

        shape = ix.product(self._filter_grid), TAPS * n, self.channels
        return ops.reindex(self.filters, shape, index, fill=0)

    def _tap_and_k(self, k: int) -> tuple[int, int]:
        """A step's slices take the rows of taps in turn, and then the next channels."""
        channels, tap = divmod(k // self.instruction.slice_k, TAPS)
        return tap, channels * self.instruction.slice_k

    def _filter_reader(self, stage: Size) -> Reader:
        read_tile = self.filter_tile.reader(stage, self.wave_n)

        def read(rows: tuple[int, ...], k: int) -> Sequence[Sequence[Value]]:
            tap, k = self._tap_and_k(k)
            return read_tile(tuple(tap * self.config.n + row for row in rows), k)

        return read

    def _input_reader(self, stage: Size) -> Reader:
        """Each further row of taps needs just one more row of the image."""
        read_tile = self.input_tile.reader(stage, self.wave_y * self.columns + self.wave_x)

        def read(rows: tuple[int, ...], k: int) -> Sequence[Sequence[Value]]:
            tap, k = self._tap_and_k(k)
            y = rows[0] // self.strip
            rows = tuple((y + tap) * self.columns + row % self.strip for row in rows)
            if tap == 0 or y == self.wave_rows - 1:
                self._input_fragments[rows] = read_tile(rows, k)
            return self._input_fragments[rows]

        return read

    def place(self, column: Size) -> tuple[Size, Size]:
        """The image and the first x of a column. Those past the last one repeat it."""
        image, pair = unravel(
            self.code.clamped(column, self.batch * self.pairs), (self.batch, self.pairs)
        )
        return image, 2 * pair

    def _results(self, origin: Index, both: list[Value]) -> list[ResultRun]:
        code, (g, first_column, top, first_n) = self.code, origin
        lane_n, lane_row = self.mma.lane_results(code.lane)
        results = []
        for pair in zip(*(self.mma.runs(code, x) for x in _halves(both)), strict=True):
            n, row, _ = pair[0]
            sides = [[code.infix(x, "*", RESULT_SCALE) for x in sums] for _, _, sums in pair]
            column = first_column + self.wave_x + lane_row + row % self.strip
            (image, left), y = self.place(column), top + self.wave_y + row // self.strip
            start = (image * self.height + code.clamped(y, self.height)) * self.width
            mine = inside(column, self.batch * self.pairs) + inside(y, self.height)
            first = first_n + self.wave_n + lane_n + n
            if self.stores_pairs:
                results += [
                    ResultRun(g, start + left, first + number, values, mine, goes_down=True)
                    for number, values in enumerate(zip(*sides, strict=True))
                ]
            else:
                for x, values in zip((left, left + 1), sides, strict=True):
                    at = start + code.clamped(x, self.width)
                    results.append(ResultRun(g, at, first, values, mine + inside(x, self.width)))
        return results


def _stores_pairs(group: Group) -> bool:
    """Whether a pair's results are stored as one vector, as suits a result with channels first."""
    assert group.anchor is not None
    strides = (store.destination.strides() for store in group.stores)
    is_even = group.anchor.inputs[0].shape[3] % 2 == 0
    return is_even and not group.paired and all(0 < row < column for _, row, column in strides)


class _OpenLoop(MainLoop):
    """A main loop whose steps the kernel arranges. The last ones load tiles from past the end."""

    def step(self, turn: Size) -> None:
        for phase in self._step.phases:
            self._emit(phase, turn)

    def finish(self) -> None:
        self._wait_for_copies(0)


def _halves(both: list[Value]) -> tuple[list[Value], list[Value]]:
    return both[: len(both) // 2], both[len(both) // 2 :]


def _sum_and_difference(code: Thread, both: list[Value]) -> list[Value]:
    pairs = [list(zip(*map(code.unpack, x), strict=True)) for x in zip(*_halves(both), strict=True)]
    return [code.pack([code.infix(a, sign, b) for a, b in x]) for sign in "+-" for x in pairs]


class _InputLoader(TileLoader):
    """Loads two pixels for each row of the tile, and writes half their sum or their difference."""

    def __init__(self, kernel: _Convolution, origin: Index) -> None:
        g, self.first_column, self.top, _ = origin
        self.kernel = kernel
        rows = kernel.image.reshape(
            (kernel.image.shape[0], ix.product(kernel.image.shape[1:-1]), kernel.channels)
        )
        super().__init__(
            kernel.body,
            rows,
            kernel.input_tile,
            lambda step: (g, *kernel.component_and_k(step)),
        )

    def _load(self, step: Size, piece: Piece) -> list[list[Value]]:
        code, kernel, dtype = self.code, self.kernel, self.tile.dtype
        g, component, first_k = self.origin(step)
        y, column = piece.row // kernel.columns, piece.row % kernel.columns
        image, left = kernel.place(self.first_column + column)
        k = first_k + piece.k + element_index(self.width)

        def pixel(offset: Size) -> list[Value]:
            offset = code.bind(code.lower(offset, dtypes.u32), TAPS + 1, uniform=True)
            at = g, image, self.top + y, left + offset, k
            mask = within(at, kernel.image.shape)
            values = self.body.masked(
                kernel.image, at, mask, 0, inside(y, kernel.config.rows + TAPS - 1)
            )
            return [cast(code, x, dtype) for x in for_all_elements(values, self.width)]

        is_sum = code.infix(code.lower(component, dtypes.u32), "==", 0)
        first, second = map(pixel, input_columns(component))
        return [_half_sum(code, first, second, is_sum)]


def _half_sum(code: Thread, a: list[Value], b: list[Value], is_sum: Value) -> list[Value]:
    """`(a + b) / 2` or `(a - b) / 2`, rounded once. fp16 goes two elements at a time."""
    dtype, width = (dtypes.f16, 2) if a[0].type == dtypes.f16 else (dtypes.f32, 1)
    half, minus_half = (code.literal(x, dtype, width) for x in (INPUT_SCALE, -INPUT_SCALE))
    factor, results = code.select(is_sum, half, minus_half), []
    for n in range(0, len(a), width):
        x, y = (code.pack([code.convert(v, dtype) for v in z[n : n + width]]) for z in (a, b))
        halved = code.value("infix", dtype, x, half, detail="*", width=width)
        total = code.value("call", dtype, y, factor, halved, detail="math::fma", width=width)
        results += code.unpack(total)
    return results
