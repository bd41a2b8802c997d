"""What is read from a folder, and which folders are refused."""

import json
import os

import huggingface_hub
import pytest
from huggingface_hub import errors
from tokenizers import Tokenizer

import gfxpack
from benchmarks.checkpoints import SMALL, write_folder
from gfxpack._bundle import Sampling
from gfxpack._driver.arguments import make_request
from gfxpack._driver.builder import fuse_request
from gfxpack._driver.provenance import source_record

LLAMA = SMALL["llama"]
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
NORM = "model.norm.weight"
TOKENIZER = {"model": {"type": "WordLevel", "vocab": {"é": 0}, "unk_token": "é"}}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "model", LLAMA)


def opened(folder, **options):
    return make_request(folder, "cpu", **options).subject.checkpoint


def refusal(folder, **options):
    with pytest.raises(gfxpack.Error) as caught:
        opened(folder, **options)
    return str(caught.value)


def write(folder, **tables):
    for name, table in tables.items():
        (folder / f"{name}.json").write_text(json.dumps(table))


def edit_header(folder, edit):
    data = (folder / WEIGHTS).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    edit(header)
    text = json.dumps(header).encode()
    (folder / WEIGHTS).write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "'mamba' ('MambaFor"),
        ({"model_type": "bert"}, "with torch.onnx.export, and build that file"),
        ({"model_type": None}, "has no model_type"),
        ({"model_type": ["llama"]}, "is not supported"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"hidden_act": "xielu"}, "'hidden_act' to \"xielu\""),
        ({"residual_multiplier": 0.22}, "'residual_multiplier' to 0.22, which is not supported"),
        ({"sliding_window": 16}, "'sliding_window'"),
        ({"rope_interleaved": True}, "'rope_interleaved'"),
        ({"is_causal": False}, "'is_causal'"),
        ({"rope_scaling": {"rope_type": "mrope"}}, "'rope_scaling.rope_type' to \"mrope\""),
        ({"rope_scaling": {"type": "linear"}}, "lacks 'rope_scaling.factor'"),
        ({"rope_parameters": {"mrope_section": [1, 2]}}, "'rope_parameters.mrope_section'"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1]}}, "a list of 8 positive"),
        ({"rope_theta": 1}, "'rope_theta' to 1, but it must be above 1"),
        ({"partial_rotary_factor": 0.5}, "'partial_rotary_factor' to 0.5, which is not supported"),
        ({"model_type": "phi3", "partial_rotary_factor": 0.2}, "no whole pairs"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, '"awq", which cannot be'),
        ({"num_key_value_heads": 3}, "does not divide the 4 heads"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
        ({"hidden_size": "64"}, "must be a whole number"),
        ({"head_dim": 1024}, "head_dim of 1024"),
        ({"rms_norm_eps": float("nan")}, "'rms_norm_eps' to NaN"),
        ({"num_beams": 4}, "'num_beams' to 4"),
        ({"max_position_embeddings": 1}, "'max_position_embeddings' to 1"),
        ({"model_type": "qwen3_moe", "num_local_experts": 5000}, "from 1 to 4096"),
        (
            {"rope_scaling": {"type": "default"}, "rope_parameters": {"partial_rotary_factor": 2}},
            "partial_rotary_factor' to 2",
        ),
        ({"vocab_size": None}, "lacks 'vocab_size'"),
        ({"model_type": "qwen2", "layer_types": ["linear_attention"] * 2}, "'layer_types'"),
        ({"num_hidden_layers": 3}, "lacks the tensor 'model.layers.2.input_layernorm.weight'"),
        ({"num_hidden_layers": 1}, "has the tensor 'model.layers.1."),
        ({"attention_bias": True}, "lacks the tensor 'model.layers.0.self_attn.q_proj.bias'"),
        ({"intermediate_size": 100}, "has the shape [96, 64], but config.json implies [100, 64]"),
    ],
)
def test_a_setting_is_refused_by_name(folder, settings, said):
    write(folder, config=LLAMA | settings)
    assert said in refusal(folder)


def test_settings_that_change_nothing_are_accepted(folder):
    before = opened(folder).entries["forward"]
    idle = {"rope_interleaved": False, "sliding_window": None, "attention_dropout": 0.1}
    write(folder, config=LLAMA | idle | {"_name_or_path": "x", "transformers.js_config": {"a": 1}})
    assert opened(folder).entries["forward"] == before


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda x: x[NORM].update(dtype="I8"), "has the type 'I8'"),
        (lambda x: x[NORM].update(dtype="F32"), "its bytes do not match"),
        (lambda x: x[NORM].update(shape=[-64]), "no valid type, shape and offsets"),
        (lambda x: x[NORM].update(data_offsets=[0]), "no valid type, shape and offsets"),
        (lambda x: x[NORM].update(data_offsets=[0, 128]), "does not start where"),
        (lambda x: x.update({NORM: None}), "no valid type, shape and offsets"),
        (lambda x: x["lm_head.weight"]["data_offsets"].__setitem__(1, 1 << 70), "it ends before"),
    ],
)
def test_a_wrong_header_is_refused(folder, edit, said):
    edit_header(folder, edit)
    assert said in refusal(folder)


