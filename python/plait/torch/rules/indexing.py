"""Reading and writing at indices that are tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from .._emitter import Emitter, Operand, Value, require, rule


def _vector(e: Emitter, x: Value) -> Value:
    return x if x.rank else e.reshape(x, [1])


def _from_zero(e: Emitter, index: Value, extent: Any) -> Value:
    """Sends negative indices out of range, for the ops that do not count them from the end."""
    return e("Select", e("Less", index, 0), extent, index)


@rule("embedding")
def _embedding(e: Emitter, table: Value, index: Value, *_: Any) -> Value:
    return e("Gather", table, _from_zero(e, index, table.shape[0]), axis=0)


@rule("index_select")
def _index_select(e: Emitter, x: Value, axis: int, index: Value) -> Value:
    x = _vector(e, x)
    return e.reshape(e("Gather", x, _from_zero(e, index, x.shape[axis]), axis=axis), e.out.shape)


@rule("gather")
def _gather(e: Emitter, x: Value, axis: int, index: Value, *_: Any) -> Value:
    x, index = _vector(e, x), _vector(e, index)
    require(x.rank == index.rank, "the index is empty")
    return e.reshape(
        e("GatherElements", x, _from_zero(e, index, x.shape[axis]), axis=axis), e.out.shape
    )


@rule("scatter.src scatter.value")
def _scatter(
    e: Emitter, x: Value, axis: int, index: Value, updates: Operand, accumulate: bool = False
) -> Value:
    x, index, updates = _vector(e, x), _vector(e, index), e.cast(updates, e.out.dtype)
    require(x.rank == index.rank and updates.rank in (0, x.rank), "the index is empty")
    index = _from_zero(e, index, x.shape[axis])
    return e.reshape(
        e("ScatterElements", x, updates, index, axis=axis, accumulate=accumulate), e.out.shape
    )


rule("scatter_add")(lambda e, *args: _scatter(e, *args, True))


def _arrange(x: Value, indices: Sequence[Value | None]) -> tuple[list[int], int, list[Value]]:
    """An order of x's axes with the indexed ones adjacent, the first of those, and the indices."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(given, "there is no index")
    are_masks = any(index.dtype in (torch.bool, torch.uint8) for index in given.values())
    require(not are_masks, "a mask selects a number of elements that depends on data")
    if max(given) - min(given) + 1 == len(given):
        return list(range(x.rank)), min(given), list(given.values())
    return [*given, *(axis for axis in range(x.rank) if axis not in given)], 0, list(given.values())


@rule("index.Tensor _unsafe_index.Tensor")
def _index(e: Emitter, x: Value, indices: Sequence[Value | None]) -> Value:
    order, axis, given = _arrange(x, indices)
    return e("Gather", e("StaticTranspose", x, order=order), *given, axis=axis)


@rule("index_put _unsafe_index_put")
def _index_put(
    e: Emitter, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool
) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and updates.rank == 0:
        mask = e.reshape(mask, [*mask.shape, *[1] * (x.rank - mask.rank)])
        return e("Select", mask, e("Add", x, updates) if accumulate else updates, x)
    order, axis, given = _arrange(x, indices)
    selected_rank = x.rank - len(given) + max(index.rank for index in given)
    if updates.rank > selected_rank:
        updates = e.reshape(updates, updates.shape[updates.rank - selected_rank :])
    written = e(
        "Scatter",
        e("StaticTranspose", x, order=order),
        updates,
        *given,
        axis=axis,
        accumulate=accumulate,
    )
    return e("StaticTranspose", written, order=[order.index(axis) for axis in range(x.rank)])
