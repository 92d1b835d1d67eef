"""Which ops PyTorch breaks up before Plait sees them, and which it must keep whole."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from ._attention import attend
from ._emitter import RULES
from ._interpolate import interpolate
from ._operators import Operator, draw_seed
from ._rearrangements import REARRANGEMENTS
from ._tensors import is_native_real

type Table = dict[Any, Callable[..., Any]]

aten = torch.ops.aten
_BEYOND_CORE = (
    "_native_batch_norm_legit", "_native_batch_norm_legit_functional", "_batch_norm_no_update",
    "_batch_norm_with_update_functional", "batch_norm_backward", "native_batch_norm",
    "linalg_vector_norm", "dist",
)  # fmt: skip

# PyTorch has good kernels for these, but an exported model cannot call them.
_SLOWER_IN_PIECES = [aten.grid_sampler_2d, aten._adaptive_avg_pool2d]

_dropout_mask = Operator(
    "dropout_mask(Tensor seed, SymInt[] shape, float rate) -> Tensor",
    lambda seed, shape, rate: seed.new_empty(shape, dtype=torch.bool),
)
# Unlike ATen's, this needs no indices from the forward pass.
_max_pool_backward = Operator(
    "max_pool_backward(Tensor gradient, Tensor input, int axes, int[] kernel, int[] stride, "
    "int[] padding, int[] dilation) -> Tensor",
    lambda gradient, x, *_: torch.empty_like(x),
)


def _dropout(x: Tensor, rate: float, train: bool | None) -> Any:
    if train is False or rate >= 1 or not is_native_real(x):
        return NotImplemented
    mask = _dropout_mask.overload(draw_seed(x.device), x.shape, rate)
    return x * mask * (1 / (1 - rate)), mask


def _pool_backward(axes: int, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    if not (x.is_cpu and is_native_real(x)):
        return NotImplemented
    return _max_pool_backward.overload(gradient, x, axes, *rest[:4])


def _first_that_suits(own: Callable[..., Any], general: Callable[..., Any], *args: Any) -> Any:
    result = own(*args)
    return general(*args) if result is NotImplemented else result


@functools.cache
def decompositions() -> Table:
    table: Table = dict(core_aten_decompositions())
    table |= get_decompositions([getattr(aten, name) for name in _BEYOND_CORE])
    for op, own in REARRANGEMENTS.items():
        table[op] = functools.partial(_first_that_suits, own, table[op])
    return {op: function for op, function in table.items() if op.name() not in RULES} | {
        aten.native_dropout.default: _dropout,
        aten.max_pool2d_with_indices_backward.default: functools.partial(_pool_backward, 2),
        aten.max_pool3d_with_indices_backward.default: functools.partial(_pool_backward, 3),
    }


def export_decompositions() -> Table:
    """An exported graph has attention and resize as ATen ops that have not been broken up yet."""

    def resize(mode: str, antialias: bool = False) -> Callable[..., Tensor]:
        def call(x: Tensor, size: Any, *rest: Any) -> Tensor:
            align_corners = rest[0] if len(rest) == 2 else None
            return interpolate(x, size, rest[-1], mode, align_corners, antialias=antialias)

        return call

    table = decompositions() | get_decompositions(_SLOWER_IN_PIECES)
    table[aten.scaled_dot_product_attention.default] = functools.partial(attend, ())
    for axes, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
        table[getattr(aten, f"upsample_{linear}{axes}d").vec] = resize(linear)
        table[getattr(aten, f"upsample_nearest{axes}d").vec] = resize("nearest")
        table[getattr(aten, f"_upsample_nearest_exact{axes}d").vec] = resize("nearest-exact")
    table[aten.upsample_bicubic2d.vec] = resize("bicubic")
    table[aten._upsample_bilinear2d_aa.vec] = resize("bilinear", antialias=True)
    table[aten._upsample_bicubic2d_aa.vec] = resize("bicubic", antialias=True)
    return table
