"""PyTorch operators that Plait implements, in eager mode too, through the same rules."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from . import rules as rules
from ._emitter import Emitter, Value
from ._program import Program, Settings

_library = torch.library.Library("plait", "DEF")


class Operator:
    """`describe` takes the schema's arguments and allocates the results in their layout."""

    def __init__(self, schema: str, describe: Callable[..., Any]) -> None:
        name = _library.define(schema)
        _library.impl(name, self._dispatched, "CompositeExplicitAutograd")
        torch.library.register_fake(f"plait::{name}", describe, lib=_library)
        self.overload: torch._ops.OpOverload = getattr(torch.ops.plait, name).default
        self._describe = describe
        self._is_single = str(self.overload._schema).endswith("-> Tensor")
        self._runner = functools.lru_cache(maxsize=1024)(self._compile)

    def run(self, arguments: tuple[Any, ...], first_only: bool = False) -> list[torch.Tensor]:
        """Skips the dispatcher, and so autograd. Lists among the arguments must be tuples."""
        tensors, key = [], []
        for argument in arguments:
            if isinstance(argument, torch.Tensor):
                tensors.append(argument)
                key.append((argument.dtype, argument.shape, argument.stride()))
            else:
                key.append(argument)
        return self._runner(first_only, tensors[0].device, torch.get_num_threads(), *key)(
            tuple(tensors)
        )

    def _dispatched(self, *arguments: Any) -> Any:
        results = self.run(
            tuple(tuple(item) if isinstance(item, list) else item for item in arguments)
        )
        return results[0] if self._is_single else results

    def _compile(
        self, first_only: bool, device: torch.device, threads: int, *key: Any
    ) -> _native.Runner:
        program, ids = Program(), itertools.count()
        examples, values = list(key), list(key)
        for index, spec in enumerate(self.overload._schema.arguments):
            if key[index] is not None and "Tensor" in str(spec.type):
                dtype, shape, strides = key[index]
                examples[index] = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
                values[index] = Value(next(ids), dtype, shape)
                program.add_input(values[index], spec.name, examples[index])
        emitter = Emitter(ids, self._describe(*examples))
        results = emitter.translate(self.overload, values, {})
        program.add_ops(self.overload.name(), emitter)
        pairs = (
            [(results, emitter.out)]
            if isinstance(results, Value)
            else list(zip(results, emitter.out, strict=True))
        )
        for index, (value, example) in enumerate(pairs[:1] if first_only else pairs):
            assert value is not None
            program.add_output(value, f"result{index}", example)
        return program.compile(device, Settings())


def is_plain_call(*tensors: torch.Tensor | None) -> bool:
    """Whether Operator.run will do: nothing is tracing, and no gradient is wanted."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return False
    wants_gradients = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) is not torch.Tensor or (wants_gradients and tensor.requires_grad)
        ):
            return False
    return True


def draw_seed(device: torch.device) -> torch.Tensor:
    """Dropout follows PyTorch's generator, which gives one number for each use."""
    return torch.randint(2**63 - 1, (), device=device)
