"""The CUDA back end beside PyTorch: resize, attention, fused chains and MiniLM.

It needs a CUDA build of PyTorch. docs/gpu.md has the command.
"""

import argparse
import functools
import itertools
import re
import time
from collections.abc import Callable, Iterator

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import plait
from harness import Function, Table, race

from ._resize import DTYPES, LAYOUTS, Case, Resize

RESIZES = [
    ((64, 3, 1080, 1920), (224, 224)),
    ((256, 3, 500, 375), (224, 224)),
    ((16, 64, 128, 128), (256, 256)),
    ((32, 256, 64, 64), (32, 32)),
    ((24, 17, 1001, 77), (131, 203)),
]
# Batch, heads, heads of K, queries, keys and head size. Prefill is causal.
ATTENTIONS = [
    (1, 32, 8, 1, 32768, 128),
    (8, 32, 8, 1, 4099, 128),
    (1, 32, 8, 1, 2048, 128),
    (4, 8, 1, 1, 16384, 256),
    (64, 12, 12, 1, 1100, 64),
    (4, 32, 8, 4096, 4096, 128),
    (8, 12, 12, 1100, 1100, 64),
]
CHAINS = [(16384, 4096), (200003, 384), (30011, 1531), (2048, 50257), (512, 131072)]

type Call = Callable[[], torch.Tensor]


