"""All that the compiler knows of a processor. The fields are the keys of a target file."""

from dataclasses import dataclass, field
from typing import Literal

from gfxpack._targets.matrix import MatrixInstruction

FEATURES = (
    *("dpp", "dpp_row_xmask", "permlanex16", "permlane_swap"),
    *("dot4", "dot8", "packed_fp16", "packed_fp32", "dual_issue"),
    *("direct_to_lds", "lds_matrix_load", "clusters", "early_launch"),
    *("atomic_add_fp32", "atomic_add_fp64", "atomic_add_packed_fp16", "atomic_add_packed_bf16"),
    *("lds_atomic_add_fp64", "lds_atomic_add_packed"),
    "flushes_subnormal_factors",
)
"""docs/targets.md says what each one means."""


@dataclass(frozen=True)
class Costs:
    """Clocks for which one wave's instruction of each kind occupies its SIMD."""

    vector: float
    float64: float
    barrier: float


@dataclass(frozen=True)
class ProductFit:
    """Factors on the terms of the cost model for a product on matrix cores, fitted to timings."""

    copying: float = 1  # The instructions that copy a tile.
    converting: float = 1  # Those that gather, convert or compute one.
    row_sums: float = 1
    stalls: float = 1  # At a barrier.
    first_loads: float = 1  # That no product overlaps.
    latency: float = 1
    queueing: float = 1  # In the cache.
    partial_sums: float = 1
    results: float = 1  # The instructions that store a result.
    operations: float = 1  # Those of the epilogue's functions.
    residual: float = 1  # The waits for its loads.
    narrow_stores: float = 1  # For each halving of their width.
    winograd: float = 1  # All of that kernel, to keep its own fit in step with these.


@dataclass(frozen=True, kw_only=True)
class Timing:
    """What only the emulator's timeline needs. docs/simulated-time.md says what each means."""

    issue_clocks: float
    multiply_clocks: float
    transcendental_clocks: float
    branch_clocks: float
    dispatch_clocks: float
    queue_clocks: float
    vector_latency: float
    scalar_latency: float
    transcendental_overlaps: bool
    matrix_overlaps: bool
    matrix_clock_share: float

    lds_latency: float
    scalar_cache_latency: float
    fetch_bytes: int
    line_bytes: int
    l1_bytes: int
    l1_latency: float
    l1_bytes_per_clock: float
    l1_fill_bytes_per_clock: float
    l1_keeps_order: bool
    l2_bytes: int
    l2_partitions: int
    l2_latency: float
    l2_bytes_per_clock: float
    cache_latency_ns: float
    bandwidth_share: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Target:
    """One GPU. A unit is a compute unit, and LDS is its workgroup-shared memory.

    A CPU is described in the same terms: its units are cores, with waves of one thread.
    """

    name: str  # As the driver reports it.
    processor: str  # As clang knows it; the name, unless the file says otherwise.
    family: str
    backend: Literal["amdgcn", "nvptx", "x86_64", "aarch64"]
    products: tuple[str, ...] = ()
    suggested: bool = False  # The one that a new project file starts with.

    wave_size: int
    compute_units: int
    simds_per_unit: int
    clock_mhz: float
    max_waves_per_simd: int
    max_workgroup_size: int

    lds_bytes: int  # The most that one workgroup may use.
    lds_bytes_per_unit: int
    lds_banks: int  # Each is four bytes wide.
    lds_bytes_per_clock: int  # Per unit.
    # LDS serves the 16-byte reads of some lanes together. XOR with these finds a lane's peers.
    lds_phase: tuple[int, ...]

    registers_per_lane: int  # The most that one wave may use.
    register_file: int  # Registers per lane that the waves of one SIMD share.
    register_granule: int
    vector_bytes: int = 16  # The most that a thread loads or stores at once.

    bandwidth_gbps: float  # Gigabytes per second.
    cache_bytes: int  # The last level.
    cache_bandwidth_gbps: float
    memory_latency_ns: float
    launch_ns: float
    streams: int  # The most that a plan may use.
    costs: Costs
    product_fit: ProductFit = ProductFit()
    timing: Timing | None = None  # Only AMD GPUs have one.

    max_stages: int  # Tiles that a kernel's main loop may hold in LDS at once.
    async_copy: bool
    direct_to_lds_bytes: int = 4  # What a lane moves in one such load.
    buffer_flags: int = field(default=0, metadata={"minimum": 0})  # A descriptor's last word.
    prologue: tuple[str, ...] = ()  # Instructions with which every kernel must start.

    formats: tuple[str, ...]  # Number types that the hardware computes with or converts.
    features: tuple[str, ...]  # Among FEATURES.
    matrix: tuple[MatrixInstruction, ...] = ()  # Best first.

    def __repr__(self) -> str:
        return f"<Target {self.name}>"

    def __hash__(self) -> int:
        # Targets key many caches, and hashing every layout each time would be slow.
        return hash(self.name)

    @property
    def is_cpu(self) -> bool:
        """Whether it is a CPU."""
        return self.backend not in ("amdgcn", "nvptx")

    def matrix_for(self, operand_type: str) -> tuple[MatrixInstruction, ...]:
        """The matrix and dot instructions that multiply this type at full range, best first."""
        return tuple(
            x for x in self.matrix if x.operand_type == operand_type and not x.sums_in_half
        )

    @property
    def packed_dot(self) -> MatrixInstruction | None:
        """The dot instruction that adds in fp16, if the target has no better one for fp16."""
        packed = next((each for each in self.matrix if each.sums_in_half), None)
        return None if self.matrix_for("float16") else packed

    def waves_per_simd(self, registers: int) -> int:
        """How many waves fit on a SIMD when each lane uses this many registers."""
        granules = max(1, -(-registers // self.register_granule))
        fitting = self.register_file // (granules * self.register_granule)
        return min(self.max_waves_per_simd, fitting)
