"""Loaders bring an operand from global memory into LDS or registers, through its load function."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gfxpack._codegen.body import Body, PendingStore
from gfxpack._codegen.body.packed import pack_as
from gfxpack._codegen.elements import element_index, for_all_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.operands import is_contiguous, runs_along_rows
from gfxpack._codegen.tile.mma import Reader, WaveMma
from gfxpack._codegen.tile.schedule import Route, Schedule
from gfxpack._codegen.tile.shared_tile import SharedTile
from gfxpack._codegen.units import VECTOR_BYTES
from gfxpack._ir import dtypes
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Mask, inside, simplify_mask, unravel
from gfxpack._ir.primitives import Input
from gfxpack._ir.tensor import Tensor
from gfxpack._targets import Target

Origin = Callable[[Size], tuple[Size, Size, Size]]
"""Where in the `[G, rows, K]` operand the tile of a given step starts."""


@dataclass(frozen=True)
class Piece:
    """What one thread moves at a time: `height` rows by `width` along k."""

    row: Size
    k: Size
    mine: Mask
    """Fails for the threads that are left over when the tile has run out of pieces."""


@dataclass(frozen=True)
class Transfer:
    """One vector's way to LDS. None of it is in the code until `start` is called."""

    start: Callable[[], None]
    store: PendingStore | None = None
    """What must still be written, if it goes through registers."""


