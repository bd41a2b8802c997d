"""What the commands make of GGUF files: their texts, their parts, and those that are refused."""

import struct
from pathlib import Path

import pytest
import tokenizers

from benchmarks.gguf_files import write_gguf
from gfxpack import Error
from gfxpack._bundle import Sampling
from gfxpack._frontends.checkpoints import GenerationOptions, is_checkpoint, open_checkpoint
from gfxpack_runtime._cli import main as runtime_command
from support.command import gfxpack, succeed
from support.decoders import OWN_CPU
from support.gguf_models import CONFIGS, Type, byte_level, seeded_blocks, vocabulary

CONFIG = CONFIGS["llama"] | {"num_hidden_layers": 1, "vocab_size": 264}
U8, U32, STRING, ARRAY = 0, 4, 8, 9


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_q4_0(_, values):
    return seeded_blocks("Q4_0", values.shape), Type.Q4_0


def write(metadata=None, config=CONFIG, encode=in_q4_0, **options):
    return write_gguf(Path("model.gguf"), config, encode, metadata, **options)


def load(path):
    return open_checkpoint(path, GenerationOptions(context=8))


def text(x):
    return struct.pack("<Q", len(x)) + x.encode()


def header(keys=(), tensors=(), version=3, counts=None):
    start = struct.pack("<4sIQQ", b"GGUF", version, *(counts or (len(tensors), len(keys))))
    return start + b"".join([*keys, *tensors]) + bytes(256)


def key(name, layout, *numbers):
    return text(name) + struct.pack(f"<{layout}", *numbers)


def tensor(name, shape=(8,), kind=0, offset=0):
    return key(name, f"I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def test_the_commands_take_a_split_file():
    first = write(byte_level(), tensors_per_part=5)
    assert first.name == "model-00001-of-00003.gguf"
    sizes = "--target", OWN_CPU, "--context", 8
    assert "u4[" in succeed("show", first, *sizes[2:])
    succeed("init", first, *sizes[:2])
    assert first.name in Path("gfxpack.toml").read_text()
    succeed("build", first, *sizes, "-o", "out.gfxpack")
    told = " ".join(succeed("verify", "out.gfxpack", "--model", first).split())
    assert "Kernels against the interpreter: ok" in told
    assert (
        runtime_command(
            ["generate", "out.gfxpack", "--prompt", "the", "--max-tokens", "2", "--device", "cpu"]
        )
        == 0
    )
    last = "model-00003-of-00003.gguf"
    assert gfxpack("build", first, *sizes, "-o", last).status != 0
    assert load(last).sha256 == load(first).sha256


def test_parts_must_all_be_there_and_in_order():
    first = write(tensors_per_part=5)
    second, third = (Path(f"model-0000{n}-of-00003.gguf") for n in (2, 3))
    second.write_bytes(third.read_bytes())
    with pytest.raises(Error, match=r"'split\.no' to 2, but its name implies 1"):
        load(first)
    second.unlink()
    with pytest.raises(Error, match=f"cannot read '{second}'"):
        load(first)
    with pytest.raises(Error, match="one of 3 parts"):
        load(first.rename("alone.gguf"))


def test_a_file_is_known_without_its_suffix():
    assert is_checkpoint(write().rename("blob"))
    assert load("blob").precision == "fp16"


def test_the_bundle_gets_the_texts_stop_tokens_and_sampling():
    extra = {"tokenizer.chat_template": "{{ bos_token }}", "general.sampling.temp": 0.5}
    generation = load(write(byte_level(add_bos_token=True, eom_token_id=7) | extra)).generation
    assert generation.stop_tokens == (261, 7, 262)
    assert generation.sampling == Sampling(0.5, 40, 0.95)
    texts = dict(generation.texts)
    tokenizer = tokenizers.Tokenizer.from_str(texts.pop("tokenizer"))
    assert texts == {"bos_token": "<s>", "eos_token": "</s>", "chat_template": "{{ bos_token }}"}
    ids = tokenizer.encode("the the12<think>é<|im_end|>").ids
    assert ids == [260, 257, 258, ord("1"), ord("2"), 263, *"é".encode(), 262]
    assert tokenizer.decode(ids) == "the the12<think>é"


@pytest.mark.parametrize(
    ("special", "stops"),
    [
        (["<eos>", "[EOS]", "</s>", "<|end|>"], (260, 261, 262, 263)),
        (["<|calls|>", "<|flush|>", "<|end|>", "<think>"], (260, 261)),
        (["<turn|>", "<|tool_response>", "</s>", "<think>"], (260, 261)),
    ],
)
def test_stop_tokens_are_known_by_their_text(special, stops):
    tokens = byte_level()["tokenizer.ggml.tokens"][:260] + special
    assert load(write(byte_level(tokens=tokens, eos_token_id=None))).generation.stop_tokens == stops


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes():
    tokens = [
        "<unk>",
        "<s>",
        "</s>",
        "▁",
        "a",
        "b",
        "▁a",
        "ab",
        *(f"<0x{n:02X}>" for n in range(256)),
    ]
    scores, types = [0.0] * 6 + [-2.0, -1.0] + [0.0] * 256, [2, 3, 3] + [1] * 5 + [6] * 256
    metadata = vocabulary(model="llama", tokens=tokens, scores=scores, token_type=types)
    tokenizer = tokenizers.Tokenizer.from_str(load(write(metadata)).generation.texts["tokenizer"])
    ids = tokenizer.encode("ab aé").ids
    assert ids == [1, 3, 7, 6, 8 + 0xC3, 8 + 0xA9]
    assert tokenizer.decode(ids) == "ab aé"


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ({"pre": "novel"}, "the unknown pre-tokenizer 'novel'"),
        ({"pre": None}, "the unknown pre-tokenizer 'default'"),
        ({"model": "bert"}, "the unknown tokenizer 'bert'"),
        ({"merges": ["x y"]}, "merges of tokens that its vocabulary lacks"),
        ({"tokens": ["x"] * 264}, "tokens that are repeated"),
        ({"add_bos_token": True, "bos_token_id": 264}, "no bos token"),
    ],
)
def test_a_doubtful_tokenizer_is_left_out(caplog, keys, note):
    generation = load(write(byte_level(**keys))).generation
    assert (generation.texts, generation.stop_tokens[0]) == ({}, 261)
    assert note in caplog.text
    assert "only token ids" in caplog.text


