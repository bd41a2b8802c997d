"""The model of a GPU that all kernels share. Its arrays have an entry for each configuration."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gfxpack.errors import Error
from gfxpack.fusion import Group
from gfxpack.ir import index as ix
from gfxpack.ir.primitives import TRANSCENDENTALS, Map
from gfxpack.ir.tensor import Tensor
from gfxpack.kernels import Config
from gfxpack.targets import Target

Numbers: TypeAlias = NDArray[np.float64]

_PORT_BYTES_PER_CLOCK = 64  # Between one compute unit and the cache.
_UNOVERLAPPED = 0.25  # The share of the lesser demands that does not hide behind the greatest.


@dataclass(frozen=True)
class Candidate:
    config: Config
    seconds: float
    """Modelled, with the launch."""
    utilisation: float
    """The share of the GPU that the kernel occupies."""


@dataclass(frozen=True)
class Demand:
    """What the blocks of a kernel ask for. Times are in clocks."""

    blocks: Numbers
    waves: Numbers
    registers: Numbers
    lds_bytes: Numbers
    busy: Numbers
    """For how long one block keeps its compute unit's busiest part from other blocks."""
    alone: Numbers
    """How long one block takes with the compute unit to itself."""


def overlapped(*demands: Numbers) -> Numbers:
    stacked = np.stack(np.broadcast_arrays(*demands))
    greatest: Numbers = stacked.max(axis=0)
    total: Numbers = stacked.sum(axis=0)
    return greatest + _UNOVERLAPPED * (total - greatest)


def latency(target: Target) -> float:
    return target.memory_latency_ns * target.clock_mhz / 1e3


def load_clocks(target: Target, size: Numbers, blocks: Numbers) -> Numbers:
    """How long a unit takes to fetch `size` bytes from the cache, which all units share."""
    shared = target.cache_bandwidth_gbps * 1e3 / target.clock_mhz
    return size / np.minimum(
        _PORT_BYTES_PER_CLOCK, shared / np.minimum(blocks, target.compute_units)
    )


def operations(nodes: list[Tensor]) -> int:
    """About how many instructions the elementwise nodes take for one element."""
    functions = (node.op.function for node in nodes if isinstance(node.op, Map))
    return sum(12 if function in TRANSCENDENTALS else 1 for function in functions)


def best(
    group: Group, target: Target, demand: Demand, config: Callable[[int], Config], count: int | None
) -> list[Candidate]:
    """Rank the configurations that fit. `config` makes the one with a given number."""
    granule = target.register_granule
    per_simd = target.register_file // (np.ceil(demand.registers / granule) * granule)
    waves = np.minimum(per_simd, target.max_waves_per_simd) * target.simds_per_unit
    by_lds = target.lds_bytes_per_unit // np.maximum(demand.lds_bytes, 1)
    resident = np.minimum(waves // demand.waves, by_lds)
    fits = (resident >= 1) & (demand.lds_bytes <= target.lds_bytes)
    fits &= demand.registers <= target.registers_per_lane
    fits &= demand.waves * target.wave_size <= target.max_workgroup_size
    if not fits.any():
        raise Error(
            f"no kernel for {list(group.space)} fits the LDS and registers of {target.name}"
        )

    per_unit = np.ceil(demand.blocks / target.compute_units)
    rounds = np.ceil(per_unit / np.maximum(resident, 1))
    # Blocks that share a unit hide each other's stalls, but never entirely.
    clocks = np.hypot(
        per_unit * demand.busy, rounds * np.sqrt(np.maximum(demand.alone**2 - demand.busy**2, 0))
    )
    memory = ix.high(group.bytes_moved) / (target.bandwidth_gbps * 1e9)
    seconds = (
        overlapped(clocks / (target.clock_mhz * 1e6), np.array(memory)) + target.launch_ns / 1e9
    )
    filled = np.minimum(demand.blocks / target.compute_units, 1)
    order = [
        n for n in np.argsort(np.where(fits, seconds, np.inf), kind="stable")[:count] if fits[n]
    ]
    return [Candidate(config(n), float(seconds[n]), float(filled[n])) for n in order]
