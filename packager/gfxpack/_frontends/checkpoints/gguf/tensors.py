"""A GGUF file's tensors by transformers' names. They stay in the file, and stay quantised."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

from gfxpack._errors import Error
from gfxpack._frontends.blocks import PLANAR
from gfxpack._frontends.checkpoints.gguf.container import FLOATS, Container, Entry
from gfxpack._frontends.checkpoints.weights import WeightSource
from gfxpack._ir import dtypes
from gfxpack._ir.constant import Box, InMemory, ReadCache, shared
from gfxpack._ir.dtypes import Array
from gfxpack._ir.folding import fold
from gfxpack._ir.stored import Stored
from gfxpack._ir.tensor import Tensor, constant

_OUTER = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_IN_A_LAYER = {
    **{f"self_attn.{x}_proj": f"attn_{x}" for x in ("q", "k", "v", "qkv")},
    **{f"self_attn.{x}_norm": f"attn_{x}_norm" for x in "qk"},
    **{f"mlp.{x}_proj": f"ffn_{x}" for x in ("gate", "up", "down")},
    **{f"mlp.experts.{x}_proj": f"ffn_{x}_exps" for x in ("gate", "up", "gate_up", "down")},
    "input_layernorm": "attn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.sinks": "attn_sinks",
    "post_attention_layernorm": "ffn_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
    "mlp.gate": "ffn_gate_inp",
}
_NAME = re.compile(r"(?:model\.layers\.(\d+)\.)?(.*?)(?:[._](weight|bias))?")


class GgufWeights(WeightSource):
    """A tensor may also be asked for by its name in the file."""

    def __init__(self, container: Container) -> None:
        self._path, self._entries = container.path, container.entries
        self._read: dict[str, Tensor] = {}
        self._modules = dict(_IN_A_LAYER)
        if "blk.0.post_attention_norm.weight" in self._entries:
            self._modules["post_attention_layernorm"] = "post_attention_norm"
        if "blk.0.ffn_gate.weight" not in self._entries:
            self._modules["mlp.gate_up_proj"] = "ffn_up"

    def __contains__(self, name: str) -> bool:
        return self._own_name(name) in self._entries

    def entry(self, name: str) -> Entry:
        if name not in self._entries:
            raise Error(f"'{self._path}' lacks the tensor {name!r}, which its metadata imply.")
        return self._entries[name]

    def tensor(self, name: str, shape: Sequence[int]) -> Tensor:
        entry = self.entry(name := self._own_name(name))
        if entry.shape != tuple(shape):
            raise Error(
                f"the tensor {name!r} in '{entry.file.path}' has the shape {list(entry.shape)}, "
                f"but the metadata imply {list(shape)}."
            )
        if name not in self._read:
            self._read[name] = _floats(entry) if entry.type in FLOATS else _quantised(entry)
        return self._read[name]

    def refuse_unread(self) -> None:
        if unread := [name for name in self._entries if name not in self._read]:
            others = f" and {len(unread) - 1} more" if unread[1:] else ""
            raise Error(
                f"'{self._path}' has the tensor {unread[0]!r}{others}, for which its architecture "
                "has no place."
            )

    @property
    def precision(self) -> str | None:
        sizes = Counter[str]()
        for entry in self._entries.values():
            sizes[entry.type] += math.prod(entry.shape)
        return {"f32": None, "f64": None, "bf16": "bf16"}.get(sizes.most_common(1)[0][0], "fp16")

    def _own_name(self, name: str) -> str:
        found = _NAME.fullmatch(name)
        assert found
        layer, module, kind = found.groups()
        own = self._modules.get(module) if layer else _OUTER.get(module)
        return f"{f'blk.{layer}.' if layer else ''}{own}.{kind or 'weight'}" if own else name


class _Blocks(Stored):
    """`[..., blocks, bytes]`. Whole blocks are read, since each field alone would take a read."""

    def read(self, box: Box, cache: ReadCache | None = None) -> Array:
        return super().read((*box[:-1], slice(0, self.shape[-1])))[..., box[-1]]


def _floats(entry: Entry) -> Tensor:
    stored = shared(entry, lambda: Stored(entry.file, entry.start, entry.shape, FLOATS[entry.type]))
    return fold(constant(InMemory(stored.array) if stored.is_small else stored).cast(dtypes.f32))


def _quantised(entry: Entry) -> Tensor:
    block = PLANAR[entry.type]
    shape = (*entry.shape[:-1], entry.shape[-1] // block.elements, block.bytes)
    stored = shared(entry, lambda: _Blocks(entry.file, entry.start, shape, dtypes.u8))
    result = block.parts(constant(stored)).in_planes()
    return result if result.rank > 1 else fold(result)
