"""Writes graphs in oneDNN Graph's JSON format, which Plait and the oneDNN peer both read."""

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

type Tensor = dict[str, Any]

_TYPES = {bool: "bool", int: "s64", float: "f32", str: "string"}


def _attribute(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {"type": _TYPES[type(value[0])] + "[]", "value": value}
    return {"type": _TYPES[type(value)], "value": int(value) if isinstance(value, bool) else value}


class GraphBuilder:
    def __init__(self) -> None:
        self._ops: list[dict[str, Any]] = []
        self._tensors = 0

    def tensor(self, dtype: str, shape: Sequence[int], kind: str = "variable") -> Tensor:
        """A row-major tensor. `kind` may also be "constant" or "host_scalar"."""
        self._tensors += 1
        return {
            "id": self._tensors,
            "dtype": dtype,
            "shape": list(shape),
            "stride": [math.prod(shape[axis + 1 :]) for axis in range(len(shape))],
            "layout_type": "strided",
            "property_type": kind,
        }

    def op(
        self, kind: str, inputs: Sequence[Tensor], *outputs: Tensor, **attributes: Any
    ) -> Tensor:
        """Returns the first output. With none given, it is like the first input."""
        outputs = outputs or (self.tensor(inputs[0]["dtype"], inputs[0]["shape"]),)
        self._ops.append(
            {
                "id": len(self._ops),
                "name": kind,
                "kind": kind,
                "attrs": {name: _attribute(value) for name, value in attributes.items()},
                "inputs": list(inputs),
                "outputs": list(outputs),
            }
        )
        return outputs[0]

    @contextmanager
    def saved(self) -> Iterator[Path]:
        graph = {"version": "3.13.0", "engine_kind": "cpu", "fpmath_mode": "strict"}
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump({**graph, "graph": self._ops}, file)
            file.flush()
            yield Path(file.name)
