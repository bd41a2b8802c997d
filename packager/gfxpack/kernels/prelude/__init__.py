"""The header-free C++ that precedes every kernel: types, intrinsics and a maths library."""

import functools
from importlib import resources

from gfxpack.targets import FEATURES, Target

_MATHS = ("basic", "series", "exponential", "hyperbolic", "trigonometric")


@functools.cache
def prelude(target: Target) -> str:
    """The text to put before a kernel for this target."""
    facts = {
        "WAVE_SIZE": target.wave_size,
        "SIMDS_PER_UNIT": target.simds_per_unit,
        "BUFFER_FLAGS": hex(target.buffer_flags),
        "HAS_ASYNC_COPY": int(target.async_copy),
        **{f"HAS_{feature.upper()}": int(feature in target.features) for feature in FEATURES},
    }
    return "\n".join(
        [
            "".join(f"#define {name} {value}\n" for name, value in facts.items()),
            *map(_read, ("types", target.backend, "shuffle")),
            # The library tracks its own rounding errors, so it fuses only where it says so.
            "#pragma clang fp contract(off)\n",
            *(_read(f"math_{part}") for part in _MATHS),
            "#pragma clang fp contract(fast)\n",
        ]
    )


def _read(name: str) -> str:
    return (resources.files(__name__) / f"{name}.hpp").read_text(encoding="utf-8")
