"""Choosing a device, and what is said when there is none."""

import ctypes.util
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import gfxpack_runtime
from gfxpack._bundle import Bundle
from gfxpack_runtime import Error, UsageError
from gfxpack_runtime._core.devices import Device, list_devices, list_gpus
from gfxpack_runtime._errors import NoDeviceError
from gfxpack_runtime._tools.doctor import diagnose
from support.bundles import check_diamond, diamond
from support.native import MockDriver, compile_c, mock_library


def with_kernels(target, change):
    (main,) = diamond(target).entries
    (program,) = main.programs[target]
    program = replace(program, kernels=tuple(map(change, program.kernels)))
    return Bundle((replace(main, programs={target: (program,)}),))


@pytest.mark.parametrize(
    ("gpus", "device", "chosen"),
    [
        (["gfx942:sramecc+:xnack-"], "auto", ("hip:0", "gfx942")),
        (["gfx1036", "gfx1151", "gfx942"], "auto", ("hip:1", "gfx1151")),
        (["gfx1036", "gfx1151", "gfx942"], "hip:2", ("hip:2", "gfx942")),
        (["sm_86", "sm_90"], "cuda", ("cuda:1", "sm_90")),
        (["gfx942", "gfx1151"], "emu", ("emu:gfx1151", "gfx1151")),
        (["gfx1100", "gfx942"], "emu", ("emu:gfx942", "gfx942")),
        (["gfx1151", "gfx942"], "emu:GFX942", ("emu:gfx942", "gfx942")),
    ],
)
def test_the_device_is_one_that_the_bundle_has_a_program_for(diamond_path, gpus, device, chosen):
    with MockDriver.with_gpus(*gpus).load(diamond_path, device) as model:
        assert (model.device, model.target) == chosen
        check_diamond(model, 65)


@pytest.mark.parametrize(
    ("gpus", "device", "message"),
    [
        (
            ["gfx1100"],
            "auto",
            (
                r"no program for gfx1100 \(hip:0\), only for gfx1151, gfx942, sm_90; "
                "build it with --target gfx1100, or use --device emu"
            ),
        ),
        (["gfx1151", "gfx1100"], "hip:1", r"no program for gfx1100 \(hip:1\)"),
        (["gfx115"], "hip", "no program for gfx115 "),
        (["gfx1151"], "hip:1", "no device hip:1; the last is hip:0"),
        ([], "auto", "HIP finds no GPU .*--device emu"),
        ([], "cuda", "CUDA finds no GPU .*--device emu"),
        (["gfx1100"], "emu:gfx1100", r"no program for gfx1100 .*--target gfx1100\.$"),
        (["gfx90a", "gfx942"], "emu:gfx9", "cannot run gfx9; it has gfx90a, gfx942"),
        (["gfx1100"], "emu", "cannot run gfx1151, gfx942, sm_90; it has gfx1100"),
        (["gfx1151"], "cpu", r"no program for cpu\S* \(cpu\), .*--target cpu\S*\.$"),
    ],
)
def test_the_lack_of_a_device_is_explained(diamond_path, gpus, device, message):
    with pytest.raises(NoDeviceError, match=message):
        MockDriver.with_gpus(*gpus).load(diamond_path, device)


def test_a_discrete_gpu_comes_before_an_integrated_one(diamond_path):
    mock = MockDriver.with_gpus("gfx1151", "gfx1100", "gfx942")
    mock.integrated_devices = 0b001
    assert [each.device for each in list_gpus(mock_library())] == ["hip:1", "hip:2", "hip:0"]
    assert mock.load(diamond_path, "auto").device == "hip:2"
    mock.integrated_devices = 0b101
    assert mock.load(diamond_path, "auto").device == "hip:0"


FINDING_HIP = """
import ctypes, sys
from gfxpack_runtime._tools.doctor import diagnose
for loaded in sys.argv[1:]:
    ctypes.CDLL(loaded)
print(diagnose().lines[1])
"""


@pytest.mark.parametrize("first", range(5))
def test_hip_is_looked_for_in_order(tmp_path, first):
    places = {
        "loaded": "loaded/libamdhip64-0f3c.so.6",
        "ROCM_PATH": "ROCM_PATH/lib/libamdhip64.so.6",
        "HIP_PATH": "HIP_PATH/lib/libamdhip64.so.7",
        "PYTHONPATH": "PYTHONPATH/_rocm_sdk_core/lib/libamdhip64.so.7",
        "LD_LIBRARY_PATH": "LD_LIBRARY_PATH/libamdhip64.so.7",
    }
    present = [tmp_path / path for path in places.values()][first:]
    for path in present:
        path.parent.mkdir(parents=True)
        shutil.copy(mock_library(), path)
    environment = {**os.environ, **{name: str(tmp_path / name) for name in places}}
    environment["PYTHONPATH"] += os.pathsep + os.environ.get("PYTHONPATH", "")
    command = [sys.executable, "-c", FINDING_HIP, *present[: first == 0]]
    found = subprocess.check_output(command, text=True, env=environment)
    assert found == f"HIP library: {present[0]}\n"


def test_a_missing_temporary_folder_is_not_called_a_lack_of_memory(mock, diamond_path, monkeypatch):
    mock.refuses_streams = True
    with pytest.raises(Error, match=r"creating a stream failed.*free some memory"):
        mock.load(diamond_path)
    monkeypatch.setenv("TMPDIR", str(diamond_path.parent / "absent"))
    with pytest.raises(Error, match=r"needs a temporary folder .*absent.*set TMPDIR"):
        mock.load(diamond_path)


def test_a_missing_library_points_to_the_emulator(diamond_path, tmp_path):
    with pytest.raises(NoDeviceError, match=r"no HIP library .*absent\.so.*--device emu"):
        gfxpack_runtime.load(diamond_path, driver_library=tmp_path / "absent.so")


