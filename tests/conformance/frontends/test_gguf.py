"""GGUF files against llama.cpp, which quantises, runs and tokenizes the same files."""

import json
import random
import re
import subprocess

import numpy as np
import pytest
import tokenizers

import gfxpack
from benchmarks import gguf_perplexity as peer
from benchmarks.gguf_files import byte_level_vocabulary, write_gguf
from gfxpack._frontends.checkpoints import FORWARD, GenerationOptions, open_checkpoint
from gfxpack._frontends.checkpoints.gguf.vocabulary import _TURN_ENDS, PRE_TOKENIZERS
from gfxpack._frontends.checkpoints.hub import download
from gfxpack._ir.interpreter import interpret
from support.gguf_models import (
    CONFIGS,
    VARIANTS,
    byte_level,
    byte_tokens,
    in_fp32,
    vocabulary,
    widened,
)

pytestmark = pytest.mark.skipif(
    not peer.find_llama_cpp("perplexity"), reason="llama.cpp is not installed: run `make llama`"
)

BYTES = {"vocab_size": 264}
IN_FP32 = "-ctk", "f32", "-ctv", "f32", "-fa", "off"
LONG = {"original_max_position_embeddings": 256, "max_position_embeddings": 1024}
# llama.cpp gives Mistral no window, and rounds its context up to 256 before it picks rope factors.
AS_IT_RUNS_THEM = VARIANTS | {
    "mistral": CONFIGS["mistral"] | {"sliding_window": 64},
    "short": VARIANTS["short"] | LONG,
    "gpt_oss_yarn": CONFIGS["gpt_oss"] | {"rope_scaling": VARIANTS["yarn"]["rope_scaling"]},
    "gemma_27b": CONFIGS["gemma3_text"] | {"num_hidden_layers": 62, "sliding_window_pattern": 6},
    "mixtral": CONFIGS["llama"]
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96},
}
PIECES = [
    *("Hello", " world", "HELLO", "camelCase", "the", "I'm", "DON'T", "we'Ll", "'s", "a/b//c", "x"),
    *(" ", "  ", "   ", " " * 19, "\t", "\n", "\n\n", "\r\n", " \n ", "\u00a0", "\u3000", "\u2581"),
    *("1", "12", "1234567", "3.14", "٣٤٥", "½", "...", "?!", "$+<=>", "—", "“q”", "<", "|>"),
    *("café", "cafe\u0301", "ÉCOLE", "Привет", "日本語の", "한국어", "नमस्ते", "🦙", "👩‍👩‍👧", "ǅ"),
    *("<s>", "</s>", "<|im_end|>", "<think>", "<unk>"),
]
AWKWARD = "".join(random.Random(0).choices(PIECES, k=2500))


@pytest.mark.parametrize("name", AS_IT_RUNS_THEM)
def test_an_architecture_means_what_it_does_to_llama_cpp(tmp_path, name):
    config = AS_IT_RUNS_THEM[name] | BYTES
    metadata = byte_level() | ({"llama.expert_feed_forward_length": 0} if name == "mixtral" else {})
    model = write_gguf(tmp_path / "model.gguf", config, in_fp32, metadata)
    theirs = peer.their_scores(model, 64, 1, *IN_FP32)
    checkpoint = open_checkpoint(model, GenerationOptions(context=64, all_logits=True))
    inputs = {"input_ids": theirs.ids.astype(np.int64), **checkpoint.empty_state(FORWARD)}
    logits = interpret(checkpoint.entries[FORWARD][-1], inputs)["logits"][:, 32:-1]
    errors = np.abs(peer.log_softmax(logits) - theirs.log_probabilities)
    # It saves each number in 16 bits. Its GELU is a table in fp16, whose error grows with depth.
    if config["model_type"] == "gemma3_text":
        assert np.median(errors) < 2e-3 * config["num_hidden_layers"]
    else:
        assert errors.max() < 5e-4


@pytest.mark.parametrize(
    ("name", "mixture"),
    [
        *(("llama", x) for x in ("Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K")),
        ("qwen3_moe", "Q4_K_M"),
        ("gpt_oss", "MXFP4_MOE"),
    ],
)
def test_k_quants_have_its_perplexity_in_prompts_and_token_by_token(tmp_path, name, mixture):
    """SmolLM2's rows of 576 are not whole blocks of these."""
    config = widened(CONFIGS[name], layers=2) | BYTES
    model = peer.quantise(write_gguf(tmp_path / "f16.gguf", config, metadata=byte_level()), mixture)
    theirs, bundle = peer.their_scores(model, 64, 8), tmp_path / "model.gfxpack"
    gfxpack.build(model, targets=["cpu"], context=64, all_logits=True, output=bundle)
    for chunk in (1, 32):
        ours = peer.our_scores(bundle, theirs.ids, chunk=chunk)
        assert ours.perplexity == pytest.approx(theirs.perplexity, rel=0.01)
        # It rounds activations to 8 bits. The logits are spread by 1.
        assert np.median(np.abs(ours.log_probabilities - theirs.log_probabilities)) < 0.03


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    return peer.write_smollm2(tmp_path_factory.mktemp("smollm2") / "model.gguf")


