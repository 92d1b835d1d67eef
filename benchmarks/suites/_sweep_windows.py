"""Families of the sweep over images, which draw ranks, windows, layouts and types too."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from ._case import Case, sides, tensor

aten = torch.ops.aten


def any_image(draw: random.Random, batch: int, channels: int, extents: list[int]) -> Tensor:
    image = tensor(batch, *extents, channels).movedim(-1, 1)
    return image if draw.random() < 0.5 else image.contiguous()


def laid_out_like(image: Tensor, result: Tensor) -> Tensor:
    result = result.contiguous()
    return result if image.is_contiguous() else result.movedim(1, -1).contiguous().movedim(-1, 1)


@dataclass
class Convolution:
    """With 1 to 3 axes, groups, dilation, oblong kernels, and few channels on either side."""

    image: Tensor
    weights: Tensor
    transposed: bool
    attributes: dict[str, Any]

    @classmethod
    def drawn(cls, draw: random.Random, elements: int) -> Self:
        axes, batch = draw.choice([1, 2, 2, 2, 3]), draw.choice([1, 1, 2, 4])
        groups = draw.choice([1, 1, 1, 1, 2, 4, 32])
        widths = [1, 3, 4, 8, 12, 16, 24, 40, 64, 96, 160]
        most = max(4, min(512, elements // 100) // groups)
        inputs, outputs = (draw.choice([w for w in widths if w <= most]) for _ in range(2))
        side = draw.choice([[3, 4, 7, 11], [1, 2, 3, 3, 5, 7], [1, 2, 3]][axes - 1])
        kernel = [side if axis == axes - 1 or draw.random() < 0.8 else 1 for axis in range(axes)]
        stride, dilation = draw.choice([(1, 1), (1, 1), (2, 1), (1, draw.randint(2, 6))])
        transposed = draw.random() < 0.25
        pads = [dilation * ((taps - transposed) // 2) for taps in kernel]
        pixels = elements / 8 / batch / groups / max(inputs, outputs)
        image = any_image(draw, batch, inputs * groups, sides(draw, pixels, axes))
        channels = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
        attributes = {
            "strides": [stride] * axes, "dilations": [dilation] * axes, "groups": groups,
            "pads_begin": pads, "pads_end": pads, "data_format": "NCX",
            "weights_format": "IOX" if transposed else "OIX",
        }  # fmt: skip
        return cls(image, tensor(*channels, *kernel), transposed, attributes)

    @property
    def kind(self) -> str:
        return "ConvTranspose" if self.transposed else "Convolution"

    @property
    def aten_arguments(self) -> list[Any]:
        window = [self.attributes[name] for name in ("strides", "pads_begin", "dilations")]
        return [None, *window, self.transposed, [0] * len(window[0]), self.attributes["groups"]]

    def forward(self, x: Tensor, weights: Tensor) -> Tensor:
        return torch.convolution(x, weights, *self.aten_arguments)

    def gradient(self, which: int, dy: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        wanted = [each == which for each in range(3)]
        all_three: list[Tensor] = aten.convolution_backward(
            dy, x, weights, *self.aten_arguments, wanted
        )
        return all_three[which]


def convolutions(draw: random.Random, elements: int) -> Iterator[Case]:
    for _ in range(12):
        conv = Convolution.drawn(draw, elements)
        inputs, constant = [conv.image, conv.weights], draw.random() < 0.5
        yield Case(conv.kind, conv.forward, inputs, conv.attributes, constant_weights=constant)


def convolution_gradients(draw: random.Random, elements: int) -> Iterator[Case]:
    for _ in range(4):
        conv = Convolution.drawn(draw, elements)
        dy = laid_out_like(conv.image, conv.forward(conv.image, conv.weights))
        x, weights = (torch.empty_like(each, device="cpu") for each in (conv.image, conv.weights))
        shape = {} if conv.transposed else {"dst_shape": list(x.shape)}
        yield Case(
            conv.kind + "BackwardData",
            lambda dy, weights, conv=conv, x=x: conv.gradient(0, dy, x, weights),
            [dy, conv.weights],
            conv.attributes | shape,
        )
        yield Case(
            conv.kind + "BackwardWeights",
            lambda x, dy, conv=conv, weights=weights: conv.gradient(1, dy, x, weights),
            [conv.image, dy],
            conv.attributes | {"weights_shape": list(weights.shape)},
        )


def drawn_image(draw: random.Random, elements: float, least_side: int) -> Tensor:
    axes, batch = draw.choice([1, 2, 2, 2, 3]), draw.choice([1, 1, 2, 8])
    channels = draw.choice(
        [c for c in (1, 3, 8, 20, 64, 96, 256, 960) if 30 * c <= elements] or [1]
    )
    extents = [max(least_side, side) for side in sides(draw, elements / batch / channels, axes)]
    return any_image(draw, batch, channels, extents)


def through_autograd(function: Callable[[Tensor], Tensor], x: Tensor) -> Callable[..., Tensor]:
    """The gradient alone: the forward pass runs once, untimed, and keeps what it likes."""
    leaf = torch.empty_like(x, device="cpu").normal_().requires_grad_()
    with torch.enable_grad():
        y = function(leaf)
    return lambda *inputs: torch.autograd.grad(y, leaf, inputs[-1], retain_graph=True)[0]


def poolings(draw: random.Random, elements: int) -> Iterator[Case]:
    for kind in ("MaxPool", "AvgPool") * 4:
        side, stride = draw.choice([(2, 2), (3, 2), (3, 1), (3, 3), (4, 4), (5, 1), (7, 7), (9, 1)])
        x = drawn_image(draw, elements / (side if stride == 1 else 1), side)
        axes = x.ndim - 2
        pad = side // 2 if stride < side else 0
        x = x.bfloat16() if draw.random() < 0.25 and axes == 2 else x
        function = getattr(functional, f"{kind[:3].lower()}_pool{axes}d")
        pool = partial(function, kernel_size=side, stride=stride, padding=pad)
        attributes: dict[str, Any] = {
            "kernel": [side] * axes, "strides": [stride] * axes, "data_format": "NCX",
            "pads_begin": [pad] * axes, "pads_end": [pad] * axes,
        } | ({"exclude_pad": False} if kind == "AvgPool" else {})  # fmt: skip
        if draw.random() < 0.6:
            yield Case(kind, pool, [x], attributes)
            continue
        dy = laid_out_like(x, pool(x))
        # Plait is given x and not the places of its maxima, as is oneDNN Graph.
        if kind == "MaxPool":
            gradient = partial(torch.func.vjp, pool)
            yield Case(
                "MaxPoolBackward", lambda x, dy, g=gradient: g(x)[1](dy), [x, dy], attributes
            )
        else:
            attributes["src_shape"] = list(x.shape)
            yield Case("AvgPoolBackward", through_autograd(pool, x), [dy], attributes)


def resizes(draw: random.Random, elements: int) -> Iterator[Case]:
    for _ in range(6):
        factor = draw.choice([0.25, 0.5, 2, 2, 4, draw.uniform(0.3, 3)])
        x = drawn_image(draw, elements / max(1, factor) ** 2, 4)
        axes = x.ndim - 2
        linear = ["linear", "bilinear", "trilinear"][axes - 1]
        mode = draw.choice(["nearest", linear, "bicubic" if axes == 2 else linear])
        sizes = [max(1, round(factor * side)) for side in x.shape[2:]]
        exact = "nearest-exact" if mode == "nearest" else mode
        resize = partial(functional.interpolate, size=sizes, mode=exact)
        attributes = {"mode": mode, "sizes": sizes, "data_format": "NCX"}
        if draw.random() < 0.6:
            yield Case("Interpolate", resize, [x], attributes)
        else:
            dy = laid_out_like(x, resize(x))
            yield Case("InterpolateBackward", through_autograd(resize, x), [x, dy], attributes)


def per_channel(draw: random.Random, elements: int) -> Iterator[Case]:
    ncx: dict[str, Any] = {"data_format": "NCX"}
    x = drawn_image(draw, elements, 2)
    yield Case("PReLU", functional.prelu, [x, tensor(x.shape[1])], ncx)
    x = drawn_image(draw, elements, 2)
    others = [0, *range(2, x.ndim)]
    yield Case("BiasAddBackward", partial(torch.sum, dim=others), [x], ncx)
    x = drawn_image(draw, elements, 2).to(draw.choice([torch.float32, torch.bfloat16]))
    channels = x.shape[1]
    groups = draw.choice([g for g in (1, 4, 32, channels) if channels % g == 0])
    yield Case(
        "GroupNorm",
        lambda x, gamma, beta: functional.group_norm(x, groups, gamma, beta),
        [x, tensor(channels), tensor(channels)],
        ncx | {"groups": groups, "keep_stats": False},
    )

    def train(x: Tensor, mean: Tensor, variance: Tensor, *affine: Tensor) -> list[Tensor]:
        y, *statistics = aten.native_batch_norm(x, *affine, mean, variance, True, 0.5, 1e-5)
        return [y, mean, variance, *statistics]

    x = drawn_image(draw, elements, 2)
    yield Case(
        "BatchNormForwardTraining", train, [x, *[tensor(x.shape[1])] * 4], ncx | {"epsilon": 1e-5}
    )


FAMILIES = [convolutions, convolution_gradients, poolings, resizes, per_channel]
