"""T5 and Whisper against transformers, which loads the same files."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch.distributions import Categorical, kl_divergence
from transformers.models.t5.modeling_t5 import T5Attention
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

import gfxpack
import gfxpack_runtime
from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.hub import download
from gfxpack._frontends.checkpoints.log_mel import LogMel
from gfxpack._frontends.checkpoints.t5 import bucket_of
from gfxpack._frontends.checkpoints.tokenizer import read_tokenizer
from gfxpack._frontends.checkpoints.transcription import LANGUAGE_CODES
from gfxpack._ir import dtypes
from gfxpack._ir.graph import Graph
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.tensor import placeholder
from gfxpack_runtime._cli import main as runtime_command
from gfxpack_runtime.text import TextModel, read_audio
from support.command import succeed
from support.decoders import token_ids
from support.encoder_decoders import (
    ENGLISH_ONLY,
    FLAN,
    MULTILINGUAL,
    RATE,
    T5,
    WHISPER,
    build,
    logits_by_runs,
    relative_error,
    sound,
    write,
)

FLAN_T5, WHISPER_TINY = "google/flan-t5-small", "openai/whisper-tiny"
PROMPTS = (
    "translate English to French: The house is wonderful, and the garden is very large.",
    "summarize: " + "The council met on Monday, and voted to build a bridge over the river. " * 12,
)
SPEECH = {
    "en": "Hello world. Today is a good day to write a compiler.",
    "es": "Hola, buenos días. Muchas gracias por todo.",
}
NEW_TOKENS = 24

SEEDED = {
    "t5": (T5, None),
    "flan": (FLAN, None),
    "mt5": (FLAN | {"model_type": "mt5", "tie_word_embeddings": True}, None),
    "gated_silu": (FLAN | {"feed_forward_proj": "gated-silu", "d_kv": 24}, None),
    # T5 does not scale its scores, so with seeded weights larger heads magnify int4's error.
    "small_heads": (FLAN | {"d_kv": 2, "num_heads": 16}, None),
    "whisper": (WHISPER, MULTILINGUAL),
    "whisper_en": (WHISPER | {"num_mel_bins": 128, "tie_word_embeddings": False}, ENGLISH_ONLY),
    "whisper_fine_tuned": (WHISPER, MULTILINGUAL | {"language": "hindi", "task": "translate"}),
    "whisper_config_only": (WHISPER | {"suppress_tokens": [*range(141, 160)]}, None),
}


def load(folder):
    is_speech = json.loads((folder / "config.json").read_text())["model_type"] == "whisper"
    kind = (
        transformers.AutoModelForSpeechSeq2Seq if is_speech else transformers.AutoModelForSeq2SeqLM
    )
    return kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def their_greedy(folder, source, **settings):
    """The decoder's start tokens, the tokens that follow, and the scores that chose each."""
    model, inputs = load(folder), torch.tensor(np.asarray(source)[None])
    if inputs.is_floating_point():
        extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
        inputs = extractor(source, sampling_rate=RATE, return_tensors="pt").input_features
    made = model.generate(
        inputs,
        max_new_tokens=NEW_TOKENS,
        use_cache=False,  # Its cache fails on a T5 whose decoder is deeper than its encoder.
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    ids, scores = made.sequences[0].tolist(), torch.cat(made.scores).numpy()
    start, tokens = ids[: -len(scores)], ids[-len(scores) :]
    return start, tokens[: len(tokens) - (tokens[-1] == model.config.eos_token_id)], scores


def our_scores(model, source, start, tokens, count):
    return logits_by_runs(model, source, start + tokens, [1] * (len(start) + count - 1))[-count:]


def error_of(model, source, start, tokens, scores):
    return relative_error(our_scores(model, source, start, tokens, len(scores)), scores)


def check(folder, target="cpu", device="cpu"):
    with gfxpack_runtime.load(build(folder, target, precision="fp32"), device) as model:
        source = sound(1) if model.generation.sample_rate else token_ids(37)
        start, tokens, scores = their_greedy(folder, source)
        assert list(model.generate(source, NEW_TOKENS)) == tokens
        assert error_of(model, source, start, tokens, scores) < 1e-4


@pytest.mark.parametrize("name", SEEDED)
def test_a_seeded_model_gives_the_tokens_and_logits_of_transformers(tmp_path, name):
    check(write(tmp_path, *SEEDED[name]))


@pytest.mark.parametrize("name", ["t5", "flan", "mt5", "whisper"])
def test_what_transformers_saves_means_the_same(tmp_path, name):
    ours, theirs = write(tmp_path / "ours", *SEEDED[name]), tmp_path / "theirs"
    load(ours).save_pretrained(theirs)
    if name == "whisper":
        transformers.WhisperFeatureExtractor.from_pretrained(ours).save_pretrained(theirs)
    check(theirs)


@pytest.mark.parametrize("name", ["t5", "flan", "whisper"])
def test_a_gpu_gives_them_too(tmp_path, name, target, device):
    check(write(tmp_path, *SEEDED[name]), target, device)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("small_heads", ["--precision", "int4", "--chunk", 8, "--all-logits"]),
        ("t5", ["--precision", "bf16", "--kv-cache", "int8"]),
        ("whisper", ["--precision", "fp16", "--kv-cache", "int8", "--chunk", 4]),
    ],
)
def test_verify_holds_a_gpus_logits_against_transformers(tmp_path, name, flags, target, device):
    folder, bundle = write(tmp_path / "model", *SEEDED[name]), tmp_path / "out.gfxpack"
    succeed("build", folder, "-t", target, *flags, "-o", bundle)
    told = succeed("verify", bundle, "--model", folder, "--device", device, "--embed")
    assert "Reference: transformers" in told
    assert "Kernels against the interpreter: ok" in told
    assert runtime_command(["check", str(bundle), "--device", device]) == 0


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("buckets", [8, 16, 32, 48, 64, 128])
def test_the_buckets_are_those_of_transformers(buckets, is_causal):
    offsets = np.arange(-1100, 1100)
    for distance in (100, 128, 216, 256, 512, 1024):
        theirs = T5Attention._relative_position_bucket(
            torch.tensor(offsets), not is_causal, buckets, distance
        )
        np.testing.assert_array_equal(bucket_of(offsets, buckets, distance, is_causal), theirs)


