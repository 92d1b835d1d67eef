"""Families of the sweep that draw ranks, short axes, orders in memory and types too."""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from ._case import Case, sides, tensor

aten = torch.ops.aten
MOSTLY_F32 = [torch.float32] * 3 + [torch.bfloat16, torch.float16]


def any_shape(draw: random.Random, elements: float, least_rank: int = 2) -> list[int]:
    """Models have short axes anywhere: colours, coordinates, heads, pairs."""
    rank = draw.randint(least_rank, 5)
    short = [draw.choice([2, 3, 4, 8, 12, 16]) for _ in range(draw.randrange(rank))]
    shape = short + sides(draw, max(2, elements / math.prod(short)), rank - len(short))
    draw.shuffle(shape)
    return shape


def any_order(draw: random.Random, x: Tensor, chance: float) -> Tensor:
    if draw.random() >= chance:
        return x
    order = draw.sample(range(x.ndim), x.ndim)
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device="meta")


def any_tensor(draw: random.Random, elements: float, permuted: float = 0.25) -> Tensor:
    x = tensor(*any_shape(draw, elements), dtype=draw.choice(MOSTLY_F32))
    return any_order(draw, x, permuted)


def reductions(draw: random.Random, elements: int) -> Iterator[Case]:
    functions: dict[str, Callable[..., Tensor]] = {
        "ReduceSum": torch.sum, "ReduceMean": torch.mean, "ReduceMin": torch.amin,
        "ReduceL2": torch.linalg.vector_norm,
    }  # fmt: skip
    for kind, function in [*functions.items()] * 2:
        x = any_tensor(draw, elements)
        axes = sorted(draw.sample(range(x.ndim), draw.randint(1, x.ndim - 1)))
        yield Case(kind, partial(function, dim=axes), [x], {"axes": axes})


def lines(draw: random.Random, elements: int) -> Iterator[Case]:
    functions: dict[str, Callable[..., Tensor]] = {
        "SoftMax": torch.softmax, "LogSoftmax": torch.log_softmax, "ArgMin": torch.argmin,
        "CumSum": torch.cumsum,
    }  # fmt: skip
    for kind, function in functions.items():
        x = any_tensor(draw, elements)
        axis = draw.randrange(x.ndim)
        yield Case(kind, partial(function, dim=axis), [x], {"axis": axis})
    x = any_tensor(draw, elements, permuted=0)
    axis = draw.randrange(x.ndim)
    backward = partial(aten._softmax_backward_data, dim=axis, input_dtype=x.dtype)
    yield Case("SoftMaxBackward", backward, [x, x], {"axis": axis})
    x = any_tensor(draw, elements)
    affine = tensor(x.shape[-1], dtype=x.dtype)
    yield Case(
        "LayerNorm",
        lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta),
        [x, affine, affine],
        {"keep_stats": False},
    )


def broadcasts(draw: random.Random, elements: int) -> Iterator[Case]:
    functions: dict[str, Callable[..., Tensor]] = {"Add": torch.add, "Multiply": torch.mul}
    for kind, function in [*functions.items()] * 3:
        x = any_tensor(draw, elements)
        other = tensor(*(draw.choice([1, side]) for side in x.shape), dtype=x.dtype)
        yield Case(kind, function, [x, any_order(draw, other, 0.25)])


def copies(draw: random.Random, elements: int) -> Iterator[Case]:
    def packed(x: Tensor) -> Tensor:
        return x.clone(memory_format=torch.contiguous_format)

    for dtype in (torch.float32, torch.float32, torch.bfloat16, torch.uint8):
        yield Case("Reorder", packed, [any_tensor(draw, elements, permuted=1).to(dtype)])
    for _ in range(2):
        count = draw.choice([2, 3, 4, 9])
        x = any_tensor(draw, elements / count, permuted=0)
        axis = draw.choice([x.ndim - 1, draw.randrange(x.ndim)])
        join = {"axis": axis}
        yield Case("Concat", lambda *parts, dim=axis: torch.cat(parts, dim), [x] * count, join)
    x = any_tensor(draw, elements, permuted=0)
    axis = draw.choice([x.ndim - 1, draw.randrange(x.ndim)])
    start, step = draw.choice([(x.shape[axis] // 2, 1), (1, 2)])
    part = (*[slice(None)] * axis, slice(start, None, step))
    attributes = {"axis": axis, "start": start, "step": step}
    yield Case("Slice", lambda x: packed(x[part]), [x], attributes)
    x = any_tensor(draw, elements, permuted=0)
    along = draw.randrange(x.ndim)
    length = x.shape[along]
    yield Case(
        "Gather",
        lambda x, indices: x.index_select(along, indices),
        [x, tensor(length).long()],
        {"axis": along},
        indices_below=length,
    )


def products(draw: random.Random, elements: int) -> Iterator[Case]:
    for _ in range(8):
        batch = draw.choice([[], [], [3], [12], [2, 16], [8, 12]])
        work = 20 * elements / math.prod(batch)
        short = [draw.choice([1, 4, 10, 24, 64])] if draw.random() < 0.5 else []
        extents = short + sides(
            draw, min(work / math.prod(short), work / 20 if short else work), 3 - len(short)
        )
        m, k, n = draw.sample(extents, 3)
        dtype = draw.choice(MOSTLY_F32)

        def matrices(batch: list[int], rows: int, columns: int, dtype: torch.dtype) -> Tensor:
            if draw.random() < 0.35:
                return tensor(*batch, columns, rows, dtype=dtype).mT
            if len(batch) == 2 and draw.random() < 0.5:
                return tensor(batch[0], rows, batch[1], columns, dtype=dtype).transpose(1, 2)
            return tensor(*batch, rows, columns, dtype=dtype)

        shared = draw.choice([None, None, None, 0, 1])
        a = matrices([1] * len(batch) if shared == 0 else batch, m, k, dtype)
        b = matrices([1] * len(batch) if shared == 1 else batch, k, n, dtype)
        yield Case("MatMul", torch.matmul, [a, b], constant_weights=draw.random() < 0.25)


FAMILIES = [reductions, lines, broadcasts, copies, products]
