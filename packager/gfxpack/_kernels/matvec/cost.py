"""What each configuration of a matrix-vector product would cost on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gfxpack._codegen.units import WORD_BYTES
from gfxpack._fusion import Group
from gfxpack._fusion.group import LARGE_MATRIX
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._kernels.cost_model import (
    Footprint,
    Numbers,
    fastest,
    fields_of,
    latency,
    overlapped,
    resident_blocks,
    typical,
)
from gfxpack._kernels.interface import Candidate
from gfxpack._kernels.matvec.config import (
    NORM_REGISTERS,
    SPARE_REGISTERS,
    MatVecConfig,
    search_space,
)
from gfxpack._kernels.matvec.form import MatVec
from gfxpack._targets import Target

_VECTOR = 8
_LDS_SHARE = 0.75
_WITH_SCALES = 1.15  # The bytes of 4-bit weights with their scales, over those without.

# A thread's instructions.
_PER_WEIGHT = {4: 2.2, 8: 3.3, 16: 2.1}  # By the bits of a weight. Wider ones take one.
_PER_ROW, _PER_STEP, _PER_BLOCK, _PER_COLUMN = 4, 25, 30, 2.5
_PER_NORM, _PER_NORMALISED = 85, 6


class _Fit(NamedTuple):
    issue: float
    """The share of `costs.vector` that an instruction takes. Few wait for each other."""
    block_latencies: float
    step_latencies: float
    """How many latencies a step waits for its weights. Memory is slower when it is busy."""
    unit_bandwidth: float
    """The most that one unit can get, over its even share."""
    tail: float
    """The share of a round in which memory idles, because long blocks end at different times."""
    last_waves: float
    """The share of a SIMD's other waves that get their last weights along with the very last."""


# The first is fitted to whole layers on an H100, and the second to the timeline of AMD GPUs.
_MEASURED = _Fit(0.5, 0.6, 2.4, unit_bandwidth=1.7, tail=0.04, last_waves=0)
_SIMULATED = _Fit(0.58, 0.75, 2.0, unit_bandwidth=1, tail=0, last_waves=0.18)


def rank_matvec(group: Group, target: Target, count: int | None) -> list[Candidate]:
    """Empty if the group is no such product, or too small or too ragged for this kernel."""
    form = MatVec.of(group) if ix.high(group.flops) >= LARGE_MATRIX else None
    if not form or not _is_suited(form, target):
        return []
    dtype = group.slots[form.matrix_slots[0]].dtype
    configs = list(search_space(form, target, dtypes.bits(dtype)))
    return fastest(target, *_model(form, target, dtype, configs), count) if configs else []


def unevenness(target: Target, blocks: Numbers) -> Numbers:
    """The factor by which streaming slows down when some units have more blocks than others."""
    most = np.ceil(blocks / target.compute_units) * target.compute_units / blocks
    return np.asarray(np.maximum(most / _fit(target).unit_bandwidth, 1))


def _fit(target: Target) -> _Fit:
    return _SIMULATED if target.timing else _MEASURED


def _is_suited(form: MatVec, target: Target) -> bool:
    """After a norm, LDS must hold the vectors even in their own type, beside the rows' sums."""
    staged = sum(x.dtype.itemsize for x in form.vectors) * form.total_k * bool(form.statistics)
    is_regular = form.total_k % _VECTOR == 0 and isinstance(form.rows, int)
    return is_regular and bool(form.matrix_slots) and staged <= _LDS_SHARE * target.lds_bytes


def _model(
    form: MatVec, target: Target, dtype: dtypes.DType, configs: Sequence[MatVecConfig]
) -> tuple[Footprint, Sequence[MatVecConfig], Numbers]:
    threads, row_threads, width = fields_of(configs, "threads", "threads_per_row", "width")
    rows, steps, block_rows = fields_of(configs, "rows", "steps", "block_rows")
    unroll, waves = np.ceil(form.total_k / width / row_threads), threads / target.wave_size
    blocks = typical(form.batches) * np.ceil(ix.high(form.rows) / block_rows)
    runs, bits = rows * len(form.products), dtypes.bits(dtype)
    normalised = bool(form.statistics) * np.ceil(form.total_k / _VECTOR / threads) * _VECTOR

    per_word = 2 if dtype == dtypes.u4 and "packed_fp16" in target.features else 1
    words = np.ceil(width * bits / 8 / WORD_BYTES) + 2 * (dtype in dtypes.PACKED)
    vectors = np.maximum(unroll * width / per_word, NORM_REGISTERS * normalised)
    lds_bytes = (normalised * threads / per_word + runs * steps * waves) * WORD_BYTES
    sizes = Footprint(blocks, waves, SPARE_REGISTERS + runs * unroll * words + vectors, lds_bytes)
    resident = resident_blocks(target, sizes)
    per_unit = np.ceil(blocks / target.compute_units)
    rounds = np.ceil(per_unit / np.maximum(resident, 1))

    fit = _fit(target)
    once = (
        _PER_BLOCK
        + unroll * width * _PER_COLUMN
        + (normalised > 0) * _PER_NORM
        + normalised * _PER_NORMALISED
    )
    each = runs * (unroll * width * _PER_WEIGHT.get(bits, 1) + _PER_ROW) + _PER_STEP
    clocks = (once + steps * each) * target.costs.vector * fit.issue
    arithmetic = per_unit * waves / target.simds_per_unit * clocks
    latencies = fit.block_latencies + steps * fit.step_latencies
    in_turn = rounds * (clocks + latencies * latency(target))

    weights = typical(form.batches * form.rows) * len(form.products) * form.total_k
    memory = weights * bits / 8 / (target.bandwidth_gbps * 1e9)
    memory *= _WITH_SCALES if dtype in dtypes.PACKED else 1
    memory /= target.timing.bandwidth_share if target.timing else 1
    hertz = target.clock_mhz * 1e6
    seconds = overlapped(arithmetic / hertz, in_turn / hertz, memory * unevenness(target, blocks))
    seconds += target.launch_ns / 1e9
    seconds += fit.tail * (1 - 1 / steps) * memory / rounds
    # Nothing hides the last step's arithmetic.
    others = np.maximum(np.minimum(per_unit, resident) * waves / target.simds_per_unit - 1, 0)
    seconds += (clocks / steps + fit.last_waves * others * each * target.costs.vector) / hertz
    # Every thread reads its columns of the vector from the unit's cache, or from LDS.
    vector_bytes = per_unit * threads * unroll * width * dtypes.f16.itemsize
    seconds += vector_bytes / target.lds_bytes_per_clock / hertz
    return sizes, configs, np.where(resident >= 1, seconds, math.inf)