def test_the_names_of_languages_are_those_of_transformers():
    assert LANGUAGE_CODES == TO_LANGUAGE_CODE


# Published models


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """A WAV file for each language."""
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    files = {code: tmp_path_factory.mktemp("speech") / f"{code}.wav" for code in SPEECH}
    for code, path in files.items():
        subprocess.run(["espeak-ng", "-v", code, "-s", "140", "-w", path, SPEECH[code]], check=True)
    return files


@pytest.mark.parametrize("mels", [80, 128])
def test_the_log_mel_is_that_of_transformers(tmp_path, speech, mels):
    samples = np.resize(read_audio(speech["en"], RATE), 30 * RATE)
    audio = placeholder("audio", (1, len(samples)), dtypes.f32)
    graph = Graph({"audio": audio}, {"y": LogMel.read(Folder(tmp_path), mels, 3000)(audio)})
    theirs = transformers.WhisperFeatureExtractor(mels)(samples, sampling_rate=RATE).input_features
    np.testing.assert_allclose(
        interpret(graph, {"audio": samples[None]})["y"].T, theirs[0], atol=2e-4
    )


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (FLAN_T5, ["spiece.model"]),
        (WHISPER_TINY, ["vocab.json", "merges.txt", "added_tokens.json"]),
    ],
)
def test_older_files_give_the_same_tokenizer(tmp_path, name, files):
    for file in ("config.json", "tokenizer_config.json", "special_tokens_map.json", *files):
        shutil.copy(hf_hub_download(name, file), tmp_path)
    ours, theirs = (
        Tokenizer.from_str(read_tokenizer(Folder(x))["tokenizer"])
        for x in (tmp_path, download(name))
    )
    for text in (*PROMPTS[:1], *SPEECH.values(), "<|de|><|translate|>", "<extra_id_0>"):
        ids = theirs.encode(text, add_special_tokens=name == FLAN_T5).ids
        assert ours.encode(text, add_special_tokens=name == FLAN_T5).ids == ids
        assert ours.decode(ids) == theirs.decode(ids)


def published(tmp_path, name, precision):
    bundle = tmp_path.parent / "published.gfxpack"  # Each is large, and so replaces the last.
    gfxpack.build(name, targets=["avx2"], output=bundle, compress="none", precision=precision)
    return bundle


def test_flan_t5_answers_as_in_transformers(tmp_path, capsys):
    folder, bundle = download(FLAN_T5), published(tmp_path, FLAN_T5, "fp32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for prompt in PROMPTS:
        source = tokenizer.encode(prompt)
        start, tokens, scores = their_greedy(folder, source)
        with gfxpack_runtime.load(bundle, "cpu") as model:
            assert list(model.generate(source, NEW_TOKENS)) == tokens
            assert error_of(model, source, start, tokens, scores) < 2e-5
        flags = "--device", "cpu", "--prompt", prompt, f"--max-tokens={NEW_TOKENS}"
        assert runtime_command(["generate", str(bundle), *flags]) == 0
        assert capsys.readouterr().out == tokenizer.decode(tokens, skip_special_tokens=True) + "\n"


def test_whisper_transcribes_and_translates_as_in_transformers(tmp_path, speech, capsys):
    folder, bundle = download(WHISPER_TINY), published(tmp_path, WHISPER_TINY, "fp32")
    with gfxpack_runtime.load(bundle, "cpu") as model:
        for code, settings in (
            ("en", {}),
            ("es", {}),
            ("es", {"language": "es"}),
            ("es", {"task": "translate"}),
        ):
            samples = read_audio(speech[code], RATE)
            start, tokens, scores = their_greedy(folder, samples, **settings)
            stream = TextModel(model).transcribe(speech[code], max_tokens=NEW_TOKENS, **settings)
            assert "".join(stream)
            assert stream.ids == tokens
        assert error_of(model, samples, start, tokens, scores) < 1e-4
    assert (
        runtime_command(["generate", str(bundle), "--device=cpu", f"--audio={speech['en']}"]) == 0
    )
    assert "to write a compiler" in capsys.readouterr().out


@pytest.mark.parametrize(("precision", "most"), [("fp16", 1e-4), ("bf16", 5e-3), ("int4", 0.5)])
@pytest.mark.parametrize("name", [FLAN_T5, WHISPER_TINY])
def test_they_bear_a_narrow_precision(tmp_path, speech, name, precision, most):
    """By the mean divergence of the tokens' probabilities, since Whisper's logits share an offset
    that rounding moves to no effect."""
    folder, bundle = download(name), published(tmp_path, name, precision)
    with gfxpack_runtime.load(bundle, "cpu") as model:
        is_speech = model.generation.sample_rate
        source = (
            read_audio(speech["en"], RATE) if is_speech else TextModel(model).encode(PROMPTS[0])
        )
        start, tokens, scores = their_greedy(folder, source)
        found = our_scores(model, source, start, tokens, len(scores))
    theirs, ours = (Categorical(logits=torch.tensor(x).double()) for x in (scores, found))
    assert kl_divergence(theirs, ours).mean() < most
