"""Single ops on shapes drawn from a seed, tiny and large, beside PyTorch and oneDNN Graph.

The worst ratio is printed first. With --avx2, all three are capped to that instruction set.
Through Python, Plait allocates its results as PyTorch does, and no weights are constant.

Equal code can differ by a third between races. So a case that Plait loses is raced three more
times, in new processes, and the median of those three stands, whether it is better or worse.
"""

import argparse
import os
import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from harness import Command, Contender, Function, OneDnn, Plait, Race, Table, Unavailable, race

if TYPE_CHECKING:
    from ._case import Case

SIZES = {"tiny": 300, "medium": 200_000, "large": 4_000_000}
RETIMINGS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--runtime", default="threadpool")
    parser.add_argument("--interface", default="c", choices=["c", "command", "python"])
    parser.add_argument("--scale", type=int, default=1, help="multiplies the elements of each size")
    parser.add_argument("--avx2", action="store_true")


def race_case(case: "Case", arguments: argparse.Namespace, seconds: float) -> Race:
    from plait import Graph

    with case.graph().saved() as path, ExitStack() as stack:
        plait = stack.enter_context(Plait(path, arguments.threads, arguments.runtime))
        contenders: list[Contender] = [plait, Function("PyTorch", case.pytorch())]
        if arguments.interface == "command":
            contenders[0] = Command(path, arguments.threads, arguments.runtime)
        elif arguments.interface == "python":
            plan = Graph.load(path).compile(arguments.runtime, nthr=arguments.threads)
            contenders[0] = Function("Plait", partial(plan, *case.values()))
        with suppress(Unavailable):
            contenders.append(stack.enter_context(OneDnn(plait)))
        return race(contenders, seconds)


def races(arguments: argparse.Namespace) -> Iterator[tuple[str, Race]]:
    # PyTorch reads its instruction set when it is imported.
    import torch

    from ._sweep import cases

    torch.set_num_threads(arguments.threads)
    for size, elements in SIZES.items():
        # Large tensors take several runs to come back into the cache after a peer's turn.
        seconds = arguments.seconds * (5 if size == "large" else 1)
        for case in cases(random.Random(f"{arguments.seed} {size}"), elements * arguments.scale):
            case.constant_weights &= arguments.interface != "python"
            label = f"{size} {case}"
            if not re.search(arguments.only, label):
                continue
            result = race_case(case, arguments, seconds)
            if (result.ratio or 0) < 1:
                again = [race_case(case, arguments, 2 * seconds) for _ in range(RETIMINGS)]
                result = sorted(again, key=lambda each: each.ratio or 0)[RETIMINGS // 2]
            yield label + ("" if "oneDNN" in result.seconds else " (not in oneDNN)"), result


def run(arguments: argparse.Namespace) -> None:
    print(f"seed {arguments.seed}")
    if arguments.avx2:
        os.environ.update(
            PLAIT_MAX_ISA="avx2",
            ONEDNN_MAX_CPU_ISA="AVX2",
            ATEN_CPU_CAPABILITY="avx2",
            MKL_ENABLE_INSTRUCTIONS="AVX2",
        )
    results = []
    for label, result in races(arguments):
        results.append((label, result))
        print(f"{len(results)} cases timed", end="\r", flush=True)
    table = Table(
        ["Plait", "oneDNN", "PyTorch"], max((len(label) for label, _ in results), default=0)
    )
    for label, result in sorted(results, key=lambda entry: entry[1].ratio or 0):
        table.add(label, result, label.split()[0])
    table.summarise()
