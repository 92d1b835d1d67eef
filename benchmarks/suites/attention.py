"""Attention's forward pass, beside oneDNN Graph and PyTorch. The default suite."""

import argparse
from contextlib import ExitStack

from harness import Plait, Table, race

from ._attention import Case, Spelling, add_case_arguments, chosen_cases, run_cases

CASES = [
    Case("long", 1, 8, 8, 4096, 4096, 40),
    Case("long", 1, 12, 12, 1024, 1024, 64, "causal"),
    Case("long", 1, 32, 8, 1024, 1024, 128, "causal"),
    Case("long", 1, 2, 2, 8192, 8192, 64, "causal"),
    Case("long", 1, 4, 2, 1100, 1100, 256, "causal"),
    Case("decode", 1, 32, 8, 1, 2048, 128),
    Case("decode", 1, 8, 1, 1, 4096, 256),
    Case("decode", 1, 9, 3, 1, 512, 64),
    Case("decode", 2, 12, 12, 1, 1100, 64),
    Case("short", 8, 12, 12, 128, 128, 64, "additive"),
    Case("short", 1, 16, 16, 384, 384, 64, "additive"),
    Case("short", 4, 12, 12, 197, 197, 64),
    Case("short", 2, 8, 8, 333, 333, 32),
    Case("tiny", 1, 4, 4, 16, 16, 32),
]
RUNTIMES = ["threadpool", "omp", "tbb"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_case_arguments(parser)
    parser.add_argument("--runtimes", action="store_true", help="compare Plait's runtimes instead")


def graph_of(case: Case) -> Spelling:
    graph = Spelling(case)
    graph.forward()
    return graph


def compare_runtimes(arguments: argparse.Namespace) -> None:
    table = Table(RUNTIMES)
    for case in chosen_cases(arguments, CASES):
        with graph_of(case).saved() as path, ExitStack() as stack:
            contenders = [
                stack.enter_context(Plait(path, arguments.threads, kind, name=kind))
                for kind in RUNTIMES
            ]
            result = race(contenders, arguments.seconds)
        spread = max(result.seconds.values()) / min(result.seconds.values()) - 1
        table.add(str(case), result, note=f"within {spread:.0%}")


def run(arguments: argparse.Namespace) -> None:
    if arguments.runtimes:
        return compare_runtimes(arguments)
    run_cases(arguments, CASES, graph_of, training=False)
