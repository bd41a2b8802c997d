"""HIP's calls on the emulator, and a launcher for kernels that come from no bundle."""

import ctypes
import functools
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from gfxpack_runtime._core.emulator import library

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
NON_BLOCKING = 1
THREAD_LOCAL = 1


class HipError(Exception):
    def __init__(self, code, message):
        super().__init__(f"{message} (error {code})")
        self.code = code


def call(name, *arguments):
    """Integers go as 64 bits, which suits narrower parameters too."""
    widened = (ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments)
    if code := getattr(library(), name)(*widened):
        raise HipError(code, library().hipGetErrorString(code).decode())


def create(name, *arguments):
    """Makes a call whose first parameter receives a handle or an address."""
    result = ctypes.c_int64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


@functools.cache
def processors():
    """The emulated processors, in the order of their devices."""
    properties, names = ctypes.create_string_buffer(1472), []
    for ordinal in range(create("hipGetDeviceCount")):
        call("hipGetDevicePropertiesR0600", properties, ordinal)
        names.append(properties[1160:].split(b"\0")[0].split(b":")[0].decode())
    return tuple(names)


@dataclass(frozen=True)
class Pointer:
    """A kernel argument that is a device address."""

    address: int

    def __add__(self, offset):
        return Pointer(self.address + offset)


def pack(arguments):
    """Lays out pointers and NumPy scalars as a C structure does."""
    packed = b""
    for argument in arguments:
        value = np.uint64(argument.address) if isinstance(argument, Pointer) else argument
        packed += bytes(-len(packed) % value.itemsize) + value.tobytes()
    return packed


def three(size):
    return (*(int(each) for each in np.atleast_1d(size)), 1, 1)[:3]


class Gpu(ExitStack):
    """One emulated device. What is made through it is freed at the end of the `with` block."""

    def __init__(self, processor):
        super().__init__()
        self.processor = processor
        call("hipSetDevice", processors().index(processor))
        self.wave_size = create("hipDeviceGetAttribute", 87, processors().index(processor))

    def own(self, handle, destroyer):
        self.callback(call, destroyer, handle)
        return handle

    def allocate(self, size):
        return Pointer(self.own(create("hipMalloc", size), "hipFree"))

    def upload(self, array):
        array = np.ascontiguousarray(array)
        pointer = self.allocate(array.nbytes)
        call("hipMemcpy", pointer.address, array.ctypes.data, array.nbytes, HOST_TO_DEVICE)
        return pointer

    def download(self, pointer, shape, dtype):
        array = np.empty(shape, dtype)
        call("hipDeviceSynchronize")
        call("hipMemcpy", array.ctypes.data, pointer.address, array.nbytes, DEVICE_TO_HOST)
        return array

    def load(self, code, symbol="kernel"):
        module = self.own(create("hipModuleLoadData", code), "hipModuleUnload")
        return create("hipModuleGetFunction", module, symbol.encode())

    def launch(self, function, *arguments, grid=1, block=None, lds_bytes=0, stream=0):
        """The block is by default one wave."""
        packed = pack(arguments)
        buffer, size = ctypes.create_string_buffer(packed), ctypes.c_size_t(len(packed))
        extra = (ctypes.c_size_t * 5)(1, ctypes.addressof(buffer), 2, ctypes.addressof(size), 3)
        sizes = (*three(grid), *three(self.wave_size if block is None else block))
        call("hipModuleLaunchKernel", function, *sizes, lds_bytes, stream, None, extra)

    def stream(self, flags=NON_BLOCKING):
        return self.own(create("hipStreamCreateWithFlags", flags), "hipStreamDestroy")

    def event(self):
        return self.own(create("hipEventCreate"), "hipEventDestroy")

    def order(self, first, then):
        """Makes the stream `then` wait for what the stream `first` holds now."""
        event = self.event()
        call("hipEventRecord", event, first)
        call("hipStreamWaitEvent", then, event, 0)

    def end_capture(self, stream):
        """Gives the executable graph."""
        graph = ctypes.c_int64()
        call("hipStreamEndCapture", stream, ctypes.byref(graph))
        executable = create("hipGraphInstantiateWithFlags", graph.value, 0)
        call("hipGraphDestroy", graph.value)
        return self.own(executable, "hipGraphExecDestroy")


@dataclass(frozen=True)
class Output:
    """A buffer that nothing has written before the launch."""

    shape: int | tuple[int, ...]
    dtype: object


def run(processor, code, *arguments, symbol="kernel", **geometry):
    """Launches a code object's kernel once, on arrays, `Output`s and NumPy scalars.

    Returns what each array and output holds afterwards. `geometry` is that of `Gpu.launch`.
    """
    with Gpu(processor) as gpu:
        placed = [_place(gpu, argument) for argument in arguments]
        gpu.launch(gpu.load(code, symbol), *placed, **geometry)
        return [
            gpu.download(pointer, argument.shape, argument.dtype)
            for argument, pointer in zip(arguments, placed, strict=True)
            if isinstance(argument, np.ndarray | Output)
        ]


def _place(gpu, argument):
    if isinstance(argument, Output):
        return gpu.allocate(int(np.prod(argument.shape)) * np.dtype(argument.dtype).itemsize)
    return gpu.upload(argument) if isinstance(argument, np.ndarray) else argument
