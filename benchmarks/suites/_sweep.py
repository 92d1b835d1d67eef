"""The cases of the sweep, by family. The families in this file draw little but their shapes."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from . import _sweep_chains, _sweep_layouts, _sweep_windows
from ._case import Case, sides, tensor

aten = torch.ops.aten
REALS = [torch.float32, torch.bfloat16, torch.float16]
LAYOUTS = [torch.contiguous_format, torch.channels_last]


def elementwise(draw: random.Random, elements: int) -> Iterator[Case]:
    unary: dict[str, Callable[[Tensor], Tensor]] = {
        "ReLU": torch.relu, "GELU": functional.gelu, "Tanh": torch.tanh, "Log": torch.log,
        "Sin": torch.sin, "Mish": functional.mish, "HardSwish": functional.hardswish,
    }  # fmt: skip
    for kind, function in unary.items():
        dtype = draw.choice(REALS)
        yield Case(kind, function, [tensor(*sides(draw, elements, 2), dtype=dtype)])
    a, b, c = sides(draw, elements, 3)
    x, whole = tensor(a, b, c), tensor(a, b, c, dtype=torch.int32)
    yield Case("Add", torch.add, [x, tensor(a, c, b).mT])
    yield Case("Multiply", torch.mul, [tensor(a, 1, c), tensor(b, 1)])
    yield Case("Add", torch.add, [tensor(elements // 3, 3), tensor(3)])
    yield Case("Divide", torch.div, [x, x])
    yield Case("Power", torch.pow, [x, x])
    yield Case("Less", torch.lt, [x, x])
    yield Case("Add", torch.add, [whole, whole])
    yield Case("Maximum", torch.maximum, [x.to(torch.int64)] * 2)
    yield Case("Xor", torch.bitwise_xor, [x.to(torch.uint8)] * 2)
    yield Case("Select", torch.where, [x.to(torch.bool), x, x])
    yield Case("TypeCast", Tensor.bfloat16, [x])
    yield Case(
        "Reorder", Tensor.contiguous, [tensor(c, a, b, dtype=torch.float16).permute(1, 2, 0)]
    )


def along_axes(draw: random.Random, elements: int) -> Iterator[Case]:
    for axis in range(3):
        x = tensor(*sides(draw, elements, 3))
        yield Case("ReduceSum", partial(torch.sum, dim=axis), [x], {"axes": [axis]})
        yield Case("ReduceMax", partial(torch.amax, dim=axis), [x.bfloat16()], {"axes": [axis]})
        yield Case("ArgMax", partial(torch.argmax, dim=axis), [x], {"axis": axis})
        yield Case("SoftMax", partial(torch.softmax, dim=axis), [x], {"axis": axis})
        yield Case("CumSum", partial(torch.cumsum, dim=axis), [x], {"axis": axis})
        yield Case("Concat", lambda *parts, dim=axis: torch.cat(parts, dim), [x, x], {"axis": axis})
    rows, width = sides(draw, elements, 2)
    yield Case(
        "LayerNorm",
        lambda x, gamma, beta: functional.layer_norm(x, [width], gamma, beta),
        [tensor(rows, width), tensor(width), tensor(width)],
        {"keep_stats": False},
    )


def products(draw: random.Random, elements: int) -> Iterator[Case]:
    for dtype in (torch.float32, torch.bfloat16):
        m, k, n = sides(draw, elements * 30, 3)
        yield Case("MatMul", torch.matmul, [tensor(m, k, dtype=dtype), tensor(k, n, dtype=dtype)])
    m, k, n = sides(draw, elements * 30, 3)
    yield Case("MatMul", torch.matmul, [tensor(k, m).T, tensor(n, k).T])
    m, k, n = (draw.randint(3, 20) for _ in range(3))
    batch = max(1, elements // (m * k))
    yield Case("MatMul", torch.matmul, [tensor(batch, m, k), tensor(batch, k, n)])

    for layout in LAYOUTS:
        channels = draw.randint(3, max(4, min(200, elements // 100)))
        image = tensor(1, channels, *sides(draw, elements / channels / 4, 2)).contiguous(
            memory_format=layout
        )
        window = {"strides": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1], "data_format": "NCX"}
        for groups in (1, channels):
            yield Case(
                "Convolution",
                partial(functional.conv2d, padding=1, groups=groups),
                [image, tensor(channels, channels // groups, 3, 3)],
                {**window, "dilations": [1, 1], "groups": groups, "weights_format": "OIX"},
            )
        pool = partial(functional.max_pool2d, kernel_size=3, stride=1, padding=1)
        yield Case("MaxPool", pool, [image], {**window, "kernel": [3, 3]})


def more_functions(draw: random.Random, elements: int) -> Iterator[Case]:
    unary: dict[str, Callable[[Tensor], Tensor]] = {
        "Exp": torch.exp, "Sigmoid": torch.sigmoid, "Erf": torch.erf, "Rsqrt": torch.rsqrt,
        "Log1p": torch.log1p, "SoftPlus": functional.softplus, "Abs": torch.abs,
        "Sign": torch.sign, "Trunc": torch.trunc,
    }  # fmt: skip
    for kind, function in unary.items():
        yield Case(kind, function, [tensor(*sides(draw, elements, 2), dtype=draw.choice(REALS))])
    x = tensor(*sides(draw, elements, 3))
    yield Case("Modulo", torch.remainder, [x, x])
    yield Case("Add", torch.add, [x.bfloat16(), tensor(x.shape[1], 1, dtype=torch.bfloat16)])
    yield Case("GELUBackward", aten.gelu_backward, [x, x])
    yield Case("ReLUBackward", partial(aten.threshold_backward, threshold=0), [x, x])


def integers(draw: random.Random, elements: int) -> Iterator[Case]:
    x = tensor(*sides(draw, elements, 2))
    flags, s8, u8, s32, s64 = x.bool(), x.char(), x.byte(), x.int(), x.long()
    yield Case("Add", torch.add, [s8, s8])
    yield Case("Multiply", torch.mul, [s32, s32[:1].clone()])
    yield Case("FloorDivide", torch.floor_divide, [s32, s32])
    yield Case("Modulo", torch.remainder, [s64, s64])
    yield Case("Equal", torch.eq, [s64, s64])
    yield Case("Greater", torch.gt, [u8, u8])
    yield Case("And", torch.logical_and, [flags, flags])
    yield Case("Not", torch.logical_not, [flags])
    yield Case("Select", torch.where, [flags, s32, s32])
    yield Case("ReduceSum", partial(torch.sum, dim=1), [s32], {"axes": [1]})
    yield Case("ReduceMax", partial(torch.amax, dim=0), [u8], {"axes": [0]})
    yield Case("CumSum", partial(torch.cumsum, dim=1), [s64], {"axis": 1})
    for source, target in ((s64, s32), (u8, x), (x, s32), (flags, s64), (s32, s8)):
        yield Case("TypeCast", partial(Tensor.to, dtype=target.dtype), [source])


def movements(draw: random.Random, elements: int) -> Iterator[Case]:
    a, b, c = sides(draw, elements, 3)
    x = tensor(a, b, c)
    for dtype in (torch.float32, torch.uint8, torch.int64):
        yield Case("Reorder", Tensor.contiguous, [tensor(a, c, b, dtype=dtype).mT])
    yield Case("Reorder", Tensor.contiguous, [tensor(b, a, c).transpose(0, 1)])
    yield Case("Slice", lambda x: x[..., ::3].contiguous(), [x], {"axis": 2, "step": 3})
    for mode in ("constant", "reflect"):
        pads = {"pads_begin": [0, 1, 1], "pads_end": [0, 1, 1], "mode": mode}
        yield Case("Pad", partial(functional.pad, pad=[1] * 4, mode=mode), [x], pads)
    for axis in (0, 2):
        length, along = x.shape[axis], {"axis": axis}
        line, whole = tensor(length).long(), x.long()
        for kind, function, inputs in (
            ("Gather", lambda x, i, axis=axis: x.index_select(axis, i), [x, line]),
            ("GatherElements", lambda x, i, axis=axis: x.gather(axis, i), [x, whole]),
            ("Scatter", lambda x, u, i, axis=axis: x.index_add(axis, i, u), [x, x, line]),
        ):
            attributes = along | ({"accumulate": True} if kind == "Scatter" else {})
            yield Case(kind, function, inputs, attributes, indices_below=length)


def image_of(
    draw: random.Random, elements: float, layout: torch.memory_format, unit: int = 1
) -> Tensor:
    batch = draw.randint(1, 3)
    channels = unit * draw.randint(1, max(2, min(256, int(elements) // 100) // unit))
    height, width = (max(4, side) for side in sides(draw, elements / batch / channels, 2))
    return tensor(batch, channels, height, width).contiguous(memory_format=layout)


def normalisations(draw: random.Random, elements: int) -> Iterator[Case]:
    for width in (draw.randint(5, 40), draw.randint(200, 5000)):
        x = tensor(max(1, elements // width), width, dtype=draw.choice(REALS))
        last, gamma = {"axis": 1}, tensor(width, dtype=x.dtype)
        yield Case("SoftMax", partial(torch.softmax, dim=1), [x], last)
        yield Case("LogSoftmax", partial(torch.log_softmax, dim=1), [x], last)
        yield Case("RMSNorm", lambda x, gamma: torch.rms_norm(x, gamma.shape, gamma), [x, gamma])
        x, statistic, gamma = x.float(), tensor(len(x)), gamma.float()
        yield Case(
            "LayerNormBackward",
            lambda x, dy, mean, spread, gamma, beta: aten.native_layer_norm_backward(
                dy, x, gamma.shape, mean, spread, gamma, beta, [True] * 3
            ),
            [x, x, statistic, statistic, gamma, gamma],
        )
    yield Case("ReduceMean", torch.mean, [x], {"axes": [0, 1]})
    for layout in LAYOUTS:
        x = image_of(draw, elements, layout, unit=8)
        each, ncx = tensor(x.shape[1]), {"data_format": "NCX", "epsilon": 1e-5}
        yield Case(
            "GroupNorm",
            lambda x, gamma, beta: functional.group_norm(x, 8, gamma, beta),
            [x, each, each],
            ncx | {"groups": 8, "keep_stats": False},
        )
        yield Case("BatchNormInference", functional.batch_norm, [x, *[each] * 4], ncx)
        yield Case(
            "BatchNormTrainingBackward",
            lambda x, dy, mean, spread, gamma: aten.native_batch_norm_backward(
                dy, x, gamma, None, None, mean, spread, True, 1e-5, [True] * 3
            ),
            [x, x, each, each, each],
            ncx,
        )
        yield Case("ReduceMean", partial(torch.mean, dim=(2, 3)), [x], {"axes": [2, 3]})


def thin_products(draw: random.Random, elements: int) -> Iterator[Case]:
    for rows in (1, draw.randint(2, 8), draw.randint(9, 48)):
        k, n = sides(draw, elements, 2)
        dtype = draw.choice(REALS[:2])
        x = tensor(rows, k, dtype=dtype)
        for weights in (tensor(k, n, dtype=dtype), tensor(n, k, dtype=dtype).T):
            yield Case("MatMul", torch.matmul, [x, weights])
    m, n = draw.randint(2, 30), draw.randint(2, 30)
    yield Case("MatMul", torch.matmul, [tensor(m, elements // m), tensor(elements // m, n)])
    yield Case("MatMul", torch.matmul, [tensor(elements // m, m).T, tensor(elements // m, n)])
    batch, m, k = sides(draw, elements, 3)
    yield Case("MatMul", torch.matmul, [tensor(batch, m, k), tensor(batch, k, 1)])


def window_attributes(stride: int, pad: int) -> dict[str, Any]:
    pads = [pad, pad]
    return {"strides": [stride] * 2, "pads_begin": pads, "pads_end": pads, "data_format": "NCX"}


def convolutions(draw: random.Random, elements: int) -> Iterator[Case]:
    for layout in LAYOUTS:
        for side, stride, depthwise in ((1, 1, 0), (1, 2, 0), (3, 2, 0), (3, 2, 1), (5, 1, 1)):
            x = image_of(draw, elements / 4, layout, unit=8).to(draw.choice(REALS[:2]))
            channels = x.shape[1]
            groups = channels if depthwise else 1
            yield Case(
                "Convolution",
                partial(functional.conv2d, stride=stride, padding=side // 2, groups=groups),
                [x, tensor(channels, channels // groups, side, side, dtype=x.dtype)],
                window_attributes(stride, side // 2)
                | {"dilations": [1, 1], "groups": groups, "weights_format": "OIX"},
                constant_weights=draw.random() < 0.5,
            )
        x = image_of(draw, elements / 8, layout, unit=8)
        shape = [x.shape[1], x.shape[1], 3, 3]
        plain = window_attributes(1, 1) | {"dilations": [1, 1], "weights_format": "OIX"}
        yield Case(
            "ConvTranspose",
            partial(functional.conv_transpose2d, stride=2, padding=1),
            [x, tensor(*shape)],
            plain | {"strides": [2, 2], "weights_format": "IOX"},
        )
        yield Case(
            "ConvolutionBackwardWeights",
            lambda x, dy, shape=shape: conv2d_weight(x, shape, dy, padding=1),
            [x, x],
            plain | {"weights_shape": shape},
        )


def images(draw: random.Random, elements: int) -> Iterator[Case]:
    for layout in LAYOUTS:
        x = image_of(draw, elements, layout)
        yield Case(
            "MaxPool",
            partial(functional.max_pool2d, kernel_size=2),
            [x.to(draw.choice(REALS))],
            window_attributes(2, 0) | {"kernel": [2, 2]},
        )
        yield Case(
            "AvgPool",
            partial(functional.avg_pool2d, kernel_size=3, stride=2, padding=1),
            [x],
            window_attributes(2, 1) | {"kernel": [3, 3], "exclude_pad": False},
        )
        x = image_of(draw, elements / 4, layout)
        sizes = [2 * side for side in x.shape[2:]]
        for mode in ("nearest", "bilinear"):
            resize = partial(functional.interpolate, size=sizes, mode=mode)
            attributes = {"mode": mode, "sizes": sizes, "data_format": "NCX"}
            yield Case("Interpolate", resize, [x], attributes)


FAMILIES = [
    elementwise, along_axes, products, more_functions, integers, movements, normalisations,
    thin_products, convolutions, images, *_sweep_windows.FAMILIES, *_sweep_layouts.FAMILIES,
    _sweep_chains.chains,
]  # fmt: skip


def cases(draw: random.Random, elements: int) -> Iterator[Case]:
    for family in FAMILIES:
        yield from family(draw, elements)
