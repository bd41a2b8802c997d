"""Bad input gets one clear message, the right exit status, and leaves no file behind."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from gfxpack_runtime._core.devices import list_gpus
from support.command import gfxpack
from support.models import normal, parse_model

BUILD = "build m.onnx --target gfx1151 -o out.gfxpack"
RUN = "run model.gfxpack --device emu --inputs in.npz --outputs out.npz"
RELU = "(float[4] x) => (float[4] y) { y = Relu(x) }"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def refused(command, *phrases, status=1):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = contents()
    outcome = gfxpack(*command.split())
    assert outcome.status == status, outcome
    assert outcome.err.startswith("error: ")
    assert outcome.err.count("error: ") == 1
    assert [phrase for phrase in phrases if phrase not in outcome.err] == [], outcome.err
    assert contents() == before


def test_a_missing_model():
    refused(BUILD, "m.onnx", "No such file")


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (parse_model(RELU).SerializeToString()[:30], "not an ONNX model"),
        (LFS_POINTER, "git lfs pull"),
    ],
    ids=["empty", "other", "truncated", "pointer"],
)
def test_a_file_that_is_no_model_leaves_the_old_bundle_alone(content, phrase):
    Path("m.onnx").write_bytes(content)
    Path("out.gfxpack").write_bytes(b"the last good build")
    refused(BUILD, "m.onnx", phrase)


def test_missing_external_data():
    model = parse_model("(float[999] x) => (float[999] y) { y = Add(x, b) }", b=normal(999))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.bin")
    Path("weights.bin").unlink()
    refused(BUILD, "weights.bin", "missing")


def test_unsupported_operators_are_all_listed_by_node_name():
    body = "{ [first] a = Frobnicate(x) b = Relu(a) [second] y = Twiddle(b) }"
    onnx.save(parse_model(f"(float[4] x) => (float[4] y) {body}"), "m.onnx")
    refused(BUILD, "Frobnicate", "first", "Twiddle", "second")


def test_a_free_dimension_names_the_flag():
    onnx.save(parse_model(RELU.replace("4", "length")), "m.onnx")
    refused(BUILD, "free dimension 'length'", "--dim length=")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--target gfx1511", "did you mean 'gfx1151'"),
        ("--precision fp17", "use fp32, fp16, bf16"),
        ("--jobs 0", "1 or more"),
        ("--jobs many", "--jobs"),
        ("--compress gzip", "use zstd or none"),
        ("--dim n=9..1", "put the lower bound first"),
        ("--dim n=1..99999999999", "between 0 and 2147483647"),
        ("--dim n=8", "no such free dimension"),
        ("--shape z=4", "no such input"),
        ("--frobnicate", "--frobnicate"),
        ("--target gfx1151 gfx942", "2 models were given: m.onnx, gfx942"),
    ],
)
def test_wrong_usage_exits_with_2(flags, phrase):
    onnx.save(parse_model(RELU), "m.onnx")
    refused(f"{BUILD} {flags}", phrase, status=2)


def test_a_missing_flag_or_command_points_to_the_help():
    refused("build m.onnx -o out.gfxpack", "--target", "gfxpack build --help", status=2)
    refused("biuld", "build", "gfxpack --help", status=2)


@pytest.mark.parametrize(
    ("output", "phrase", "status"),
    [
        ("nowhere/out.gfxpack", "there is no folder 'nowhere'", 1),
        (".", "it is a folder", 1),
        ("m.onnx/out.gfxpack", "Not a directory", 1),
        ("./m.onnx", "would replace the model", 2),
    ],
)
def test_an_output_that_cannot_be_written(output, phrase, status):
    onnx.save(parse_model(RELU), "m.onnx")
    refused(f"build m.onnx --target gfx1151 -o {output}", phrase, status=status)


@pytest.mark.parametrize(
    "command", [RUN, "verify model.gfxpack --model model.onnx --inputs in.npz"]
)
@pytest.mark.parametrize(
    ("inputs", "phrases"),
    [
        ({"z": normal(5, 32)}, ["no input named 'z'", "'x'"]),
        ({}, ["no value was given for input 'x'"]),
        ({"x": normal(5, 31)}, ["'x'", "31", "32"]),
        ({"x": normal(41, 32)}, ["'rows'", "41", "1..40"]),
        ({"x": np.zeros((5, 32))}, ["'x'", "float64", "float32"]),
    ],
    ids=["name", "missing", "shape", "range", "type"],
)
def test_a_wrong_input(built, command, inputs, phrases):
    np.savez("in.npz", **inputs)
    refused(command, *phrases)


def test_inputs_that_are_no_npz_file(built):
    Path("in.npz").write_text("1 2 3")
    refused(RUN, "'in.npz' is not a .npz file")


def flip_a_bit_near_the_end(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


@pytest.mark.parametrize(
    "command", [RUN, "inspect model.gfxpack", "verify model.gfxpack --model model.onnx"]
)
@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (flip_a_bit_near_the_end, "damaged"),
        (lambda data: data[:-100], "truncated"),
        (lambda data: data.replace(b"gfxpack\x01", b"gfxpack\x02", 1), "newer than"),
        (lambda data: b"something else entirely", "not a gfxpack bundle"),
    ],
    ids=["damaged", "truncated", "newer", "other"],
)
def test_a_bad_bundle(built, command, change, phrase):
    bundle = Path("model.gfxpack")
    bundle.write_bytes(change(bundle.read_bytes()))
    refused(command, "model.gfxpack", phrase)


@pytest.mark.parametrize(
    "command", ["run model.gfxpack", "verify model.gfxpack --model model.onnx"]
)
def test_a_device_that_will_not_do(built, command):
    refused(f"{command} --device emu:gfx1201", "gfx1151, gfx942", "--target gfx1201")
    refused(f"{command} --device tpu", "unknown device 'tpu'", status=2)


@pytest.mark.parametrize("device", ["auto", "hip"])
def test_without_a_gpu_the_emulator_is_suggested(built, device):
    if list_gpus():
        pytest.skip("this machine has a GPU")
    refused(RUN.replace("emu", device), "--device emu")


def test_verifying_against_another_model(built):
    onnx.save(parse_model(RELU.replace("x", "image")), "other.onnx")
    refused("verify model.gfxpack --model other.onnx", "was not built from 'other.onnx'", "image")
