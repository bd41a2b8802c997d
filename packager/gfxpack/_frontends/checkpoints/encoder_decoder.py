"""What encoder-decoders share: stacks of blocks, and the entry points `encode` and `forward`.

`encode` leaves each decoder block's keys and values of the source in states, which `forward` reads.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gfxpack._bundle import Generation
from gfxpack._errors import Error, UsageError
from gfxpack._frontends.checkpoints import layers
from gfxpack._frontends.checkpoints.cache import PAST, Step, quantised
from gfxpack._frontends.checkpoints.checkpoint import ENCODE, FORWARD, Checkpoint, GenerationOptions
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.layers import Function, named
from gfxpack._frontends.checkpoints.texts import Texts
from gfxpack._frontends.checkpoints.weights import Weights, WeightSource
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.dequantize import dequantize
from gfxpack._ir.folding import fold
from gfxpack._ir.graph import Graph
from gfxpack._ir.index import Size
from gfxpack._ir.primitives import Input
from gfxpack._ir.tensor import Tensor, as_tensor, placeholder

States = Mapping[str, Tensor]


class EncoderDecoder(ABC):
    """An architecture and its sizes."""

    @abstractmethod
    def load(
        self, folder: Folder, config: Config, source: WeightSource, options: GenerationOptions
    ) -> Checkpoint: ...


@dataclass(frozen=True)
class Linear:
    name: str
    weight: Tensor
    bias: Tensor | None

    @staticmethod
    def read(weights: Weights, rows: int, columns: int, has_bias: bool = False) -> Linear:
        bias = weights.get("bias", rows) if has_bias else None
        return Linear(weights.name, weights.get("weight", rows, columns), bias)

    def __call__(self, x: Tensor) -> Tensor:
        return named(self.name, layers.linear(x, self.weight, self.bias))


@dataclass(frozen=True)
class Heads:
    """An attention module, with the norm before it."""

    name: str
    norm: Function
    count: int
    query: Linear
    key: Linear
    value: Linear
    output: Linear

    def project(self, x: Tensor, *parts: Linear) -> list[Tensor]:
        """Each part's result as `[rows, heads, size]`, all from one product."""
        zeros = as_tensor(0, x.dtype).broadcast(self.query.weight.shape[:1])
        biases = [part.bias or zeros for part in parts]
        bias = fold(ops.concat(biases, 0)) if any(part.bias for part in parts) else None
        weight = fold(ops.concat([part.weight for part in parts], 0))
        y = Linear(self.name, weight, bias)(x).reshape((x.shape[0], len(parts) * self.count, -1))
        return [ops.narrow(y, 1, n * self.count, self.count) for n in range(len(parts))]


@dataclass(frozen=True)
class Block:
    name: str
    own: Heads
    cross: Heads | None
    """A decoder's attention to the source."""
    mlp: Function
    """With the norm before it."""


@dataclass(frozen=True)
class Stack:
    """An encoder or a decoder, from its embeddings on."""

    blocks: Sequence[Block]
    norm: Function
    score_scale: float = 1.0
    position_bias: Callable[[Sequence[Size], Size], Tensor] | None = None
    """From the shape of self-attention's scores and the first query's position, what they gain."""

    def __call__(self, x: Tensor, states: States | None = None, step: Step | None = None) -> Tensor:
        """With a `step`, the rows go on from its cache. Without one, each row sees all of them."""
        for block in self.blocks:
            x = named(block.own.name, x + self._attend_to_itself(x, block.own, step))
            if block.cross and states:
                x = named(block.cross.name, x + self._attend_to_source(x, block.cross, states))
            x = named(block.name, x + block.mlp(x))
        if step and not step.options.all_logits:
            x = ops.narrow(x, 0, step.tokens - 1, 1)
        return self.norm(x)

    def source_states(self, encoded: Tensor, options: GenerationOptions) -> dict[str, Tensor]:
        """A decoder's keys and values of the source, as `[1, heads, positions, size]`."""
        states = {}
        for heads in filter(None, (block.cross for block in self.blocks)):
            both = map(_by_head, heads.project(encoded, heads.key, heads.value))
            for name, x in zip(_state_names(heads), both, strict=True):
                parts = quantised(x) if options.kv_cache else [x]
                for suffix, part in zip(("", ".scales"), parts, strict=False):
                    states[name + suffix] = named(heads.name, part)
        return states

    def _attend_to_itself(self, x: Tensor, heads: Heads, step: Step | None) -> Tensor:
        def score(products: Tensor) -> Tensor:
            scores, first = products * self.score_scale, step.past if step else 0
            return (
                scores + self.position_bias(scores.shape, first) if self.position_bias else scores
            )

        q, k, v = heads.project(heads.norm(x), heads.query, heads.key, heads.value)
        if step:
            y = layers.attend_causally(q, step.extend(heads.name, k, v), score)
        else:
            y = layers.attend(_by_head(q), _by_head(k), _by_head(v), score)
        return heads.output(named(heads.name, y))

    def _attend_to_source(self, x: Tensor, heads: Heads, states: States) -> Tensor:
        def kept(name: str) -> Tensor:
            scales = states.get(f"{name}.scales")
            return dequantize(states[name], scale=scales) if scales else states[name]

        (q,) = heads.project(heads.norm(x), heads.query)
        keys, values = map(kept, _state_names(heads))
        y = layers.attend(_by_head(q), keys, values, lambda x: x * self.score_scale)
        return heads.output(named(heads.name, y))


