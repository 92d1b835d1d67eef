"""Whole-graph fusion and dispatch, beside oneDNN Graph, and how compile time grows."""

import argparse
import re
from collections.abc import Callable
from functools import partial

from harness import GraphBuilder, Limits, OneDnn, Plait, Table, Work, race


def rms_norm(rows: int, width: int) -> tuple[GraphBuilder, Work]:
    """A residual add and an RMS norm, spelled op by op."""
    graph = GraphBuilder()
    x = graph.op("Add", [graph.tensor("f32", [rows, width]), graph.tensor("f32", [rows, width])])
    column = graph.tensor("f32", [rows, 1])
    mean = graph.op("ReduceMean", [graph.op("Square", [x])], column, axes=[1], keep_dims=True)
    root = graph.op("Sqrt", [graph.op("Add", [mean, graph.tensor("f32", [1], "constant")])])
    scaled = graph.op("Divide", [x, root])
    graph.op("Multiply", [scaled, graph.tensor("f32", [width], "constant")])
    return graph, Work(bytes=3 * 4 * rows * width)


def chain(layers: int, width: int, weights: str = "constant") -> tuple[GraphBuilder, Work]:
    """Layers of matmul, bias and tanh on one row."""
    graph = GraphBuilder()
    x = graph.tensor("f32", [1, width])
    for _ in range(layers):
        x = graph.op("MatMul", [x, graph.tensor("f32", [width, width], weights)])
        x = graph.op("Tanh", [graph.op("Add", [x, graph.tensor("f32", [1, width], weights)])])
    return graph, Work(bytes=4 * layers * width * width)


def tiny_steps(steps: int) -> GraphBuilder:
    """Each op is a step with next to nothing to do."""
    graph = GraphBuilder()
    x = graph.tensor("f32", [4])
    for _ in range(steps):
        x = graph.op("Abs", [x])
    return graph


CASES: dict[str, Callable[[], tuple[GraphBuilder, Work]]] = {
    "RMS norm 512 x 2048": partial(rms_norm, 512, 2048),
    "RMS norm 1 x 2048": partial(rms_norm, 1, 2048),
    "RMS norm 333 x 1100": partial(rms_norm, 333, 1100),
    "64 layers of 1 x 64 x 64": partial(chain, 64, 64),
    "200 layers of 1 x 24 x 24": partial(chain, 200, 24),
}


def run(arguments: argparse.Namespace) -> None:
    table = Table(["Plait", "oneDNN"], 28)
    with Limits(arguments.threads) as limits:
        for name, make in CASES.items():
            if re.search(arguments.only, name):
                graph, work = make()
                with (
                    graph.saved() as path,
                    Plait(path, arguments.threads) as plait,
                    OneDnn(plait) as peer,
                ):
                    table.add(name, race([plait, peer], arguments.seconds, limits, work))

    if re.search(arguments.only, "dispatch"):
        steps = 1000
        with (
            tiny_steps(steps).saved() as path,
            Plait(path, arguments.threads, options={"fuse": "false"}) as plait,
        ):
            seconds = race([plait], arguments.seconds).seconds["Plait"]
        print(f"dispatch: {seconds / steps * 1e9:.0f} ns for each of {steps} unfused steps")

    for ops in (10_000, 100_000) if re.search(arguments.only, "compile") else ():
        graph, _ = chain(ops // 3, 16, "variable")
        with graph.saved() as path, Plait(path, arguments.threads, shares_inputs=False) as plait:
            print(f"compile: {plait.facts['compile_ms']:.0f} ms for {ops:,} ops")