@pytest.mark.parametrize(
    ("name", "contents", "said"),
    [
        (WEIGHTS, b"", "does not start with a safetensors header"),
        (WEIGHTS, b"\xff" * 64, "does not start with a safetensors header"),
        (WEIGHTS, b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (WEIGHTS, b"\2\0\0\0\0\0\0\0[]", "is not a JSON object"),
        (WEIGHTS, b"\2\0\0\0\0\0\0\0\xff{", "is not JSON"),
        ("config.json", b"[" * 200_000, "nested too deeply"),
        ("config.json", b'{"a":' * 65 + b"0" + b"}" * 65, "the limit is 64 levels"),
        ("adapter_config.json", b"{}", "has a PEFT adapter"),
        ("config.json", b"\xff", "not UTF-8"),
        ("tokenizer.json", b"{}", "is not a tokenizer"),
        ("tokenizer.json", b'{"model": {"x": "\\ud800"}}', "not valid text"),
        ("generation_config.json", b'{"eos_token_id": "2"}', "'eos_token_id'"),
        ("generation_config.json", b'{"num_beams": 4}', "'num_beams' to 4"),
        ("generation_config.json", b'{"forced_bos_token_id": 0}', "'forced_bos_token_id' to 0"),
    ],
    ids=lambda x: str(x)[:20],
)
def test_a_damaged_file_is_named(folder, name, contents, said):
    (folder / name).write_bytes(contents)
    message = refusal(folder)
    assert said in message
    assert name.removesuffix(".json") in message


def test_a_cut_file_a_pipe_and_missing_files_are_refused(folder):
    assert f"Give the model's folder: '{folder}'" in refusal(folder / WEIGHTS)
    os.truncate(folder / WEIGHTS, 9000)
    assert "it ends before its tensor" in refusal(folder)
    (folder / WEIGHTS).unlink()
    assert "has neither" in refusal(folder)
    (folder / "pytorch_model.bin").touch()
    assert "only in pickles such as 'pytorch_model.bin'" in refusal(folder)
    os.mkfifo(folder / WEIGHTS)
    assert "not a regular file" in refusal(folder)
    (folder / "config.json").unlink()
    assert "no config.json" in refusal(folder)


def test_shards_are_the_same_model_and_must_all_be_there(folder, tmp_path):
    sharded = write_folder(tmp_path / "sharded", LLAMA, shards=3)
    assert opened(sharded).entries["forward"] == opened(folder).entries["forward"]
    first, second, _ = sorted(sharded.glob("*.safetensors"))
    second.write_bytes(first.read_bytes())
    assert "twice" in refusal(sharded)
    second.unlink()
    assert second.name in refusal(sharded)


@pytest.mark.parametrize("name", [f"../model/{WEIGHTS}", f"..\\{WEIGHTS}", "config.json", "\0", 1])
def test_a_shard_must_lie_in_the_folder(folder, tmp_path, name):
    sharded = write_folder(tmp_path / "sharded", LLAMA, shards=2)
    for shard in (name, str(folder / WEIGHTS)):
        (sharded / INDEX).write_text(json.dumps({"weight_map": {NORM: shard}}))
        assert INDEX in refusal(sharded)


def test_texts_and_stop_tokens_are_kept(folder):
    assert (opened(folder).generation.texts, opened(folder).generation.stop_tokens) == ({}, (2,))
    templates = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    write(
        folder,
        tokenizer=TOKENIZER,
        tokenizer_config={"chat_template": templates, "bos_token": {"content": "<s>"}},
        special_tokens_map={"eos_token": "</s>"},
        generation_config={"eos_token_id": [7, 2, 999], "do_sample": True, "top_p": 0.9},
    )
    generation = opened(folder).generation
    texts = dict(generation.texts)
    assert json.loads(texts.pop("tokenizer"))["model"] == TOKENIZER["model"]
    assert texts == {"chat_template": "b", "bos_token": "<s>", "eos_token": "</s>"}
    assert (generation.stop_tokens, generation.sampling) == ((7, 2), Sampling(1.0, 50, 0.9))
    (folder / "chat_template.jinja").write_text("c")
    assert opened(folder).generation.texts["chat_template"] == "c"


def test_config_json_says_how_to_sample_only_if_no_other_file_does(folder):
    write(folder, config=LLAMA | {"repetition_penalty": 1.3, "do_sample": True, "top_k": 4})
    assert opened(folder).generation.sampling == Sampling(1.0, 4, 1.0, 1.3)
    write(folder, generation_config={})
    assert opened(folder).generation.sampling == Sampling()


@pytest.mark.parametrize(
    ("listed", "ids", "end"),
    [
        ({}, [0, 0, 2], "<b>"),
        ({"added_tokens_decoder": {"1": {"content": "<t>"}}}, [1, 2, 0], "<a>"),
    ],
)
def test_the_tokenizer_gains_the_tokens_that_its_settings_add(folder, listed, ids, end):
    write(
        folder,
        tokenizer=TOKENIZER | {"pre_tokenizer": {"type": "WhitespaceSplit"}},
        tokenizer_config={"eos_token": "<a>", **(listed or {"bos_token": "<s>"})},
        special_tokens_map={"eos_token": "<b>"},
    )
    texts = opened(folder).generation.texts
    assert texts["eos_token"] == end
    assert Tokenizer.from_str(texts["tokenizer"]).encode("<t> <a><b>").ids == ids


def test_every_file_that_is_read_is_in_the_hash_and_is_watched(tmp_path):
    folder = write_folder(tmp_path, LLAMA, shards=2)
    write(folder, tokenizer=TOKENIZER, tokenizer_config={}, generation_config={})
    hashes = {source_record(make_request(folder, "cpu"))["model_sha256"]}
    for path in (files := sorted(folder.iterdir())):
        request = make_request(folder, "cpu")
        assert path in request.inputs
        with path.open("ab") as file:
            file.write(b" ")
        with pytest.raises(gfxpack.Error, match=f"{path.name}' changed during the build"):
            fuse_request(request)
        hashes.add(source_record(make_request(folder, "cpu"))["model_sha256"])
    assert len(hashes) == 1 + len(files) == 8


@pytest.mark.parametrize(
    ("dtype", "asked", "expected"),
    [
        ("bfloat16", None, ["bf16", "fp16", "bf16"]),
        ("bfloat16", "bf16", ["bf16"] * 3),
        ("bfloat16", "fp32", [None] * 3),
        ("float16", None, ["fp16"] * 3),
        ("float32", None, [None] * 3),
    ],
)
def test_a_folder_builds_in_its_own_type_where_that_is_fast(tmp_path, dtype, asked, expected):
    targets = ["gfx1151", "gfx1030", "cpu"]
    write_folder(tmp_path, LLAMA | {"num_hidden_layers": 1}, dtype)
    request = make_request(tmp_path, targets, precision=asked, chunk=1)
    variants = fuse_request(request)["forward"]
    found = {target.name: x.options.precision for x in variants for target in x.targets}
    assert [found[name] for name in targets] == expected


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"dims": {"tokens": 4}}, "--dim is not for a language model"),
        ({"state": {"a": "b"}}, "--state is not for a language model"),
        ({"context": 0}, "the context must be 1 or more"),
        ({"context": 1}, "at least 2 tokens"),
        ({"sequences": 1000}, "at most 256"),
        ({"kv_cache": "int4"}, "'int4' is not supported; use int8."),
    ],
)
def test_wrong_options_are_refused(folder, options, said):
    assert said in refusal(folder, **options)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folder `served` as the repository owner/name, and lists what was asked for."""
    served, asked = write_folder(tmp_path / "served", LLAMA, shards=2), []

    def fetch(repository, file, revision):
        asked.append(file)
        if repository != "owner/name":
            raise errors.LocalEntryNotFoundError("offline")
        if not (served / file).exists():
            raise errors.EntryNotFoundError(file)
        return str(served / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    monkeypatch.chdir(tmp_path)
    return served, asked


def test_a_repository_gives_only_the_files_that_are_read(hub):
    served, asked = hub
    (served / "consolidated.safetensors").touch()
    read = {file.path.name for file in opened("owner/name").files}
    assert read == {name for name in asked if (served / name).exists()}
    assert len(read) == 4

    write(served, config=LLAMA | {"model_type": "bert"})
    asked.clear()
    assert "'bert'" in refusal("owner/name")
    assert asked == ["config.json"]


def test_a_repository_with_an_adapter_is_refused_before_its_weights_are_fetched(hub):
    served, asked = hub
    (served / "adapter_config.json").write_text("{}")
    assert "has a PEFT adapter" in refusal("owner/name")
    assert asked == ["config.json", "adapter_config.json"]


def test_a_tokenizer_that_splits_special_tokens_is_refused(folder):
    (folder / "tokenizer.json").write_text('{"model": {}}')
    (folder / "tokenizer_config.json").write_text('{"split_special_tokens": true}')
    assert "sets 'split_special_tokens'" in refusal(folder)


def test_a_mistyped_path_is_not_taken_for_a_repository(hub):
    for path in ("served/modle", "./owner/name", "modle", "a/b/c", "owner/model.onnx"):
        assert "there is no file or folder" in refusal(path, context=64)
    assert hub[1] == []
    assert "no file or folder 'modles/x', and it cannot be downloaded" in refusal("modles/x")
