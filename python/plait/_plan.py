"""Compiled graphs, and running them on arrays."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _native
from ._native import Runtime

type Format = Literal["text", "json", "dot"]
type Option = str | int | bool
type Recipe = tuple[Callable[..., Any], Sequence[Any]]
type RawPort = tuple[str, str, tuple[int, ...], tuple[int, ...]]


class Port(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def as_runtime(runtime: Runtime | str | None) -> Runtime:
    return Runtime(runtime) if isinstance(runtime, str) else runtime or Runtime()


def as_settings(options: Mapping[str, Option]) -> dict[str, str]:
    return {name: str(value).lower() for name, value in options.items()}


def _numpy_recipe(port: RawPort) -> Recipe:
    _, dtype, shape, strides = port
    if dtype == "bf16" or dtype.startswith("f8"):
        return _native.empty_array, (shape, strides, dtype)
    return lambda: np.from_dlpack(_native.empty_array(shape, strides, dtype)), ()


class Plan(_native.Caller):
    """An immutable compiled graph. Any number of threads may call one at once.

    `plan(*inputs, out=None, **named)` runs on DLPack arrays, given by position or name, with no
    copy and without the GIL. Outputs are written to `out`. Without it they are PyTorch tensors if
    the first input is one, and otherwise NumPy arrays, or plain DLPack arrays for the types that
    NumPy lacks.
    """

    def __init__(self, native: _native.Plan, runtime: Runtime, profiling: bool = False) -> None:
        super().__init__()
        self._native = native
        self._runtime = runtime
        self._profiling = profiling
        self._runners: dict[bool, _native.Runner] = {}
        self._last_runner = self._runner(for_torch=False)

    @property
    def inputs(self) -> list[Port]:
        return [Port(*port) for port in self._native.inputs]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*port) for port in self._native.outputs]

    @property
    def dimensions(self) -> list[str]:
        """The named dimensions. A call reads their values from its inputs."""
        return self._native.dimensions

    @property
    def nthr(self) -> int:
        return self._native.nthr

    @property
    def scratchpad_bytes(self) -> int:
        return self._native.scratchpad_bytes

    def bind(self, **values: int) -> "Plan":
        """The plan for these values of the named dimensions."""
        if sorted(values) != sorted(self.dimensions):
            raise ValueError(f"the dimensions are {self.dimensions}, not {list(values)}")
        bound = self._native.bind([values[name] for name in self.dimensions], self._runtime)
        return Plan(bound, self._runtime, self._profiling)

    def replan(self, runtime: Runtime | str | None = None, **changes: Option) -> "Plan":
        """Compiles the graph again. Options that are not given keep their recorded values."""
        runtime = as_runtime(runtime or self._runtime)
        settings = as_settings(changes)
        profiling = settings["profile"] == "true" if "profile" in settings else self._profiling
        return Plan(self._native.replan(settings, runtime), runtime, profiling)

    def on(self, runtime: Runtime | str) -> "Plan":
        """The same plan, with its recorded nthr, running on another threading runtime."""
        return Plan(self._native, as_runtime(runtime), self._profiling)

    def save(self, path: str | os.PathLike[str]) -> None:
        self._native.save(os.fspath(path))

    def explain(self, format: Format = "text") -> str:
        """The steps, nthr and scratchpad; with named dimensions, those of the last call."""
        return self._last_runner.last_plan.explain(format)

    def profile(self, format: Format = "text") -> str:
        """The last call's step times, as a table or as a Chrome trace. Needs `profile=True`."""
        return self._last_runner.profile(format)

    def _call(
        self, /, *inputs: object, out: Sequence[object] | None = None, **named: object
    ) -> list[Any]:
        if named:
            inputs = self._in_order(inputs, named)
        torch = sys.modules.get("torch")
        for_torch = bool(torch and inputs and isinstance(inputs[0], torch.Tensor))
        runner = self._last_runner = self._runners.get(for_torch) or self._runner(for_torch)
        if inputs:
            self._choose(runner, type(inputs[0]))
        return runner(inputs, out)

    def _runner(self, for_torch: bool) -> _native.Runner:
        recipe: Callable[[RawPort], Recipe] = _numpy_recipe
        if for_torch:
            from .torch._tensors import recipe_for

            recipe = recipe_for(self._native.device)
        runner = _native.Runner(self._native, self._runtime, self._profiling, recipe, None)
        self._runners[for_torch] = runner
        return runner

    def _in_order(self, inputs: tuple[object, ...], named: dict[str, object]) -> tuple[object, ...]:
        names = [port.name for port in self.inputs[len(inputs) :]]
        if sorted(names) != sorted(named):
            raise ValueError(f"expected the inputs {names} by name, but got {list(named)}")
        return (*inputs, *(named[name] for name in names))


def load(path: str | os.PathLike[str], runtime: Runtime | str | None = None) -> Plan:
    """Maps a `.plait` artifact. It keeps its recorded nthr on any runtime."""
    runtime = as_runtime(runtime)
    return Plan(_native.Plan.load(os.fspath(path), runtime), runtime)
