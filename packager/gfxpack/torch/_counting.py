"""What a decorated module has built and run."""

from dataclasses import dataclass, field


@dataclass
class Latency:
    """The calls at one set of shapes, without the time of building."""

    calls: int = 0
    seconds: float = 0.0

    @property
    def mean(self) -> float:
        return self.seconds / max(self.calls, 1)


@dataclass
class Counters:
    """What `counters` gives. Its fields are for reading."""

    builds: int = 0
    cache_hits: int = 0
    """Bundles that were found on disk, and so not built."""
    build_seconds: float = 0.0
    """Spent on tracing, building and loading."""
    latency: dict[tuple[tuple[int, ...], ...], Latency] = field(default_factory=dict)
    """By the shapes of the tensor arguments."""
    eager_parts: dict[str, str] = field(default_factory=dict)
    """What runs in PyTorch, each with the reason."""
