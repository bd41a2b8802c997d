import shutil

from support.command import gfxpack, succeed
from support.manual import ROOT


def test_no_command_writes_over_what_it_needs(built):
    shutil.copyfile(ROOT / "targets/gfx1151.toml", "gpu.toml")
    succeed("keygen", "private.pem", "public.pem")
    for command in (
        "sign model.gfxpack --key private.pem -o private.pem",
        "diff model.gfxpack model.gfxpack -o ./model.gfxpack",
        "inspect model.gfxpack --html model.gfxpack",
        "verify model.gfxpack --model model.onnx --junit model.gfxpack",
        "verify model.gfxpack --model model.onnx --inputs in.npz --junit in.npz",
        "verify model.gfxpack --model model.onnx --inputs reproducer.inputs.npz --bisect",
        "run model.gfxpack --device emu --inputs in.npz --outputs model.gfxpack",
        "run model.gfxpack --device emu --inputs in.npz --trace in.npz",
        "build model.onnx --dim rows=1 --target gpu.toml -o gpu.toml",
        "selftest --target gpu.toml -o gpu.toml",
    ):
        status, _, err = gfxpack(*command.split())
        assert (status, "would replace" in err) == (2, True), command


def test_no_command_writes_two_outputs_to_one_file(built):
    for command in (
        "run model.gfxpack --device emu --inputs in.npz --outputs new --trace ./new",
        "build model.onnx --dim rows=1 --target gfx1151 -o new --tuning-bundle new",
    ):
        status, _, err = gfxpack(*command.split())
        assert (status, "two outputs" in err) == (2, True), command
