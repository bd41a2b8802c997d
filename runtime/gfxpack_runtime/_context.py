"""A context: one thread's memory and streams for running a model."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from gfxpack_runtime._arguments import Arguments, Array, DeviceArray
from gfxpack_runtime._entry import Entry
from gfxpack_runtime._errors import Error
from gfxpack_runtime._library import call, core


class Context:
    """Runs a model beside its other contexts, sharing its weights. See `Model.context`."""

    def __init__(self, model: Any, entries: Sequence[tuple[Entry, Any]]) -> None:
        ffi, lib = core()
        self._arguments = {entry.name: Arguments(entry, handle) for entry, handle in entries}
        self._lock = threading.RLock()
        created = ffi.new("gfxpack_context **")
        call(lib.gfxpack_context_create, model, created)
        self._handle: Any = ffi.gc(created[0], lib.gfxpack_context_destroy)

    def run(self, inputs: Mapping[str, Any], *, entry: str | None = None) -> dict[str, Array]:
        """Runs an entry point, by default the first, and returns new arrays by output name."""
        return self._run(inputs, entry, {})

    def close(self) -> None:
        """Frees the context's device memory, after any run that is under way."""
        ffi, _ = core()
        with self._lock:
            if self._handle is not None:
                ffi.release(self._handle)
                self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(
        self, inputs: Mapping[str, Any], entry: str | None, on_device: Mapping[str, DeviceArray]
    ) -> dict[str, Array]:
        _, lib = core()
        arguments = self._arguments_of(entry)
        with self._exclusive() as handle:
            kept_alive = arguments.bind_inputs(inputs)
            outputs = arguments.bind_outputs(on_device)
            call(lib.gfxpack_run, handle, *arguments.for_c)
            del kept_alive
        return outputs

    def _arguments_of(self, entry: str | None) -> Arguments:
        if entry is None:
            return next(iter(self._arguments.values()))
        if entry not in self._arguments:
            names = ", ".join(map(repr, self._arguments))
            raise Error(f"there is no entry point named {entry!r}; the bundle has {names}.")
        return self._arguments[entry]

    @contextmanager
    def _exclusive(self) -> Iterator[Any]:
        with self._lock:
            if self._handle is None:
                raise Error("the model or its context has been closed.")
            yield self._handle
