"""Loading a bundle onto a device."""

import threading
import weakref
from collections.abc import Mapping
from typing import Any, Self

from gfxpack_runtime._arguments import Array
from gfxpack_runtime._context import Context
from gfxpack_runtime._entry import describe_entry, each
from gfxpack_runtime._errors import Error
from gfxpack_runtime._library import StrPath, call, core, emulator_path, from_c, to_c

MAX_WINDOW_BYTES = 16 << 20


class Model:
    """A bundle on a device. `load` makes one.

    Attributes:
        device: The device that was chosen, such as "hip:0" or "emu:gfx1151".
        target: Its processor, such as "gfx1151".
        entries: The entry points by name.
        inputs, outputs, dimensions: Those of the first entry point.
    """

    def __init__(self, handle: Any, path: StrPath) -> None:
        ffi, lib = core()
        self._handle: Any = ffi.gc(handle, lib.gfxpack_unload)
        self._path = path
        self._lock = threading.RLock()
        self._contexts: weakref.WeakSet[Context] = weakref.WeakSet()
        self._own_context: Context | None = None
        self._entries = [
            (describe_entry(entry), entry) for entry in each(lib.gfxpack_model_entry, handle)
        ]

        device = lib.gfxpack_model_device(handle)
        self.device, self.target = from_c(device.device), from_c(device.target)
        self.entries = {entry.name: entry for entry, _ in self._entries}
        _, self.inputs, self.outputs, self.dimensions = self._entries[0][0]

    def run(self, inputs: Mapping[str, Any], *, entry: str | None = None) -> dict[str, Array]:
        """Runs an entry point, by default the first, and returns new arrays by output name.

        Threads that call this take turns. To run at once, give each its own `context()`.
        """
        return self._default_context().run(inputs, entry=entry)

    def context(self) -> Context:
        """A new arena and streams over the same weights."""
        with self._lock:
            if self._handle is None:
                raise Error("the model has been closed.")
            context = Context(self._handle, self._entries)
            self._contexts.add(context)
            return context

    def close(self) -> None:
        """Frees the model's device memory and closes its contexts."""
        ffi, _ = core()
        with self._lock:
            for context in list(self._contexts):
                context.close()
            if self._handle is not None:
                ffi.release(self._handle)
                self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gfxpack_runtime.Model {str(self._path)!r} on {self.device}>"

    def _default_context(self) -> Context:
        with self._lock:
            if self._own_context is None:
                self._own_context = self.context()
            return self._own_context


def load(
    path: StrPath,
    device: str = "auto",
    *,
    graphs: bool = True,
    driver_library: StrPath | None = None,
) -> Model:
    """Checks a bundle and puts it on a device.

    Args:
        path: The bundle.
        device: "auto", "hip[:N]", "cuda[:N]" or "emu[:PROCESSOR]". "auto" never emulates.
        graphs: Whether to replay captured graphs, rather than launch kernels one by one.
        driver_library: A library to open in place of the device's usual one.

    Raises:
        gfxpack_runtime.Error: If the bundle is unreadable, or no such device can run it.
    """
    ffi, lib = core()
    device_name = to_c(device)
    library_name = to_c(driver_library or default_library(str(device)))

    # An exception, Ctrl-C for one, cannot pass through C: it is kept and raised afterwards.
    raised: list[BaseException] = []
    decompress = ffi.callback(
        "gfxpack_decompress", _decompress, -1, lambda kind, value, traceback: raised.append(value)
    )
    options = {
        "struct_size": ffi.sizeof("gfxpack_options"),
        "device": device_name,
        "driver_library": library_name,
        "decompress": decompress,
        "plain_launches": not graphs,
    }
    loaded = ffi.new("gfxpack_model **")
    try:
        call(lib.gfxpack_load, to_c(path or ""), ffi.new("gfxpack_options *", options), loaded)
    except Error:
        if raised:
            raise raised[0] from None
        raise
    return Model(loaded[0], path)


def default_library(device: str) -> str | None:
    return emulator_path() if device.partition(":")[0] == "emu" else None


def _decompress(
    user: Any, destination: Any, destination_bytes: int, source: Any, source_bytes: int
) -> int:
    import zstandard

    ffi, _ = core()
    decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_WINDOW_BYTES)
    try:
        with decompressor.stream_reader(ffi.buffer(source, source_bytes)) as frame:
            written = frame.readinto(ffi.buffer(destination, destination_bytes))
            return int(written != destination_bytes or frame.read(1) != b"")
    except zstandard.ZstdError:
        return 1