@pytest.mark.parametrize(
    ("metadata", "complaint"),
    [
        ({"general.architecture": "mamba"}, 'to "mamba", but it must be one of llama, '),
        ({"general.type": "adapter"}, "'general.type' to \"adapter\""),
        ({"general.sampling.min_p": 0.5}, "'general.sampling.min_p' to 0.5, which is not"),
        ({"llama.attention.max_alibi_bias": 8.0}, "'llama.attention.max_alibi_bias' to 8.0"),
        ({"llama.attention.causal": False}, "'llama.attention.causal' to false"),
        ({"llama.attention.head_count": [4]}, "'llama.attention.head_count' to [4]"),
        ({"llama.attention.value_length": 8}, "'llama.attention.value_length' to 8"),
        ({"llama.rope.dimension_count": 8}, "'llama.rope.dimension_count' to 8"),
        ({"llama.rope.scaling.type": "novel"}, "'llama.rope.scaling.type' to \"novel\""),
        ({"llama.block_count": 2}, "lacks the tensor 'blk.1.attn_norm.weight'"),
        ({"llama.feed_forward_length": 32}, "'blk.0.ffn_gate.weight' in"),
        (byte_level(remove_extra_whitespaces=True), "'tokenizer.ggml.remove_extra_whitespaces'"),
        (byte_level(token_type=[1]), "one element for each of the 264 tokens"),
    ],
)
def test_what_would_be_ignored_is_refused_by_name(metadata, complaint):
    with pytest.raises(Error) as caught:
        load(write(metadata))
    assert complaint in str(caught.value)


def test_an_extra_tensor_is_refused():
    with pytest.raises(Error, match=r"'blk\.1\.\S+' and 8 more"):
        load(write({"llama.block_count": 1}, CONFIG | {"num_hidden_layers": 2}))


DAMAGED = {
    "not a GGUF file": b"",
    "Git LFS pointer": b"version https://example.com/spec",
    "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
    "version 1 of": header(version=1),
    "version 4 of": header(version=4),
    "claims 1099511627776 tensors": header(counts=(1 << 40, 0)),
    "claims 65537 keys": header(counts=(0, 65537)),
    "bytes in the name of a key": header([struct.pack("<Q", 1 << 63)]),
    "ends within its header": header([key("a", "IQ", STRING, 1 << 62)]),
    "over 4194304 elements": header([key("a", "IIQ", ARRAY, U8, 1 << 60)]),
    "an array of arrays": header([key("a", "IIQ", ARRAY, ARRAY, 1)]),
    "unknown type 13": header([key("a", "I", 13)]),
    "the key 'a' twice": header([key("a", "IB", U8, 0)] * 2),
    "must be a power of two": header([key("general.alignment", "II", U32, 24)]),
    "the tensor 'a' twice": header([], [tensor("a"), tensor("a", offset=32)]),
    "has 5 axes": header([], [tensor("a", (1,) * 5)]),
    "the type IQ2_XXS, which is not": header([], [tensor("a", (256,), kind=16)]),
    "the type NUMBER 99": header([], [tensor("a", kind=99)]),
    "not whole blocks": header([], [tensor("a", (16, 2), kind=2)]),
    "'b' overlaps another": header([], [tensor("a", (16,)), tensor("b", offset=32)]),
    "'a' is not aligned": header([], [tensor("a", offset=4)]),
    "before its tensor 'a' does": header([], [tensor("a", offset=1 << 63)]),
    "before its tensor 'b' does": header([], [tensor("b", (1 << 63,) * 4)]),
    "lacks 'general.architecture'": header(),
    "key_length', whose default of 0": header(
        [
            key("general.architecture", "I", STRING) + text("phi3"),
            key("phi3.embedding_length", "II", U32, 2),
            key("phi3.attention.head_count", "II", U32, 4),
        ]
    ),
}


@pytest.mark.parametrize("complaint", DAMAGED)
def test_a_damaged_file_is_refused(complaint):
    Path("bad.gguf").write_bytes(DAMAGED[complaint])
    with pytest.raises(Error, match=complaint):
        load("bad.gguf")
