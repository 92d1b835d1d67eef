"""Ops that move elements about, as slices. PyTorch's own decompositions index each element.

Each gives NotImplemented for arguments that it does not suit.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

aten = torch.ops.aten
_MOST_PIECES = 49


def _roll(x: Tensor, shifts: Sequence[int], axes: Sequence[int] = ()) -> Any:
    if x.ndim == 0 or len(axes) != len(shifts) or not 0 < len(axes) <= 3:
        return NotImplemented
    if not all(
        statically_known_true(shift != 0) and statically_known_true(abs(shift) < x.shape[axis])
        for shift, axis in zip(shifts, axes, strict=True)
    ):
        return NotImplemented

    def rolled(part: Tensor, level: int) -> Tensor:
        if level == len(axes):
            return part
        axis, cut = axes[level], -shifts[level]
        halves = aten.slice(part, axis, cut), aten.slice(part, axis, 0, cut)
        return torch.cat([rolled(half, level + 1) for half in halves], axis)

    return rolled(x, 0) if len({axis % x.ndim for axis in axes}) == len(axes) else NotImplemented


def _reflection_gradient(gradient: Tensor, x: Tensor, pads: Sequence[int]) -> Any:
    borders = [(-1 - i, pads[2 * i], pads[2 * i + 1]) for i in range(len(pads) // 2)]
    if not all(
        statically_known_true(condition)
        for axis, before, after in borders
        for condition in (before >= 0, after >= 0, before + after + 2 <= x.shape[axis])
    ):
        return NotImplemented
    for axis, before, after in reversed(borders):
        middle = x.shape[axis] - before - after - 2
        left, first, near_left, rest, near_right, last, right = gradient.split(
            [before, 1, before, middle, after, 1, after], axis
        )
        parts = [first, near_left + left.flip(axis), rest, near_right + right.flip(axis), last]
        gradient = torch.cat(parts, axis)
    return gradient


def _tiles(sizes: Sequence[int], *window: Sequence[int]) -> bool:
    kernel, dilation, padding, stride = map(list, window)
    return (kernel, dilation, padding) == (stride, [1, 1], [0, 0]) and all(
        statically_known_true(n % k == 0) for n, k in zip(sizes, kernel, strict=True)
    )


def _image_to_columns(x: Tensor, *window: Sequence[int]) -> Any:
    if x.ndim != 4 or any(len(each) != 2 for each in window):
        return NotImplemented
    kernel, dilation, padding, stride = window
    batch, channels, height, width = x.shape
    depth = channels * math.prod(kernel)
    if _tiles(x.shape[2:], *window):
        rows, columns = height // kernel[0], width // kernel[1]
        patches = x.reshape(batch, channels, rows, kernel[0], columns, kernel[1])
        return (
            patches.permute(0, 1, 3, 5, 2, 4)
            .reshape(batch, depth, rows * columns)
            .clone(memory_format=torch.contiguous_format)
        )
    if math.prod(kernel) > _MOST_PIECES:
        return NotImplemented
    x = functional.pad(x, [padding[1]] * 2 + [padding[0]] * 2)
    taps = [
        [slice(tap * gap, size - (count - 1 - tap) * gap, step) for tap in range(count)]
        for size, count, gap, step in zip(x.shape[2:], kernel, dilation, stride, strict=True)
    ]
    shifted = [x[:, :, rows, columns] for rows, columns in itertools.product(*taps)]
    return torch.stack(shifted, 2).flatten(3).flatten(1, 2).contiguous()


def _columns_to_image(columns: Tensor, sizes: Sequence[int], *window: Sequence[int]) -> Any:
    if columns.ndim != 3 or any(len(each) != 2 for each in window) or not _tiles(sizes, *window):
        return NotImplemented
    kernel = window[0]
    batch, channels = columns.shape[0], columns.shape[1] // math.prod(kernel)
    counts = [size // taps for size, taps in zip(sizes, kernel, strict=True)]
    patches = columns.reshape(batch, channels, *kernel, *counts)
    return (
        patches.permute(0, 1, 4, 2, 5, 3)
        .reshape(batch, channels, *sizes)
        .clone(memory_format=torch.contiguous_format)
    )


REARRANGEMENTS: dict[Any, Callable[..., Any]] = {
    aten.roll.default: _roll,
    aten.reflection_pad1d_backward.default: _reflection_gradient,
    aten.reflection_pad2d_backward.default: _reflection_gradient,
    aten.reflection_pad3d_backward.default: _reflection_gradient,
    aten.im2col.default: _image_to_columns,
    aten.col2im.default: _columns_to_image,
}
