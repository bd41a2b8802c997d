"""A language model's step with a static cache, in the form that compiles best in PyTorch."""

from typing import Any

import torch


class StaticStep(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """The layers of a transformers Llama, for one token."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def empty_cache(self, room: int) -> list[Any]:
        config, weight = self.network.config, self.network.lm_head.weight
        shape = (1, config.num_key_value_heads, room, config.head_dim)
        return [weight.new_zeros(shape) for _ in range(2 * config.num_hidden_layers)]

    def forward(self, token: Any, position: Any, cache: list[Any]) -> Any:
        body = self.network.model
        _, groups, room, size = cache[0].shape
        hidden = body.embed_tokens(token)
        cos, sin = body.rotary_emb(hidden, position[None])
        mask = (torch.arange(room, device=token.device) <= position).view(1, 1, 1, room)

        def rotated(x: Any) -> Any:
            first, second = x.chunk(2, -1)
            return x * cos + torch.cat([-second, first], -1) * sin

        for layer, keys, values in zip(body.layers, cache[::2], cache[1::2], strict=True):
            attention, x = layer.self_attn, layer.input_layernorm(hidden)
            # The heads that share keys are rows of one query, so that no key is copied.
            query, key, value = (
                project(x).view(1, groups, -1, size)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            keys.index_copy_(2, position, rotated(key))
            values.index_copy_(2, position, value)
            mixed = torch.nn.functional.scaled_dot_product_attention(
                rotated(query), keys, values, mask
            )
            hidden = hidden + attention.o_proj(mixed.reshape(1, 1, -1))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return self.network.lm_head(body.norm(hidden))