@pytest.mark.parametrize("mixture", peer.MIXTURES)
def test_smollm2_has_its_perplexity(smollm2, mixture):
    ours, theirs = peer.compare(peer.quantise(smollm2, mixture))
    assert ours == pytest.approx(theirs, rel=0.01)


def assert_same_ids(folder, metadata, text=AWKWARD):
    config = CONFIGS["llama"] | {"vocab_size": len(metadata["tokenizer.ggml.tokens"])}
    model = write_gguf(folder / "model.gguf", config, metadata=metadata)
    (folder / "text").write_bytes(text.encode())
    flags = "--ids", "--no-escape", "--log-disable"
    printed = peer.llama_cpp("tokenize", "-m", model, "-f", folder / "text", *flags)
    texts = open_checkpoint(model, GenerationOptions()).generation.texts
    ours = tokenizers.Tokenizer.from_str(texts["tokenizer"]).encode(text).ids
    tokens = metadata["tokenizer.ggml.tokens"]
    assert [tokens[x] for x in ours] == [tokens[x] for x in json.loads(printed.splitlines()[0])]


def trained(alphabet, text):
    """Tokens and merges that cross every kind of boundary, so that a wrong cut shows."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2500, initial_alphabet=alphabet, max_token_length=12, show_progress=False
    )
    tokenizer.train_from_iterator([text[n : n + 200] for n in range(0, len(text), 200)], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return [x for x in model["vocab"] if x not in PIECES[-5:]], model["merges"]


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_a_pre_tokenizer_cuts_as_it_does(tmp_path, name):
    spelt, plain = byte_tokens(), AWKWARD.replace("<", "")
    tokens, merges = trained(spelt, "".join(spelt[byte] for byte in plain.encode()))
    tokens = list(dict.fromkeys([*tokens, "Ġworld", "camelCase"]))  # No merge may lead to these.
    keys = {"tokens": PIECES[-5:] + tokens, "token_type": [3, 3, 3, 4, 2] + [1] * len(tokens)}
    keys |= {"merges": list(map(" ".join, merges)), "bos_token_id": 0, "eos_token_id": 1}
    assert_same_ids(tmp_path, byte_level(pre=name, **keys))


@pytest.mark.parametrize("absent", ["<|call|>", "<|flush|>", "<|call", "<|tool_response>"])
def test_the_same_tokens_end_a_turn(tmp_path, absent):
    special = ["<s>", "<stop>", "<|im_start|>", *(x for x in _TURN_ENDS if absent not in x)]
    tokens = byte_level()["tokenizer.ggml.tokens"][:260] + special
    metadata = byte_level(tokens=tokens, token_type=[1] * 260 + [3] * len(special))
    config = CONFIGS["llama"] | {"vocab_size": len(tokens)}
    model = write_gguf(tmp_path / "model.gguf", config, metadata=metadata)
    command = peer.find_llama_cpp("tokenize"), "-m", model, "-p", "a"
    log = subprocess.run(command, capture_output=True, check=True).stderr
    theirs = set(map(int, re.findall(rb"EOG token += (\d+)", log)))
    assert set(open_checkpoint(model, GenerationOptions()).generation.stop_tokens) == theirs


def test_smollm2s_own_vocabulary_gives_its_ids(tmp_path):
    metadata = byte_level_vocabulary(download(peer.SMOLLM2), "smollm")
    assert_same_ids(tmp_path, metadata, AWKWARD + peer.TEXT)


@pytest.mark.parametrize(
    "extra",
    [
        {},
        vocabulary(add_space_prefix=False, add_eos_token=True),
        {"general.name": "Phi-3"},
    ],
    ids=["llama", "no_prefix", "phi3"],
)
def test_sentencepiece_merges_as_it_does(tmp_path, extra):
    """As in Llama 2, runs of spaces tie for the lowest score, and rare letters fall to bytes."""
    text = (
        AWKWARD.replace("\u00a0", "").replace("\u3000", "") if "general.name" in extra else AWKWARD
    )
    known = "".join(x for x in text.replace(" ", "▁") if x not in "<🦙語\n")
    pieces = [x for x in trained(["<"], known)[0] if "▁▁" not in x]
    special = ["<unk>", "<s>", "</s>", "<|im_end|>", "<|endoftext|>", "<think>"]
    fallback, spaces = [f"<0x{n:02X}>" for n in range(256)], ["▁" * n for n in range(2, 17)]
    metadata = vocabulary(
        model="llama",
        tokens=special + fallback + pieces + spaces,
        token_type=[2, 3, 3, 3, 3, 4] + [6] * 256 + [1] * (len(pieces) + len(spaces)),
        scores=[0.0] * 262 + [-float(n) for n in range(len(pieces))] + [-1e9] * len(spaces),
    )
    assert_same_ids(tmp_path, metadata | extra, text)
