"""The ops that torch.nn's transformer layers call in inference, spelled in ordinary ones."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ._attention import attend


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """torch._native_multi_head_attention. Its mask hides a key wherever it is not zero."""
    projections = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*parts).unflatten(-1, (heads, -1)).transpose(1, 2) for parts in projections)
    if mask is not None:
        is_per_key = mask.ndim == 2 and mask_type != 0
        mask = (mask[:, None, None] if is_per_key else mask) == 0
    weights = None
    if need_weights:
        scores = q @ k.mT * (width // heads) ** -0.5
        weights = (scores if mask is None else scores.where(mask, -torch.inf)).softmax(-1)
    mixed = attend((0, 2, 1, 3), q, k, v, mask) if weights is None else weights @ v
    result = F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, weights.mean(1) if weights is not None and average_weights else weights


def encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    """torch._transformer_encoder_layer_fwd, with every argument given by position."""
    attention, (use_gelu, norm_first, epsilon) = arguments[:6], arguments[6:9]
    norm_1, norm_2, up, down, (mask, mask_type) = (arguments[i : i + 2] for i in range(9, 19, 2))

    def attend_to_self(x: Tensor) -> Tensor:
        rest: tuple[Any, ...] = (*attention, mask, False, False, mask_type)
        return multi_head_attention(x, x, x, *rest)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, *up)
        return F.linear(F.gelu(hidden) if use_gelu else F.relu(hidden), *down)

    for block, (gamma, beta) in ((attend_to_self, norm_1), (feed_forward, norm_2)):
        if norm_first:
            x = x + block(F.layer_norm(x, x.shape[-1:], gamma, beta, epsilon))
        else:
            x = F.layer_norm(x + block(x), x.shape[-1:], gamma, beta, epsilon)
    return x.contiguous()
