"""Chat with a language model, with only the runtime and a tokenizer.

python export_chat_model.py decoder.onnx
gfxpack build decoder.onnx --target gfx1151 --precision fp16 -o decoder.gfxpack \\
    --dim sequence=1,1..128 --dim past=0..2047 --dim total=past+sequence \\
    --state 'past_key_values.*=present.*'
python chat.py decoder.gfxpack tokenizer.json [QUESTION] [--device emu]

Without a question it reads one from each line of its input, and remembers the conversation.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import gfxpack_runtime

END_OF_TURN = "<|im_end|>"


class Conversation:
    """The keys and values of what has been said stay on the device."""

    def __init__(self, model: gfxpack_runtime.Model, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.most_at_once = model.entries["main"].dimensions.get("sequence", (1, 1))[1]
        self.length = 0
        self.unread = self._encode("<|im_start|>system\nYou are a helpful assistant.")

    def next_token(self, ids: Sequence[int]) -> int:
        """Let the model read `ids`, and return the likeliest token to follow."""
        for first in range(0, len(ids), self.most_at_once):
            part = np.array([ids[first : first + self.most_at_once]], np.int64)
            total = self.length + part.shape[1]
            inputs = {
                "input_ids": part,
                "attention_mask": np.ones((1, total), np.int64),
                "position_ids": np.arange(self.length, total, dtype=np.int64)[None],
            }
            logits, self.length = self.model.run(inputs)["logits"], total
        return int(logits[0, -1].argmax())

    def answer(self, question: str, max_tokens: int) -> Iterator[str]:
        turn = f"{END_OF_TURN}\n<|im_start|>user\n{question}{END_OF_TURN}\n<|im_start|>assistant\n"
        self.unread += self._encode(turn)
        text = DecodeStream(skip_special_tokens=True)
        for _ in range(max_tokens):
            token = self.next_token(self.unread)
            if token == self.tokenizer.token_to_id(END_OF_TURN):
                self.unread = []
                return
            self.unread = [token]
            yield text.step(self.tokenizer, token) or ""

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text).ids)


def chat(
    bundle: Path, vocabulary: Path, question: str | None, device: str, max_tokens: int
) -> None:
    with gfxpack_runtime.load(bundle, device=device) as model:
        conversation = Conversation(model, Tokenizer.from_file(str(vocabulary)))
        for line in [question] if question else sys.stdin:
            for piece in conversation.answer(line.strip(), max_tokens):
                print(piece, end="", flush=True)
            print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("question", nargs="?")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--max-tokens", type=int, default=200)
    try:
        chat(**vars(parser.parse_args()))
    except gfxpack_runtime.Error as error:
        parser.exit(1, f"error: {error}\n")
