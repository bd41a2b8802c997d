"""T5, its gated kind (version 1.1 and Flan-T5) and mT5."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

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
    first_token,
    settled,
    token_ids,
)
from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.layers import (
    ACTIVATIONS,
    MOST_HEAD_SIZE,
    MOST_LAYERS,
    Function,
    named,
)
from gfxpack._frontends.checkpoints.texts import generation_config, read_texts
from gfxpack._frontends.checkpoints.weights import Weights, WeightSource
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import Array
from gfxpack._ir.folding import constant_of
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, constant, placeholder

_USUAL_CONTEXT = 512  # It was trained on sources of this length, but has no limit.
_MOST_BUCKETS = 1 << 12
_BIAS = "relative_attention_bias.weight"


def describe_t5(config: Config) -> T5:
    """The original scales its output, which older files say by tying the embeddings."""
    config.set_defaults(vocab_size=32128, d_ff=2048, num_layers=6, num_heads=8)
    is_tied = config.flag("tie_word_embeddings", True)
    return _describe(config, "relu", config.flag("scale_decoder_outputs", is_tied))


def describe_mt5(config: Config) -> T5:
    config.set_defaults(vocab_size=250112, d_ff=1024, num_layers=8, num_heads=6)
    config.set_defaults(decoder_start_token_id=0)
    return _describe(config, "gated-gelu", scales_output=False)


def _describe(config: Config, usual_mlp: str, scales_output: bool) -> T5:
    config.set_defaults(eos_token_id=1)
    kinds = [prefix + name for prefix in ("", "gated-") for name in ACTIVATIONS]
    kind = config.choice("feed_forward_proj", kinds, usual_mlp)
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    depth = config.count("num_layers", most=MOST_LAYERS)
    buckets = config.count("relative_attention_num_buckets", 32, least=4, most=_MOST_BUCKETS)
    return T5(
        vocabulary=config.count("vocab_size"),
        width=config.count("d_model", 512),
        heads=config.count("num_heads"),
        head_size=config.count("d_kv", 64, most=MOST_HEAD_SIZE),
        mlp_width=config.count("d_ff"),
        encoder_depth=depth,
        decoder_depth=config.count("num_decoder_layers", depth, most=MOST_LAYERS),
        activation=ACTIVATIONS[config.choice("dense_act_fn", ACTIVATIONS, activation)],
        is_gated=config.flag("is_gated_act", kind.startswith("gated-")),
        epsilon=config.number("layer_norm_epsilon", 1e-6),
        buckets=buckets,
        max_distance=config.count("relative_attention_max_distance", 128, least=buckets // 2 + 1),
        is_tied=config.flag("tie_word_embeddings", True),
        scales_output=scales_output,
    )


@dataclass(frozen=True)
class T5(EncoderDecoder):
    vocabulary: int
    width: int
    heads: int
    head_size: int
    mlp_width: int
    encoder_depth: int
    decoder_depth: int
    activation: Function
    is_gated: bool
    epsilon: float
    buckets: int
    max_distance: int
    """All positions that are further apart share the last bucket."""
    is_tied: bool
    scales_output: bool

    def load(
        self, folder: Folder, config: Config, source: WeightSource, options: GenerationOptions
    ) -> Checkpoint:
        options = settled(options, _USUAL_CONTEXT)
        assert options.context
        own = generation_config(folder, config)
        start = [first_token(own, config, self.vocabulary)]
        start += token_ids(own, "forced_bos_token_id", self.vocabulary)
        encoder, decoder = (
            self._stack(Weights(source, name), options.context) for name in ("encoder", "decoder")
        )
        source_table, table, head = self._tables(source)

        def decode(step: Step, states: States) -> Tensor:
            x = decoder(
                named("decoder.embed_tokens", layers.look_up(table, step.ids)), states, step
            )
            scale = self.width**-0.5 if self.scales_output else 1
            return named("lm_head", layers.linear(x, head) * scale)

        ids = placeholder("input_ids", (1, ix.symbol("source", 1, options.context)), dtypes.i64)
        encoded = encoder(named("encoder.embed_tokens", layers.look_up(source_table, ids)))
        return assemble(
            *(folder, source, options),
            source=ids,
            states=decoder.source_states(encoded, options),
            decode=decode,
            texts=read_texts(folder, config, self.vocabulary, own),
            start_tokens=start,
        )

    def _tables(self, source: WeightSource) -> list[Tensor]:
        """The encoder's, the decoder's and the head's. A file has tied ones under any name."""
        modules = ("shared", "encoder.embed_tokens", "decoder.embed_tokens", "lm_head")
        names, shape = [f"{x}.weight" for x in modules], (self.vocabulary, self.width)
        found = {x: source.tensor(x, shape) for x in names if x in source}
        if not self.is_tied:
            found[names[-1]] = source.tensor(names[-1], shape)
        tied = next((x for x in names[: 3 + self.is_tied] if x in found), names[0])
        return [found.get(name) or source.tensor(tied, shape) for name in names[1:]]

    def _stack(self, weights: Weights, context: int) -> Stack:
        is_decoder, blocks = weights.name == "decoder", []
        for number in range(self.decoder_depth if is_decoder else self.encoder_depth):
            parts = weights / "block" / number / "layer"
            own = self._heads(parts / 0, "SelfAttention")
            cross = self._heads(parts / 1, "EncDecAttention") if is_decoder else None
            last = parts / (1 + is_decoder)
            blocks.append(Block(last.name, own, cross, self._mlp(last)))
        first = weights / "block.0.layer"
        if _BIAS in (unused := first / "1.EncDecAttention"):  # Old files have it, to no effect.
            unused.get(_BIAS, self.buckets, self.heads)
        bias = self._position_bias(first / "0.SelfAttention", context, is_decoder)
        return Stack(blocks, self._norm(weights / "final_layer_norm"), position_bias=bias)

    def _position_bias(
        self, weights: Weights, context: int, is_causal: bool
    ) -> Callable[[Sequence[Size], Size], Tensor]:
        """A view of a table of `[heads, offsets]`, in which distant offsets are clamped."""
        reach = min(self.max_distance + 1, context)
        buckets = bucket_of(
            np.arange(-reach, reach + 1), self.buckets, self.max_distance, is_causal
        )
        learnt = constant_of(weights.get(_BIAS, self.buckets, self.heads)).array
        table = constant(np.ascontiguousarray(learnt[buckets].T))

        def column(offset: Size) -> Size:
            return ix.minimum(ix.maximum(offset + reach, 0), 2 * reach)

        return lambda shape, first: ops.reindex(
            table, shape, lambda at: (at[0], column(at[2] - at[1] - first))
        )

    def _heads(self, weights: Weights, name: str) -> Heads:
        own, inner = weights / name, self.heads * self.head_size
        q, k, v = (Linear.read(own / x, inner, self.width) for x in "qkv")
        output = Linear.read(own / "o", self.width, inner)
        return Heads(own.name, self._norm(weights / "layer_norm"), self.heads, q, k, v, output)

    def _mlp(self, weights: Weights) -> Function:
        norm, own = self._norm(weights / "layer_norm"), weights / "DenseReluDense"
        names = ("wi_0", "wi_1") if self.is_gated else ("wi",)
        rows = [(own / name).get("weight", self.mlp_width, self.width) for name in names]
        up = layers.interleaved(rows, self.mlp_width) if self.is_gated else rows[0]
        down = Linear.read(own / "wo", self.width, self.mlp_width)

        def hidden(x: Tensor) -> Tensor:
            if not self.is_gated:
                return self.activation(x)
            gate, gated = layers.halves(x)
            return self.activation(gate) * gated

        return lambda x: down(named(f"{own.name}.wi", hidden(layers.linear(norm(x), up))))

    def _norm(self, weights: Weights) -> Function:
        gains = weights.get("weight", self.width)
        return lambda x: named(weights.name, x * layers.inverse_rms(x, self.epsilon) * gains)


def bucket_of(offsets: Array, buckets: int, max_distance: int, is_causal: bool) -> Array:
    """An offset is a key's position less its query's. Buckets grow with the distance.

    Some distances lie on the edge of two, so this rounds to fp32 wherever transformers does.
    """
    count = buckets if is_causal else buckets // 2
    distances, exact = np.maximum(-offsets, 0) if is_causal else np.abs(offsets), count // 2
    ratios = np.maximum(distances, exact).astype(np.float32) / np.float32(exact)
    logarithms = np.log(ratios.astype(np.float64)).astype(np.float32)
    steps = logarithms / np.float32(math.log(max_distance / exact)) * np.float32(count - exact)
    own = np.where(distances < exact, distances, np.minimum(exact + steps.astype(int), count - 1))
    return own if is_causal else own + count * (offsets > 0)
