"""One trace of a module as a loaded bundle, built or else found on disk by its content."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import torch

import gfxpack_runtime
from gfxpack._api import build
from gfxpack._autotune.source_cache import COMPILER_HASH
from gfxpack._errors import Error
from gfxpack._frontends.devices import find_device
from gfxpack._frontends.onnx import registry
from gfxpack._frontends.pytorch.arguments import CallArguments, to_numpy
from gfxpack._frontends.pytorch.exporting import export_call
from gfxpack._ir.dtypes import Array
from gfxpack._targets import alone
from gfxpack._toolchain import default_cache
from gfxpack.torch._counting import Counters


@dataclass(frozen=True)
class Settings:
    device: str
    precision: str | None
    max_size: int
    max_data_size: int | None
    falls_back: bool
    cache_dir: Path | None


class TorchProgram:
    def __init__(
        self,
        module: torch.nn.Module,
        function: Callable[..., Any],
        arguments: CallArguments,
        axes: Mapping[str, Collection[int]],
        settings: Settings,
        counters: Counters,
    ) -> None:
        self._trace, self._nesting = export_call(module, function, arguments, axes)
        # Past the bound, the next power of two spares a size that grows a build at every call.
        largest = max((x.example for x in self._trace.dimensions.values()), default=0)
        rounded = 1 << (largest - 1).bit_length()
        self._bounds = self._trace.bounds(
            rounded if largest > settings.max_size else settings.max_size
        )
        self._outputs = [output.name for output in self._trace.model.graph.output]
        self._loaded = _load(self._trace.model, self._bounds, settings, counters)
        self._trace.model.Clear()  # The weights are on the device now.

    def accepts(self, arguments: CallArguments) -> bool:
        return self._trace.accepts([x.shape for x in arguments.tensors.values()], self._bounds)

    def run(self, arguments: CallArguments) -> Any:
        """The results lie where the first argument does."""
        tensors = arguments.tensors.values()
        place = next((x.device for x in tensors), "cpu")
        inputs = dict(zip(self._trace.shapes, map(to_numpy, tensors), strict=True))
        outputs = self._loaded.run(inputs)
        return self._nesting.fill(_from_numpy(outputs[name]).to(place) for name in self._outputs)


def _load(
    model: onnx.ModelProto, dims: Mapping[str, Any], settings: Settings, counters: Counters
) -> gfxpack_runtime.Model:
    device = find_device(settings.device)
    options: dict[str, Any] = {
        "targets": [alone(device.target)],
        "dims": dims,
        "precision": settings.precision,
        "max_data_size": settings.max_data_size,
    }

    def build_and_load(path: Path) -> gfxpack_runtime.Model:
        build(model, output=path, **options)
        counters.builds += 1
        return gfxpack_runtime.load(path, device.device)

    if registry.USER_OPERATORS:  # No key could tell when a user's function has changed.
        with tempfile.TemporaryDirectory(prefix="gfxpack-") as temporary:
            return build_and_load(Path(temporary) / "model.gfxpack")
    folder = settings.cache_dir or default_cache().root / "torch"
    path = folder / f"{_digest(model, options)}.gfxpack"
    with suppress(gfxpack_runtime.Error):  # It is absent or damaged.
        loaded = gfxpack_runtime.load(path, device.device)
        counters.cache_hits += 1
        return loaded
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder '{folder}': {error.strerror}") from error
    return build_and_load(path)


def _digest(model: onnx.ModelProto, options: Mapping[str, Any]) -> str:
    """Of the compiler, the computation and the weights, but not of notes such as stack traces."""
    digest = hashlib.sha256(repr((gfxpack_runtime.__version__, COMPILER_HASH, options)).encode())
    graph = model.graph
    for part in (*graph.input, *graph.initializer, *graph.node, *graph.output, *model.functions):
        part.ClearField("metadata_props")
        digest.update(hashlib.sha256(part.SerializeToString(deterministic=True)).digest())
    return digest.hexdigest()


def _from_numpy(x: Array) -> torch.Tensor:
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)
