"""The cases of the sweep: one op, as a graph and as a PyTorch call."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from harness import GraphBuilder

NAMES = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "s64",
    torch.int32: "s32",
    torch.uint8: "u8",
    torch.bool: "boolean",
}


@dataclass
class Case:
    """`inputs` are meta tensors, which give types, shapes and strides."""

    kind: str
    function: Callable[..., Tensor]
    inputs: list[Tensor]
    attributes: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        shapes = [
            "x".join(map(str, x.shape)) + ("" if x.is_contiguous() else "'")
            for x in self.inputs[:2]
        ]
        axis = self.attributes.get("axis", self.attributes.get("axes", ""))
        return f"{self.kind} {NAMES[self.inputs[0].dtype]} {' '.join(shapes)} {axis}".rstrip()

    def graph(self) -> GraphBuilder:
        graph = GraphBuilder()
        *inputs, output = [
            graph.tensor(NAMES[x.dtype], x.shape) | {"stride": list(x.stride())}
            for x in [*self.inputs, self.pytorch()()]
        ]
        graph.op(self.kind, inputs, output, **self.attributes)
        return graph

    def pytorch(self) -> Callable[[], Tensor]:
        values = [
            torch.empty_like(x, device="cpu").copy_(torch.rand(x.shape) * 2 + 0.5)
            for x in self.inputs
        ]
        return partial(self.function, *values)


def tensor(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def sides(draw: random.Random, elements: float, rank: int) -> list[int]:
    """Uneven sides whose product is about `elements`."""
    weights = [draw.uniform(0.4, 1.6) for _ in range(rank)]
    return [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]


def elementwise(draw: random.Random, elements: int) -> Iterator[Case]:
    unary: dict[str, Callable[[Tensor], Tensor]] = {
        "ReLU": torch.relu, "GELU": functional.gelu, "Tanh": torch.tanh, "Log": torch.log,
        "Sin": torch.sin, "Mish": functional.mish, "HardSwish": functional.hardswish,
    }  # fmt: skip
    for kind, function in unary.items():
        dtype = draw.choice([torch.float32, torch.bfloat16, torch.float16])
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

    for layout in (torch.contiguous_format, torch.channels_last):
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


def cases(draw: random.Random, elements: int) -> Iterator[Case]:
    for family in (elementwise, along_axes, products):
        yield from family(draw, elements)
