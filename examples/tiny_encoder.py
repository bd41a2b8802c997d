"""A small untrained text encoder with MiniLM's inputs and outputs, for a demo without a network.

Each word gets a random vector, so texts come out similar only if they share words.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

WIDTH = 128
NETWORK = """
<ir_version: 9, opset_import: ["" : 18]>
tiny_encoder (
    int64[batch_size, sequence_length] input_ids,
    int64[batch_size, sequence_length] attention_mask,
    int64[batch_size, sequence_length] token_type_ids
) => (float[batch_size, sequence_length, ?] last_hidden_state) {
    word = Gather(words, input_ids)
    segment = Gather(segments, token_type_ids)
    embedded = Add(word, segment)
    projected = MatMul(embedded, projection)
    activated = Tanh(projected)
    summed = Add(embedded, activated)
    normalised = LayerNormalization(summed, scale)
    last_axis = Constant<value_ints = [-1]>()
    mask = Cast<to = 1>(attention_mask)
    mask_column = Unsqueeze(mask, last_axis)
    last_hidden_state = Mul(normalised, mask_column)
}
"""


def write(folder: Path, texts: Iterable[str]) -> tuple[Path, Path]:
    """Write the model and a tokenizer that knows the words of `texts`; return both paths."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(
        texts, trainers.WordLevelTrainer(special_tokens=["[UNK]"], show_progress=False)
    )
    random = np.random.default_rng(0)
    weights = {
        "words": random.normal(0, 1, (tokenizer.get_vocab_size(), WIDTH)),
        "segments": random.normal(0, 0.1, (2, WIDTH)),
        "projection": random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        "scale": np.ones(WIDTH),
    }
    model = onnx.parser.parse_model(NETWORK)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f4"), name))
    paths = folder / "tiny_encoder.onnx", folder / "tokenizer.json"
    onnx.save(model, paths[0])
    tokenizer.save(str(paths[1]))
    return paths
