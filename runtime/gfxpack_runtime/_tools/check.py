"""Proving a bundle on a device, with the samples that it carries."""

import math
from typing import NamedTuple

import numpy as np

from gfxpack_runtime._bundle.container import BundleFile
from gfxpack_runtime._bundle.manifest import Record
from gfxpack_runtime._core.model import Model
from gfxpack_runtime._errors import Error
from gfxpack_runtime._tools.samples import sample_arrays
from gfxpack_runtime._tools.values import as_numbers, is_float
from gfxpack_runtime._types import Array


class Verdict(NamedTuple):
    sample: int
    output: str
    passed: bool
    detail: str


def check_samples(model: Model) -> list[Verdict]:
    file = BundleFile(model._path)
    if not file.manifest.get("samples"):
        raise Error(f"'{file.path}' has no samples; `gfxpack verify --embed` adds them.")
    verdicts = []
    with model.context() as context:
        try:
            for number, sample in enumerate(file.manifest["samples"], start=1):
                if not sample["continues"]:
                    context.reset()
                outputs = context.run(sample_arrays(file, sample["inputs"]), entry=sample["entry"])
                for name, expected in sample_arrays(file, sample["outputs"]).items():
                    dtype = sample["outputs"][name]["dtype"]
                    found = _judge(outputs[name], expected, dtype, sample)
                    verdicts.append(Verdict(number, name, *found))
        except (LookupError, TypeError) as error:
            raise Error(f"'{file.path}' is damaged: a sample is malformed ({error}).") from None
    return verdicts


def _judge(actual: Array, expected: Array, dtype: str, limits: Record) -> tuple[bool, str]:
    """The rules are those of `gfxpack verify`."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False, f"is {actual.dtype}{list(actual.shape)}, not {dtype}{list(expected.shape)}"
    got, wanted = (as_numbers(x.ravel(), dtype).astype(np.float64) for x in (actual, expected))
    finite = np.isfinite(got) & np.isfinite(wanted)
    wrong = ~finite & ~np.isclose(got, wanted, equal_nan=True)
    got, wanted = np.where(finite, got, 0), np.where(finite, wanted, 0)
    scale = float(np.abs(wanted).max(initial=0)) or 1.0  # Squares of doubles could overflow.
    with np.errstate(over="ignore"):
        error = np.abs(got - wanted)
        error_norm, norm = (float(np.linalg.norm(x / scale)) for x in (error, wanted))
    relative_l2 = error_norm / norm if norm else (math.inf if error_norm else 0.0)

    is_elementwise = limits["rtol"] is not None or limits["atol"] is not None
    if is_elementwise:
        rtol, rms = limits["rtol"] or 0, scale * norm / math.sqrt(max(wanted.size, 1))
        atol = rtol * rms if limits["atol"] is None else limits["atol"]
        wrong |= error > atol + rtol * np.abs(wanted)
    elif not is_float(dtype):
        wrong = np.ravel(actual != expected)
    if wrong.any():
        return False, f"differs in {wrong.sum()} of {wrong.size} values"
    detail = f"relative L2 error {relative_l2:.1e}"
    if is_elementwise or relative_l2 <= limits["relative_l2"]:
        return True, detail
    return False, f"{detail}, past {limits['relative_l2']:g}"
