"""`attention=latent`: keys and values from one small vector per token, which the cache stores."""

import torch
from torch import Tensor, nn

from lab.config.fields import Size
from lab.config.schema import ModelConfig
from lab.model.attend import Attend
from lab.model.branch import Projected
from lab.model.context import Context
from lab.model.parts import Parts


def resolve_kv_rank(config: ModelConfig, kv_rank: int | None) -> int:
    return kv_rank or max(config.width // 4, 2)


class LatentAttention(Projected):
    """softmax(q [x Wr, c Wk]ᵀ / √(r + d) + mask) c Wv Wo, where c = norm(x Wc)

    DeepSeek-V2, arXiv:2405.04434. Only x Wr, a key of size r for all heads, is rotated.
    """

    def __init__(
        self,
        parts: Parts,
        kv_rank: Size | None = None,  # the size of c; null: a quarter of the width
        q_rank: Size | None = None,  # the size of the query latent; null: no query latent
    ) -> None:
        super().__init__(parts)
        config, kv_rank = parts.config, resolve_kv_rank(parts.config, kv_rank)
        self.head_size, self.rotary_size = config.head_size, config.rotary_size
        total_head_size, q_size = config.heads * self.head_size, self.rotary_size + self.head_size
        roles = {
            "query": q_rank or config.heads * q_size,
            "latent": kv_rank,
            "key": self.rotary_size,
        }
        self.split_sizes = list(roles.values())
        self.project = parts.projection(**roles)
        self.q_norm = parts.norm(q_rank) if q_rank else nn.Identity()
        self.kv_norm = parts.norm(kv_rank)
        up_parts = parts.at("up")
        self.q_up = (
            up_parts.linear(q_rank, query=config.heads * q_size) if q_rank else nn.Identity()
        )
        self.kv_up = up_parts.linear(kv_rank, key=total_head_size, value=total_head_size)
        self.attend, self.window = Attend(config, q_size), config.attention.window
        self.output = parts.output(total_head_size)

    def mix(self, projected: Tensor, context: Context) -> Tensor:
        q, latent, shared_key = projected.split(self.split_sizes, dim=-1)
        q = self.q_up(self.q_norm(q)).unflatten(-1, (-1, self.rotary_size + self.head_size))
        rotary, unrotated = q.split([self.rotary_size, self.head_size], dim=-1)
        q = torch.cat([context.rotate(rotary), unrotated], dim=-1)  # (B, T, H, r + d)
        latent, shared_key = self.kv_norm(latent), context.rotate(shared_key[:, :, None])
        (latent, shared_key), mask = context.with_past(self, latent, shared_key)
        k, v = self.kv_up(latent).unflatten(-1, (2, -1, self.head_size)).unbind(2)  # (B, S, H, d)
        k = torch.cat([shared_key.expand(*k.shape[:3], -1), k], dim=-1)
        q, k, v = (y.transpose(1, 2) for y in (q, k, v))
        return self.output(self.attend(q, k, v, mask).transpose(1, 2).flatten(2))

    def cache_size(self, tokens: int) -> int:
        return sum(self.split_sizes[1:]) * min(tokens, self.window or tokens)
