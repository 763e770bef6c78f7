"""Attention for bfloat16 on a CPU, where plain matrix products run twice as fast as torch's fused kernel."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

BLOCK_SCORES = 4 << 20  # scores computed at once: they stay in cache, and in memory that the allocator reuses
KEPT_SCORES = 128 << 20  # a backward pass keeps every score; past this the fused kernel, which keeps none, is used


def use_blocked_attention(model: Any) -> None:
    """Have every attention layer of this model call `blocked_attention`."""
    AttentionInterface.register("blocked", blocked_attention)
    AttentionMaskInterface.register("blocked", sdpa_mask)
    model.set_attn_implementation("blocked")


def blocked_attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Scaled dot-product attention, a few heads at a time. The signature is that of transformers."""
    batch, heads, length, head_dim = query.shape
    key_heads, key_length = key.shape[1:3]
    keeps_too_much = query.requires_grad and batch * heads * length * key_length > KEPT_SCORES
    if keeps_too_much or options.get("dropout") or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)[0], None
    is_causal = options.get("is_causal")
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    if attention_mask is None and length > 1 and is_causal:
        attention_mask = torch.ones(1, 1, length, key_length, dtype=torch.bool).tril()
    if attention_mask is not None and attention_mask.dtype == torch.bool:
        attention_mask = torch.where(attention_mask, 0, torch.finfo(query.dtype).min).to(query.dtype)

    # The heads that share a key become rows of one product: (batch × key heads, group × length, head_dim).
    group = heads // key_heads
    scaling = options.get("scaling") or head_dim**-0.5
    queries = (query * scaling).reshape(batch * key_heads, group * length, head_dim)
    block = max(1, BLOCK_SCORES // (group * length * key_length))
    blocks = zip(queries.split(block), key.flatten(0, 1).split(block), value.flatten(0, 1).split(block), strict=True)
    outputs = []
    for number, (q, k, v) in enumerate(blocks):
        scores = q @ k.mT
        if attention_mask is not None:
            rows = torch.arange(number * block, number * block + len(q)) // key_heads
            mask = attention_mask.expand(batch, -1, -1, -1)[rows, :, :, :key_length]
            scores = (scores.unflatten(1, (group, length)) + mask).flatten(1, 2)
        outputs.append(scores.softmax(-1).to(v.dtype) @ v)
    return torch.cat(outputs).view(batch, heads, length, -1).transpose(1, 2).contiguous(), None