@pytest.mark.skipif(sys.platform != "linux", reason="symbols have versions only there")
def test_a_dependency_that_is_too_old_points_to_the_library_path(diamond_path, tmp_path):
    """As when NumPy has loaded the system's libstdc++, and ROCm needs its own."""
    (needed := tmp_path / "needed.c").write_text("void needed(void) {}")
    (hip := tmp_path / "hip.c").write_text("void needed(void); void hipInit(void) { needed(); }")
    for age in ("old", "new"):
        (script := tmp_path / f"{age}.map").write_text(f"{age} {{ global: needed; }};")
        linking = f"-Wl,-soname,libneeded.so,--version-script,{script}"
        compile_c("-shared", "-fPIC", linking, needed, "-o", tmp_path / f"{age}.so")
    compile_c("-shared", "-fPIC", hip, tmp_path / "new.so", "-o", library := tmp_path / "hip.so")
    ctypes.CDLL(str(tmp_path / "old.so"))

    with pytest.raises(NoDeviceError, match=r"version `new' not found.* first in LD_LIBRARY_PATH"):
        gfxpack_runtime.load(diamond_path, driver_library=library)
    report = "\n".join(diagnose(library).lines)
    assert f"Put {tmp_path} first in LD_LIBRARY_PATH" in report
    assert "Install the HIP runtime" not in report


def test_a_library_that_lacks_a_call_is_refused(diamond_path):
    with pytest.raises(NoDeviceError, match="lacks hipInit; upgrade to ROCm 6"):
        gfxpack_runtime.load(diamond_path, driver_library=ctypes.util.find_library("m"))


def test_auto_never_falls_back_to_the_emulator(diamond_path):
    if list_gpus():
        pytest.skip("this machine has a GPU")
    with pytest.raises(NoDeviceError, match="--device emu"):
        gfxpack_runtime.load(diamond_path)


@pytest.mark.parametrize(
    "device", ["gpu", "", "hip:", "hip:-1", "hip:x", "hips", "emu:", "auto:0", 0, "a\0"]
)
def test_a_malformed_device_is_wrong_usage(diamond_path, device):
    with pytest.raises(UsageError, match=r"unknown device|not a valid name"):
        gfxpack_runtime.load(diamond_path, device)


def test_devices_are_listed():
    MockDriver.with_gpus("gfx90a:xnack-", "gfx1201")
    assert list_devices("hip", mock_library()) == [
        Device("hip:0", "gfx90a", "Mock GPU"),
        Device("hip:1", "gfx1201", "Mock GPU"),
    ]


def test_cuda_kernels_get_more_than_48_kb_of_shared_memory(write):
    path = write(with_kernels("sm_90", lambda kernel: replace(kernel, dynamic_lds_bytes=100_000)))
    with MockDriver.with_gpus("sm_90").load(path) as model:
        check_diamond(model, 9)


@pytest.mark.parametrize("waits", [False, True])
def test_only_a_kernel_that_waits_by_itself_is_launched_early(write, waits):
    wait = b"griddepcontrol.wait;" * waits
    path = write(with_kernels("sm_90", lambda kernel: replace(kernel, code=wait + kernel.code)))
    mock = MockDriver.with_gpus("sm_90")
    with mock.load(path) as model:
        check_diamond(model, 9)
    assert bool(mock.early_launches) == waits


@pytest.mark.parametrize(
    ("blocks", "lds_bytes"), [(1, 100), (2, 60_000), (4, 40_000), (8, 24_000), (16, 100)]
)
def test_an_early_launch_leaves_a_unit_room_for_just_its_share_of_the_grid(
    write, blocks, lds_bytes
):
    def waiting(kernel):
        return replace(kernel, code=b"griddepcontrol.wait;" + kernel.code, dynamic_lds_bytes=100)

    mock = MockDriver.with_gpus("sm_90")  # It has two units, each with 120,000 bytes.
    with mock.load(write(with_kernels("sm_90", waiting))) as model:
        check_diamond(model, min(64 * blocks, 1000))
    assert mock.last_early_lds_bytes == lds_bytes


@pytest.mark.parametrize(
    ("target", "spoil"),
    [
        ("gfx1151", lambda code: b""),
        ("gfx1151", lambda code: code[:63]),
        ("gfx1151", lambda code: code[:-1]),
        ("gfx1151", lambda code: code[:18] + b"\x3e" + code[19:]),
        ("gfx1151", lambda code: code[:96] + b"\xff" * 8 + code[104:]),
        ("sm_90", lambda code: b"\0" + code),
    ],
    ids=["empty", "no header", "sections cut", "x86", "segment too long", "not PTX"],
)
def test_a_malformed_code_object_never_reaches_the_driver(write, target, spoil):
    path = write(with_kernels(target, lambda kernel: replace(kernel, code=spoil(kernel.code))))
    mock = MockDriver.with_gpus(target)
    with pytest.raises(Error, match="code object is malformed"):
        mock.load(path)
    assert mock.modules_loaded == 0


def test_the_ptx_compilers_complaint_is_passed_on(write):
    path = write(with_kernels("sm_90", lambda kernel: replace(kernel, code=b".version nonsense")))
    with pytest.raises(Error, match=r"(?s)loading kernel 'add' failed.*line 1 is nonsense"):
        MockDriver.with_gpus("sm_90").load(path)


def test_a_missing_symbol_is_named(mock, write):
    path = write(with_kernels("gfx1151", lambda kernel: replace(kernel, symbol="subtract")))
    with pytest.raises(Error, match=r"kernel 'subtract' failed.*error 500.*code lacks"):
        mock.load(path)
