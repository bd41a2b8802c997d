"""The one decoder that every architecture is a case of."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, repeat

from gfxpack._bundle import Generation
from gfxpack._frontends.checkpoints import layers
from gfxpack._frontends.checkpoints.cache import PAST, WHOLE, Step, ring_limits
from gfxpack._frontends.checkpoints.checkpoint import FORWARD, Checkpoint, GenerationOptions
from gfxpack._frontends.checkpoints.layers import halves, interleaved, linear, named
from gfxpack._frontends.checkpoints.planes import are_alike, layout, on_rows
from gfxpack._frontends.checkpoints.rope import Rope
from gfxpack._frontends.checkpoints.texts import Texts
from gfxpack._frontends.checkpoints.weights import Weights, WeightSource
from gfxpack._frontends.experts import Projection, mixture, route
from gfxpack._frontends.onnx.operators.attention import capped
from gfxpack._frontends.onnx.operators.formulas import pieces
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.folding import fold
from gfxpack._ir.graph import Graph
from gfxpack._ir.stored import SourceFile
from gfxpack._ir.tensor import Tensor

log = logging.getLogger(__name__)

USUAL_CONTEXT, USUAL_CHUNK = 8192, 512
# Kernels for a range of lengths are tuned below its bound, while a long prompt is mostly whole
# chunks. From this size on, a whole chunk gets a graph of its own.
_LEAST_SPECIALISED_CHUNK = 256


@dataclass(frozen=True)
class Mlp:
    width: int
    gate: Callable[[Tensor, Tensor], Tensor]
    """From the gate's and the up projection's results to the down projection's input."""
    has_bias: bool = False


@dataclass(frozen=True)
class Experts:
    """A router picks a few of them for each token."""

    each: Mlp
    count: int
    active: int
    normalises: bool = True
    """Whether the weights of those that it picks add up to 1."""
    has_gpt_oss_layout: bool = False
    """Whether the file's matrices are transposed, with the gate's and the up rows interleaved."""


@dataclass(frozen=True)
class Layer:
    mlp: Mlp | Experts
    rope: Rope
    window: int | None = None
    """How many positions a query sees, its own included, if not all."""


@dataclass(frozen=True)
class Decoder:
    """An architecture and its sizes. The defaults are Llama's."""

    vocabulary: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    layers: tuple[Layer, ...]
    epsilon: float
    positions: int
    """The longest sequence that it was made for."""
    score_scale: float
    is_tied: bool = False
    """Whether the embedding also gives the logits."""
    has_qkv_bias: bool = False
    has_output_bias: bool = False
    has_qk_norms: bool = False
    has_sandwich_norms: bool = False
    """Whether attention and the MLP are also followed by a norm, before the residual is added."""
    has_sinks: bool = False
    has_adjacent_pairs: bool = False
    """Whether the rows that turn as a pair are neighbours, rather than half a head apart."""
    norm_offset: float = 0.0
    """It is added to the weights of every norm."""
    embedding_scale: float = 1.0
    logit_cap: float = 0.0
    """If not 0, a tanh keeps the logits within this."""


@dataclass(frozen=True)
class _Heads:
    """The projection of the queries, the keys or the values."""

    count: int
    matrix: Tensor
    bias: Tensor | None
    rope: Rope | None


def load_decoder(
    decoder: Decoder,
    source: WeightSource,
    texts: Texts,
    options: GenerationOptions,
    files: tuple[SourceFile, ...],
) -> Checkpoint:
    context = options.context or min(decoder.positions, USUAL_CONTEXT)
    chunk = min(options.chunk or USUAL_CHUNK, context)
    options = replace(options, context=context, chunk=chunk)
    ropes = [layer.rope for layer in decoder.layers if layer.rope.varies(context)]
    if context > decoder.positions and not any(rope.dynamic_factor for rope in ropes):
        log.warning(
            "the model was made for %d tokens, and may ramble past them.", decoder.positions
        )

    batch, tokens = ix.symbol("batch", 1, options.sequences), ix.symbol("tokens", 1, chunk)
    whole_chunk = [(1, chunk)] if chunk >= _LEAST_SPECIALISED_CHUNK else []
    sizes = dict.fromkeys([(1, 1), (batch, 1), *whole_chunk, (batch, tokens)])
    steps = [Step(options, *each, knows_whole=bool(ropes)) for each in sizes]
    graphs = [_Builder(decoder, source, step).graph() for step in steps]
    source.refuse_unread()

    rewind, wraps_after = ring_limits((layer.window for layer in decoder.layers), options)
    generation = Generation(
        context,
        chunk,
        decoder.vocabulary,
        forward=FORWARD,
        length=PAST,
        whole=WHOLE if ropes else None,
        recompute_above=max((x.trained or 0 for x in ropes if x.long_frequencies), default=0),
        sequences=options.sequences,
        rewind=rewind,
        wraps_after=wraps_after,
        **vars(texts),
    )
    state = steps[-1].state
    return Checkpoint({FORWARD: graphs}, state, generation, source.precision, options, files)


