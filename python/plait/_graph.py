"""Building and loading graphs."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._native import Runtime
from ._plan import Format, Option, Plan, as_runtime, as_settings

type Extents = Sequence[int | str]


class Formula(str):
    """An integer that depends on named dimensions, such as `Formula("seq - 1")`.

    In a shape or a list attribute a plain string will do; a lone attribute needs this type.
    """


@dataclasses.dataclass(slots=True, eq=False)
class Value:
    """A tensor of a graph. An empty dtype is inferred."""

    id: int
    dtype: str = ""


class Partition(NamedTuple):
    graph: "Graph | None"
    """None for an op that Plait lacks."""
    reason: str
    ops: list[int]
    inputs: list[int]
    outputs: list[int]


class Graph:
    """Ops of the kinds in docs/ops.md, over tensors whose shapes may use named dimensions."""

    def __init__(self, native: _native.Graph | None = None) -> None:
        self._native = native or _native.Graph()
        self._is_loaded = native is not None
        self._ids = itertools.count()
        self._inputs: list[int] = []
        self._outputs: list[int] = []

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Graph":
        """Reads a oneDNN Graph JSON file, or the graph of an artifact."""
        return Graph(_native.Graph.load(os.fspath(path)))

    @staticmethod
    def parse(json: str) -> "Graph":
        return Graph(_native.Graph.parse(json))

    def dimension(self, name: str, example: int, min: int = 0, max: int = 2**48) -> Formula:
        """Bounds a named dimension, and gives the value at which the graph is checked."""
        self._native.add_dimension(name, min, max, example)
        return Formula(name)

    def input(self, name: str, dtype: str, shape: Extents, strides: Extents | None = None) -> Value:
        value = Value(self._next_id(), dtype)
        self._native.add_tensor(value.id, name, dtype, shape, strides)
        self._inputs.append(value.id)
        return value

    def constant(self, array: object, name: str = "", copy: bool = True) -> Value:
        """Weights that plans may fold and pack. Without `copy`, the array must never change."""
        _, dtype, shape, strides = _native.describe_array(array)
        value = Value(self._next_id(), dtype)
        self._native.add_tensor(value.id, name, dtype, shape, strides)
        self._native.set_data(value.id, array, copy)
        return value

    def op(
        self, kind: str, *inputs: Value, dtype: str = "", name: str = "", **attributes: Any
    ) -> Value:
        """Adds an op and gives its first output, of type `dtype` if that is given."""
        return self.ops(kind, *inputs, dtypes=[dtype], name=name, **attributes)[0]

    def ops(
        self, kind: str, *inputs: Value, dtypes: Sequence[str], name: str = "", **attributes: Any
    ) -> list[Value]:
        """Adds an op with one output for each of `dtypes`, which may be empty strings."""
        outputs = [Value(self._next_id(), dtype) for dtype in dtypes]
        for output in outputs:
            self._native.add_tensor(output.id, "", output.dtype, None, None)
        ids = [value.id for value in inputs], [value.id for value in outputs]
        self._native.add_op(self._next_id(), name, kind, *ids, attributes)
        return outputs

    def output(
        self,
        value: Value,
        name: str = "",
        shape: Extents | None = None,
        strides: Extents | None = None,
    ) -> None:
        """Makes an op's result the next output. Strides need a shape; the default is row-major."""
        self._native.add_tensor(value.id, name, value.dtype, shape, strides)
        self._outputs.append(value.id)

    def set_fpmath(self, mode: str, apply_to_integers: bool = False) -> None:
        """The lowest precision allowed for f32 products: strict, tf32, bf16, f16 or any."""
        self._native.set_fpmath(mode, apply_to_integers)

    def partitions(self) -> list[Partition]:
        """The largest regions that Plait supports and the ops between them, in running order."""
        parts = self._finished().partitions()
        return [Partition(native and Graph(native), *rest) for native, *rest in parts]  # type: ignore[arg-type]

    def explain(
        self, format: Format = "text", runtime: Runtime | str | None = None, **options: Option
    ) -> str:
        return self._finished().explain(format, as_settings(options), as_runtime(runtime))

    def compile(self, runtime: Runtime | str | None = None, **options: Option) -> Plan:
        """Compiles for `runtime`: omp, tbb, threadpool or seq. The options are those of plait.h."""
        runtime = as_runtime(runtime)
        settings = as_settings(options)
        return Plan(
            self._finished().compile(settings, runtime), runtime, settings.get("profile") == "true"
        )

    def _next_id(self) -> int:
        if self._is_loaded:
            raise ValueError("a graph that was loaded cannot be extended")
        return next(self._ids)

    def _finished(self) -> _native.Graph:
        if self._outputs:
            self._native.set_ports(self._inputs, self._outputs)
        elif not self._is_loaded:
            raise ValueError("the graph has no output: name one with output()")
        return self._native
