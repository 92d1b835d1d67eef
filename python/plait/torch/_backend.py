"""The torch.compile back end."""

import functools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.source import is_from_unspecialized_param_buffer_source
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from ._compiler import compile_graph
from ._decompositions import decompositions, keep_layers_whole
from ._mutations import write_in_place
from ._program import Settings

type Boxed = Callable[[list[Any]], Any]


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph from Dynamo. PyTorch knows this as "plait". `mode` has no effect."""
    settings = Settings.parse(options)
    keep_layers_whole(module)

    def compile_plainly(aten: GraphModule, _: Sequence[Any]) -> Boxed:
        return _boxed(compile_graph(aten, settings, {}))

    def compile_for_inference(aten: GraphModule, inputs: Sequence[Any]) -> Boxed:
        write_in_place(aten.graph)
        weights = _weight_positions(module, example_inputs, len(inputs)) if settings.freeze else []
        return (
            _boxed(_Frozen(aten, settings, weights)) if weights else compile_plainly(aten, inputs)
        )

    @torch._dynamo.disable  # type: ignore[untyped-decorator]
    def compile_backward(aten: GraphModule, inputs: Sequence[Any]) -> Any:
        return torch._dynamo.disable(compile_plainly(aten, inputs))

    compilers: dict[str, Any] = {
        "fw_compiler": compile_plainly,
        "bw_compiler": compile_backward,
        "inference_compiler": compile_for_inference,
    }
    compiled: Callable[..., Any] = aot_module_simplified(
        module,
        example_inputs,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
        **compilers,
    )
    return compiled


def _boxed(function: Callable[..., Any]) -> Boxed:
    def call(arguments: list[Any]) -> Any:
        return function(*arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _weight_positions(
    module: GraphModule, inputs: Sequence[Any], aten_input_count: int
) -> list[int]:
    """The parameters and buffers among the inputs, less those that the graph changes."""
    if aten_input_count != len(inputs):
        return []
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    placeholders = module.graph.find_nodes(op="placeholder")
    return [
        index
        for index, (node, value) in enumerate(zip(placeholders, inputs, strict=True))
        if isinstance(value, torch.Tensor)
        and not metadata.input_info[index].mutates_data
        and (
            isinstance(value, torch.nn.Parameter)
            or is_from_unspecialized_param_buffer_source(node._dynamo_source)
        )
    ]


class _Frozen:
    """Compiles for each set of weights, since Dynamo gives one graph to all models of a class."""

    def __init__(self, module: GraphModule, settings: Settings, positions: list[int]) -> None:
        self._compile = functools.partial(compile_graph, module, settings)
        placeholders = module.graph.find_nodes(op="placeholder")
        self._placeholders = [placeholders[position] for position in positions]
        # Asked for one item, itemgetter would not give a tuple.
        self._weights_of = operator.itemgetter(*positions, positions[0])
        self._functions: dict[tuple[int, ...], Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        weights = self._weights_of(arguments)
        key = tuple(map(id, weights))
        function = self._functions.get(key)
        if function is None:
            function = self._functions[key] = self._compile(
                dict(zip(self._placeholders, weights, strict=False))
            )
            for weight in weights:
                weakref.finalize(weight, self._functions.pop, key, None)
        return function(*arguments)