class TileLoader:
    """Loads through registers. Past the operand's K a tile is zero; past its rows, undefined."""

    def __init__(self, body: Body, operand: Tensor, tile: SharedTile, origin: Origin) -> None:
        self.body, self.code, self.operand = body, body.code, operand
        self.tile, self.origin = tile, origin
        self.needed: Callable[[Size, Size], Mask] = lambda *_: ()
        """Given a row and a k, where to load. Elsewhere the tile is zero."""
        vector = VECTOR_BYTES // tile.dtype.itemsize
        self.height, self.width, self.rows_first = 1, vector, False
        if tile.is_transposed:
            self.height, self.width, self.rows_first = vector, 1, True
        elif runs_along_rows(operand, vector):
            # Neighbours in memory are in different rows, so threads must go along those.
            self.rows_first = True
            if is_contiguous(operand, 1, vector) and tile.rows % vector == 0:
                per_thread = tile.rows * tile.k // (self.code.threads * vector)
                self.height = vector
                self.width = min(vector, 1 << max(per_thread.bit_length() - 1, 1))
            together = tile.line // (self.width * tile.dtype.itemsize)
            lane_bits = range(min(together, self.code.wave_size).bit_length() - 1)
            tile.separate([self._place(1 << bit) for bit in lane_bits])

    def transfers(self, step: Size, stage: Size) -> list[Transfer]:
        """The tile is complete once all have started, arrived and been written."""
        return [self._transfer(store) for store in self._stores(step, stage)]

    def start(self, step: Size, stage: Size) -> list[PendingStore]:
        """Start all of a tile's transfers. Gives what must still be written."""
        transfers = self.transfers(step, stage)
        for transfer in transfers:
            transfer.start()
        return [x.store for x in transfers if x.store]

    def commit(self) -> None:
        """Close the group of a step's copies. One call covers those of all loaders."""

    def wait(self, steps_in_flight: int) -> None:
        """Wait for all copies that do not go through registers, but for the latest steps'."""

    def _transfer(self, store: PendingStore) -> Transfer:
        return Transfer(partial(self.code.start_loads, [store.value]), store)

    def _copying(self, store: PendingStore, function: str, *operands: Value) -> Transfer:
        """A call that takes the place of the store and of its load."""

        def copy() -> None:
            with self.code.when(store.condition):
                self.code.effect(function, *operands)

        return Transfer(copy)

    def _stores(self, step: Size, stage: Size) -> list[PendingStore]:
        code, pending = self.code, []
        for piece in self._pieces():
            for row, elements in enumerate(self._load(step, piece)):
                vector = pack_as(code, elements, self.tile.dtype)
                address = self.tile.address(stage, piece.row + row, piece.k)
                pending.append(PendingStore(code.holds(piece.mine), address, vector))
        return pending

    def _pieces(self) -> Iterator[Piece]:
        code, count = self.code, self.tile.rows // self.height * (self.tile.k // self.width)
        for first in range(0, count, code.threads):
            row, k = self._place(code.clamped(code.id + first, count))
            yield Piece(row, k, simplify_mask([count - 1 - code.id - first]))

    def _place(self, piece: Size) -> tuple[Size, Size]:
        down, across = self.tile.rows // self.height, self.tile.k // self.width
        if self.tile.is_transposed:
            k, row = self._slab_by_slab(piece, across, down)
        elif self.rows_first:
            row, k = piece % down, piece // down
        else:
            row, k = self._slab_by_slab(piece, down, across)
        return row * self.height, k * self.width

    def _slab_by_slab(self, piece: Size, lines: int, length: int) -> tuple[Size, Size]:
        """A piece's line and its place there, among lines that are contiguous in memory.

        A thread that stays on its lines from slab to slab keeps their addresses and masks.
        """
        in_slab = self.tile.slab // (self.height * self.width)
        if not self.code.target.async_copy or lines * in_slab % self.code.threads:
            return piece // length, piece % length
        slab, line, place = unravel(piece, (length // in_slab, lines, in_slab))
        return line, slab * in_slab + place

    def _load(self, step: Size, piece: Piece) -> list[list[Value]]:
        """The piece's elements, row by row. For a transposed tile, its one column."""
        group, first_row, first_k = self.origin(step)
        _, rows, total_k = self.operand.shape

        def elements(row: Size, k: Size, count: int, guard: Mask = ()) -> list[Value]:
            mask = simplify_mask(inside(row, rows) + inside(k, total_k) + self.needed(row, k))
            values = self.body.masked(self.operand, (group, row, k), mask, 0, guard)
            return for_all_elements(values, count)

        row, k = first_row + piece.row, first_k + piece.k
        if self.height == 1:
            # Rows past the edge load nothing. Otherwise all blocks would queue for the last row.
            # A plain copy is not clamped too: clang should see that its rows are evenly spaced.
            is_copy = self.code.target.async_copy and isinstance(self.operand.base.op, Input)
            at = row if is_copy else self.code.clamped(row, rows), k + element_index(self.width)
            return [elements(*at, self.width, inside(row, rows))]
        columns = (
            elements(row + element_index(self.height), k + n, self.height)
            for n in range(self.width)
        )
        if self.tile.is_transposed:
            return list(columns)
        return [list(each) for each in zip(*columns, strict=True)]


class AsyncLoader(TileLoader):
    """Copies straight to LDS. Vectors that are converted or transposed still take registers."""

    def commit(self) -> None:
        self.code.effect("commit_copies")

    def wait(self, steps_in_flight: int) -> None:
        self.code.effect(f"wait_copies<{steps_in_flight}>")

    def _transfer(self, store: PendingStore) -> Transfer:
        code, load = self.code, store.value
        if not _is_load(load, VECTOR_BYTES):
            return super()._transfer(store)
        if load.operator == "load":
            source, valid = load.operands[0], code.literal(True, dtypes.boolean)
        else:
            valid, *parts = load.operands  # With nothing to copy, the address is not used.
            source = code.value("address", None, *parts)
        return self._copying(store, "copy_async16", store.address, source, valid)


class DirectLoader(TileLoader):
    """AMD's direct-to-LDS loads. Pieces that are converted or transposed still take registers.

    A wave's pieces land side by side, so the swizzle decides what each lane loads.
    """

    def __init__(self, body: Body, operand: Tensor, tile: SharedTile, origin: Origin) -> None:
        super().__init__(body, operand, tile, origin)
        self.size = self.code.target.direct_to_lds_bytes
        self.height, self.width = 1, self.size // tile.dtype.itemsize
        self.count = tile.rows * tile.k // self.width

    def transfers(self, step: Size, stage: Size) -> list[Transfer]:
        code, tile = self.code, self.tile
        own = tile.start + stage * tile.stage_bytes + code.wave * code.wave_size * self.size
        return [
            self._direct(store, code.address(code.lds, own + n * code.threads * self.size))
            for n, store in enumerate(self._stores(step, stage))
        ]

    def wait(self, steps_in_flight: int) -> None:
        self.code.effect("direct::wait")

    def _pieces(self) -> Iterator[Piece]:
        for first in range(0, self.count, self.code.threads):
            row, k = self.tile.place_of(self.code.id, first, self.size)
            yield Piece(row, k, simplify_mask([self.count - 1 - self.code.id - first]))

    def _direct(self, store: PendingStore, place: Value) -> Transfer:
        code, load = self.code, store.value
        if not _is_load(load, self.size):
            return self._transfer(store)
        if load.operator == "load_if":
            return self._copying(store, "direct::copy", place, *load.operands)
        (address,), always = load.operands, code.literal(True, dtypes.boolean)
        if len(address.operands) != 2 or address.operands[1].dtype != dtypes.u32:
            return self._transfer(store)  # A buffer cannot reach it.
        constant = code.literal(int(address.detail or 0), dtypes.u32)
        return self._copying(store, "direct::copy", place, always, *address.operands, constant)


@dataclass(frozen=True, eq=False)
class FragmentLoader:
    """Loads a wave's share of an operand as the matrix instruction wants it, with no use of LDS."""

    body: Body
    operand: Tensor
    mma: WaveMma
    axis: str
    origin: Origin
    """Where the wave's share starts."""

    def chunks(self, step: Size, index: int) -> list[Value]:
        """A lane's vector for each of its rows in one slice. They are loaded when first needed."""
        k = index * self.mma.instruction.slice_k
        return [self._chunk(step, row, k) for row in self._rows()]

    def reader(self, chunks: list[Value]) -> Reader:
        """Reads the slice whose `chunks` these are."""
        by_row = dict(zip(self._rows(), map(self.body.code.unpack, chunks), strict=True))
        return lambda rows, _: [by_row[row] for row in rows]

    def reader_of_step(self, step: Size) -> Reader:
        """Loads any slice of a step as it is read."""
        code = self.body.code

        def read(rows: tuple[int, ...], k: int) -> list[list[Value]]:
            chunks = [self._chunk(step, row, k) for row in rows]
            code.place(*chunks)
            return list(map(code.unpack, chunks))

        return read

    def _rows(self) -> list[int]:
        return [row for rows in self.mma.operand_rows(self.axis) for row in rows]

    def _chunk(self, step: Size, row: int, k: int) -> Value:
        code, instruction = self.body.code, self.mma.instruction
        _, rows, total_k = self.operand.shape
        group, first_row, first_k = self.origin(step)
        lane_row, lane_k = self.mma.lane_operand(self.axis, code.lane)
        run, runs = instruction.k_run, instruction.chunk // instruction.k_run
        own_row, elements = code.clamped(first_row + lane_row + row, rows), []
        for number in range(runs):
            at = first_k + k + (lane_k + number * instruction.slice_k) // runs + element_index(run)
            mask = simplify_mask(inside(at, total_k))
            values = self.body.masked(self.operand, (group, own_row, at), mask, 0)
            elements += for_all_elements(values, run)
        return pack_as(code, elements, instruction.operand_type)


def _is_load(x: Value, size: int) -> bool:
    return x.operator in ("load", "load_if") and x.width * x.type.itemsize == size


def loader_for(schedule: Schedule, target: Target, stages: int) -> type[TileLoader]:
    """For the operands that go through LDS."""
    if Route.DIRECT_TO_LDS in schedule.routes:
        return DirectLoader
    return AsyncLoader if schedule.copies_asynchronously(target, stages) else TileLoader
