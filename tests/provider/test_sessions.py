"""The plugin provider, as an application meets it through ONNX Runtime."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import gfxpack_runtime.ort
from support.command import succeed
from support.models import normal, parse_model
from support.provider import CPU, assert_same_results, build, operators, session

W = normal(8, 4)
ROWS = ("--dim", "rows=0..16")


def layer(weights=W):
    text = """(int64[rows] ids, float[rows, 8] x) => (float[rows, 4] y, int64[1, found] at) {
        y = MatMul(x, w)
        at = NonZero(ids)
    }"""
    model = parse_model(text, w=weights)
    onnx.helper.set_model_props(model, {"alphabet": "aé字", "version": "1"})
    model.doc_string, model.producer_name, model.model_version = "A layer.", "hand", 7
    return model


def sample(rows, seed=0):
    return {"ids": (np.arange(rows) + seed) % 3, "x": normal(rows, 8, seed=seed)}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    build(folder, layer(), *ROWS, "--meta", "version=2", target="cpu,gfx1151")
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "app")


def edit(folder, **attributes):
    model = onnx.load(folder / "m.ctx.onnx")
    for each in model.graph.node[0].attribute:
        if each.name in attributes:
            each.s = attributes[each.name].encode()
    onnx.save(model, folder / "m.ctx.onnx")


def test_three_lines_adopt_a_bundle(built):
    gfxpack_runtime.ort.register()
    gfxpack_runtime.ort.register()
    providers = [("GfxpackExecutionProvider", {"device": "cpu"}), CPU]
    ours = onnxruntime.InferenceSession(built / "m.ctx.onnx", providers=providers)
    assert ours.get_providers()[0] == "GfxpackExecutionProvider"
    np.testing.assert_allclose(ours.run(["y"], sample(3))[0], sample(3)["x"] @ W, atol=1e-5)


def test_the_file_has_the_interface_and_metadata_of_its_source(built):
    ours, theirs = session(built / "m.ctx.onnx"), onnxruntime.InferenceSession(built / "m.onnx")
    for ports in ("get_inputs", "get_outputs"):
        assert list(map(str, getattr(ours, ports)())) == list(map(str, getattr(theirs, ports)()))
    told = ours.get_modelmeta()
    assert told.custom_metadata_map == {"alphabet": "aé字", "version": "2"}
    assert (told.description, told.producer_name, told.version) == ("A layer.", "hand", 7)
    assert operators(built) == ["EPContext"]
    assert (built / "m.ctx.onnx").stat().st_size < 1000


def test_sizes_may_vary_and_the_data_may_decide_them(tmp_path, target, device):
    build(tmp_path, layer(), *ROWS, target=target)
    assert_same_results(tmp_path, *map(sample, (5, 1, 16, 0, 2)), device=device)


def test_an_output_may_be_an_input(tmp_path):
    build(
        tmp_path, parse_model("(float[3] x, float[2] idle) => (float[3] y, float[3] x) {y=Neg(x)}")
    )
    assert_same_results(tmp_path, {"x": normal(3), "idle": normal(2)})


@pytest.mark.parametrize("where", ["cpu", "emu"])
def test_threads_share_a_session(built, where):
    ours = session(built / "m.ctx.onnx", device=where)

    def check(seed):
        inputs = sample(1 + seed % 16, seed)
        y, at = ours.run(None, inputs)
        np.testing.assert_allclose(y, inputs["x"] @ W, atol=1e-5)
        np.testing.assert_array_equal(at, np.nonzero(inputs["ids"]))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(600 if where == "cpu" else 36)))


def test_bound_outputs_are_written_in_place(built):
    ours, inputs, y = session(built / "m.ctx.onnx"), sample(4), np.zeros((4, 4), np.float32)
    binding = ours.io_binding()
    for name, values in inputs.items():
        binding.bind_cpu_input(name, values)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_output("at")
    ours.run_with_iobinding(binding)
    np.testing.assert_allclose(y, inputs["x"] @ W, atol=1e-5)
    assert binding.copy_outputs_to_cpu()[1].tolist() == [[1, 2]]


def test_a_size_past_its_bound_is_explained_and_the_session_goes_on(built):
    ours = session(built / "m.ctx.onnx")
    with pytest.raises(Exception, match=r"gfxpack: dimension 'rows' is 17 .* 0\.\.16"):
        ours.run(None, sample(17))
    assert ours.run(None, sample(2))[0].shape == (2, 4)
    assert ours.get_providers()[0] == gfxpack_runtime.ort.PROVIDER


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"device": "emu:gfx942"}, "has no program for gfx942"),
        ({"device": "gpu"}, "unknown device 'gpu'"),
        ({"trusted_key": "a.pub"}, "no option 'trusted_key'"),
    ],
)
def test_wrong_options_are_explained(built, options, complaint):
    with pytest.raises(Exception, match=f"gfxpack: .*{complaint}"):
        session(built / "m.ctx.onnx", **options)


def test_without_a_fitting_gpu_nothing_falls_back_to_the_cpu(folder):
    build(folder, layer(), *ROWS, target="gfx1151")
    if any(x.target == "gfx1151" for x in gfxpack_runtime._core.devices.list_gpus()):
        pytest.skip("this machine has that GPU")
    with pytest.raises(Exception, match=r"gfxpack: .*option device=emu "):
        session(folder / "m.ctx.onnx")


def test_a_model_without_our_nodes_gives_a_warning(built, capfd):
    session(built / "m.ctx.onnx", log_level=2)
    assert "gfxpack" not in capfd.readouterr().err
    session(built / "m.onnx", log_level=2)
    assert capfd.readouterr().err.count("gfxpack runs none of this model") == 1


@pytest.mark.parametrize(
    ("model", "flags"),
    [(layer(-W), ()), (layer(), ("--precision", "fp16"))],
    ids=["weights", "precision"],
)
def test_the_bundle_of_another_build_is_refused(folder, tmp_path, model, flags):
    build(tmp_path / "other", model, *ROWS, "--meta", "version=2", *flags)
    shutil.copy(tmp_path / "other/m.gfxpack", folder)
    with pytest.raises(Exception, match="is not the bundle that this ONNX file was written with"):
        session(folder / "m.ctx.onnx")


def test_a_bundle_without_an_identity_matches_no_file(folder):
    succeed("build", folder / "m.onnx", "-t", "cpu", "-o", folder / "m.gfxpack", *ROWS)
    edit(folder, notes="")
    with pytest.raises(Exception, match="is not the bundle"):
        session(folder / "m.ctx.onnx")


def test_a_stripped_bundle_is_still_the_files_own(built, folder):
    succeed("strip", built / "m.gfxpack", "--target", "cpu", "-o", folder / "m.gfxpack")
    assert_same_results(folder, sample(3))


@pytest.mark.parametrize("path", ["../app2/m.gfxpack", "a/../../app2/m.gfxpack", "link", "{}"])
def test_the_bundle_cannot_lie_outside_the_models_folder(built, folder, tmp_path, path):
    outside = shutil.copytree(built, tmp_path / "app2") / "m.gfxpack"
    (folder / "a").mkdir()
    (folder / "link").symlink_to(outside)
    edit(folder, ep_cache_context=path.format(outside))
    with pytest.raises(Exception, match="lies outside the folder"):
        session(folder / "m.ctx.onnx")


def test_both_files_may_be_links_into_a_download_cache(built, tmp_path):
    for name in ("m.onnx", "m.ctx.onnx", "m.gfxpack"):
        (tmp_path / name).symlink_to(built / name)
    assert_same_results(tmp_path, sample(3))


def test_a_bare_name_and_a_folder_below_are_found(folder, monkeypatch):
    (folder / "é").mkdir()
    (folder / "m.gfxpack").rename(folder / "é/m.gfxpack")
    monkeypatch.chdir(folder)
    with pytest.raises(Exception, match=r"cannot find the bundle 'm\.gfxpack'"):
        session("m.ctx.onnx")
    edit(folder, ep_cache_context="é/m.gfxpack")
    assert session("m.ctx.onnx").run(None, sample(2))[0].shape == (2, 4)


def test_a_model_that_is_given_as_bytes_needs_its_place(built):
    content = (built / "m.ctx.onnx").read_bytes()
    with pytest.raises(Exception, match=r"ep\.context_file_path"):
        session(content)
    ours = session(content, {"ep.context_file_path": str(built / "m.ctx.onnx")})
    assert ours.run(None, sample(2))[0].shape == (2, 4)


@pytest.mark.parametrize("declared", [onnx.TensorProto.UINT8, onnx.TensorProto.INT32])
def test_a_file_that_declares_another_type_of_output_is_refused(folder, declared):
    model = onnx.load(folder / "m.ctx.onnx")
    model.graph.output[0].type.tensor_type.elem_type = declared
    onnx.save(model, folder / "m.ctx.onnx")
    with pytest.raises(Exception, match="disagree about the type of an output"):
        session(folder / "m.ctx.onnx").run(None, sample(4))


def test_only_trusted_keys_are_accepted(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name in ("ours", "other"):
        succeed("keygen", f"{name}.key", f"{name}.pub")
    with pytest.raises(Exception, match="is not signed;"):
        session("m.ctx.onnx", trusted_keys="ours.pub")
    succeed("sign", "m.gfxpack", "--key", "ours.key")
    texts = [(folder / name).read_text() for name in ("other.pub", "ours.pub")]
    for keys in ("ours.pub", "other.pub;ours.pub", "".join(texts)):
        assert_same_results(folder, sample(2), trusted_keys=keys)
    refusals = {
        "other.pub": "not signed by a trusted key",
        ";": "not signed by a trusted key",
        "ours.key": "is a private key",
        "m.onnx": "not an Ed25519 public key",
        "absent.pub": "cannot read 'absent.pub'",
        texts[1].replace("MCow", "MCox"): "not an Ed25519 public key",
    }
    for keys, complaint in refusals.items():
        with pytest.raises(Exception, match=complaint):
            session("m.ctx.onnx", trusted_keys=keys)
    with pytest.raises(Exception, match=r"trusted key|empty"):
        session("m.ctx.onnx", trusted_keys="")
