"""Attention's forward and backward passes together, beside oneDNN Graph and PyTorch."""

import argparse

from harness.graph_json import Tensor

from ._attention import Case, Spelling, add_case_arguments, run_cases

CASES = [
    Case("long", 2, 8, 8, 512, 512, 64),
    Case("long", 1, 12, 12, 1024, 1024, 64, "causal"),
    Case("long", 1, 8, 2, 1100, 1100, 128, "causal"),
    Case("long", 1, 1, 1, 4096, 4096, 64, "causal"),
    Case("short", 8, 12, 12, 128, 128, 64, "additive"),
    Case("short", 4, 12, 12, 197, 197, 64),
    Case("short", 2, 4, 4, 33, 33, 32),
]

add_arguments = add_case_arguments


def graph_of(case: Case) -> Spelling:
    g = Spelling(case)
    stats = g.like_column()
    out, d_out = g.forward(stats), g.like_q()

    def narrowed(x: Tensor) -> Tensor:
        return x if case.dtype == "f32" else g.op("TypeCast", [x], g.like_scores(case.dtype))

    def kv_gradient(scores: Tensor, other: Tensor) -> None:
        per_head = g.op("MatMul", [scores, other], g.like_k(shared=False), transpose_a=True)
        if case.heads != case.kv_heads:
            g.op("ReduceSum", [per_head], g.like_k(), axes=[2], keep_dims=True)

    # As in a real step, the backward pass has its own names for the inputs, so that nothing of
    # the scores' size is shared with the forward pass.
    g.q, g.k, g.v = g.like_q(), g.like_k(), g.like_k()
    p = g.op("Exp", [g.op("Subtract", [g.scores(), stats])])
    kv_gradient(narrowed(p), d_out)
    dp = g.op("MatMul", [d_out, g.v], g.like_scores(), transpose_b=True)
    overlap = g.op("Multiply", [out, d_out], g.like_q("f32"))
    delta = g.op("ReduceSum", [overlap], g.like_column(), axes=[-1], keep_dims=True)
    ds = g.op("Multiply", [p, g.op("Subtract", [dp, delta])])
    scaled = narrowed(g.op("Multiply", [ds, g.scale]))
    g.op("MatMul", [scaled, g.k], g.like_q())
    kv_gradient(scaled, g.q)
    return g


def run(arguments: argparse.Namespace) -> None:
    run_cases(arguments, CASES, graph_of, training=True)
