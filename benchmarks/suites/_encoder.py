"""A 12-layer encoder of 100 MB, for Plait and for ONNX Runtime.

As a script, in ONNX Runtime's environment: `write PATH` saves the model, and `load PATH THREADS`
prints what creating a session for it costs.
"""

import importlib
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

LAYERS, HEADS, WIDTH, LENGTH = 12, 13, 416, 128

ONNX_KINDS = {
    "Multiply": "Mul",
    "SoftMax": "Softmax",
    "GELU": "Gelu",
    "LayerNorm": "LayerNormalization",
    "StaticReshape": "Reshape",
    "StaticTranspose": "Transpose",
}


class Encoder:
    """Tensor 0 is the input, and the last op's result the output."""

    def __init__(self) -> None:
        self.weights: dict[int, Any] = {}
        self.ops: list[tuple[str, list[int], int, dict[str, Any]]] = []
        self._random = np.random.default_rng(0)
        x = 0
        for _ in range(LAYERS):
            x = self._norm(self._op("Add", x, self._dense(self._attend(x), WIDTH, WIDTH)))
            hidden = self._op("GELU", self._dense(x, WIDTH, 4 * WIDTH))
            x = self._norm(self._op("Add", x, self._dense(hidden, 4 * WIDTH, WIDTH)))

    def _next_id(self) -> int:
        return len(self.weights) + len(self.ops) + 1

    def _weight(self, *shape: int) -> int:
        new = self._next_id()
        self.weights[new] = (self._random.random(shape, np.float32) - 0.5) / 8
        return new

    def _op(self, kind: str, *inputs: int, **attributes: Any) -> int:
        self.ops.append((kind, list(inputs), self._next_id(), attributes))
        return self.ops[-1][2]

    def _dense(self, x: int, depth: int, width: int) -> int:
        return self._op(
            "Add", self._op("MatMul", x, self._weight(depth, width)), self._weight(width)
        )

    def _norm(self, x: int) -> int:
        return self._op("LayerNorm", x, self._weight(WIDTH), self._weight(WIDTH), keep_stats=False)

    def _reshape(self, x: int, *shape: int) -> int:
        return self._op("StaticReshape", x, shape=shape, special_zero=True)

    def _attend(self, x: int) -> int:
        def heads(*order: int) -> int:
            split = self._reshape(self._dense(x, WIDTH, WIDTH), 0, 0, HEADS, -1)
            return self._op("StaticTranspose", split, order=order)

        scores = self._op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
        scores = self._op("SoftMax", self._op("Multiply", scores, self._weight(1)), axis=-1)
        context = self._op("MatMul", scores, heads(0, 2, 1, 3))
        return self._reshape(self._op("StaticTranspose", context, order=(0, 2, 1, 3)), 0, 0, -1)

    def graph_json(self) -> str:
        shapes = {0: (1, "length", WIDTH)} | {id: w.shape for id, w in self.weights.items()}
        tensors = {id: {"id": id, "dtype": "f32", "shape": shape} for id, shape in shapes.items()}
        ops = [
            {"id": id, "kind": kind, "attrs": attributes, "outputs": [id]}
            | {"inputs": [tensors.get(each, each) for each in inputs]}
            for kind, inputs, id, attributes in self.ops
        ]
        return json.dumps({"graph": ops})

    def write_onnx(self, path: str) -> None:
        onnx = importlib.import_module("onnx")
        constants = {str(id): weight for id, weight in self.weights.items()}
        nodes = []
        for kind, inputs, id, given in self.ops:
            names = [str(each) for each in inputs]
            if "shape" in given:
                names.append(f"shape{id}")
                constants[names[-1]] = np.array(given["shape"], np.int64)
            attributes = {"perm": given["order"]} if "order" in given else {}
            nodes.append(
                onnx.helper.make_node(ONNX_KINDS.get(kind, kind), names, [str(id)], **attributes)
            )
        x, y = (
            [
                onnx.helper.make_tensor_value_info(
                    str(id), onnx.TensorProto.FLOAT, [1, LENGTH, WIDTH]
                )
            ]
            for id in (0, self.ops[-1][2])
        )
        data = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
        graph = onnx.helper.make_graph(nodes, "encoder", x, y, data)
        opset = [onnx.helper.make_opsetid("", 20)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opset, ir_version=9), path)


def private_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load_onnx(path: str, threads: str) -> None:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    before, start = private_bytes(), time.perf_counter()
    session = runtime.InferenceSession(path, options)
    elapsed = time.perf_counter() - start
    print(json.dumps({"load_ms": elapsed * 1e3, "private_bytes": private_bytes() - before}))
    del session


if __name__ == "__main__":
    if sys.argv[1] == "write":
        Encoder().write_onnx(sys.argv[2])
    else:
        load_onnx(*sys.argv[2:])