def _by_head(x: Tensor) -> Tensor:
    return x.reshape((1, *x.shape)).transpose((0, 2, 1, 3))


def _state_names(heads: Heads) -> tuple[str, str]:
    return f"{heads.name}.keys", f"{heads.name}.values"


def settled(options: GenerationOptions, usual_context: int) -> GenerationOptions:
    """An output starts with just a few tokens, which are not worth a program for chunks."""
    if options.sequences > 1:
        raise UsageError(
            "--sequences is not for an encoder-decoder. Give each source a context of its own, "
            "with model.context()."
        )
    context = options.context or usual_context
    return replace(options, context=context, chunk=min(options.chunk or 1, context))


def token_ids(config: Config, key: str, vocabulary: int) -> list[int]:
    ids = config.indices(key)
    if not all(0 <= x < vocabulary for x in ids):
        config.refuse(key, f"but the vocabulary's ids are 0 to {vocabulary - 1}")
    return ids


def first_token(own: Config, config: Config, vocabulary: int) -> int:
    """The one that the decoder starts from."""
    key = "decoder_start_token_id"
    return (own if key in own else config).count(key, least=0, most=vocabulary - 1)


def assemble(
    folder: Folder,
    weights: WeightSource,
    options: GenerationOptions,
    *,
    source: Tensor,
    states: States,
    decode: Callable[[Step, States], Tensor],
    texts: Texts,
    start_tokens: Sequence[int],
    sample_rate: int = 0,
) -> Checkpoint:
    """`encode` computes the `states` from the `source`. `decode` gives `[rows, vocabulary]`."""
    assert options.context
    assert options.chunk
    assert isinstance(source.op, Input)
    if len(start_tokens) > options.context:
        raise Error(f"--context must be at least {len(start_tokens)}, for the start tokens.")
    following = {name: f"next.{name}" for name in states}
    encode = Graph({source.op.name: source}, {following[name]: x for name, x in states.items()})
    graphs = []
    for tokens in dict.fromkeys([1, ix.symbol("tokens", 1, options.chunk)]):
        step = Step(options, 1, tokens)
        kept = {name: placeholder(name, x.shape, x.dtype) for name, x in states.items()}
        logits = decode(step, kept)
        graph = step.graph({"logits": logits.reshape((1, *logits.shape))})
        graphs.append(replace(graph, inputs={**graph.inputs, **kept}))
    weights.refuse_unread()
    generation = Generation(
        options.context,
        options.chunk,
        ix.high(logits.shape[-1]),
        forward=FORWARD,
        length=PAST,
        encode=ENCODE,
        start_tokens=tuple(start_tokens),
        sample_rate=sample_rate,
        **vars(texts),
    )
    entries, files = {FORWARD: graphs, ENCODE: [encode]}, tuple(folder.files)
    return Checkpoint(
        entries, step.state | following, generation, weights.precision, options, files
    )
