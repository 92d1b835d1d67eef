"""Trained models through torch.compile, beside eager mode and Inductor.

With --frozen, the peers are ONNX Runtime and OpenVINO instead. Every run first checks that Plait
matches eager mode and leaves no op to PyTorch. Models are downloaded from Hugging Face.
"""

import argparse
import functools
import importlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

import plait.torch
from harness import Function, Table, race

from ._models import Case

CASES = [
    Case("minilm", 1, 16),
    Case("minilm", 8, 128),
    Case("bert", 1, 16),
    Case("bert", 8, 128),
    Case("gpt2", 1, 512),
    Case("gpt2", 1, 128, decode=True),
    Case("smollm2", 1, 512),
    Case("smollm2", 1, 128, decode=True),
    Case("t5", 1, 16),
    Case("vit"),
    Case("whisper", 1, 16),
    Case("resnet50"),
]
type Inputs = tuple[torch.Tensor, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frozen", action="store_true", help="freeze Plait's weights")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--peers", nargs="*", choices=["eager", "Inductor", "ORT", "OpenVINO"])


def install_frozen_peers() -> None:
    folder = Path(sys.prefix).parent / "model-peers"
    if not folder.exists():
        requirements = Path(__file__).parents[1] / "model-peers.txt"
        pip = [sys.executable, "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--target", str(folder), "-r", str(requirements)], check=True)
    sys.path.append(str(folder))
    # OpenVINO imports this to report its use, and does without it.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def onnx_peers(
    module: torch.nn.Module, inputs: Inputs, threads: int
) -> dict[str, Callable[[], Any]]:
    onnxruntime, openvino = map(importlib.import_module, ("onnxruntime", "openvino"))
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        names = [f"input{index}" for index in range(len(inputs))]
        torch.onnx.export(
            module, inputs, file.name, input_names=names, opset_version=18, dynamo=False
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Idle threads must not spin through another contender's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(file.name, options)
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
        }
        request = openvino.Core().compile_model(file.name, "CPU", settings).create_infer_request()
    feed = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    return {
        "ORT": lambda: session.run(None, feed),
        "OpenVINO": lambda: request.infer(feed, share_inputs=True, share_outputs=True),
    }


def first_call(
    module: torch.nn.Module, inputs: Inputs, backend: Any, **options: Any
) -> tuple[Callable[[], Any], float]:
    """The compiled call, and the seconds that the back end took after Dynamo's tracing."""
    seconds = 0.0

    def timed(graph: torch.fx.GraphModule, examples: list[Any]) -> Any:
        nonlocal seconds
        start = time.perf_counter()
        function = backend(graph, examples, **options)
        seconds += time.perf_counter() - start
        return function

    # Dynamo keeps what it compiles with a function's code, which the contenders must not share.
    forward: Callable[..., Any] = eval("lambda *inputs: module(*inputs)", {"module": module})
    compiled = torch.compile(forward, backend=timed, fullgraph=True, dynamic=False)
    compiled(*inputs)
    return lambda: compiled(*inputs), seconds


def check(actual: Any, expected: Any, report: plait.torch.Report) -> float:
    if report.left_to_pytorch:
        raise SystemExit(str(report))
    pairs = zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True)
    error = max(float((a - b).float().norm() / b.float().norm()) for a, b in pairs)
    if not error < (1e-4 if pytree.tree_leaves(actual)[0].dtype == torch.float32 else 0.1):
        raise SystemExit(f"the results differ from eager mode's by {error:.1e}")
    return error


@torch.no_grad()
def run(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(arguments.threads)
    names = arguments.peers or (["ORT", "OpenVINO"] if arguments.frozen else ["eager", "Inductor"])
    needs_onnx = {"ORT", "OpenVINO"} & set(names)
    if needs_onnx:
        install_frozen_peers()
    table = Table(["Plait", *names], label_width=24)
    for case in CASES:
        if not re.search(arguments.only, str(case)):
            continue
        torch.compiler.reset()
        module, inputs = case.build(getattr(torch, arguments.dtype))
        peers: dict[str, Callable[[], Any]] = {"eager": functools.partial(module, *inputs)}
        with plait.torch.report() as report:
            own, seconds = first_call(
                module, inputs, plait.torch.backend, options={"freeze": arguments.frozen}
            )
        note = f"error {check(own(), peers['eager'](), report):.0e}; back end {seconds:.1f} s"
        note += f" ({report.compile_seconds:.2f} after AOTAutograd)"
        if "Inductor" in names:
            peers["Inductor"], seconds = first_call(
                module, inputs, torch._dynamo.lookup_backend("inductor")
            )
            note += f", Inductor {seconds:.1f} s"
        if needs_onnx:
            peers |= onnx_peers(module, inputs, arguments.threads)
        contenders = [Function("Plait", own), *(Function(name, peers[name]) for name in names)]
        group = "ResNet" if case.model == "resnet50" else "transformers"
        table.add(str(case), race(contenders, arguments.seconds), group, note)
    table.summarise()
