"""Seeded damage to small GGUF files and model folders. Each must be refused, or else compute."""

import json
import random
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import tokenizers

from benchmarks.checkpoints import write_folder
from benchmarks.gguf_files import write_gguf
from gfxpack import Error
from gfxpack._frontends.checkpoints import FORWARD, GenerationOptions, open_checkpoint
from gfxpack._frontends.checkpoints.gguf.container import Container
from gfxpack._ir.interpreter import interpret
from support import encoder_decoders
from support.gguf_models import VARIANTS, Type, byte_level, seeded_blocks

MOST_BYTES = 256 << 20
NUMBERS = (0, 1, 2, 3, 7, 63, 4096, 1 << 24, 2**31, 2**32 - 1)
FLOATS = (0.0, -1.0, 0.5, 1.0, 1e-30, 1e30, float("inf"), float("nan"))
TYPED = (*NUMBERS, *FLOATS, True, False, "x", "yarn", "llama", [0], [1.5, 2.5], ["a b"])
"""Those that GGUF can hold."""
TEXTS = ("", "\0", "\ud800", "..", "../model.safetensors", "/model.safetensors", "a" * 5000)
NESTED = "@nested@"
ANY = (*TYPED, *TEXTS, -1, 10**30, 10**400, None, [], {}, [[]], [None], [{}], {"a": {}}, NESTED)

ONE_LAYER = {"num_hidden_layers": 1, "vocab_size": 264}
SAMPLING = {"do_sample": True, "temperature": 0.7, "top_k": 5, "top_p": 0.9, "eos_token_id": [2, 3]}
TOKEN = {"content": "<s>", "special": True}
TEXT_FILES = {
    "generation_config": SAMPLING,
    "tokenizer": {"added_tokens": [{"id": 0, **TOKEN}], "model": {"vocab": {"<s>": 0, "</s>": 1}}},
    "tokenizer_config": {
        "bos_token": TOKEN,
        "eos_token": "</s>",
        "added_tokens_decoder": {"0": TOKEN},
        "chat_template": [{"name": "default", "template": "a"}],
    },
}
ENCODER_DECODERS = {
    "t5": (encoder_decoders.FLAN, None),
    "whisper": (encoder_decoders.WHISPER, encoder_decoders.MULTILINGUAL),
}


def fuzz_folder(folder, name, count):
    """Changes one setting, safetensors entry or stretch of bytes at a time."""
    if name in ENCODER_DECODERS:
        encoder_decoders.write(folder, *ENCODER_DECODERS[name])
    else:
        write_folder(folder, VARIANTS[name] | ONE_LAYER, shards=2)
        for stem, table in TEXT_FILES.items():
            (folder / f"{stem}.json").write_text(json.dumps(table))
    chance, outcomes = random.Random(name), Counter()
    for path in chance.choices([*sorted(folder.iterdir()), *[folder / "config.json"] * 3], k=count):
        whole = path.read_bytes()
        path.write_bytes(_damaged(chance, whole, path.suffix == ".safetensors"))
        outcomes[_is_accepted(folder)] += 1
        path.write_bytes(whole)
    return outcomes


def fuzz_gguf(folder, name, count):
    """Changes one key's value, or a stretch of the header's bytes, at a time."""

    def in_q4_0(_, values):
        return seeded_blocks("Q4_0", values.shape), Type.Q4_0

    metadata = byte_level() | {"general.sampling.temp": 0.5, "tokenizer.chat_template": "a"}
    write = partial(write_gguf, folder / "model.gguf", VARIANTS[name] | ONE_LAYER, in_q4_0)
    path, chance, outcomes = write(metadata), random.Random(name), Counter()
    whole, container = path.read_bytes(), Container(path)
    end = min(x.start for x in container.entries.values())
    # The tokens fill most of the header, so the mutations would seldom meet anything else.
    places = [*range(whole.index(b"ggml.tokens") + 64), *range(whole.index(b"ggml.merges"), end)]
    for _ in range(count):
        if chance.random() < 0.4:
            write(metadata | {chance.choice(list(container.metadata)): chance.choice(TYPED)})
        else:
            path.write_bytes(_patched(chance, whole, places))
        outcomes[_is_accepted(path)] += 1
    return outcomes


def _is_accepted(path):
    """Nothing but an `Error` may escape, and it must name the model."""
    tracemalloc.start()
    try:
        checkpoint = open_checkpoint(path, GenerationOptions(context=8, chunk=1))
    except Error as error:
        message = str(error)
    else:
        message = None
    finally:
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert most < MOST_BYTES
    if message:
        assert str(path) in message or "--context" in message
        assert message.replace("\n", "").isprintable()
        return False
    generation = checkpoint.generation
    if path.is_file() and (text := generation.texts.get("tokenizer")):
        assert tokenizers.Tokenizer.from_str(text).get_vocab_size() == generation.vocabulary
    if not generation.encode:
        inputs = {"input_ids": np.int64([[1]]), **checkpoint.empty_state(FORWARD)}
        logits = interpret(checkpoint.entries[FORWARD][-1], inputs)["logits"]
        assert logits.shape == (1, 1, generation.vocabulary)
    return True


def _damaged(chance, whole, is_safetensors):
    start, end = (8, 8 + int.from_bytes(whole[:8], "little")) if is_safetensors else (0, len(whole))
    if chance.random() < 0.2:
        return _patched(chance, whole, range(end))
    table = json.loads(whole[start:end])
    holder, key = chance.choice(list(_members(table)))
    if chance.random() < 0.15:
        value = holder.pop(key)
        if isinstance(holder, dict):
            holder[chance.choice(TEXTS)] = value
    else:
        holder[key] = chance.choice(ANY)
    depth = chance.choice([50, *range(900, 1000), 100_000])
    text = json.dumps(table).replace(f'"{NESTED}"', "[" * depth + "]" * depth).encode()
    return len(text).to_bytes(8, "little")[:start] + text + whole[end:]


def _members(holder):
    """Each key of an object, and the first places of an array, at any depth."""
    for key in holder if isinstance(holder, dict) else range(min(len(holder), 2)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _members(holder[key])


def _patched(chance, whole, places):
    at = chance.choice(places)
    patch = chance.choice([b"\0", b"\1", b"\xff" * 4, b"9", chance.randbytes(1), bytes(8)])
    return whole[:at] + (patch + whole[at + len(patch) :] if chance.random() < 0.9 else b"")
