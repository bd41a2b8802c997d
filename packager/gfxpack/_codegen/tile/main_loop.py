"""Emits the main loop of a matrix kernel by following its schedule."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias, assert_never

from gfxpack._codegen.body import Body, PendingStore
from gfxpack._codegen.ir import Value
from gfxpack._codegen.tile.interleaver import Emit, Interleaver
from gfxpack._codegen.tile.loaders import FragmentLoader, TileLoader, Transfer
from gfxpack._codegen.tile.mma import Reader, WaveMma
from gfxpack._codegen.tile.schedule import (
    Barrier,
    Compute,
    Fence,
    LoadTiles,
    MoveTiles,
    MultiplySlice,
    Phase,
    Priority,
    ReadSlice,
    Schedule,
    WaitForCopies,
    WriteTiles,
)
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size

READ_AHEAD_REGISTERS = 64
"""How many registers the compiler may fill with operands before it multiplies them."""

MOST_DRAINING_SUMS = 96
"""With more accumulators in a lane, a barrier in each of the last steps makes a kernel spill."""

Source: TypeAlias = Callable[[Size], Reader] | FragmentLoader
"""An operand in LDS, as a function from a stage to its reader, or one that skips LDS."""


@dataclass
class Registers:
    """Values of a lane that phases replace as the loop is emitted."""

    values: list[Value]


@dataclass(frozen=True)
class TileProduct:
    """What a wave multiplies in each step."""

    mma: WaveMma
    k: int
    inner: Source
    outer: Source
    accumulators: Registers

    @property
    def fragment_loaders(self) -> list[FragmentLoader]:
        return [x for x in (self.outer, self.inner) if isinstance(x, FragmentLoader)]


@dataclass
class MainLoop:
    """Call `fill`, which loads the first tiles, and then `run`."""

    body: Body
    schedule: Schedule
    stages: int
    loaders: Sequence[TileLoader]
    products: Sequence[TileProduct]
    state: Sequence[Registers]
    """What each step hands to the next."""
    computations: Mapping[str, Callable[[Size], None]] = field(default_factory=dict)
    """The work of each `Compute` phase, given the number of the step."""

    def __post_init__(self) -> None:
        self.code = self.body.code
        slices = tuple(x.k // x.mma.instruction.slice_k for x in self.products)
        self._step = self.schedule.unrolled(slices, self.stages)
        assert self._step.is_race_free, f"the schedule has a race with {self.stages} stages"
        self._count = ix.maximum(self.schedule.stop - self.schedule.start, 0)
        self._ahead = min(self._step.tiles_ahead, max(ix.high(self._count), 1))
        self._loaded: list[PendingStore] = []
        self._staged = Registers([])  # What `MoveTiles` writes in the next step.
        self._prefetched: dict[tuple[FragmentLoader, int], Registers] = {}
        self._interleaver = Interleaver(self.code, slices[0])
        self._fragments: dict[tuple[int, int], list[Value]] = {}
        # In the first step, the slices of the "previous step" are zeros.
        self._carried = {
            phase: Registers(self.products[phase.product].mma.zero_fragments(self.code))
            for phase in self._step.carried
        }

    def fill(self, meanwhile: Callable[[], None]) -> None:
        """`meanwhile` may start other loads, which then share the wait for the first tiles."""
        first = [store for turn in range(self._ahead) for store in self._load(turn)]
        for load in self._first_loads_to_registers():
            self.code.keep_order()  # In another order than the loop's, each step would wait longer.
            self.code.place(load)
        meanwhile()
        self.body.write(first)

    def wait_for_first_tiles(self) -> None:
        """Lets the kernel read LDS before `run`, including all it sent there before `fill`."""
        self._wait_for_copies(self._ahead - 1)
        self.code.barrier()

    def run(self) -> None:
        if self.schedule.interleaves:
            self._repeat(0, self._count, self._step.phases)
            self._wait_for_copies(0)
        else:
            self._run_with_last_steps_apart()
        for phase, fragments in self._carried.items():
            self._multiply(phase.product, fragments.values)

    def _first_loads_to_registers(self) -> list[Value]:
        """Sets the registers that each step loads for the next, and gives their first loads."""
        if MoveTiles() in self._step.phases:
            transfers = self._transfers(self._ahead, self._ahead)
            self._staged.values = [x.store.value for x in transfers if x.store]
        for number, product in enumerate(self.products):
            carried = sum(x.product == number for x in self._carried)
            for index in range(self._step.slices[number] - carried):
                for loader in product.fragment_loaders:
                    chunks = loader.chunks(self.schedule.start, index)
                    self._prefetched[loader, index] = Registers(chunks)
        loaded = self._staged, *self._prefetched.values()
        return self.code.loads_behind(x for each in loaded for x in each.values)

    def _run_with_last_steps_apart(self) -> None:
        steady = ix.maximum(self._count - self._ahead, 0)
        self._hold_back(wave_group=1)
        self._repeat(0, steady, self._step.phases)
        self._hold_back(wave_group=0)

        # The last tiles are all on their way by now, so their steps have nothing to move.
        work = [x for x in self._step.phases if isinstance(x, ReadSlice | MultiplySlice | Compute)]
        last = ix.minimum(self._count, self._ahead)
        if self._awaits_each_tile:
            self._repeat(steady, last, [WaitForCopies(is_draining=True), Barrier(), *work])
            self._wait_for_copies(0)  # A shorter loop than its bound has loaded more tiles.
        else:
            self._wait_for_copies(0)
            self.code.barrier()
            self._repeat(steady, last, work)

    @property
    def _awaits_each_tile(self) -> bool:
        """Whether the last steps wait for one tile each, and so start while others still arrive."""
        sums = sum(x.width for each in self.products for x in each.accumulators.values)
        return self._ahead > 1 and self.code.target.async_copy and sums <= MOST_DRAINING_SUMS

    def _repeat(self, first: Size, count: Size, phases: Sequence[Phase]) -> None:
        loaded = self._staged, *self._prefetched.values()
        registers = [*self.state, *self._carried.values(), *loaded]
        emit = self._interleave if self.schedule.interleaves else self._emit

        def flattened() -> list[Value]:
            return [x for each in registers for x in each.values]

        def assign(flat: Sequence[Value]) -> None:
            values = iter(flat)
            for each in registers:
                each.values = [next(values) for _ in each.values]

        def step(number: Size, flat: list[Value]) -> list[Value]:
            assign(flat)
            self._fragments = {(x.product, x.index): y.values for x, y in self._carried.items()}
            for phase in phases:
                emit(phase, first + number)
            self._interleaver.finish()
            for x, carried in self._carried.items():
                last = self._step.slices[x.product] + x.index
                carried.values = self._fragments[x.product, last]
            return flattened()

        assign(self.code.repeat(count, flattened(), step))

    def _emit(self, phase: Phase, turn: Size) -> None:
        """`turn` counts steps from the schedule's `start`."""
        code = self.code
        match phase:
            case LoadTiles():
                self._loaded = self._load(turn + self._ahead)
                if self._loaded:
                    code.effect("send_loads")
            case WriteTiles():
                self.body.write(self._loaded)
            case MoveTiles():
                for move in self._moves(turn):
                    move()
            case WaitForCopies(is_draining):
                self._wait_for_copies(self._ahead - 1)
                if is_draining:
                    self.loaders[0].commit()
            case ReadSlice(product, index):
                together = max(
                    READ_AHEAD_REGISTERS // self.products[product].mma.slice_registers, 1
                )
                if self.schedule.pin_reads or index % together == 0:
                    code.keep_order()
                self._read(product, index, turn)
            case MultiplySlice(product, index):
                self._multiply(product, self._fragments.pop((product, index)))
            case Compute(name):
                self.computations[name](self.schedule.start + turn)
            case Barrier():
                code.barrier()
            case Fence():
                live = (*(each.values for each in self.state), *self._fragments.values())
                code.place(*(x for values in live for x in values))
                code.keep_order()
            case Priority(level):
                code.effect(f"set_priority<{level}>")
            case _:
                assert_never(phase)

    def _interleave(self, phase: Phase, turn: Size) -> None:
        """Like `_emit`, but accesses to memory wait for the products that follow."""
        code, waiting = self.code, self._interleaver
        match phase:
            case LoadTiles():
                transfers = self._transfers(turn + self._ahead, turn + self._ahead)
                self._loaded = [x.store for x in transfers if x.store]
                waiting.add_moves([x.start for x in transfers], share=0.5)  # This step awaits them.
            case MoveTiles():
                waiting.add_moves(self._moves(turn), share=1)
            case ReadSlice(product, index):
                with code.postponing() as reads:
                    self._read(product, index, turn)
                waiting.add_reads(reads)
            case MultiplySlice(product, index):
                with code.postponing() as products:
                    self._emit(phase, turn)
                waiting.multiply(products)
                # The slice's registers are free again, for the same slice of the next step.
                step = self.schedule.start + turn + (index >= 0)
                for loader in self.products[product].fragment_loaders:
                    chunks = loader.chunks(step, index % self._step.slices[product])
                    waiting.add_reads(code.loads_behind(chunks))
            case Compute():
                self._emit(phase, turn)
            case _:
                waiting.finish()
                self._emit(phase, turn)

    def _transfers(self, turn: Size, stage: Size) -> list[Transfer]:
        step = self.schedule.start + turn
        return [x for loader in self.loaders for x in loader.transfers(step, stage % self.stages)]

    def _load(self, turn: Size) -> list[PendingStore]:
        pending = [
            x
            for each in self.loaders
            for x in each.start(self.schedule.start + turn, turn % self.stages)
        ]
        for loader in self.loaders[:1]:
            loader.commit()
        return pending

    def _moves(self, turn: Size) -> list[Emit]:
        """Each staged vector is written, and its registers then take the next tile's."""
        transfers = self._transfers(turn + self._ahead + 1, turn + self._ahead)
        stores = [x.store for x in transfers if x.store]
        moves: list[Emit] = []
        for transfer, store, staged in zip(transfers, stores, self._staged.values, strict=True):
            moves += partial(self.body.write, [replace(store, value=staged)]), transfer.start
        self._staged.values = [store.value for store in stores]
        return moves

    def _wait_for_copies(self, steps_in_flight: int) -> None:
        for loader in self.loaders[:1]:
            loader.wait(steps_in_flight)

    def _read(self, number: int, index: int, turn: Size) -> None:
        product, step = self.products[number], self.schedule.start + turn

        def reader(source: Source) -> Reader:
            if not isinstance(source, FragmentLoader):
                return source(turn % self.stages)
            if not (held := self._prefetched.get((source, index))):
                return source.reader(source.chunks(step, index))  # The next step multiplies them.
            chunks, held.values = held.values, source.chunks(step + 1, index)
            return source.reader(chunks)

        inner, outer = reader(product.inner), reader(product.outer)
        k = index * product.mma.instruction.slice_k
        self._fragments[number, index] = product.mma.read(self.code, inner, outer, k)

    def _multiply(self, number: int, fragments: list[Value]) -> None:
        mma, accumulators = self.products[number].mma, self.products[number].accumulators
        accumulators.values = mma.multiply(self.code, accumulators.values, fragments)

    def _hold_back(self, wave_group: int) -> None:
        """Extra barriers for half of the waves, which shift them against the other half."""
        if not self.schedule.wave_offset:
            return
        code, waves = self.code, self.code.threads // self.code.wave_size
        assert waves % 2 == 0, "a wave offset needs two equal groups of waves"
        with code.when(code.infix(code.lower(code.wave // (waves // 2)), "==", wave_group)):
            for _ in range(self.schedule.wave_offset):
                code.barrier()
