"""One op of the sweep, as a graph and as a PyTorch call."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness import GraphBuilder
from plait.torch._tensors import DTYPE_NAMES

SHOWN_ATTRIBUTES = ("axis", "axes", "kernel", "strides", "dilations", "mode", "sizes")


@dataclass
class Case:
    """`inputs` are meta tensors, which give types, shapes and strides."""

    kind: str
    function: Callable[..., Tensor | Sequence[Tensor]]
    inputs: list[Tensor]
    attributes: dict[str, Any] = field(default_factory=dict)
    constant_weights: bool = False  # The second input.
    indices_below: int = 0  # If set, the last input holds indices.

    def __str__(self) -> str:
        shapes = [
            "x".join(map(str, x.shape)) + ("" if x.is_contiguous() else "'")
            for x in self.inputs[:2]
        ]
        details = [
            f"{name} {self.attributes[name]}".replace(", ", ",")
            for name in SHOWN_ATTRIBUTES
            if name in self.attributes and not self._is_unit_step(name)
        ]
        details += ["constant"] if self.constant_weights else []
        return " ".join([self.kind, DTYPE_NAMES[self.inputs[0].dtype], *shapes, *details])

    def _is_unit_step(self, name: str) -> bool:
        return name in ("strides", "dilations") and set(self.attributes[name]) == {1}

    def graph(self) -> GraphBuilder:
        graph = GraphBuilder()
        results = self.pytorch()()
        inputs, outputs = (
            [described(graph, x) for x in tensors]
            for tensors in (self.inputs, [results] if isinstance(results, Tensor) else results)
        )
        if self.constant_weights:
            inputs[1]["property_type"] = "constant"
        graph.op(self.kind, inputs, *outputs, **self.attributes)
        return graph

    def values(self) -> list[Tensor]:
        values = [
            torch.empty_like(x, device="cpu").copy_(torch.rand(x.shape) * 2 + 1)
            for x in self.inputs
        ]
        # PyTorch would read only one side of a selection whose flags are all true.
        for flags in (x for x in values if x.dtype == torch.bool):
            flags.bernoulli_()
        if self.indices_below:
            values[-1].random_(self.indices_below)
        return values

    def pytorch(self) -> Callable[[], Tensor | Sequence[Tensor]]:
        return partial(self.function, *self.values())


def described(graph: GraphBuilder, x: Tensor) -> dict[str, Any]:
    return graph.tensor(DTYPE_NAMES[x.dtype], x.shape) | {"stride": list(x.stride())}


def tensor(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def sides(draw: random.Random, elements: float, rank: int) -> list[int]:
    """Uneven sides whose product is about `elements`."""
    weights = [draw.uniform(0.4, 1.6) for _ in range(rank)]
    return [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
