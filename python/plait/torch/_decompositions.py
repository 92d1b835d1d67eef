"""Which ops PyTorch breaks up before Plait sees them, and which it must keep whole."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import GraphModule, Node

from ._attention import attend, can_attend
from ._emitter import RULES
from ._fast_paths import encoder_layer, multi_head_attention
from ._interpolate import interpolate
from ._operators import Operator, draw_seed

type Table = dict[Any, Callable[..., Any]]

aten = torch.ops.aten
_BEYOND_CORE = (
    "_native_batch_norm_legit", "_native_batch_norm_legit_functional", "_batch_norm_no_update",
    "_batch_norm_with_update_functional", "batch_norm_backward", "native_batch_norm",
    "linalg_vector_norm",
)  # fmt: skip

# Each with the number of arguments that torch.nn passes.
_FAST_PATHS: dict[Any, tuple[Callable[..., Any], int]] = {
    torch._transformer_encoder_layer_fwd: (encoder_layer, 20),
    torch._native_multi_head_attention: (multi_head_attention, 13),
}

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


def _is_native(x: Tensor) -> bool:
    is_real = x.dtype in (torch.float32, torch.bfloat16, torch.float16)
    return is_real and (x.is_cpu or x.is_cuda) and not x.is_nested


def _dropout(x: Tensor, rate: float, train: bool | None) -> Any:
    if train is False or rate >= 1 or not _is_native(x):
        return NotImplemented
    mask = _dropout_mask.overload(draw_seed(x.device), x.shape, rate)
    return x * mask * (1 / (1 - rate)), mask


def _pool_backward(axes: int, gradient: Tensor, x: Tensor, *rest: Any) -> Any:
    if not (x.is_cpu and _is_native(x)):
        return NotImplemented
    return _max_pool_backward.overload(gradient, x, axes, *rest[:4])


@functools.cache
def decompositions() -> Table:
    table: Table = dict(core_aten_decompositions())
    table |= get_decompositions([getattr(aten, name) for name in _BEYOND_CORE])
    return {op: function for op, function in table.items() if op.name() not in RULES} | {
        aten.native_dropout.default: _dropout,
        aten.max_pool2d_with_indices_backward.default: functools.partial(_pool_backward, 2),
        aten.max_pool3d_with_indices_backward.default: functools.partial(_pool_backward, 3),
    }


def _interpolate_as(dtype: torch.dtype, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return interpolate(input.to(dtype), *args, **kwargs)


def _examples(node: Node, names: Sequence[str]) -> list[Any]:
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return [getattr(given[name], "meta", {}).get("example_value") for name in names]


def keep_layers_whole(module: GraphModule) -> None:
    """Puts Plait's attention and resize in a graph from Dynamo, before PyTorch picks kernels."""
    for node in module.graph.nodes:
        if node.op != "call_function":
            continue
        result = node.meta.get("example_value")
        if node.target is F.scaled_dot_product_attention and _is_native(result):
            # On a GPU, PyTorch has a fused backward pass and Plait does not.
            trains_on_gpu = result.is_cuda and result.requires_grad
            if can_attend(*_examples(node, ("query", "key", "value"))) and not trains_on_gpu:
                # The traced code may rely on the layout that PyTorch's kernel gave.
                node.target, node.args = attend, (_axis_order(result), *node.args)
        elif node.target is F.interpolate and (_is_native(result) or result.dtype == torch.uint8):
            node.target, node.args = _interpolate_as, (result.dtype, *node.args)
        elif node.target in _FAST_PATHS and _is_native(_examples(node, ["x"])[0]):
            spelling, argument_count = _FAST_PATHS[node.target]
            if len(node.args) == argument_count:
                node.target = spelling
    module.recompile()


def _axis_order(x: Tensor) -> tuple[int, ...]:
    strides = [stride if isinstance(stride, int) else stride.node.hint for stride in x.stride()]
    return tuple(sorted(range(x.ndim), key=lambda axis: -strides[axis]))


def export_decompositions() -> Table:
    """An exported graph has attention and resize as ATen ops that have not been broken up yet."""

    def resize(mode: str, antialias: bool = False) -> Callable[..., Tensor]:
        def call(x: Tensor, size: Any, *rest: Any) -> Tensor:
            align_corners = rest[0] if len(rest) == 2 else None
            return interpolate(x, size, rest[-1], mode, align_corners, antialias=antialias)

        return call

    table = decompositions() | {
        aten.scaled_dot_product_attention.default: functools.partial(attend, ())
    }
    for axes, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
        table[getattr(aten, f"upsample_{linear}{axes}d").vec] = resize(linear)
        table[getattr(aten, f"upsample_nearest{axes}d").vec] = resize("nearest")
        table[getattr(aten, f"_upsample_nearest_exact{axes}d").vec] = resize("nearest-exact")
    table[aten.upsample_bicubic2d.vec] = resize("bicubic")
    table[aten._upsample_bilinear2d_aa.vec] = resize("bilinear", antialias=True)
    table[aten._upsample_bicubic2d_aa.vec] = resize("bicubic", antialias=True)
    return table
