"""Turning named arrays into the C core's lists of tensors."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from gfxpack_runtime._entry import Entry, TensorInfo, each
from gfxpack_runtime._errors import Error, UsageError
from gfxpack_runtime._library import call, core, from_c

Array = np.ndarray[Any, np.dtype[Any]]


class DeviceArray(NamedTuple):
    """A dense, row-major array that the caller keeps in device memory."""

    address: int
    nbytes: int
    dtype: str
    shape: tuple[int, ...]


class Arguments:
    """The tensors of one entry point, filled in afresh for each run of one context."""

    def __init__(self, entry: Entry, handle: Any) -> None:
        ffi, lib = core()
        self.entry, self.handle = entry, handle
        self._inputs = ffi.new("gfxpack_tensor[]", len(entry.inputs))
        self._outputs = ffi.new("gfxpack_tensor[]", len(entry.outputs))
        self.for_c = (handle, self._inputs, len(entry.inputs), self._outputs, len(entry.outputs))
        self._input_names = {info.name for info in entry.inputs}
        self._input_dtypes = []
        for tensor, info in zip(self._inputs, each(lib.gfxpack_entry_input, handle), strict=True):
            tensor.dtype = info.dtype
            self._input_dtypes.append(_numpy_dtype(info.dtype))
        self._output_dtypes = [
            _numpy_dtype(info.dtype) for info in each(lib.gfxpack_entry_output, handle)
        ]

    def bind_inputs(self, inputs: Mapping[str, Any]) -> list[Array | DeviceArray]:
        """Returns the arrays that the tensors point into, to be kept until the run is over."""
        if not isinstance(inputs, Mapping):
            raise UsageError(f"inputs must map names to arrays, not be a {type(inputs).__name__}.")
        if inputs.keys() != self._input_names:
            raise Error(self._complain_of_names(inputs))
        _, lib = core()
        arrays = []
        for tensor, info, dtype in zip(
            self._inputs, self.entry.inputs, self._input_dtypes, strict=True
        ):
            array = _conform(inputs[info.name], info, dtype)
            tensor.rank = len(array.shape)
            tensor.shape = array.shape[: lib.GFXPACK_MAX_RANK]
            _point_at(tensor, array)
            arrays.append(array)
        return arrays

    def bind_outputs(self, on_device: Mapping[str, DeviceArray]) -> dict[str, Array]:
        """Allocates the outputs that do not stay on the device."""
        _, lib = core()
        call(lib.gfxpack_describe_outputs, *self.for_c)
        arrays = {}
        for tensor, info, dtype in zip(
            self._outputs, self.entry.outputs, self._output_dtypes, strict=True
        ):
            if info.name in on_device:
                _point_at(tensor, on_device[info.name])
                continue
            # A model may list one output twice.
            if info.name not in arrays:
                arrays[info.name] = np.empty(tuple(tensor.shape[0 : tensor.rank]), dtype)
            _point_at(tensor, arrays[info.name])
        return arrays

    def _complain_of_names(self, inputs: Mapping[str, Any]) -> str:
        names = [info.name for info in self.entry.inputs]
        expected = f"the model takes {', '.join(map(repr, names)) or 'no inputs'}"
        if unknown := [name for name in inputs if name not in names]:
            return f"there is no input named {' or '.join(map(repr, unknown))}; {expected}."
        missing = [name for name in names if name not in inputs]
        return f"no value was given for input {' or '.join(map(repr, missing))}; {expected}."


def _numpy_dtype(code: int) -> np.dtype[Any]:
    """NumPy lacks bfloat16 and the 8-bit floats; without ml_dtypes they are raw bytes."""
    _, lib = core()
    name = from_c(lib.gfxpack_dtype_name(code))
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name)
    if find_spec("ml_dtypes") is None:
        return np.dtype((np.void, lib.gfxpack_dtype_bytes(code)))
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def _conform(value: Any, info: TensorInfo, dtype: np.dtype[Any]) -> Array | DeviceArray:
    """Makes an input dense and of native byte order. Its type is checked, never converted."""
    if isinstance(value, DeviceArray):
        if value.dtype == info.dtype:
            return value
        raise _wrong_type(info, value.dtype)
    try:
        array = np.asarray(value, order="C")
        # Python's own numbers have no width, so they take the model's.
        if type(value) in (list, tuple, int, float) and _numbers_fit(array, dtype):
            array = np.asarray(value, dtype, order="C")
    except (ValueError, TypeError, OverflowError) as error:
        raise Error(f"input {info.name!r} is not an array of {info.dtype}: {error}") from None

    if array.dtype == dtype:
        return array
    if array.dtype.name == info.dtype:
        return array.astype(dtype)
    # A .npz file holds the types that NumPy lacks as raw bytes.
    if dtype.isbuiltin != 1 and array.dtype == np.dtype((np.void, dtype.itemsize)):
        return array
    raise _wrong_type(info, array.dtype.name)


def _numbers_fit(numbers: Array, dtype: np.dtype[Any]) -> bool:
    kinds = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind, "biuf")
    return numbers.size == 0 or numbers.dtype.kind in kinds


def _wrong_type(info: TensorInfo, given: str) -> Error:
    return Error(f"input {info.name!r} has type {given}, but the model takes {info.dtype}.")


def _point_at(tensor: Any, array: Array | DeviceArray) -> None:
    ffi, lib = core()
    on_device = isinstance(array, DeviceArray)
    address = array.address if isinstance(array, DeviceArray) else array.ctypes.data
    tensor.memory = lib.GFXPACK_DEVICE if on_device else lib.GFXPACK_HOST
    tensor.data = ffi.cast("void *", address)
    tensor.bytes = array.nbytes
