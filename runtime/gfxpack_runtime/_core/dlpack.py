"""Sharing device memory with other libraries through DLPack's capsules."""

import ctypes
from typing import Any

import numpy as np

from gfxpack_runtime._core.arrays import DeviceArray, byte_interface
from gfxpack_runtime._core.dtypes import numpy_dtype
from gfxpack_runtime._errors import Error

# DLPack's type code and bits.
_TYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}
_NAMES = {code: name for name, code in _TYPES.items()}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """DLTensor, with which a DLManagedTensor starts."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


class _Disguise:
    """Lets NumPy hold a device array, whose memory it is never asked to read."""

    def __init__(self, array: DeviceArray) -> None:
        self.array = array
        self.__array_interface__ = byte_interface(array.address, array.nbytes)


def export(array: DeviceArray, device: tuple[int, int]) -> Any:
    """NumPy makes the capsule, since its deleter is C and so is safe while Python shuts down."""
    if array.dtype not in _TYPES:
        raise BufferError(f"DLPack has no type for {array.dtype} in whole bytes.")
    words = np.asarray(_Disguise(array)).view(f"u{numpy_dtype(array.dtype).itemsize}")
    capsule = words.reshape(array.shape).__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device[:] = device
    tensor.code, tensor.bits = _TYPES[array.dtype]
    return capsule


def borrow(value: Any, what: str, device: tuple[int, int], stream: int) -> DeviceArray:
    """The memory of another library's array, which `stream` will see once that has written it."""
    if (found := tuple(map(int, value.__dlpack_device__()))) != device:
        raise Error(f"{what} is on DLPack device {found}, but the model is on {device}.")
    try:
        capsule = value.__dlpack__(stream=stream)
        tensor = _tensor_in(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{what} cannot be shared through DLPack: {error}") from None
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _NAMES:
        raise Error(f"{what} has a type that no bundle takes.")
    shape = tensor.shape[: tensor.rank]
    if tensor.strides and not _is_dense(shape, tensor.strides[: tensor.rank]):
        raise Error(f"{what} is in device memory and is not contiguous; pass a contiguous copy.")
    # A capsule that nobody consumes calls the producer's deleter when it is dropped.
    dtype = _NAMES[tensor.code, tensor.bits]
    return DeviceArray(tensor.data + tensor.offset, shape, dtype, owner=capsule)


def _tensor_in(capsule: Any) -> _Tensor:
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def _is_dense(shape: list[int], strides: list[int]) -> bool:
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size > 1 and stride != expected:
            return 0 in shape
        expected *= size
    return True