class OnGpu(Function):
    """Timed by events, with the queue kept full."""

    def __init__(self, name: str, function: Callable[[], object]) -> None:
        super().__init__(name, function)
        function()

    def time(self, runs: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        super().time(1)
        start.record()
        super().time(3 * runs)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 3e3


class Session:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        source = torch.rand(2**28, device="cuda")
        target = torch.empty_like(source)
        copy = OnGpu("copy", lambda: target.copy_(source))
        self._bandwidth = 2 * source.nbytes / race([copy], 0.1).seconds["copy"]
        print(f"{torch.cuda.get_device_name()}: a copy moves {self._bandwidth / 1e12:.2f} TB/s")

    def wants(self, label: str) -> bool:
        return re.search(self._arguments.only, label) is not None

    def add(
        self,
        table: Table,
        label: str,
        calls: dict[str, Call],
        size: int,
        group: str,
        note: str,
    ) -> None:
        result = race([OnGpu(*entry) for entry in calls.items()], self._arguments.seconds)
        result.limit, result.peak_bytes = size / self._bandwidth, {}
        table.add(label, result, group, note)


def disagreement(actual: torch.Tensor, expected: torch.Tensor) -> str:
    error = float((actual.float() - expected.float()).norm() / expected.float().norm())
    return "" if error < 0.02 else f"WRONG by {error:.1e}"


def race_resizes(session: Session) -> None:
    table = Table(["Plait", "PyTorch"], 64)
    choices = itertools.product(["forward", "backward"], ["f32", "bf16"], LAYOUTS, RESIZES)
    for direction, dtype, layout, (shape, size) in choices:
        case = Case(shape, size, dtype, layout, direction)
        if session.wants(f"resize {case}"):
            resize = Resize(case, "cuda")
            calls = {
                "Plait": resize.with_plait(device="cuda"),
                "PyTorch": resize.with_pytorch(),
            }
            note = resize.disagreement(calls["Plait"]())
            session.add(table, f"resize {case}", calls, resize.bytes, direction, note)
    table.summarise()


def attention_calls(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> dict[str, Call]:
    graph, causal = plait.Graph(), q.shape[2] > 1
    values = [graph.input(n, "bf16", x.shape) for n, x in zip("qkv", (q, k, v), strict=True)]
    mask = "top_left" if causal else "none"
    graph.output(graph.op("ScaledDotProductAttention", *values, causal=mask))
    plan = graph.compile(device="cuda")

    def with_pytorch(backend: SDPBackend) -> Call:
        # Replayed as a CUDA graph, so that choosing the back end is not timed.
        def attend() -> torch.Tensor:
            with sdpa_kernel(backend):
                return functional.scaled_dot_product_attention(
                    q, k, v, is_causal=causal, enable_gqa=True
                )

        return replayed(attend)

    calls = {"Plait": replayed(lambda: plan(q, k, v)[0])}
    calls["Flash"] = with_pytorch(SDPBackend.FLASH_ATTENTION)
    if q.shape[3] <= 128:
        calls["cuDNN"] = with_pytorch(SDPBackend.CUDNN_ATTENTION)
    return calls


def replayed(call: Call) -> Call:
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


def race_attention(session: Session) -> None:
    table = Table(["Plait", "cuDNN", "Flash"], 64)
    for batch, heads, kv_heads, queries, keys, size in ATTENTIONS:
        kind = "decode" if queries == 1 else "prefill"
        label = f"attention {kind} {batch}, {heads}, {kv_heads}, {queries}, {keys}, {size}"
        if session.wants(label):
            shapes = [(batch, heads, queries, size)] + 2 * [(batch, kv_heads, keys, size)]
            q, k, v = (torch.randn(s, device="cuda", dtype=torch.bfloat16) for s in shapes)
            calls = attention_calls(q, k, v)
            note = disagreement(calls["Plait"](), calls["Flash"]())
            session.add(table, label, calls, 2 * k.nbytes if queries == 1 else 0, kind, note)
    table.summarise()


def chains(dtype: str, shape: tuple[int, int]) -> Iterator[tuple[str, dict[str, Call], int]]:
    x, y = torch.randn(2, *shape, device="cuda", dtype=DTYPES[dtype]).unbind()
    y, weight = y.clone(), torch.randn(shape[1], device="cuda", dtype=DTYPES[dtype])
    definitions: dict[str, tuple[Callable[..., torch.Tensor], list[torch.Tensor]]] = {
        "silu(x) * y": (lambda x, y: functional.silu(x) * y, [x, y]),
        "gelu(x + b)": (lambda x, b: functional.gelu(x + b), [x, weight]),
        "rms_norm(x + y)": (
            lambda x, y, w: functional.rms_norm(x + y, w.shape, w, 1e-5),
            [x, y, weight],
        ),
        "layer_norm(x)": (
            lambda x, w: functional.layer_norm(x, w.shape, w, w),
            [x, weight],
        ),
        "softmax(x)": (lambda x: x.softmax(-1), [x]),
    }
    for name, (function, inputs) in definitions.items():
        torch.compiler.reset()
        compiled = torch.compile(function, backend="plait", dynamic=False)
        calls: dict[str, Call] = {
            "Plait": functools.partial(compiled, *inputs),
            "PyTorch": functools.partial(function, *inputs),
        }
        yield name, calls, x.nbytes + sum(tensor.nbytes for tensor in inputs)


def race_chains(session: Session) -> None:
    table = Table(["Plait", "PyTorch"], 64)
    for dtype, shape in itertools.product(["f32", "bf16"], CHAINS):
        label = f"chain {dtype} {shape[0]}x{shape[1]}"
        for name, calls, size in chains(dtype, shape) if session.wants(label) else []:
            note = disagreement(calls["Plait"](), calls["PyTorch"]())
            session.add(table, f"{label} {name}", calls, size, "chain", note)
    table.summarise()


def race_minilm(session: Session) -> None:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
    )
    model = BertModel(config).eval().to("cuda", torch.bfloat16)
    tokens = torch.randint(config.vocab_size, (1, 128), device="cuda")
    torch.compiler.reset()
    models = {
        "Plait": torch.compile(model, backend="plait"),
        "Inductor": torch.compile(model, mode="reduce-overhead"),
        "eager": model,
    }
    calls: dict[str, Call] = {
        name: functools.partial(lambda run: run(tokens).last_hidden_state, variant)
        for name, variant in models.items()
    }
    expected = calls["eager"]()
    for name in ("Plait", "Inductor"):
        start = time.perf_counter()
        note = disagreement(calls[name](), expected)
        print(f"{name} compiled MiniLM in {time.perf_counter() - start:.2f} s {note}")
        calls[name](), calls[name]()
    session.add(Table(list(calls), 50), "MiniLM-L6, 1 x 128, bf16", calls, 0, "", "")


@torch.no_grad()
def run(arguments: argparse.Namespace) -> None:
    session = Session(arguments)
    race_resizes(session)
    race_attention(session)
    race_chains(session)
    if session.wants("MiniLM"):
        race_minilm(session)
