"""The backward walk of fusion: which tensors are kept in memory, where, and who writes them.

By the time the walk reaches a node it knows every read of it, and every place in an output or a
concatenation that wants its values. Whatever is not stored is computed by those who read it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gfxpack._fusion import costs
from gfxpack._fusion.buffers import Buffer, Place, Slot
from gfxpack._fusion.reads import Read, feeds_matrix, operand_reads
from gfxpack._fusion.regions import Region, Regions
from gfxpack._ir import index as ix
from gfxpack._ir.graph import Graph
from gfxpack._ir.indexmap import IndexMap, Shape, axes
from gfxpack._ir.key_range import key_range
from gfxpack._ir.primitives import Append, Attention, Concat, Constant, Input, View
from gfxpack._ir.tensor import Tensor

_MAX_SELECTED_PARTS = 8  # Of a concatenation that readers select among.
_MAX_PLACES = 32


@dataclass(frozen=True)
class RegionWrite:
    node: Tensor
    position: IndexMap
    place: Place


@dataclass
class Storage:
    regions: list[Region] = field(default_factory=list)
    """Those that write something, in an order in which they can run."""
    writes: dict[Region, list[RegionWrite]] = field(default_factory=lambda: defaultdict(list))
    homes: dict[Tensor, Place] = field(default_factory=dict)
    """Where other regions than its writer load a tensor from."""
    writers: dict[Tensor, Region] = field(default_factory=dict)
    reads: dict[Tensor, dict[Read, None]] = field(default_factory=lambda: defaultdict(dict))


def assign_storage(
    graph: Graph,
    regions: Regions,
    inputs: Mapping[Tensor, Place],
    outputs: Iterable[tuple[Tensor, Place]],
) -> Storage:
    walk = _Walk(graph, regions)
    walk.storage.homes.update(inputs)
    for output, place in outputs:
        walk.want(output, place)
    for node in reversed(graph.nodes):
        walk.visit(node)
    walk.storage.regions = sorted(walk.storage.writes, key=walk.turns.__getitem__)
    return walk.storage


class _Turn(NamedTuple):
    """When a region runs.

    A region added here runs right after region `number`. Among those, the newest runs first.
    """

    number: int
    is_added: bool = False
    rank: int = 0


class _Walk:
    def __init__(self, graph: Graph, regions: Regions) -> None:
        self.graph, self.regions = graph, regions
        self.storage = Storage()
        self.wanted: dict[Tensor, list[Place]] = defaultdict(list)
        """The places in outputs and concatenations that each node has yet to fill."""
        self.turns = {region: _Turn(region.number) for region in regions.started}
        self.deadlines: dict[Buffer, _Turn] = {}
        """The turn of each buffer's first reader."""
        self.elementwise: dict[tuple[int, Shape], Region] = {}
        """By the number of an anchored region and a space, an elementwise one to run after it."""
        self.reducers = {x: each for each in regions.started if each.depth for x in each.contents}
        """The last region of reductions that computes or loads each node."""
        attentions = (x for x in graph.nodes if isinstance(x.op, Attention))
        self.masks = {mask for x in attentions for mask in key_range(x).masks}
        """Attention must see how these come from positions, to skip what they hide."""

    def want(self, node: Tensor, place: Place) -> None:
        if node.max_size and not self._lies_at(node, place):
            self.wanted[node].append(place)

    def visit(self, node: Tensor) -> None:
        reads, places = list(self.storage.reads[node]), self.wanted.pop(node, [])
        if node in self.regions.never_loaded and not isinstance(node.op, View):
            self._compute(node, reads)
            reads = []
        if isinstance(node.op, Input | Constant):
            self._visit_leaf(node, places)
        elif isinstance(node.op, Append):
            self._visit_append(node, node.op.start, reads, places)
        elif node in self.regions.home:
            self._visit_member(node, self.regions.home[node], reads, places)
        elif isinstance(node.op, View) and node not in self.regions.too_large:
            self._visit_view(node, reads, places)
        elif isinstance(node.op, Concat) and self._is_written_in_place(node, reads, places):
            self._place_parts(node, node.op.axis, self._with_home(node, reads, places))
        else:
            self._visit_loose(node, reads, places)

    def _visit_leaf(self, node: Tensor, places: list[Place]) -> None:
        whole = IndexMap.identity(node.shape)
        if isinstance(node.op, Constant):
            buffer = Buffer(Slot(node.shape, node.dtype), values=node.op)
            self.storage.homes[node] = Place(buffer, whole)
        if places:
            region = self._elementwise_region(node, [], places)
            self.storage.writes[region] += [RegionWrite(node, whole, place) for place in places]

    def _visit_append(
        self, node: Tensor, start: ix.Size, reads: list[Read], places: list[Place]
    ) -> None:
        """Whoever computes the new rows writes them, and readers load the whole from the state."""
        (place,), new = places, node.inputs[1]
        buffer = place.buffer
        assert buffer.extends, "a cache must be a state"
        self.storage.homes[node] = place
        if reads:
            self.deadlines[buffer] = min(self.turns[read.region] for read in reads)
        first, rows = 0 if buffer.places else start, buffer.slot.shape[0]
        mapping = IndexMap.of(
            new.shape, buffer.slot.shape, lambda at: ((first + at[0]) % rows, *at[1:])
        )
        self.want(new, Place(buffer, mapping))

    def _visit_member(
        self, node: Tensor, region: Region, reads: list[Read], places: list[Place]
    ) -> None:
        outside = _outside(region, reads)
        stays_narrow = costs.stays_quantised(node) and not feeds_matrix(outside)
        is_loaded = (
            outside
            and not stays_narrow
            and not costs.is_cheap_to_repeat(self.graph, node, region, outside)
        )
        if places or is_loaded:
            self._write(node, region, region.members[node], outside, places)
        else:
            self._compute(node, reads)

    def _visit_view(self, node: Tensor, reads: list[Read], places: list[Place]) -> None:
        region = self.regions.home.get(node.base)
        back = node.mapping.inverse() if places else None
        has_room = len(self.wanted[node.base]) + len(places) <= _MAX_PLACES
        if back and has_room and not isinstance(node.base.op, Input | Constant):
            self.wanted[node.base] += [Place(p.buffer, back.then(p.mapping)) for p in places]
            places = []
        # A slice of a member is written on its own if an output wants it, or if the rest of that
        # member goes through other work and so need not be stored.
        outside = _outside(region, reads) if region else []
        if region and (places or (outside and _is_divided(region))):
            part = node.mapping.partial_inverse()
            if part and part.mask and len(self.storage.writes.get(region, ())) < _MAX_PLACES:
                self._write(node, region, region.members[node.base].then(part), outside, places)
                return
        if places:
            whole = IndexMap.identity(node.shape)
            self._write(node, self._elementwise_region(node, [], places), whole, [], places)
            self.storage.writers.pop(node)
        self._compute(node, reads)

    def _visit_loose(self, node: Tensor, reads: list[Read], places: list[Place]) -> None:
        if not reads and not places:
            return
        first = min(reads, key=lambda read: self.turns[read.region], default=None)
        readers = {read.region for read in reads}
        shared = len(readers) > 1 and costs.repeat_cost(self.regions, node) > 0
        forced = node in self.regions.too_large or costs.is_read_in_many_ways(reads)
        adoptable = first and _covers_once(first) and self._is_in_time(first.region, places)
        is_mask = node in self.masks and not any(read.manner == "pointwise" for read in reads)
        is_direct = costs.stays_quantised(node) or costs.is_loaded_in_place(node, reads)
        if (is_mask or is_direct) and not places and not forced:
            self._compute(node, reads)
        elif first and adoptable and (places or shared) and not forced:
            # Its first reader computes every element anyway, so storing them takes no launch.
            outside = _outside(first.region, reads)
            self._write(node, first.region, first.mapping, outside, places)
        elif not reads and not forced and (reducer := self._sibling_reduction(node, places)):
            self._write(node, reducer, reducer.frames[node.shape], [], places)
        elif places or forced or costs.is_worth_a_launch(self.regions, node, reads):
            region = self._elementwise_region(node, reads, places, alone=forced)
            outside = _outside(region, reads)
            self._write(node, region, IndexMap.identity(node.shape), outside, places)
        else:
            self._compute(node, reads)

    def _write(
        self,
        node: Tensor,
        region: Region,
        position: IndexMap,
        outside: list[Read],
        places: list[Place],
    ) -> None:
        self.storage.writers[node] = region
        places = self._with_home(node, outside, places)
        self.storage.writes[region] += [RegionWrite(node, position, place) for place in places]
        inside = [read for read in self.storage.reads[node] if read.region is region]
        self._compute(node, [Read.at(region, position, node), *inside])

    def _compute(self, node: Tensor, reads: Iterable[Read]) -> None:
        for read in reads:
            for operand, caused in operand_reads(node, read):
                self.storage.reads[operand][caused] = None

    def _with_home(self, node: Tensor, reads: list[Read], places: list[Place]) -> list[Place]:
        """`places`, and one more if none of them suits those who will load the node."""
        if not reads:
            return places
        buffer = Buffer.between_kernels(node, self.graph.formats.get(node), feeds_matrix(reads))
        suitable = (
            place
            for place in places
            if (place.mapping.is_reshape and place.buffer.slot.dtype == buffer.slot.dtype)
            or self._appends(node, place)
        )
        home = next(suitable, None) or Place(buffer, IndexMap.identity(node.shape))
        self.storage.homes[node] = home
        turns = [self.turns[read.region] for read in reads]
        self.deadlines[home.buffer] = min(*turns, self.deadlines.get(home.buffer, turns[0]))
        return places if home in places else [*places, home]

    def _elementwise_region(
        self, node: Tensor, reads: list[Read], places: list[Place], alone: bool = False
    ) -> Region:
        """A region for a loose node, shared with the next such node if the two have one shape."""
        after = self.regions.latest[node]
        region = self.elementwise.get((after, node.shape))
        needs = self.regions.loose.get(node, {node})
        if (
            alone
            or region is None
            or any(self.turns[read.region] < self.turns[region] for read in reads)
            or not self._is_in_time(region, places)
            or not region.has_room_for(needs)
            or any(read.region is region and not read.mapping.is_identity for read in reads)
        ):
            region = self.elementwise[after, node.shape] = Region(after, node.shape)
            self.turns[region] = _Turn(after, is_added=True, rank=-len(self.turns))
        region.contents |= needs
        return region

    def _sibling_reduction(self, node: Tensor, places: list[Place]) -> Region | None:
        """A reduction that reads an operand of a loose node anyway, and can also write the node."""
        needs = self.regions.loose[node]
        candidates = {self.reducers[x] for x in needs if x in self.reducers and x.size == node.size}
        for reducer in sorted(candidates, key=lambda region: region.number):
            if (
                reducer.number > self.regions.latest[node]
                and node.shape in reducer.frames
                and reducer.frames[node.shape].inverse()
                and self._is_in_time(reducer, places)
                and reducer.has_room_for(needs)
            ):
                reducer.contents |= needs
                return reducer
        return None

    def _is_in_time(self, writer: Region, places: list[Place]) -> bool:
        deadlines = (self.deadlines.get(place.buffer) for place in places)
        return all(turn is None or self.turns[writer] < turn for turn in deadlines)

    def _is_written_in_place(self, node: Tensor, reads: list[Read], places: list[Place]) -> bool:
        """Whether the parts of a concatenation are better written into it by their producers."""
        if (not reads and not places) or len(places) > _MAX_PLACES:
            return False
        if len(node.inputs) > _MAX_SELECTED_PARTS or any(self._appends(node, x) for x in places):
            return True
        # A part without a producer needs a copy kernel. One such copy costs nothing extra if
        # the whole concatenation must be stored anyway.
        copies = sum(not self._has_a_producer(part) for part in node.inputs)
        repeated = [read for read in reads if read.count > node.max_size]
        must_be_stored = bool(places) or feeds_matrix(repeated)
        return copies < len(node.inputs) and copies <= (1 if must_be_stored else 0)

    def _appends(self, node: Tensor, place: Place) -> bool:
        if place.buffer.extends is None or not isinstance(node.op, Concat):
            return False
        first = IndexMap.of(node.inputs[0].shape, node.shape, lambda at: at)
        return self._lies_at(node.inputs[0], Place(place.buffer, first.then(place.mapping)))

    def _lies_at(self, node: Tensor, place: Place) -> bool:
        """Whether the node is the part of a growing state that earlier runs have written."""
        home = self.storage.homes.get(node.base)
        if home is None or home.buffer is not place.buffer.extends or node.mapping.mask:
            return False
        return node.mapping.then(home.mapping).position == place.mapping.position

    def _has_a_producer(self, part: Tensor) -> bool:
        produced = part.base in self.regions.home or isinstance(part.base.op, Concat)
        return produced and part.mapping.partial_inverse() is not None

    def _place_parts(self, node: Tensor, axis: int, places: list[Place]) -> None:
        start: ix.Size = 0
        for part in node.inputs:
            index = list(axes(part.shape))
            index[axis] += start
            shift = IndexMap(part.shape, node.shape, tuple(index))
            for place in places:
                self.want(part, Place(place.buffer, shift.then(place.mapping)))
            start += part.shape[axis]


def _outside(region: Region, reads: list[Read]) -> list[Read]:
    return [read for read in reads if read.region is not region]


def _is_divided(region: Region) -> bool:
    return any(position.mask for position in region.members.values())


def _covers_once(read: Read) -> bool:
    return read.manner == "pointwise" and read.mapping.inverse() is not None
