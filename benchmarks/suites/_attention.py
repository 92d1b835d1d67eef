"""The shapes, graphs and races that the attention suites share."""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import torch

from harness import (
    Contender,
    Function,
    GraphBuilder,
    Limits,
    OneDnn,
    Plait,
    Race,
    Table,
    Unavailable,
    Work,
    race,
)
from harness.graph_json import Tensor

TORCH_TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


@dataclass(frozen=True)
class Case:
    kind: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    depth: int
    mask: str = "none"  # Or "causal" or "additive".
    dtype: str = "f32"

    def __str__(self) -> str:
        sizes = (self.batch, self.heads, self.kv_heads, self.queries, self.keys, self.depth)
        return f"{self.kind} {self.dtype} {','.join(map(str, sizes))} {self.mask}"

    def shape(self, rows: int, columns: int, shared: bool = False) -> list[int]:
        """Grouped heads are an axis of their own, along which K and V broadcast."""
        group = self.heads // self.kv_heads
        middle = [] if group == 1 else [1 if shared else group]
        return [self.batch, self.kv_heads, *middle, rows, columns]

    def work(self, products: int, passes: int = 1) -> Work:
        scores = self.batch * self.heads * self.queries * self.keys
        rows = 2 * self.batch * (self.heads * self.queries + self.kv_heads * self.keys)
        return Work(
            2 * products * scores * self.depth / (2 if self.mask == "causal" else 1),
            passes * rows * self.depth * TORCH_TYPES[self.dtype].itemsize,
            self.dtype,
        )


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shapes", nargs="*", help="B,H,Hkv,Sq,Skv,D[,causal|additive]")
    parser.add_argument("--dtypes", default="f32,bf16")


def chosen_cases(arguments: argparse.Namespace, usual: Sequence[Case]) -> Iterator[Case]:
    torch.set_num_threads(arguments.threads)
    given = []
    for shape in arguments.shapes:
        batch, heads, kv_heads, queries, keys, depth = map(int, shape.split(",")[:6])
        mask = shape.split(",")[6:]
        given.append(Case("given", batch, heads, kv_heads, queries, keys, depth, *mask))
    for dtype in arguments.dtypes.split(","):
        cases = (replace(case, dtype=dtype) for case in given or usual)
        yield from (case for case in cases if re.search(arguments.only, str(case)))


class Spelling(GraphBuilder):
    """Attention as oneDNN Graph's patterns expect it."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case
        self.q = self.like_q()
        self.k, self.v = self.like_k(), self.like_k()
        self.scale = self.tensor("f32", [1])
        if case.mask == "additive":
            ones = [1] * (len(self.q["shape"]) - 3)
            self.mask = self.tensor(case.dtype, [case.batch, *ones, case.queries, case.keys])
        else:
            self.mask = self.tensor("f32", [1])  # The causal fill.

    def like_q(self, dtype: str = "") -> Tensor:
        return self.tensor(
            dtype or self.case.dtype, self.case.shape(self.case.queries, self.case.depth)
        )

    def like_k(self, shared: bool = True) -> Tensor:
        return self.tensor(
            self.case.dtype, self.case.shape(self.case.keys, self.case.depth, shared)
        )

    def like_scores(self, dtype: str = "f32") -> Tensor:
        return self.tensor(dtype, self.case.shape(self.case.queries, self.case.keys))

    def like_column(self) -> Tensor:
        return self.tensor("f32", self.case.shape(self.case.queries, 1))

    def scores(self) -> Tensor:
        product = self.op("MatMul", [self.q, self.k], self.like_scores(), transpose_b=True)
        scores = self.op("Multiply", [product, self.scale])
        if self.case.mask == "additive":
            return self.op("Add", [scores, self.mask])
        if self.case.mask == "causal":
            row = self.op("GenIndex", [scores], self.like_scores("s32"), axis=-2)
            column = self.op("GenIndex", [scores], self.like_scores("s32"), axis=-1)
            kept = self.op("GreaterEqual", [row, column], self.like_scores("boolean"))
            return self.op("Select", [kept, scores, self.mask], self.like_scores())
        return scores

    def forward(self, *stats: Tensor) -> Tensor:
        weights = self.like_scores(self.case.dtype)
        self.op("SoftMax", [self.scores()], weights, *stats, axis=-1, mode="inf_as_zero")
        return self.op("MatMul", [weights, self.v], self.like_q())


def torch_attention(case: Case, training: bool = False) -> Callable[[], object]:
    def tensor(heads: int, rows: int, columns: int, grad: bool = training) -> torch.Tensor:
        dtype = TORCH_TYPES[case.dtype]
        return torch.randn(case.batch, heads, rows, columns, dtype=dtype, requires_grad=grad)

    q = tensor(case.heads, case.queries, case.depth)
    k, v = (tensor(case.kv_heads, case.keys, case.depth) for _ in range(2))
    mask = tensor(1, case.queries, case.keys, False) if case.mask == "additive" else None
    causal, grouped = case.mask == "causal", case.heads != case.kv_heads
    attend = torch.nn.functional.scaled_dot_product_attention

    def forward() -> torch.Tensor:
        return attend(q, k, v, mask, is_causal=causal, enable_gqa=grouped)

    if not training:
        return forward
    d_out = torch.randn_like(q)
    return lambda: torch.autograd.grad(forward(), (q, k, v), d_out)


def race_peers(
    graph: GraphBuilder,
    pytorch: Callable[[], object],
    work: Work,
    limits: Limits,
    arguments: argparse.Namespace,
) -> tuple[Race, str]:
    """The result, and a note on the compile times or on why oneDNN Graph is absent."""
    with graph.saved() as path, ExitStack() as stack:
        plait = stack.enter_context(Plait(path, arguments.threads))
        contenders: list[Contender] = [plait]
        note = f"compile {plait.facts['compile_ms']:.2f} ms"
        try:
            contenders.append(stack.enter_context(OneDnn(plait)))
        except Unavailable as reason:
            note += f"; oneDNN: {reason}"
        contenders.append(Function("PyTorch", pytorch))
        return race(contenders, arguments.seconds, limits, work), note


def run_cases(
    arguments: argparse.Namespace,
    usual: Sequence[Case],
    graph_of: Callable[[Case], GraphBuilder],
    training: bool,
) -> None:
    table = Table(["Plait", "oneDNN", "PyTorch"])
    with Limits(arguments.threads) as limits:
        for case in chosen_cases(arguments, usual):
            work = case.work(products=7, passes=2) if training else case.work(products=2)
            pytorch = torch_attention(case, training)
            result, note = race_peers(graph_of(case), pytorch, work, limits, arguments)
            table.add(str(case), result, f"{case.kind} {case.dtype}", note)
    table.summarise()
