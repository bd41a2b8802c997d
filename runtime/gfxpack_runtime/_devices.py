"""Listing the devices that this machine has."""

from typing import NamedTuple

from gfxpack_runtime._errors import NoDeviceError
from gfxpack_runtime._library import StrPath, call, core, from_c, to_c
from gfxpack_runtime._model import default_library

MAX_DEVICES = 256


class Device(NamedTuple):
    device: str
    """As `load` takes it: "hip:0"."""
    target: str
    name: str


def list_devices(driver: str, library: StrPath | None = None) -> list[Device]:
    """The devices of "hip", "cuda" or "emu". If there are none, `NoDeviceError` says why."""
    ffi, lib = core()
    found = ffi.new("gfxpack_device_info[]", MAX_DEVICES)
    count = ffi.new("size_t *", MAX_DEVICES)
    library = library or default_library(driver)
    call(lib.gfxpack_tools_list_devices, to_c(driver), to_c(library), found, count)
    return [
        Device(from_c(info.device), from_c(info.target), from_c(info.name))
        for info in found[0 : count[0]]
    ]


def list_gpus() -> list[Device]:
    """Every real GPU, in the order that the device "auto" tries them."""
    gpus = []
    for driver in ("hip", "cuda"):
        try:
            gpus += list_devices(driver)
        except NoDeviceError:
            continue
    return gpus
