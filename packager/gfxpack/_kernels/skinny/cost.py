"""What each configuration of a skinny product would cost."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES, units_in
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._kernels.cost_model import (
    LINE_BYTES,
    Footprint,
    Numbers,
    fastest,
    fields_of,
    latency,
    load_clocks,
    overlapped,
    resident_blocks,
    typical,
)
from gfxpack._kernels.interface import Candidate
from gfxpack._kernels.matvec.cost import unevenness
from gfxpack._kernels.skinny.config import SkinnyConfig, SkinnyProduct
from gfxpack._targets import Target

_HALF_BYTES = dtypes.f16.itemsize
_SPARE_REGISTERS = 28
_UNPACKED_REGISTERS = 12  # For each load of quantised weights, which compilers expand early.
_PER_WEIGHT = {4: 2.2, 8: 4.0}  # The instructions that dequantise a weight, by its bits.

# These were fitted to whole layers on an H100 and to the timeline. Like the tiled kernel's model,
# they give times that are about an eighth too short on these shapes.
_ISSUE = 0.8  # The share of `costs.vector` that an instruction takes.
_BLOCK_INSTRUCTIONS = 185
_ALONE = 1.6  # A wave is so much slower when no other fills its stalls.
_BLOCK_LATENCIES, _WAIT_LATENCIES = 3, 0.8
_FETCHING = 0.85  # The weight of the time that a unit's bytes take from L2.
_LINE_CLOCKS = 0.9  # For which L1 is busy with each line that a load touches.
_TAIL = 0.2  # The share of the last step's arithmetic that no load hides.
_MARGIN = 1.05  # A tie goes to the tiled kernel, whose model is fitted to far more shapes.


def rank_skinny(group: Group, target: Target, count: int | None) -> list[Candidate]:
    """Empty if the group is no such product, or too ragged for this kernel."""
    product = SkinnyProduct.of(group, target)
    if not product or not (configs := list(product.search_space())):
        return []
    sizes = _footprint(product, configs)
    return fastest(target, sizes, configs, _seconds(group, target, product, configs, sizes), count)


def _footprint(product: SkinnyProduct, configs: Sequence[SkinnyConfig]) -> Footprint:
    n, waves, unroll = fields_of(configs, "n", "waves", "unroll")
    instruction, (groups, columns, _) = product.instruction, product.weights.shape
    inner, outer, _ = instruction.shape
    unpacked = instruction.operand_registers(inner, 0, product.load_k)
    parameters = len(product.weight_slots) - 1
    weights = n / inner * unroll * (unpacked * product.weight_bits / 16 + parameters)
    weights += n / inner * _UNPACKED_REGISTERS * (product.weight_bits in _PER_WEIGHT)
    activations = np.minimum(unroll, product.loads_ahead) * product.activation_registers
    sums = n / inner * instruction.accumulator.elements
    registers = _SPARE_REGISTERS + weights + activations + sums
    blocks = typical(groups) * np.ceil(typical(columns) / n)
    lds_bytes = np.array([config.lds_bytes(outer) for config in configs], np.float64)
    return Footprint(blocks, waves, registers, lds_bytes)


def _seconds(
    group: Group,
    target: Target,
    product: SkinnyProduct,
    configs: Sequence[SkinnyConfig],
    sizes: Footprint,
) -> Numbers:
    n, waves, unroll = fields_of(configs, "n", "waves", "unroll")
    instruction, resident = product.instruction, resident_blocks(target, sizes)
    per_unit = np.ceil(sizes.blocks / target.compute_units)
    rounds = np.ceil(per_unit / np.maximum(resident, 1))
    steps = np.ceil(product.total_k / (waves * unroll * product.load_k))
    wave_k = steps * unroll * product.load_k

    weights = instruction.operand_registers(n, 0 * n, wave_k) * WORD_BYTES / _HALF_BYTES
    instructions = _BLOCK_INSTRUCTIONS + weights * _PER_WEIGHT.get(product.weight_bits, 0)
    matrix = n * instruction.shape[1] * wave_k / instruction.rate * target.simds_per_unit
    wave_clocks = instructions * target.costs.vector * _ISSUE + matrix
    arithmetic = per_unit * waves / target.simds_per_unit * wave_clocks
    waits = steps * np.ceil(unroll / product.loads_ahead)
    waiting = (_BLOCK_LATENCIES + waits * _WAIT_LATENCIES) * latency(target)
    in_turn = rounds * (_ALONE * wave_clocks + waiting)

    # Each row costs traffic, so a choice must suit a full batch as well as the usual one.
    rows = (typical(group.space[1]) + ix.high(group.space[1])) / 2
    vectors = product.width * _HALF_BYTES / VECTOR_BYTES
    row_lines = vectors * units_in(product.load_k * _HALF_BYTES, LINE_BYTES)
    lines = steps * unroll * (n * len(product.weight_slots) + rows * row_lines)
    in_l1 = per_unit * waves * lines * _LINE_CLOCKS

    # A wave that reads less than a line of a column in one step still fetches the whole line.
    column_bytes = np.maximum(unroll * product.load_k * product.weight_bits / 8, LINE_BYTES)
    wave_bytes = steps * n * column_bytes + rows * wave_k * _HALF_BYTES
    fetching = _FETCHING * load_clocks(target, per_unit * waves * wave_bytes, sizes.blocks)

    whole = sum(typical(group.slots[slot].bytes) for slot in product.weight_slots)
    streamed = min(whole, typical(group.bytes_moved))  # Of experts, only the picked ones count.
    memory = streamed / (target.bandwidth_gbps * 1e3) * target.clock_mhz
    # The timeline shares all of the bandwidth among the units that have blocks.
    slowest = memory * (1 if target.timing else unevenness(target, sizes.blocks))
    clocks = overlapped(arithmetic, in_turn, in_l1, fetching, slowest)
    clocks += _TAIL * arithmetic / rounds / steps
    seconds = _MARGIN * clocks / (target.clock_mhz * 1e6) + target.launch_ns / 1e9
    return np.where(resident >= 1, seconds, math.inf)
