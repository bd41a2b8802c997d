"""The header-free C++ that precedes every kernel: types, intrinsics and a maths library."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources

from gfxpack._targets import FEATURES, Target

_CONVERTED_FORMATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float4_e2m1fn")


@dataclass(frozen=True)
class Library:
    """A file that a kernel gets only if it calls one of its functions."""

    name: str
    namespace: str
    functions: tuple[str, ...] | None
    """None stands for the whole namespace."""
    needs: tuple[str, ...] = ()
    """All the other libraries that it uses, directly or not."""

    def defines(self, call: str) -> bool:
        namespace, _, function = call.partition("::")
        return namespace == self.namespace and (
            self.functions is None or function in self.functions
        )


LIBRARIES = (
    Library("math_integer", "integer", None),
    Library("math_series", "math", ()),
    Library(
        "math_exponential",
        "math",
        ("exp", "exp_approx", "exp2", "exp2_approx", "log", "pow"),
        needs=("math_series",),
    ),
    Library(
        "math_hyperbolic",
        "math",
        (
            *("sigmoid", "erf", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
            *("sigmoid_approx", "one_plus_tanh_approx", "one_plus_erf_approx"),
        ),
        needs=("math_series", "math_exponential"),
    ),
    Library(
        "math_trigonometric",
        "math",
        ("sin", "cos", "tan", "asin", "acos", "atan"),
        needs=("math_series",),
    ),
    Library("narrow", "narrow", None),
    Library("cpu_nibbles", "nibbles", None),
    Library("team", "team", None),
    Library("direct", "direct", None),
    Library("guarded", "guarded", None),
)
"""Each comes after those that it needs."""


def prelude(target: Target, calls: Iterable[str] | None = None) -> str:
    """The text to put before a kernel: with all libraries, or with those that define `calls`.

    Parsing all of them would add a quarter to the time that a small kernel takes to compile.
    """
    used = (
        LIBRARIES if calls is None else [x for call in calls for x in LIBRARIES if x.defines(call)]
    )
    wanted = {name for library in used for name in (library.name, *library.needs)}
    intrinsics = ("cpu", "cpu_matrices") if target.is_cpu else (target.backend, "shuffle")
    parts = [
        _macros(target),
        *map(_read, ("types", *intrinsics)),
        # The maths library tracks its own rounding errors, so it fuses only where it says so.
        "#pragma clang fp contract(off)\n",
        _read("math_basic"),
        *(_read(library.name) for library in LIBRARIES if library.name in wanted),
        "#pragma clang fp contract(fast)\n",
    ]
    return "\n".join(parts)


def _macros(target: Target) -> str:
    facts = {
        "IS_CPU": int(target.is_cpu),
        "WAVE_SIZE": target.wave_size,
        "SIMDS_PER_UNIT": target.simds_per_unit,
        "REGISTERS_PER_LANE": target.registers_per_lane,
        "BUFFER_FLAGS": hex(target.buffer_flags),
        "DIRECT_TO_LDS_BYTES": target.direct_to_lds_bytes,
        **{f"HAS_{feature.upper()}": int(feature in target.features) for feature in FEATURES},
        **{f"HAS_{name.upper()}": int(name in target.formats) for name in _CONVERTED_FORMATS},
    }
    return "".join(f"#define {name} {value}\n" for name, value in facts.items())


@functools.cache
def _read(name: str) -> str:
    return (resources.files(__name__) / f"{name}.hpp").read_text(encoding="utf-8")
