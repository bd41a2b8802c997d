"""The decorator, which sends each call of `forward` to the server of its module."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from gfxpack._errors import UsageError
from gfxpack._frontends.pytorch.ranges import DEFAULT_BOUND
from gfxpack.torch._counting import Counters
from gfxpack.torch._programs import Settings
from gfxpack.torch._serving import Server

_Class = TypeVar("_Class", bound=type[torch.nn.Module])

# Beside the modules rather than in them, so that those can still be copied and pickled.
_SERVERS: weakref.WeakKeyDictionary[torch.nn.Module, dict[object, Server]]
_SERVERS = weakref.WeakKeyDictionary()
_COUNTERS: weakref.WeakKeyDictionary[torch.nn.Module, Counters] = weakref.WeakKeyDictionary()


def bundled(
    *,
    device: str = "auto",
    precision: str | None = None,
    dynamic_dims: Mapping[str, int | Sequence[int]] | None = None,
    max_size: int = DEFAULT_BOUND,
    max_data_size: int | None = None,
    fallback: str | None = None,
    backend: str = "gfxpack",
    cache_dir: str | os.PathLike[str] | None = None,
) -> Callable[[_Class], _Class]:
    """A decorator for a module's class: `forward` is built at its first call and run from a bundle.

    Args:
        device: Where to run, as in `gfxpack_runtime.load`. The build is for that device.
        precision: As in `gfxpack.build`.
        dynamic_dims: The axes that vary, by argument. By default, the first of each argument that
            is annotated as a tensor.
        max_size: The bound of those axes. A call beyond it builds another bundle.
        max_data_size: As in `gfxpack.build`.
        fallback: "eager" runs in PyTorch whatever cannot be compiled, instead of raising.
        backend: "eager" turns compilation off.
        cache_dir: Where to keep the bundles; by default beside the cache of kernels.
    """
    if fallback not in (None, "eager") or backend not in ("gfxpack", "eager"):
        raise UsageError('fallback must be None or "eager", and backend "gfxpack" or "eager".')
    if not isinstance(max_size, int) or max_size < 1:
        raise UsageError(f"max_size must be 1 or more, not {max_size!r}.")
    folder = None if cache_dir is None else Path(cache_dir)
    settings = Settings(device, precision, max_size, max_data_size, bool(fallback), folder)

    def decorate(cls: _Class) -> _Class:
        if not isinstance(cls, type) or not issubclass(cls, torch.nn.Module):
            raise UsageError("bundled() decorates a subclass of torch.nn.Module.")
        original = cls.forward

        @functools.wraps(original)
        def forward(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            # Inside another module's trace, this one is simply a part of it.
            if backend == "eager" or torch.compiler.is_compiling():
                return original(self, *args, **kwargs)
            servers = _SERVERS.setdefault(self, {})
            if original not in servers:
                servers[original] = Server(settings, counters(self), dynamic_dims)
            return servers[original].call(self, original.__get__(self), args, kwargs)

        cls.forward = forward
        return cls

    return decorate


def counters(module: torch.nn.Module) -> Counters:
    """What an instance of a decorated class has built and run. Later calls update it."""
    return _COUNTERS.setdefault(module, Counters())
