"""Rank sentences by their similarity to a query, with only the runtime and a tokenizer.

python sentence_search.py BUNDLE tokenizer.json QUERY SENTENCE... [--device emu]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import gfxpack_runtime

MAX_TOKENS = 128


def embed(model: gfxpack_runtime.Model, tokenizer: Tokenizer, text: str) -> NDArray[np.float32]:
    """The mean of the tokens' vectors, scaled to length 1. Each text runs at its own length."""
    ids = np.array([tokenizer.encode(text).ids], np.int64)
    outputs = model.run(
        {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
    )
    mean = outputs["last_hidden_state"][0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean), np.float32)


def search(
    bundle: Path, vocabulary: Path, query: str, sentences: Sequence[str], device: str
) -> None:
    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    with gfxpack_runtime.load(bundle, device=device) as model:
        wanted = embed(model, tokenizer, query)
        scores = [float(embed(model, tokenizer, sentence) @ wanted) for sentence in sentences]
    print(f"Nearest to {query!r}:")
    for score, sentence in sorted(zip(scores, sentences, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--device", default="auto")
    try:
        search(**vars(parser.parse_args()))
    except gfxpack_runtime.Error as error:
        parser.exit(1, f"error: {error}\n")
