"""The front end for published language models, which it writes in primitives with no ONNX between.

A `folder` has a `config`, from which `architectures` describes a `decoder`. That is made of
`layers`, with a `rope` and a `cache`, on `weights` that stay in their `safetensors` files.
`t5` and `whisper` are each an `encoder_decoder` of the same layers.
A folder of ONNX files that an exporter wrote is wrapped by `exported` instead.
A `gguf` file gives the same decoder as a folder.
"""

from __future__ import annotations

from pathlib import Path

from gfxpack._errors import Error, UsageError
from gfxpack._frontends import tensorflow
from gfxpack._frontends.checkpoints.architectures import describe
from gfxpack._frontends.checkpoints.checkpoint import (
    ENCODE,
    FORWARD,
    KV_CACHE_TYPES,
    Checkpoint,
    GenerationOptions,
)
from gfxpack._frontends.checkpoints.decoder import load_decoder
from gfxpack._frontends.checkpoints.encoder_decoder import EncoderDecoder
from gfxpack._frontends.checkpoints.exported import is_exported, load_exported
from gfxpack._frontends.checkpoints.folder import ADAPTER, Folder
from gfxpack._frontends.checkpoints.gguf import is_gguf, load_gguf
from gfxpack._frontends.checkpoints.hub import is_repository, local_path
from gfxpack._frontends.checkpoints.safetensors import Safetensors
from gfxpack._frontends.checkpoints.texts import read_texts

__all__ = [
    "ENCODE",
    "FORWARD",
    "KV_CACHE_TYPES",
    "Checkpoint",
    "GenerationOptions",
    "is_checkpoint",
    "is_repository",
    "local_path",
    "open_checkpoint",
]


def is_checkpoint(model: object) -> bool:
    """Whether it is a GGUF file, a folder other than TensorFlow's, or the name of a repository."""
    if is_repository(model):
        return True
    path = Path(model) if isinstance(model, str | Path) else None
    if path and path.suffix == ".safetensors" and path.is_file():
        raise UsageError(f"'{path}' has only weights. Give the model's folder: '{path.parent}'.")
    if path and is_gguf(path):
        return True
    return path is not None and path.is_dir() and not tensorflow.recognises(path)


def open_checkpoint(model: str | Path, options: GenerationOptions) -> Checkpoint:
    if is_gguf(path := local_path(model)):
        return load_gguf(path, options)
    folder = Folder(path)
    if is_exported(folder):
        return load_exported(folder, options)
    if ADAPTER in folder:
        raise Error(
            f"'{path}' has a PEFT adapter, which the build would not apply. Merge it with "
            "merge_and_unload and save the model. If it is merged already, build from a copy of "
            f"the model without {ADAPTER}."
        )
    config = folder.config()
    described = describe(config)
    weights = Safetensors(folder)
    if isinstance(described, EncoderDecoder):
        return described.load(folder, config, weights, options)
    texts = read_texts(folder, config, described.vocabulary)
    return load_decoder(described, weights, texts, options, tuple(folder.files))