class _Builder:
    def __init__(self, decoder: Decoder, source: WeightSource, step: Step) -> None:
        self.decoder, self.source, self.step = decoder, source, step
        self.turns = {
            rope: [named("rotary_emb", x) for x in rope.turns(step, decoder.head_size // 2)]
            for rope in dict.fromkeys(layer.rope for layer in decoder.layers)
        }

    def graph(self) -> Graph:
        decoder, step, model = self.decoder, self.step, Weights(self.source, "model")
        embedding, head = model / "embed_tokens", Weights(self.source, "lm_head")
        shape = decoder.vocabulary, decoder.width
        table, projection = layers.tables(embedding, head, decoder.is_tied, *shape)
        x = named("model.embed_tokens", layers.look_up(table, step.ids) * decoder.embedding_scale)
        for number, layer in enumerate(decoder.layers):
            x = self._layer(x, layer, model / "layers" / number)
        count = step.tokens if step.options.all_logits else 1
        x = ops.narrow(x.reshape((step.batch, step.tokens, -1)), 1, step.tokens - count, count)
        x = self._norm(x.reshape((step.batch * count, decoder.width)), model / "norm")
        logits = named("lm_head", capped(linear(x, projection), decoder.logit_cap))
        return step.graph({"logits": logits.reshape((step.batch, count, decoder.vocabulary))})

    def _layer(self, x: Tensor, layer: Layer, weights: Weights) -> Tensor:
        is_sandwich = self.decoder.has_sandwich_norms
        between = weights / "post_attention_layernorm"
        y = self._norm(x, weights / "input_layernorm")
        y = self._attention(y, layer, weights / "self_attn")
        x = named(f"{weights.name}.self_attn", x + (self._norm(y, between) if is_sandwich else y))
        y = self._norm(x, weights / "pre_feedforward_layernorm" if is_sandwich else between)
        if isinstance(layer.mlp, Experts):
            y = self._experts(y, layer.mlp, weights / "mlp")
        else:
            y = self._mlp(y, layer.mlp, weights / "mlp")
        y = self._norm(y, weights / "post_feedforward_layernorm") if is_sandwich else y
        return named(f"{weights.name}.mlp", x + y)

    def _norm(self, x: Tensor, weights: Weights) -> Tensor:
        gains = self._gains(weights, self.decoder.width)
        return named(weights.name, x * layers.inverse_rms(x, self.decoder.epsilon) * gains)

    def _gains(self, norm: Weights, size: int) -> Tensor:
        return fold(norm.get("weight", size) + self.decoder.norm_offset)

    def _attention(self, x: Tensor, layer: Layer, weights: Weights) -> Tensor:
        decoder, size = self.decoder, self.decoder.head_size
        parts = {f"{x}_proj": n * size for x, n in zip("qkv", self._head_counts, strict=True)}
        matrices, biases = self._projections(weights, "qkv_proj", parts, decoder.has_qkv_bias)
        ropes = layer.rope, layer.rope, None
        heads = map(_Heads, self._head_counts, matrices, biases or repeat(None), ropes)
        # Neighbours share a product, unless a file quantises them in different ways.
        runs = [list(run) for _, run in groupby(heads, lambda each: layout(each.matrix))]
        if decoder.has_qk_norms:
            q, k, v = self._normed_heads(x, runs, layer.rope, weights)
        else:
            q, k, v = (y for run in runs for y in self._heads(x, run, layer.rope))
        for each in (q, k, v):
            named(f"{weights.name}.qkv_proj", each)
        cached = self.step.extend(weights.name, k, v, layer.window)
        sinks = weights.get("sinks", decoder.heads) if decoder.has_sinks else None
        window = layer.window if layer.window and layer.window < self.step.context else None
        y = layers.attend_causally(q, cached, lambda x: x * decoder.score_scale, window, sinks)
        return self._output(named(weights.name, y), weights / "o_proj", decoder.has_output_bias)

    def _project(
        self, x: Tensor, run: list[_Heads], join: Callable[[list[Tensor]], Tensor]
    ) -> Tensor:
        """One product for several kinds of heads, whose rows `join` puts together."""

        def joined(parts: Sequence[Tensor]) -> Tensor:
            pairs = zip(parts, run, strict=True)
            return join([self._as_halves(y, each.rope) if each.rope else y for y, each in pairs])

        biases = [each.bias for each in run if each.bias]
        matrix = on_rows(joined, [each.matrix for each in run])
        return linear(x, matrix, fold(joined(biases)) if biases else None)

    def _heads(self, x: Tensor, run: list[_Heads], rope: Rope) -> list[Tensor]:
        """Queries, keys or values, with the rotary embedding in the product's epilogue."""
        half, turning = self.decoder.head_size // 2, sum(each.count for each in run if each.rope)
        if not turning:
            y = self._project(x, run, partial(ops.concat, axis=0))
            return [y.reshape((x.shape[0], -1, 2 * half))]
        y = self._project(x, run, partial(interleaved, distance=half))
        first, second = (each.reshape((x.shape[0], -1, half)) for each in halves(y))
        last = turning - 1  # Later heads are values, which get a cosine of 1 and a sine of 0.
        cosines, sines = (
            ops.reindex(table, first.shape, lambda at: at[::2], still, lambda at: [last - at[1]])
            for table, still in zip(self.turns[rope], (1, 0), strict=True)
        )
        turned = first * cosines - second * sines, second * cosines + first * sines
        by_kind = (pieces(y, 1, [each.count for each in run]) for y in turned)
        return [ops.concat(both, -1) for both in zip(*by_kind, strict=True)]

    def _normed_heads(
        self, x: Tensor, runs: list[list[_Heads]], rope: Rope, weights: Weights
    ) -> list[Tensor]:
        """Queries, keys and values, of which one more kernel normalises and turns the first two."""
        decoder, size, (*counts, _) = self.decoder, self.decoder.head_size, self._head_counts

        def partners(x: Tensor) -> Tensor:
            return ops.reindex(x, x.shape, lambda at: (*at[:-1], (at[-1] + size // 2) % size))

        def twice(table: Tensor) -> Tensor:
            shape = x.shape[0], 1, size
            return ops.reindex(table, shape, lambda at: (at[0], at[2] % (size // 2)))

        y = ops.concat([self._project(x, run, partial(ops.concat, axis=0)) for run in runs], 1)
        qk, v = pieces(y.reshape((x.shape[0], -1, size)), 1, [sum(counts), decoder.kv_heads])
        each_head = (
            self._as_halves(self._gains(weights / name, size), rope).broadcast((count, size))
            for name, count in zip(("q_norm", "k_norm"), counts, strict=True)
        )
        gains = fold(ops.concat(list(each_head), 0))
        signs = ops.iota([size], lambda at: 2 * (at[0] // (size // 2)) - 1).cast(gains.dtype)
        cosines, sines = map(twice, self.turns[rope])
        inverse = layers.inverse_rms(qk, decoder.epsilon)
        turned = qk * inverse * gains * cosines
        turned += partners(qk) * inverse * fold(partners(gains) * signs) * sines
        return [*pieces(turned, 1, counts), v]

    @property
    def _head_counts(self) -> list[int]:
        return [self.decoder.heads, self.decoder.kv_heads, self.decoder.kv_heads]

    def _as_halves(self, rows: Tensor, rope: Rope) -> Tensor:
        """Reorders each head so that a pair is half a head apart, even if only some pairs turn.

        Queries and keys get the same order, so their products stay the same.
        """
        size, pairs = self.decoder.head_size, len(rope.frequencies)
        if self.decoder.has_adjacent_pairs:
            by_pair = rows.reshape((-1, pairs, 2, ix.product(rows.shape[1:])))
            return by_pair.transpose((0, 2, 1, 3)).reshape(rows.shape)
        if 2 * pairs == size:
            return rows
        heads = rows.reshape((-1, size, ix.product(rows.shape[1:])))
        a, b, c, d = pieces(heads, 1, [pairs, pairs, size // 2 - pairs, size // 2 - pairs])
        return ops.concat([a, c, b, d], 1).reshape(rows.shape)

    def _mlp(self, x: Tensor, mlp: Mlp, weights: Weights) -> Tensor:
        parts = {"gate_proj": mlp.width, "up_proj": mlp.width}
        matrices, biases = self._projections(weights, "gate_up_proj", parts, mlp.has_bias)
        if are_alike(matrices):
            paired = partial(interleaved, distance=mlp.width)
            bias = paired(biases) if biases else None
            y = mlp.gate(*halves(linear(x, on_rows(paired, matrices), bias)))
        else:
            y = mlp.gate(*map(partial(linear, x), matrices, biases or repeat(None)))
        y = named(f"{weights.name}.gate_up_proj", y)
        return self._output(y, weights / "down_proj", mlp.has_bias)

    def _experts(self, x: Tensor, experts: Experts, weights: Weights) -> Tensor:
        count, width, mlp = experts.count, self.decoder.width, experts.each
        router = weights / ("router" if experts.has_gpt_oss_layout else "gate")
        bias = router.get("bias", count) if mlp.has_bias else None
        logits = named(router.name, linear(x, router.get("weight", count, width), bias))
        stacks = weights / "experts"
        inner, down = self._stacks(experts, stacks)
        down_bias = stacks.get("down_proj_bias", count, width) if mlp.has_bias else None

        def hidden(project: Projection) -> Tensor:
            y = [project(*each) for each in inner]
            return mlp.gate(*(y if y[1:] else halves(y[0])))

        routing = route(logits, experts.active, experts.normalises)
        return named(stacks.name, mixture(x, routing, hidden, down, down_bias))

    def _stacks(
        self, experts: Experts, weights: Weights
    ) -> tuple[list[tuple[Tensor, Tensor | None]], Tensor]:
        """The gate and up projections with any biases, and the down one, each `[experts, N, K]`.

        The first two become one with interleaved rows, unless they are quantised in different ways.
        """
        count, width, inner = experts.count, self.decoder.width, experts.each.width

        def bias(name: str, rows: int) -> Tensor | None:
            return weights.get(f"{name}_proj_bias", count, rows) if experts.each.has_bias else None

        def paired(parts: Sequence[Tensor]) -> Tensor:
            return ops.interleave(ops.concat(parts, 1), 1, inner)

        if experts.has_gpt_oss_layout:
            gate_up = weights.get("gate_up_proj", count, width, 2 * inner).transpose((0, 2, 1))
            down = weights.get("down_proj", count, inner, width).transpose((0, 2, 1))
            return [(gate_up, bias("gate_up", 2 * inner))], down
        if "down_proj" not in weights:
            each = [weights / number for number in range(count)]
            rows = [x.get(f"{y}_proj.weight", inner, width) for x in each for y in ("gate", "up")]
            down = ops.concat([x.get("down_proj.weight", width, inner) for x in each], 0)
            gate_up = interleaved(rows, inner).reshape((count, 2 * inner, width))
            return [(fold(gate_up), None)], fold(down.reshape((count, width, inner)))
        parts = (
            {"gate_up": 2 * inner} if "gate_up_proj" in weights else {"gate": inner, "up": inner}
        )
        matrices = [weights.get(f"{name}_proj", count, rows, width) for name, rows in parts.items()]
        biases = [bias(name, rows) for name, rows in parts.items()]
        down = weights.get("down_proj", count, width, inner)
        if not are_alike(matrices):
            return list(zip(matrices, biases, strict=True)), down
        joined = fold(paired(list(filter(None, biases)))) if experts.each.has_bias else None
        return [(on_rows(paired, matrices), joined)], down

    def _projections(
        self, weights: Weights, fused: str, parts: dict[str, int], has_bias: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The matrices and any biases of several projections, which a file may hold as one."""

        def part(number: int, whole: Sequence[Tensor]) -> Tensor:
            return pieces(whole[0], 0, list(parts.values()))[number]

        def read(name: str, *columns: int) -> list[Tensor]:
            if name not in weights / fused:
                return [(weights / x).get(name, rows, *columns) for x, rows in parts.items()]
            whole = (weights / fused).get(name, sum(parts.values()), *columns)
            return [on_rows(partial(part, n), [whole]) for n in range(len(parts))]

        return read("weight", self.decoder.width), read("bias") if has_bias else []

    def _output(self, x: Tensor, weights: Weights, has_bias: bool) -> Tensor:
        width = self.decoder.width
        bias = weights.get("bias", width) if has_bias else None
        return named(
            weights.name, linear(x, weights.get("weight", width, ix.high(x.shape[1])), bias)
        )
