"""Whisper, from audio samples to the logits of a transcript."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gfxpack._errors import UsageError
from gfxpack._frontends.checkpoints import layers
from gfxpack._frontends.checkpoints.cache import Step
from gfxpack._frontends.checkpoints.checkpoint import Checkpoint, GenerationOptions
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._frontends.checkpoints.encoder_decoder import (
    Block,
    EncoderDecoder,
    Heads,
    Linear,
    Stack,
    States,
    assemble,
    settled,
)
from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.layers import (
    ACTIVATIONS,
    MOST_HEAD_SIZE,
    MOST_LAYERS,
    Function,
    named,
)
from gfxpack._frontends.checkpoints.log_mel import LogMel
from gfxpack._frontends.checkpoints.texts import generation_config, read_texts
from gfxpack._frontends.checkpoints.transcription import LANGUAGE, Transcription
from gfxpack._frontends.checkpoints.weights import Weights, WeightSource
from gfxpack._ir import dtypes, ops
from gfxpack._ir.folding import fold
from gfxpack._ir.stacks import rows_at
from gfxpack._ir.tensor import Tensor, constant, placeholder

_EPSILON = 1e-5
_TAPS, _STRIDE = 3, 2
_MOST_MELS = 1024


@dataclass(frozen=True)
class _Sizes:
    """The encoder's or the decoder's."""

    depth: int
    heads: int
    mlp_width: int
    positions: int


def describe_whisper(config: Config) -> Whisper:
    config.set_defaults(decoder_start_token_id=50257, eos_token_id=50256)
    width = config.count("d_model", 384)

    def sizes(side: str, positions: int) -> _Sizes:
        heads = config.count(key := f"{side}_attention_heads", 6)
        if width % heads or width // heads > MOST_HEAD_SIZE:
            config.refuse(key, f"but d_model must be equal heads of at most {MOST_HEAD_SIZE}")
        depth = config.count(f"{side}_layers", 4, most=MOST_LAYERS)
        return _Sizes(depth, heads, config.count(f"{side}_ffn_dim", 1536), positions)

    config.get("num_hidden_layers")  # A copy of encoder_layers.
    return Whisper(
        vocabulary=config.count("vocab_size", 51865),
        width=width,
        mels=config.count("num_mel_bins", 80, most=_MOST_MELS),
        encoder=sizes("encoder", config.count("max_source_positions", 1500)),
        decoder=sizes("decoder", config.count("max_target_positions", 448)),
        activation=ACTIVATIONS[config.choice("activation_function", ACTIVATIONS, "gelu")],
        is_tied=config.flag("tie_word_embeddings", True),
    )


@dataclass(frozen=True)
class Whisper(EncoderDecoder):
    vocabulary: int
    width: int
    mels: int
    encoder: _Sizes
    decoder: _Sizes
    activation: Function
    is_tied: bool

    def load(
        self, folder: Folder, config: Config, source: WeightSource, options: GenerationOptions
    ) -> Checkpoint:
        if (options.context or 0) > (most := self.decoder.positions):
            raise UsageError(f"--context can be at most {most}, the positions that the model has.")
        options, own = settled(options, most), generation_config(folder, config)
        rules = Transcription.read(own, config, self.vocabulary)
        texts = read_texts(folder, config, self.vocabulary, own)
        log_mel = LogMel.read(folder, self.mels, _STRIDE * self.encoder.positions)

        weights = Weights(source, "model.decoder")
        decoder = self._stack(weights, self.decoder, has_cross=True)
        embedding, output = weights / "embed_tokens", Weights(source, "proj_out")
        table, head = layers.tables(embedding, output, self.is_tied, self.vocabulary, self.width)
        places = weights.get("embed_positions.weight", most, self.width)

        def decode(step: Step, states: States) -> Tensor:
            ids = rules.with_language(step, states[LANGUAGE]) if rules.detects else step.ids
            x = named(embedding.name, layers.look_up(table, ids) + step.rows_of(places))
            logits = layers.linear(decoder(x, states, step), head)
            return named(output.name, rules.suppress(logits, step))

        audio = placeholder("audio", (1, log_mel.samples), dtypes.f32)
        encoded = self._encode(log_mel(audio), Weights(source, "model.encoder"))
        states = decoder.source_states(encoded, options)
        if rules.detects:
            first = fold(ops.narrow(table, 0, rules.start[0], 1) + ops.narrow(places, 0, 0, 1))
            ids = constant(np.array(sorted(rules.languages.values())), dtypes.i64)
            logits = layers.linear(decoder(first, states), fold(rows_at(head, ids)))
            states[LANGUAGE] = named("language", rows_at(ids, logits.reduce("argmax", -1)))
        return assemble(
            *(folder, source, options),
            source=audio,
            states=states,
            decode=decode,
            texts=replace(texts, texts={**texts.texts, **rules.texts}),
            start_tokens=rules.start,
            sample_rate=log_mel.sample_rate,
        )

    def _encode(self, features: Tensor, weights: Weights) -> Tensor:
        x = features.transpose((1, 0)).reshape((1, self.mels, -1))
        for name, channels, stride in (("conv1", self.mels, 1), ("conv2", self.width, _STRIDE)):
            own = weights / name
            x = ops.conv(x, own.get("weight", self.width, channels, _TAPS), [stride], [1], [(1, 1)])
            x = named(own.name, layers.gelu(x + own.get("bias", self.width).reshape((-1, 1))))
        places = weights.get("embed_positions.weight", self.encoder.positions, self.width)
        x = x.reshape((self.width, -1)).transpose((1, 0)) + places
        stack = self._stack(weights, self.encoder, has_cross=False)
        return stack(named(f"{weights.name}.embed_positions", x))

    def _stack(self, weights: Weights, sizes: _Sizes, has_cross: bool) -> Stack:
        def block(own: Weights) -> Block:
            cross = self._heads(own, "encoder_attn", sizes.heads) if has_cross else None
            mlp = self._mlp(own, sizes.mlp_width)
            return Block(f"{own.name}.fc2", self._heads(own, "self_attn", sizes.heads), cross, mlp)

        blocks = [block(weights / "layers" / number) for number in range(sizes.depth)]
        return Stack(
            blocks, self._norm(weights / "layer_norm"), (self.width // sizes.heads) ** -0.5
        )

    def _heads(self, block: Weights, name: str, count: int) -> Heads:
        q, k, v, output = (
            Linear.read(block / name / f"{x}_proj", self.width, self.width, has_bias=x != "k")
            for x in ("q", "k", "v", "out")
        )
        norm = self._norm(block / f"{name}_layer_norm")
        return Heads(f"{block.name}.{name}", norm, count, q, k, v, output)

    def _mlp(self, block: Weights, width: int) -> Function:
        norm = self._norm(block / "final_layer_norm")
        up = Linear.read(block / "fc1", width, self.width, has_bias=True)
        down = Linear.read(block / "fc2", self.width, width, has_bias=True)
        return lambda x: down(named(up.name, self.activation(up(norm(x)))))

    def _norm(self, weights: Weights) -> Function:
        gains, shifts = weights.get("weight", self.width), weights.get("bias", self.width)

        def layer_norm(x: Tensor) -> Tensor:
            x = x - x.sum(-1, keepdims=True) / self.width
            return named(weights.name, x * layers.inverse_rms(x, _EPSILON) * gains + shifts)

        return layer_norm
