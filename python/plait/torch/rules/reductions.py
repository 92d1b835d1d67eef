"""Reductions, scans and softmax."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .._emitter import Emitter, Result, Rule, Value, rule

type Axes = int | Sequence[int] | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """To PyTorch, no axes means all of them, and a scalar has an axis 0."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [axis % x.rank for axis in listed] if x.rank else []


def _reduce(e: Emitter, kind: str, x: Value, axes: Axes, out: torch.Tensor) -> Value:
    reduced = e(kind, e.cast(x, out.dtype), axes=_axes(x, axes), keep_dims=True, dtype=out.dtype)
    return e.reshape(reduced, out.shape)


def _over_axes(kind: str) -> Rule:
    return lambda e, x, axes, *_: _reduce(e, kind, x, axes, e.out)


def _over_all(kind: str) -> Rule:
    return lambda e, x, *_: _reduce(e, kind, x, None, e.out)


def _position(e: Emitter, kind: str, x: Value, axis: int | None, out: torch.Tensor) -> Value:
    if axis is None or not x.rank:
        x, axis = e.reshape(x, [math.prod(x.shape)]), 0
    return e.reshape(e(kind, x, axis=axis), out.shape)


def _extreme(name: str) -> None:
    def with_index(e: Emitter, x: Value, axis: int, _: bool) -> Result:
        return _reduce(e, f"Reduce{name}", x, axis, e.out[0]), _position(
            e, f"Arg{name}", x, axis, e.out[1]
        )

    rule(name.lower())(_over_all(f"Reduce{name}"))
    rule(f"a{name.lower()}")(_over_axes(f"Reduce{name}"))
    rule(f"{name.lower()}.dim")(with_index)
    rule(f"arg{name.lower()}")(lambda e, x, axis, _: _position(e, f"Arg{name}", x, axis, e.out))


_extreme("Max")
_extreme("Min")
rule("sum")(_over_all("ReduceSum"))
rule("sum.dim_IntList")(_over_axes("ReduceSum"))
rule("mean")(_over_all("ReduceMean"))
rule("mean.dim")(_over_axes("ReduceMean"))
rule("prod")(_over_all("ReduceProd"))
rule("prod.dim_int")(_over_axes("ReduceProd"))


@rule("any any.dim any.dims")
def _any(e: Emitter, x: Value, axes: Axes = None, *_: Any) -> Value:
    reduced = e("ReduceMax", e.cast(x, torch.bool), axes=[] if axes == [] else _axes(x, axes))
    return e.reshape(reduced, e.out.shape)


def _var_mean(e: Emitter, x: Value, axes: Axes, correction: float | None, *_: Any) -> list[Value]:
    axes = _axes(x, axes)
    count = e.f32(math.prod(x.shape[axis] for axis in axes))
    mean = e("ReduceMean", e.f32(x), axes=axes, keep_dims=True)
    squares = e("ReduceSum", e("SquaredDifference", e.f32(x), mean), axes=axes, keep_dims=True)
    freedom = e("ReLU", e("Subtract", count, 1 if correction is None else correction))
    shape = (e.out if isinstance(e.out, torch.Tensor) else e.out[0]).shape
    return [e.reshape(e("Divide", squares, freedom), shape), e.reshape(mean, shape)]


rule("var_mean.correction")(_var_mean)
rule("var.correction")(lambda e, *args: _var_mean(e, *args)[0])


def _along_axis(e: Emitter, kind: str, axis: int, *inputs: Value, **attributes: Any) -> Value:
    if inputs[0].rank:
        return e(kind, *inputs, axis=axis, **attributes)
    return e.reshape(e(kind, *(e.reshape(x, [1]) for x in inputs), axis=0, **attributes), [])


rule("cumsum")(lambda e, x, axis, _: _along_axis(e, "CumSum", axis, e.cast(x, e.out.dtype)))
rule("_softmax")(lambda e, x, axis, _: _along_axis(e, "SoftMax", axis, x))
rule("_safe_softmax")(
    lambda e, x, axis, _: _along_axis(
        e, "SoftMax", axis, e.cast(x, e.out.dtype), mode="inf_as_zero"
    )
)
rule("_log_softmax")(lambda e, x, axis, _: _along_axis(e, "LogSoftmax", axis, x))
rule("_softmax_backward_data")(
    lambda e, dy, y, axis, _: _along_axis(e, "SoftMaxBackward", axis, dy, y)
)
rule("_log_softmax_backward_data")(
    lambda e, dy, y, axis, _: _along_axis(e, "LogSoftmaxBackward", axis, dy, y)
)
