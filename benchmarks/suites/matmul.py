"""Linear layers, gated MLPs and a chain of tiny layers, beside oneDNN Graph.

Weights are "constant" (packed once by both) or may change, stored as K x N or as N x K.
"""

import argparse
import re
from collections.abc import Iterator
from contextlib import ExitStack

from harness import Contender, GraphBuilder, Limits, OneDnn, Plait, Table, Unavailable, Work, race
from harness.graph_json import Tensor

WEIGHTS = ["constant", "KxN", "NxK"]
LINEAR = [(1, 768, 3072), (5, 1024, 1000), (16, 384, 1536), (77, 555, 333), (1024, 1536, 384)]
GATED = [(1, 576, 1536), (128, 576, 1536), (512, 2048, 8192)]
CHAIN_LAYERS, CHAIN_WIDTH = 64, 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", default="f32", choices=["f32", "bf16", "f16"])


class Network(GraphBuilder):
    """Counts the work of its layers as they are added."""

    def __init__(self, dtype: str, weights: str) -> None:
        super().__init__()
        self.dtype, self.weights, self.work = dtype, weights, Work(dtype=dtype)

    def linear(self, x: Tensor, columns: int, bias: bool = False) -> Tensor:
        rows, depth = x["shape"]
        kind = "constant" if self.weights == "constant" else "variable"
        transposed = self.weights == "NxK"
        shape = [columns, depth] if transposed else [depth, columns]
        inputs = [x, self.tensor(self.dtype, shape, kind)]
        if bias:
            inputs.append(self.tensor(self.dtype, [columns], kind))
        self.work = Work(
            self.work.operations + 2 * rows * depth * columns,
            self.work.bytes + depth * columns * (4 if self.dtype == "f32" else 2),
            self.dtype,
        )
        result = self.tensor(self.dtype, [rows, columns])
        return self.op("MatMul", inputs, result, transpose_b=transposed)


def cases(dtype: str) -> Iterator[tuple[str, str, Network]]:
    for weights in WEIGHTS:
        for rows, depth, columns in LINEAR:
            network = Network(dtype, weights)
            network.linear(network.tensor(dtype, [rows, depth]), columns, bias=True)
            yield "linear", f"{rows} x {depth} x {columns}", network
        for rows, width, hidden in GATED:
            network = Network(dtype, weights)
            x = network.tensor(dtype, [rows, width])
            gate = network.linear(x, hidden)
            gate = network.op("Multiply", [gate, network.op("Sigmoid", [gate])])
            network.linear(network.op("Multiply", [gate, network.linear(x, hidden)]), width)
            yield "gated MLP", f"{rows} x {width} x {hidden}", network
        network = Network(dtype, weights)
        x = network.tensor(dtype, [1, CHAIN_WIDTH])
        for _ in range(CHAIN_LAYERS):
            x = network.op("Tanh", [network.linear(x, CHAIN_WIDTH, bias=True)])
        yield "chain", f"{CHAIN_LAYERS} x {CHAIN_WIDTH} x {CHAIN_WIDTH}", network


def run(arguments: argparse.Namespace) -> None:
    table = Table(["Plait", "oneDNN"])
    with Limits(arguments.threads) as limits:
        for group, shape, network in cases(arguments.dtype):
            label = f"{group} {shape}, {network.weights}"
            if not re.search(arguments.only, label):
                continue
            with network.saved() as path, ExitStack() as stack:
                plait = stack.enter_context(Plait(path, arguments.threads))
                contenders: list[Contender] = [plait]
                note = ""
                try:
                    contenders.append(stack.enter_context(OneDnn(plait)))
                except Unavailable as reason:
                    note = f"oneDNN: {reason}"
                result = race(contenders, arguments.seconds, limits, network.work)
            table.add(label, result, group, note)
    table.summarise()
