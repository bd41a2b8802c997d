"""The configurations of kernels on a CPU, and about how many clocks each would take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

from gfxpack._codegen.body.packed import PER_WORD
from gfxpack._codegen.operands import is_contiguous
from gfxpack._codegen.units import WORD_BYTES, common_factor, round_up, units_in
from gfxpack._errors import Error
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.graph import ancestors
from gfxpack._ir.primitives import Attention, Contract, Scan, Scatter, Sort
from gfxpack._kernels.cost_model import operations, typical
from gfxpack._kernels.cpu.config import CpuAttentionConfig, CpuGemmConfig, CpuMatVecConfig
from gfxpack._kernels.cpu.in_place import longest_run
from gfxpack._kernels.cpu.tile import RegisterTile
from gfxpack._kernels.cpu.winograd import pairs_of
from gfxpack._kernels.interface import Candidate, Config
from gfxpack._kernels.matvec.form import MatVec
from gfxpack._kernels.reduce.config import ReduceConfig, last_axes, split_space
from gfxpack._kernels.reduce.reads import largest_reads, reads_along_rows
from gfxpack._kernels.scan.config import ScanConfig
from gfxpack._kernels.scatter.config import ScatterConfig
from gfxpack._kernels.sort.config import SortConfig
from gfxpack._kernels.winograd.transform import COMPONENTS, TAPS, WinogradConvolution
from gfxpack._targets import Target

Offer = tuple[Config, int, float]
"""A configuration, its blocks, and the clocks that all of them take together."""

_SIDES = (16, 32, 48, 64, 96, 128, 192, 256, 384)
_MOST_TERMS = 384  # In one step. Longer sums would lose more digits.
_LONG_RUN = 256  # The addresses of such runs cost next to nothing.
_CACHED_SHARE = 0.25  # Of the scratch memory. The core's cache must also hold what passes through.
_READ_CLOCKS, _COPY_CLOCKS, _TRANSPOSE_CLOCKS = 1, 3, 4  # For a vector.
_PIXEL_CLOCKS, _FILTER_CLOCKS = 4, 7  # For a vector of Winograd's transforms.
_ROW_CLOCKS = 40  # For the hardware prefetcher to find a row of results.
_SOFTMAX_CLOCKS = 16  # For a vector of scores.
_ADDRESS_CLOCKS = 8  # For each place that a thread visits.
_MOST_VECTORS = 4  # That a thread takes at once.
_MATVEC_ROWS = 16
_MOST_UNROLLED = 9
_MOST_UNROLLED_OPERATIONS = 1000


def rank_cpu(group: Group, target: Target, count: int | None) -> list[Candidate]:
    def seconds(blocks: int, clocks: float) -> float:
        slowest_core = math.ceil(blocks / target.compute_units) / max(blocks, 1)
        # The machine may have fewer cores than the target, so the whole work counts as well.
        share = (slowest_core + 1) / (1 + target.compute_units)
        return clocks * share / (target.clock_mhz * 1e6) + target.launch_ns / 1e9

    offers = _offers(group, target)
    # Kernels take turns on all the cores, so the plan gains nothing from a second stream.
    found = [Candidate(x, seconds(blocks, clocks), 1.0) for x, blocks, clocks in offers]
    if not found:
        raise Error(f"no kernel for {list(group.space)} fits the scratch memory of {target.name}")
    return sorted(found, key=lambda candidate: candidate.seconds)[:count]


def _offers(group: Group, target: Target) -> Iterator[Offer]:
    points = math.prod(map(ix.high, group.space))
    rows, clocks = ix.high(ix.product(group.space[:-1])), points * (4.0 + operations(group.nodes))
    match group.anchor and group.anchor.op:
        case WinogradConvolution():
            yield from _winograds(group, target)
        case Contract(operand_type):
            yield from _gemms(group, target, operand_type)
        case Attention(operand_type):
            yield from _attentions(group, target, RegisterTile.of(target, operand_type))
        case Scan():
            yield ScanConfig(threads=1, threads_per_row=1, width=1), rows, clocks
        case Sort():
            yield SortConfig(threads=1), rows, clocks * points.bit_length()
        case Scatter():
            width = math.gcd(common_factor(group.space[2]), target.vector_bytes // WORD_BYTES)
            yield ScatterConfig(threads=1, width=width), points // width, clocks
        case _:
            yield from list(_matvecs(group, target)) or row_offers(group, target)


def _matvecs(group: Group, target: Target) -> Iterator[Offer]:
    form, width = MatVec.of(group), target.vector_bytes // WORD_BYTES
    if form is None or form.total_k % PER_WORD or form.total_k < _MOST_VECTORS * PER_WORD:
        return
    if form.total_k * len(form.products) * WORD_BYTES <= target.lds_bytes // 4:
        blocks = typical(form.batches * ix.ceil_div(form.rows, _MATVEC_ROWS))
        weights = typical(ix.product(group.space)) * len(form.products)
        yield CpuMatVecConfig(_MATVEC_ROWS), blocks, weights / width


def _gemms(group: Group, target: Target, operand_type: DType) -> Iterator[Offer]:
    assert group.anchor is not None
    tile = RegisterTile.of(target, operand_type, group.anchor.inputs[0].shape[2])
    groups, rows, columns = map(typical, group.space)
    total_k = max(ix.high(group.anchor.inputs[0].shape[2]) // tile.terms, 1)
    k, run = _step(group, tile, total_k)
    steps, (a, b) = math.ceil(total_k / k), group.anchor.inputs
    transpose_clocks = _TRANSPOSE_CLOCKS + operations(ancestors([b]))
    in_vectors = is_contiguous(a, 2, tile.width) or (
        is_contiguous(a, 1, tile.width) and not a.mapping.mask
    )
    copy_clocks = _COPY_CLOCKS * (1 if in_vectors else tile.width)
    for m, n in product(_pieces(rows, 1 if run else tile.width), _pieces(columns, tile.width)):
        fitted = tile.fitted(m, n)
        m = round_up(m, fitted.height(m)) if run and m < rows else m
        down, across = math.ceil(rows / m), math.ceil(columns / n)
        held = fitted.panel_bytes(k, n) + fitted.bytes(m if steps > 1 else 0, n)
        held += 0 if run else max(tile.bytes(m, k), tile.bytes(k, m))
        if held > target.lds_bytes * _CACHED_SHARE:
            continue
        first = rows * across * (total_k / tile.width * (_READ_CLOCKS if run else copy_clocks))
        first += rows * across * (total_k / (run or k) * _ADDRESS_CLOCKS + _ROW_CLOCKS)
        second = columns * down * total_k / tile.width * transpose_clocks
        clocks = _product_clocks(target, fitted, (rows, m), (columns, n), total_k) + first + second
        yield CpuGemmConfig(m, n, k), groups * down * across, groups * clocks


def _step(group: Group, tile: RegisterTile, total_k: int) -> tuple[int, int | None]:
    """The piece of K that a step takes, and the length of a run if `a` can be read in place."""
    fewest = math.ceil(total_k / _MOST_TERMS)
    even = min(_even_piece(total_k, fewest, _MOST_VECTORS * tile.width), total_k)
    exact = [total_k // count for count in range(fewest, 3 * fewest) if total_k % count == 0]
    runs = {k: longest_run(group, tile, k) for k in (*exact[:4], even)}
    k = max(runs, key=lambda k: (min(runs[k] or 0, _LONG_RUN), k == even))
    return k, runs[k]


def _winograds(group: Group, target: Target) -> Iterator[Offer]:
    assert group.anchor is not None
    image, tile = group.anchor.inputs[0], RegisterTile.of(target, dtypes.f32)
    (height, per_row), channels = pairs_of(image), ix.high(image.shape[-1])
    images, rows = typical(ix.product(image.shape[:2])), typical(height * per_row)
    columns, total_k = typical(group.space[2]), TAPS * channels
    run = max(
        n for n in range(tile.width, _MOST_TERMS // TAPS + 1, tile.width) if channels % n == 0
    )
    for m, n in product(_pieces(rows, 1), _pieces(columns, tile.width)):
        fitted = tile.fitted(m, n)
        m = round_up(m, fitted.height(m)) if m < rows else m
        down, across = math.ceil(rows / m), math.ceil(columns / n)
        lines = m + (TAPS - 1) * min(ix.high(per_row), m)
        held = fitted.panel_bytes(TAPS * run, n) + fitted.bytes(COMPONENTS * m, n)
        if held + tile.bytes(lines, run) <= target.lds_bytes * _CACHED_SHARE:
            inputs = down * across * lines * (channels / tile.width * _PIXEL_CLOCKS + _ROW_CLOCKS)
            filters = columns * down * total_k / tile.width * _FILTER_CLOCKS
            products = _product_clocks(target, fitted, (rows, m), (columns, n), total_k)
            clocks = images * COMPONENTS * (inputs + filters + products)
            yield CpuGemmConfig(m, n, TAPS * run), images * down * across, clocks


def _attentions(group: Group, target: Target, tile: RegisterTile) -> Iterator[Offer]:
    assert group.anchor is not None
    groups, all_queries, columns = *map(typical, group.space[:2]), ix.high(group.space[2])
    _, all_keys, total_k = map(ix.high, group.anchor.inputs[1].shape)
    for queries, keys in product(_pieces(all_queries, tile.width), _pieces(all_keys, tile.width)):
        of_queries, of_values = tile.fitted(keys, queries), tile.fitted(queries, columns)
        matrices = (
            of_queries.panel_bytes(total_k, queries)
            + of_values.panel_bytes(keys, columns)
            + of_queries.bytes(keys + 3, queries)
            + of_values.bytes(queries, columns)
        )
        copied_keys = max(tile.bytes(keys, total_k), tile.bytes(total_k, keys))
        if matrices + copied_keys <= target.lds_bytes * 7 // 8:
            down, steps = math.ceil(all_queries / queries), math.ceil(all_keys / keys)
            copies = down * all_keys * (total_k + columns) + steps * all_queries * columns
            by_query, by_key = (all_queries, queries), (all_keys, keys)
            clocks = (
                _product_clocks(target, of_queries, by_key, by_query, total_k)
                + _product_clocks(target, of_values, by_query, (columns, columns), all_keys)
                + (copies * _COPY_CLOCKS + all_queries * all_keys * _SOFTMAX_CLOCKS) / tile.width
            )
            uncached = max(matrices / (target.lds_bytes // 8), 1) ** 0.25
            yield CpuAttentionConfig(queries, keys), groups * down, groups * clocks * uncached


def _product_clocks(
    target: Target,
    tile: RegisterTile,
    rows: tuple[int, int],
    columns: tuple[int, int],
    total_k: int,
) -> float:
    """`rows` and `columns` are each an extent and the size of its pieces."""
    height = tile.height(min(rows))
    down, across = (
        extent // piece * units_in(piece, unit) + units_in(extent % piece, unit)
        for (extent, piece), unit in ((rows, height), ((columns[0], columns[1] or 1), tile.columns))
    )
    return down * across * tile.cost(height, 1) * total_k / target.simds_per_unit


def _pieces(extent: int, unit: int) -> list[int]:
    """Multiples of `unit` that cut an axis into nearly equal pieces."""
    extent = max(extent, 1)
    return sorted({_even_piece(extent, math.ceil(extent / side), unit) for side in _SIDES})


def _even_piece(extent: int, count: int, unit: int) -> int:
    return math.ceil(extent / count / unit) * unit


def row_offers(group: Group, target: Target) -> Iterator[tuple[ReduceConfig, int, float]]:
    reads = largest_reads(group)
    along_rows = reads_along_rows(group, reads)
    row_shape, column_shape = split_space(group)
    rows, columns = (ix.high(ix.product(shape)) for shape in (row_shape, column_shape))
    per_vector, work = target.vector_bytes // WORD_BYTES, 1 + operations(group.nodes) + len(reads)
    term_work = (
        1 + operations([x for x in group.nodes if x.max_size >= rows * columns]) + len(reads)
    )
    axis = ix.product(row_shape if along_rows else column_shape)
    innermost = common_factor(last_axes(row_shape if along_rows else column_shape)[-1])
    widest = min(max(typical(axis), 1), _MOST_VECTORS * per_vector)
    if along_rows and group.depth:  # A vector that crossed into the next row would need masks.
        widest = math.gcd(innermost, _MOST_VECTORS * per_vector)
    for width in (1 << bits for bits in range(widest.bit_length())):
        is_even = innermost % width == 0
        if width <= per_vector or (is_even and width * work <= _MOST_UNROLLED_OPERATIONS):
            most = min(_MOST_UNROLLED, _MOST_UNROLLED_OPERATIONS // width // term_work)
            # Unrolling a window, or one row of it, spares the taps' addresses a division.
            counts = (n for n in range(most, 1, -1) if columns % n == 0 and columns <= n * n)
            unroll = next(counts, 1) if along_rows and columns else 1
            config = ReduceConfig(1, 1, width, along_rows, unroll, partials=not along_rows)
            leftover = typical(axis) % width / max(typical(axis), 1)
            each = work * (1 / min(width, per_vector) + leftover) + _ADDRESS_CLOCKS / width
            yield config, ix.high(config.blocks(group)), rows * columns * each
