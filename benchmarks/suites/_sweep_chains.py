"""A family of the sweep whose cases are several ops, which Plait fuses."""

import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from harness import GraphBuilder

from ._case import Case, described, tensor
from ._sweep_layouts import any_order, any_shape

BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": torch.add, "Subtract": torch.sub, "Multiply": torch.mul, "Maximum": torch.maximum,
}  # fmt: skip


def run_chain(kinds: list[str], axes: list[int], value: Tensor, *others: Tensor) -> Tensor:
    for kind, other in zip(kinds, others, strict=True):
        value = BINARY[kind](value, other)
    return value.sum(axes) if axes else value


class Chain(Case):
    """Binary ops that each take the next input, then a sum if there are axes. `kind` lists them."""

    def graph(self) -> GraphBuilder:
        graph, kinds = GraphBuilder(), self.kind.split("+")
        value = described(graph, self.inputs[0])
        for count, other in enumerate(self.inputs[1:], 1):
            result = described(graph, run_chain(kinds[:count], [], *self.inputs[: count + 1]))
            value = graph.op(kinds[count - 1], [value, described(graph, other)], result)
        if self.attributes:
            total = run_chain(kinds[:-1], self.attributes["axes"], *self.inputs)
            result = described(graph, total)
            graph.op("ReduceSum", [value], result, **self.attributes)
        return graph


def chains(draw: random.Random, elements: int) -> Iterator[Case]:
    """Outer products, distances between points, and weighted sums over any axes."""
    for _ in range(10):
        shape = any_shape(draw, elements, least_rank=3)
        shapes = [
            [draw.choice([1, side, side]) for side in shape] for _ in range(draw.randint(2, 4))
        ]
        for axis, side in enumerate(shape):
            draw.choice(shapes)[axis] = side
        inputs = [any_order(draw, tensor(*each), 0.2) for each in shapes]
        kinds = draw.choices(list(BINARY), k=len(inputs) - 1)
        axes = sorted(draw.sample(range(len(shape)), draw.choice([0, 1, 1, 2])))
        label = "+".join([*kinds, "ReduceSum"] if axes else kinds)
        yield Chain(label, partial(run_chain, kinds, axes), inputs, {"axes": axes} if axes else {})
