"""The configuration of a loop's kernel, and its search space."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

from gfxpack._codegen.units import units_in
from gfxpack._kernels.interface import Config
from gfxpack._kernels.reduce.config import ReduceConfig
from gfxpack._targets import Target

_THREADS = (64, 128, 256, 512, 1024)
_CLUSTER_SIZES = (1, 2, 4, 8)
_WORKING_REGISTERS = 48


@dataclass(frozen=True)
class LoopConfig(Config):
    threads: int
    team: int
    """How many blocks share a part. Several form a cluster, which the GPU starts all at once."""
    holds_weights: bool
    """Whether loads that are the same in every step are kept in registers, as far as they fit."""

    def registers(self, target: Target) -> int:
        """The registers that a thread has for loaded values."""
        waves = units_in(self.threads, target.wave_size * target.simds_per_unit)
        return min(target.register_file // waves, target.registers_per_lane) - _WORKING_REGISTERS

    def spare_registers(self, target: Target, stages: Iterable[ReduceConfig]) -> int:
        """The registers left for holding weights, beside the loads that any stage has in flight."""
        in_flight = max(stage.unroll * stage.width for stage in stages)
        return max(self.registers(target) - in_flight, 0) if self.holds_weights else 0


def search_space(target: Target) -> list[LoopConfig]:
    if target.is_cpu:
        return [LoopConfig(threads=1, team=1, holds_weights=False)]
    teams = _CLUSTER_SIZES if "clusters" in target.features else (1,)
    threads = (count for count in _THREADS if count <= target.max_workgroup_size)
    return [LoopConfig(*choice) for choice in product(threads, teams, (False, True))]
